"""The rule of a classifier of many classes or labels."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ocmo._kernels.records import (
    export_columns,
    export_fields,
    field_names,
    restore_columns,
    restore_fields,
    set_fields,
)
from ocmo.base import Rule
from ocmo.base.classes import LEARN, NO_CODES, SERVE, Steps
from ocmo.base.served import Replay
from ocmo.metrics import CostMatrix, formulas
from ocmo.metrics.objective import COSTS, Objective
from ocmo.thresholds import _choosing as choosing
from ocmo.thresholds.adaptive import Adaptive
from ocmo.thresholds.fixed import Fixed
from ocmo.thresholds.omma import OMMA

_NOTHING = np.empty(0)
# The scores, whether each class was chosen, and what `events` was then.
Decision = tuple[np.ndarray, np.ndarray, float]


def takes(rule: Any) -> bool:
    is_default = type(rule) is Adaptive and rule.clone({"metric": "f1"}).describe() == Adaptive().describe()
    return is_default or type(rule) in (OMMA, Fixed)


class Chooser:
    """A class's code is its place in `names`. Scores are in single precision."""

    def __init__(self, exclusive: bool) -> None:
        self._states, self._classes, self._costs = (
            np.zeros(1, choosing.STATE),
            np.zeros(0, choosing.CLASS),
            _NOTHING,
        )
        set_fields(self._states, exclusive=exclusive)
        self.names: list[Any] = []
        self._events: Any = self._states.view(np.float64).data

    def configure(self, objective: Objective, rule: Rule | None, k: int) -> None:
        self._objective, binary = objective, objective.binary
        method = {OMMA: choosing.OMMA, Fixed: choosing.FIXED}.get(type(rule), choosing.ADAPTIVE)
        self.calls_python = binary.code is None and objective.form != COSTS and method != choosing.FIXED
        a, b = (0, 0) if binary.code is None else binary.parameters  # type: ignore[attr-defined]
        set_fields(
            self._states,
            form=objective.form,
            code=formulas.CUSTOM if binary.code is None else binary.code,
            a=a,
            b=b,
        )
        set_fields(
            self._states,
            method=method,
            k=k,
            prior=getattr(rule, "prior", 0),
            cut=rule.threshold if rule else 0,
        )
        self._find_costs()

    def _find_costs(self) -> None:
        metric = self._objective.metric
        self._costs = metric.among(self.names).T.ravel() if isinstance(metric, CostMatrix) else _NOTHING

    def add(self, names: Sequence[Any]) -> None:
        if not names:
            return
        first, count = len(self.names), len(self.names) + len(names)
        if count > len(self._classes):
            self._classes = np.concatenate([self._classes, np.zeros(count, choosing.CLASS)])
        # So far a new class has been rightly left out of every event.
        new = self._classes[first:count]
        new["counts"][:, 3] = self.total
        new["recent"][:, 3] = self._classes["recent"][0].sum() if first else self.total
        self.names += names
        set_fields(self._states, n_classes=count)
        self._find_costs()

    @property
    def counts(self) -> np.ndarray:
        """tp, fp, fn and tn of each class."""
        return self._classes["counts"][: len(self.names)].copy()

    @property
    def events(self) -> float:
        return self._events[0]

    @property
    def total(self) -> float:
        return float(self._states["total"][0])

    @property
    def spent(self) -> float:
        return float(self._states["spent"][0])

    def _price_in_python(self) -> None:
        metric, state = self._objective.binary, self._states.view(np.recarray)[0]
        classes, sign = (
            self._classes[: len(self.names)].view(np.recarray),
            1 if metric.bigger_is_better else -1,
        )
        summed = tuple(classes["recent" if state.method == choosing.ADAPTIVE else "counts"].sum(axis=0))
        gradients = sign * np.reshape(
            [metric.gradient(*choosing.steadied(state, own, summed)) for own in classes], (-1, 2)
        )
        classes["slope"], classes["price"] = np.nan_to_num([gradients.sum(axis=1), gradients[:, 1]])

    def choose(self, scores: np.ndarray, details: np.ndarray = _NOTHING) -> tuple[np.ndarray, int]:
        """Whether each class is chosen, and the code of the best. `details` is as `out` in the kernel."""
        if self.calls_python:
            self._price_in_python()
        chosen = np.zeros(len(scores), bool)
        event = scores, chosen, NO_CODES, 0.0
        return chosen, choosing.take_one()(
            self._states, self._classes, self._costs, event, SERVE, 0.0, details
        )

    def settle(self, decision: Decision | None, scores: Any, codes: np.ndarray, w: float) -> None:
        """Count the `decision`; without one, that which `scores` get now."""
        if self.calls_python:
            self._price_in_python()
        scores, chosen, age = decision or (scores, np.zeros(len(scores), bool), self.events)
        event, action = (scores, chosen, codes, age), LEARN if decision else SERVE | LEARN
        choosing.take_one()(self._states, self._classes, self._costs, event, action, w, _NOTHING)

    def replay(self, replay: Replay, steps: Steps) -> None:
        """Unless it `calls_python`: add, serve and settle as the steps say, and fill in what was chosen."""
        chosen = replay.memo("chosen", bool, steps.n_classes)
        events = (
            np.array(replay.weights),
            replay.memos["scores"],
            replay.memos["widths"],
            chosen,
            replay.scores,
            replay.memo("ages", "f8"),
        )
        for names, span in steps.spans():
            self.add(names)
            choosing.take_many(self._states, self._classes, self._costs, span, events)

    def export(self) -> dict[str, Any]:
        classes = export_columns(self._classes[: len(self.names)], field_names(choosing.CLASS_LEARNED))
        return {**export_fields(self._states, field_names(choosing.LEARNED)), "classes": classes}

    def restore(self, names: Sequence[Any], learned: Mapping[str, Any]) -> None:
        self._classes, self.names = np.zeros(len(names), choosing.CLASS), list(names)
        restore_fields(self._states, field_names(choosing.LEARNED), learned)
        restore_columns(self._classes, field_names(choosing.CLASS_LEARNED), learned["classes"])
        set_fields(self._states, n_classes=len(names))
        self._find_costs()
