"""Whatever `progressive` is given as data, as checked chunks of rows."""

from __future__ import annotations

import copy
import itertools
import os
from collections.abc import Generator, Hashable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np

from ocmo.base.labels import Sides
from ocmo.base.rows.batches import Batch, Events
from ocmo.base.rows.frames import as_batch
from ocmo.common.checks import as_vector, check_weight, check_weights, is_missing
from ocmo.evaluate.timetable import Timetable, Timing
from ocmo.io.options import UNLABELLED, task_options
from ocmo.io.readers import FileStream

if TYPE_CHECKING:
    from ocmo.io.source import Source

_EVENTS_PER_CHUNK = 256
_ROWS_PER_CHUNK = 2**16
_FORMS = "(x, y) pairs, a tuple (X, y), chunks (X, y), or a data frame with target="
_NO_LABELS = "the data has no labels: give the reader a target"


class Chunk(NamedTuple):
    """`y` has the labels of the rows that are not blank. `aside` has the columns that are no features."""

    X: Batch
    y: Any
    w: np.ndarray
    is_blank: np.ndarray
    timing: Timing | None
    aside: Mapping[Hashable, np.ndarray]

    def cut(self, starts: Iterable[int]) -> Iterator[Chunk]:
        labelled = np.append(0, np.cumsum(~self.is_blank))
        for start, stop in itertools.pairwise([*starts, len(self.w)]):
            span = slice(start, stop)
            parts: list[Any] = [part if part is None else part[span] for part in self.timing or ()]
            timing = Timing(*parts) if parts else None
            own = slice(labelled[start], labelled[stop])
            y = Sides(self.y.positive[own]) if isinstance(self.y, Sides) else self.y[own]
            aside = {name: cells[span] for name, cells in self.aside.items()}
            yield Chunk(self.X.rows(start, stop), y, self.w[span], self.is_blank[span], timing, aside)


Chunks = Generator[Chunk, None, None]


def as_chunks(
    data: Any, target: Hashable | None, timetable: Timetable, dates: bool, labels: Any = None
) -> tuple[Chunks, int | None]:
    """The chunks, and how many events they hold if that is known. `dates` keeps those of a file.

    `labels` are the `Classes` of a model that has many.
    """
    if isinstance(data, str | bytes | os.PathLike):
        raise TypeError("to evaluate on a file, pass ocmo.io.read_batches(path, target) as the data")
    frame = nw.from_native(data, pass_through=True)
    if isinstance(frame, nw.DataFrame | nw.LazyFrame):
        data = _split_off(frame.collect() if isinstance(frame, nw.LazyFrame) else frame, target)
    elif target is not None:
        raise ValueError("target= names a column, so the data must be one data frame")
    if isinstance(data, FileStream) and (timetable.columns or dates or labels) and not data.is_started:
        timetable.times.format = timetable.times.format or data.time_format
        return of_file(data.source(**file_options(timetable, dates, labels)), timetable, as_frames=True), None
    if isinstance(data, tuple) and len(data) in (2, 3) and _is_table(data[0]):
        return _of_table(timetable, labels, *data), data[0].shape[0]
    if not isinstance(data, Iterable) or _is_table(data):
        raise TypeError(f"the data must be {_FORMS}; got {type(data).__name__}")
    if isinstance(data, list) and data and not _is_table(_parts(data[0])[0]):
        return _of_iterable(data, timetable, labels), len(data)
    return _of_iterable(data, timetable, labels), getattr(data, "n_samples", None)


def file_options(timetable: Timetable, dates: bool, labels: Any = None) -> dict[str, Any]:
    """What `of_file` needs of its `Source`."""
    options: dict[str, Any] = {"keep": timetable.columns, "blank_labels": timetable.allows_blank_labels}
    options |= {"time_format": timetable.times.format} if timetable.times.format else {}
    return options | ({"dates": True} if dates else {}) | (task_options(labels) if labels else {})


