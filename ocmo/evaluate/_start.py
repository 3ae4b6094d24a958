"""`score_from`: where the counted part of a run begins."""

from __future__ import annotations

import contextlib
import datetime
import re
from typing import Any

import numpy as np

from ocmo.common.checks import RowError
from ocmo.common.times import DURATION, TimeReader, parse_duration
from ocmo.evaluate.timetable import Timetable

_DURATION = re.compile(r"[\d.]+\s*[smhd]", re.IGNORECASE)
_ROWS = re.compile(r"\d+(\.0)?")


class Start:
    """A number is a time if, read as the times are, it is not before the first event. Else it counts rows."""

    def __init__(self, given: Any, timetable: Timetable) -> None:
        self.given = given
        self._timetable = timetable
        text = "0" if given is None else str(given).strip()
        self._rows = int(float(text)) if _ROWS.fullmatch(text) else None
        self._time: float | None = None
        if self._rows is None and not timetable.columns:
            raise ValueError(
                f"score_from must be a number of rows, got {given!r}; a time or a duration needs time=, the "
                "column that says when each event came"
            )

    def among(self, count: int, skipped: int, times: np.ndarray | None) -> int:
        """How many of the next `count` rows are still before the start, after `skipped` earlier ones."""
        if times is not None and self.given is not None and skipped == 0:
            self._time = self._as_time(float(times[0]))
        if times is None or self._time is None:
            return min((self._rows or 0) - skipped, count)
        return int(np.append(times >= self._time, True).argmax())

    def _as_time(self, first: float) -> float | None:
        """None for a number of rows."""
        given = self.given
        if isinstance(given, datetime.timedelta | np.timedelta64):
            return first + DURATION.check("score_from", given)
        if isinstance(given, str) and _DURATION.fullmatch(given.strip()):
            return first + parse_duration(given)
        reader = self._timetable.times
        for like in TimeReader(reader.format, reader.unit, warn=None), TimeReader(warn=None):
            with contextlib.suppress(RowError, TypeError):
                (time,), is_date = like.required(np.fromiter([given], object))
                if is_date == self._timetable.has_dates and (self._rows is None or time >= first):
                    return float(time)
        if self._rows is None:
            times = (
                "a date such as '2025-03-01'" if self._timetable.has_dates else "a number, as the times are"
            )
            raise ValueError(
                f"score_from must be {times}, a duration such as '30d', or a number of rows; got {given!r}"
            )
        return None
