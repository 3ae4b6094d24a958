"""Data frames of any library that narwhals knows."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from ocmo._kernels import read_only
from ocmo.base.rows.batches import Batch, Dense, Events, Sparse, array_batch, first_out_of_range
from ocmo.base.rows.keyed import Column, Keyed
from ocmo.base.rows.values import DATED, entry_of, out_of_range

_WORDS = nw.List(nw.String)


class Frame(Batch):
    """A string is a category, and a list of strings is a bag of words."""

    def __init__(
        self,
        frame: nw.DataFrame[Any],
        numbers: dict[Hashable, np.ndarray] | None = None,
        cells: dict[Hashable, Any] | None = None,
    ) -> None:
        self._frame = frame
        self._numbers = _checked_numbers(frame) if numbers is None else numbers
        self._cells = cells or {}
        self.names = [name for name in frame.columns if self._cells.get(name, ()) is not None]

    def __len__(self) -> int:
        return len(self._frame)

    def events(self) -> Iterator[dict[Any, Any]]:
        if self._cells or any(self._frame.schema[name] == _WORDS for name in self._others()):
            return self.keyed().events()
        return self._frame.iter_rows(named=True)

    def column(self, key: Hashable) -> np.ndarray:
        if key not in self.names:
            raise KeyError(key)
        return self._numbers[key] if key in self._numbers else np.array(self.cells(key), dtype=object)

    def cells(self, name: Any) -> list[Any]:
        return self._cells[name].tolist() if name in self._cells else self._frame.get_column(name).to_list()

    def as_pandas(self, names: list[Any]) -> Any:
        """These columns as they came, or None if a reader has changed one."""
        is_whole = self._cells.keys().isdisjoint(names)
        return self._frame.select(nw.col(*names)).to_pandas() if is_whole else None

    def is_numeric(self, name: Hashable) -> bool:
        return name in self._numbers

    def numbered_categories(self) -> list[Hashable]:
        """The columns that pandas calls categories, in no order, and whose values are numbers."""
        if not self._frame.implementation.is_pandas_like():
            return []
        dtypes = {name: self._frame.get_column(name).to_native().dtype for name in self._others()}
        unordered = (name for name, dtype in dtypes.items() if dtype == "category" and not dtype.ordered)
        return [name for name in unordered if dtypes[name].categories.dtype.kind in "iuf"]

    def with_cells(self, cells: dict[Hashable, list[Any] | None]) -> Frame:
        """The same rows with other values in some columns. None drops a column."""
        numbers = {name: values for name, values in self._numbers.items() if name not in cells}
        arrays = {name: None if c is None else np.fromiter(c, object, len(c)) for name, c in cells.items()}
        return Frame(self._frame, numbers, self._cells | arrays)

    def keyed(self) -> Keyed:
        return Keyed.of([self._features_of(name) for name in self.names], len(self))

    def rows(self, start: int, stop: int) -> Frame:
        return self.take(slice(start, stop))

    def take(self, rows: Any) -> Frame:
        numbers, cells = (
            {name: None if values is None else values[rows] for name, values in columns.items()}
            for columns in (self._numbers, self._cells)
        )
        return Frame(self._frame[rows], numbers, cells)  # type: ignore[arg-type]

    def _others(self) -> list[Any]:
        return [name for name in self.names if name not in self._numbers and name not in self._cells]

    def _features_of(self, name: Any) -> Column:
        if name in self._numbers:
            return Column([(name, None)], self._numbers[name])
        series = self._frame.get_column(name)
        if name not in self._cells and series.dtype == nw.Datetime:
            microseconds = series.dt.timestamp("us").cast(nw.Float64).to_numpy()
            return Column([(name, DATED)], np.asarray(microseconds, np.float64) / 1e6)
        # pandas may hide anything in a column of objects, and numbers in a categorical one.
        is_plain = not self._frame.implementation.is_pandas_like() or series.to_native().dtype == "str"
        is_arrow = name not in self._cells and (
            series.dtype == _WORDS or (is_plain and series.dtype == nw.String)
        )
        cells = [] if is_arrow else self.cells(name)
        if not (is_arrow or (name in self._cells and cells and type(cells[0]) is list)):
            return _mixed_column(name, cells)
        from ocmo.base.rows.arrow import as_column

        return as_column(name, series.to_arrow() if is_arrow else cells)

    def like_input(self, values: np.ndarray, name: str) -> Any:
        if self._frame.implementation.is_pandas_like():
            return nw.get_native_namespace(self._frame).Series(values, index=self._index, name=name)
        cells = (
            [None if value is None else str(value) for value in values] if values.dtype == object else values
        )
        return nw.new_series(name, cells, backend=self._frame.implementation).to_native()

    def table_like_input(self, values: np.ndarray, names: Sequence[Any]) -> Any:
        if self._frame.implementation.is_pandas_like():
            return nw.get_native_namespace(self._frame).DataFrame(
                values, columns=list(names), index=self._index
            )
        columns = dict(zip(map(str, names), values.T, strict=True))
        return nw.from_dict(columns, backend=self._frame.implementation).to_native()

    @property
    def _index(self) -> Any:
        return nw.maybe_get_index(self._frame)


def _checked_numbers(frame: nw.DataFrame[Any]) -> dict[Hashable, np.ndarray]:
    numbers: dict[Hashable, np.ndarray] = {}
    for series in frame.iter_columns():
        if series.dtype.is_numeric() or series.dtype == nw.Boolean:
            values = np.asarray(series.cast(nw.Float64).to_numpy(), dtype=np.float64)
            if fault := first_out_of_range(values):
                raise out_of_range(series.name, values[fault], fault[0])
            numbers[series.name] = values
    return numbers


def _mixed_column(name: Hashable, cells: list[Any]) -> Column:
    values = [1.0] * len(cells)
    codes = [0] * len(cells)
    code_of: dict[str | None, int] = {None: 0}
    for row, cell in enumerate(cells):
        category = cell
        if type(cell) is not str:
            category, values[row] = entry_of(name, cell, row)
        codes[row] = code_of.setdefault(category, len(code_of))
    return Column([(name, category) for category in code_of], np.array(values), np.array(codes, np.intp))


def joined(parts: Sequence[Batch]) -> Batch:
    """The rows of several batches, end to end."""
    batches: list[Any] = [part.keyed() if isinstance(part, Frame) else part for part in parts]
    kinds: set[Any] = set(map(type, batches))
    if len(batches) == 1:
        return batches[0]
    if kinds == {Dense} and len({batch.values.shape[1] for batch in batches}) == 1:
        return Dense(read_only(np.concatenate([batch.values for batch in batches])))
    if kinds in ({Sparse}, {Keyed}):
        return kinds.pop().joined(batches)
    events = [x for batch in batches for x in batch.events()]
    if Events not in kinds:
        return Keyed.of_events(events)
    extras = [
        batch.extras(row) if type(batch) is Events else {} for batch in batches for row in range(len(batch))
    ]
    return Events(events, extras)


def as_batch(X: Any) -> Batch:
    """Check `X`, whichever container it is."""
    if isinstance(X, Batch):
        return X
    if not isinstance(X, np.ndarray):
        frame = nw.from_native(X, pass_through=True)
        if isinstance(frame, nw.LazyFrame):
            frame = frame.collect()
        if isinstance(frame, nw.DataFrame):
            return Frame(frame)
    return array_batch(X)
