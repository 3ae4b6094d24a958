from __future__ import annotations

import dataclasses
import math
import warnings
from collections.abc import Callable, Mapping
from typing import Any, cast

import numpy as np

from ocmo.base import ConfusionMatrix, Metric, Request, Rule, Served
from ocmo.base.clock import BUSY, Clock
from ocmo.base.maturity import Maturity, Report
from ocmo.base.metric import are_alike
from ocmo.base.served import Event
from ocmo.common.checks import Allowed, Setting, optional
from ocmo.common.times import UNITS, looks_like
from ocmo.metrics import AlertBudget
from ocmo.metrics.names import MetricLike, as_objective, priced_by
from ocmo.thresholds._handover import HandsOver, recount, taking_over
from ocmo.thresholds._pacing import SLOTS, Forecast, Period, record
from ocmo.thresholds._scales import from_line, to_line
from ocmo.thresholds.adaptive import Adaptive
from ocmo.thresholds.alignment import consistent
from ocmo.thresholds.nested import NestedRule, Share, decision, own_memo
from ocmo.thresholds.priced import Priced

_PERIODS_COUNTED = 1000


def rule_for(metric: Rule | MetricLike) -> Rule:
    """A rule as it is, or the default one for a metric."""
    if isinstance(metric, Rule):
        return metric
    objective = as_objective(metric)
    if isinstance(objective, AlertBudget):
        return Budgeted(objective)
    return Priced(objective) if priced_by(objective) else Adaptive(objective)


PART: Allowed[Any] = Allowed("a rule or a metric", lambda _: True, rule_for)
_BUDGET: Allowed[Any] = Allowed(
    "a metrics.AlertBudget", lambda metric: isinstance(as_objective(metric), AlertBudget), as_objective
)


@dataclasses.dataclass(slots=True)
class _Place:
    """The `period` and `slot` by the clock, which pace an event; and the period of its own time."""

    period: int
    slot: int
    own_period: int


