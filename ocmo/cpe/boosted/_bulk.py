"""Saving the large arrays of a `record`, which is the `state`, a class's ensemble, or both."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from ocmo._kernels import Record
from ocmo._kernels.records import checked_array
from ocmo.cpe.boosted._layout import BLOCK

_MAX_COUNT = 2**59  # Leaves kernels room to multiply a count without overflow.


def _parts_in_use(state: Record, record: Record) -> Iterator[tuple[str, np.ndarray]]:
    """The part of each large array that has been written."""
    n_rows = int(state["n_rows"])
    n_columns = int(state["last_column"]) + 1
    n_blocks = -(-n_rows // BLOCK)
    fits = record["fits"] if "fits" in record.dtype.names else np.zeros(1, int)
    if not all(0 <= count < _MAX_COUNT for count in [n_rows, n_columns - 1, *fits]):
        raise ValueError("the saved state is damaged: a count of rows, columns or trees is impossible")
    spans = {
        "bins": np.s_[:n_blocks, :n_columns],
        "raw": np.s_[:n_rows, :n_columns],
        "cuts": np.s_[:n_columns],
        "signed_weights": np.s_[:n_rows],
        "margins": np.s_[:, : n_blocks * BLOCK],
        "nodes": np.s_[:, : fits.max()],
        "leaves": np.s_[:, : fits.max()],
    }
    return ((name, record[name][span]) for name, span in spans.items() if name in record.dtype.names)


def export_bulk(state: Record, record: Record) -> dict[str, np.ndarray]:
    return {name: part.copy() for name, part in _parts_in_use(state, record)}


def clear_bulk(state: Record, record: Record) -> None:
    for _, part in _parts_in_use(state, record):
        part[...] = 0


def restore_bulk(state: Record, record: Record, learned: Mapping[str, Any]) -> None:
    for name, part in _parts_in_use(state, record):
        part[...] = checked_array(name, learned[name], part.shape, part.dtype)