def of_file(source: Source, timetable: Timetable, as_frames: bool = False) -> Chunks:
    """With `as_frames`, a model's own `Reader` gets to see the columns."""
    for X, y, w, kept in source.pieces() if as_frames else source:
        if y is None:
            raise ValueError(_NO_LABELS)
        is_blank = kept.get(UNLABELLED, np.zeros(len(w), bool))
        cells = {name: kept[str(name)] for name in timetable.columns}
        given = Sides(y[~is_blank]) if y.dtype == bool else y[~is_blank]
        yield Chunk(as_batch(X), given, w, is_blank, timetable.timing(cells, is_blank), cells)


def _split_off(frame: nw.DataFrame[Any], target: Any) -> tuple[Any, Any]:
    if isinstance(target, list) and set(target) <= set(frame.columns):  # A column for each label.
        return frame.drop(target).to_native(), frame.select(nw.col(*target)).to_native()
    if target not in frame.columns:
        raise ValueError(f"target= must name the label column, one of {frame.columns}; got {target!r}")
    return frame.drop([target]).to_native(), frame.get_column(target).to_numpy()


def _is_table(X: Any) -> bool:
    return len(getattr(X, "shape", ())) == 2


def _parts(item: Any) -> Any:
    if not (isinstance(item, tuple | list) and len(item) in (2, 3)):
        raise TypeError(f"the data must be {_FORMS}; got an item of type {type(item).__name__}")
    return item


def _of_table(timetable: Timetable, labels: Any, X: Any, y: Any, w: Any = None) -> Chunks:
    cells = {}
    if timetable.columns:
        frame = nw.from_native(X, pass_through=True)
        names = frame.columns if isinstance(frame, nw.DataFrame) else []
        if absent := [name for name in timetable.columns if name not in names]:
            raise ValueError(f"there is no column {absent[0]!r}; the data has {names or 'no names'}")
        cells = {name: frame.get_column(name).to_numpy() for name in timetable.columns}
        X = frame.drop(list(cells)).to_native()
    batch = as_batch(X)
    if y is None:
        raise ValueError(_NO_LABELS)
    if labels and not labels.exclusive and len(getattr(y, "shape", (0, 0))) == 2:
        y = labels.as_vector(y)
    y = as_vector("y", y, len(batch))
    w = check_weights(w, len(batch))
    for start in range(0, len(y), _ROWS_PER_CHUNK):
        span = slice(start, min(start + _ROWS_PER_CHUNK, len(y)))
        rows = batch if len(y) <= _ROWS_PER_CHUNK else batch.rows(span.start, span.stop)
        yield _chunk(
            timetable, rows, y[span], w[span], {name: column[span] for name, column in cells.items()}
        )


def _chunk(
    timetable: Timetable, X: Batch, y: np.ndarray, w: np.ndarray, cells: Mapping[Hashable, Any]
) -> Chunk:
    is_blank = np.zeros(len(y), bool)
    if timetable.allows_blank_labels and y.dtype.kind in "fO":
        is_blank[:] = list(map(is_missing, y.tolist()))
        y = y[~is_blank]
    return Chunk(X, y, w, is_blank, timetable.timing(cells, is_blank), cells)


def _of_iterable(data: Iterable[Any], timetable: Timetable, labels: Any) -> Chunks:
    items = iter(data)
    for first in items:
        if _is_table(_parts(first)[0]):
            yield from _of_table(timetable, labels, *first)
        else:
            yield _of_events(
                itertools.chain([first], itertools.islice(items, _EVENTS_PER_CHUNK - 1)), timetable
            )


def _of_events(items: Iterable[Any], timetable: Timetable) -> Chunk:
    events = []
    extras = []
    labels = []
    weights = []
    for item in items:
        x, y, *rest = _parts(item)
        kwargs = dict(*rest) if not rest or isinstance(rest[0], Mapping) else {"w": rest[0]}
        weights.append(check_weight(kwargs.pop("w")) if "w" in kwargs else 1.0)
        events.append(copy.copy(x))  # A generator may fill one dict again and again.
        extras.append(kwargs)
        labels.append(y)
    cells = {name: np.fromiter((x.pop(name, None) for x in events), object) for name in timetable.columns}
    return _chunk(
        timetable, Events(events, extras), np.fromiter(labels, dtype=object), np.array(weights), cells
    )
