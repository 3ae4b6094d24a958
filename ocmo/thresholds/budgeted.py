from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from ocmo.base import Rule, Served
from ocmo.common.checks import Allowed, Setting
from ocmo.metrics import AlertBudget
from ocmo.metrics.names import MetricLike, as_objective, name_of, priced_by
from ocmo.thresholds import policy
from ocmo.thresholds._pacing import SLOTS, Forecast, Period, record
from ocmo.thresholds.adaptive import Adaptive
from ocmo.thresholds.policy import Ask, Event, Policy, consistent, from_line, to_line
from ocmo.thresholds.priced import Priced

_PERIODS_COUNTED = 1000


class Budgeted(Policy):
    """Never more alerts in a period than an `AlertBudget` allows, paced so that the best events get them.

    It needs each event's time, and no labels unless the budget has an objective. An alert counts as one,
    whatever its weight.

    Examples
    --------
    >>> import ocmo
    >>> model = ocmo.ThresholdClassifier(ocmo.cpe.Precomputed("p"), "alerts=20/1d")
    >>> alerts = [model.serve_one({"p": n * 0.618 % 1}, at=60 * n).alert for n in range(3 * 1440)]
    >>> sum(alerts[-1440:])
    20
    """

    transient = ("_forecast",)
    metric = Setting(
        Allowed(
            "a metrics.AlertBudget",
            lambda metric: isinstance(as_objective(metric), AlertBudget),
            as_objective,
        )
    )

    def __init__(self, metric: MetricLike) -> None:
        self.metric = metric
        self._inner: Rule | None = None
        self._spent: dict[int, int] = {}
        self._periods: dict[int, Period] = {}
        self._forecast: Forecast | None = None
        self._now: float | None = None
        self._per, self._objective, self._is_bounded = self.metric.per, "", True
        self.configure()

    def configure(self) -> None:
        objective = self.metric.objective
        if self.metric.per != self._per:
            self._per, self._spent, self._periods, self._forecast = self.metric.per, {}, {}, None
        if (name := "" if objective is None else name_of(objective)) != self._objective:
            self._objective, self._inner = name, objective and rule_for(objective)

    def restore_state(self, learned: Mapping[str, Any]) -> None:
        super().restore_state(learned)
        self._forecast = None

    @property
    def parts(self) -> list[Rule]:
        return [] if self._inner is None else [self._inner]

    @property
    def needs_time(self) -> bool:
        return True

    @property
    def status(self) -> str:
        spent = self._spent.get(int((self._now or 0) // self._per), 0)
        own = f"{spent:,} of this period's {self.metric.n:,} alerts are spent"
        return f"met: {own}" if self._inner is None else f"{getattr(self._inner, 'status', '')}; {own}"

    def check(self, x: Event, at: float | None, is_real: bool) -> None:
        if at is None and is_real:
            raise ValueError(
                "a budget needs each event's time: use serve_one(x, at=...) and learn_one(served=...), or "
                "name the column of times with time="
            )
        if at is not None and not math.isfinite(at / self._per):
            raise ValueError(f"the time {at:g} is too large for periods of {self._per:g}")
        super().check(x, at, is_real)

    def _cut(self, number: int, slot: int) -> float:
        left = self.metric.n - self._spent.get(number, 0)
        forecast = self._forecast
        if forecast is None or forecast.place != (number, slot):
            forecast = self._forecast = Forecast(self._periods, number, slot)
        current: list[Any] = self._periods[number][slot] if number in self._periods else [0, 0.0, []]
        if left <= 0:
            return math.inf
        if forecast.is_blind:  # At the very start: each new record, within this slot's share.
            return (
                max(current[2], default=math.inf)
                if left > self.metric.n * (1 - 1 / (SLOTS - slot))
                else math.inf
            )
        return forecast.cut(left, current)

    def answer(self, ask: Ask) -> Served:
        at = (self._now or 0.0) if ask.at is None else ask.at
        number, slot = int(at // self._per), min(int(at % self._per / self._per * SLOTS), SLOTS - 1)
        inner = None if self._inner is None else policy.answer(self._inner, ask)
        worth = self._inner.worth(ask.score, ask.x) if isinstance(self._inner, Policy) else None
        is_bounded = self._is_bounded and 0 <= ask.score <= 1
        value = to_line(ask.score, is_bounded) if worth is None else math.asinh(worth)
        cut = self._cut(number, slot)
        alert = value > cut and (inner is None or inner.alert)
        threshold = (
            ask.score
            if worth is not None or (math.isinf(cut) and not is_bounded)
            else from_line(cut, is_bounded)
        )
        threshold = consistent(
            threshold if inner is None else max(threshold, inner.threshold), ask.score, alert
        )
        if ask.is_real and not ask.is_taken:
            self._now, self.threshold = at, threshold
            if is_bounded != self._is_bounded:
                self._is_bounded, self._periods, self._forecast = is_bounded, {}, None
            record(self._periods, number, slot, value, self.metric.n)
            self._spent[number] = self._spent.pop(number, 0) + alert
            if len(self._spent) > _PERIODS_COUNTED:
                del self._spent[next(iter(self._spent))]
        return self.decided(ask, threshold, alert, inner and inner.rule_memo)

    def take(self, served: Served, x: Event, positive: bool, w: float) -> None:
        if self._inner is not None:
            (memo,) = served.rule_memo or [None]
            policy.settle(self._inner, dataclasses.replace(served, rule_memo=memo), x, positive, w)

    def rescale(self, scores: np.ndarray, positives: np.ndarray) -> None:
        super().rescale(scores, positives)
        self._periods, self._forecast, self._is_bounded = (
            {},
            None,
            bool(((scores >= 0) & (scores <= 1)).all()),
        )


def rule_for(metric: Any) -> Rule:
    """A rule as it is, or the default one for a metric."""

    if isinstance(metric, Rule):
        return metric
    objective = as_objective(metric)
    return (
        Budgeted(objective)
        if isinstance(objective, AlertBudget)
        else Priced(objective)
        if priced_by(objective)
        else Adaptive(objective)
    )


PART: Allowed[Any] = Allowed("a rule or a metric", lambda _: True, rule_for)
