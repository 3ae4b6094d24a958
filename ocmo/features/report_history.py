"""What is known of each entity in a stream where only positives are reported."""

from __future__ import annotations

import dataclasses
import functools
import math
import zlib
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from ocmo._kernels.records import checked_array, export_columns, mapped_zeros
from ocmo.base.clock import BUSY, Clock
from ocmo.base.entities import entity_name
from ocmo.base.maturity import Maturity, Report
from ocmo.base.rows.values import as_mapping, plain_value
from ocmo.common.times import DAY
from ocmo.features._reported import ENTITY, FIGURES, PLACE, STREAM, commit_kernel, hear_kernel, look_kernel
from ocmo.features._roles import Roles, is_surveyed, text_hash
from ocmo.features.calendar import name_of

ENTITIES = 2**18
AGAINST_USUAL = ": against the usual for "
_UNIX_SECONDS = (1e8, 1e10)  # From 1973 to 2286. A stream that starts outside them has a unit of its own.
_DAYS_IN_WINDOW = 60  # In such a stream. The spans then run from 1/1,440 of the window to six windows.
_ASSUMED_WINDOW = 10_000.0  # In its unit, until the real one is told.
_HOURS = 24


class Figures(NamedTuple):
    """An event's figures, with NaN for a missing one. `names` is the same object until a role is found."""

    names: tuple[str, ...]
    values: np.ndarray
    x: Mapping[Any, Any]
    at: float | None
    cells: np.ndarray


def readable(names: Iterable[str], values: Iterable[float]) -> dict[str, float]:
    """Figures as counts, days and multiples of the usual: what `Scorer.history_figures` returns."""
    return {
        name: math.exp(value) if AGAINST_USUAL in name else float(value)
        for name, value in zip(names, values, strict=True)
    }


def is_figure(name: Hashable) -> bool:
    """Whether a feature is named like one of the figures."""
    return isinstance(name, str) and (AGAINST_USUAL in name or name.rpartition(": ")[2] in FIGURES)


@functools.lru_cache(maxsize=256)
def figure_names(ids: tuple[Hashable, ...], amounts: tuple[Hashable, ...]) -> tuple[str, ...]:
    names: list[str] = []
    for entity in map(name_of, ids):
        names += [f"{entity}: {figure}" for figure in FIGURES]
        names += [f"{name_of(amount)}{AGAINST_USUAL}{entity}" for amount in amounts]
    return tuple(names)


