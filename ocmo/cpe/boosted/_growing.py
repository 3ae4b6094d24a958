"""One tree, grown depth first on the sample in the workspace.

A histogram holds a sum of gradients and of curvatures for each bin of each column. Only the smaller child
of a node is counted; the larger is what that leaves of its parent. A scan tries one cut in all columns
at once.
"""

from __future__ import annotations

from ocmo._kernels import Record, lanes, step
from ocmo._kernels.intrinsics import int64, uint64
from ocmo._kernels.lanes import Lanes
from ocmo.cpe.boosted._layout import BINS, DEPTHS, LEAVES, PENALTIES, RATES, WIDTH
from ocmo.cpe.boosted._trees import is_low, packed, unpacked

_PAIRS, _HISTOGRAM = 2 * WIDTH, 2 * WIDTH * BINS
_TIE = 1.00001  # Gains within this ratio differ by rounding alone, and the first wins.
_LEAST_CURVATURE = 0.3  # Of a child.
_LEAST_GAIN, _NOTHING = 1e-3, 1e-4
_MAX_STEP = 4.0  # In log odds, before the rate.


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
        pair, own = (
            lanes.load(lanes.part(state.sample_pairs, row, 2)),
            lanes.part(state.sample_bins, row, WIDTH),
        )
        for group in range(0, min(width, WIDTH), 4):
            for offset in range(4):
                column = (group + offset) & (WIDTH - 1)
                cell = lanes.part(cells, (own[column] & (BINS - 1)) * WIDTH + column, 2)
                lanes.store(cell, lanes.load(cell) + pair)


@step
def _gains(low: Lanes, low_curvature: Lanes, total: float, curvature: float, penalty: float) -> Lanes:
    high, high_curvature = total - low, curvature - low_curvature
    is_allowed = lanes.above(lanes.minimum(low_curvature, high_curvature), _LEAST_CURVATURE)
    left, right = low_curvature + penalty, high_curvature + penalty
    return (low * low * right + high * high * left) / (left * right) * is_allowed


@step
def _best_split(
    state: Record, histogram: int, total: float, curvature: float, penalty: float
) -> tuple[float, int]:
    """The gain, and the node by its position among the chosen columns."""
    missing = _bin(state, histogram, 0)
    absent, absent_curvature = lanes.evens(missing), lanes.odds(missing)
    best = where = absent * 0.0
    for missing_is_low in range(1 + (lanes.total(absent_curvature) > _NOTHING)):
        low, low_curvature = absent * missing_is_low, absent_curvature * missing_is_low
        for byte in range(1, BINS):
            pairs = _bin(state, histogram, byte)
            low, low_curvature = low + lanes.evens(pairs), low_curvature + lanes.odds(pairs)
            gains = _gains(low, low_curvature, total, curvature, penalty)
            is_better = lanes.above(gains, best * _TIE)
            where = lanes.maximum(is_better * (missing_is_low * BINS + byte), where)
            best = lanes.maximum(is_better * gains, best)
    lanes.store(lanes.part(state.best, 0, WIDTH), best)
    lanes.store(lanes.part(state.best, 1, WIDTH), where)
    column = 0
    for other in range(WIDTH):
        column = other if state.best[0, other] > state.best[0, column] * _TIE else column
    place = int(state.best[1, column])
    gain = state.best[0, column] - total * total / (curvature + penalty)
    return gain, packed(column, place & (BINS - 1), place >= BINS)


@step
def _partition(state: Record, node: int, start: int, stop: int) -> int:
    """Move the rows of the odd child to the front, and return where they end."""
    column, cut, shift = unpacked(node)
    middle = start
    for position in range(start, stop):
        row = state.order[uint64(position)]
        state.order[uint64(position)], state.order[uint64(middle)] = state.order[uint64(middle)], row
        middle += is_low(state.sample_bins[row, uint64(column)], cut, shift)
    return middle


@step
def _low_sums(state: Record, histogram: int, node: int) -> tuple[float, float]:
    column, cut, shift = unpacked(node)
    total = curvature = 0.0
    for byte in range(shift, min(cut + shift, BINS)):
        total += state.histograms[histogram, byte, column, 0]
        curvature += state.histograms[histogram, byte, column, 1]
    return total, curvature


@step
def _put(state: Record, top: int, child: tuple[int, int, int, float, float], level: int) -> None:
    pending, sums = state.pending[top], state.pending_sums[top]
    pending[0], pending[1], pending[2], sums[0], sums[1] = child
    pending[3] = level


@step
def grow(state: Record, ensemble: Record, forest: int, tree: int, n_rows: int, width: int) -> None:
    """The nodes that wait are a stack, and each has the histogram of its place in it."""
    nodes, leaves = ensemble.nodes[forest, tree], ensemble.leaves[forest, tree]
    depth, penalty = DEPTHS[forest], PENALTIES[forest]
    for place in range(LEAVES):
        nodes[place], leaves[place] = 0, 0.0
    total = curvature = 0.0
    for row in range(n_rows):
        state.order[row] = row
        total, curvature = total + state.sample_pairs[row, 0], curvature + state.sample_pairs[row, 1]
    _put(state, 0, (1, 0, n_rows, total, curvature), 0)
    top = 0
    while top >= 0:
        pending = state.pending[top]
        place, start, stop, level = pending[0], pending[1], pending[2], pending[3]
        total, curvature = state.pending_sums[top, 0], state.pending_sums[top, 1]
        gain, node = 0.0, 0
        if level < depth and curvature > 2 * _LEAST_CURVATURE:
            if level == 0:
                _count(state, 0, start, stop, width)
            gain, node = _best_split(state, top, total, curvature, penalty)
        if not gain > _LEAST_GAIN:
            newton = min(max(total / (max(curvature, 0.0) + penalty), -_MAX_STEP), _MAX_STEP)
            leaves[(place << (depth - level)) - (1 << depth)] = RATES[forest] * newton
            top -= 1
            continue
        low, low_curvature = _low_sums(state, top, node)
        position, cut, shift = unpacked(node)
        if (
            state.histograms[top, 0, position, 1] <= _NOTHING
        ):  # None is missing yet. One that is joins the majority.
            node = packed(position, cut - 1 + shift, 2 * low_curvature > curvature)
        nodes[place] = node - position + int64(state.chosen[position])
        ensemble.gains[state.chosen[position]] += gain
        middle = _partition(state, node, start, stop) if level + 1 < depth else start
        odd = 2 * place + 1, start, middle, low, low_curvature
        even = 2 * place, middle, stop, total - low, curvature - low_curvature
        smaller, larger = (odd, even) if middle - start <= stop - middle else (even, odd)
        _put(state, top, larger, level + 1)
        _put(state, top + 1, smaller, level + 1)
        if level + 1 < depth:
            _count(state, top + 1, smaller[1], smaller[2], width)
            for byte in range(BINS):
                rest = _bin(state, top, byte) - _bin(state, top + 1, byte)
                lanes.store(lanes.part(state.histograms, top * BINS + byte, _PAIRS), rest)
        top += 1
