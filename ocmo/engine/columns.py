"""The features that a rule names, found as a file's columns are: letter case and spacing do not matter."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence

from ocmo.base.rows.batches import Batch, Dense, Sparse
from ocmo.base.rows.frames import Frame
from ocmo.base.served import Event
from ocmo.common.text import listed, suggestion
from ocmo.features.spelling import loose


def _spelt_as(name: Hashable, keys: Iterable[Hashable]) -> Hashable | None:
    if not isinstance(name, str):
        return None
    matches = [key for key in keys if isinstance(key, str) and loose(key) == loose(name)]
    if len(matches) > 1:
        raise ValueError(f"the rule reads {name!r}, which could be any of {listed(matches)}")
    return matches[0] if matches else None


def under_names(x: Event, names: Sequence[Hashable]) -> Event:
    """The event, with each of these features also under the rule's own spelling."""
    for name in names:
        if name not in x and (key := _spelt_as(name, x)) is not None:
            x = {**x, name: x[key]}
    return x


def require_columns(batch: Batch, names: Sequence[Hashable]) -> None:
    """Refuse a table that lacks one. Loose events are not asked, since each may leave out a blank."""
    for name in names:
        if isinstance(batch, Frame) and name not in batch.names and _spelt_as(name, batch.names) is None:
            columns = list(map(str, batch.names))
            raise ValueError(
                f"the rule reads the column {name!r}, and there is none.{suggestion(str(name), columns)} "
                f"The columns are {listed(columns)}"
            )
        is_beyond = isinstance(batch, Dense) and name not in range(batch.values.shape[1])
        if is_beyond or (isinstance(batch, Sparse) and not isinstance(name, int)):
            raise ValueError(f"the rule reads the column {name!r}, and these rows have only numbered ones")
