"""Choosing among many classes or labels, by what each would add to the metric.

An alert for class `j` gains `slope_j * p_j - price_j`, from the metric's gradient at the counts so far. That
is OMMA (Kotłowski et al., 2024). The default rule calibrates the probabilities first, and lets a class with
few counts lean on those of the rest.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

import numpy as np

from ocmo._kernels import Record, event_kernel, kernel, step
from ocmo._kernels.records import Fields, doubles, record_type
from ocmo.base.confusion import cell_of
from ocmo.base.links import logit, sigmoid
from ocmo.base.steps import COUNT, SERVE, SETTLE, TEACH_RULE
from ocmo.metrics import formulas
from ocmo.metrics.objective import COSTS, MICRO, RECALLS

ADAPTIVE, OMMA, FIXED = range(3)

_COUNT_MEMORY = 100_000.0  # In events.
_CALIBRATION_MEMORY = 10_000.0  # In events.
_POOLED_PRIOR = 30.0  # The pooled counts start with this many each of hits, misses and false alerts.
_BORROWED = 3.0  # Each class borrows so many positives from them, with the mistakes that come with those.
# How firmly a scaling's slope and offset hold at first.
_OWN_RIDGES = (100.0, 10.0)
_SHARED_RIDGES = (2.0, 2.0)
# A scaling follows the last fifth, or tenth, of the stream.
_OWN_RECENCY = 5.0
_SHARED_RECENCY = 10.0
_LEAST_SLOPE = 0.01  # A scaling never turns the order of the scores around.
_MAX_MARGIN = 9.0  # Beyond these log odds, a score's size says little.
_MAX_WEIGHT = 100.0  # Relative to the mean: what one event may count for in the scalings.
_NEAR = 0.3  # Within this share of a label's threshold, an event is near it.
_NEAR_PRIOR = 30.0  # It takes about so many positives there to move the threshold.
_MIN_RATE_SHARPNESS = 10.0  # Of the soft minimum that stands in for the lowest recall.

# A Platt scaling: its slope less 1, its offset, and the symmetric 2 x 2 curvature of its loss.
PLATT: Fields = [*doubles("tilt", "shift"), ("curvature", "f8", (3,))]
# A steady rule goes on counting, but decides by its mean weight and number of classes as they were.
STEADY: Fields = doubles("is_steady", "steady_unit", "steady_classes")
LEARNED: Fields = [*doubles("events", "total", "spent"), *PLATT, *STEADY]
STATE = record_type(
    LEARNED,
    [(name, "i8") for name in ("n_classes", "exclusive", "k", "method", "form", "code")],
    doubles("first_parameter", "second_parameter", "prior", "cut"),
)
# Near a label's threshold: the positives, and how many the scalings expected.
NEAR: Fields = doubles("near_found", "near_expected")
# All counts; and those that the default rule goes by, which fade, or that a steady rule was left with.
CLASS_LEARNED: Fields = [
    ("counts", "f8", (4,)),
    ("recent", "f8", (4,)),
    *PLATT,
    *NEAR,
]
CLASS = record_type(CLASS_LEARNED, doubles("p", "margin", "slope", "price", "gain", "positive"))

Cells = tuple[float, float, float, float]
# The scores and the choices as they were served, and how many labels had come by then.
Decision = tuple[np.ndarray, np.ndarray, float]
Arrays = tuple[np.ndarray, ...]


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
            own.p = sigmoid(
                max(1 + state.tilt + own.tilt, _LEAST_SLOPE) * own.margin + state.shift + own.shift
            )


@step
def _newton(platt: Record, sums: tuple[float, ...], ridges: tuple[float, float], retention: float) -> None:
    """`sums` are the loss's descent along the slope and the offset, and then its curvature."""
    curvature = platt.curvature
    for entry in range(3):
        curvature[entry] = curvature[entry] * retention + sums[2 + entry]
    slope_ridge, offset_ridge = ridges
    along_slope, along_offset = sums[:2]
    a = curvature[0] + slope_ridge
    b = curvature[1]
    c = curvature[2] + offset_ridge
    determinant = max(a * c - b * b, slope_ridge * offset_ridge)
    platt.tilt += (c * along_slope - b * along_offset) / determinant
    platt.shift += (a * along_offset - b * along_slope) / determinant


@step
def _retention(state: Record, recency: float) -> float:
    return 1 - max(recency / (state.events + recency), 1 / _CALIBRATION_MEMORY)


