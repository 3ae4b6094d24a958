"""How much each row's silence says by now."""

from __future__ import annotations

import numpy as np

from ocmo._kernels import Record, step
from ocmo._kernels.intrinsics import uint64
from ocmo.cpe.boosted.young._layout import n_slots


@step
def _share_at(age: float, ages: np.ndarray, shares: np.ndarray) -> float:
    last = min(len(ages), len(shares)) - 1
    if not (last > 0 and age < ages[last]):
        return 1.0
    low = 0
    span = last
    while span > 1:  # A binary search that never branches.
        half = span >> 1
        low += half * (ages[uint64(low + half)] <= age)
        span -= half
    part = (age - ages[low]) / (ages[low + 1] - ages[low])
    return shares[low] + part * (shares[low + 1] - shares[low])


@step
def set_maturities(state: Record, now: float, ages: np.ndarray, shares: np.ndarray) -> None:
    """As `Maturity.of`, for each row."""
    for slot in range(n_slots(state)):
        state.maturities[slot] = _share_at(max(now - state.times[slot], 0.0), ages, shares)