class ReportHistory:
    """Each entity's events, reports and usual amounts. An entity is one value of an id.

    `look` at an event, `commit` it once it is served, and pass on `hear_report` and `follow_maturity`. It
    takes 47 MB at most, for the 262,144 entities that matter most, and 176 bytes for each until then.

    Parameters
    ----------
    ids
        Up to 12 features, which may be numbers. By default those that hold strings.
    amounts
        Up to 8 features. By default those that show 50 distinct numbers before any negative one. Ids times
        amounts are 36 at most.

    Examples
    --------
    >>> history = ReportHistory()
    >>> event = {"terminal": "t7"}
    >>> history.commit(history.look(event, 1.7e9))
    >>> history.hear_report(event, Report(since=1.7e9, at=1.7e9 + 60, weight=1.0))
    >>> figures = history.look(event, 1.7e9 + 7 * 86_400)
    >>> readable(figures.names, figures.values)["terminal: reports this week"]
    0.5
    """

    def __init__(
        self, ids: Iterable[Hashable] | None = None, amounts: Iterable[Hashable] | None = None
    ) -> None:
        self._roles = Roles(ids, amounts)
        self._index = mapped_zeros(ENTITIES, PLACE)
        self._rows = mapped_zeros(ENTITIES + 1, ENTITY)
        self._clock = Clock()
        self._n_events = 0
        self._window = _ASSUMED_WINDOW
        self._is_in_seconds = False
        self._measure_day()
        self._name_figures()

    @property
    def ids(self) -> tuple[Hashable, ...]:
        """Those named, or found so far. Later ones are added at the end."""
        return self._roles.ids

    @property
    def amounts(self) -> tuple[Hashable, ...]:
        """As `ids`."""
        return self._roles.amounts

    def _name_figures(self) -> None:
        self.names = figure_names(self.ids, self.amounts)

    def _measure_day(self) -> None:
        self._day = DAY if self._is_in_seconds else self._window / _DAYS_IN_WINDOW

    def _now(self) -> float:
        """A stream with no times is timed by the number of its events."""
        now = self._clock.now
        return now if now > -math.inf else float(self._n_events)

    def _identities(self, x: Mapping[Any, Any]) -> list[float]:
        """Each is an id's place and a hash of its value, which a double holds exactly."""
        identities: list[float] = []
        place = 0
        for key in self._roles.ids:
            place += 2**32
            value = x.get(key)
            if type(value) is str and value.isascii():
                identities.append(place + zlib.crc32(value.encode()))
            else:
                text = _id_as_text(key, value)
                identities.append(0 if text is None else place + text_hash(text))
        return identities

    def _cells(self, x: Mapping[Any, Any]) -> np.ndarray:
        cells = self._identities(x)
        for key in self._roles.amounts:
            value = x.get(key)
            cells.append(value if type(value) is float else _as_amount(key, value))
        return np.array(cells, np.float64)

    def look(self, x: Mapping[Any, Any], at: float | None) -> Figures:
        """The figures of an event as of its time, or of the latest if that is later. Changes nothing."""
        cells = self._cells(x if type(x) is dict else as_mapping(x))
        if at is None:
            now = self._now()
        elif math.isfinite(at):
            now = float(at) if at > self._clock.now else self._clock.now
        else:
            raise ValueError(f"a time must be finite, got {at}")
        values = np.empty(len(self.names), np.float32)
        look_kernel()(self._index, self._rows, cells, len(self._roles.ids), now, self._day, values)
        return Figures(self.names, values, x, at, cells)

    def commit(self, figures: Figures, own_part: Callable[[Any], Mapping[Any, Any]] = as_mapping) -> None:
        """Count the event that was looked at. Ids and amounts are sought only in its `own_part`."""
        roles = self._roles
        if is_surveyed(self._n_events) and roles.survey(own_part(figures.x), self._n_events):
            self._name_figures()
        cells = figures.cells if figures.names is self.names else self._cells(figures.x)
        if figures.at is not None:
            self._tell_time(float(figures.at))
        commit_kernel()(self._index, self._rows, cells, len(roles.ids), self._now(), self._day)
        self._n_events += 1
        roles.warn_of_unseen(self._n_events)

    def _tell_time(self, at: float) -> None:
        """A time that is late, or doubted, counts as the latest."""
        clock = self._clock
        is_first = clock.now == -math.inf
        is_leap = clock.leap_run > 0
        hour = self._day / _HOURS
        if is_first:
            clock.trust(at)
        elif not clock.tell(at, hour, self._n_events):
            return
        if clock.is_set_back_by(at, hour, BUSY) or is_first or is_leap:
            self._is_in_seconds = _UNIX_SECONDS[0] <= clock.now < _UNIX_SECONDS[1]
            self._measure_day()

    def hear_report(self, x: Mapping[Any, Any], report: Report) -> None:
        """Count a report by the time of its event, as one whatever its weight; or take it back."""
        if not (math.isfinite(report.since) and math.isfinite(report.at)):
            raise ValueError(f"a report's times must be finite, got {report}")
        identities = np.array(self._identities(as_mapping(x)), np.float64)
        if report.weight == 0:
            return
        now = self._now()
        since = float(report.since)
        has_times = self._clock.now > -math.inf
        time = min(since, now) if has_times else now - min(max(float(report.at) - since, 0.0), now)
        stands = bool(report.weight > 0)
        hear_kernel()(self._index, self._rows, identities, time, since, stands, now, self._day)

    def follow_maturity(self, maturity: Maturity) -> None:
        """Take the window, which sets the length of a day where times are not Unix seconds."""
        if 1e-200 < maturity.window < 1e200:
            self._window = maturity.window
            self._measure_day()

    def forget(self, feature: Hashable, value: Any) -> None:
        """Erase an entity. The stream's own counts keep its events."""
        self._roles.forget(feature, value)
        n_entities = int(self._rows["identity"][STREAM])
        # As text, since no number is too large for that.
        identities = self._identities({feature: entity_name(int(value) if type(value) is bool else value)})
        found = np.flatnonzero(np.isin(self._rows["identity"][1 : n_entities + 1], identities))
        if len(found):
            self._free(int(found[0]) + 1, last=n_entities)

    def _free(self, row: int, last: int) -> None:
        """The last row takes its place, so that those in use stay together."""
        self._index[self._index == row] = STREAM
        self._index[self._index == last] = row
        self._rows[row] = self._rows[last]
        self._rows[last] = np.zeros((), ENTITY)
        self._rows["identity"][STREAM] = last - 1

    def warm_up(self) -> None:
        """Load the kernels."""
        look_kernel()
        commit_kernel()
        hear_kernel()

    def export(self) -> dict[str, Any]:
        places = np.flatnonzero(self._index)
        return {
            "roles": self._roles.export(),
            "places": places[np.argsort(self._index[places])],
            "rows": export_columns(self._rows[: len(places) + 1], ENTITY.names or ()),
            "clock": list(dataclasses.astuple(self._clock)),
            "n_events": self._n_events,
            "window": self._window,
            "is_in_seconds": self._is_in_seconds,
        }

    def restore(self, exported: Mapping[str, Any]) -> None:
        n_entities = len(exported["places"])
        places = checked_array("places", exported["places"], (n_entities,), np.dtype(np.int64))
        if not ((places >= 0) & (places < ENTITIES)).all() or len(np.unique(places)) < n_entities:
            raise ValueError("the saved state is damaged: each entity needs its own place in the table")
        index = mapped_zeros(ENTITIES, PLACE)
        index[places] = np.arange(1, n_entities + 1)
        rows = mapped_zeros(ENTITIES + 1, ENTITY)
        for name in ENTITY.names or ():
            field = rows[name][: n_entities + 1]
            field[:] = checked_array(name, exported["rows"][name], field.shape, field.dtype)
        rows["identity"][STREAM] = n_entities  # The kernels trust this count.
        roles = self._roles.restored(exported["roles"])
        now, longest_gap, leap_run, stale_run = exported["clock"]
        window = float(exported["window"])
        if not (float(now) < math.inf and 0 < window < math.inf):
            raise ValueError("the saved state is damaged: the time or the window is out of range")
        self._clock = Clock(float(now), float(longest_gap), int(leap_run), int(stale_run))
        self._n_events = int(exported["n_events"])
        self._window = window
        self._is_in_seconds = bool(exported["is_in_seconds"])
        self._measure_day()
        self._roles = roles
        self._index = index
        self._rows = rows
        self._name_figures()

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy takes only the rows that are in use."""
        return type(self), (self._roles.named_ids, self._roles.named_amounts), self.export()

    __setstate__ = restore


def _id_as_text(key: Hashable, cell: Any) -> str | None:
    """7, 7.0 and "7" are one entity."""
    if isinstance(cell, int | np.integer) and not isinstance(cell, np.timedelta64):
        return str(int(cell))
    value = plain_value(key, cell)
    if isinstance(value, str):
        return value
    if math.isnan(value):
        return None
    return str(int(value)) if value.is_integer() else repr(float(value))


def _as_amount(key: Hashable, cell: Any) -> float:
    value = plain_value(key, cell)
    return value if type(value) is float else math.nan