class Budgeted(NestedRule):
    """Never more alerts in a period than an `AlertBudget` allows, paced so that the best events get them.

    It needs each event's time, and no labels unless an objective or a rule must want the alert too. An alert
    counts as one, whatever its weight. An event that is out of order, or has a stray time, is paid for by the
    period in which it comes as well as by its own.

    Parameters
    ----------
    metric
        The budget, such as "alerts=200/1d".
    rule
        A rule that must want each alert too, in place of the budget's objective.

    Examples
    --------
    >>> import ocmo
    >>> model = ocmo.ThresholdClassifier(ocmo.cpe.Precomputed("p"), "alerts=20/1d")
    >>> alerts = [model.serve_one({"p": n * 0.618 % 1}, at=60 * n).alert for n in range(3 * 1440)]
    >>> sum(alerts[-1440:])
    20
    """

    state_version = 2
    transient = ("_forecast", "_clock")
    _part_names = ("rule", "_inner")
    needs_time = True
    metric = Setting(_BUDGET)
    rule = Setting(optional(PART), mutable=False)

    def __init__(self, metric: MetricLike, rule: Any = None) -> None:
        self.metric = metric
        self.rule = rule
        self._inner: Rule | None = None  # The rule for the budget's objective.
        # With neither, this one learns the labels and decides nothing, so that a later objective starts warm.
        self._listener = Adaptive() if self.rule is None and self.metric.objective is None else None
        self._per = self.metric.per
        self._clock = Clock()
        self._n_events = 0
        self._spent: dict[int, int] = {}
        self._forget_scores(is_bounded=True)
        self.configure()

    def _forget_scores(self, is_bounded: bool) -> None:
        self._is_bounded = is_bounded
        self._periods: dict[int, Period] = {}
        self._forecast: Forecast | None = None

    def configure(self) -> None:
        objective = self.metric.objective
        if objective is not None and self.rule is not None:
            raise ValueError("Budgeted: give the budget an objective or give a rule, not both")
        if self.rule is None and not are_alike(self._inner and self._inner.metric, objective):
            self._change_objective(objective)
        if self.metric.per != self._per:
            self._per = self.metric.per
            self._spent = {}
            self._forget_scores(self._is_bounded)

    def _change_objective(self, objective: Metric | None) -> None:
        if self._inner is None and self._listener is None:  # It is being built.
            self._inner = None if objective is None else rule_for(objective)
            return
        reads = self.reads
        rule = taking_over(rule_for(objective or "f1"), self._histograms(), self.confusion)
        self._inner = None if objective is None else rule
        self._listener = cast(Adaptive, rule) if objective is None else None
        if self.reads != reads:  # Events are ranked by another worth, of which the forecast knows nothing.
            self._forget_scores(self._is_bounded)

    def for_metric(self, metric: Metric, default_for: Callable[[Metric], Rule]) -> Rule:
        if isinstance(metric, AlertBudget) or type(self) is not Budgeted:
            return super().for_metric(metric, default_for)
        if self.rule is not None:
            return self.rule.for_metric(metric, default_for)
        return taking_over(default_for(metric), self._histograms(), self.confusion)

    def _histograms(self) -> Adaptive:
        learner = self._inner or self._listener
        # In a steady copy the objective's rule is `Fixed`, which has none.
        return learner._histograms() if isinstance(learner, Adaptive | Priced) else Adaptive()

    def _take_over(self, histograms: Adaptive, confusion: ConfusionMatrix) -> None:
        recount(self, confusion)
        cast(HandsOver, self._inner or self._listener)._take_over(histograms, confusion)
        self._is_bounded = not histograms.unbounded

    @property
    def parts(self) -> list[Rule]:  # type: ignore[override]
        """One at most, since a budget has an objective or a rule."""
        part = self.rule if self._inner is None else self._inner
        return [] if part is None else [part]

    @property
    def status(self) -> str:
        spent = self._spent.get(self._place(None).period, 0)
        own = f"{spent:,} of this period's {self.metric.n:,} alerts are spent"
        return (
            "; ".join([*(part.status or "met" for part in self.parts), own]) if self.parts else f"met: {own}"
        )

    def money_spent(self) -> float | None:
        return None if self._inner is None else self._inner.money_spent()

    def check(self, x: Event, at: float | None) -> None:
        if at is not None and not math.isfinite(at / self._per):
            raise ValueError(f"the time {at:g} is too large for periods of {self._per:g}")
        super().check(x, at)

    def _place(self, at: float | None) -> _Place:
        now = self._clock.now
        per = self._per
        if at is not None and at > now and not self._clock.doubts(at, per, self._n_events):
            now = at
        now = now if math.isfinite(now) else 0.0
        period = int(now // per)
        slot = int(now % per / per * SLOTS)
        own_period = period if at is None or at == now else int(at // per)
        return _Place(period, slot if slot < SLOTS else SLOTS - 1, own_period)

    def _left(self, place: _Place) -> int:
        if self._spent.get(place.own_period, 0) >= self.metric.n:
            return 0
        return self.metric.n - self._spent.get(place.period, 0)

    def _cut(self, place: _Place) -> float:
        """The value that an event must beat."""
        period = place.period
        slot = place.slot
        left = self._left(place)
        if left <= 0:
            return math.inf
        if self._forecast is None or self._forecast.place != (period, slot):
            self._forecast = Forecast(self._periods, period, slot, self._forecast)
        current: list[Any] = self._periods[period][slot] if period in self._periods else [0, 0.0, []]
        if not self._forecast.is_blind:
            return self._forecast.cut(left, current)
        # At the very start each new record gets an alert, within this slot's share.
        is_within_share = left > self.metric.n * (1 - 1 / (SLOTS - slot))
        return max(current[2], default=math.inf) if is_within_share else math.inf

    def allows(self, request: Request) -> bool:
        return self._left(self._place(request.at)) > 0 and super().allows(request)

    def worth(self, request: Request) -> float | None:
        parts = self.parts
        return parts[0].worth(request) if parts else None

    def propose(self, request: Request) -> Served:
        score = request.score
        is_bounded = self._is_bounded and 0 <= score <= 1
        worth = self.worth(request)
        cut = self._cut(self._place(request.at))
        alert = _value(score, worth, is_bounded) > cut
        is_on_scale = worth is None and (is_bounded or math.isfinite(cut))
        threshold = from_line(cut, is_bounded) if is_on_scale else score
        parts = self.parts
        inner = parts[0].propose(request) if parts else None
        if inner is not None:
            alert = alert and inner.alert
            threshold = max(threshold, inner.threshold)
        served = decision(
            self, request, consistent(threshold, score, alert), alert, [inner and inner.rule_memo]
        )
        if inner is not None and inner.band is not None:
            served.band = inner.band if alert else "allow"
        return served

    def commit(self, request: Request, served: Served) -> None:
        if not request.is_taken:
            self._spend(request, served)
        super().commit(request, served)

    def _spend(self, request: Request, served: Served) -> None:
        assert request.at is not None
        if not self._n_events and (unit := looks_like(request.at)) in ("ms", "us", "ns"):
            warnings.warn(
                f"the budget's times look like {UNITS[unit]}, but a period such as 1d is in seconds: pass "
                "datetimes or seconds, or name the unit with time_unit=",
                stacklevel=1,
            )
        place = self._place(request.at)
        self._clock.tell(request.at, self._per, self._n_events)
        self._clock.is_set_back_by(request.at, self._per, self._n_events)
        self._n_events += self._n_events < BUSY
        self.threshold = served.threshold
        if self._is_bounded and not 0 <= request.score <= 1:
            self._forget_scores(is_bounded=False)
        value = _value(request.score, self.worth(request), self._is_bounded)
        record(self._periods, place.period, place.slot, value, self.metric.n)
        if place.own_period != place.period:
            self._spent[place.own_period] = self._spent.pop(place.own_period, 0) + served.alert
        self._spent[place.period] = self._spent.pop(place.period, 0) + served.alert
        while len(self._spent) > _PERIODS_COUNTED:
            del self._spent[next(iter(self._spent))]

    def _shares(self, request: Request, served: Served) -> list[Share]:
        parts = self.parts
        if not parts:
            return []
        (memo,) = own_memo(self, served) or [None]
        return [(parts[0], request, served.with_rule_memo(memo))]

    def learn(self, score: float, positive: bool, w: float, served: Served) -> None:
        if self._listener is not None:
            self._listener.settle(score, positive, w, None)

    def await_report(self, request: Request, served: Served) -> None:
        super().await_report(request, served)
        if self._listener is not None:
            self._listener.await_report(request, served)

    def hear_report(self, request: Request, served: Served, report: Report) -> None:
        super().hear_report(request, served, report)
        if self._listener is not None:
            self._listener.hear_report(request, served, report)

    def follow_maturity(self, maturity: Maturity) -> None:
        super().follow_maturity(maturity)
        if self._listener is not None:
            self._listener.follow_maturity(maturity)

    def warm_up(self, *, arrays: bool = True) -> None:
        super().warm_up(arrays=arrays)
        if self._listener is not None:
            self._listener.warm_up(arrays=False)

    def rescale(self, scores: np.ndarray, positives: np.ndarray) -> None:
        super().rescale(scores, positives)
        if self._listener is not None:
            self._listener.rescale(scores, positives)
        self._forget_scores(is_bounded=bool(((scores >= 0) & (scores <= 1)).all()))

    def rewind(self, at: float) -> bool:
        """The budget is whole again from the period of `at`, and what it has seen serves as the past."""
        changed = super().rewind(at)
        if at >= self._clock.now - self._per / SLOTS:  # Merely out of order.
            return changed
        first = int(at // self._per)
        shift = self._place(None).period - first + 1
        self._periods = {number - shift: period for number, period in self._periods.items()}
        self._spent = {number: count for number, count in self._spent.items() if number < first}
        self._forecast = None
        self._clock = Clock()
        self._n_events = 0
        return True

    def export_state(self) -> dict[str, Any]:
        return {**super().export_state(), "clock": dataclasses.asdict(self._clock)}

    def restore_state(self, learned: Mapping[str, Any]) -> None:
        super().restore_state(learned)
        self._clock = Clock(**learned["clock"])
        self._forecast = None

    @staticmethod
    def upgrade_state(state: dict[str, Any], version: int) -> None:
        """Version 2 keeps a clock in place of the last event's time, and no name of its objective."""
        state["attributes"].pop("_objective", None)
        now = state["attributes"].pop("_now", None)
        state["learned"]["clock"] = {} if now is None else {"now": now}
        state["attributes"]["_n_events"] = int(now is not None)


def _value(score: float, worth: float | None, is_bounded: bool) -> float:
    """By what events are ranked, on a scale on which a busy or a calm period is a shift."""
    return to_line(score, is_bounded) if worth is None else math.asinh(worth)
