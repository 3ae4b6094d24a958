"""Choosing among many classes or labels, by what each would add to the metric.

An alert for class `j` gains `slope_j * p_j - price_j`, from the metric's gradient at the counts so far. That
is OMMA (Kotłowski et al., 2024). The default rule calibrates the probabilities first, and lets a class with
few counts lean on those of the rest.
"""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from ocmo._kernels import Record, event_kernel, kernel, step
from ocmo._kernels.records import Fields, doubles, record_type
from ocmo.base.classes import LEARN, SERVE
from ocmo.base.confusion import cell_of
from ocmo.base.links import logit, sigmoid
from ocmo.metrics import formulas
from ocmo.metrics.objective import COSTS, MICRO, RECALLS

ADAPTIVE, OMMA, FIXED = range(3)

_COUNT_MEMORY, _CALIBRATION_MEMORY = 100_000.0, 10_000.0  # In events.
# The pooled counts start with this many each of hits, misses and false alerts. Each class then borrows so
# many positives, with the mistakes that come with them.
_POOLED_PRIOR, _BORROWED = 30.0, 3.0
# How firmly a scaling's slope and offset hold at first; and what share of the stream it follows, inverted.
_OWN_RIDGES, _SHARED_RIDGES = (100.0, 10.0), (2.0, 2.0)
_OWN_RECENCY, _SHARED_RECENCY = 5.0, 10.0
_MAX_MARGIN = 9.0
# Within what share of a label's threshold an event is near it, and how many positives there move it.
_NEAR, _NEAR_PRIOR = 0.3, 30.0

# A Platt scaling: its slope less 1, its offset, and the symmetric 2 x 2 curvature of its loss.
_PLATT: Fields = [*doubles("tilt", "shift"), ("curvature", "f8", (3,))]
LEARNED: Fields = [*doubles("events", "total", "spent"), *_PLATT]
STATE = record_type(
    LEARNED,
    [(name, "i8") for name in ("n_classes", "exclusive", "k", "method", "form", "code")],
    doubles("a", "b", "prior", "cut"),
)
# All counts, and those that the default rule goes by, which fade.
CLASS_LEARNED: Fields = [
    ("counts", "f8", (4,)),
    ("recent", "f8", (4,)),
    *_PLATT,
    *doubles("near_found", "near_expected"),
]
CLASS = record_type(CLASS_LEARNED, doubles("p", "margin", "slope", "price", "gain", "positive"))

Cells = tuple[float, float, float, float]


@step
def _margin(score: float) -> float:
    """Extreme ones are compressed, and not clipped, which would tie them."""
    margin = logit(score)
    excess = abs(margin) - _MAX_MARGIN
    return math.copysign(_MAX_MARGIN + math.log1p(excess), margin) if excess > 0 else margin


@step
def _calibrate(state: Record, classes: np.ndarray, scores: np.ndarray) -> None:
    """One scaling for all classes, and on top of it one for each."""
    for number in range(min(len(classes), len(scores))):
        own = classes[number]
        own.p = scores[number]
        if state.method == ADAPTIVE:
            own.margin = _margin(own.p)
            own.p = sigmoid(max(1 + state.tilt + own.tilt, 0.01) * own.margin + state.shift + own.shift)


@step
def _newton(platt: Record, sums: tuple[float, ...], ridges: tuple[float, float], retention: float) -> None:
    """`sums` are the loss's descent along the slope and the offset, and then its curvature."""
    curvature = platt.curvature
    for entry in range(3):
        curvature[entry] = curvature[entry] * retention + sums[2 + entry]
    a, b, c = curvature[0] + ridges[0], curvature[1], curvature[2] + ridges[1]
    determinant = max(a * c - b * b, ridges[0] * ridges[1])
    platt.tilt += (c * sums[0] - b * sums[1]) / determinant
    platt.shift += (a * sums[1] - b * sums[0]) / determinant


@step
def _retention(state: Record, recency: float) -> float:
    return 1 - max(recency / (state.events + recency), 1 / _CALIBRATION_MEMORY)


@step
def _teach_calibration(state: Record, classes: np.ndarray, scores: np.ndarray, weight: float) -> None:
    _calibrate(state, classes, scores)
    along_slope = along_offset = a = b = c = 0.0
    for own in classes[: len(scores)]:
        error, margin = own.positive - own.p, own.margin
        bend = weight * max(own.p * (1 - own.p), 2 * error * error)  # The second tames a confident mistake.
        sums = weight * error * margin, weight * error, bend * margin * margin, bend * margin, bend
        _newton(own, sums, _OWN_RIDGES, _retention(state, _OWN_RECENCY))
        along_slope, along_offset = along_slope + sums[0], along_offset + sums[1]
        a, b, c = a + sums[2], b + sums[3], c + sums[4]
    _newton(state, (along_slope, along_offset, a, b, c), _SHARED_RIDGES, _retention(state, _SHARED_RECENCY))


