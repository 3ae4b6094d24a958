"""Complete binary trees over bytes, and walks through them that never branch.

A node is a column, a cut and a shift. A row takes the odd child if its byte less the shift is below the
cut. A missing value is the byte 0, which a shift of 1 wraps round to the other side. A node of zeros sends
every row to the even child, so a branch that ends early needs no special case.
"""

from __future__ import annotations

import numpy as np

from ocmo._kernels import Record, lanes, step
from ocmo._kernels.intrinsics import int64, uint64
from ocmo.cpe.boosted._layout import BINS, BLOCK, BLOCKS, COLUMNS, DEPTHS, FORESTS, LEAVES, ROWS, TREES

# Flags of a block of rows.
_STALE = 1  # Its margins are a little off.
UNSCORED = 2  # It has rows with no margin.

# From its lowest bit up, a node holds the column, the shift and the cut.
SHIFT_BIT = 8
CUT_BIT = 9
_COLUMN_AND_SHIFT = (1 << CUT_BIT) - 1
_BYTE = 255


@step
def packed(column: int, last_bin: int, missing_is_low: bool) -> int:
    """The node that sends the values up to `last_bin` to its odd child."""
    return column | (not missing_is_low) << SHIFT_BIT | (last_bin + missing_is_low) << CUT_BIT


@step
def unpacked(node: int) -> tuple[int, int, int]:
    """The column, the cut and the shift."""
    bits = int64(node)
    return bits & (COLUMNS - 1), bits >> CUT_BIT, bits >> SHIFT_BIT & 1


@step
def is_low(byte: int, cut: int, shift: int) -> bool:
    return uint64(int64(byte) - shift) < uint64(cut)


@step
def set_bin(row: np.ndarray, column: int, byte: int) -> None:
    """A row for walks has an entry for each column and shift, which is below the nodes that send it low."""
    row[column] = byte << CUT_BIT | _COLUMN_AND_SHIFT
    row[COLUMNS + column] = ((byte - 1) & _BYTE) << CUT_BIT | _COLUMN_AND_SHIFT


@step
def _down(nodes: np.ndarray, place: int, row: np.ndarray) -> int:
    node = int64(nodes[uint64(place)])
    return 2 * place + (row[uint64(node & _COLUMN_AND_SHIFT)] < node)


@step
def margin_of_row(ensemble: Record, forest: int, depth: int, row: np.ndarray) -> float:
    """A forest's log odds. With a constant depth the walks are unrolled."""
    nodes = ensemble.nodes[forest]
    leaves = ensemble.leaves[forest]
    total = ensemble.bases[forest]
    first_leaf = 1 << depth
    for tree in range(0, min(ensemble.fits[forest], TREES), 4):
        a = b = c = d = 1  # Four walks at once, so that each one's waits hide behind the others.
        for _ in range(depth):
            a = _down(nodes[uint64(tree)], a, row)
            b = _down(nodes[uint64(tree + 1)], b, row)
            c = _down(nodes[uint64(tree + 2)], c, row)
            d = _down(nodes[uint64(tree + 3)], d, row)
        leaf_a = leaves[uint64(tree), uint64(a - first_leaf)]
        leaf_b = leaves[uint64(tree + 1), uint64(b - first_leaf)]
        leaf_c = leaves[uint64(tree + 2), uint64(c - first_leaf)]
        leaf_d = leaves[uint64(tree + 3), uint64(d - first_leaf)]
        total += (leaf_a + leaf_b) + (leaf_c + leaf_d)
    return total


@step
def add_tree(state: Record, ensemble: Record, forest: int, tree: int, block: int, sign: float) -> None:
    """Add a tree to the margins of a block. All of its rows pass through each node at once."""
    path = lanes.load(state.path) * np.uint8(0)
    for level in range(DEPTHS[forest]):
        below = path + path
        for place in range(1 << level):
            column, cut, shift = unpacked(ensemble.nodes[forest, tree, (1 << level) + place])
            if cut > 0:
                values = lanes.load(lanes.part(state.bins, block * COLUMNS + column, BLOCK))
                is_here = lanes.equal(path, np.uint8(place))
                below += is_here * lanes.above(np.uint8(cut), values - np.uint8(shift))
        path = below
    lanes.store(state.path, path)
    margins = lanes.part(ensemble.margins, forest * (ROWS // BLOCK) + block, BLOCK)
    leaves = lanes.part(ensemble.leaves, forest * TREES + tree, LEAVES)
    for row in range(BLOCK):
        margins[row] += leaves[state.path[row] & (LEAVES - 1)] * np.float32(sign)


@step
def follow_bins(state: Record, ensemble: Record, column: int, is_dropped: bool) -> None:
    """Move the cuts on a column to where `bin_map` says; or send all rows where a missing value went."""
    for forest in range(FORESTS):
        is_used = False
        for tree in range(min(ensemble.fits[forest], TREES)):
            nodes = ensemble.nodes[forest, tree]
            for place in range(1, 1 << DEPTHS[forest]):
                own, cut, shift = unpacked(nodes[place])
                if own == column and cut > 0:
                    last_bin = int64(state.bin_map[(cut - 1 + shift) & (BINS - 1)])
                    nodes[place] = packed(0 if is_dropped else column, last_bin, shift == 0)
                    is_used = True
        if is_used:
            for block in range(BLOCKS):
                ensemble.staleness[forest, block] |= _STALE
