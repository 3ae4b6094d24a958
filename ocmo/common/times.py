"""Numbers, datetimes and durations, as floats."""

from __future__ import annotations

import contextlib
import datetime
import math
import numbers
import re
import warnings
from collections.abc import Callable, Container, Mapping
from typing import Any

import numpy as np

from ocmo.common import dates
from ocmo.common.checks import Allowed, RowError, is_missing

NUMBER = "a number"
AWARE = "a datetime with a time zone"
NAIVE = "a datetime with no time zone"
_EPOCH = datetime.datetime(1970, 1, 1)
_SECOND = np.timedelta64(1, "s")
_SURELY_FINITE = 1e300  # Any smaller integer can be a float.
DAY = 86_400.0
_SECONDS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": DAY}

UNITS = {
    "s": "seconds",
    "ms": "milliseconds",
    "us": "microseconds",
    "ns": "nanoseconds",
    "excel": "Excel days",
}
_UNIT_NAMES = {name: unit for unit, name in UNITS.items()} | {"days": "excel"}
_PER_SECOND = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}
_ERA = (6.3e8, 4.1e9)  # In Unix seconds, 1990 to 2100.
_EXCEL_DAYS = (36_526, 51_136)  # 2000 to 2040.
_EXCEL_EPOCH = 25_569  # The day that Excel counts 1 January 1970 as.
_ADVICE = (
    "name the unit with --time-unit or the spelling with --time-format (time_unit or time_format in Python)"
)
_DATE_IN_DIGITS = re.compile(r"20[0-3]\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])(\d{4}|\d{6})?")
_ROUNDED = re.compile(r"\d[.,]\d{1,5}E\+(09|1\d)")
_GROUPED = re.compile(r"\d{1,3}([,.'\s])\d{3}(\1\d{3})+")
_DECIMAL_COMMA = re.compile(r"\d{4,},\d+|\d+,(\d\d?|\d{4,})")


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


def looks_like(number: float) -> str | None:
    """The unit in which a number is a date of our times, if there is one."""
    if _EXCEL_DAYS[0] <= number < _EXCEL_DAYS[1]:
        return "excel"
    return next((unit for unit, size in _PER_SECOND.items() if _ERA[0] <= number / size < _ERA[1]), None)


def doubt_about_unit(number: float, unit: str | None = None) -> str | None:
    """A warning, if a time is likely to be in another unit than it is taken in."""
    seen = looks_like(number)
    if seen is None and unit is None and _DATE_IN_DIGITS.fullmatch(f"{number:.15g}"):
        return f"the time {number:.15g} looks like a date in digits, but is taken for seconds; {_ADVICE}"
    if seen in (None, unit or "s") or (seen, unit) == ("excel", "s"):  # A counter passes through those.
        return None
    return (
        f"the time {number:.16g} looks like {UNITS[seen]}, but is taken for {UNITS[unit or 's']}; {_ADVICE}"
    )


def with_flags(message: str) -> str:
    """With the options for times spelt as on the command line."""
    return re.sub(r"\btime_(format|unit)=", r"--time-\1", message)


def _warn(trouble: str) -> None:
    warnings.warn(trouble, stacklevel=2)


