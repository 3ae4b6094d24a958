"""A forest is a ring of trees. A refit takes the oldest out, and fits a new one to what the rest leave."""

from __future__ import annotations

import math

import numpy as np

from ocmo._kernels import Record, lanes, step
from ocmo._kernels.hashing import hash_category, hash_column
from ocmo._kernels.intrinsics import uint64
from ocmo._kernels.lanes import Lanes
from ocmo.cpe.boosted._growing import grow
from ocmo.cpe.boosted._layout import BLOCK, BLOCKS, COLUMNS, HALF_LIVES, SAMPLE, SAMPLES, TREES, WIDTH
from ocmo.cpe.boosted._trees import UNSCORED, add_tree
from ocmo.cpe.links import quick_exp

_COLUMN_SHARE = 0.7
_GAIN_RETENTION = 0.99
_HALF_LIVES_KEPT = 6
_STALE_BLOCKS = 4  # Mended in one refit.
_BITS, _WHOLE = 24, 2**24  # Chances are summed as integers, which is quicker.
_RUN = 64  # Rows in lanes.


@step
def _uniform(state: Record, ensemble: Record, forest: int, salt: int) -> float:
    stream = hash_category(hash_column(state.seed), hash_column(ensemble.fits[forest] * 8 + forest))
    return (hash_category(stream, salt) + 0.5) / 2**32


@step
def _choose_columns(state: Record, ensemble: Record, forest: int) -> int:
    """A draw that favours columns which have gained of late. It depends on the features, not their order."""
    count, total = 0, 1e-9
    for column in range(COLUMNS):
        ensemble.gains[column] *= _GAIN_RETENTION
        count, total = count + (state.varies[column] > 0), max(total, ensemble.gains[column])
    width = min(max(math.ceil(_COLUMN_SHARE * count), min(count, 3)), WIDTH)
    for column in range(COLUMNS):
        state.priorities[column] = -math.inf
        if state.varies[column] > 0:
            weight = math.sqrt(max(ensemble.gains[column], 0.0) / total) + 0.05
            state.priorities[column] = (
                math.log(_uniform(state, ensemble, forest, ~state.owners[column])) / weight
            )
    for position in range(WIDTH):
        best = 0
        for column in range(min(state.last_column + 1, COLUMNS) * (position < width)):
            best = column if state.priorities[column] > state.priorities[best] else best
        state.chosen[position], state.priorities[best] = best, -math.inf
    return width


