"""Events and batches, in the form that a model was trained on."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ocmo.base.rows.batches import Batch, Dense, Sparse
from ocmo.base.rows.frames import Frame
from ocmo.common.checks import is_missing
from ocmo.cpe.fitted._columns import Category, Column, Encoded, LikelyCategory, Number, UnnamedCategory
from ocmo.features.watch import KEY_FEATURE

Event = Mapping[Any, Any]

NO_NAMES = (
    "the model does not know the names of its features: give them in order with columns=, or pass a frame "
    "that has them as sample="
)


def underscored(key: Hashable) -> str:
    """A name as LightGBM keeps it."""
    return str(key).replace(" ", "_")


def _csr(*arguments: Any) -> Any:
    from scipy.sparse import csr_matrix  # The boosters do not take scipy's newer `csr_array`.

    return csr_matrix(*arguments)


class Layout:
    """A model's columns. Each subclass puts them in one kind of table.

    Attributes
    ----------
    keys
        What the events call each column.
    names
        What the model calls it.
    may_be_sparse
        Events leave out their zeros, so nothing is amiss if a column does not come.
    takes_sparse
        A sparse matrix goes to the model as it is, and is not made dense.
    """

    def __init__(
        self,
        keys: Sequence[Any],
        columns: Sequence[Column],
        names: Sequence[Any] | None = None,
        *,
        may_be_sparse: bool = False,
        takes_sparse: bool = False,
    ) -> None:
        self.keys = keys
        self.columns = columns
        self.names = keys if names is None else names
        self.may_be_sparse = may_be_sparse
        self.takes_sparse = takes_sparse

    @functools.cached_property
    def _places(self) -> dict[Hashable, int]:
        return {key: place for place, key in enumerate(self.keys)}

    @functools.cached_property
    def needed(self) -> list[int]:
        """The places of the columns that every event should have."""
        if self.may_be_sparse:
            return []
        return [place for place, column in enumerate(self.columns) if column.is_needed]

    def find(self, given: Iterable[Any]) -> dict[int, Any]:
        """For each column that is among these keys, its place and its key there."""
        places = self._places
        found = {}
        for key in given:
            if (place := places.get(key)) is not None:
                found[place] = key
            elif (place := places.get(underscored(key))) is not None:
                found.setdefault(place, key)
        return found

    def lacking(self, x: Event) -> list[Hashable]:
        """The needed columns that have no value in this event."""
        found = self.find(x)
        return [
            self.keys[place] for place in self.needed if place not in found or is_missing(x[found[place]])
        ]

    def of_events(self, events: Sequence[Event]) -> Any:
        raise NotImplementedError

    def of_batch(self, batch: Batch) -> Any:
        if isinstance(batch, Dense):
            return self._of_array(batch.given)
        if isinstance(batch, Sparse):
            copy = batch.take(np.arange(len(batch))).as_csr(max(batch.width, len(self.keys)))
            return self._of_matrix(_csr(copy))
        if isinstance(batch, Frame):
            return self._of_frame(batch)
        return self.of_events(list(batch.events()))

    def _of_array(self, values: np.ndarray) -> Any:
        return values

    def _of_matrix(self, matrix: Any) -> Any:
        return matrix if self.takes_sparse else self._of_array(matrix.toarray())

    def _of_frame(self, frame: Frame) -> Any:
        self._find_in_frame(frame)
        return self.of_events(list(frame.events()))

    def _find_in_frame(self, frame: Frame) -> dict[int, Any]:
        found = self.find(frame.names)
        if absent := [self.keys[place] for place in self.needed if place not in found]:
            raise ValueError(f"X has no column {absent[0]!r}, which the model was fitted on")
        self._require_some(frame.names, found)
        return found

    def _rows(self, events: Sequence[Event]) -> list[dict[int, Any]]:
        """Each event's values by their places."""
        rows = [{place: x[key] for place, key in self.find(x).items()} for x in events]
        self._require_some([key for x in events for key in x], [row for row in rows if row])
        return rows

    def _require_some(self, given: Sequence[Any], found: Any) -> None:
        if found or not given:
            return
        if isinstance(self.keys, range) and isinstance(given[0], str):
            raise ValueError(NO_NAMES)
        raise ValueError(
            f"the event has none of the features that the model takes, such as {self.keys[0]!r}: see columns="
        )

    def _refusal(self, place: int, cause: Exception) -> ValueError:
        return ValueError(f"feature {self.keys[place]!r} {cause}")

    @contextlib.contextmanager
    def _reading(self, place: int) -> Iterator[None]:
        try:
            yield
        except ValueError as error:
            raise self._refusal(place, error) from None

    def _cells(self, row: dict[int, Any]) -> list[Any]:
        """The values of one row as an array holds them."""
        cells = []
        try:
            for place, value in row.items():
                cells.append(self.columns[place].in_array(value))
        except ValueError as error:
            raise self._refusal(place, error) from None
        return cells

    def _matrix(self, rows: list[dict[int, Any]]) -> Any:
        values = np.array([cell for row in rows for cell in self._cells(row)], np.float64)
        places = np.array([place for row in rows for place in row], np.int32)
        starts = np.cumsum([0, *map(len, rows)], dtype=np.int32)
        return _csr((values, places, starts), (len(rows), len(self.keys))).sorted_indices()


