"""How much each column adds to the forests' log odds, by following rows down the trees (Saabas, 2014)."""

from __future__ import annotations

import numpy as np

from ocmo._kernels import Record
from ocmo.cpe.boosted._layout import BLOCK, BLOCKS, COLUMNS, DEPTHS, RAW_ROWS, TREES


def recent_bins(state: Record) -> np.ndarray:
    rows = np.arange(max(state["n_rows"] - RAW_ROWS, 0), state["n_rows"])
    return state["bins"][rows // BLOCK % BLOCKS, :, rows % BLOCK]


def contributions(state: Record, bins: np.ndarray) -> np.ndarray:
    """By row and column. A split is credited with how it moves the mean outcome of these rows."""
    rows, found = np.arange(len(bins)), np.zeros((len(bins), COLUMNS))
    for forest, depth in enumerate(DEPTHS):
        for tree in range(min(state["fits"][forest], TREES)):
            places, columns = [np.ones(len(bins), int)], []
            for _ in range(depth):
                node = state["nodes"][forest, tree, places[-1]]
                columns.append(node % COLUMNS)
                shifted = bins[rows, columns[-1]] - (node >> 8 & 1).astype(np.uint8)
                places.append(2 * places[-1] + (shifted < node >> 9))
            outcomes = state["shares"][1 + forest] * state["leaves"][forest, tree, places[-1] - 2**depth]
            means = [np.bincount(at, outcomes)[at] / np.bincount(at)[at] for at in places]
            for column, step in zip(columns, np.diff(means, axis=0), strict=True):
                found[rows, column] += step
    return found
