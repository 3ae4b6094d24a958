"""Which of an event's numbers and figures the young trees see. A column is kept for good."""

from __future__ import annotations

import collections
import itertools
import math
import struct
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from ocmo._kernels.hashing import stable_text
from ocmo.base.rows.values import plain_value
from ocmo.common.checks import plain
from ocmo.cpe.boosted._layout import COLUMNS

FORGOTTEN = "\0forgotten"  # The name of a column whose number has been erased.
_MOST_NUMBERS = 128  # The other columns are left for figures.
_YOUNG = 256  # So many events are all surveyed.
_PERIOD = 31  # Later, one in so many is. A prime falls in step with few streams.
_ROUND = 16  # In surveyed events.
_HITS = 4  # A number needs to come this often in one round, which few words do.
_MOST_CANDIDATES = 4096  # Bounds the memory of a round.
_MISSING = itertools.repeat(math.nan)


class Columns:
    """Column 0 is never used, so that `names[0]` is the name of column 1."""

    def __init__(self) -> None:
        self.names: list[Hashable] = []
        self.is_figure: list[bool] = []
        self._numbers: list[Hashable] = []
        self._hits: collections.Counter[Hashable] = collections.Counter()
        self._n_events = 0
        self._n_surveyed = 0
        self._packer = struct.Struct("")
        self._read = np.zeros(_MOST_NUMBERS)

    def numbers_of(self, event: Mapping[Any, Any]) -> np.ndarray:
        """The numbers that have a column, in an array that the next call overwrites."""
        keys = self._numbers
        try:
            self._packer.pack_into(self._read.data, 0, *map(event.get, keys, _MISSING))
        except struct.error:
            self._read[: len(keys)] = [_as_number(key, event.get(key)) for key in keys]
        return self._read

    def sources(self, figures: tuple[str, ...]) -> list[int]:
        """For each column its place among these figures, or the complement of that among the numbers."""
        places: dict[tuple[bool, Hashable], int] = {(True, name): place for place, name in enumerate(figures)}
        places |= {(False, name): ~place for place, name in enumerate(self._numbers)}
        return [places.get(column, len(figures)) for column in zip(self.is_figure, self.names, strict=True)]

    def add_figures(self, names: tuple[str, ...]) -> None:
        for name in names:
            if name not in self.names:
                self._add(name, is_figure=True)

    def _add(self, name: Hashable, is_figure: bool) -> None:
        if len(self.names) < COLUMNS - 1 and (is_figure or len(self._numbers) < _MOST_NUMBERS):
            self.names.append(name)
            self.is_figure.append(is_figure)
            if not is_figure:
                self._numbers.append(name)
                self._packer = struct.Struct(f"{len(self._numbers)}d")

    def forget(self, name: Hashable) -> int | None:
        """Erase a number's name. Returns the column that it had, which no event will fill again."""
        self._hits.pop(name, None)
        if name not in self._numbers:
            return None
        place = self.names.index(name)
        self.names[place] = FORGOTTEN
        self._numbers[self._numbers.index(name)] = FORGOTTEN
        return place + 1

    def count_event(self) -> bool:
        """Returns whether this event is one to survey."""
        self._n_events += 1
        is_due = self._n_events <= _YOUNG or self._n_events % _PERIOD == 0
        return is_due and len(self._numbers) < _MOST_NUMBERS

    def survey(self, event: Mapping[Any, Any]) -> None:
        """Give a column to each number that has now come often enough."""
        known = set(self._numbers)
        keys = (plain(key) for key, cell in event.items() if key not in known and _is_number(key, cell))
        for key in sorted((key for key in keys if type(key) in (str, int)), key=stable_text):
            if key in self._hits or len(self._hits) < _MOST_CANDIDATES:
                self._hits[key] += 1
            if self._hits[key] == _HITS:
                self._add(key, is_figure=False)
        self._n_surveyed += 1
        if self._n_surveyed % _ROUND == 0:
            self._hits.clear()

    def export(self) -> dict[str, Any]:
        return {
            "names": list(self.names),
            "is_figure": list(self.is_figure),
            "hits": [list(item) for item in self._hits.items()],
            "n_events": self._n_events,
            "n_surveyed": self._n_surveyed,
        }

    @classmethod
    def restored(cls, exported: Mapping[str, Any]) -> Columns:
        columns = cls()
        for name, is_figure in zip(exported["names"], exported["is_figure"], strict=True):
            columns._add(name, bool(is_figure))
        columns._hits.update({key: int(hits) for key, hits in exported["hits"]})
        columns._n_events = int(exported["n_events"])
        columns._n_surveyed = int(exported["n_surveyed"])
        return columns


def _as_number(key: Hashable, cell: Any) -> float:
    value = plain_value(key, cell)
    return value if type(value) is float else math.nan


def _is_number(key: Hashable, cell: Any) -> bool:
    return not math.isnan(_as_number(key, cell))
