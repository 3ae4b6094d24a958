from __future__ import annotations

import bisect
import copy
import math
import warnings
from collections.abc import Callable, Hashable, Mapping
from typing import Any, Self

import numpy as np

from ocmo.base import ConfusionMatrix, Metric, Request, Rule, Served
from ocmo.base.confusion import cell_of, ratio
from ocmo.base.maturity import Maturity, Report
from ocmo.base.scorer import ScoreCounts
from ocmo.base.served import Event
from ocmo.base.steps import COUNT
from ocmo.common.checks import Allowed, Setting, is_missing
from ocmo.common.text import suggestion
from ocmo.metrics import Cost
from ocmo.metrics.names import MetricLike, as_objective
from ocmo.thresholds._handover import recount, taking_over
from ocmo.thresholds._lease import LEASE_LABELS
from ocmo.thresholds._young import ENOUGH_REPORTS, LONG_HALF_LIFE, Estimate, YoungOutcomes
from ocmo.thresholds.adaptive import Adaptive, bin_middles, known_rate, recent_bins
from ocmo.thresholds.alignment import consistent
from ocmo.thresholds.nested import decision, own_memo

# The map from scores to chances is refitted when the labels have grown by this share, or by so many.
_REFIT_SHARE = 0.02
_LONGEST_WAIT = 256
# The scores are taken at their word until the learned map has predicted better by this many nats.
_DOUBT = 2.0
_MOST_DOUBT = 50.0
_SUREST = 1e-6
# On young outcomes the map has a head start, since it is fitted to them and shares the error of their
# maturity. In nats, for the cube root of the reports, as an isotonic map's degrees of freedom grow.
_HEAD_START = 2.0
# Reports give the map once there are this many, or `ENOUGH_REPORTS` if final labels have given one.
_FEWEST_REPORTS = 5
# If so many events have all lacked a price that a new objective names, it is likely to be misspelt.
_ENOUGH_TO_TELL = 100


def _is_blank(amount: Any) -> bool:
    return amount != amount if type(amount) is float else is_missing(amount)


def _saving(chance: float, tp: float, fp: float, fn: float, tn: float) -> float:
    """What an alert is expected to save, at these prices."""
    return chance * (fn - tp) - (1 - chance) * (fp - tn)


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


def _lead_of_map(estimate: Estimate, chances: np.ndarray) -> float:
    """By how many nats these chances predict the young outcomes better than their scores do."""
    edges, counts = estimate.by_bin()
    # A bin that ends at a tied score holds little else.
    is_tied = np.append(np.unique(estimate.edges, return_counts=True)[1] > 1, False)
    tops = np.append(edges, estimate.highest)
    middles = np.where(is_tied, tops, np.append(estimate.lowest, edges) / 2 + tops / 2)
    return _lead_over_scores(middles, counts, chances)


def _lead_over_scores(scores: np.ndarray, counts: np.ndarray, chances: np.ndarray) -> float:
    """Likewise for any bins, each with a typical score, to whose counts the chances were fitted."""

    def fit(probabilities: np.ndarray) -> float:
        return float(
            (counts * np.log(np.maximum(np.column_stack([1 - probabilities, probabilities]), _SUREST))).sum()
        )

    return fit(chances) - fit(scores) - _HEAD_START * float(np.cbrt(counts[:, 1].sum()))


