"""The compiled side of `ReportHistory`: a table of fixed size, with a row for each entity.

Rows are handed out in order, and found through a small hashed index, so that few entities touch few pages.
An event comes as `cells`: the identity of each id, which is 0 where it is missing, and then each amount.
"""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from ocmo._kernels import Record, event_kernel, step
from ocmo._kernels.hashing import mix
from ocmo._kernels.records import doubles, record_type

SPANS = ("hour", "day", "week", "month", "year")
_HALF_LIVES = (1 / 24, 1.0, 7.0, 30.0, 365.0)  # In days.
_N_SPANS = len(SPANS)
_WEEK = SPANS.index("week")
_MONTH = SPANS.index("month")
_YEAR = SPANS.index("year")

FIGURES = (
    *(f"events this {span}" for span in SPANS),
    *(f"report rate this {span}" for span in SPANS),
    "reports this week",
    "reports this month",
    "days since its last event",
    "days since its last reported event",
)
_N_FIGURES = len(FIGURES)
_FIRST_RATE = FIGURES.index("report rate this hour")
_WEEKS_REPORTS = FIGURES.index("reports this week")
_MONTHS_REPORTS = FIGURES.index("reports this month")
_SINCE_EVENT = FIGURES.index("days since its last event")
_SINCE_REPORTED = FIGURES.index("days since its last reported event")

MOST_AMOUNTS = 8
WAYS = 8  # An entity may be in any of this many places, and takes over the one with the least to lose.
_PRIOR_REPORTS = 0.5  # Added to the reports heard and to those expected, so that a new entity is typical.
_USUAL_OF = 100  # The usual amount is a mean of all so far, and then fades over about this many.
_REPORT_WORTH = 1000.0  # In events: reports are rare, and cannot be counted again.
_MOST_DAYS = 1e6  # Keeps the age of a stray time within single precision.

ENTITY = record_type(
    [("identity", "i8"), ("n_reports", "i4"), ("n_latest", "i4")],
    doubles("time"),  # Of its last event. The sums are faded to this time.
    [("events", "f8", (_N_SPANS,)), ("reports", "f8", (_N_SPANS,))],
    # Its two latest reported events, so that one can be taken back: their times, and each `Report.since`.
    [("latest", "f8", (2,)), ("latest_since", "f8", (2,))],
    [("usual", "f4", (MOST_AMOUNTS,)), ("n_amounts", "u1", (MOST_AMOUNTS,))],
)
# Row 0 counts the whole stream, so 0 in the index is a free place.
STREAM = 0
PLACE = np.dtype("i4")


@step
def _fading(elapsed: float, day: float, span: int) -> float:
    """A row from the future was written at a stray time, and fades as an old one does."""
    return math.exp(abs(elapsed) / day * (-math.log(2) / _HALF_LIVES[span]))


