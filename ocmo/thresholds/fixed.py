from __future__ import annotations

from ocmo._kernels import Record, step
from ocmo.common.checks import Setting, number
from ocmo.metrics.names import MetricLike
from ocmo.thresholds._kernels import RuleKernels
from ocmo.thresholds.compiled import CompiledRule


@step
def _stay(state: Record, score: float, positive: bool, weight: float, alert: bool) -> None:
    return


class Fixed(CompiledRule):
    """A threshold that stays where it is put, and still counts its decisions.

    Parameters
    ----------
    threshold
        Any finite number. Scores may be on any scale.
    metric
        Only for reports: nothing is optimised.

    Examples
    --------
    >>> from ocmo import thresholds
    >>> rule = thresholds.Fixed(0.3)
    >>> rule.decide_update_many([0.1, 0.3, 0.4], [0, 1, 1])
    array([False, False,  True])
    >>> rule.confusion
    ConfusionMatrix(tp=1, fp=0, fn=1, tn=1)
    """

    _kernels = RuleKernels("fixed", _stay, learned=[], settings=[])
    needs_probabilities = False
    _takes_goals = True
    threshold = Setting(number())

    def __init__(self, threshold: float = 0.5, *, metric: MetricLike = "f1") -> None:
        self.threshold = threshold
        super().__init__(metric)

    def configure(self) -> None:
        super().configure()
        self._set(threshold=self.threshold)