class Priced(Rule):
    """Alerts where that is expected to cost less, for a `Cost` whose prices are features of the event.

    It needs no calibration. Scores count as probabilities for as long as they predict the labels about as
    well as an isotonic map of their ranks does, and otherwise that map gives the probability.

    A refund, which is a negative price, puts nothing at stake. An event whose price is blank is decided as
    one of the usual price, and no money is counted for it. `status` says how many there have been of both.

    Examples
    --------
    >>> import ocmo
    >>> model = ocmo.ThresholdClassifier(ocmo.cpe.Precomputed("p"), "cost@tp=5,fp=5,fn=amount")
    >>> [model.predict_one({"p": 0.02, "amount": amount}) for amount in (100, 1000)]
    [False, True]
    """

    transient = ("_young",)
    can_fail = False
    # While reports give the map: for how many more labels that follow a decision it holds without them.
    _lease = 0
    _has_decided = False
    # The weight of the events that were counted under another objective, and so with no money.
    _weight_before = 0.0
    metric = Setting(
        Allowed("a metrics.Cost", lambda metric: isinstance(as_objective(metric), Cost), as_objective)
    )

    def __init__(self, metric: MetricLike) -> None:
        self.metric = metric
        self.spent = 0.0
        self.spent_without_alerts = 0.0
        self._n_unpriced = 0
        # For each feature that is a price: how many events have had it, and their sum.
        self._amounts: dict[str, list[float]] = {}
        self._is_steady = False
        self._forget()

    def _forget(self) -> None:
        self._ranks = Adaptive()  # For its histogram.
        self._young: YoungOutcomes | None = None
        self._edges: list[float] = []
        self._chances = [0.5]
        self._doubt = 0.0
        self._n_labels = 0
        self._next_fit = 1
        self._is_bounded = True

    @property
    def reads(self) -> tuple[Hashable, ...]:  # type: ignore[override]
        return self.metric.features

    @property
    def unbounded(self) -> bool:  # type: ignore[override]
        return not self._is_bounded

    @property
    def status(self) -> str:
        saved = f"tracking: alerts have saved {self.spent_without_alerts - self.spent:,.2f} so far"
        return (
            f"{saved}; {self._n_unpriced:,} events had a blank or negative price"
            if self._n_unpriced
            else saved
        )

    def money_spent(self) -> float:
        return self.spent

    def metric_so_far(self, metric: Metric) -> float:
        return ratio(self.spent, self.confusion.total - self._weight_before)

    def check(self, x: Event, at: float | None) -> None:
        self.metric.prices(x)
        for name in self.metric.features:
            # Once it has been seen, its absence is a blank.
            if name not in x and name not in self._amounts and not self._n_labels:
                raise ValueError(
                    f"the price in feature {name!r} must be a number, and the event has no such feature."
                    f"{suggestion(name, map(str, x))}"
                )

    def _trusts(self, score: float) -> bool:
        return self._is_bounded and 0 <= score <= 1 and self._doubt < _DOUBT

    def _mapped(self, score: float) -> float:
        chances = self._chances
        place = bisect.bisect_left(self._edges, score)
        return chances[place] if place < len(chances) else chances[-1]

    def _expected_prices(self, x: Event) -> tuple[float, ...]:
        for name, (count, total) in self._amounts.items():
            if _is_blank(x.get(name)):
                x = {**x, name: total / count}
        return self.metric.prices(x)

    def worth(self, request: Request) -> float:
        score = request.score
        chance = score if self._trusts(score) else self._mapped(score)
        return _saving(chance, *self._expected_prices(request.x))

    def propose(self, request: Request) -> Served:
        score = request.score
        tp, fp, fn, tn = self._expected_prices(request.x)
        threshold = min(max(ratio(fp - tn, fp - tn + fn - tp), 0.0), 1.0) if fn > tp else 1.0
        is_trusted = self._trusts(score)
        if not is_trusted and self._edges:
            place = bisect.bisect_right(self._chances, threshold)
            threshold = self._edges[min(max(place, 1), len(self._edges)) - 1]
        mapped = self._mapped(score)
        alert = _saving(score if is_trusted else mapped, tp, fp, fn, tn) > 0
        memo = [mapped if self._edges else None]
        return decision(self, request, consistent(threshold, score, alert), alert, memo)

    def commit(self, request: Request, served: Served) -> None:
        self.threshold = served.threshold
        if self._lease:
            self._has_decided = True
        is_unpriced = False
        for name in self.metric.features:
            amount: Any = request.x.get(name)
            if _is_blank(amount) or amount < 0:
                is_unpriced = True
            else:
                count, total = self._amounts.get(name, (0, 0.0))
                self._amounts[name] = [count + 1, total + float(amount)]
        self._n_unpriced += is_unpriced
        if is_unpriced and self._n_unpriced == _ENOUGH_TO_TELL:
            for name in set(self.metric.features) - self._amounts.keys():
                warnings.warn(
                    f"Priced: no event so far has had a price in the feature {name!r}", stacklevel=2
                )

    def teach(self, request: Request, positive: bool, served: Served | None, actions: int) -> None:
        if request.w == 0:
            return
        served = served or self.serve_request(request)
        if actions & COUNT:
            prices = self.metric.prices(request.x)
            self.spent += request.w * prices[cell_of(served.alert, positive)]
            self.spent_without_alerts += request.w * prices[cell_of(False, positive)]
        super().teach(request, positive, served, actions)

    def await_report(self, request: Request, served: Served) -> None:
        if self._is_steady or request.at is None or request.w == 0:
            return
        self._young = self._young or YoungOutcomes(known_rate(self._ranks))
        self._young.add_event(request.score, request.at, request.w, served.alert)

    def hear_report(self, request: Request, served: Served, report: Report) -> None:
        if self._young is not None:
            self._young.add_report(request.score, report, bool(served.alert))

    def follow_maturity(self, maturity: Maturity) -> None:
        young = self._young
        if young is None:
            return
        estimate = young.follow(maturity, LONG_HALF_LIFE)
        if estimate is not None:
            self._read(young, estimate)
        if self._lease:
            self._lease = LEASE_LABELS

    def _read(self, young: YoungOutcomes, estimate: Estimate) -> None:
        self._is_bounded = self._is_bounded and estimate.lowest >= 0 and estimate.highest <= 1
        if self._is_bounded and not self._n_labels:  # The scores are all that says how many reports are due.
            young.expect_rate(young.recent_mean())
        if young.n_reports < (ENOUGH_REPORTS if self._n_labels else _FEWEST_REPORTS):
            return
        self._lease = LEASE_LABELS
        self._fit_map(*estimate.by_bin())
        if self._is_bounded and young.n_reports >= ENOUGH_REPORTS:
            self._doubt = min(max(_lead_of_map(estimate, np.array(self._chances)), -_DOUBT), _MOST_DOUBT)

    def learn(self, score: float, positive: bool, w: float, served: Served) -> None:
        if not self._is_steady:
            (mapped,) = own_memo(self, served) or [None]
            self._learn(score, mapped, positive, w)

    def _learn(self, score: float, mapped: float | None, positive: bool, w: float) -> None:
        """`mapped` is what the map said when the event was served, if there was one then."""
        self._is_bounded = self._is_bounded and 0 <= score <= 1
        if self._has_decided:
            self._lease = max(self._lease - 1, 0)
            self._has_decided = False
        if self._is_bounded and self._edges and not self._lease:
            mapped = self._mapped(score) if mapped is None else mapped
            doubt = self._doubt + _loss(score, positive) - _loss(mapped, positive)
            self._doubt = min(max(doubt, -_DOUBT), _MOST_DOUBT)
        self._ranks.settle(score, positive, w, None)
        self._n_labels += 1
        if self._n_labels >= self._next_fit and not self._lease:
            self._next_fit = self._n_labels + min(math.ceil(_REFIT_SHARE * self._n_labels), _LONGEST_WAIT)
            self._fit_map(*recent_bins(self._ranks))

    def _fit_map(self, edges: np.ndarray, counts: np.ndarray) -> None:
        if len(counts):
            self._edges = edges.tolist()
            self._chances = _chances(counts).tolist()

    def steady(self, counts: ScoreCounts | None = None) -> Self:
        rule = copy.deepcopy(self)
        rule._is_steady = True
        rule._young = None
        if counts is not None and counts[1].any():
            n_labels = max(self._n_labels, self._young.n_events if self._young else 0)
            is_used = counts[1].any(axis=1)
            scores = counts[0][is_used]
            weights = counts[1][is_used]
            rule._fit_map(scores[:-1] / 2 + scores[1:] / 2, weights * (n_labels + 1) / weights.sum())
        return rule

    def warm_up(self, *, arrays: bool = True) -> None:
        self._ranks.warm_up(arrays=False)
        _chances(np.ones((2, 2)))  # Imports scipy's solver.

    def rescale(self, scores: np.ndarray, positives: np.ndarray) -> None:
        self._forget()
        self._lease = 0
        for score, positive in zip(scores.tolist(), positives.tolist(), strict=True):
            self._learn(score, None, positive, 1.0)

    def for_metric(self, metric: Metric, default_for: Callable[[Metric], Rule]) -> Rule:
        if isinstance(metric, Cost) or type(self) is not Priced:
            return super().for_metric(metric, default_for)
        rule = taking_over(default_for(metric), self._histograms(), self.confusion)
        return rule.steady() if self._is_steady else rule

    def _histograms(self) -> Adaptive:
        ranks = copy.deepcopy(self._ranks)
        ranks._young = self._young
        return ranks

    def _take_over(self, histograms: Adaptive, confusion: ConfusionMatrix) -> None:
        recount(self, confusion)
        self._weight_before = confusion.total
        ranks = self._ranks
        ranks._take_over(histograms, confusion)
        self._young = ranks._give_up_young()
        self._n_labels = int(ranks._get("events"))
        self._is_bounded = not ranks.unbounded
        edges, counts = recent_bins(ranks)
        self._fit_map(edges, counts)
        if self._is_bounded and self._edges:
            lead = _lead_over_scores(bin_middles(ranks), counts, np.array(self._chances))
            self._doubt = min(max(lead, -_DOUBT), _MOST_DOUBT)
        if self._young is not None and self._young.n_events > 0:
            self._read(self._young, self._young.estimate(LONG_HALF_LIFE))

    def export_state(self) -> dict[str, Any]:
        young = {} if self._young is None else {"young": self._young.export()}
        return {**super().export_state(), **young}

    def restore_state(self, learned: Mapping[str, Any]) -> None:
        self._young = YoungOutcomes.restored(learned["young"]) if "young" in learned else None
        super().restore_state(learned)
