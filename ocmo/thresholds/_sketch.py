"""Positive and negative weight by score, at several memories, in bins that follow the scores.

Bins depend on the order of the scores alone, so no scale or offset matters. Each covers the closed
range of the scores it has absorbed. A score between bins starts a new one, a bin that has become
coarse is split by the next score to land in it, and when there is no room the finest neighbours merge.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from ocmo._kernels import Record, step
from ocmo._kernels.records import Fields

CAPACITY = 256  # In bins. A power of two, for the binary search.

# In events, shortest first.
HALF_LIVES = (8.0, 64.0, 512.0, 4096.0, 32768.0, 1048576.0)
MEMORIES = len(HALF_LIVES)

# Each memory fades, and is searched, once in this many events. Powers of two.
_PERIODS = (4, 16, 64, 64, 128, 256)
_SHORTEST_PERIOD = _PERIODS[0]
_GAUGE_PERIOD = 256  # The bins' coarseness is measured once in this many events.
_KEPT = tuple(0.5 ** (period / half_life) for period, half_life in zip(_PERIODS, HALF_LIVES, strict=True))

NEGATIVE = 0
POSITIVE = 1

SKETCH: Fields = [
    ("events", "i8"),
    ("positives", "i8"),
    ("weight_seen", "f8"),
    ("typical_weight", "f8"),  # The weighted mean of the weights: what one event's worth of evidence weighs.
    ("bins", "i8"),
    ("low", "f8", (CAPACITY,)),
    ("high", "f8", (CAPACITY,)),
    ("coarseness", "f8", (CAPACITY,)),
    ("mass", "f8", (MEMORIES, CAPACITY, 2)),
]

# Coarseness sums to at most 4, and merged neighbours exceed this in pairs: at most 201 bins are left.
_MERGE_BELOW = 0.04
_SPLIT_ABOVE = 0.06  # Higher, so that a bin which has just merged does not split again.
_GAUGED_MEMORIES = (2, MEMORIES - 1)  # A short and the longest, so that new and old scores both get detail.
_LARGEST = 1.7e308  # Keeps a threshold finite.
_LEAST_DIVISOR = 1e-300  # Stands for the weight of a class that has none.
_NEGLIGIBLE = 1e-250  # Less fades to zero, since denormals are slow.
_FEW_EVENTS = 200  # Until then any event may move the best cut.
_FEW_POSITIVES = 64  # Until then any positive may.


class Mass(NamedTuple):
    """The weight of each class."""

    positives: float
    negatives: float


@step
def bin_count(state: Record) -> int:
    """Clamped, since the state may come from a file or be changed by another thread."""
    return min(max(state.bins, 0), CAPACITY)


@step
def above(state: Record, memory: int, cut: int) -> Mass:
    """The positive and the negative weight in the bins from `cut` up."""
    positives = 0.0
    negatives = 0.0
    for k in range(max(cut, 0), bin_count(state)):
        positives += state.mass[memory, k, POSITIVE]
        negatives += state.mass[memory, k, NEGATIVE]
    return Mass(positives, negatives)


@step
def _gauge(state: Record) -> None:
    """Measure each bin on a scale that wants detail among the top negatives and the bottom positives.

    Those decide the false alarms and the misses.
    """
    count = bin_count(state)
    for k in range(count):
        state.coarseness[k] = 0.0
    for memory in _GAUGED_MEMORIES:
        positives, negatives = above(state, memory, 0)
        per_negative = 1 / max(negatives, _LEAST_DIVISOR)
        per_positive = 1 / max(positives, _LEAST_DIVISOR)
        alarms = 0.0
        misses = 0.0
        alarm_level = 0.0
        miss_level = 0.0
        for k in range(count):
            top = count - 1 - k
            alarms += state.mass[memory, top, NEGATIVE] * per_negative
            misses += state.mass[memory, k, POSITIVE] * per_positive
            state.coarseness[top] -= alarm_level
            state.coarseness[k] -= miss_level
            alarm_level = math.sqrt(math.sqrt(abs(alarms)))
            miss_level = math.sqrt(abs(misses))
            state.coarseness[top] += alarm_level
            state.coarseness[k] += miss_level


@step
def _copy_bin(state: Record, source: int, target: int) -> None:
    state.low[target] = state.low[source]
    state.high[target] = state.high[source]
    state.coarseness[target] = state.coarseness[source]
    for memory in range(MEMORIES):
        for side in range(2):
            state.mass[memory, target, side] = state.mass[memory, source, side]


@step
def _make_room(state: Record) -> None:
    _gauge(state)
    last = 0
    for k in range(1, bin_count(state)):
        if state.coarseness[last] + state.coarseness[k] > _MERGE_BELOW and last < CAPACITY - 2:
            last += 1
            _copy_bin(state, k, last)
            continue
        state.high[last] = state.high[k]
        state.coarseness[last] += state.coarseness[k]
        for memory in range(MEMORIES):
            for side in range(2):
                state.mass[memory, last, side] += state.mass[memory, k, side]
    state.bins = last + 1


@step
def _duplicate(state: Record, k: int, share: float) -> None:
    """Shift the bins from `k` up by one, and leave `share` of bin `k`'s content behind in its place."""
    count = min(bin_count(state), CAPACITY - 1)
    for source in range(count - 1, k - 1, -1):
        _copy_bin(state, source, source + 1)
    state.bins = count + 1
    state.coarseness[k] *= share
    state.coarseness[k + 1] *= 1 - share
    for memory in range(MEMORIES):
        for side in range(2):
            state.mass[memory, k, side] *= share
            state.mass[memory, k + 1, side] *= 1 - share