@step
def _first_way(index: np.ndarray, identity: int) -> int:
    return mix((identity ^ (identity >> 32)) & 0xFFFFFFFF) % (len(index) // WAYS) * WAYS


@step
def _find(index: np.ndarray, rows: np.ndarray, identity: int) -> int:
    first = _first_way(index, identity)
    for way in range(first, first + WAYS):
        if index[way] != STREAM and rows[index[way]].identity == identity:
            return index[way]
    return -1


@step
def _least_worth(index: np.ndarray, rows: np.ndarray, first: int, now: float, day: float) -> int:
    found = index[first]
    least = math.inf
    for way in range(first, first + WAYS):
        row = rows[index[way]]
        worth = row.events[_MONTH] * _fading(now - row.time, day, _MONTH)
        worth += _REPORT_WORTH * row.reports[_YEAR] * _fading(now - row.time, day, _YEAR)
        if worth < least:
            found = index[way]
            least = worth
    return found


@step
def _start(row: Record, identity: int, now: float) -> None:
    row.identity = identity
    row.time = now
    row.n_reports = 0
    row.n_latest = 0
    for span in range(_N_SPANS):
        row.events[span] = 0.0
        row.reports[span] = 0.0
    for amount in range(MOST_AMOUNTS):
        row.usual[amount] = 0.0
        row.n_amounts[amount] = 0


@step
def _claim(index: np.ndarray, rows: np.ndarray, identity: int, now: float, day: float) -> int:
    """The entity's row. The stream's row has no identity, and keeps the number of entities there."""
    found = _find(index, rows, identity)
    if found >= 0:
        return found
    first = _first_way(index, identity)
    for way in range(first, first + WAYS):
        if index[way] == STREAM:
            rows[STREAM].identity += 1
            found = rows[STREAM].identity
            index[way] = found
            break
    if found < 0:
        found = _least_worth(index, rows, first, now, day)
    _start(rows[found], identity, now)
    return found


@step
def _fade_to(row: Record, now: float, day: float) -> None:
    for span in range(_N_SPANS):
        fading = _fading(now - row.time, day, span)
        row.events[span] *= fading
        row.reports[span] *= fading
    row.time = now


@step
def _count(row: Record, now: float, day: float) -> None:
    _fade_to(row, now, day)
    for span in range(_N_SPANS):
        row.events[span] += 1.0


@step
def _is_amount(value: float) -> bool:
    return 0.0 <= value < math.inf


@step
def _look_unknown(figures: np.ndarray) -> None:
    for span in range(_N_SPANS):
        figures[span] = 0.0
        figures[_FIRST_RATE + span] = 1.0
    figures[_WEEKS_REPORTS] = 0.0
    figures[_MONTHS_REPORTS] = 0.0


@step
def _look_known(stream: Record, row: Record, now: float, day: float, figures: np.ndarray) -> None:
    for span in range(_N_SPANS):
        # The stream lacks the same share of its reports as the entity does, so the lack cancels.
        fading = _fading(now - stream.time, day, span)
        stream_rate = stream.reports[span] * fading / (stream.events[span] * fading + 1.0)
        fading = _fading(now - row.time, day, span)
        events = row.events[span] * fading
        reports = row.reports[span] * fading
        figures[span] = events
        figures[_FIRST_RATE + span] = (reports + _PRIOR_REPORTS) / (events * stream_rate + _PRIOR_REPORTS)
        if span == _WEEK:
            figures[_WEEKS_REPORTS] = reports
        if span == _MONTH:
            figures[_MONTHS_REPORTS] = reports
    figures[_SINCE_EVENT] = min(abs(now - row.time) / day, _MOST_DAYS)
    if row.n_latest > 0:
        figures[_SINCE_REPORTED] = min(abs(now - row.latest[0]) / day, _MOST_DAYS)


def _look(index: Any, rows: Any, cells: Any, n_ids: int, now: float, day: float, values: Any) -> None:
    n_amounts = min(len(cells) - n_ids, MOST_AMOUNTS)
    width = _N_FIGURES + n_amounts
    for position in range(len(values)):
        values[position] = math.nan
    if n_amounts < 0 or n_ids * width > len(values):
        return
    for k in range(n_ids):
        if cells[k] == 0:
            continue
        figures = values[k * width :]
        found = _find(index, rows, int(cells[k]))
        if found < 0:
            _look_unknown(figures)
            continue
        row = rows[found]
        _look_known(rows[STREAM], row, now, day, figures)
        for amount in range(n_amounts):
            if row.n_amounts[amount] > 0 and _is_amount(cells[n_ids + amount]):
                figures[_N_FIGURES + amount] = math.log1p(cells[n_ids + amount]) - row.usual[amount]


def _commit(index: Any, rows: Any, cells: Any, n_ids: int, now: float, day: float) -> None:
    _count(rows[STREAM], now, day)
    for k in range(min(n_ids, len(cells))):
        if cells[k] == 0:
            continue
        row = rows[_claim(index, rows, int(cells[k]), now, day)]
        _count(row, now, day)
        for amount in range(min(len(cells) - n_ids, MOST_AMOUNTS)):
            if _is_amount(cells[n_ids + amount]):
                row.n_amounts[amount] = min(row.n_amounts[amount], _USUAL_OF - 1) + 1
                surprise = math.log1p(cells[n_ids + amount]) - row.usual[amount]
                row.usual[amount] += surprise / row.n_amounts[amount]


@step
def _add_report(row: Record, time: float, since: float, now: float, day: float) -> None:
    if time > row.time:  # Its event was not counted here, or has been pushed out.
        _fade_to(row, time, day)
    for span in range(_N_SPANS):
        row.reports[span] += _fading(row.time - time, day, span)
    row.n_reports = min(row.n_reports + 1, 2**31 - 2)
    if row.n_latest > 0 and row.latest[0] > now:  # From before the clock was set back.
        row.n_latest = 0
    if row.n_latest == 0 or time >= row.latest[0]:
        row.latest[1] = row.latest[0]
        row.latest_since[1] = row.latest_since[0]
        row.latest[0] = time
        row.latest_since[0] = since
    elif row.n_latest == 1 or time >= row.latest[1]:
        row.latest[1] = time
        row.latest_since[1] = since
    row.n_latest = min(row.n_latest + 1, 2)


@step
def _take_back(row: Record, time: float, since: float, day: float) -> None:
    if row.n_latest > 0 and row.latest_since[0] == since:
        time = row.latest[0]
        row.latest[0] = row.latest[1]
        row.latest_since[0] = row.latest_since[1]
        row.n_latest -= 1
    elif row.n_latest > 1 and row.latest_since[1] == since:
        time = row.latest[1]
        row.n_latest = 1
    row.n_reports = max(row.n_reports - 1, 0)
    for span in range(_N_SPANS):
        left = row.reports[span] - _fading(row.time - time, day, span)
        row.reports[span] = max(left, 0.0) if row.n_reports > 0 else 0.0
    row.n_latest = min(row.n_latest, row.n_reports)


def _hear(
    index: Any, rows: Any, identities: Any, time: float, since: float, stands: bool, now: float, day: float
) -> None:
    """`time` is that of the reported event. A report that no longer `stands` is taken back."""
    if stands:
        _add_report(rows[STREAM], time, since, now, day)
    else:
        _take_back(rows[STREAM], time, since, day)
    for k in range(len(identities)):
        identity = int(identities[k])
        if identity == 0:
            continue
        if stands:
            found = _find(index, rows, identity)
            if found < 0:
                found = _claim(index, rows, identity, now, day)
                rows[found].time = time
                _count(rows[found], time, day)
            _add_report(rows[found], time, since, now, day)
        elif _find(index, rows, identity) >= 0:
            _take_back(rows[_find(index, rows, identity)], time, since, day)


_TABLE_AND_CELLS = (PLACE, ENTITY, np.dtype("f8"))


@functools.cache
def look_kernel() -> Any:
    return event_kernel(_look, *_TABLE_AND_CELLS, int, float, float, np.dtype("f4"))


@functools.cache
def commit_kernel() -> Any:
    return event_kernel(_commit, *_TABLE_AND_CELLS, int, float, float)


@functools.cache
def hear_kernel() -> Any:
    return event_kernel(_hear, *_TABLE_AND_CELLS, float, float, bool, float, float)
