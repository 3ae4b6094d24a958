"""Numbers, datetimes and durations, as floats."""

from __future__ import annotations

import contextlib
import datetime
import itertools
import math
import numbers
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from ocmo.common.checks import Allowed, RowError, is_missing

NUMBER = "a number"
AWARE = "a datetime with a time zone"
NAIVE = "a datetime with no time zone"
_EPOCH = datetime.datetime(1970, 1, 1)
_SECOND = np.timedelta64(1, "s")
_DATE_AND_CLOCK = re.compile(r"(?P<day>[^:]{6,20}?)(?:,? (?P<clock>\d\d?:.*))?")
_DAY_FORMS = ("%Y/%m/%d", "%d.%m.%Y", "%Y.%m.%d", "%Y %m %d", "%d %b %Y", "%b %d %Y", "%d %B %Y", "%B %d %Y")
_CLOCK_FORMS = ("%H:%M:%S", "%H:%M", "%H:%M:%S.%f", "%I:%M %p", "%I:%M:%S %p")
_SURELY_FINITE = 1e300  # Any smaller integer can be a float.
DAY = 86_400.0
_SECONDS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": DAY}


def _finite(value: Any) -> float:
    """NaN for what is no finite number."""
    if isinstance(value, numbers.Real) and not isinstance(value, bool | np.timedelta64):
        with contextlib.suppress(OverflowError):
            return float(value) if math.isfinite(value) else math.nan
    return math.nan


def read_time(at: Any) -> tuple[float, str]:
    """A time as a number, which for a datetime is Unix seconds, and its kind."""
    if type(at) in (int, float) and abs(at) < _SURELY_FINITE:  # The usual case, without slower checks.
        return float(at), NUMBER
    if isinstance(at, np.datetime64):
        seconds = float((at - np.datetime64(0, "s")) / _SECOND)
        kind = NAIVE
    elif type(at) is datetime.date:
        seconds = (at - _EPOCH.date()).total_seconds()
        kind = NAIVE
    elif not isinstance(at, datetime.datetime):
        seconds = _finite(at)
        kind = NUMBER
    elif at.tzinfo is None:
        seconds = (at - _EPOCH).total_seconds()  # Not local time, which jumps twice a year.
        kind = NAIVE
    else:
        seconds = at.timestamp()
        kind = AWARE
    if math.isnan(seconds):
        raise ValueError(f"a time must be a finite number or a datetime, got {at!r}")
    return seconds, kind


def _spelt_otherwise(text: str) -> datetime.datetime:
    """The spellings in which day and month cannot be confused. 01/02/2025 is not one."""
    if not (match := _DATE_AND_CLOCK.fullmatch(text)):
        raise ValueError(text)
    day = re.sub(r"[-, ]+", " ", match["day"])
    clock = (match["clock"] or "0:00").upper()
    for day_form, clock_form in itertools.product(_DAY_FORMS, _CLOCK_FORMS):
        with contextlib.suppress(ValueError):
            return datetime.datetime.strptime(f"{day} {clock}", f"{day_form} {clock_form}")
    raise ValueError(text)


def parse_time(at: Any) -> float:
    """A time from a message or a file: a number, or ISO 8601 text, which with no zone is UTC."""
    if isinstance(at, str):
        for parse in float, datetime.datetime.fromisoformat, _spelt_otherwise:
            with contextlib.suppress(ValueError):
                seconds, _ = read_time(parse(at.strip()))
                return seconds
        raise ValueError(
            f"a time must be a number or ISO 8601, such as 2025-01-31T09:30:00Z, got {at[:60]!r}"
        )
    seconds, _ = read_time(at)
    return seconds


def time_in(kwargs: Mapping[str, Any]) -> float | None:
    """The time that river's calls carry as `at`, if they do."""
    at = kwargs.get("at")
    return None if at is None else parse_time(at)


def parse_times(cells: np.ndarray) -> tuple[np.ndarray, bool]:
    """A column of times as numbers, NaN where blank, and whether they were dates. Raises `RowError`."""
    if cells.dtype.kind == "M":
        return (cells - np.datetime64(0, "s")) / _SECOND, True
    if cells.dtype.kind in "iuf" and not np.isinf(cells).any():
        return cells.astype(np.float64), False
    known: dict[Any, float] = {"": math.nan, None: math.nan}
    seconds = np.empty(len(cells))
    example = None
    for row, cell in enumerate(cells.tolist()):
        if (value := known.get(cell)) is None:
            try:
                value = known[cell] = math.nan if is_missing(cell) else parse_time(cell)
            except ValueError as error:
                raise RowError(row, str(error)) from None
            example = cell if value == value else example
        seconds[row] = value
    with contextlib.suppress(TypeError, ValueError):
        float(0 if example is None else example)
        return seconds, False
    return seconds, True


def required_times(cells: np.ndarray) -> np.ndarray:
    seconds, _ = parse_times(cells)
    if np.isnan(seconds).any():
        raise RowError(np.isnan(seconds).argmax(), "a time must be given in every row")
    return seconds


def as_datetime(seconds: float) -> datetime.datetime:
    """In UTC, with no zone."""
    return _EPOCH + datetime.timedelta(seconds=seconds)


def parse_duration(text: str) -> float:
    if not (match := re.fullmatch(r"(\d*\.?\d+(?:e\+?\d+)?)\s*([smhd]?)", text.strip().lower())):
        raise ValueError(f"{text!r} is no duration, such as 90, 30s, 15m, 2h or 7d")
    amount, unit = match.groups()
    return float(amount) * _SECONDS[unit]


def _length(window: Any) -> float:
    if isinstance(window, datetime.timedelta):
        return window.total_seconds()
    return float(window / _SECOND) if isinstance(window, np.timedelta64) else _finite(window)


DURATION = Allowed(
    "a timedelta or a finite number, of at least 0", lambda value: _length(value) >= 0, _length
)
