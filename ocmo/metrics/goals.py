"""Goals: make one rate as high as possible while another stays within a limit."""

from __future__ import annotations

from typing import Any, ClassVar

from ocmo.base import ConfusionMatrix
from ocmo.common.checks import Setting, number
from ocmo.metrics import formulas
from ocmo.metrics.base import Formula, checked_counts

_SHARE = number(0, 1, ends="()")


class Goal(Formula):
    """A rate to maximise under a constraint. `thresholds.Adaptive` is the rule that takes one.

    `value` and `get` give the rate that is maximised, whether or not the constraint holds; `slack`
    says whether it does.
    """

    # The constrained rate, as a status names it, and the argument that holds its limit.
    rate_name: ClassVar[str]
    _limit_name: ClassVar[str]

    @property
    def parameters(self) -> tuple[float, float]:
        return getattr(self, self._limit_name), 0.0

    def slack(self, tp: float, fp: float, fn: float, tn: float) -> float:
        """By how much the constrained rate is on the right side of its limit; negative if it is not."""
        return formulas.slack(self.formula, self.parameters[0], *checked_counts(tp, fp, fn, tn))

    def gradient(self, tp: float, fp: float, fn: float, tn: float) -> tuple[float, float]:
        """A goal has no gradient: this raises."""
        raise TypeError(f"{type(self).__name__} is a constraint and has no gradient")


class RecallAtPrecision(Goal):
    """As much recall as possible with precision of at least `precision`.

    Examples
    --------
    >>> from ocmo import metrics
    >>> goal = metrics.RecallAtPrecision(0.5)
    >>> goal.value(tp=30, fp=10, fn=20, tn=940), goal.slack(tp=30, fp=10, fn=20, tn=940)
    (0.6, 0.25)
    """

    code = formulas.RECALL_AT_PRECISION
    rate_name = "precision"
    _limit_name = "precision"
    precision = Setting(_SHARE, mutable=False)

    def __init__(self, precision: float, *, cm: ConfusionMatrix | None = None, pos_val: Any = None) -> None:
        super().__init__(cm=cm, pos_val=pos_val)
        self.precision = precision


class PrecisionAtRecall(Goal):
    """As much precision as possible with recall of at least `recall`."""

    code = formulas.PRECISION_AT_RECALL
    rate_name = "recall"
    _limit_name = "recall"
    recall = Setting(_SHARE, mutable=False)

    def __init__(self, recall: float, *, cm: ConfusionMatrix | None = None, pos_val: Any = None) -> None:
        super().__init__(cm=cm, pos_val=pos_val)
        self.recall = recall


class RecallAtFPR(Goal):
    """As much recall as possible with alerts on at most the share `fpr` of negatives."""

    code = formulas.RECALL_AT_FPR
    rate_name = "false positive rate"
    _limit_name = "fpr"
    fpr = Setting(_SHARE, mutable=False)

    def __init__(self, fpr: float, *, cm: ConfusionMatrix | None = None, pos_val: Any = None) -> None:
        super().__init__(cm=cm, pos_val=pos_val)
        self.fpr = fpr


class AlertRate(Goal):
    """Alerts on the top-scoring share `rate` of events, and no more. Its value is the alert rate.

    It needs no labels: see `thresholds.Adaptive.observe`.
    """

    code = formulas.ALERT_RATE
    rate_name = "alert rate"
    _limit_name = "rate"
    rate = Setting(_SHARE, mutable=False)

    def __init__(self, rate: float, *, cm: ConfusionMatrix | None = None, pos_val: Any = None) -> None:
        super().__init__(cm=cm, pos_val=pos_val)
        self.rate = rate