@step
def _summed(state: Record, classes: np.ndarray) -> Cells:
    tp = fp = fn = tn = 0.0
    for own in classes:
        cells = own.recent if state.method == ADAPTIVE else own.counts
        tp, fp, fn, tn = tp + cells[0], fp + cells[1], fn + cells[2], tn + cells[3]
    return tp, fp, fn, tn


@step
def steadied(state: Record, own: Record, summed: Cells) -> Cells:
    """The counts at which a class takes the metric's gradient."""
    if state.method != ADAPTIVE:
        cells, prior = own.counts, max(state.prior, 1e-9)
        if state.form == MICRO:
            prior *= state.n_classes
            return summed[0] + prior, summed[1] + prior, summed[2] + prior, summed[3] + prior
        return cells[0] + prior, cells[1] + prior, cells[2] + prior, cells[3] + prior
    unit = state.total / state.events if state.total > 0 else 1.0
    prior = unit * _POOLED_PRIOR
    tp, fp, fn, tn = (
        summed[0] + prior,
        summed[1] + prior,
        summed[2] + prior,
        summed[3] + prior * max(2 * state.n_classes - 3, 1),
    )
    if state.form == MICRO:
        return tp, fp, fn, tn
    cells, share = own.recent, _BORROWED * unit / (tp + fn)
    return cells[0] + share * tp, cells[1] + share * fp, cells[2] + share * fn, cells[3] + share * tn


@step
def _recall_slope(code: int, tp: float, fn: float) -> float:
    """What one more hit adds to a mean of the recalls, but for a factor that all classes share."""
    recall = tp / (tp + fn)
    if code == formulas.G_MEAN:
        return 1 / tp
    if code == formulas.H_MEAN:
        return 1 / (tp * recall)
    if code == formulas.Q_MEAN:
        return (1 - recall) / (tp + fn)
    return (math.exp(-10 * recall) if code == formulas.MIN_RATE else 1.0) / (tp + fn)


@step
def _price(state: Record, classes: np.ndarray) -> None:
    summed = _summed(state, classes)
    for own in classes:
        tp, fp, fn, tn = steadied(state, own, summed)
        if state.method == FIXED:
            own.slope, own.price = 1.0, 0.0 if state.exclusive else state.cut
        elif state.form == RECALLS:
            own.slope, own.price = _recall_slope(state.code, tp, fn), 0.0
        elif state.code != formulas.CUSTOM:  # Python has priced that.
            by_tp, by_tn = formulas.gradient(state.code, state.a, state.b, tp, fp, fn, tn)
            sign = -1.0 if state.code == formulas.COST else 1.0
            own.slope, own.price = sign * (by_tp + by_tn), sign * by_tn


@step
def _near_ratio(own: Record) -> float:
    """How many times as often as the scalings say a label is true near its threshold."""
    return (abs(own.near_found) + _NEAR_PRIOR) / (abs(own.near_expected) + _NEAR_PRIOR)


@step
def _teach_near(state: Record, classes: np.ndarray, weight: float) -> None:
    """A scaling fits all scores, and may be wrong just where it matters."""
    _price(state, classes)
    retention = _retention(state, _OWN_RECENCY)
    for own in classes:
        distance = (own.p * _near_ratio(own) * own.slope / max(own.price, 1e-300) - 1) / _NEAR
        nearness = weight * (1 - distance * distance) if abs(distance) < 1 else 0.0
        own.near_found = own.near_found * retention + nearness * own.positive
        own.near_expected = own.near_expected * retention + nearness * own.p


@step
def _price_by_costs(classes: np.ndarray, costs: np.ndarray) -> None:
    """A class gains what it is expected to save against the dearest."""
    count, dearest = len(classes) * (len(costs) >= len(classes) ** 2), -math.inf
    for decided in range(count):
        expected = 0.0
        for truth in range(count):
            expected += classes[truth].p * costs[decided * count + truth]
        classes[decided].gain, dearest = expected, max(dearest, expected)
    for own in classes:
        own.slope, own.price = (dearest - own.gain) / max(own.p, 1e-100), 0.0


