"""A refit of one tree, to the likelihood of what has been heard so far.

An event with the probability `p` and the maturity `F` has been reported with the chance `p F`. So the target
of a silent row is `p (1 - F) / (1 - p F)`, and its error is `p F (1 - p) / (1 - p F)`.
"""

from __future__ import annotations

import math

from ocmo._kernels import Record, lanes, step
from ocmo._kernels.lanes import Lanes
from ocmo.cpe.boosted._growing import Caution, grow
from ocmo.cpe.boosted._layout import BLOCK, CURVATURE, GRADIENT, ROWS, TREES
from ocmo.cpe.boosted._refitting import (
    choose_columns,
    draw_from_block,
    first_reach,
    n_drawn,
    sampling_scale,
    take_out,
)
from ocmo.cpe.boosted._trees import add_tree
from ocmo.cpe.boosted.young._layout import FOREST, n_blocks, n_slots
from ocmo.cpe.links import quick_exp

_SAMPLE = 2048  # A tree is fitted to at most this many rows.
_RUN = 64  # Rows in lanes.
_PRIOR_WEIGHT = 0.5  # Of each class. Keeps the base log odds finite.


@step
def _n_runs(state: Record) -> int:
    return n_blocks(state) * (BLOCK // _RUN)


@step
def _weights(state: Record, run: int) -> tuple[Lanes, Lanes]:
    """Of each row as a reported one and as a silent one. One of the two is zero."""
    reported = lanes.load(lanes.part(state.report_weights, run, _RUN))
    sampled = lanes.load(lanes.part(state.sample_weights, run, _RUN))
    return reported, sampled * (1.0 - lanes.above(reported, 0.0))


@step
def _set_base(state: Record) -> None:
    positives = _PRIOR_WEIGHT
    matured = 2 * _PRIOR_WEIGHT
    for run in range(_n_runs(state)):
        reported, silent = _weights(state, run)
        positives += lanes.total(reported)
        matured += lanes.total((reported + silent) * lanes.load(lanes.part(state.maturities, run, _RUN)))
    state.bases[FOREST] = math.log(positives / max(matured - positives, _PRIOR_WEIGHT))


@step
def find_gradients(state: Record) -> float:
    """Each row's weighted error and curvature. Returns the sum of the errors' sizes."""
    size = 0.0
    for run in range(_n_runs(state)):
        reported, silent = _weights(state, run)
        maturities = lanes.load(lanes.part(state.maturities, run, _RUN))
        margins = lanes.load(lanes.part(state.margins, FOREST * (ROWS // _RUN) + run, _RUN))
        odds = quick_exp(margins + state.bases[FOREST])
        against = 1.0 / (1.0 + odds)
        raising = reported * against
        lowering = silent * maturities * odds * against / (1.0 + odds * (1.0 - maturities))
        lanes.store(lanes.part(state.gradients, run, _RUN), raising - lowering)
        lanes.store(lanes.part(state.curvatures, run, _RUN), (raising * odds + lowering) * against)
        size += lanes.total(raising + lowering)
    return size


@step
def _draw_rows(state: Record, width: int, size: float) -> int:
    """Take rows in proportion to their error, and weight them back. Returns how many."""
    scale = sampling_scale(n_slots(state), _SAMPLE, size)
    reach = first_reach(state, state, FOREST)
    for block in range(n_blocks(state)):
        first = n_drawn(reach)
        reach = draw_from_block(state, block, width, scale, reach)
        for position in range(first, n_drawn(reach)):
            row = state.order[position] & (BLOCK - 1)
            slot = block * BLOCK + row
            state.sample_pairs[position, GRADIENT] = state.gradients[slot] / state.chances[row]
            state.sample_pairs[position, CURVATURE] = state.curvatures[slot] / state.chances[row]
    return n_drawn(reach)


@step
def refit(state: Record, caution: Caution) -> None:
    """Take the oldest tree out of the ring, and fit a new one to what the rest leave."""
    width = choose_columns(state, state, FOREST)
    tree = state.fits[FOREST] % TREES
    take_out(state, state, FOREST, tree, n_blocks(state))
    _set_base(state)
    n_rows = _draw_rows(state, width, find_gradients(state))
    grow(state, state, FOREST, tree, n_rows, width, caution)
    for block in range(n_blocks(state)):
        add_tree(state, state, FOREST, tree, block, 1.0)
    state.fits[FOREST] += 1
