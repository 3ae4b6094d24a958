from __future__ import annotations

import math

from ocmo._kernels import Record, step
from ocmo.common.checks import MAX_WEIGHT, Setting, number
from ocmo.metrics.formulas import break_even
from ocmo.metrics.names import MetricLike
from ocmo.thresholds._kernels import RuleKernels
from ocmo.thresholds.compiled import CompiledRule


@step
def _jump(state: Record, score: float, positive: bool, weight: float, alert: bool) -> None:
    prior = state.prior
    target = break_even(state, state.tp + prior, state.fp + prior, state.fn + prior, state.tn + prior)
    if not math.isnan(target):
        state.threshold = target


class OMMA(CompiledRule):
    """Sets the threshold to `g2 / (g1 + g2)`, the metric's gradient at the running confusion matrix.

    The binary case of Kotłowski et al. [^1], from 0.5. It has no step size, takes any metric, and
    assumes calibrated probabilities.

    Parameters
    ----------
    metric
        What to optimise.
    prior
        Weight added to each cell of the matrix, which steadies the first events.

    Examples
    --------
    >>> from ocmo import metrics, thresholds
    >>> rule = thresholds.OMMA(metrics.Cost(fp=1, fn=4))
    >>> rule.update(0.7, True)
    >>> round(rule.threshold, 3)
    0.2

    References
    ----------
    [^1]: Kotłowski, Wydmuch, Schultheis, Babbar and Dembczyński, ICML 2024. A general online
        algorithm for optimizing complex performance metrics.
    """

    _kernels = RuleKernels("omma", _jump, learned=[], settings=[("prior", "f8")])
    prior = Setting(number(0, MAX_WEIGHT))

    def __init__(self, metric: MetricLike = "f1", *, prior: float = 1.0) -> None:
        self.prior = prior
        super().__init__(metric)
        self._set(threshold=0.5)

    def configure(self) -> None:
        super().configure()
        self._set(prior=self.prior)
