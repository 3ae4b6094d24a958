"""Sixteen linear experts side by side: eight AdaGrad learners, and the running average of each.

Their margins are mixed by how well each has predicted the labels so far, so the mixture is linear too.
Weights are single precision, to fill SIMD registers; sums over features are double, so that the order
of the features does not show.
"""

from __future__ import annotations

import math

import numpy as np

from ocmo._kernels import Record, lanes, step
from ocmo._kernels.access import Slots, entry_at, row_length, slot_at
from ocmo._kernels.lanes import Lanes
from ocmo._kernels.records import Fields, doubles
from ocmo.cpe._scaling import SCALING, is_informative, standardised

# A column a learner. Those that let old gradients fade never slow down, and so can follow drift.
_RATES = (0.25, 0.5, 1.0, 2.0, 4.0, 8.0, 1.0, 24.0)
_RETENTION = (1.0, 1.0, 1.0, 0.99999, 0.9999, 0.9999, 0.999, 1.0)
_INTERCEPT_RATES = (0.5, 0.5, 0.5, 0.5, 1.0, 1.0, 0.5, 4.0)
_INTERCEPT_RETENTION = (1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 0.99, 0.99)
LEARNERS = len(_RATES)
_N_EXPERTS = 2 * LEARNERS

_DAMPING = 0.3  # Keeps a feature's first small gradient from causing a full step.
_RECENCY = 2.0  # An average weighs a feature's n-th update by about n to this power.
# Some trust is shared out at each event, so that no expert is written off.
_EARLY_SHARE = 0.01  # Over the number of events.
_MIN_SHARE = 1e-6  # The least, however long the stream.
# The steady trust shares out next to none. Otherwise a run of one label hands it to the expert that likes
# that label best, and the steady margins foretell labels as no frozen model can.
_LEAST_STEADY_TRUST = 1e-250
_STEADY_PERIOD = 64  # Its old evidence fades once in this many events.
_MAX_RELATIVE_WEIGHT = 1e4  # Keeps every product finite.
_MAX_EVIDENCE = 20.0  # In events. Keeps the sum of the likelihoods above zero.
_MAX_MARGIN = 30.0  # In log odds. Keeps each likelihood above zero.
_BINS = 256  # In the histogram of steady margins, which is centred on zero.
_BINS_PER_UNIT = 8.0  # Of log odds.
_SCORES_PER_BIN = 4  # A bin is read as this many scores, so that a cut can fall inside it.


def _per_learner(dtype: str, *names: str) -> Fields:
    return [(name, dtype, (len(_RATES),)) for name in names]


WEIGHTS: Fields = _per_learner("f4", "weights", "averages", "squares")
INTERCEPTS: Fields = _per_learner("f4", "intercepts", "intercept_averages", "intercept_squares")
TRUST: Fields = _per_learner("f8", "trust", "average_trust")
ROW: Fields = [*SCALING, *WEIGHTS]
STATE: Fields = [*doubles("events", "mean_sample_weight"), *INTERCEPTS, *TRUST]
# The mix of the averages that has done best in the long run, and each class's weight by its margin.
STEADY: Fields = [*_per_learner("f8", "steady_trust"), ("steady_counts", "f8", (_BINS, 2))]
MEMO: Fields = _per_learner("f4", "served_latest", "served_averaged")


@step
def margins(state: Record, table: np.ndarray, slots: Slots, values: np.ndarray) -> tuple[Lanes, Lanes, float]:
    """The margins of the learners and of their averages, and the standardised row's squared length."""
    latest = lanes.double(lanes.load(state.intercepts))
    averaged = lanes.double(lanes.load(state.intercept_averages))
    squared_norm = 1.0
    for k in range(row_length(table, slots, values)):
        row = table[slot_at(table, slots, k)]
        value = entry_at(values, k)
        if is_informative(row, value):
            z = standardised(row, value)
            latest += z * lanes.double(lanes.load(row.weights))
            averaged += z * lanes.double(lanes.load(row.averages))
            squared_norm += z * z if row.count > 0 else 1.0
    return latest, averaged, squared_norm


@step
def mixed(state: Record, latest: Lanes, averaged: Lanes) -> float:
    return lanes.total(lanes.load(state.trust) * latest + lanes.load(state.average_trust) * averaged)


@step
def remember(state: Record, latest: Lanes, averaged: Lanes) -> None:
    lanes.store(state.served_latest, latest)
    lanes.store(state.served_averaged, averaged)


@step
def steady_margin(state: Record, averaged: Lanes) -> float:
    return lanes.total(lanes.load(state.steady_trust) * averaged)


@step
def count_steady(state: Record, margin: float, positive: bool, weight: float) -> None:
    """Later events count for more, as they do in the averages."""
    position = margin * _BINS_PER_UNIT + _BINS / 2
    k = int(min(position, _BINS - 1)) if position > 0 else 0
    state.steady_counts[k, int(positive)] += weight * state.events


@step
def count_event(state: Record, weight: float) -> float:
    """Returns the event's weight relative to the mean, which is all that is used of it."""
    state.events += 1
    state.mean_sample_weight += (weight - state.mean_sample_weight) / state.events
    return min(weight / state.mean_sample_weight, _MAX_RELATIVE_WEIGHT)


