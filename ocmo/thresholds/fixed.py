from __future__ import annotations

import warnings
from typing import Self

import numpy as np

from ocmo._kernels import Record, step
from ocmo.base import Metric
from ocmo.base.scorer import ScoreCounts
from ocmo.common.checks import Setting, number
from ocmo.metrics.cuts import search_sorted
from ocmo.metrics.names import MetricLike
from ocmo.thresholds._kernels import RuleKernels
from ocmo.thresholds.compiled import CompiledRule

# After a swap, a threshold that alerts this many times as often or as seldom is likely on another scale.
_SUSPICIOUS_FACTOR = 3.0
_FEWEST_EVENTS = 100


def best_cut(metric: Metric, counts: ScoreCounts) -> float:
    scores, weights = counts
    rows, sides = np.nonzero(weights > 0)
    order = np.argsort(scores[rows], kind="stable")
    return search_sorted(metric, order, scores[rows], sides == 1, weights[rows, sides])[0]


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
    _is_fitted = False

    def __init__(self, threshold: float = 0.5, *, metric: MetricLike = "f1") -> None:
        self.threshold = threshold
        super().__init__(metric)

    def configure(self) -> None:
        super().configure()
        self._set(threshold=self.threshold)

    @classmethod
    def fitted_at(cls, threshold: float, metric: Metric) -> Self:
        """One that `steady()` has found, and that is therefore found again for a new model's scores."""
        rule = cls(threshold, metric=metric)
        rule._is_fitted = True
        return rule

    def rescale(self, scores: np.ndarray, positives: np.ndarray) -> None:
        if self._is_fitted and positives.any() and not positives.all():
            self.threshold = best_cut(self.metric, (scores, np.column_stack([~positives, positives]) * 1.0))
            return
        if self._is_fitted or (len(scores) >= _FEWEST_EVENTS and self._is_out_of_place(scores)):
            warnings.warn(
                f"the threshold stays at {self.threshold:g}, which may not suit the new model's scores: give "
                "swap its scores with old_scores=, or set the threshold",
                stacklevel=3,
            )

    def _is_out_of_place(self, scores: np.ndarray) -> bool:
        share = float((scores > self.threshold).mean())
        if self.confusion.total < _FEWEST_EVENTS:
            return not 0 < share < 0.9
        lower, higher = sorted([share, self.confusion.alert_rate])
        return higher > _SUSPICIOUS_FACTOR * (lower + 1 / len(scores))
