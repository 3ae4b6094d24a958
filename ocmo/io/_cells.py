"""What the readers of tables have in common."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import pyarrow as pa

MAX_COLUMNS = 100_000
TOO_MANY_COLUMNS = f"more than the limit of {MAX_COLUMNS:,} columns"


class Cells(NamedTuple):
    """Some rows as the file has them, and a call that says where one of them is, such as "line 7"."""

    columns: dict[str, pa.Array]
    n_rows: int
    place: Callable[[int], str]
    sparse: Sequence[Mapping[str, Any]] | None = None  # Further features, of which a row has few.


def line_of(lines: list[int], row: int) -> str:
    return f"line {lines[row]}"
