"""The cut for a metric or a goal, from the estimate that young outcomes give."""

from __future__ import annotations

import math
import sys
from typing import Any, NamedTuple

import numpy as np

from ocmo.base import Metric
from ocmo.base.confusion import ratio
from ocmo.metrics import Goal, formulas
from ocmo.metrics.cuts import evaluate_cuts
from ocmo.thresholds._cohorts import BY_RANK, BY_SCORE, N_BINS
from ocmo.thresholds._young import Estimate, YoungOutcomes

# A cut is e times less likely the best if it trails by this share of the metric's range, over the root of
# the number of reports.
_NOISE = 0.3
# A young stream is judged together with a future of this many positives, which a model with skill decides.
# Otherwise the flood of alerts that suits an untrained model would outweigh the whole run.
_FUTURE_POSITIVES = 30.0

# A goal's patience is the debt that moves the odds of its target by a factor of e. In trials.
_PATIENCE = 20.0
_PATIENCE_PER_FLIGHT = 1.0  # For each rarer outcome in flight: steering faster than reports come would swing.
_RESERVE = 0.25  # In standard deviations of the balance over the patience, so that it ends on the right side.
_MOST_CREDIT = 0.5  # In patiences. More is forfeited, so that a good past cannot hide a bad spell.
_MOST_LOOSENING = 0.1  # In log odds.
_MOST_TIGHTENING = 1.5  # In log odds.
_UNSEEN = 1.0  # The next trial may go wrong, so every cut is charged this many failures.
# A cut may alert this many times as often as it used to in a burst of positives. More is put down to scores
# that have risen, as those of a young model do, and counts as false alerts.
_BURST = 3.0


class GoalCut(NamedTuple):
    cut: int
    is_in_reach: bool


def thresholds_of(estimate: Estimate, is_unbounded: bool) -> np.ndarray:
    """For each cut. The outer two leave room for scores beyond those seen."""
    lowest = estimate.lowest
    highest = estimate.highest
    if is_unbounded or lowest < 0 or highest > 1:
        span = highest - lowest
        floor = lowest - span
        ceiling = highest + span
    else:
        floor = 0.0
        ceiling = 1.0
    floor = min(floor, math.nextafter(lowest, -math.inf))
    largest = sys.float_info.max
    return np.concatenate([[max(floor, -largest)], estimate.edges, [min(ceiling, largest)]])


def _utilities(metric: Metric, tp: np.ndarray, fp: np.ndarray, future: float) -> np.ndarray:
    """In that future half of the positives are caught, and half of the alerts are right."""
    negatives = future * fp[0] / tp[0]
    false_alerts = min(future, negatives / 2) / 2
    all_tp = np.append(tp[::-1] + future / 2, tp[0] + future)
    all_fp = np.append(fp[::-1] + false_alerts, fp[0] + negatives)
    values = evaluate_cuts(metric, all_tp, all_fp)[0][-2::-1]
    return values if metric.bigger_is_better else -values


def cut_for_metric(metric: Metric, estimate: Estimate, n_reports: int) -> int:
    """The median of the cuts, each weighted by how likely it is the best: the middle of a broad peak."""
    future = _FUTURE_POSITIVES**2 / (_FUTURE_POSITIVES + max(n_reports, 0))
    utilities = np.array(
        [_utilities(metric, *row, future) for row in zip(estimate.tp, estimate.fp, strict=True)]
    )
    utilities = np.where(
        np.isfinite(utilities), utilities, utilities[np.isfinite(utilities)].min(initial=0.0)
    )
    best = utilities.max()
    noise = _NOISE * (best - utilities.min()) / math.sqrt(estimate.tp[0, 0])
    likelihoods = np.exp((utilities - best) / max(noise, sys.float_info.min))
    # A cut stands for the positives and the events on either side of it, however close the cuts lie.
    passed = (
        estimate.tp / estimate.tp[:, :1] + (estimate.tp + estimate.fp) / (estimate.tp + estimate.fp)[:, :1]
    )
    steps = passed[:, :-1] - passed[:, 1:]
    widths = np.full_like(passed, 1e-9)
    widths[:, 1:] += steps
    widths[:, :-1] += steps
    cumulative = (likelihoods * widths).sum(axis=0).cumsum()
    return int(cumulative.searchsorted(cumulative[-1] / 2))


