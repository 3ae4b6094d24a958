"""Whatever `progressive` is given as data, as checked chunks of rows."""

from __future__ import annotations

import copy
import itertools
import os
from collections.abc import Generator, Hashable, Iterable, Mapping
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np

from ocmo.base.rows.batches import Batch, Events
from ocmo.base.rows.frames import as_batch
from ocmo.common.checks import as_vector, check_weight, check_weights

_EVENTS_PER_CHUNK = 256
_ROWS_PER_CHUNK = 2**16
_FORMS = "(x, y) pairs, a tuple (X, y), chunks (X, y), or a data frame with target="


class Chunk(NamedTuple):
    X: Batch
    y: Any
    w: np.ndarray

    def rows(self, start: int, stop: int) -> Chunk:
        whole = stop - start == len(self.y)
        return self if whole else Chunk(self.X.rows(start, stop), self.y[start:stop], self.w[start:stop])


def checked_chunk(X: Any, y: Any, w: Any = None) -> Chunk:
    batch = as_batch(X)
    if y is None:
        raise ValueError("the data has no labels: give the reader a target")
    return Chunk(batch, as_vector("y", y, len(batch)), check_weights(w, len(batch)))


def as_chunks(data: Any, target: Hashable | None) -> tuple[Generator[Chunk, None, None], int | None]:
    """The chunks, and how many events they hold if that is known."""
    if isinstance(data, str | bytes | os.PathLike):
        raise TypeError("to evaluate on a file, pass ocmo.io.read_batches(path, target) as the data")
    frame = nw.from_native(data, pass_through=True)
    if isinstance(frame, nw.DataFrame | nw.LazyFrame):
        data = _split_off(frame.collect() if isinstance(frame, nw.LazyFrame) else frame, target)
    elif target is not None:
        raise ValueError("target= names a column, so the data must be one data frame")
    if isinstance(data, tuple) and len(data) in (2, 3) and _is_table(data[0]):
        whole = checked_chunk(*data)
        count = len(whole.y)
        spans = ((start, min(start + _ROWS_PER_CHUNK, count)) for start in range(0, count, _ROWS_PER_CHUNK))
        return (whole.rows(*span) for span in spans), count
    if not isinstance(data, Iterable) or _is_table(data):
        raise TypeError(f"the data must be {_FORMS}; got {type(data).__name__}")
    if isinstance(data, list) and data and not _is_table(_parts(data[0])[0]):
        return _from_iterable(data), len(data)
    return _from_iterable(data), getattr(data, "n_samples", None)


def _split_off(frame: nw.DataFrame[Any], target: Any) -> tuple[Any, np.ndarray]:
    if target not in frame.columns:
        raise ValueError(f"target= must name the label column, one of {frame.columns}; got {target!r}")
    return frame.drop([target]).to_native(), frame.get_column(target).to_numpy()


def _is_table(X: Any) -> bool:
    return isinstance(X, Batch) or len(getattr(X, "shape", ())) == 2


def _parts(item: Any) -> Any:
    if not (isinstance(item, tuple | list) and len(item) in (2, 3)):
        raise TypeError(f"the data must be {_FORMS}; got an item of type {type(item).__name__}")
    return item


def _from_iterable(data: Iterable[Any]) -> Generator[Chunk, None, None]:
    items = iter(data)
    for first in items:
        if _is_table(_parts(first)[0]):
            yield checked_chunk(*first)
        else:
            yield _gathered(itertools.chain([first], itertools.islice(items, _EVENTS_PER_CHUNK - 1)))


def _gathered(items: Iterable[Any]) -> Chunk:
    events, extras, labels, weights = [], [], [], []
    for item in items:
        x, y, *rest = _parts(item)
        kwargs = dict(*rest) if not rest or isinstance(rest[0], Mapping) else {"w": rest[0]}
        weights.append(check_weight(kwargs.pop("w")) if "w" in kwargs else 1.0)
        events.append(copy.copy(x))  # A generator may fill one dict again and again.
        extras.append(kwargs)
        labels.append(y)
    return Chunk(Events(events, extras), np.fromiter(labels, dtype=object), np.array(weights))
