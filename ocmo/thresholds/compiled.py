"""A rule whose state is one record, advanced by kernels."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import math
import operator
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

import numpy as np

from ocmo._kernels import read_only
from ocmo._kernels.intrinsics import CountsFunction
from ocmo._kernels.records import export_fields, restore_fields, set_fields
from ocmo.base import ConfusionMatrix, Metric, Rule, Served
from ocmo.base.confusion import cell_of
from ocmo.base.labels import Labels
from ocmo.base.served import Replay
from ocmo.base.state import RESTORING, Names
from ocmo.common.checks import Setting
from ocmo.metrics import Goal, formulas
from ocmo.metrics.names import METRIC, MetricLike, name_of, needs_events
from ocmo.metrics.smoothness import jumps
from ocmo.thresholds._kernels import LEARN, NO_MEMO, OBSERVE, OBSERVED, SETTLE, RuleKernels

_CELLS = ("tp", "fp", "fn", "tn")
_NO_STEPS = np.empty(0, np.int64)


class _Callback:
    """A Python metric's break-even probability as a C function, which kernels call by its address."""

    def __init__(self, metric: Metric) -> None:
        self.errors: list[BaseException] = []
        errors = self.errors

        def break_even(tp: float, fp: float, fn: float, tn: float) -> float:
            try:
                g1, g2 = (0.0, 0.0) if errors else metric.gradient(tp, fp, fn, tn)
                share = g2 / (g1 + g2) if g1 + g2 else math.nan
            except BaseException as error:  # Nothing may unwind through compiled frames.
                errors.append(error)
                return math.nan
            return min(max(share, 0.0), 1.0) if math.isfinite(share) else math.nan

        self._c_function = CountsFunction(break_even)
        self.address = ctypes.cast(self._c_function, ctypes.c_void_p).value


class CompiledRule(Rule):
    transient: ClassVar[Names] = (
        "_states",
        "_threshold",
        "_callbacks",
        "_take",
        "_calls_back",
        "_observes",
        "can_fail",
    )
    needs_probabilities = True
    _kernels: RuleKernels
    _f_measures_only: ClassVar[bool] = False
    _takes_goals: ClassVar[bool] = False
    # Whether a score is learned as it is served, with no need of its label.
    _observes = False

    metric = Setting(METRIC)

    def __init__(self, metric: MetricLike) -> None:
        self.metric = metric
        self.labels = Labels(self.metric.pos_val, "the metric's pos_val")
        self._states = np.zeros(1, self._kernels.state_type)
        self._threshold = ctypes.c_double.from_buffer(self._states.view(np.float64).data)
        # Never dropped, even by a restore: a kernel on another thread may still hold an old address.
        self._callbacks: list[_Callback] = vars(self).get("_callbacks", [])
        self.configure()

    def configure(self) -> None:
        metric: Any = self.metric
        rule, name = type(self).__name__, type(metric).__name__
        if needs_events(metric):
            raise ValueError(
                f"{rule} sees only scores, and {name_of(metric)} needs more of each event: give it as "
                "ThresholdClassifier's metric, which picks the rule for it"
            )
        if self._f_measures_only and metric.code not in (formulas.F_BETA, formulas.JACCARD):
            raise ValueError(
                f"{rule} optimises F1, FBeta and Jaccard, not {name}; Adaptive takes any metric or goal"
            )
        if isinstance(metric, Goal) and not self._takes_goals:
            raise ValueError(
                f"{rule} optimises any metric with a gradient, not the goal {name}; Adaptive takes goals"
            )
        if metric.code is None and not RESTORING.get() and jumps(metric):
            raise ValueError(
                f"{rule} follows a metric's gradient, and {name_of(metric)} jumps, as one with a hard "
                "constraint does: use a goal such as metrics.RecallAtPrecision, a budget, or a smooth penalty"
            )
        vars(self).pop("_take", None)  # Another metric may need other kernels.
        self._calls_back = metric.code is None
        self.can_fail = self._calls_back or type(self).settle is Rule.settle
        if self._calls_back:
            self._callbacks.append(_Callback(metric))
            self._set(callback=self._callbacks[-1].address, code=formulas.CUSTOM, a=0, b=0)
        else:
            self._set(code=metric.code, a=metric.parameters[0], b=metric.parameters[1])

    def _take(self, *event: Any) -> None:
        """Compiles on first use, and then gives way to the kernel itself."""
        vars(self)["_take"] = functools.partial(self._kernels.take_one, self._states)
        self._take(*event)

    def _set(self, **fields: Any) -> None:
        set_fields(self._states, **fields)

    def _get(self, name: str) -> Any:
        return self._states[name][0]

    threshold = property(
        operator.attrgetter("_threshold.value")
    )  # Read at each event, so with no Python call.

    @property
    def confusion(self) -> ConfusionMatrix:
        return ConfusionMatrix.of(*map(self._get, _CELLS))

    @property
    def unbounded(self) -> bool:
        """Whether a score outside [0, 1] has been learned."""
        return bool(self._get("unbounded"))

    def count(self, alert: bool, positive: bool, w: float) -> None:
        self._states[_CELLS[cell_of(alert, positive)]] += w

    def remember(self, score: float) -> int:
        return self._kernels.remember_one(self._states, score)

    def learn(self, score: float, positive: bool, w: float, served: Served) -> None:
        CompiledRule.settle(self, score, positive, w, served, LEARN)

    def serve(self, score: float, w: float = 1.0, at: float | None = None) -> Served:
        threshold = self._threshold.value
        alert = score > threshold
        if not self._observes:
            return Served(alert, score, threshold, alert, at, self._kernels.remember_one(self._states, score))
        self._take(score, False, w, alert, NO_MEMO, OBSERVE)
        return Served(alert, score, threshold, alert, at, OBSERVED)

    def settle(
        self, score: float, positive: bool, w: float, served: Served | None, task: int = SETTLE
    ) -> None:
        if served is None:
            alert, memo = score > self._threshold.value, NO_MEMO
        else:  # Another rule may have served it.
            alert, memo = served.alert, served.rule_memo if type(served.rule_memo) is int else NO_MEMO
        if not self._calls_back:
            return self._take(score, positive, w, alert, memo, task)
        with self.undone_on_error():
            self._take(score, positive, w, alert, memo, task)
            self._raise_any_error()

    def replay(self, replay: Replay, start: int, stop: int) -> None:
        if start == stop:
            return
        if replay.steps is None:
            rows, steps, memos = slice(start, stop), _NO_STEPS, _NO_STEPS
        else:
            rows, steps, memos = slice(None), replay.steps[start:stop], replay.memo("rule", np.int64)
        events = tuple(
            read_only(column[rows]) for column in (replay.scores, replay.positives, replay.weights)
        )
        self._kernels.replay(self._states, events, steps, self._observes, replay.alerts[rows], memos)
        self._raise_any_error()

    def _raise_any_error(self) -> None:
        if self._calls_back and self._callbacks[-1].errors:
            raise self._callbacks[-1].errors.pop()

    @contextlib.contextmanager
    def undone_on_error(self) -> Iterator[None]:
        words = self._states.view(np.uint64)  # Far quicker to copy than to export.
        before = words.copy()
        try:
            with super().undone_on_error() if self.own_attributes() else contextlib.nullcontext():
                yield
        except BaseException:
            words[:] = before
            raise

    def export_state(self) -> dict[str, Any]:
        return {**super().export_state(), **export_fields(self._states, self._kernels.learned)}

    def restore_state(self, learned: Mapping[str, Any]) -> None:
        restore_fields(self._states, self._kernels.learned, learned)
        super().restore_state(learned)
