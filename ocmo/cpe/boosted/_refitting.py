"""A forest is a ring of trees. A refit takes the oldest out, and fits a new one to what the rest leave."""

from __future__ import annotations

import math

import numpy as np

from ocmo._kernels import Record, lanes, step
from ocmo._kernels.hashing import hash_category, hash_column
from ocmo._kernels.intrinsics import uint64
from ocmo._kernels.lanes import Lanes
from ocmo.cpe.boosted._growing import UNROLLED, Caution, grow
from ocmo.cpe.boosted._layout import (
    BLOCK,
    BLOCKS,
    COLUMNS,
    CURVATURE,
    GRADIENT,
    HALF_LIVES,
    PENALTIES,
    RATES,
    SAMPLE,
    SAMPLES,
    TREES,
    WIDTH,
)
from ocmo.cpe.boosted._trees import UNSCORED, add_tree
from ocmo.cpe.links import quick_exp

_COLUMN_SHARE = 0.7  # A tree sees this share of the columns that vary, so that the trees differ.
_FEWEST_COLUMNS = 3  # With no more than these it sees them all.
_GAIN_RETENTION = 0.99  # At each refit, so that a column's recent gains count most.
_LEAST_TOP_GAIN = 1e-9  # Gains are relative to the largest, which at first is zero.
_LEAST_COLUMN_WEIGHT = 0.05  # Gives a column that has never gained its chance.
_HALF_LIVES_KEPT = 6  # Older rows weigh too little to be worth their time.
_STALE_BLOCKS = 4  # Mended in one refit, which bounds the time that it takes.
_PRIOR_WEIGHT = 0.5  # Of each class. Keeps the base log odds finite.
_TAKE_ALL = 1e30  # A scale at which every row that has an error is drawn.
_SPARE_ROWS = 2  # Left free in a sample, since rounding may draw a few more.
_BITS = 24  # Chances are summed as integers with this many binary places, which is quicker.
_WHOLE = 2**_BITS
_RUN = 64  # Rows in lanes.
_STREAMS_PER_FIT = 8  # At least the number of forests, so that no two fits draw the same numbers.
_HASH_RANGE = 2**32


@step
def _uniform(state: Record, ensemble: Record, forest: int, salt: int) -> float:
    fit = ensemble.fits[forest] * _STREAMS_PER_FIT + forest
    stream = hash_category(hash_column(state.seed), hash_column(fit))
    return (hash_category(stream, salt) + 0.5) / _HASH_RANGE


@step
def choose_columns(state: Record, ensemble: Record, forest: int) -> int:
    """A draw that favours columns which have gained of late. It depends on the features, not their order."""
    count = 0
    top_gain = _LEAST_TOP_GAIN
    for column in range(COLUMNS):
        ensemble.gains[column] *= _GAIN_RETENTION
        count = count + (state.varies[column] > 0)
        top_gain = max(top_gain, ensemble.gains[column])
    width = min(max(math.ceil(_COLUMN_SHARE * count), min(count, _FEWEST_COLUMNS)), WIDTH)
    for column in range(COLUMNS):
        state.priorities[column] = -math.inf
        if state.varies[column] > 0:
            weight = math.sqrt(max(ensemble.gains[column], 0.0) / top_gain) + _LEAST_COLUMN_WEIGHT
            draw = _uniform(state, ensemble, forest, ~state.owners[column])
            state.priorities[column] = math.log(draw) / weight
    for position in range(WIDTH):
        best = 0
        if position < width:
            for column in range(min(state.last_column + 1, COLUMNS)):
                if state.priorities[column] > state.priorities[best]:
                    best = column
        state.chosen[position] = best
        state.priorities[best] = -math.inf
    return width


