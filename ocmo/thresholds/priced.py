from __future__ import annotations

import bisect
import math
from collections.abc import Hashable

import numpy as np

from ocmo.base import Served
from ocmo.base.confusion import cell_of, ratio
from ocmo.common.checks import Allowed, Setting
from ocmo.metrics import Cost
from ocmo.metrics.names import MetricLike, as_objective
from ocmo.thresholds.adaptive import Adaptive, recent_bins
from ocmo.thresholds.policy import Ask, Event, Policy, consistent

_REFIT_SHARE, _LONGEST_WAIT = 0.02, 256  # Of the labels so far, and in labels.
# The scores are taken at their word until the learned map has predicted better by this many nats.
_DOUBT, _MOST_DOUBT = 2.0, 50.0
_SUREST = 1e-6


def _loss(probability: float, positive: bool) -> float:
    return -math.log(max(probability if positive else 1 - probability, _SUREST))


def _chances(counts: np.ndarray) -> np.ndarray:
    """Rising rates of positives. Half an event at each end keeps them from 0 and 1."""
    from scipy.optimize import isotonic_regression

    counts = counts + 1e-9
    totals = counts.sum(axis=1)
    starts = isotonic_regression(counts[:, 1] / totals, weights=totals).blocks
    pooled = np.add.reduceat(counts, starts[:-1]) + 0.5
    rates = isotonic_regression(pooled[:, 1] / pooled.sum(axis=1), weights=pooled.sum(axis=1)).x
    # Between the middles of the blocks, by rank, so that the scale of the scores plays no part.
    ranks = np.cumsum(totals) - totals / 2
    middles = np.add.reduceat(ranks * totals, starts[:-1]) / np.add.reduceat(totals, starts[:-1])
    return np.exp(np.interp(ranks, middles, np.log(rates)))


class Priced(Policy):
    """Alerts where that is expected to cost less, for a `Cost` whose prices are features of the event.

    It needs no calibration. Scores count as probabilities for as long as they predict the labels about as
    well as an isotonic map of their ranks does, and otherwise that map gives the probability.

    Examples
    --------
    >>> import ocmo
    >>> model = ocmo.ThresholdClassifier(ocmo.cpe.Precomputed("p"), "cost@tp=5,fp=5,fn=amount")
    >>> [model.predict_one({"p": 0.02, "amount": amount}) for amount in (100, 1000)]
    [False, True]
    """

    metric = Setting(
        Allowed("a metrics.Cost", lambda metric: isinstance(as_objective(metric), Cost), as_objective)
    )

    def __init__(self, metric: MetricLike) -> None:
        self.metric = metric
        self.spent = self.spent_without_alerts = 0.0
        self._forget()

    def _forget(self) -> None:
        self._ranks = Adaptive()  # For its histogram.
        self._edges: list[float] = []
        self._chances = [0.5]
        self._doubt, self._n_labels, self._next_fit = 0.0, 0, 1
        self._is_bounded = True

    @property
    def reads(self) -> tuple[Hashable, ...]:
        return self.metric.features

    @property
    def value(self) -> float:
        return ratio(self.spent, self.confusion.total)

    @property
    def status(self) -> str:
        return f"tracking: alerts have saved {self.spent_without_alerts - self.spent:,.2f} so far"

    def check(self, x: Event, at: float | None, is_real: bool) -> None:
        self.metric.prices(x)

    def _trusts(self, score: float) -> bool:
        return self._is_bounded and 0 <= score <= 1 and self._doubt < _DOUBT

    def _mapped(self, score: float) -> float:
        return self._chances[min(bisect.bisect_left(self._edges, score), len(self._chances) - 1)]

    def worth(self, score: float, x: Event) -> float:
        tp, fp, fn, tn = self.metric.prices(x)
        chance = score if self._trusts(score) else self._mapped(score)
        return chance * (fn - tp) - (1 - chance) * (fp - tn)

    def answer(self, ask: Ask) -> Served:
        tp, fp, fn, tn = self.metric.prices(ask.x)
        threshold = min(max(ratio(fp - tn, fp - tn + fn - tp), 0.0), 1.0) if fn > tp else 1.0
        if not self._trusts(ask.score) and self._edges:
            threshold = self._edges[
                min(max(bisect.bisect_right(self._chances, threshold), 1), len(self._edges)) - 1
            ]
        alert = self.worth(ask.score, ask.x) > 0
        threshold = consistent(threshold, ask.score, alert)
        if ask.is_real:
            self.threshold = threshold
        return self.decided(ask, threshold, alert, self._mapped(ask.score) if self._edges else None)

    def take(self, served: Served, x: Event, positive: bool, w: float) -> None:
        prices = self.metric.prices(x)
        self.spent += w * prices[cell_of(served.alert, positive)]
        self.spent_without_alerts += w * prices[cell_of(False, positive)]
        self._learn(served.score, (served.rule_memo or [None])[0], positive, w)

    def _learn(self, score: float, mapped: float | None, positive: bool, w: float) -> None:
        """`mapped` is what the map said when the event was served, if there was one then."""
        self._is_bounded = self._is_bounded and 0 <= score <= 1
        if self._is_bounded and self._edges:
            mapped = self._mapped(score) if mapped is None else mapped
            doubt = self._doubt + _loss(score, positive) - _loss(mapped, positive)
            self._doubt = min(max(doubt, -_DOUBT), _MOST_DOUBT)
        self._ranks.settle(score, positive, w, None)
        self._n_labels += 1
        if self._n_labels >= self._next_fit:
            self._next_fit += min(math.ceil(_REFIT_SHARE * self._n_labels), _LONGEST_WAIT)
            edges, counts = recent_bins(self._ranks)
            if len(counts):
                self._edges, self._chances = edges.tolist(), _chances(counts).tolist()

    def rescale(self, scores: np.ndarray, positives: np.ndarray) -> None:
        self._forget()
        for score, positive in zip(scores.tolist(), positives.tolist(), strict=True):
            self._learn(score, None, positive, 1.0)