def _surplus(goal: Goal, limit: float, tp: Any, fp: Any, fn: Any, tn: Any) -> Any:
    """Positive while the constraint holds, in trials."""
    hits, trials = formulas.constrained(goal.formula, tp, fp, fn, tn)
    return hits - limit * trials if formulas.is_floor(goal.formula) else limit * trials - hits


def tightening(goal: Goal, estimate: Estimate, forfeited: float) -> tuple[float, float]:
    """By how much to aim beyond the goal's limit, in log odds; and the weight of credit forfeited by now."""
    limit = goal.parameters[0]
    _, trials = formulas.constrained(goal.formula, *estimate.served)
    in_flight = ratio(trials, estimate.served.sum()) * estimate.in_flight
    patience = _PATIENCE + _PATIENCE_PER_FLIGHT * limit * (1 - limit) * in_flight
    balance = _surplus(goal, limit, *estimate.served) - forfeited / estimate.unit
    shortfall = (_RESERVE * math.sqrt(patience) - balance) / patience
    excess = max(-_MOST_CREDIT - shortfall, 0.0) * patience
    return min(max(shortfall, -_MOST_LOOSENING), _MOST_TIGHTENING), forfeited + excess * estimate.unit


def _boldest_cut(goal: Goal, target: float, tp: np.ndarray, fp: np.ndarray) -> GoalCut:
    """Of the cuts that meet the target, the one that gains most."""
    cells = tp, fp, tp[0] - tp, fp[0] - fp
    if goal.formula == formulas.RECALL_AT_FPR:
        return GoalCut(int((_surplus(goal, target, *cells) >= 0).argmax()), True)
    limit = goal.parameters[0]
    meeting = np.flatnonzero(_surplus(goal, target, *cells) >= _UNSEEN * limit)
    if goal.formula == formulas.PRECISION_AT_RECALL:
        return GoalCut(int(meeting.max(initial=0)), True)
    # No cut that is stricter than the one with most surplus repays a debt any sooner.
    surplus = _surplus(goal, limit, *cells)
    fastest = int(surplus.argmax())
    if surplus[fastest] < _UNSEEN * limit:
        return GoalCut(N_BINS, False)
    return GoalCut(int(meeting.min(initial=fastest)), True)


def cut_for_goal(goal: Goal, estimate: Estimate, tightening: float) -> GoalCut:
    """By score, unless the scores have moved so that a cut which kept its rank would have gained more."""
    limit = goal.parameters[0]
    odds = limit / (1 - limit) * math.exp(tightening if formulas.is_floor(goal.formula) else -tightening)
    cuts = []
    gains = []
    for tp, past_fp in zip(estimate.tp, estimate.fp, strict=True):
        fp = np.maximum(past_fp, estimate.shares_above * (tp[0] + past_fp[0]) / _BURST - tp)
        found = _boldest_cut(goal, odds / (1 + odds), tp, fp)
        cuts.append(found)
        gains.append(goal.at(tp[found.cut], fp[found.cut], tp[0] - tp[found.cut], fp[0] - fp[found.cut]))
    return cuts[BY_RANK if gains[BY_RANK] > gains[BY_SCORE] else BY_SCORE]


def warm_up_young(metric: Metric) -> None:
    """Load the kernels that reading a table takes."""
    young = YoungOutcomes()
    young.add_event(0.5, 0.0, 1.0, False)
    estimate = young.follow(young.maturity._replace(now=0.0))
    if estimate is not None and metric.code is not None:
        cut_for_metric(metric, estimate, 0)
