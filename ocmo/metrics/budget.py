from __future__ import annotations

from typing import Any

from ocmo.base import ConfusionMatrix, Metric
from ocmo.base.confusion import ratio
from ocmo.common.checks import Allowed, Setting, integer
from ocmo.common.times import DURATION, parse_duration
from ocmo.metrics._spellings import as_metric


def _seconds(per: Any) -> float:
    return parse_duration(per) if isinstance(per, str) else DURATION.check("AlertBudget: per", per)


def _as_objective(metric: Any) -> Metric | None:
    return None if metric is None else as_metric(metric)


class AlertBudget(Metric):
    """At most `n` alerts in each period, spent on the best events. Its rule is `thresholds.Budgeted`.

    Its value is that of `objective`, or else recall.

    Parameters
    ----------
    n, per
        The cap, and the period: a timedelta, a number in the unit of `at`, or text such as "1d" or "6h".
        Periods count from midnight UTC, so a day is a calendar day.
    objective
        A metric or a goal that must want the alert too. Without one the whole budget is spent.

    Examples
    --------
    >>> from ocmo import metrics
    >>> metrics.AlertBudget(200, per="1d", objective="recall@precision=0.5").per
    86400.0
    """

    n = Setting(integer(1, 10**9), mutable=False)
    per = Setting(Allowed("a duration above 0", lambda per: _seconds(per) > 0, _seconds), mutable=False)
    objective = Setting(Allowed("a metric", lambda _: True, _as_objective), mutable=False)

    def __init__(
        self,
        n: int,
        per: Any = 86_400.0,
        objective: Any = None,
        *,
        cm: ConfusionMatrix | None = None,
        pos_val: Any = None,
    ) -> None:
        self.n = n
        self.per = per
        self.objective = objective
        super().__init__(
            cm=cm, pos_val=getattr(self.objective, "pos_val", None) if pos_val is None else pos_val
        )

    def value(self, tp: float, fp: float, fn: float, tn: float) -> float:
        return ratio(tp, tp + fn) if self.objective is None else self.objective.value(tp, fp, fn, tn)

    @property
    def bigger_is_better(self) -> bool:
        return self.objective is None or self.objective.bigger_is_better

    def __repr__(self) -> str:
        return self.describe()
