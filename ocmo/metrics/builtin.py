"""The built-in metrics. TPR is the recall of positives and TNR that of negatives."""

from __future__ import annotations

from typing import Any

from ocmo.base import ConfusionMatrix
from ocmo.common.checks import Setting, number
from ocmo.metrics import formulas
from ocmo.metrics.base import Formula
from ocmo.metrics.cost import Cost as Cost  # Pickles of the first release look for it here.


class FBeta(Formula):
    """`(1 + beta²) tp / ((1 + beta²) tp + beta² fn + fp)`: recall counts `beta` times as much as precision.

    Examples
    --------
    >>> from ocmo import metrics
    >>> f2 = metrics.FBeta(2, pos_val="spam")
    >>> for y_true, y_pred in [("spam", "spam"), ("ham", "spam"), ("ham", "ham")]:
    ...     f2.update(y_true, y_pred)
    >>> f2
    FBeta: 83.33%
    """

    code = formulas.F_BETA
    beta = Setting(number(1e-6, 1e6), mutable=False)

    def __init__(self, beta: float, *, cm: ConfusionMatrix | None = None, pos_val: Any = None) -> None:
        super().__init__(cm=cm, pos_val=pos_val)
        self.beta = beta

    @property
    def parameters(self) -> tuple[float, float]:
        return self.beta**2, 0.0


class F1(FBeta):
    """`2 tp / (2 tp + fp + fn)`, the harmonic mean of precision and recall."""

    def __init__(self, *, cm: ConfusionMatrix | None = None, pos_val: Any = None) -> None:
        super().__init__(1.0, cm=cm, pos_val=pos_val)


class Jaccard(Formula):
    """`tp / (tp + fp + fn)`. It has the same best threshold as F1."""

    code = formulas.JACCARD

    @property
    def parameters(self) -> tuple[float, float]:
        return 1.0, 0.0  # F1's beta², for the rules that treat the two alike.


class GMean(Formula):
    """`sqrt(TPR * TNR)`."""

    code = formulas.G_MEAN


class HMean(Formula):
    """`2 TPR * TNR / (TPR + TNR)`."""

    code = formulas.H_MEAN


class QMean(Formula):
    """`1 - sqrt(((1 - TPR)² + (1 - TNR)²) / 2)`."""

    code = formulas.Q_MEAN


class MinRate(Formula):
    """`min(TPR, TNR)`. Its gradient is that of the lower rate, or the mean of both where they tie."""

    code = formulas.MIN_RATE


class BalancedAccuracy(Formula):
    """`(TPR + TNR) / 2`."""

    code = formulas.BALANCED_ACCURACY


class Accuracy(Formula):
    """`(tp + tn) / (tp + fp + fn + tn)`."""

    code = formulas.ACCURACY


class MCC(Formula):
    """Matthews' correlation between labels and decisions, from -1 to 1."""

    code = formulas.MCC
    _fmt = ".4f"