class ArrayLayout(Layout):
    """What an event lacks is missing."""

    @functools.cached_property
    def _blank(self) -> np.ndarray:
        dtype = np.float64 if all(column.is_numeric for column in self.columns) else object
        return np.array([[column.in_array(None) for column in self.columns]], dtype)

    def of_events(self, events: Sequence[Event]) -> Any:
        return self._of_rows(self._rows(events))

    def _of_rows(self, rows: list[dict[int, Any]]) -> Any:
        table = self._blank.repeat(len(rows), axis=0)
        for line, row in zip(table, rows, strict=True):
            line[list(row)] = self._cells(row)
        return table

    def _of_frame(self, frame: Frame) -> Any:
        table = self._blank.repeat(len(frame), axis=0)
        for place, name in self._find_in_frame(frame).items():
            column = self.columns[place]
            if frame.is_numeric(name) and not isinstance(column, Encoded):
                table[:, place] = frame.column(name)
            else:
                with self._reading(place):
                    table[:, place] = list(map(column.in_array, frame.cells(name)))
        return table


class ArrayOrSparseLayout(ArrayLayout):
    """The model does not say which it was trained on. An event that leaves columns out is a sparse row."""

    def _of_rows(self, rows: list[dict[int, Any]]) -> Any:
        is_whole = all(len(row) == len(self.keys) for row in rows)
        return super()._of_rows(rows) if is_whole else self._matrix(rows)


class SparseLayout(Layout):
    """No zero is stored, which matters because XGBoost takes what is not stored as missing."""

    def of_events(self, events: Sequence[Event]) -> Any:
        return self._of_matrix(self._matrix(self._rows(events)))

    def _require_some(self, given: Sequence[Any], found: Any) -> None:
        if isinstance(self.keys, range):  # With names, an event may well have only new words.
            super()._require_some(given, found)

    def _of_array(self, values: np.ndarray) -> Any:
        return _csr(values)

    def _of_matrix(self, matrix: Any) -> Any:
        matrix.eliminate_zeros()
        return matrix


class FrameLayout(Layout):
    def of_events(self, events: Sequence[Event]) -> Any:
        rows = self._rows(events)
        return self._joined(
            self._converted(place, [row.get(place) for row in rows]) for place in range(len(self.keys))
        )

    def _of_frame(self, frame: Frame) -> Any:
        found = self._find_in_frame(frame)
        return self._joined(self._from_frame(frame, place, found) for place in range(len(self.keys)))

    def _from_frame(self, frame: Frame, place: int, found: dict[int, Any]) -> Any:
        if place not in found:
            return self._converted(place, [None] * len(frame))
        own = frame.as_pandas([found[place]])
        if own is not None and self.columns[place].takes(own.iloc[:, 0]):
            return own.iloc[:, 0].reset_index(drop=True)
        return self._converted(place, frame.cells(found[place]))

    def _of_array(self, values: np.ndarray) -> Any:
        """The columns go by position. A booster takes an array's categories as codes."""
        has_categories = any(
            isinstance(one, Category | LikelyCategory | UnnamedCategory) for one in self.columns
        )
        if has_categories or values.shape[1] != len(self.keys):
            return values
        return self._joined(
            cells if type(column) is Number else self._converted(place, cells.tolist())
            for place, (column, cells) in enumerate(zip(self.columns, values.T, strict=True))
        )

    def _converted(self, place: int, cells: Sequence[Any]) -> Any:
        with self._reading(place):
            return self.columns[place].in_frame(cells)

    def _joined(self, columns: Iterable[Any]) -> Any:
        import pandas as pd

        return pd.DataFrame(dict(zip(self.names, columns, strict=True)))


class DictLayout(Layout):
    """A list of the events themselves, for a pipeline that vectorises them."""

    def of_events(self, events: Sequence[Event]) -> Any:
        # A hasher would take the key that a consumer adds for one more feature.
        return [{key: self._value(key, x[key]) for key in x if key != KEY_FEATURE} for x in events]

    def _value(self, key: Hashable, value: Any) -> Any:
        is_plain = key in self._places and isinstance(value, Hashable)
        return self.columns[self._places[key]].in_dict(value) if is_plain else value

    def of_batch(self, batch: Batch) -> Any:
        return self.of_events(list(batch.events()))


class TextLayout(Layout):
    """A list of strings, from the one column."""

    def of_events(self, events: Sequence[Event]) -> Any:
        texts = (row.get(0) for row in self._rows(events))
        return ["" if is_missing(text) else str(text) for text in texts]