@step
def choose(
    state: Record, classes: np.ndarray, costs: np.ndarray, scores: np.ndarray, chosen: np.ndarray
) -> Any:
    """Returns the class that gains most, and the gain at which a class is chosen."""
    classes = classes[: min(len(scores), len(chosen))]
    _calibrate(state, classes, scores)
    total = 1e-300
    for own in classes:
        total += own.p
    for own in classes[: len(classes) * (state.exclusive and state.method == ADAPTIVE)]:
        own.p /= total
    if state.form == COSTS and state.method != FIXED:
        _price_by_costs(classes, costs)
    else:
        _price(state, classes)
    first, bar = 0, 0.0
    for number in range(len(classes)):
        own = classes[number]
        own.gain = own.slope * _near_ratio(own) * max(own.p, 1e-100) - own.price
        first = number if own.gain > classes[first].gain else first
        chosen[number] = state.k == 0 and (own.gain >= 0 if state.method == OMMA else own.gain > 0)
    for _ in range(min(state.k, len(classes))):
        best = -1
        for number in range(len(classes)):
            if not chosen[number] and (best < 0 or classes[number].gain > classes[best].gain):
                best = number
        chosen[best], bar = True, classes[best].gain
    return first, bar


@step
def settle(state: Record, classes: np.ndarray, costs: np.ndarray, event: Any, weight: float) -> None:
    """`event` is the scores and choices as served, the true codes, and how many labels had come by then."""
    scores, chosen, codes, age = event
    # Scores from a much younger model say little about those of today's.
    likeness = min((age + 1) / (state.events + 1), 1.0) ** 2
    state.events += 1
    state.total += weight
    for own in classes:
        own.positive = 0.0
    for code in codes:
        if 0 <= code < len(classes):
            classes[code].positive = 1.0
    cost = 1.0
    for number in range(len(classes)):
        own, is_chosen = classes[number], number < len(chosen) and chosen[number]
        cell = cell_of(int(is_chosen), int(own.positive > 0))
        for other in range(4):
            own.recent[other] *= 1 - 1 / _COUNT_MEMORY
        own.counts[cell] += weight
        own.recent[cell] += weight * likeness
        if is_chosen and len(codes) > 0 and 0 <= number * len(classes) + codes[0] < len(costs):
            cost = costs[number * len(classes) + codes[0]]
    state.spent += weight * cost
    if state.method == ADAPTIVE:
        weight = likeness * min(weight * state.events / state.total, 100.0)
        _teach_calibration(state, classes, scores, weight)
        if state.k == 0:
            _teach_near(state, classes[: len(scores)], weight)


def _take_one(states: Any, classes: Any, costs: Any, event: Any, action: int, weight: float, out: Any) -> int:
    """`out` gets the probability of each class, and then the one at which it would be chosen."""
    state, first = states[0], 0
    classes = classes[: state.n_classes]
    if action & SERVE:
        first, bar = choose(state, classes, costs, event[0], event[1])
        count = min(len(classes), len(out) // 2)
        for number in range(count):
            own = classes[number]
            out[number], out[count + number] = (
                own.p,
                (bar + own.price) / max(own.slope * _near_ratio(own), 1e-300),
            )
    if action & LEARN:
        settle(state, classes, costs, event, weight)
    return first


@functools.cache
def take_one() -> Any:
    doubles, event = np.dtype("f8"), (np.dtype("f4"), np.dtype(bool), np.dtype("i8"), float)
    return event_kernel(_take_one, STATE, CLASS, doubles, event, int, float, doubles)


def _take_many(states: Any, classes: Any, costs: Any, steps: Any, events: Any) -> None:
    state, (order, actions, bounds, codes), (weights, scores, widths, chosen, tops, ages) = (
        states[0],
        steps,
        events,
    )
    classes = classes[: state.n_classes]
    n_rows = min(len(weights), len(scores), len(widths), len(chosen), len(tops), len(ages))
    for position in range(min(len(order), len(actions), len(bounds) - 1)):
        row = order[position]
        if 0 <= row < n_rows:
            own = scores[row][: widths[row]]
            ages[row] = state.events if actions[position] & SERVE else ages[row]
            if actions[position] & SERVE and min(len(own), len(classes), chosen.shape[1]) > 0:
                tops[row] = classes[choose(state, classes, costs, own, chosen[row])[0]].p
            if actions[position] & LEARN and weights[row] > 0:
                truth = codes[bounds[position] : bounds[position + 1]]
                settle(state, classes, costs, (own, chosen[row], truth, ages[row]), weights[row])


take_many = kernel(_take_many, nogil=False)  # Choosing works in the classes, so threads must take turns.
