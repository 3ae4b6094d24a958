from __future__ import annotations

from ocmo._kernels import Record, step
from ocmo.common.checks import MAX_WEIGHT, Setting, number
from ocmo.metrics.names import MetricLike
from ocmo.thresholds._kernels import RuleKernels
from ocmo.thresholds.compiled import CompiledRule


@step
def _follow_f_measure(state: Record, score: float, positive: bool, weight: float, alert: bool) -> None:
    beta_squared = state.a
    tp = state.tp + state.prior
    state.threshold = tp / (tp + state.fp + beta_squared * (tp + state.fn))


class OFO(CompiledRule):
    """Online F-measure optimisation: the threshold is the F-measure so far, over `1 + beta²`.

    From Busa-Fekete et al. [^1]. It assumes calibrated probabilities.

    Parameters
    ----------
    metric
        F1, any F-beta, or Jaccard.
    prior
        True positives to count before the first event, so the threshold starts at `1 / (1 + beta²)`.

    Examples
    --------
    >>> from ocmo import thresholds
    >>> rule = thresholds.OFO("f1")
    >>> rule.update(0.2, True)
    >>> round(rule.threshold, 3)
    0.333

    References
    ----------
    [^1]: Busa-Fekete, Szörényi, Dembczyński and Hüllermeier, NeurIPS 2015. Online F-measure optimization.
    """

    _kernels = RuleKernels("ofo", _follow_f_measure, learned=[], settings=[("prior", "f8")])
    _f_measures_only = True
    prior = Setting(number(0, MAX_WEIGHT, ends="(]"))

    def __init__(self, metric: MetricLike = "f1", *, prior: float = 1.0) -> None:
        self.prior = prior
        super().__init__(metric)
        beta_squared = self._get("a")
        self._set(threshold=1 / (1 + beta_squared))

    def configure(self) -> None:
        super().configure()
        self._set(prior=self.prior)