@step
def _teach_calibration(state: Record, classes: np.ndarray, scores: np.ndarray, weight: float) -> None:
    _calibrate(state, classes, scores)
    along_slope = along_offset = a = b = c = 0.0
    for own in classes[: len(scores)]:
        error = own.positive - own.p
        margin = own.margin
        bend = weight * max(own.p * (1 - own.p), 2 * error * error)  # The second tames a confident mistake.
        sums = weight * error * margin, weight * error, bend * margin * margin, bend * margin, bend
        _newton(own, sums, _OWN_RIDGES, _retention(state, _OWN_RECENCY))
        own_slope, own_offset, own_a, own_b, own_c = sums
        along_slope += own_slope
        along_offset += own_offset
        a += own_a
        b += own_b
        c += own_c
    _newton(state, (along_slope, along_offset, a, b, c), _SHARED_RIDGES, _retention(state, _SHARED_RECENCY))


@step
def counts_of(state: Record, own: Record) -> Cells:
    cells = own.recent if state.method == ADAPTIVE or state.is_steady else own.counts
    return cells[0], cells[1], cells[2], cells[3]


@step
def pooled_counts(state: Record, classes: np.ndarray) -> Cells:
    tp = fp = fn = tn = 0.0
    for own in classes:
        own_tp, own_fp, own_fn, own_tn = counts_of(state, own)
        tp += own_tp
        fp += own_fp
        fn += own_fn
        tn += own_tn
    return tp, fp, fn, tn


@step
def mean_weight(state: Record) -> float:
    if state.is_steady:
        return state.steady_unit
    return state.total / state.events if state.total > 0 else 1.0


@step
def smoothed_counts(state: Record, own: Record, pooled: Cells) -> Cells:
    """The counts at which a class takes the metric's gradient."""
    n_classes = state.steady_classes if state.is_steady else state.n_classes
    own_tp, own_fp, own_fn, own_tn = counts_of(state, own)
    tp, fp, fn, tn = pooled
    if state.method != ADAPTIVE:
        prior = max(state.prior, 1e-9)
        if state.form == MICRO:
            prior *= n_classes
            return tp + prior, fp + prior, fn + prior, tn + prior
        return own_tp + prior, own_fp + prior, own_fn + prior, own_tn + prior
    unit = mean_weight(state)
    prior = unit * _POOLED_PRIOR
    tp += prior
    fp += prior
    fn += prior
    tn += prior * max(2 * n_classes - 3, 1)
    if state.form == MICRO:
        return tp, fp, fn, tn
    share = _BORROWED * unit / (tp + fn)
    return own_tp + share * tp, own_fp + share * fp, own_fn + share * fn, own_tn + share * tn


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
    return (math.exp(-_MIN_RATE_SHARPNESS * recall) if code == formulas.MIN_RATE else 1.0) / (tp + fn)


@step
def _price(state: Record, classes: np.ndarray) -> None:
    summed = pooled_counts(state, classes)
    for own in classes:
        tp, fp, fn, tn = smoothed_counts(state, own, summed)
        if state.method == FIXED:
            own.slope = 1.0
            own.price = 0.0 if state.exclusive else state.cut
        elif state.form == RECALLS:
            own.slope = _recall_slope(state.code, tp, fn)
            own.price = 0.0
        elif state.code != formulas.CUSTOM:  # Python has priced that.
            by_tp, by_tn = formulas.gradient(
                state.code, state.first_parameter, state.second_parameter, tp, fp, fn, tn
            )
            sign = -1.0 if state.code == formulas.COST else 1.0
            own.slope = sign * (by_tp + by_tn)
            own.price = sign * by_tn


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
def _price_by_costs(state: Record, classes: np.ndarray, costs: np.ndarray) -> None:
    """A class gains what it is expected to save against the dearest."""
    if len(costs) < state.n_classes**2:
        return
    dearest = -math.inf
    for decided in range(len(classes)):
        expected = 0.0
        for truth in range(len(classes)):
            expected += classes[truth].p * costs[decided * state.n_classes + truth]
        classes[decided].gain = expected
        dearest = max(dearest, expected)
    for own in classes:
        own.slope = (dearest - own.gain) / max(own.p, 1e-100)
        own.price = 0.0


@step
def _normalise(classes: np.ndarray) -> None:
    total = 1e-300
    for own in classes:
        total += own.p
    for own in classes:
        own.p /= total


@step
def choose(
    state: Record, classes: np.ndarray, costs: np.ndarray, scores: np.ndarray, chosen: np.ndarray
) -> tuple[int, float]:
    """Returns the class that gains most, and the gain at which a class is chosen."""
    classes = classes[: min(len(scores), len(chosen))]
    _calibrate(state, classes, scores)
    if state.exclusive and state.method == ADAPTIVE:
        _normalise(classes)
    if state.form == COSTS and state.method != FIXED:
        _price_by_costs(state, classes, costs)
    else:
        _price(state, classes)
    first = 0
    for number in range(len(classes)):
        own = classes[number]
        own.gain = own.slope * _near_ratio(own) * max(own.p, 1e-100) - own.price
        first = number if own.gain > classes[first].gain else first
        chosen[number] = state.k == 0 and (own.gain >= 0 if state.method == OMMA else own.gain > 0)
    bar = 0.0
    for _ in range(min(state.k, len(classes))):
        best = -1
        for number in range(len(classes)):
            if not chosen[number] and (best < 0 or classes[number].gain > classes[best].gain):
                best = number
        chosen[best] = True
        bar = classes[best].gain
    return first, bar


