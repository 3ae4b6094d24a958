"""Weights that are shrunk and averaged at the cost of two numbers (Xu, 2011).

A feature's weight is `scale * raw`, and the sum of its iterates `offset + scale_sum * raw`.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from ocmo._kernels import Record, step, vector_step
from ocmo._kernels.access import Slots, row_length, slot_at, value_at

# Below this scale the sum loses digits, so it is folded into the rows: once in a great many events.
_SMALLEST_SCALE = 1e-6

_Margins = Callable[[Record, np.ndarray, Slots, np.ndarray], tuple[float, float]]


def _margins_step(as_step: Callable[[_Margins], _Margins]) -> _Margins:
    def margins(state: Record, table: np.ndarray, slots: Slots, values: np.ndarray) -> tuple[float, float]:
        """The margin of the latest weights, and the sum of the margins of all iterates."""
        raw = 0.0
        offset = 0.0
        for k in range(row_length(table, slots, values)):
            row = table[slot_at(table, slots, k)]
            value = value_at(values, k)
            raw += row.raw * value
            offset += row.offset * value
        return state.scale * raw + state.intercept, offset + state.scale_sum * raw + state.intercept_sum

    margins.__qualname__ = f"margins_{as_step.__name__}"
    return as_step(margins)


# The second may round a dense row's sums otherwise than a sparse one's.
margins = _margins_step(step)
quick_margins = _margins_step(vector_step)


@step
def fold_small_scale(state: Record, table: np.ndarray) -> None:
    if state.scale >= _SMALLEST_SCALE:
        return
    for slot in range(len(table)):
        row = table[slot]
        if row.raw != 0:
            row.offset += state.scale_sum * row.raw
            row.raw *= state.scale
    state.scale = 1.0
    state.scale_sum = 0.0
