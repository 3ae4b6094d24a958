"""An event as a row, with a value or NaN for each column, and the forest's log odds for it."""

from __future__ import annotations

import math

import numpy as np

from ocmo._kernels import Record, step
from ocmo.cpe.boosted._bins import LARGEST, bin_of
from ocmo.cpe.boosted._trees import margin_of_row, set_bin
from ocmo.cpe.boosted.young._layout import DEPTH, FOREST, n_columns


@step
def fill_row(state: Record, numbers: np.ndarray, figures: np.ndarray, row: np.ndarray) -> None:
    for column in range(min(n_columns(state), len(row))):
        source = state.sources[column]
        value = math.nan
        if column > 0 and 0 <= source < len(figures):
            value = figures[source]
        elif column > 0 and 0 <= ~source < len(numbers):
            value = numbers[~source]
        row[column] = min(max(value, -LARGEST), LARGEST) if value == value else value


@step
def margin_of(state: Record, row: np.ndarray) -> float:
    """Leaves the row's bins in `walk`. A row from before a column was added lacks its value."""
    set_bin(state.walk, 0, 0)
    for column in range(1, n_columns(state)):
        is_present = column < len(row) and row[column] == row[column]
        set_bin(state.walk, column, bin_of(state, column, row[column]) if is_present else 0)
    return margin_of_row(state, FOREST, DEPTH, state.walk)
