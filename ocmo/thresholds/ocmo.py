from __future__ import annotations

from ocmo._kernels import Record, step
from ocmo.common.checks import Setting, integer, number
from ocmo.metrics.formulas import break_even
from ocmo.metrics.names import MetricLike
from ocmo.thresholds._kernels import RuleKernels
from ocmo.thresholds.compiled import CompiledRule


@step
def _climb(state: Record, score: float, positive: bool, weight: float, alert: bool) -> None:
    positives = state.tp + state.fn
    negatives = state.fp + state.tn
    threshold = state.threshold
    target = 0.0
    tp = 0.0
    tn = 0.0
    above = False
    for inner in range(state.inner_steps):
        # The matrix, and so the gradient, changes only when the threshold crosses this event's score.
        if inner == 0 or above != (score > threshold):
            above = score > threshold
            tp = state.inner_tp + weight * (above & positive)
            tn = state.inner_tn + weight * ((not above) & (not positive))
            target = break_even(state, tp, max(negatives - tn, 0.0), max(positives - tp, 0.0), tn)
        if target > threshold:
            threshold = min(threshold + state.step, 1.0)
        elif target < threshold:
            threshold = max(threshold - state.step, 0.0)
    state.threshold = threshold
    state.inner_tp = tp
    state.inner_tn = tn


class OCMO(CompiledRule):
    """Online complex metric optimisation: normalised gradient ascent on the threshold, for any metric.

    Algorithm 2 of Yan et al. [^1]. With `(g1, g2)` the metric's gradient at the running confusion
    matrix, each inner step is `threshold += step * sign(g2 - (g1 + g2) * threshold)`, from 0.5.
    It assumes calibrated probabilities.

    Parameters
    ----------
    metric
        What to optimise.
    step
        How far one inner step moves. Keep it well below the best threshold, which for H-mean and
        its kin is about the share of positives.
    inner_steps
        Steps for each event.

    Examples
    --------
    >>> import numpy as np
    >>> from ocmo import thresholds
    >>> rng = np.random.default_rng(0)
    >>> p = rng.beta(0.3, 2.7, 20_000)
    >>> rule = thresholds.OCMO("hmean")
    >>> decisions = rule.decide_update_many(p, rng.random(len(p)) < p)
    >>> round(rule.threshold, 1)
    0.1

    References
    ----------
    [^1]: Yan, Koyejo, Zhong and Ravikumar, 2016. Online classification with complex metrics.
        arXiv:1610.07116.
    """

    _kernels = RuleKernels(
        "ocmo",
        _climb,
        learned=[("inner_tp", "f8"), ("inner_tn", "f8")],
        settings=[("step", "f8"), ("inner_steps", "i8")],
    )
    step = Setting(number(0, 1, ends="(]"))
    inner_steps = Setting(integer(1, 100_000))

    def __init__(self, metric: MetricLike = "f1", *, step: float = 0.001, inner_steps: int = 2) -> None:
        self.step = step
        self.inner_steps = inner_steps
        super().__init__(metric)
        self._set(threshold=0.5)

    def configure(self) -> None:
        super().configure()
        self._set(step=self.step, inner_steps=self.inner_steps)