@step
def first_reaching(state: Record, score: float) -> int:
    """The first bin whose top is at least `score`; the number of bins if there is none."""
    count = bin_count(state)
    k = 0
    stride = CAPACITY // 2
    while stride:
        # A product, since no processor could predict a branch here.
        k += stride * ((k + stride <= count) & (state.high[k + stride - 1] < score))
        stride //= 2
    return k


@step
def bin_for(state: Record, score: float) -> int:
    if bin_count(state) >= CAPACITY - 1:
        _make_room(state)
    k = min(first_reaching(state, score), CAPACITY - 2)
    if k >= bin_count(state) or score < state.low[k]:
        _duplicate(state, k, 0.0)
        state.low[k] = state.high[k] = score
    elif state.coarseness[k] > _SPLIT_ABOVE and state.low[k] < state.high[k]:
        _duplicate(state, k, 0.5)
        if score < state.high[k]:
            state.high[k] = score
            state.low[k + 1] = np.nextafter(score, math.inf)
        else:
            state.high[k] = np.nextafter(score, -math.inf)
            state.low[k + 1] = score
            k += 1
    return k


@step
def faded(weight: float, kept: float) -> float:
    return kept * weight if weight > _NEGLIGIBLE else 0.0


@step
def scale(state: Record, memory: int, of_negatives: float, of_positives: float) -> None:
    for k in range(bin_count(state)):
        state.mass[memory, k, NEGATIVE] = faded(state.mass[memory, k, NEGATIVE], of_negatives)
        state.mass[memory, k, POSITIVE] = faded(state.mass[memory, k, POSITIVE], of_positives)


@step
def is_due(state: Record, memory: int) -> bool:
    """Whether this event ends one of the memory's periods."""
    return state.events & (_PERIODS[memory] - 1) == 0


@step
def is_news(state: Record, positive: bool) -> bool:
    """Whether so little is known that this one event may move the best cut."""
    return state.events < _FEW_EVENTS or (positive and state.positives < _FEW_POSITIVES)


@step
def add(state: Record, k: int, positive: bool, weight: float) -> None:
    """Count an event in the bin that `bin_for` gave."""
    for memory in range(MEMORIES):
        state.mass[memory, k, int(positive)] += weight
    state.events += 1
    state.positives += positive
    state.weight_seen += weight
    state.typical_weight += weight / state.weight_seen * (weight - state.typical_weight)
    if state.events % _SHORTEST_PERIOD == 0:
        for memory in range(MEMORIES):
            if is_due(state, memory):
                scale(state, memory, _KEPT[memory], _KEPT[memory])
        if state.events % _GAUGE_PERIOD == 0:
            _gauge(state)


@step
def shortest_memory_with(state: Record, of_negatives: float, of_positives: float, weight: float) -> int:
    """The shortest steady memory that holds this much weight of the chosen classes, or else the longest."""
    for memory in range(1, MEMORIES - 1):
        positives, negatives = above(state, memory, 0)
        if of_negatives * negatives + of_positives * positives >= weight:
            return memory
    return MEMORIES - 1


@step
def _between(state: Record, below: float, above: float) -> float:
    """A threshold halfway from one score up to another: by odds if they are probabilities."""
    middle = below / 2 + above / 2
    if not state.unbounded and below > 0 and above < 1:
        odds = math.sqrt(below / (1 - below)) * math.sqrt(above / (1 - above))
        middle = odds / (1 + odds)
    return middle if below <= middle < above else below


@step
def threshold_between(state: Record, first: int, last: int) -> float:
    """A threshold with the bins before `first` below it, and those from `last` on above it."""
    count = bin_count(state)
    if count == 0:
        return 0.5
    lowest = state.low[0]
    highest = state.high[count - 1]
    span = highest - lowest
    if last <= 0:
        floor = max(lowest - span, -_LARGEST) if state.unbounded else 0.0
        return min(floor, np.nextafter(max(lowest, -_LARGEST), -math.inf))
    if first >= count:
        return max(min(highest + span, _LARGEST), highest) if state.unbounded else 1.0
    top_below = state.high[first - 1] if first > 0 else lowest
    bottom_above = state.low[last] if last < count else highest
    return _between(state, top_below, bottom_above)


@step
def natural_threshold(state: Record) -> float:
    """The model's own cut: 0.5 for probabilities, 0 for margins, and silence for any other score."""
    if not state.unbounded:
        return 0.5
    return 0.0 if state.low[0] < 0 else threshold_between(state, CAPACITY, CAPACITY)


@step
def cut_at(state: Record, wanted: float) -> None:
    state.wanted = wanted
    state.threshold = min(max(wanted, state.min_threshold), state.max_threshold)