@step
def _cell_of(classes: np.ndarray, chosen: np.ndarray, number: int) -> int:
    return cell_of(int(number < len(chosen) and chosen[number]), int(classes[number].positive > 0))


@step
def _count(
    state: Record,
    classes: np.ndarray,
    costs: np.ndarray,
    chosen: np.ndarray,
    codes: np.ndarray,
    weight: float,
) -> None:
    state.events += 1
    state.total += weight
    cost = 1.0
    for number in range(len(classes)):
        classes[number].counts[_cell_of(classes, chosen, number)] += weight
        is_chosen = number < len(chosen) and chosen[number]
        if is_chosen and len(codes) > 0 and 0 <= number * len(classes) + codes[0] < len(costs):
            cost = costs[number * len(classes) + codes[0]]
    state.spent += weight * cost


@step
def _teach(
    state: Record, classes: np.ndarray, scores: np.ndarray, chosen: np.ndarray, weight: float, likeness: float
) -> None:
    for number in range(len(classes)):
        own = classes[number]
        for cell in range(4):
            own.recent[cell] *= 1 - 1 / _COUNT_MEMORY
        own.recent[_cell_of(classes, chosen, number)] += weight * likeness
    if state.method == ADAPTIVE:
        relative = weight * state.events / state.total if state.total > 0 else 1.0
        weight = likeness * min(relative, _MAX_WEIGHT)
        _teach_calibration(state, classes, scores, weight)
        if state.k == 0:
            _teach_near(state, classes[: len(scores)], weight)


@step
def _settle(
    state: Record,
    classes: np.ndarray,
    costs: np.ndarray,
    decision: Decision,
    codes: np.ndarray,
    actions: int,
    weight: float,
) -> None:
    scores, chosen, age = decision
    # Scores from a much younger model say little about those of today's.
    likeness = min((age + 1) / (state.events + 1), 1.0) ** 2
    for own in classes:
        own.positive = 0.0
    for code in codes:
        if 0 <= code < len(classes):
            classes[code].positive = 1.0
    if actions & COUNT:
        _count(state, classes, costs, chosen, codes, weight)
    if actions & TEACH_RULE and not state.is_steady:
        _teach(state, classes, scores, chosen, weight, likeness)


def _take_one(
    states: np.ndarray,
    classes: np.ndarray,
    costs: np.ndarray,
    decision: Decision,
    codes: np.ndarray,
    actions: int,
    weight: float,
    details: np.ndarray,
) -> int:
    """Returns the best class. `details` gets each one's probability, and then that at which it is chosen."""
    state = states[0]
    classes = classes[: state.n_classes]
    scores, chosen, _ = decision
    best = 0
    if actions & SERVE:
        best, bar = choose(state, classes, costs, scores, chosen)
        count = min(len(classes), len(details) // 2)
        for number in range(count):
            own = classes[number]
            details[number] = own.p
            details[count + number] = (bar + own.price) / max(own.slope * _near_ratio(own), 1e-300)
    if actions & SETTLE:
        _settle(state, classes, costs, decision, codes, actions, weight)
    return best


@functools.cache
def take_one() -> Callable[..., int]:
    floats = np.dtype("f8")
    decision = np.dtype("f4"), np.dtype(bool), float
    return event_kernel(_take_one, STATE, CLASS, floats, decision, np.dtype("i8"), int, float, floats)


def _take_many(
    states: np.ndarray, classes: np.ndarray, costs: np.ndarray, steps: Arrays, served: Arrays
) -> None:
    """`steps` are the arrays of `CodedSteps`, and `served` have a row each."""
    state = states[0]
    classes = classes[: state.n_classes]
    rows, actions, weights, bounds, codes = steps
    scores, widths, chosen, best_probabilities, ages = served
    n_rows = min(len(scores), len(widths), len(chosen), len(best_probabilities), len(ages))
    for position in range(min(len(rows), len(actions), len(weights), len(bounds) - 1)):
        row = rows[position]
        if not 0 <= row < n_rows:
            continue
        own = scores[row][: widths[row]]
        if actions[position] & SERVE:
            ages[row] = state.events
            if min(len(own), len(classes), chosen.shape[1]) > 0:
                best, _ = choose(state, classes, costs, own, chosen[row])
                best_probabilities[row] = classes[best].p
        if actions[position] & SETTLE and weights[position] > 0:
            truth = codes[bounds[position] : bounds[position + 1]]
            decision = own, chosen[row], ages[row]
            _settle(state, classes, costs, decision, truth, actions[position], weights[position])


take_many = kernel(_take_many, nogil=False)  # Choosing works in the classes, so threads must take turns.
