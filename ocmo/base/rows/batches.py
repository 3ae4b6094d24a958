"""Many events at once: arrays, sparse matrices and frames, checked in full before any is learned."""

from __future__ import annotations

import sys
from collections.abc import Hashable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ocmo._kernels import kernel, read_only
from ocmo._kernels.events import MAX_VALUE
from ocmo.base.rows.values import out_of_range

_KERNEL_DTYPES = (np.float64, np.float32, np.int32, np.int64)
# Past so many entries a copy costs more than compiling a kernel for the array's own type.
_MOST_CONVERTED = 2**24
_ROWS_PER_BLOCK = 64
_WORTH_TWO_THREADS = 2**22


def _as_usual(array: np.ndarray, dtype: type) -> np.ndarray:
    """In the type and the layout that kernels are compiled for ahead, unless it is too large to copy."""
    return read_only(np.ascontiguousarray(array, dtype) if array.size <= _MOST_CONVERTED else array)


def _usual_indices(starts: np.ndarray, columns: np.ndarray, width: int) -> tuple[np.ndarray, np.ndarray]:
    if width <= 2**31:
        columns = _as_usual(columns, np.int32)
    if starts[-1] < 2**31:
        starts = np.ascontiguousarray(starts, columns.dtype)
    return read_only(starts), read_only(columns)


class Batch:
    """Checked rows, and the way back to the caller's kind of container."""

    # Its features are numbered columns, and it holds nothing but numbers.
    is_numbered = False

    def __len__(self) -> int:
        raise NotImplementedError

    def events(self) -> Iterator[dict[Any, Any]]:
        """The rows as river dicts."""
        raise NotImplementedError

    def column(self, key: Hashable) -> np.ndarray:
        """One feature of every row. Raises KeyError if there is no such column."""
        raise NotImplementedError

    def rows(self, start: int, stop: int) -> Batch:
        """The rows from `start` to before `stop`, both within the batch, without a copy."""
        raise NotImplementedError

    def take(self, rows: np.ndarray) -> Batch:
        """A copy of the rows at these positions."""
        raise NotImplementedError

    def like_input(self, values: np.ndarray, name: str) -> Any:
        return values

    def table_like_input(self, values: np.ndarray, names: Sequence[Any]) -> Any:
        return values


@dataclass
class Events(Batch):
    """Events that go one at a time, each with any extra arguments that river passes beside it."""

    items: list[Any]
    kwargs: Sequence[Mapping[str, Any]] | None = None

    def __len__(self) -> int:
        return len(self.items)

    def events(self) -> Iterator[Any]:
        return iter(self.items)

    def extras(self, row: int) -> Mapping[str, Any]:
        return self.kwargs[row] if self.kwargs else {}

    def rows(self, start: int, stop: int) -> Events:
        return self.take(np.arange(start, stop))

    def take(self, rows: np.ndarray) -> Events:
        return Events([self.items[row] for row in rows], self.kwargs and [self.kwargs[row] for row in rows])


@dataclass
class Dense(Batch):
    """`given` is the caller's array, and `values` the same for kernels."""

    is_numbered = True
    given: np.ndarray

    @cached_property
    def values(self) -> np.ndarray:
        return _as_usual(self.given, np.float64)

    def __len__(self) -> int:
        return len(self.given)

    def events(self) -> Iterator[dict[Any, Any]]:
        return (dict(enumerate(row.tolist())) for row in self.given)

    def column(self, key: Hashable) -> np.ndarray:
        if not (isinstance(key, int) and 0 <= key < self.given.shape[1]):
            raise KeyError(key)
        return self.given[:, key]

    def rows(self, start: int, stop: int) -> Dense:
        return Dense(self.given[start:stop])

    def take(self, rows: np.ndarray) -> Dense:
        return Dense(read_only(self.given[rows]))


@dataclass
class Sparse(Batch):
    """Row `i` holds the entries from `starts[i]` to `starts[i + 1]`. No column reaches `width`.

    `given` are the caller's values, and `values` the same for kernels.
    """

    is_numbered = True
    starts: np.ndarray
    columns: np.ndarray
    given: np.ndarray
    width: int

    @cached_property
    def values(self) -> np.ndarray:
        return _as_usual(self.given, np.float64)

    @classmethod
    def of(cls, starts: np.ndarray, columns: np.ndarray, values: np.ndarray) -> Sparse:
        """From arrays that are known to be sound."""
        width = int(columns.max(initial=-1)) + 1
        return cls(*_usual_indices(starts, columns, width), read_only(values), width)

    @classmethod
    def joined(cls, parts: Sequence[Sparse]) -> Sparse:
        return cls.of(
            np.cumsum(np.concatenate([[0], *(np.diff(part.starts) for part in parts)])),
            np.concatenate([part.columns for part in parts]),
            np.concatenate([part.given for part in parts]),
        )

    def __len__(self) -> int:
        return len(self.starts) - 1

    def events(self) -> Iterator[dict[Any, Any]]:
        for start, stop in zip(self.starts[:-1], self.starts[1:], strict=True):
            yield dict(zip(self.columns[start:stop].tolist(), self.given[start:stop].tolist(), strict=True))

    def column(self, key: Hashable) -> np.ndarray:
        if not isinstance(key, int):
            raise KeyError(key)
        entries = np.flatnonzero(self.columns == key)
        column = np.full(len(self), np.nan)
        column[np.searchsorted(self.starts, entries, side="right") - 1] = self.given[entries]
        return column

    def rows(self, start: int, stop: int) -> Sparse:
        # Parts keep the width of the whole, so that a table is widened once for them all.
        starts = self.starts[start : stop + 1]
        entries = slice(starts[0], starts[-1])
        return Sparse(read_only(starts - starts[0]), self.columns[entries], self.given[entries], self.width)

    def take(self, rows: np.ndarray) -> Sparse:
        lengths = np.diff(self.starts)[rows]
        starts = np.append(0, np.cumsum(lengths))
        entries = np.arange(starts[-1]) + np.repeat(self.starts[rows] - starts[:-1], lengths)
        return Sparse.of(starts, self.columns[entries], self.given[entries])

    def as_csr(self, width: int) -> Any:
        """A scipy array for a caller who may change it, so the batch must not be used again."""
        from scipy.sparse import csr_array

        arrays = [array.view() for array in (self.given, self.columns, self.starts)]
        for array in arrays:
            array.flags.writeable = True
        return csr_array(tuple(arrays), shape=(len(self), width))


