"""From what a model tells, `columns=` and `sample=` to the layout of its input."""

from __future__ import annotations

import warnings
from collections.abc import Collection, Sequence
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from ocmo.base.rows.batches import Batch, Dense, Sparse
from ocmo.base.rows.frames import Frame
from ocmo.common.checks import Allowed
from ocmo.cpe.fitted._adapter import Adapter, Function
from ocmo.cpe.fitted._columns import Category, Column, Encoded, LikelyCategory, Number, Typed, UnnamedCategory
from ocmo.cpe.fitted._layouts import (
    NO_NAMES,
    ArrayLayout,
    ArrayOrSparseLayout,
    DictLayout,
    FrameLayout,
    Layout,
    SparseLayout,
    TextLayout,
    underscored,
)


def _without_rows(sample: Any) -> Any:
    if nw.dependencies.is_into_dataframe(sample):
        return nw.from_native(sample).to_pandas().iloc[:0].reset_index(drop=True).copy()
    return (sample.tocsr() if _is_sparse(sample) else sample)[:0].copy()


def _is_sparse(sample: Any) -> bool:
    return hasattr(sample, "tocsr")


SAMPLE: Allowed[Any] = Allowed(
    "a data frame, a two-dimensional array or a sparse matrix",
    lambda sample: len(getattr(sample, "shape", ())) == 2,
    _without_rows,
)


class Inputs:
    """Finds the layout once. Where the model does not know even its width, each call brings its own.

    Attributes
    ----------
    conflict
        Why `columns` or `sample` cannot be the model's, if so.
    """

    def __init__(self, adapter: Adapter, columns: list[Any] | None, sample: Any) -> None:
        self._adapter = adapter
        self._sample = sample
        self._frame = sample if hasattr(sample, "columns") else None
        self.conflict: str | None = None
        self.layout: Layout | None = None
        try:
            self.layout = self._found(columns or None)
        except _Conflict as conflict:
            self.conflict = str(conflict)

    def _found(self, columns: list[Any] | None) -> Layout | None:
        adapter = self._adapter
        form = adapter.form([])
        if form is DictLayout:
            keys = adapter.names or []
            return DictLayout(keys, adapter.columns(keys, None), may_be_sparse=True)
        if form is TextLayout:
            if columns is None or len(columns) != 1:
                raise _Conflict("the model reads one text: name its feature, as in columns=['note']")
            return TextLayout(columns, [Encoded(())])
        names = self._names()
        if columns is not None:
            return self._laid_out(_matched(columns, names, self._width(names)), names or columns)
        if names is not None:
            return self._laid_out(names, names)
        width = self._width(None)
        return None if width is None else self._laid_out(range(width), range(width))

    def _names(self) -> list[Any] | None:
        """The model's own, as the sample spells them."""
        own = self._adapter.names
        if self._frame is None:
            return own
        given = list(self._frame.columns)
        spelt = {underscored(name): name for name in given} | {name: name for name in given}
        if absent := [name for name in own or () if name not in spelt]:
            raise _Conflict(f"the sample has no column {absent[0]!r}, which the model was fitted on")
        return given if own is None else [spelt[name] for name in own]

    def _width(self, names: list[Any] | None) -> int | None:
        own = self._adapter.width
        given = len(names) if names else None if self._sample is None else self._sample.shape[1]
        if own and given and own != given:
            raise _Conflict(f"the model was fitted on {own} columns, and the sample has {given}")
        return own or given

    def _laid_out(self, keys: Sequence[Any], names: Sequence[Any]) -> Layout:
        adapter = self._adapter
        self._width(list(names) if self._frame is not None else None)
        frame = None if self._frame is None else self._frame[list(names)]
        columns = adapter.columns(names, frame)
        if frame is not None:
            columns = list(map(_as_in_sample, names, columns, frame.dtypes))
        form = adapter.form(columns)
        if _is_sparse(self._sample):
            return SparseLayout(keys, columns, may_be_sparse=True)
        if self._sample is not None:
            # A model without a width starts with a step of the user's, which got the sample's form.
            own_form = ArrayLayout if frame is None else FrameLayout
            return (form if adapter.width else own_form)(keys, columns, names)
        is_numbered = isinstance(keys, range)
        if is_numbered and adapter.leaves_out_zeros:
            form = ArrayOrSparseLayout
        return form(keys, columns, names, may_be_sparse=is_numbered, takes_sparse=adapter.takes_sparse)

    def for_keys(self, keys: Collection[Any]) -> Layout:
        """The layout for events that have these keys."""
        if self.conflict:
            raise ValueError(f"Fitted: {self.conflict}")
        if self.layout is not None:
            return self.layout
        if all(isinstance(key, int | np.integer) for key in keys):
            numbers = range(1 + max(keys, default=0))
            return self._laid_out(numbers, numbers)
        if isinstance(self._adapter, Function):
            return self._laid_out(list(keys), list(keys))
        raise ValueError(NO_NAMES)

    def for_batch(self, batch: Batch) -> Layout:
        if isinstance(batch, Dense | Sparse):
            return self.for_keys([batch.given.shape[1] - 1 if isinstance(batch, Dense) else batch.width - 1])
        if not isinstance(batch, Frame):
            return self.layout or self.for_keys(dict.fromkeys(key for x in batch.events() for key in x))
        if self._goes_by_position(batch.names):
            warnings.warn(
                "the model does not know the names of its features, so it gets the frame's columns in their "
                "order: give the names with columns=",
                stacklevel=2,
            )
            return self._laid_out(batch.names, batch.names)
        return self.for_keys(batch.names)

    def _goes_by_position(self, names: list[Any]) -> bool:
        """As a bare booster that was trained on an array takes a frame itself."""
        if hasattr(self._adapter.model, "n_features_in_"):
            return False
        if self.conflict or isinstance(self._adapter, Function) or not all(type(n) is str for n in names):
            return False
        return self.layout is None or self.layout.keys == range(len(names))


class _Conflict(ValueError):
    pass


def _matched(columns: list[Any], names: list[Any] | None, width: int | None) -> list[Any]:
    """The events' key for each column. They rename the model's, unless they are the same names."""
    if len(set(columns)) < len(columns):
        raise _Conflict("columns= has a name twice")
    if width is not None and len(columns) != width:
        raise _Conflict(f"the model was fitted on {width} columns, and columns= names {len(columns)}")
    own = {underscored(name): place for place, name in enumerate(names or ())}
    places = [own.get(underscored(key)) for key in columns]
    if None not in places:
        return [key for _, key in sorted(zip(places, columns, strict=True))]
    for given, (place, key) in enumerate(zip(places, columns, strict=True)):
        if place not in (None, given):
            raise _Conflict(f"columns= has {key!r} in place {given}, and the model has it in place {place}")
    return columns


def _as_in_sample(name: Any, column: Column, dtype: Any) -> Column:
    """The sample says what the model does not."""
    is_category = dtype == "category"
    count = len(dtype.categories) if is_category else 0
    if isinstance(column, UnnamedCategory) and column.count not in (None, count):
        raise _Conflict(f"the sample's column {name!r} must have the {column.count} categories of training")
    if type(column) not in (Column, LikelyCategory, UnnamedCategory, Number):
        return column
    if type(column) is Number and dtype.kind not in "biuf":
        return column
    return Category(dtype.categories, ordered=dtype.ordered) if is_category else Typed(dtype)
