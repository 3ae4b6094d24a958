"""What the readers of CSV, JSON Lines and Parquet have in common."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ocmo.features.columns import is_list, is_numeric

MAX_COLUMNS = 100_000


class Cells(NamedTuple):
    """Some rows as the file has them, and a call that says where one of them is, such as "line 7"."""

    columns: dict[str, pa.Array]
    n_rows: int
    place: Callable[[int], str]


def flattened(name: str, array: pa.Array, is_whole: Callable[[str], bool]) -> Iterator[tuple[str, pa.Array]]:
    """A struct as columns `name.field`, and a list of numbers as columns `name.0`, `name.1` and so on."""
    if pa.types.is_struct(array.type):
        for field, child in zip(array.type, array.flatten(), strict=True):
            yield from flattened(f"{name}.{field.name.strip()}", child, is_whole)
    elif is_list(array.type) and is_numeric(array.type.value_type) and not is_whole(name):
        lengths = pc.list_value_length(array).fill_null(0).to_numpy()
        starts, items = np.cumsum(lengths) - lengths, array.flatten()
        for position in range(min(lengths.max(initial=0), MAX_COLUMNS + 1)):
            yield f"{name}.{position}", items.take(pa.array(starts + position, mask=lengths <= position))
    else:
        yield name, array