@step
def _block_at(state: Record, age: int) -> int:
    return ((state.n_rows - 1) // BLOCK - age) & (BLOCKS - 1)


@step
def _recency(forest: int, age: int) -> float:
    return 0.5 ** (age * BLOCK / HALF_LIVES[forest])


@step
def _take_out(state: Record, ensemble: Record, forest: int, tree: int, n_blocks: int) -> None:
    """Leave the margins of the other trees, computed afresh where they were stale."""
    n_trees, mended = min(max(ensemble.fits[forest], 0), TREES), 0
    for age in range(n_blocks):
        block = _block_at(state, age)
        staleness = ensemble.staleness[forest, block]
        is_mended = staleness >= UNSCORED or (staleness > 0 and mended < _STALE_BLOCKS)
        if is_mended:
            mended, ensemble.staleness[forest, block] = mended + (staleness < UNSCORED), 0
            for row in range(BLOCK):
                ensemble.margins[forest, block * BLOCK + row] = 0.0
        for other in range(0 if is_mended else tree, n_trees if is_mended else min(tree + 1, n_trees)):
            if (other == tree) != is_mended:
                add_tree(state, ensemble, forest, other, block, 1.0 if is_mended else -1.0)


@step
def _set_base(state: Record, ensemble: Record, forest: int, n_blocks: int) -> None:
    positives = negatives = 0.5
    for age in range(n_blocks):
        weights = lanes.load(lanes.part(ensemble.signed_weights, _block_at(state, age), BLOCK))
        positives += _recency(forest, age) * lanes.total(lanes.maximum(weights, 0.0))
        negatives -= _recency(forest, age) * lanes.total(lanes.minimum(weights, 0.0))
    ensemble.bases[forest] = math.log(positives / negatives)


@step
def _find_gradients(state: Record, ensemble: Record, forest: int, n_blocks: int) -> float:
    """Each row's weighted error. Returns the sum of their sizes."""
    size = 0.0
    for age in range(n_blocks):
        first, recency = _block_at(state, age) * (BLOCK // _RUN), _recency(forest, age)
        for run in range(first, first + BLOCK // _RUN):
            weights = lanes.load(lanes.part(ensemble.signed_weights, run, _RUN))
            margins = lanes.load(lanes.part(ensemble.margins, forest * BLOCKS * (BLOCK // _RUN) + run, _RUN))
            sign = lanes.above(weights, 0.0) * 2.0 - 1.0
            errors = weights * recency / (1.0 + quick_exp((margins + ensemble.bases[forest]) * sign))
            lanes.store(lanes.part(state.gradients, run, _RUN), errors)
            size += lanes.total(errors * sign)
    return size


@step
def _chances(errors: Lanes, scale: float) -> Lanes:
    return lanes.minimum(lanes.maximum(lanes.maximum(errors * scale, errors * -scale), 0.0), 1.0)


@step
def _draw_rows(state: Record, ensemble: Record, forest: int, n_blocks: int, width: int, size: float) -> int:
    """Take rows in proportion to their error, at even steps, and weight them back. Returns how many."""
    wanted = SAMPLES[forest]
    scale = 1e30 if min(state.n_rows, n_blocks * BLOCK) <= wanted else (wanted - 2) / size
    count, reach = 0, int(_uniform(state, ensemble, forest, -1) * _WHOLE)
    for age in range(n_blocks):
        block, first, recency = _block_at(state, age), count, _recency(forest, age)
        errors = lanes.part(state.gradients, block, BLOCK)
        lanes.store(state.chances, _chances(lanes.load(errors), scale))
        for row in range(BLOCK):
            state.order[min(uint64(reach >> _BITS), uint64(SAMPLE - 1))] = row
            reach += int(state.chances[row] * np.float32(_WHOLE))
        count = min(reach >> _BITS, SAMPLE)
        for position in range(first, count):
            row = state.order[position] & (BLOCK - 1)
            error, weight = errors[row], abs(ensemble.signed_weights[block * BLOCK + row]) * recency
            chance = state.chances[row] / (1 + ensemble.emphasis[forest])
            state.sample_pairs[position, 0] = error / chance
            state.sample_pairs[position, 1] = abs(error) * (1 - abs(error) / weight) / chance
        for column in range(min((width + 3) & ~3, WIDTH)):
            source = lanes.part(state.bins, block * COLUMNS + state.chosen[column], BLOCK)
            for position in range(first, count):
                state.sample_bins[uint64(position), column] = source[
                    state.order[uint64(position)] & (BLOCK - 1)
                ]
    return count


@step
def refit(state: Record, ensemble: Record, forest: int) -> None:
    ensemble.fitted_at[forest] = state.n_rows
    width = _choose_columns(state, ensemble, forest)
    if width == 0 and ensemble.fits[forest] == 0:
        return
    tree, kept = (
        ensemble.fits[forest] % TREES,
        int(min(_HALF_LIVES_KEPT * HALF_LIVES[forest] / BLOCK, BLOCKS)),
    )
    n_blocks = min((state.n_rows + BLOCK - 1) // BLOCK, kept)
    _take_out(state, ensemble, forest, tree, n_blocks)
    _set_base(state, ensemble, forest, n_blocks)
    size = _find_gradients(state, ensemble, forest, n_blocks)
    grow(state, ensemble, forest, tree, _draw_rows(state, ensemble, forest, n_blocks, width, size), width)
    for age in range(n_blocks):
        add_tree(state, ensemble, forest, tree, _block_at(state, age), 1.0)
    ensemble.fits[forest] += 1
