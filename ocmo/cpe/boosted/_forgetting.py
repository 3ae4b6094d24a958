"""Taking an entity out of the trees."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

import numpy as np

from ocmo._kernels import kernel
from ocmo._kernels.hashing import hash_feature
from ocmo._kernels.records import mapped_zeros
from ocmo.base.entities import features_naming
from ocmo.cpe.boosted._columns import _release
from ocmo.cpe.boosted._layout import COLUMNS, HASHES


def hashes_naming(feature: Hashable, value: Any) -> list[int]:
    return [hash_feature(*name) % HASHES for name in features_naming(feature, value)]


@kernel
def _release_column(states: np.ndarray, ensembles: np.ndarray, table: np.ndarray, column: int) -> None:
    _release(states[0], ensembles, table, column & (COLUMNS - 1))  # type: ignore[arg-type]


def warm_up_forgetting(state_type: np.dtype[Any], ensemble_type: np.dtype[Any], table: np.ndarray) -> None:
    """Load the kernel that `drop_columns` calls, on states of its own."""
    _release_column(mapped_zeros(1, state_type), mapped_zeros(1, ensemble_type), np.zeros(3, table.dtype), 1)


def drop_columns(states: np.ndarray, ensembles: np.ndarray, table: np.ndarray, hashes: list[int]) -> None:
    """Free the columns of these features, as if they had become rare, and clear their values."""
    state = states[0]
    for column in np.flatnonzero(np.isin(~state["owners"], hashes)).tolist():
        _release_column(states, ensembles, table, column)
        state["raw"][: state["n_rows"], column] = 0.0
