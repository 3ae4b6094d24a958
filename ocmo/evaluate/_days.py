"""Sums by day."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ocmo.common.times import DAY


class Days:
    def __init__(self) -> None:
        self._sums: dict[float, np.ndarray] = {}
        self._types: dict[str, type] = {}

    def add(self, times: np.ndarray, columns: Mapping[str, np.ndarray]) -> None:
        """The columns have a cell for each row, and the same names at every call. Booleans are counted."""
        self._types = {name: int if column.dtype == bool else float for name, column in columns.items()}
        days, places = np.unique(times // DAY, return_inverse=True)
        sums = np.column_stack([np.bincount(places, column) for column in columns.values()])
        for day, row in zip(days.tolist(), sums, strict=True):
            self._sums[day] = self._sums.get(day, 0) + row

    def as_lists(self, shown: Callable[[float], float | str]) -> dict[str, list[Any]] | None:
        """`shown` gives a time as the report has it."""
        if not self._sums:
            return None
        days = sorted(self._sums)
        starts = [shown(day * DAY) for day in days]
        columns = np.array([self._sums[day] for day in days]).T.tolist()
        return {
            "day": [start[:10] if isinstance(start, str) else start for start in starts],
            **{
                name: list(map(kind, column))
                for (name, kind), column in zip(self._types.items(), columns, strict=True)
            },
        }
