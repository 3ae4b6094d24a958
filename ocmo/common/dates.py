"""Dates as people write them. dateutil parses; this keeps it from guessing."""

from __future__ import annotations

import contextlib
import datetime
import functools
import re
from collections.abc import Iterable

from ocmo.common.text import shown

# The orders of day, month and year. Each serves as a format, with any marks between them and any clock.
ORDERS = ("dmy", "mdy", "ymd")

_LONGEST = 100  # In characters.
_IN_DIGITS = re.compile(r"(\d\d?)([-/.])(\d\d?)\2(\d{4}|\d\d)(?:[ ,T]+(\d.*))?", re.ASCII)
_YEAR_FIRST = re.compile(r"(\d{4})([-/. ])(\d\d?)\2(\d\d?)(?:[ ,T]+(\d.*))?", re.ASCII)
_MONTH_NAME = re.compile("jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec", re.IGNORECASE)
_WEB_LOG = re.compile(r"(?<=/\d{4}):")  # As in 14/Mar/2025:10:00:00.
_ZONE_BEFORE_OFFSET = re.compile(r"(?:GMT|UTC)(?=[-+]\d)")  # dateutil would turn the sign around.
_ZONE_AFTER_OFFSET = re.compile(r"(?<=\d) \([^()]*\)$")
# dateutil takes what a text leaves out from a default, so a whole date reads the same under both.
_DEFAULTS = (datetime.datetime(2000, 1, 1), datetime.datetime(2004, 3, 2))


def check_format(format: str) -> str:
    """A pattern for `strptime` that gives a date, or one of `ORDERS`."""
    if format in ORDERS:
        return format
    with contextlib.suppress(ValueError, TypeError, re.error):
        example = datetime.datetime(2025, 1, 31, tzinfo=datetime.UTC)
        if datetime.datetime.strptime(example.strftime(format), format).day == example.day:
            return format
    raise ValueError(
        "time_format= must be dmy, mdy, ymd or a strptime pattern with a day, such as '%d/%m/%Y %H:%M', "
        f"got {format!r}"
    )


def parse_date(text: str, format: str | None = None) -> datetime.datetime:
    """Raises ValueError unless there is just one reading. A text off the pattern is read in its order."""
    is_pattern = format is not None and format not in ORDERS
    if format and is_pattern:
        with contextlib.suppress(ValueError):
            return datetime.datetime.strptime(text, format)
    with contextlib.suppress(ValueError):
        return datetime.datetime.fromisoformat(text)
    try:
        readings = set(_readings(text, _order_in(format) if format and is_pattern else format))
    except (ValueError, ArithmeticError):
        readings = set()
    if len(readings) > 1:
        raise ValueError(
            f"the time {shown(text)} may have its day or its month first; say which with time_format= "
            "(dmy, mdy, ymd or a strptime pattern)"
        )
    if not readings and is_pattern:
        raise ValueError(f"the time {shown(text)} does not fit time_format= {format!r}")
    if not readings:
        order = f" in the order {format}" if format else ""
        raise ValueError(
            f"a time must be a number, ISO 8601 or a whole date{order}, with any zone as UTC or an offset; "
            f"for another spelling give time_format=, got {shown(text)}"
        )
    return readings.pop()


def has_open_order(text: str) -> bool:
    """Whether other dates that are spelt so could be read in two ways, even if this one cannot."""
    match = _IN_DIGITS.fullmatch(text)
    return match is not None and match[2] != "."


def order_of(texts: Iterable[str]) -> str | None:
    """The order that a column of dates shows, or None if it leaves that to each date."""
    days = {match.groups()[:4] for match in map(_IN_DIGITS.fullmatch, texts) if match}
    if not days:
        return None
    # Any two-digit year so far is a day too, so it is taken to be first only if the first field varies less.
    may_start_with_year = len({day[0] for day in days}) < len({day[3] for day in days})
    orders: tuple[str, ...] = ORDERS if may_start_with_year else ORDERS[:2]
    if all(mark == "." and len(last) == 4 for _, mark, _, last in days):
        orders = orders[:1] if any(_day(*day, "dmy") for day in days) else orders
    fits = {order: sum(_day(*day, order) is not None for day in days) for order in orders}
    best = [order for order in orders if fits[order] == max(fits.values())]
    if "ymd" in best and fits["ymd"] and len(best) > 1:
        raise ValueError(
            "the dates may have their year first or last; say which with time_format= (ymd, dmy or mdy)"
        )
    return best[0] if len(best) == 1 else None


def _order_in(pattern: str) -> str | None:
    order = "".join(re.findall("%([dmyY])", pattern)).lower()
    return order if order in ORDERS[:2] else None


def _readings(text: str, order: str | None) -> Iterable[datetime.datetime]:
    if len(text) > _LONGEST:
        return []
    if match := _YEAR_FIRST.fullmatch(text):
        order = "ymd"
    elif not (match := _IN_DIGITS.fullmatch(text)):
        return _with_month_name(text)
    first, mark, second, last, clock = match.groups()
    orders = [order] if order else ["dmy"] if mark == "." else ["dmy", "mdy"]
    days = (_day(first, mark, second, last, order) for order in orders)
    return [datetime.datetime.combine(day, _clock(clock or "0:00")) for day in days if day]


def _with_month_name(text: str) -> list[datetime.datetime]:
    if not _MONTH_NAME.search(text):
        return []
    one, other = (_parsed(_WEB_LOG.sub(" ", text), default) for default in _DEFAULTS)
    return [one] if one == other else []


@functools.lru_cache(2**12)
def _day(first: str, mark: str, second: str, last: str, order: str) -> datetime.date | None:
    year = first if order == "ymd" else last
    pattern = " ".join("%Y" if field == "y" and len(year) == 4 else f"%{field}" for field in order)
    try:
        return datetime.datetime.strptime(f"{first} {second} {last}", pattern).date()
    except ValueError:
        return None


@functools.lru_cache(2**17)  # Enough for each second of a day.
def _clock(text: str) -> datetime.time:
    moment = _parsed(f"{_DEFAULTS[0].date()} {text}", _DEFAULTS[0])
    if moment.date() != _DEFAULTS[0].date():
        raise ValueError(text)
    return moment.timetz()


def _parsed(text: str, default: datetime.datetime) -> datetime.datetime:
    from dateutil import parser  # Only now, since ISO 8601 does without it.

    text = _ZONE_AFTER_OFFSET.sub("", _ZONE_BEFORE_OFFSET.sub(" ", text))
    return parser.parse(text, default=default, tzinfos=_zone)


def _zone(name: str | None, offset: int | None) -> datetime.tzinfo | None:
    if name and offset is None:  # CST and IST each name several zones.
        raise ValueError(name)
    return None if offset is None else datetime.timezone(datetime.timedelta(seconds=offset))
