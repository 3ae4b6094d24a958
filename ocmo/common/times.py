"""Numbers, datetimes and durations, as floats."""

from __future__ import annotations

import contextlib
import datetime
import math
import numbers
from typing import Any

import numpy as np

from ocmo.common.checks import Allowed

NUMBER, AWARE, NAIVE = "a number", "a datetime with a time zone", "a datetime with no time zone"
_EPOCH = datetime.datetime(1970, 1, 1)
_SECOND = np.timedelta64(1, "s")


def _finite(value: Any) -> float:
    """NaN for what is no finite number."""
    if isinstance(value, numbers.Real) and not isinstance(value, bool | np.timedelta64):
        with contextlib.suppress(OverflowError):
            return float(value) if math.isfinite(value) else math.nan
    return math.nan


def read_time(at: Any) -> tuple[float, str]:
    """A time as a number, which for a datetime is Unix seconds, and its kind."""
    if type(at) in (int, float) and abs(at) < 1e300:  # The usual case, without the slower checks below.
        return float(at), NUMBER
    if isinstance(at, np.datetime64):
        seconds, kind = float((at - np.datetime64(0, "s")) / _SECOND), NAIVE
    elif not isinstance(at, datetime.datetime):
        seconds, kind = _finite(at), NUMBER
    elif at.tzinfo is None:
        seconds, kind = (at - _EPOCH).total_seconds(), NAIVE  # Not local time, which jumps twice a year.
    else:
        seconds, kind = at.timestamp(), AWARE
    if math.isnan(seconds):
        raise ValueError(f"a time must be a finite number or a datetime, got {at!r}")
    return seconds, kind


def parse_time(at: Any) -> float:
    """A time from a message or a file: a number, or ISO 8601 text, which with no zone is UTC."""
    if isinstance(at, str):
        for parse in float, datetime.datetime.fromisoformat:
            with contextlib.suppress(ValueError):
                return read_time(parse(at.strip()))[0]
        raise ValueError(
            f"a time must be a number or ISO 8601, such as 2025-01-31T09:30:00Z, got {at[:60]!r}"
        )
    return read_time(at)[0]


def _length(window: Any) -> float:
    if isinstance(window, datetime.timedelta):
        return window.total_seconds()
    return float(window / _SECOND) if isinstance(window, np.timedelta64) else _finite(window)


DURATION = Allowed(
    "a timedelta or a finite number, of at least 0", lambda value: _length(value) >= 0, _length
)
