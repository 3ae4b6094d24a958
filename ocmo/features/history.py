"""The features that come from an event's time and from the events before it."""

from __future__ import annotations

import functools
import math
import zlib
from collections.abc import Callable, Hashable, Mapping
from typing import Any, NamedTuple

import numpy as np

from ocmo._kernels.hashing import hash_feature
from ocmo._kernels.records import checked_array, export_fields, mapped_zeros, restore_fields
from ocmo.base.entities import entity_name
from ocmo.base.rows.batches import Batch, Dense, Sparse
from ocmo.base.rows.frames import Frame
from ocmo.base.rows.keyed import Column, Keyed
from ocmo.base.rows.values import DATED, Moment, as_mapping, plain_value
from ocmo.base.served import Replay
from ocmo.base.stage import Stage
from ocmo.base.steps import SERVE, TELL_HISTORY
from ocmo.common.times import DAY
from ocmo.features._entities import ENTITY, FIGURES, LOOK, STATE, advance_many, advance_one
from ocmo.features.calendar import calendar_features, hour_and_weekday, name_of

ENTITIES = 2**18
_NUMBERS = frozenset([float, int, bool, type(None), np.float64, np.float32, np.int64, np.int32])
_PLAIN = _NUMBERS | {str}
_FIGURE_BYTES = 4
_HOUR, _WEEKDAY = calendar_features(0.0, {})


class Reading(NamedTuple):
    """How a figure is shown to a person."""

    title: str
    value: Callable[[float], float]


_READINGS = {
    "rate": Reading("odds of a positive against the stream's", math.exp),
    "rate of late": Reading("odds of a positive of late against the stream's", math.exp),
    "rate just now": Reading("odds of a positive just now against the stream's", math.exp),
    "share": Reading("events in 10,000", math.expm1),
    "count this day": Reading("rough count this day", math.expm1),
    "count this hour": Reading("rough count this hour", math.expm1),
    "since last": Reading("rough days since its last event", lambda figure: math.expm1(figure) / DAY),
}


def title_of(name: str) -> str:
    """A name for a figure that says what its readable value is. Any other name stays as it is."""
    source, _, figure = name.rpartition(":")
    return f"{source}: {_READINGS[figure].title}" if figure in _READINGS else name


class Sighting(NamedTuple):
    """An event with its history, and what it takes to count it, to learn it, and to see it so again."""

    event: Any
    at: float | None
    identities: np.ndarray | None
    figures: np.ndarray | None
    was_served: bool = False
    inner_memo: Any = None

    def memo(self, inner: Any) -> dict[str, Any]:
        """What `History.recall` takes, with the memo of the model that scored the event."""
        return {
            "at": self.at,
            "history": "" if self.figures is None else self.figures.data.hex(),
            "model": inner,
        }

    def readable(self) -> dict[str, float]:
        """The figures with their logarithms undone. They were rounded, so these are rough."""
        if self.figures is None:
            return {}
        keys = (key for key, value in self.event.items() if isinstance(value, str))
        return {
            name: _READINGS[figure].value(self.event[name])
            for key in keys
            for figure, name in zip(FIGURES, _about(key)[1], strict=True)
        }


@functools.lru_cache(maxsize=4096, typed=True)
def _about(key: Hashable) -> tuple[int, tuple[str, ...]]:
    """A category's hash, and the names of its figures."""
    return hash_feature(key), tuple(f"{name_of(key)}:{figure}" for figure in FIGURES)


@functools.lru_cache(maxsize=256, typed=True)
def _layout(*keys: Hashable) -> tuple[tuple[tuple[int, Hashable, int], ...], tuple[str, ...]]:
    """The place, key and hash of an event's categories, in order of hash; and the names of their figures."""
    ordered = sorted(keys, key=_about)
    hashes = tuple((place, key, _about(key)[0]) for place, key in enumerate(ordered))
    return hashes, tuple(name for key in ordered for name in _about(key)[1])


def _take_moments(x: Mapping[Any, Any], event: dict[Any, Any]) -> dict[Hashable, Moment]:
    """The datetimes of `x`, which are taken out of its copy `event`."""
    moments = {}
    for key, cell in x.items():
        if type(cell) not in _PLAIN and type(value := plain_value(key, cell)) is Moment:
            moments[key] = value
            del event[key]
    return moments


