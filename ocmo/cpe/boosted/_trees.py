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
    return column | (not missing_is_low) << 8 | (last_bin + missing_is_low) << 9


@step
def unpacked(node: int) -> tuple[int, int, int]:
    bits = int64(node)
    return bits & (COLUMNS - 1), bits >> 9, bits >> 8 & 1


@step
def is_low(byte: int, cut: int, shift: int) -> bool:
    return uint64(int64(byte) - shift) < uint64(cut)


@step
def set_bin(row: np.ndarray, column: int, byte: int) -> None:
    """A row for walks has an entry for each column and shift, which is below the nodes that send it low."""
    row[column], row[COLUMNS + column] = byte << 9 | 511, ((byte - 1) & 255) << 9 | 511


@step
def _down(nodes: np.ndarray, place: int, row: np.ndarray) -> int:
    node = int64(nodes[uint64(place)])
    return 2 * place + (row[uint64(node & 511)] < node)


@step
def margin_of_row(ensemble: Record, forest: int, depth: int, row: np.ndarray) -> float:
    """A forest's log odds. With a constant depth the walks are unrolled."""
    nodes, leaves = ensemble.nodes[forest], ensemble.leaves[forest]
    total, first_leaf = ensemble.bases[forest], 1 << depth
    for tree in range(0, min(ensemble.fits[forest], TREES), 4):
        a = b = c = d = 1  # Four walks at once, so that each one's waits hide behind the others.
        for _ in range(depth):
            a, b = _down(nodes[uint64(tree)], a, row), _down(nodes[uint64(tree + 1)], b, row)
            c, d = _down(nodes[uint64(tree + 2)], c, row), _down(nodes[uint64(tree + 3)], d, row)
        total += (
            leaves[uint64(tree), uint64(a - first_leaf)] + leaves[uint64(tree + 1), uint64(b - first_leaf)]
        ) + (
            leaves[uint64(tree + 2), uint64(c - first_leaf)]
            + leaves[uint64(tree + 3), uint64(d - first_leaf)]
        )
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
        for block in range(len(ensemble.staleness[forest]) * is_used):
            ensemble.staleness[forest, block] |= _STALE