@step
def _block_at(state: Record, age: int) -> int:
    return ((state.n_rows - 1) // BLOCK - age) & (BLOCKS - 1)


@step
def _recency(forest: int, age: int) -> float:
    return 0.5 ** (age * BLOCK / HALF_LIVES[forest])


@step
def take_out(state: Record, ensemble: Record, forest: int, tree: int, n_blocks: int) -> None:
    """Leave the margins of the other trees, computed afresh where they were stale."""
    n_trees = min(max(ensemble.fits[forest], 0), TREES)
    mended = 0
    for age in range(n_blocks):
        block = _block_at(state, age)
        staleness = ensemble.staleness[forest, block]
        is_mended = staleness >= UNSCORED or (staleness > 0 and mended < _STALE_BLOCKS)
        if is_mended:
            mended = mended + (staleness < UNSCORED)
            ensemble.staleness[forest, block] = 0
            for row in range(BLOCK):
                ensemble.margins[forest, block * BLOCK + row] = 0.0
        # One loop for both cases, since each call of a step compiles to another copy of it.
        first = 0 if is_mended else tree
        stop = n_trees if is_mended else min(tree + 1, n_trees)
        sign = 1.0 if is_mended else -1.0
        for other in range(first, stop):
            if not (is_mended and other == tree):
                add_tree(state, ensemble, forest, other, block, sign)


@step
def _set_base(state: Record, ensemble: Record, forest: int, n_blocks: int) -> None:
    positives = _PRIOR_WEIGHT
    negatives = _PRIOR_WEIGHT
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
        first = _block_at(state, age) * (BLOCK // _RUN)
        recency = _recency(forest, age)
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
def sampling_scale(n_rows: int, wanted: int, size: float) -> float:
    """A row's chance for each unit of its error, where the errors' sizes sum to `size`."""
    return _TAKE_ALL if n_rows <= wanted else (wanted - _SPARE_ROWS) / size


@step
def first_reach(state: Record, ensemble: Record, forest: int) -> int:
    """The reach is the running sum of the chances, and a row is drawn where it passes a whole number."""
    return int(_uniform(state, ensemble, forest, -1) * _WHOLE)


@step
def n_drawn(reach: int) -> int:
    return min(reach >> _BITS, SAMPLE)


@step
def draw_from_block(state: Record, block: int, width: int, scale: float, reach: int) -> int:
    """Add some of its rows to `order`, and their bins to the sample. Returns the new reach."""
    first = n_drawn(reach)
    lanes.store(state.chances, _chances(lanes.load(lanes.part(state.gradients, block, BLOCK)), scale))
    for row in range(BLOCK):
        state.order[min(uint64(reach >> _BITS), uint64(SAMPLE - 1))] = row
        reach += int(state.chances[row] * np.float32(_WHOLE))
    for column in range(min((width + UNROLLED - 1) & -UNROLLED, WIDTH)):
        source = lanes.part(state.bins, block * COLUMNS + state.chosen[column], BLOCK)
        for position in range(first, n_drawn(reach)):
            row = state.order[uint64(position)] & (BLOCK - 1)
            state.sample_bins[uint64(position), column] = source[row]
    return reach


@step
def _draw_rows(state: Record, ensemble: Record, forest: int, n_blocks: int, width: int, size: float) -> int:
    """Take rows in proportion to their error, at even steps, and weight them back. Returns how many."""
    scale = sampling_scale(min(state.n_rows, n_blocks * BLOCK), SAMPLES[forest], size)
    reach = first_reach(state, ensemble, forest)
    for age in range(n_blocks):
        block = _block_at(state, age)
        first = n_drawn(reach)
        recency = _recency(forest, age)
        errors = lanes.part(state.gradients, block, BLOCK)
        reach = draw_from_block(state, block, width, scale, reach)
        for position in range(first, n_drawn(reach)):
            row = state.order[position] & (BLOCK - 1)
            error = errors[row]
            weight = abs(ensemble.signed_weights[block * BLOCK + row]) * recency
            chance = state.chances[row] / (1 + ensemble.emphasis[forest])
            state.sample_pairs[position, GRADIENT] = error / chance
            state.sample_pairs[position, CURVATURE] = abs(error) * (1 - abs(error) / weight) / chance
    return n_drawn(reach)


@step
def refit(state: Record, ensemble: Record, forest: int) -> None:
    ensemble.fitted_at[forest] = state.n_rows
    width = choose_columns(state, ensemble, forest)
    if width == 0 and ensemble.fits[forest] == 0:
        return
    tree = ensemble.fits[forest] % TREES
    kept = int(min(_HALF_LIVES_KEPT * HALF_LIVES[forest] / BLOCK, BLOCKS))
    n_blocks = min((state.n_rows + BLOCK - 1) // BLOCK, kept)
    take_out(state, ensemble, forest, tree, n_blocks)
    _set_base(state, ensemble, forest, n_blocks)
    size = _find_gradients(state, ensemble, forest, n_blocks)
    n_rows = _draw_rows(state, ensemble, forest, n_blocks, width, size)
    grow(state, ensemble, forest, tree, n_rows, width, Caution(RATES[forest], PENALTIES[forest]))
    for age in range(n_blocks):
        add_tree(state, ensemble, forest, tree, _block_at(state, age), 1.0)
    ensemble.fits[forest] += 1
