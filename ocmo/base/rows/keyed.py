"""Rows whose features have names, as from a table: a sparse matrix and what each of its columns means."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ocmo.base.rows.batches import Batch, Dense, Sparse
from ocmo.base.rows.values import DATED, entry_of

# A key, and its value if that is a category.
Feature = tuple[Hashable, str | None]


def word_key(name: Hashable, word: str) -> str:
    return f"{name}:{word}"


class Column(NamedTuple):
    """The entries of one column of a table, with NaN for a missing one.

    `codes` index `features`, and may be left out if there is only one. There is an entry a row, unless
    `starts` says where each row's entries begin.
    """

    features: list[Feature]
    values: np.ndarray
    codes: np.ndarray | None = None
    starts: np.ndarray | None = None


@dataclass
class Keyed(Batch):
    features: list[Feature]
    matrix: Sparse

    @classmethod
    def of(cls, columns: Sequence[Column], n_rows: int) -> Keyed:
        features: list[Feature] = []
        codes: list[Any] = []
        for column in columns:
            codes.append(len(features) + (0 if column.codes is None else column.codes))
            features += column.features
        lay_out = _side_by_side if all(column.starts is None for column in columns) else _interleaved
        return cls(features, Sparse.of(*lay_out(columns, codes, n_rows)))

    @classmethod
    def of_events(cls, events: Sequence[Mapping[Any, Any]]) -> Keyed:
        code_of: dict[Feature, int] = {}
        codes = []
        values = []
        for row, x in enumerate(events):
            for key, cell in x.items():
                category, value = entry_of(key, cell, row)
                codes.append(code_of.setdefault((key, category), len(code_of)))
                values.append(value)
        starts = np.cumsum([0, *map(len, events)])
        return cls(list(code_of), Sparse.of(starts, np.array(codes, np.int32), np.array(values, np.float64)))

    @classmethod
    def joined(cls, parts: Sequence[Keyed]) -> Keyed:
        code_of: dict[Feature, int] = {}
        matrices = []
        for part in parts:
            codes = np.empty(len(part.features), np.int32)
            matrix = part.matrix
            used = part.used()
            codes[used] = [code_of.setdefault(part.features[code], len(code_of)) for code in used.tolist()]
            matrices.append(Sparse(matrix.starts, codes.take(matrix.columns), matrix.values, 0))
        return cls(list(code_of), Sparse.joined(matrices))

    @classmethod
    def of_numbers(cls, batch: Dense | Sparse) -> Keyed:
        """An array's columns, under their numbers."""
        if isinstance(batch, Dense):
            return cls.of(
                [Column([(key, None)], column) for key, column in enumerate(batch.values.T)], len(batch)
            )
        keys, codes = np.unique(batch.columns, return_inverse=True)
        matrix = Sparse.of(batch.starts, codes.astype(np.int32), batch.values.astype(np.float64))
        return cls([(key, None) for key in keys.tolist()], matrix)

    def as_column(self) -> Column:
        return Column(self.features, self.matrix.values, self.matrix.columns, self.matrix.starts)

    def dated(self) -> list[Hashable]:
        """The keys that have datetimes."""
        return [self.features[code][0] for code in np.flatnonzero(self._is_dated)]

    def without_dates(self) -> Keyed:
        if not self._is_dated.any():
            return self
        matrix = self.matrix
        is_kept = ~self._is_dated[self.matrix.columns]
        codes = (np.cumsum(~self._is_dated) - 1).astype(np.int32)[matrix.columns[is_kept]]
        starts = np.append(0, np.cumsum(is_kept))[matrix.starts]
        features = list(itertools.compress(self.features, ~self._is_dated))
        return Keyed(features, Sparse.of(starts, codes, matrix.values[is_kept]))

    def used(self) -> np.ndarray:
        """The codes that occur. A few rows of a chunk use few of its features."""
        is_used = np.zeros(len(self.features), dtype=bool)
        is_used[self.matrix.columns] = True
        return np.flatnonzero(is_used)

    def __len__(self) -> int:
        return len(self.matrix)

    def events(self) -> Iterator[dict[Any, Any]]:
        keys, categories = self._keys_and_categories
        codes = self.matrix.columns
        values = self.matrix.values
        present = values == values
        starts = np.append(0, np.cumsum(present))[self.matrix.starts].tolist()
        codes = codes[present]
        cells = values[present].astype(object)
        is_category = np.not_equal(categories, None)[codes]  # type: ignore[call-overload]
        cells[is_category] = categories[codes[is_category]]
        is_dated = self._is_dated[codes]
        cells[is_dated] = np.round(values[present][is_dated] * 1e6).astype("datetime64[us]")
        names = keys[codes].tolist()
        items = cells.tolist()
        for start, stop in itertools.pairwise(starts):
            yield dict(zip(names[start:stop], items[start:stop], strict=True))

    @cached_property
    def _keys_and_categories(self) -> list[np.ndarray]:
        return [np.fromiter((feature[part] for feature in self.features), object) for part in (0, 1)]

    @cached_property
    def _is_dated(self) -> np.ndarray:
        return np.array([category == DATED for _, category in self.features], bool)

    def column(self, key: Hashable) -> np.ndarray:
        if (key, None) not in self.features:
            raise KeyError(key)
        return self.matrix.column(self.features.index((key, None)))

    def rows(self, start: int, stop: int) -> Keyed:
        return Keyed(self.features, self.matrix.rows(start, stop))

    def take(self, rows: np.ndarray) -> Keyed:
        return Keyed(self.features, self.matrix.take(rows))


def _side_by_side(columns: Sequence[Column], codes: list[Any], n_rows: int) -> tuple[np.ndarray, ...]:
    all_codes = np.empty((n_rows, len(columns)), np.int32)
    all_codes[:] = [code if isinstance(code, int) else 0 for code in codes]
    for position, code in enumerate(codes):
        if not isinstance(code, int):
            all_codes[:, position] = code
    values = np.array([column.values for column in columns], np.float64).T
    return np.arange(n_rows + 1) * len(columns), all_codes.ravel(), values.ravel()


def _interleaved(columns: Sequence[Column], codes: list[Any], n_rows: int) -> tuple[np.ndarray, ...]:
    one_each = np.arange(n_rows + 1)
    starts = sum((one_each if column.starts is None else column.starts for column in columns), 0 * one_each)
    all_codes = np.empty(starts[-1], np.int32)
    values = np.empty(starts[-1])
    free = starts[:-1].copy()
    for column, code in zip(columns, codes, strict=True):
        own = one_each if column.starts is None else column.starts
        places = np.repeat(free - own[:-1], np.diff(own)) + np.arange(own[-1])
        all_codes[places] = code
        values[places] = column.values
        free += np.diff(own)
    return starts, all_codes, values