class TimeReader:
    """Reads the times of one stream as seconds, and calls `warn` once if their unit seems to be wrong.

    With no `unit`, numbers stay as they are. With "auto", those that can only be Unix milliseconds,
    microseconds or nanoseconds become seconds.
    """

    def __init__(
        self, format: str | None = None, unit: str | None = None, warn: Callable[[str], None] | None = _warn
    ) -> None:
        self.format = None if format is None else dates.check_format(format)
        self.unit = _UNIT_NAMES.get(str(unit).lower(), unit)
        if self.unit not in (None, "auto", *UNITS):
            raise ValueError(f"time_unit= must be one of {', '.join(UNITS)} or auto, got {unit!r}")
        self._warn = warn
        self._has_read_number = False

    @property
    def notes(self) -> dict[str, str]:
        """How times have been read so far, as plain data."""
        given = {"time_format": self.format, "time_unit": self.unit}
        return {name: value for name, value in given.items() if value}

    def one(self, at: Any) -> float:
        """A time that stands alone, as in a message. With no zone it is in UTC."""
        if self._warn and self.format is None and isinstance(at, str) and dates.has_open_order(at.strip()):
            seconds, _ = self._read(at)
            self._doubt(
                f"the time {at!r} is read, but one on the first 12 days of a month will be refused unless "
                "time_format= says whether the day or the month is first"
            )
            return seconds
        seconds, _ = self._read(at)
        return seconds

    def column(self, cells: np.ndarray, blanks: Container[str] = ("",)) -> tuple[np.ndarray, bool]:
        """The seconds, NaN where blank, and whether they are dates. Raises `RowError`.

        The order of day and month that the cells show holds for later ones too. `blanks` are in lower case.
        """
        if cells.dtype.kind == "M":
            return (cells - np.datetime64(0, "s")) / _SECOND, True
        if cells.dtype.kind in "iuf" and not np.isinf(cells).any() and self._reads_numbers:
            return self._numbers(cells.astype(np.float64))
        items = cells.tolist()
        if self._reads_numbers and (numbers := _plain_numbers(items)) is not None:
            return self._numbers(numbers)
        return self._each(items, blanks)

    def _each(self, items: list[Any], blanks: Container[str]) -> tuple[np.ndarray, bool]:
        try:
            self.format = self.format or dates.order_of(
                cell.strip() for cell in items if isinstance(cell, str)
            )
        except ValueError as error:
            raise RowError(0, str(error)) from None
        known: dict[Any, float] = {"": math.nan, None: math.nan}
        seconds = np.empty(len(items))
        are_dates = False
        for row, cell in enumerate(items):
            if (value := known.get(cell)) is None:
                is_blank = cell.strip().lower() in blanks if isinstance(cell, str) else is_missing(cell)
                try:
                    value, are_dates = (math.nan, are_dates) if is_blank else self._read(cell)
                except ValueError as error:
                    raise RowError(row, str(error)) from None
                known[cell] = value
            seconds[row] = value
        return seconds, are_dates

    def required(self, cells: np.ndarray) -> tuple[np.ndarray, bool]:
        """As `column`, with no cell blank."""
        seconds, are_dates = self.column(cells)
        if np.isnan(seconds).any():
            raise RowError(np.isnan(seconds).argmax(), "a time must be given in every row")
        return seconds, are_dates

    @property
    def _reads_numbers(self) -> bool:
        """Under a pattern such as %Y%m%d, a number spells a date."""
        return self.format is None or self.format in dates.ORDERS or self.unit in UNITS

    def _read(self, at: Any) -> tuple[float, bool]:
        if isinstance(at, str):
            number = _number_in(at.strip()) if self._reads_numbers else None
            at = dates.parse_date(at.strip(), self.format) if number is None else number
        seconds, kind = read_time(at)
        if kind is not NUMBER:
            return seconds, True
        if not self._reads_numbers:
            return self._read(f"{seconds:.17g}")
        unit = self._unit_of(seconds)
        return (seconds, False) if unit is None else (float(_in_seconds(seconds, unit)), True)

    def _numbers(self, numbers: np.ndarray) -> tuple[np.ndarray, bool]:
        given = numbers[~np.isnan(numbers)]
        units = (
            {self._unit_of(number) for number in (given[0], given.min(), given.max())} if len(given) else {}
        )
        if len(units) > 1:
            return self._each(numbers.tolist(), ())
        unit = next(iter(units), None)
        return (numbers, False) if unit is None else (_in_seconds(numbers, unit), True)

    def _unit_of(self, number: float) -> str | None:
        """None if the number stays as it is."""
        unit = None if self.unit == "auto" else self.unit
        is_large = number >= _ERA[1]
        if is_large and self.unit == "auto":
            unit = looks_like(number)
        if (
            self._warn
            and (is_large or not self._has_read_number)
            and (doubt := doubt_about_unit(number, unit))
        ):
            self._doubt(doubt)
        self._has_read_number = True
        return unit

    def _doubt(self, trouble: str) -> None:
        warn = self._warn
        self._warn = None
        if warn:
            warn(trouble)


def default_unit(window: Any, has_budget: bool) -> str | None:
    """Numbers stay as they are if a duration may be in their own unit, as one that is a bare number is."""
    has_unit = window is None or isinstance(window, datetime.timedelta | np.timedelta64)
    return "auto" if has_unit and not has_budget else None


def _in_seconds(numbers: Any, unit: str) -> Any:
    if unit == "excel":  # Rounded, since a fraction of a day is never exact.
        return np.round((numbers - _EXCEL_EPOCH) * DAY, 3)
    return numbers / _PER_SECOND[unit]


def _plain_numbers(cells: list[Any]) -> np.ndarray | None:
    """A column of texts that are all digits or blank, read at once."""
    with contextlib.suppress(TypeError, ValueError):
        if "".join(cells).replace(".", "").isdecimal():
            numbers = np.array([cell or "nan" for cell in cells], float)
            return None if np.isinf(numbers).any() else numbers
    return None


def _number_in(text: str) -> float | None:
    if ":" in text:
        return None
    if _ROUNDED.fullmatch(text):
        raise ValueError(f"the time {text!r} has lost digits in a spreadsheet; export the column as text")
    if _GROUPED.fullmatch(text):
        return float(re.sub(r"\D", "", text))
    try:
        number = float(text.replace(",", ".") if _DECIMAL_COMMA.fullmatch(text) else text)
    except ValueError:
        return None
    return number if math.isfinite(number) else None


_PLAIN = TimeReader(warn=None)


def parse_time(at: Any) -> float:
    """A number as it is, or a datetime or a date that can be read only one way as Unix seconds."""
    return _PLAIN.one(at)


def time_in(kwargs: Mapping[str, Any]) -> float | None:
    """The time that river's calls carry as `at`, if they do."""
    at = kwargs.get("at")
    return None if at is None else parse_time(at)


def required_times(cells: np.ndarray) -> np.ndarray:
    """As `parse_time`, for a column. Raises `RowError`."""
    seconds, _ = TimeReader(warn=None).required(cells)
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
