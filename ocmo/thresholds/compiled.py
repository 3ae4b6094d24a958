"""A rule whose state is one record, advanced by kernels."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import math
import operator
import weakref
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

import numpy as np

from ocmo._kernels import read_only
from ocmo._kernels.intrinsics import CountsFunction
from ocmo._kernels.records import export_fields, restore_fields, set_fields
from ocmo.base import ConfusionMatrix, Metric, Request, Rule, Served
from ocmo.base.confusion import cell_of
from ocmo.base.labels import Labels
from ocmo.base.rows.batches import Dense
from ocmo.base.served import Replay
from ocmo.base.state import RESTORING, Names
from ocmo.base.steps import SERVE, SETTLE, TEACH_RULE
from ocmo.common.checks import Setting
from ocmo.metrics import Goal, formulas
from ocmo.metrics.names import METRIC, MetricLike, name_of, needs_events
from ocmo.metrics.smoothness import jumps
from ocmo.thresholds._kernels import NO_MEMO, OBSERVED, RuleKernels

_CELLS = ("tp", "fp", "fn", "tn")
_NO_MEMOS = np.empty(0, np.int64)
_CALLS = ("propose", "commit", "teach", "decide", "serve", "settle", "update", "learn", "remember", "count")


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
    shortcuts: ClassVar = {
        "compares": ("decide", "propose", "serve"),
        "is_bare": (*_CALLS, "reads", "needs_time"),
        **dict.fromkeys(["teach", "settle", "replay"], _CALLS),
    }
    transient: ClassVar[Names] = (
        "_states",
        "_threshold",
        "_callbacks",
        "_advance",
        "_calls_back",
        "_observes",
        "can_fail",
        "is_undone_each_time",
    )
    needs_probabilities = True
    compares = True
    is_bare = True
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
        rule = type(self).__name__
        name = type(metric).__name__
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
        vars(self).pop("_advance", None)  # Another metric may need other kernels.
        self._calls_back = metric.code is None
        self.can_fail = self._calls_back or type(self).teach is not CompiledRule.teach
        self.is_undone_each_time = self.can_fail
        if self._calls_back:
            self._callbacks.append(_Callback(metric))
            self._set(callback=self._callbacks[-1].address, code=formulas.CUSTOM, a=0, b=0)
        else:
            self._set(code=metric.code, a=metric.parameters[0], b=metric.parameters[1])

    def _advance(self, *event: Any) -> None:
        """Compiles on first use, and then gives way to the kernel itself."""
        # By a weak reference, through which river cannot count the compiler as this rule's memory.
        advance_one: Any = weakref.proxy(self._kernels.advance_one)
        vars(self)["_advance"] = functools.partial(advance_one, self._states)
        self._advance(*event)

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
    def needs_labels(self) -> bool:  # type: ignore[override]
        return not self._observes

    @property
    def unbounded(self) -> bool:  # type: ignore[override]
        return bool(self._get("unbounded"))

    def count(self, alert: bool, positive: bool, w: float) -> None:
        self._states[_CELLS[cell_of(alert, positive)]] += w

    def remember(self, score: float) -> int:
        return OBSERVED if self._observes else self._kernels.remember_one(self._states, score)

    def commit(self, request: Request, served: Served) -> None:
        if served.rule_memo == OBSERVED:
            self._advance(request.score, False, request.w, served.alert, NO_MEMO, SERVE)

    def teach(self, request: Request, positive: bool, served: Served | None, actions: int) -> None:
        CompiledRule.settle(self, request.score, positive, request.w, served, actions)

    def learn(self, score: float, positive: bool, w: float, served: Served) -> None:
        CompiledRule.settle(self, score, positive, w, served, TEACH_RULE)

    def settle(
        self, score: float, positive: bool, w: float, served: Served | None, actions: int = SETTLE
    ) -> None:
        if served is None:
            alert = score > self._threshold.value
            memo = NO_MEMO
        else:
            alert = served.alert
            memo = (
                served.rule_memo if type(served.rule_memo) is int else NO_MEMO
            )  # Another rule may have served it.
        if not self._calls_back:
            return self._advance(score, positive, w, alert, memo, actions)
        with self.undone_on_error():
            self._advance(score, positive, w, alert, memo, actions)
            self._raise_any_error()

    def replay(self, replay: Replay, start: int, stop: int) -> None:
        if start == stop:
            return
        memos = replay.memo("rule", np.int64) if replay.steps.are_late else _NO_MEMOS
        scores = read_only(np.ascontiguousarray(replay.scores, np.float64))
        steps = replay.steps[start:stop].for_kernel
        self._kernels.replay(self._states, steps, scores, self._observes, replay.alerts, memos)
        self._raise_any_error()

    def warm_up(self, *, arrays: bool = True) -> None:
        # A weight of 0 and no steps, so that each kernel is loaded and does nothing.
        self._kernels.remember_one(self._states, 0.5)
        self._advance(0.5, False, 0.0, False, NO_MEMO, SETTLE)
        if arrays:
            CompiledRule.replay(self, Replay(Dense(np.zeros((1, 1))), np.zeros(1, bool), np.zeros(1)), 0, 1)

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
