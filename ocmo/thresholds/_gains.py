"""The cut of a histogram that gains most at a price.

Near its optimum any metric is `(1 - price) tp - price * fp`, where the price is its break-even probability.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from ocmo._kernels import Record, step
from ocmo._kernels.intrinsics import uint64
from ocmo.thresholds import _sketch
from ocmo.thresholds._sketch import NEGATIVE, POSITIVE


class Peak(NamedTuple):
    """The range of cuts that gain most, and that gain. Cut `k` alerts on bins `k` and up."""

    first: int
    last: int
    gain: float


@step
def _gain_of_bin(state: Record, memory: int, k: int, price: float) -> float:
    at = uint64(k)  # Unsigned, which spares the check for a negative index.
    return (1 - price) * state.mass[memory, at, POSITIVE] - price * state.mass[memory, at, NEGATIVE]


@step
def best_gain(state: Record, memory: int, price: float) -> Peak:
    last = _sketch.bin_count(state)
    gain = 0.0
    best = 0.0
    for k in range(last - 1, -1, -1):
        gain += _gain_of_bin(state, memory, k, price)
        if gain > best:
            last = k
            best = gain
    first = last
    while first > 0 and best + _gain_of_bin(state, memory, first - 1, price) == best:
        first -= 1
    return Peak(first, last, best)


@step
def middle_of_peak(state: Record, memory: int, price: float, top: int, best: float) -> int:
    """The mean of the cuts that chance alone could have put below the `top`, weighted by their gain."""
    unit = state.typical_weight
    tp, fp = _sketch.above(state, memory, top)
    if (
        fp == 0 and tp == _sketch.above(state, memory, 0).positives
    ):  # Chance does not part the classes cleanly.
        return top
    # Noise lifts the top of a random walk on a parabola by the cube root of its length.
    depth = min(2 * math.sqrt(price * (1 - price)) * unit * ((tp + fp) / unit) ** (1 / 3), best / 2)
    height = depth - best
    area = 0.0
    moment = 0.0
    for k in range(_sketch.bin_count(state) - 1, -1, -1):
        height += _gain_of_bin(state, memory, k, price)
        moment += area  # So each height is added once for every bin below its cut.
        area += height if height > 0 else 0.0
    if not 0 <= moment / area < _sketch.CAPACITY:
        return top
    middle = int(moment / area + 0.5)
    between = 0.0
    for k in range(min(middle, top), max(middle, top)):
        between += _gain_of_bin(state, memory, k, price)
    return middle if abs(between) < depth else top  # Not a valley between two peaks.


@step
def shortfall(state: Record, memory: int, price: float, threshold: float) -> float:
    """By how many standard errors a threshold gains less than the best cut."""
    peak = best_gain(state, memory, price)
    tp, fp = _sketch.above(state, memory, _sketch.first_reaching(state, threshold))
    best_tp, best_fp = _sketch.above(state, memory, peak.last)
    unit = state.typical_weight
    variance = (abs(tp + fp - best_tp - best_fp) + unit) * unit * price * (1 - price)
    return (peak.gain - (1 - price) * tp + price * fp) / math.sqrt(variance) if variance > 0 else 0.0


@step
def positives_among_highest(state: Record, memory: int, weight: float) -> float:
    """The weight of the positives among so much weight of the highest scores."""
    found = 0.0
    for k in range(_sketch.bin_count(state) - 1, -1, -1):
        positives = state.mass[memory, k, POSITIVE]
        events = positives + state.mass[memory, k, NEGATIVE]
        if events > weight:
            return found + positives * (weight / events)
        found += positives
        weight -= events
    return found
