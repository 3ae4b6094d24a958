"""Complete binary trees over bytes, and walks through them that never branch.

A node is a column, a cut and a shift. A row takes the odd child if its byte less the shift is below the
cut. A missing value is the byte 0, which a shift of 1 wraps round to the other side. A node of zeros sends
every row to the even child, so a branch that ends early needs no special case.
"""

from __future__ import annotations

import numpy as np

from ocmo._kernels import Record, lanes, step
from ocmo._kernels.intrinsics import int64, uint64
from ocmo.cpe.boosted._layout import BINS, BLOCK, COLUMNS, DEPTHS, FORESTS, LEAVES, ROWS, TREES

_STALE, UNSCORED = 1, 2  # A block's margins are a little off; or it has rows that have none.


@step
def packed(column: int, last_bin: int, missing_is_low: bool) -> int:
    """The node that sends the values up to `last_bin` to its odd child."""
    return column | (last_bin + missing_is_low) << 8 | (not missing_is_low) << 15


@step
def unpacked(node: int) -> tuple[int, int, int]:
    bits = int64(node)
    return bits & (COLUMNS - 1), bits >> 8 & 127, bits >> 15


@step
def is_low(byte: int, cut: int, shift: int) -> bool:
    return uint64(int64(byte) - shift) < uint64(cut)


@step
def _down(state: Record, forest: int, tree: int, node: int, row: np.ndarray) -> int:
    column, cut, shift = unpacked(state.nodes[forest, uint64(tree), uint64(node & (LEAVES - 1))])
    return 2 * node + is_low(row[uint64(column)], cut, shift)


@step
def margin_of_row(state: Record, forest: int, row: np.ndarray) -> float:
    """A forest's log odds for a row of `COLUMNS` bins."""
    total, mask = state.bases[forest], 2 ** DEPTHS[forest] - 1
    for tree in range(0, min(state.fits[forest], TREES), 4):
        a = b = c = d = 1  # Four walks at once, so that each one's waits hide behind the others.
        for _ in range(DEPTHS[forest]):
            a, b = _down(state, forest, tree, a, row), _down(state, forest, tree + 1, b, row)
            c, d = _down(state, forest, tree + 2, c, row), _down(state, forest, tree + 3, d, row)
        leaves = state.leaves[forest]
        total += (leaves[tree, a & mask] + leaves[tree + 1, b & mask]) + (
            leaves[tree + 2, c & mask] + leaves[tree + 3, d & mask]
        )
    return total


@step
def add_tree(state: Record, forest: int, tree: int, block: int, sign: float) -> None:
    """Add a tree to the margins of a block. All of its rows pass through each node at once."""
    path = lanes.load(state.path) * np.uint8(0)
    for level in range(DEPTHS[forest]):
        below = path + path
        for place in range(1 << level):
            column, cut, shift = unpacked(state.nodes[forest, tree, (1 << level) + place])
            if cut > 0:
                values = lanes.load(lanes.part(state.bins, block * COLUMNS + column, BLOCK))
                is_here = lanes.equal(path, np.uint8(place))
                below += is_here * lanes.above(np.uint8(cut), values - np.uint8(shift))
        path = below
    lanes.store(state.path, path)
    margins = lanes.part(state.margins, forest * (ROWS // BLOCK) + block, BLOCK)
    leaves = lanes.part(state.leaves, forest * TREES + tree, LEAVES)
    for row in range(BLOCK):
        margins[row] += leaves[state.path[row]] * np.float32(sign)


@step
def follow_bins(state: Record, column: int, is_dropped: bool) -> None:
    """Move the cuts on a column to where `bin_map` says; or send all rows where a missing value went."""
    for forest in range(FORESTS):
        is_used = False
        for tree in range(min(state.fits[forest], TREES)):
            nodes = state.nodes[forest, tree]
            for place in range(1, 1 << DEPTHS[forest]):
                own, cut, shift = unpacked(nodes[place])
                if own == column and cut > 0:
                    last_bin = int64(state.bin_map[(cut - 1 + shift) & (BINS - 1)])
                    nodes[place] = packed(0 if is_dropped else column, last_bin, shift == 0)
                    is_used = True
        for block in range(len(state.staleness[forest]) * is_used):
            state.staleness[forest, block] |= _STALE