@kernel
def _count_out_of_range(values: np.ndarray) -> int:
    count = 0
    for position in range(len(values)):
        count += abs(values[position]) > MAX_VALUE
    return count


@kernel
def _survey_columns(starts: np.ndarray, columns: np.ndarray) -> tuple[int, int, bool]:
    """The lowest and highest column, and whether columns rise within every row."""
    if len(columns) == 0:
        return 0, -1, True
    lowest = highest = columns[0]
    falls = 0
    # In blocks, so that the second loop finds its entries in the cache.
    for first_row in range(0, len(starts) - 1, _ROWS_PER_BLOCK):
        bounds = starts[first_row : first_row + _ROWS_PER_BLOCK + 1]
        block = columns[max(bounds[0] - 1, 0) : bounds[-1]]
        for position in range(len(block) - 1):
            column = block[position + 1]
            lowest = min(lowest, column)
            highest = max(highest, column)
            falls += column <= block[position]
        for row in range(len(bounds) - 1):
            start = bounds[row]
            if 0 < start < len(columns) and start < bounds[row + 1]:
                falls -= columns[start] <= columns[start - 1]
    return lowest, highest, falls == 0


def _has_out_of_range(values: np.ndarray) -> bool:
    if len(values) < _WORTH_TWO_THREADS:
        return _count_out_of_range(values) > 0
    with ThreadPoolExecutor(2) as threads:  # One core cannot draw all that the memory gives.
        return any(threads.map(_count_out_of_range, np.array_split(values, 2)))


def first_out_of_range(values: np.ndarray) -> tuple[int, ...] | None:
    """The position of the first value that is infinite or too large."""
    if values.dtype.kind != "f":
        return None
    pieces = [values] if values.flags.forc or values.ndim == 1 else values
    if not any(_has_out_of_range(read_only(piece.ravel(order="K"))) for piece in pieces):
        return None
    return tuple(np.argwhere(np.abs(values) > np.float64(MAX_VALUE))[0].tolist())


def _numbers(values: np.ndarray) -> np.ndarray:
    if values.dtype.kind not in "biuf":
        raise TypeError(f"X must hold numbers, got dtype {values.dtype}; pass a data frame for strings")
    if values.dtype in _KERNEL_DTYPES and values.flags.aligned:
        return read_only(values)
    return read_only(values.astype(np.float64))


def _dense(X: Any) -> Dense:
    values = np.ma.filled(X.astype(np.float64), np.nan) if isinstance(X, np.ma.MaskedArray) else np.asarray(X)
    if values.ndim != 2:
        raise ValueError(
            f"X must be a two-dimensional array, a sparse matrix or a data frame, got "
            f"{type(X).__name__} of shape {values.shape}"
        )
    values = _numbers(values)
    if fault := first_out_of_range(values):
        raise out_of_range(fault[1], values[fault], fault[0])
    return Dense(values)


def _sparse(X: Any) -> Sparse:
    if X.ndim != 2:
        raise ValueError(f"X must be two-dimensional, got shape {X.shape}")
    matrix = X.tocsr()
    starts = matrix.indptr
    stored = min(len(matrix.indices), len(matrix.data))
    if (
        len(starts) != matrix.shape[0] + 1
        or starts[0] != 0
        or starts[-1] > stored
        or (starts[1:] < starts[:-1]).any()
    ):
        raise ValueError("the sparse matrix is damaged: its row pointers do not fit its entries")
    starts, columns = read_only(starts), read_only(matrix.indices[: starts[-1]])
    lowest, highest, rising = _survey_columns(starts, columns)
    if lowest < 0 or highest >= matrix.shape[1]:
        stray = lowest if lowest < 0 else highest
        raise ValueError(
            f"the sparse matrix is damaged: it has {matrix.shape[1]} columns and an index {stray}"
        )
    if not rising:
        # scipy defines a repeated index as a sum.
        matrix = type(matrix)((matrix.data, matrix.indices, matrix.indptr), shape=matrix.shape, copy=True)
        matrix.sum_duplicates()
        starts = read_only(matrix.indptr)
        columns = read_only(matrix.indices)
    values = _numbers(matrix.data[: len(columns)])
    if fault := first_out_of_range(values):
        row = int(np.searchsorted(starts, fault[0], side="right")) - 1
        raise out_of_range(int(columns[fault]), values[fault], row)
    return Sparse(*_usual_indices(starts, columns, highest + 1), values, highest + 1)


def array_batch(X: Any) -> Dense | Sparse:
    sparse = sys.modules.get("scipy.sparse")
    return _sparse(X) if sparse and sparse.issparse(X) else _dense(X)
