"""How much each column adds to the forests' log odds, by following rows down the trees (Saabas, 2014)."""

from __future__ import annotations

import numpy as np

from ocmo._kernels import Record
from ocmo.cpe.boosted._layout import BLOCK, BLOCKS, COLUMNS, DEPTHS, LEAVES, TREES
from ocmo.cpe.boosted._trees import CUT_BIT, SHIFT_BIT


def recent_bins(state: Record, count: int) -> np.ndarray:
    rows = np.arange(max(state["n_rows"] - count, 0), state["n_rows"])
    return state["bins"][rows // BLOCK % BLOCKS, :, rows % BLOCK]


def parts(state: Record, forest: int, bins: np.ndarray, weights: np.ndarray) -> tuple[float, np.ndarray]:
    """The rows' mean log odds, and by row and column the rest. A split gets what it adds to the mean."""
    rows = np.arange(len(bins))[:, None]
    trees = np.arange(TREES)
    depth = DEPTHS[forest]
    places = [np.ones((len(bins), TREES), int)]
    columns = []
    for _ in range(depth):
        nodes = state["nodes"][forest, trees, places[-1]]
        columns.append(nodes % COLUMNS)
        shifted = bins[rows, columns[-1]] - (nodes >> SHIFT_BIT & 1).astype(np.uint8)
        places.append(2 * places[-1] + (shifted < nodes >> CUT_BIT))
    shares = np.repeat(weights, TREES)
    outcomes = shares * state["leaves"][forest, trees, places[-1] - 2**depth].ravel()
    groups = [(at + 2 * LEAVES * trees).ravel() for at in places]
    means = [np.bincount(group, outcomes)[group] / np.bincount(group, shares)[group] for group in groups]
    cells = (np.array(columns) + COLUMNS * rows).ravel()
    found = np.bincount(cells, np.diff(means, axis=0).ravel(), bins.size)
    return float(state["bases"][forest] + means[0][:TREES].sum()), found.reshape(bins.shape)
