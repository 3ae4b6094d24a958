"""A value as one byte: its place among a column's quantiles, which are renewed when they no longer fit."""

from __future__ import annotations

import math

import numpy as np

from ocmo._kernels import Record, lanes, step
from ocmo._kernels.intrinsics import int64
from ocmo.cpe.boosted._layout import BINS, BLOCK, BLOCKS, RAW_ROWS, ROWS, Ensembles
from ocmo.cpe.boosted._trees import follow_bins

LARGEST = float(np.finfo(np.float32).max)
_CUTS = BINS - 2
_CROWDED = 0.15  # The share of recent values that one bin may hold, unless they are all the same.


@step
def bin_of(state: Record, column: int, value: float) -> int:
    """Bin `b` holds the values above cut `b - 2`, up to cut `b - 1`."""
    cuts = lanes.load(lanes.part(state.cuts, column, BINS))
    single = np.float32(min(max(value, -LARGEST), LARGEST))
    return min(1 + int(lanes.total(lanes.above(single, cuts))), BINS - 1)


@step
def _byte_at(state: Record, column: int, row: int) -> int:
    return int64(state.bins[row // BLOCK & (BLOCKS - 1), column, row & (BLOCK - 1)]) & (BINS - 1)


@step
def _sift(values: np.ndarray, root: int, stop: int) -> None:
    value = values[root]
    while 2 * root + 1 < stop:
        child = 2 * root + 1
        child += child + 1 < stop and values[child + 1] > values[child]
        if not values[child] > value:
            break
        values[root] = values[child]
        root = child
    values[root] = value


@step
def heapsort(values: np.ndarray) -> None:
    """numba's own sort allocates."""
    for root in range(len(values) // 2 - 1, -1, -1):
        _sift(values, root, len(values))
    for stop in range(len(values) - 1, 0, -1):
        values[0], values[stop] = values[stop], values[0]
        _sift(values, 0, stop)


@step
def _standing_for(state: Record, column: int, byte: int) -> float:
    """A value in a bin, for rows whose own is gone."""
    cut = state.cuts[column, max(byte - 1, 0) & (BINS - 1)]
    below = state.cuts[column, max(byte - 2, 0) & (BINS - 1)]
    return cut if cut < LARGEST else np.nextafter(below, np.float32(LARGEST))


@step
def _survey(state: Record, column: int, first: int) -> bool:
    """Note how common the column is in the rows from `first`, and say whether a bin is crowded."""
    present = 0
    for byte in range(BINS):
        state.bin_counts[byte] = 0.0
        state.bin_lows[byte] = LARGEST
        state.bin_highs[byte] = -LARGEST
    for row in range(first, state.n_rows):
        byte = _byte_at(state, column, row)
        if byte > 0:
            value = state.raw[row & (RAW_ROWS - 1), column]
            state.bin_counts[byte] += 1
            state.bin_lows[byte] = min(state.bin_lows[byte], value)
            state.bin_highs[byte] = max(state.bin_highs[byte], value)
            present += 1
    state.presence[column] = present / max(state.n_rows - first, 1)
    is_crowded = False
    for byte in range(BINS):
        count = state.bin_counts[byte]
        is_mixed = state.bin_lows[byte] < state.bin_highs[byte]
        is_crowded |= is_mixed and count > _CROWDED * present
        if is_mixed or 0 < count < state.n_rows - first:
            state.varies[column] = 1.0
    return is_crowded


@step
def _sort_sample(state: Record, column: int, oldest: int, first_raw: int) -> int:
    """Sort every recent value, or if there are older rows too, half of each. Returns how many."""
    count = 0
    stride = 1 if oldest == first_raw else 2
    for row in range(first_raw, state.n_rows, stride):
        if _byte_at(state, column, row) > 0 and count < RAW_ROWS:
            state.sorted[count] = state.raw[row & (RAW_ROWS - 1), column]
            count = count + 1
    for row in range(oldest, first_raw, 2 * (first_raw - oldest) // RAW_ROWS + 2):
        byte = _byte_at(state, column, row)
        if byte > 0 and count < RAW_ROWS:
            state.sorted[count] = _standing_for(state, column, byte)
            count = count + 1
    heapsort(state.sorted[:count])
    return count


@step
def _set_cuts(state: Record, column: int, sample: np.ndarray) -> None:
    """Every distinct value if there is room; else quantiles, denser in the tails, where rare classes are."""
    distinct = 0
    count = 0
    for position in range(len(sample)):
        distinct += position == 0 or sample[position] > sample[position - 1]
    for rank in range(len(sample) if distinct <= _CUTS else _CUTS):
        share = (1 - math.cos(math.pi * (rank + 1) / _CUTS)) / 2
        value = sample[rank if distinct <= _CUTS else int(share * (len(sample) - 1))]
        if count == 0 or (count < _CUTS and value > state.cuts[column, count - 1]):
            state.cuts[column, count] = value
            count = count + 1
    for position in range(count, BINS):
        state.cuts[column, position] = LARGEST


@step
def renew_cuts(state: Record, column: int, sample: np.ndarray) -> None:
    """From sorted values. Leaves the new bin for each old one in `bin_map`."""
    for byte in range(BINS):
        state.bin_values[byte] = _standing_for(state, column, byte)
    _set_cuts(state, column, sample)
    state.bin_map[0] = 0
    for byte in range(1, BINS):
        state.bin_map[byte] = bin_of(state, column, state.bin_values[byte])


@step
def review(state: Record, ensembles: Ensembles, column: int) -> None:
    """Renew the bins while every row still has its value, and later only if the column has moved."""
    oldest = min(max(state.admitted_at[column], state.n_rows - ROWS), state.n_rows)
    first_raw = max(oldest, state.n_rows - RAW_ROWS)
    if not (_survey(state, column, first_raw) or first_raw - oldest < RAW_ROWS // 2):
        return
    sample = state.sorted[: _sort_sample(state, column, oldest, first_raw)]
    renew_cuts(state, column, sample)
    for row in range(oldest, state.n_rows):
        byte = int64(state.bin_map[_byte_at(state, column, row)])
        if byte > 0 and row >= first_raw:
            byte = bin_of(state, column, state.raw[row & (RAW_ROWS - 1), column])
        state.bins[row // BLOCK & (BLOCKS - 1), column, row & (BLOCK - 1)] = byte
    for ensemble in ensembles:
        follow_bins(state, ensemble, column, is_dropped=False)


@step
def clear_column(state: Record, ensembles: Ensembles, column: int) -> None:
    for block in range(min(state.n_rows // BLOCK + 1, BLOCKS)):
        for row in range(BLOCK):
            state.bins[block, column, row] = 0
    for byte in range(BINS):
        state.bin_map[byte] = 0
    state.varies[column] = 0.0
    for ensemble in ensembles:
        ensemble.gains[column] = 0.0
        follow_bins(state, ensemble, column, is_dropped=True)
