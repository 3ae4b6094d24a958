"""What a key's joiner starts as, and what a saved one takes over from this run's settings."""

from __future__ import annotations

import copy
import logging
from typing import Any

from ocmo.consumers.joiner import LabelJoiner
from ocmo.consumers.per_key import PerKey
from ocmo.engine import Engine
from ocmo.persist import saved

logger = logging.getLogger("ocmo.consumers")

STARTS = Engine | LabelJoiner


class Starts:
    """`template` is a copy of the one given, with no events, that reads them as the models in `start` do."""

    def __init__(self, template: LabelJoiner, start: PerKey | None, explain: int) -> None:
        if not isinstance(template, LabelJoiner):
            raise TypeError(
                f"a consumer needs a LabelJoiner, got {type(template).__name__}: "
                "pass LabelJoiner(model, window=...)"
            )
        if template.store is not None:
            raise ValueError("a consumer keeps pending events in its own checkpoint: leave out store=")
        if start is not None and not isinstance(getattr(start, "template", None), STARTS):
            raise TypeError("start must be a PerKey of classifiers or LabelJoiners, as backfill gives")
        self.start = start
        self.reading = {} if start is None else start.reading
        self.is_history = is_history(start)
        self._reader = None if start is None else classifier_of(start.template).features
        self._settings: dict[str, Any] = template.settings() | {"explain": explain or template.explain}
        del self._settings["model"], self._settings["store"]
        self.template = self._reading(LabelJoiner(copy.deepcopy(template.model), **self._settings))
        self._descriptions = {_description(template.model)}

    @property
    def keys(self) -> list[Any]:
        """Those that have a start of their own."""
        return [] if self.start is None else list(self.start)

    def warm_up(self) -> None:
        self.template.warm_up()
        if self.start is not None:
            classifier_of(self.start.template).warm_up(arrays=False)

    def new_joiner(self, key: str) -> LabelJoiner:
        own = copy.deepcopy(self.start[key] if self.start and key in self.start else self.template.model)
        return self.resumed(own if isinstance(own, LabelJoiner) else LabelJoiner(own, **self._fresh()))

    def _fresh(self) -> dict[str, Any]:
        """A key that starts from a model without reasons is not refused for that."""
        return self._settings | {"explain": 0}

    def _reading(self, joiner: LabelJoiner) -> LabelJoiner:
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
        if (description := _description(joiner.model)) not in self._descriptions:
            self._descriptions.add(description)
            logger.warning(
                "saved keys keep their %s; new ones get %s", description, _description(self.template.model)
            )
        return joiner


def _description(model: Any) -> str:
    return f"{model.classifier!r} and {model.rule!r}"


def is_history(start: PerKey | None) -> bool:
    """Whether it is a backfill with a window, whose young events wait under their ids."""
    return start is not None and "id" in start.reading


def classifier_of(model: Any) -> Any:
    return model.model if isinstance(model, LabelJoiner) else model


def require_restorable(joiner: LabelJoiner, allow_pickle: bool) -> None:
    """Fail now, and not at the first save or after the first crash."""
    try:
        saved.pack(joiner, {}, allow_pickle)
    except saved.NeedsPickle as error:
        raise ValueError(f"the consumer could not restore its state: {error} (--allow-pickle)") from None
