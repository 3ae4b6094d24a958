"""How a step reads a row, so that it is written once for sparse and dense rows.

A row is `slots` and `values`; `slots` is None where entry `k` belongs to slot `k`. Whatever they
hold, these functions keep every access inside the table.
"""

from __future__ import annotations

import numpy as np

from ocmo._kernels import step
from ocmo._kernels.hashing import hash_column
from ocmo._kernels.intrinsics import float64, uint64

Slots = np.ndarray | None

# In a row with this field, the table leaves 1 + the hash of a named feature for `take_key_hash`.
KEY_HASH = ("key_hash", "i8")


@step
def row_length(table: np.ndarray, slots: Slots, values: np.ndarray) -> int:
    if slots is None:
        return min(len(values), len(table))
    return min(len(values), len(slots))


@step
def slot_at(table: np.ndarray, slots: Slots, k: int) -> np.uint64:
    """Unsigned, which spares numba's check for a negative index and clamps -1 to the spare row."""
    if slots is None:
        return uint64(k)
    return min(uint64(slots[uint64(k)]), uint64(len(table) - 1))


@step
def is_spare(table: np.ndarray, slot: np.uint64) -> bool:
    return slot == uint64(len(table) - 1)


@step
def entry_at(values: np.ndarray, k: int) -> float:
    """Entry `k`, with NaN for a missing one."""
    return float64(values[uint64(k)])


@step
def value_at(values: np.ndarray, k: int) -> float:
    """Entry `k`, with zero for a missing one."""
    value = entry_at(values, k)
    return value if value == value else 0.0


@step
def take_key_hash(table: np.ndarray, slot: np.uint64) -> int:
    """The stable hash of a feature, wherever it lives. Call it once, when the feature is first learned."""
    left = table[slot].key_hash
    table[slot].key_hash = 0
    return left - 1 if left else hash_column(int(slot))