@step
def _odds_against(margins: Lanes, sign: float) -> Lanes:
    bounded = lanes.minimum(lanes.maximum(margins * -sign, -_MAX_MARGIN), _MAX_MARGIN)
    return lanes.double(lanes.exp(lanes.single(bounded)))


@step
def _likelihood(odds_against: Lanes, weight: float) -> Lanes:
    likelihood = 1.0 / (1.0 + odds_against)
    return likelihood if weight == 1 else lanes.exp(lanes.log(likelihood) * min(weight, _MAX_EVIDENCE))


@step
def _share(state: Record) -> float:
    return max(_EARLY_SHARE / state.events, _MIN_SHARE) / _N_EXPERTS


@step
def move_trust(state: Record, likelihood: Lanes, average_likelihood: Lanes) -> None:
    trust = (lanes.load(state.trust) + _share(state)) * likelihood
    average_trust = (lanes.load(state.average_trust) + _share(state)) * average_likelihood
    scale = 1 / lanes.total(trust + average_trust)
    lanes.store(state.trust, trust * scale)
    lanes.store(state.average_trust, average_trust * scale)


@step
def _move_steady_trust(state: Record, likelihood: Lanes) -> None:
    """The n-th event counts in proportion to n, so that an expert can live down a poor start."""
    trust = lanes.load(state.steady_trust) + _LEAST_STEADY_TRUST
    if state.events % _STEADY_PERIOD == 0:
        trust = lanes.exp(lanes.log(trust) * (1 - _STEADY_PERIOD / state.events))
    trust = trust * (1 / lanes.total(trust)) * likelihood
    lanes.store(state.steady_trust, trust * (1 / lanes.total(trust)))


@step
def judge(state: Record, latest: Lanes, averaged: Lanes, positive: bool, weight: float) -> Lanes:
    """Move trust to the experts that predicted the label. Returns each learner's weighted error."""
    sign = 1.0 if positive else -1.0
    odds = _odds_against(latest, sign)
    average_odds = _odds_against(averaged, sign)
    likelihood = _likelihood(odds, weight)
    average_likelihood = _likelihood(average_odds, weight)
    _move_steady_trust(state, average_likelihood)
    if state.has_memo:  # A quick expert shines on a label that it gets at once, so judge what was served.
        served_latest = lanes.double(lanes.load(state.served_latest))
        served_averaged = lanes.double(lanes.load(state.served_averaged))
        likelihood = _likelihood(_odds_against(served_latest, sign), weight)
        average_likelihood = _likelihood(_odds_against(served_averaged, sign), weight)
    move_trust(state, likelihood, average_likelihood)
    return lanes.single(sign * weight * odds / (1.0 + odds))


@step
def descend(
    weights: np.ndarray,
    squares: np.ndarray,
    gradients: Lanes,
    rates: Lanes | float,
    retention: Lanes | float,
    damping: float,
) -> Lanes:
    """One AdaGrad step along the gradients of the log likelihood. Returns the new weights."""
    summed = lanes.load(squares) * retention + gradients * gradients
    moved = lanes.load(weights) + rates * gradients / lanes.sqrt(summed + damping)
    lanes.store(squares, summed)
    lanes.store(weights, moved)
    return moved


@step
def _update_average(averages: np.ndarray, weights: Lanes, updates: float) -> None:
    average = lanes.load(averages)
    lanes.store(averages, average + (weights - average) * ((_RECENCY + 1) / (_RECENCY + updates)))


@step
def feature_rates(squared_norm: float) -> Lanes:
    """Smaller for a longer row, whose many steps all move the same margin."""
    return lanes.single(lanes.constant(_RATES) * (1 / math.sqrt(squared_norm)))


@step
def teach_feature(row: Record, z: float, errors: Lanes, rates: Lanes) -> None:
    retention = lanes.single(lanes.constant(_RETENTION))
    moved = descend(row.weights, row.squares, errors * z, rates, retention, _DAMPING)
    _update_average(row.averages, moved, row.count)


@step
def teach_intercepts(state: Record, errors: Lanes) -> None:
    rates = lanes.single(lanes.constant(_INTERCEPT_RATES))
    retention = lanes.single(lanes.constant(_INTERCEPT_RETENTION))
    moved = descend(state.intercepts, state.intercept_squares, errors, rates, retention, _DAMPING)
    _update_average(state.intercept_averages, moved, state.events)


def mixed_weights(state: Record, rows: np.ndarray) -> np.ndarray:
    """The mixture's weight of each row, in standardised units."""
    return rows["weights"] @ state["trust"] + rows["averages"] @ state["average_trust"]


def mixed_intercept(state: Record) -> float:
    return float(state["intercepts"] @ state["trust"] + state["intercept_averages"] @ state["average_trust"])


def steady_scores(state: Record) -> tuple[np.ndarray, np.ndarray]:
    """A fine grid of scores, and the weight of negatives and of positives at each."""
    positions = (np.arange(_SCORES_PER_BIN * _BINS) + 0.5) / _SCORES_PER_BIN
    margins = (positions - _BINS / 2) / _BINS_PER_UNIT
    return 1 / (1 + np.exp(-margins)), np.repeat(state["steady_counts"], _SCORES_PER_BIN, axis=0)
