"""One tree, grown depth first on the sample in the workspace.

A histogram holds a sum of gradients and of curvatures for each bin of each column. Only the smaller child
of a node is counted; the larger is what that leaves of its parent. A scan tries one cut in all columns
at once.
"""

from __future__ import annotations

from typing import NamedTuple

from ocmo._kernels import Record, lanes, step
from ocmo._kernels.intrinsics import int64, uint64
from ocmo._kernels.lanes import Lanes
from ocmo.cpe.boosted._layout import BINS, CURVATURE, DEPTHS, GRADIENT, LEAVES, WIDTH
from ocmo.cpe.boosted._trees import is_low, packed, unpacked

_PAIRS = 2 * WIDTH
_HISTOGRAM = 2 * WIDTH * BINS
_TIE = 1.00001  # Gains within this ratio differ by rounding alone, and the first wins.
_LEAST_CURVATURE = 0.3  # Of a child.
_LEAST_GAIN = 1e-3  # A split that gains less is not worth its nodes.
_NOTHING = 1e-4  # Subtracting histograms can leave this much curvature in an empty bin.
_MAX_STEP = 4.0  # In log odds, before the rate.
UNROLLED = 4  # Columns are counted this many at a time. A power of two.


class Caution(NamedTuple):
    """The share of a Newton step that a leaf takes, and the L2 penalty on it."""

    rate: float
    penalty: float


class _Branch(NamedTuple):
    """A node that waits to be split. Its rows are `order[start:stop]`, and it has their sums."""

    place: int
    level: int
    start: int
    stop: int
    gradient: float
    curvature: float


@step
def _bin(state: Record, histogram: int, byte: int) -> Lanes:
    return lanes.load(lanes.part(state.histograms, histogram * BINS + byte, _PAIRS))


@step
def _count(state: Record, histogram: int, start: int, stop: int, width: int) -> None:
    cells = lanes.part(state.histograms, histogram, _HISTOGRAM)
    for position in range(_HISTOGRAM):
        cells[position] = 0.0
    for position in range(start, stop):
        row = state.order[uint64(position)]
        pair = lanes.load(lanes.part(state.sample_pairs, row, 2))
        own = lanes.part(state.sample_bins, row, WIDTH)
        for group in range(0, min(width, WIDTH), UNROLLED):
            for offset in range(UNROLLED):
                column = (group + offset) & (WIDTH - 1)
                cell = lanes.part(cells, (own[column] & (BINS - 1)) * WIDTH + column, 2)
                lanes.store(cell, lanes.load(cell) + pair)


@step
def _gains(low: Lanes, low_curvature: Lanes, gradient: float, curvature: float, penalty: float) -> Lanes:
    high = gradient - low
    high_curvature = curvature - low_curvature
    is_allowed = lanes.above(lanes.minimum(low_curvature, high_curvature), _LEAST_CURVATURE)
    left = low_curvature + penalty
    right = high_curvature + penalty
    return (low * low * right + high * high * left) / (left * right) * is_allowed


@step
def _best_split(
    state: Record, histogram: int, gradient: float, curvature: float, penalty: float
) -> tuple[float, int]:
    """The gain, and the node by its position among the chosen columns."""
    missing = _bin(state, histogram, 0)
    absent = lanes.evens(missing)
    absent_curvature = lanes.odds(missing)
    best = absent * 0.0
    where = best
    sides_for_missing = 2 if lanes.total(absent_curvature) > _NOTHING else 1
    for missing_is_low in range(sides_for_missing):
        low = absent * missing_is_low
        low_curvature = absent_curvature * missing_is_low
        for byte in range(1, BINS):
            pairs = _bin(state, histogram, byte)
            low = low + lanes.evens(pairs)
            low_curvature = low_curvature + lanes.odds(pairs)
            gains = _gains(low, low_curvature, gradient, curvature, penalty)
            is_better = lanes.above(gains, best * _TIE)
            where = lanes.maximum(is_better * (missing_is_low * BINS + byte), where)
            best = lanes.maximum(is_better * gains, best)
    lanes.store(state.best_gains, best)
    lanes.store(state.best_cuts, where)
    column = 0
    for other in range(WIDTH):
        if state.best_gains[other] > state.best_gains[column] * _TIE:
            column = other
    place = int(state.best_cuts[column])
    gain = state.best_gains[column] - gradient * gradient / (curvature + penalty)
    return gain, packed(column, place & (BINS - 1), place >= BINS)


