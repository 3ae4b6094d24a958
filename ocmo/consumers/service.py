"""The service between messages and decisions. Standard input, Kafka and HTTP only carry them."""

from __future__ import annotations

import contextlib
import logging
import time
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any, Protocol

from ocmo.common.checks import integer
from ocmo.common.times import TimeReader, with_flags
from ocmo.consumers._controls import Controls, Erasure
from ocmo.consumers._messages import Message, fields_of, message_of
from ocmo.consumers._metrics import Metrics
from ocmo.consumers.joiner import LabelJoiner
from ocmo.consumers.per_key import PerKey
from ocmo.consumers.spellings import Spelling, spelling_for
from ocmo.consumers.starts import Starts
from ocmo.engine import Engine
from ocmo.features.watch import KEY_FEATURE

logger = logging.getLogger("ocmo.consumers")

_SECONDS_BETWEEN_LOGS = 60
_REASON_DECIMALS = 4
_UNWATCHED = contextlib.nullcontext()

Answer = dict[str, Any]


class BadMessage(Exception):
    """A model refused a message, and is as it was."""


class Models(Protocol):
    """Joiners by key: a `PerKey`, or a `Checkpoint` on disk."""

    def __contains__(self, key: str, /) -> bool: ...

    def __iter__(self) -> Iterator[Any]: ...

    def __getitem__(self, key: str, /) -> LabelJoiner: ...

    def __setitem__(self, key: str, joiner: LabelJoiner, /) -> None: ...


