"""What a consumer does with a message, whichever way it came."""

from __future__ import annotations

import contextlib
import copy
import logging
import time
from collections.abc import Hashable, Iterator
from typing import Any

from ocmo.base.scorer import NoReasons
from ocmo.common.checks import integer
from ocmo.consumers import _messages
from ocmo.consumers._controls import Controls
from ocmo.consumers._messages import Message
from ocmo.consumers._metrics import Metrics
from ocmo.consumers._monitor import LOOKS_LIKE_MILLISECONDS
from ocmo.consumers.joiner import Decision, LabelJoiner
from ocmo.consumers.per_key import PerKey
from ocmo.consumers.spellings import Spelling, spelling_for
from ocmo.cpe.explanation import Figure
from ocmo.engine import Engine
from ocmo.features.watch import KEY_FEATURE
from ocmo.persist import saved

logger = logging.getLogger("ocmo.consumers")

_SECONDS_BETWEEN_LOGS = 60
_UNWATCHED = contextlib.nullcontext()
STARTS = Engine | LabelJoiner


class BadMessage(Exception):
    """A model refused a message, and is as it was."""


class Handler:
    def __init__(
        self,
        template: LabelJoiner,
        start: PerKey | None,
        positive: Any,
        shared: bool = False,
        explain: int = 0,
        control: bool = False,
    ) -> None:
        if not isinstance(template, LabelJoiner):
            raise TypeError(
                f"a consumer needs a LabelJoiner, got {type(template).__name__}: "
                "pass LabelJoiner(model, window=...)"
            )
        if start is not None and not isinstance(getattr(start, "template", None), STARTS):
            raise TypeError("start must be a PerKey of classifiers or LabelJoiners, as backfill gives")
        self.template = template
        self.start = start
        self.shared = shared
        self._n_reasons = integer(0).check("explain", explain)
        if not template.model.active_rule.has_threshold and (explain or control or positive is not None):
            raise ValueError("--explain, --control and --positive are for two classes")
        if explain:
            template.model.explain_one({})  # A model that cannot is refused now.
        trained_on = None if start is None else start.reading.get("positive")
        self._positives = positive, trained_on, template.model.labels.declared
        self._spellings: dict[str, Spelling] = {}
        self._reader = None if start is None else classifier_of(start.template).features
        self._settings = {name: value for name, value in template.settings().items() if name != "model"}
        self._description = _description(template.model)
        self._differences: set[str] = set()
        self._next_log = time.monotonic() + _SECONDS_BETWEEN_LOGS
        self.totals = dict.fromkeys(["events", "alerts", "labels", "rejected", "replayed"], 0)
        self.controls = Controls()
        self.logs_dead_letters = True
        self.metrics: Metrics | None = None
        self._quiet_until: dict[str, float] = {}

    @contextlib.contextmanager
    def serving_metrics(self, host: str, port: int | None) -> Iterator[None]:
        self.metrics = None if port is None else Metrics(self.totals)
        with self.metrics.serving(host, port or 0) if self.metrics else contextlib.nullcontext():
            yield

    def watching(self, place: Hashable, joiner: LabelJoiner) -> contextlib.AbstractContextManager[None]:
        return self.metrics.watching(place, joiner) if self.metrics else _UNWATCHED

    def report(self, kind: str, trouble: str, level: int = logging.WARNING) -> None:
        """Log a kind of trouble when it starts: not again until a minute has passed without it."""
        now = time.monotonic()
        if now >= self._quiet_until.get(kind, now):
            logger.log(level, "%s", trouble)
        self._quiet_until[kind] = now + _SECONDS_BETWEEN_LOGS

    def adopt(self, joiner: LabelJoiner, key: str) -> LabelJoiner:
        """Let a joiner's troubles name its key, and not flood the log when many keys have the same."""
        joiner._log = lambda kind, trouble: self.report(
            kind, f"key {key!r:.100}: {trouble}" if key else trouble
        )
        return joiner

    def warm_up(self) -> None:
        self.template.warm_up()
        if self.start is not None:
            self._joiner_of(self.start.template).warm_up()

    def new_joiner(self, key: str) -> LabelJoiner:
        return self._joiner_of(self.start[key] if self.start and key in self.start else self.template.model)

    def _joiner_of(self, model: Any) -> LabelJoiner:
        own = copy.deepcopy(model)
        return (
            self.resumed(own)
            if isinstance(own, LabelJoiner)
            else self._reading(LabelJoiner(own, **self._settings))
        )

    def _reading(self, joiner: LabelJoiner) -> LabelJoiner:
        """A model that does not say how to read an event reads it as those in `start` do."""
        joiner.model.features = joiner.model.features or self._reader
        return joiner

    def resumed(self, joiner: LabelJoiner) -> LabelJoiner:
        """A joiner from an earlier run, under this run's window and other settings."""
        self._reading(joiner)
        changes = {name: value for name, value in self._settings.items() if getattr(joiner, name) != value}
        if changes.get("wait") == "auto":  # The default, so a saved joiner keeps what it was given.
            del changes["wait"]
        if changes:
            joiner.mutate(changes)
        if (description := _description(joiner.model)) not in (self._description, *self._differences):
            self._differences.add(description)
            logger.warning("saved keys keep their %s; new ones get %s", description, self._description)
        return joiner

    def apply(self, joiner: LabelJoiner, key: str, message: Message) -> bytes | None:
        """The decision to send, if the message is an event."""
        id, _, at, x, y = message
        # One system may send 17 where another sends "17". Keys that share a model may each have a 17.
        name = f"{len(key)}:{key}{id}" if self.shared else str(id)
        if (self.controls.by_key or joiner._imposed) and joiner.model.active_rule.has_threshold:
            joiner._imposed = self.controls.bounds_for(key, at)
        if at > LOOKS_LIKE_MILLISECONDS and not self.totals["events"] + self.totals["labels"]:
            self.report(
                "unit", f'"at" is {at:.0f}, which looks like milliseconds: a window such as 2h is in seconds'
            )
        start = time.perf_counter() if self.metrics else 0.0
        model = joiner.model
        spelling = self._spelling_for(model)
        try:
            known = model.labels
            labels, truth = (known, None) if y is None else spelling.read(known, y)
            x = {**x, KEY_FEATURE: key} if self.shared and x is not None else x
            answer = None if x is None else joiner.decide(name, x, at)
            more = (
                None
                if answer is None or not (self._n_reasons or answer.band)
                else self._more(joiner, x, answer)
            )
        except (MemoryError, OSError):
            raise
        except Exception as error:  # A wrapped model refuses an event in any way it likes.
            raise BadMessage(str(error) or repr(error)) from error
        if y is not None:
            if labels is not known:
                model.adopt_labels(labels)
            joiner._label_side(name, truth, at)
            self.totals["labels"] += 1
        if answer is None:
            return None
        if self.metrics:
            self.metrics.add_seconds(time.perf_counter() - start)
        label, score, threshold, explored = answer
        label = spelling.written(model.labels, label)
        self.totals["events"] += 1
        self.totals["alerts"] += joiner._latest.alert != explored
        return _messages.decision(id, key, label, score, threshold, explored, more)

    def _spelling_for(self, model: Engine) -> Spelling:
        """A saved key may have kept a model of another kind than the template's."""
        task = model.labels.task
        if task not in self._spellings:
            self._spellings[task] = spelling_for(model, *self._positives)
        return self._spellings[task]

    def _more(self, joiner: LabelJoiner, x: Any, answer: Decision) -> dict[str, Any]:
        more: dict[str, Any] = {"band": answer.band} if answer.band else {}
        if self._n_reasons and answer.label == joiner.model.labels.pair[True]:
            with contextlib.suppress(NoReasons):  # A saved key may have kept another kind of model.
                why = joiner.model.explain_one(x, served=joiner._latest)
                more["reasons"] = {str(name): round(size, 4) for name, size in why.top(self._n_reasons)}
                if raising := [figure for figure in why.figures if figure.contribution > 0]:
                    more["figures"] = [_as_message(figure) for figure in raising[: self._n_reasons]]
        return more

    def dead_letter(self, raw: bytes | None, error: Exception, **where: int) -> bytes:
        self.totals["rejected"] += 1
        if self.logs_dead_letters:
            self.report("dead letters", f"messages are going to the dead letters: {str(error)[:200]}")
        return _messages.dead_letter(raw, str(error), **where)

    def log(self, *, final: bool = False) -> None:
        if final or time.monotonic() >= self._next_log:
            self._next_log = time.monotonic() + _SECONDS_BETWEEN_LOGS
            logger.info("%s", ", ".join(f"{name} {count:,}" for name, count in self.totals.items()))


def _description(model: Any) -> str:
    return f"{model.classifier!r} and {model.rule!r}"


def classifier_of(model: Any) -> Any:
    return model.model if isinstance(model, LabelJoiner) else model


def require_restorable(joiner: LabelJoiner, allow_pickle: bool) -> None:
    """Fail now, and not at the first save or after the first crash."""
    try:
        saved.pack(joiner, {}, allow_pickle)
    except saved.NeedsPickle as error:
        raise ValueError(f"the consumer could not restore its state: {error} (--allow-pickle)") from None


def _as_message(figure: Figure) -> dict[str, Any]:
    value = None if figure.value is None else round(figure.value, 4)
    return {"name": figure.name, "value": value, "contribution": round(figure.contribution, 4)}