def _identity(key_hash: int, value: str) -> int:
    return zlib.crc32(value.encode("utf-8", "surrogatepass"), key_hash) or 1


def clear_entity(table: np.ndarray, feature: Hashable, value: Any) -> None:
    """Free an entity's row, in a table that knows it by its identity."""
    identity = _identity(hash_feature(feature), entity_name(value))
    table[table["identity"] == identity] = np.zeros((), table.dtype)


class History(Stage):
    """Adds to events what was known when they were served. Where an event has no time, the last one holds.

    What it adds comes last, after a feature named `divider` if there is one.
    """

    def __init__(self, divider: str | None = None) -> None:
        self._divider = {} if divider is None else {divider: 0.0}
        self._states = np.zeros(1, STATE)
        self._table = mapped_zeros(ENTITIES, ENTITY)
        self.now: float | None = None

    def has_nothing_for(self, x: Any) -> bool:
        """A quick test for an event of numbers alone, in a stream that has had no time."""
        try:
            return self.now is None and type(sum(x.values())) is float  # Far quicker than asking each type.
        except (TypeError, OverflowError, AttributeError):
            return False

    def look(self, x: Any, at: float | None) -> Sighting:
        at = self.now if at is None else at
        event, identities, names = self._read(x, at)
        if identities is None:
            return Sighting(event, at, None, None)
        figures = self._figures_now(identities, at)
        event.update(zip(names, figures.tolist(), strict=False))
        return Sighting(event, at, identities, figures)

    def _read(self, x: Any, at: float | None) -> tuple[Any, np.ndarray | None, tuple[str, ...]]:
        """The event with its calendar, the identities of its strings, and the names of their figures."""
        kinds = set(map(type, (x if type(x) is dict else as_mapping(x)).values()))
        if at is None and kinds <= _NUMBERS:
            return x, None, ()
        event = {**x, **self._divider}
        if not kinds <= _PLAIN:
            event.update(calendar_features(at, _take_moments(x, event)))
        elif at is not None:
            event[_HOUR], event[_WEEKDAY] = hour_and_weekday(at)
        keys = [key for key, value in x.items() if isinstance(value, str)]
        if not keys:
            return event, None, ()
        hashes, names = _layout(*keys)
        identities = np.empty(len(keys), np.int64)
        for place, key, key_hash in hashes:
            identities[place] = _identity(key_hash, x[key])
        return event, identities, names

    def _figures_now(self, identities: np.ndarray, at: float | None) -> np.ndarray:
        figures = np.empty(len(identities) * len(FIGURES), np.float32)
        advance_one()(self._states, self._table, identities, figures, LOOK, _or_nan(at), False, 0.0)
        return figures

    @staticmethod
    def has_made(memo: Any) -> bool:
        return type(memo) is dict and "history" in memo

    def recall(self, x: Any, memo: Any, at: float | None) -> Sighting:
        """The event as it was served; or as of now, if there is no memo or another kind of model made it."""
        if not self.has_made(memo):
            return self.look(x, at)
        at = memo["at"]
        event, identities, names = self._read(x, at)
        figures = None
        if identities is not None:
            served = bytearray.fromhex(memo["history"])
            is_whole = len(served) == _FIGURE_BYTES * len(names)
            figures = np.frombuffer(served, np.float32) if is_whole else self._figures_now(identities, at)
            event.update(zip(names, figures.tolist(), strict=False))
        return Sighting(event, at, identities, figures, True, memo["model"])

    def commit(self, seen: Sighting) -> None:
        self.now = seen.at
        if seen.identities is not None:
            advance_one()(
                self._states, self._table, seen.identities, seen.figures, SERVE, _or_nan(seen.at), False, 0.0
            )

    def hear(self, seen: Sighting, label: bool, w: float) -> None:
        if not seen.was_served:
            self.commit(seen)
        if seen.identities is not None:
            advance_one()(
                self._states, self._table, seen.identities, seen.figures, TELL_HISTORY, 0.0, label, w
            )

    def forget(self, feature: Hashable, value: Any) -> None:
        clear_entity(self._table, feature, value)

    def replay(self, replay: Replay, *, only_looks: bool = False) -> Batch:
        """Count and learn the rows in the order of the steps, and return them as each was served."""
        rows = replay.rows
        n_rows = len(replay.positives)
        served = replay.steps.rows[replay.steps.that(SERVE)]
        times = replay.memo("time", np.float64)
        times[served] = _or_nan(self.now) if replay.times is None else replay.times[served]
        is_timed = not np.isnan(times).all()
        if isinstance(rows, Dense | Sparse):
            if not is_timed:
                return rows
            rows = Keyed.of_numbers(rows)
        rows = rows.keyed() if isinstance(rows, Frame) else rows
        assert isinstance(rows, Keyed)
        keys, identities, moments = _entities_and_moments(rows)
        figures = np.zeros((n_rows, len(keys), len(FIGURES)), np.float32)
        memos = [replay.memo(f"history {id(self)} of {key!r}", np.float32, len(FIGURES)) for key in keys]
        for position, memo in enumerate(memos):
            figures[:, position] = memo
        if keys:
            flat = figures.reshape(n_rows, -1)
            serving = LOOK if only_looks else LOOK | SERVE
            advance_many(self._states, self._table, identities, flat, times, replay.steps.for_kernel, serving)
        if replay.times is not None and len(served) and not only_looks:
            self.now = float(times[served[-1]])
        figures[identities == 0] = np.nan
        added = calendar_features(times if is_timed else None, moments)
        for position, key in enumerate(keys):
            memos[position][:] = figures[:, position]
            added.update(zip(_about(key)[1], figures[:, position].T, strict=True))
        rows = rows.without_dates()
        # A history further out has added the same, and an event has each name only once.
        added = {name: values for name, values in added.items() if (name, None) not in rows.features}
        if not added:
            return rows
        added = {name: np.full(n_rows, value) for name, value in self._divider.items()} | added
        block = Keyed.of([Column([(name, None)], values) for name, values in added.items()], n_rows)
        return Keyed.of([rows.as_column(), block.as_column()], n_rows)

    def warm_up(self, *, arrays: bool) -> None:
        event = {"name": "a category"}
        self.look(event, None)
        if arrays:
            self.replay(Replay.unlabelled(Keyed.of_events([event])), only_looks=True)

    def export(self) -> dict[str, Any]:
        slots = np.flatnonzero(self._table["identity"])
        rows = {name: self._table[name][slots] for name in ENTITY.names or ()}
        return {
            "now": self.now,
            "slots": slots,
            "rows": rows,
            **export_fields(self._states, STATE.names or ()),
        }

    def restore(self, exported: Mapping[str, Any]) -> None:
        slots = checked_array("slots", exported["slots"], (len(exported["slots"]),), np.dtype(np.int64))
        if not ((slots >= 0) & (slots < ENTITIES)).all():
            raise ValueError("the saved state is damaged: an entity lies outside the table")
        table = mapped_zeros(ENTITIES, ENTITY)
        now = exported["now"]
        for name in ENTITY.names or ():
            field = table[name]
            field[slots] = checked_array(name, exported["rows"][name], field[slots].shape, field.dtype)
        restore_fields(self._states, STATE.names or (), exported)
        self._table, self.now = (
            table,
            None if now is None else float(checked_array("now", now, (), np.dtype("f8"))),
        )