@step
def _partition(state: Record, node: int, start: int, stop: int) -> int:
    """Move the rows of the odd child to the front, and return where they end."""
    column, cut, shift = unpacked(node)
    middle = start
    for position in range(start, stop):
        row = state.order[uint64(position)]
        state.order[uint64(position)] = state.order[uint64(middle)]
        state.order[uint64(middle)] = row
        middle += is_low(state.sample_bins[row, uint64(column)], cut, shift)
    return middle


@step
def _low_sums(state: Record, histogram: int, node: int) -> tuple[float, float]:
    column, cut, shift = unpacked(node)
    gradient = 0.0
    curvature = 0.0
    for byte in range(shift, min(cut + shift, BINS)):
        gradient += state.histograms[histogram, byte, column, GRADIENT]
        curvature += state.histograms[histogram, byte, column, CURVATURE]
    return gradient, curvature


@step
def _put(state: Record, top: int, branch: _Branch) -> None:
    state.pending_places[top] = branch.place
    state.pending_levels[top] = branch.level
    state.pending_starts[top] = branch.start
    state.pending_stops[top] = branch.stop
    state.pending_gradients[top] = branch.gradient
    state.pending_curvatures[top] = branch.curvature


@step
def grow(
    state: Record, ensemble: Record, forest: int, tree: int, n_rows: int, width: int, caution: Caution
) -> None:
    """The nodes that wait are a stack, and each has the histogram of its place in it."""
    nodes = ensemble.nodes[forest, tree]
    leaves = ensemble.leaves[forest, tree]
    depth = DEPTHS[forest]
    penalty = caution.penalty
    for place in range(LEAVES):
        nodes[place] = 0
        leaves[place] = 0.0
    gradient = 0.0
    curvature = 0.0
    for row in range(n_rows):
        state.order[row] = row
        gradient = gradient + state.sample_pairs[row, GRADIENT]
        curvature = curvature + state.sample_pairs[row, CURVATURE]
    _put(state, 0, _Branch(1, 0, 0, n_rows, gradient, curvature))
    top = 0
    while top >= 0:
        place = state.pending_places[top]
        level = state.pending_levels[top]
        start = state.pending_starts[top]
        stop = state.pending_stops[top]
        gradient = state.pending_gradients[top]
        curvature = state.pending_curvatures[top]
        gain = 0.0
        node = 0
        if level < depth and curvature > 2 * _LEAST_CURVATURE:
            if level == 0:
                _count(state, 0, start, stop, width)
            gain, node = _best_split(state, top, gradient, curvature, penalty)
        if not gain > _LEAST_GAIN:
            newton = min(max(gradient / (max(curvature, 0.0) + penalty), -_MAX_STEP), _MAX_STEP)
            leaves[(place << (depth - level)) - (1 << depth)] = caution.rate * newton
            top -= 1
            continue
        low, low_curvature = _low_sums(state, top, node)
        position, cut, shift = unpacked(node)
        if state.histograms[top, 0, position, CURVATURE] <= _NOTHING:
            # No value is missing yet. One that is later joins the majority.
            node = packed(position, cut - 1 + shift, 2 * low_curvature > curvature)
        nodes[place] = node - position + int64(state.chosen[position])
        ensemble.gains[state.chosen[position]] += gain
        middle = _partition(state, node, start, stop) if level + 1 < depth else start
        odd = _Branch(2 * place + 1, level + 1, start, middle, low, low_curvature)
        even = _Branch(2 * place, level + 1, middle, stop, gradient - low, curvature - low_curvature)
        smaller, larger = (odd, even) if middle - start <= stop - middle else (even, odd)
        _put(state, top, larger)
        _put(state, top + 1, smaller)
        if level + 1 < depth:
            _count(state, top + 1, smaller.start, smaller.stop, width)
            for byte in range(BINS):
                rest = _bin(state, top, byte) - _bin(state, top + 1, byte)
                lanes.store(lanes.part(state.histograms, top * BINS + byte, _PAIRS), rest)
        top += 1