class Service:
    """`take` finds a message's joiner among `models`. Kafka keeps its own by partition, and calls `apply`."""

    def __init__(
        self,
        template: LabelJoiner,
        start: PerKey | None,
        positive: Any,
        shared: bool = False,
        explain: int = 0,
        control: bool = False,
        one_model: bool = False,
        time_format: str | None = None,
        time_unit: str | None = None,
    ) -> None:
        explain = integer(0).check("explain", explain)
        is_many = isinstance(template, LabelJoiner) and not template.model.active_rule.has_threshold
        if is_many and (explain or positive is not None):
            raise ValueError("--explain and --positive are for two classes")
        self.starts = Starts(template, start, explain)
        if shared and self.starts.is_history:
            raise ValueError(
                "--shared keeps ids under other names, so no label would find the events that wait in this "
                "backfill: leave it out. For one model, backfill without --key, and then use "
                "consume --one-model or send no keys"
            )
        if one_model and self.starts.keys and "" not in self.starts.keys:
            raise ValueError("--one-model cannot start from a model for each key: backfill without --key")
        self.template = self.starts.template
        self.shared = shared
        self.one_model = one_model
        self.positive = self.starts.reading.get("positive") if positive is None else positive
        self.obeys = control
        self.controls = Controls(self.template.model, shared or one_model)
        self.totals = dict.fromkeys(["events", "alerts", "labels", "rejected", "replayed"], 0)
        self.metrics: Metrics | None = None
        self._backlog: contextlib.ExitStack | None = None  # It holds the watch on the joiner `_watched`.
        self._watched: LabelJoiner | None = None
        self._spellings: dict[str, Spelling] = {}
        self._next_log = time.monotonic() + _SECONDS_BETWEEN_LOGS
        self._quiet_until: dict[str, float] = {}
        self.times = self.controls.times = TimeReader(
            time_format,
            time_unit or template._time_unit,
            lambda doubt: self.report("unit", with_flags(doubt)),
        )
        self.use(PerKey(self.template))

    def use(self, models: Models) -> None:
        self.models = models
        self._resumed: set[str] = set()

    def start_up(self, shared_by: str = "", way_to_one: str = "use --one-model") -> None:
        """`shared_by` is what a shared model is one for, if not for all; `way_to_one` goes in the log."""
        scope = "" if self.one_model else shared_by if self.shared else "key"
        if self.template.model.active_rule.needs_time and scope:
            logger.warning(
                "the budget applies to each %s on its own; for one over all, %s", scope, way_to_one
            )
        self.starts.warm_up()

    # Messages.

    def parse(self, raw: bytes | dict[str, Any] | None, default_time: float | None = None) -> Message:
        """From JSON or its fields. Raises ValueError with the reason. `default_time` is in seconds."""
        try:
            return message_of(raw if type(raw) is dict else fields_of(raw), self.times, default_time)  # type: ignore[arg-type]
        except ValueError as error:
            raise ValueError(with_flags(str(error))) from None

    def take(self, message: Message) -> Answer:
        key = self._model_key(message.key)
        is_new = key not in self.models
        joiner = self.adopt(self.starts.new_joiner(key), key) if is_new else self._joiner(key)
        if not is_new and self._is_watched(key, joiner):
            return self.apply(joiner, message.key or "", message)
        with self.watching(key, joiner):
            answer = self.apply(joiner, message.key or "", message)
        if is_new:  # Only now, since a message that is refused leaves nothing behind.
            self.models[key] = joiner
        return answer

    @contextlib.contextmanager
    def backlog(self) -> Iterator[None]:
        """For several calls of `take`. A model's metrics are then noted once for each run of its messages."""
        with contextlib.ExitStack() as self._backlog:
            try:
                yield
            finally:
                self._backlog = self._watched = None

    def _is_watched(self, key: str, joiner: LabelJoiner) -> bool:
        """Whether the metrics need no note of its next message. In a backlog it sees to that."""
        if self.metrics is None or joiner is self._watched:
            return True
        if self._backlog is None:
            return False
        self._backlog.close()
        self._backlog.enter_context(self.watching(key, joiner))
        self._watched = joiner
        return True

    def apply(self, joiner: LabelJoiner, key: str, message: Message) -> Answer:
        """The decision if the message is an event, and else what became of its label."""
        id, _, at, x, y = message
        name = self._name(key, id)
        if self.controls.are_in_force or joiner._imposed:
            self.controls.impose(joiner, key, at)
        start = time.perf_counter() if self.metrics else 0.0
        model = joiner.model
        spelling = self._spelling_for(model)
        try:
            known = model.labels
            labels, truth = (known, None) if y is None else spelling.read(known, y)
            decision = None if x is None else joiner.decide(name, self._features(key, x), at)
        except (MemoryError, OSError):
            raise
        except Exception as error:  # A wrapped model refuses an event in any way it likes.
            raise BadMessage(str(error) or repr(error)) from error
        answer = {"id": id, "key": key}
        if y is not None:
            if labels is not known:
                model.adopt_labels(labels)
            outcome = joiner._label_side(name, truth, at)
            self.totals["labels"] += 1
        if decision is None:
            if outcome in ("repeated", "corrected"):  # So that a retry gets the same answer.
                outcome = "waiting" if name in joiner._ledger.early_labels else "joined"
            return answer | {"outcome": outcome}
        if self.metrics:
            self.metrics.add_seconds(time.perf_counter() - start)
        event = joiner._latest
        self.totals["events"] += 1
        self.totals["alerts"] += event.served.alert != event.explored
        return self._with_decision(answer, model, decision, event.reasons)

    def check(self, message: Message) -> None:
        """Raise BadMessage if the message's model would refuse it now. Changes nothing."""
        key = self._model_key(message.key)
        model = (self._joiner(key) if key in self.models else self.template).model
        try:
            if message.y is not None:
                self._spelling_for(model).read(model.labels, message.y)
            if message.x is not None:
                model.check_one(self._features(message.key or "", message.x))
        except (MemoryError, OSError):
            raise
        except Exception as error:
            raise BadMessage(str(error) or repr(error)) from error

    def lookup(self, key: str, id: str) -> Answer | None:
        if self._model_key(key) not in self.models:
            return None
        joiner = self._joiner(self._model_key(key))
        if (past := joiner.lookup(self._name(key, id))) is None:
            return None
        model = joiner.model
        y = None if past.y is None else self._spelling_for(model).written(model.labels, past.y)
        reasons = None if past.reasons is None else [past.reasons, past.figures]
        return self._with_decision({"id": id, "key": key}, model, past, reasons) | {"at": past.at, "y": y}

    def obey(self, fields: Mapping[str, Any], default_time: float | None = None) -> Answer:
        """Raises ValueError with the reason, and then nothing has changed."""
        if fields.get("control") != "forget":
            self.controls.apply(fields, default_time)
            return {"control": fields["control"]}
        erasure = Erasure.of(fields)
        keys: Sequence[str] = [*self.models, *self.starts.keys]
        if erasure.key is not None:
            keys = [key for key in keys if key == self._model_key(erasure.key)]
        self.adopt_starts(keys)
        self.template.forget(erasure.feature, erasure.value)
        erased = sum(self._joiner(key).forget(erasure.feature, erasure.value) for key in dict.fromkeys(keys))
        logger.info("a value of %r is forgotten, with %s pending events", erasure.feature, f"{erased:,}")
        return {"control": "forget", "erased": erased}

    def adopt_starts(self, keys: Sequence[str]) -> None:
        """Give these keys their joiners now, and not at their first message."""
        for key in keys:
            if key not in self.models:
                self.models[key] = self.starts.new_joiner(key)

    def _model_key(self, key: str | None) -> str:
        return "" if self.shared or self.one_model else key or ""

    def _name(self, key: str, id: str | int) -> str:
        """One system may send 17 where another sends "17". Keys that share a model may each have a 17."""
        return f"{len(key)}:{key}{id}" if self.shared else str(id)

    def _features(self, key: str, x: dict[str, Any]) -> dict[str, Any]:
        return {**x, KEY_FEATURE: key} if self.shared else x

    def _joiner(self, key: str) -> LabelJoiner:
        joiner = self.adopt(self.models[key], key)
        if key not in self._resumed:
            self._resumed.add(key)
            self.starts.resumed(joiner)
        return joiner

    def _spelling_for(self, model: Engine) -> Spelling:
        """A saved key may have kept a model of another kind than the template's."""
        task = model.labels.task
        if task not in self._spellings:
            self._spellings[task] = spelling_for(model, self.positive, self.template.model.labels.declared)
        return self._spellings[task]

    def _with_decision(
        self, answer: Answer, model: Engine, decision: Any, reasons: list[Any] | None
    ) -> Answer:
        answer["label"] = self._spelling_for(model).written(model.labels, decision.label)
        answer["score"] = decision.score
        answer["threshold"] = decision.threshold
        answer["explored"] = decision.explored
        if band := decision.band:
            answer["band"] = band
        if reasons is not None:
            sizes, figures = reasons
            answer["reasons"] = {name: _rounded(size) for name, size in sizes.items()}
            if figures:
                answer["figures"] = [
                    {"name": name, "value": _rounded(value), "contribution": _rounded(size)}
                    for name, value, size in figures
                ]
        return answer

    # What an operator sees.

    @contextlib.contextmanager
    def serving_metrics(self, host: str, port: int | None) -> Iterator[None]:
        self.metrics = None if port is None else Metrics(self.totals)
        with self.metrics.serving(host, port or 0) if self.metrics else contextlib.nullcontext():
            yield

    def watching(self, place: Hashable, joiner: LabelJoiner) -> contextlib.AbstractContextManager[None]:
        return self.metrics.watching(place, joiner) if self.metrics else _UNWATCHED

    def adopt(self, joiner: LabelJoiner, key: str) -> LabelJoiner:
        """Let a joiner's troubles name its key, and not flood the log when many keys have the same."""
        joiner._health.log = lambda kind, trouble: self.report(
            kind, f"key {key!r:.100}: {trouble}" if key else trouble
        )
        joiner._is_given_seconds = True
        return joiner

    def report(self, kind: str, trouble: str, level: int = logging.WARNING) -> None:
        """Log a kind of trouble when it starts: not again until a minute has passed without it."""
        now = time.monotonic()
        if now >= self._quiet_until.get(kind, now):
            logger.log(level, "%s", trouble)
        self._quiet_until[kind] = now + _SECONDS_BETWEEN_LOGS

    def note_rejection(self, error: Exception, fate: str | None) -> None:
        self.totals["rejected"] += 1
        if fate:
            self.report("dead letters", f"messages are {fate}: {str(error)[:200]}")

    def log(self, *, final: bool = False) -> None:
        if final or time.monotonic() >= self._next_log:
            self._next_log = time.monotonic() + _SECONDS_BETWEEN_LOGS
            logger.info("%s", ", ".join(f"{name} {count:,}" for name, count in self.totals.items()))


def _rounded(value: float | None) -> float | None:
    return None if value is None else round(value, _REASON_DECIMALS)