def _or_nan(at: float | None) -> float:
    return math.nan if at is None else at


def _entities_and_moments(rows: Keyed) -> tuple[list[Hashable], np.ndarray, dict[Hashable, np.ndarray]]:
    """The categories' keys in order of their hashes, a column of identities for each, and the datetimes."""
    used = [(code, *rows.features[code]) for code in rows.used().tolist()]
    categories = [feature for feature in used if feature[2] not in (None, DATED)]
    keys = sorted({key for _, key, _ in categories}, key=_about)
    places = {key: (place, _about(key)[0]) for place, key in enumerate(keys)}
    by_code = np.zeros((len(rows.features), 2), np.int64)
    codes = rows.matrix.columns
    for code, key, value in categories:
        place, key_hash = places[key]
        by_code[code] = place, _identity(key_hash, value or "")
    entries = np.flatnonzero((by_code[:, 1] > 0)[codes] & ~np.isnan(rows.matrix.values))
    identities = np.zeros((len(rows), len(keys)), np.int64)
    owners = np.searchsorted(rows.matrix.starts, entries, side="right") - 1
    identities[owners, by_code[codes[entries], 0]] = by_code[codes[entries], 1]
    return keys, identities, {key: rows.matrix.column(code) for code, key, value in used if value == DATED}
