"""When each event is decided, and when its label is learned."""

from __future__ import annotations

import warnings
from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

import numpy as np

from ocmo.common.checks import RowError, integer, optional
from ocmo.common.times import DURATION, TimeReader
from ocmo.engine.horizon import WAIT
from ocmo.evaluate._queue import Queue
from ocmo.features.spelling import MISSING

# With so many times more negatives lost than heard of, it is a stream of reports.
_FAR_MORE = 10


class Timing(NamedTuple):
    """A row is learned before the first later row whose `now` is past its `due`; or never, if that is inf.

    Both count rows, unless labels are learned at their own times.
    `times` are the rows' own, if they have any. A row whose label `is_lost` is learned as `missing`.
    """

    now: np.ndarray
    due: np.ndarray
    times: np.ndarray | None
    is_lost: np.ndarray
    clock: np.ndarray | None = None  # Under a window: the time by the clock.
    known: np.ndarray | None = None  # When each label comes.


class Timetable:
    """Holds the arguments of `progressive` that say how late labels are."""

    def __init__(
        self,
        delay: int = 0,
        time: Any = None,
        label_time: Any = None,
        window: Any = None,
        missing: Any = None,
        wait: bool | str = "auto",
        times: TimeReader | None = None,
    ) -> None:
        self.times = times or TimeReader()
        self.wait = WAIT.check("progressive: wait", wait)
        self._delay = integer(0).check("progressive: delay", delay)
        self._window = optional(DURATION).check("progressive: window", window)
        self._time = time
        self._label_time = label_time
        self.missing = missing
        is_timed = label_time is not None or window is not None
        if is_timed and time is None:
            raise ValueError("label_time= and window= need time=, the column that says when each event came")
        if is_timed and delay:
            raise ValueError("delay= counts rows, so it goes with neither label_time= nor window=")
        if missing is not None and window is None:
            raise ValueError(
                "missing= is the label of an event that got none within window=, so give that too"
            )
        self.columns = [name for name in (time, label_time) if name is not None]
        self.is_late = is_timed or delay > 1
        self.allows_blank_labels = is_timed
        self.has_label_times = label_time is not None
        self.has_dates = False
        self._rows = 0
        self._queue = Queue()
        self._last_time = -np.inf
        self._is_in_order = True
        self._longest_delay = 0.0
        self._n_rows_by_fate = np.zeros(4, int)

    def set_aside(self, column: Hashable) -> None:
        """Have one more column taken out of the features, and handed over with each chunk."""
        self.columns = list(dict.fromkeys([*self.columns, column]))

    @property
    def report_window(self) -> float | None:
        """The window, if labels have times of their own. Without those it is how late each one is."""
        return None if self._label_time is None else self._window

    def note_untimed(self, is_lost: np.ndarray, positives: np.ndarray) -> None:
        """Count rows whose label never comes, to tell if that is the fate of a whole class."""
        if self._label_time is not None and self.missing is None:
            self._n_rows_by_fate += np.bincount(2 * is_lost + positives, minlength=4)

    def warn_of_one_class(self) -> None:
        heard_negatives, heard_positives, lost_negatives, _ = self._n_rows_by_fate.tolist()
        if heard_positives and lost_negatives > _FAR_MORE * heard_negatives:
            warnings.warn(
                f"hardly any negative has a time in {self._label_time!r}, so the model has learned little "
                "but positives. If silence means negative, say so with --window and --missing (in Python, "
                "window= and missing=False)",
                stacklevel=4,
            )

    def timing(self, cells: Mapping[Hashable, Any], is_blank: np.ndarray) -> Timing | None:
        """For the next rows, given their cells of `columns`. None if there is nothing to say."""
        count = len(is_blank)
        if count == 0 or (not self.is_late and self._time is None):
            return None
        rows = self._rows + np.arange(count, dtype=float)
        timing = Timing(rows, rows + self._delay - 0.5, None, is_blank)
        if self._time is not None:
            times = self._read(self._time, cells)
            self._refuse(np.isnan(times), f"the time in column {self._time!r} is missing")
            self._warn_of_disorder(times)
            timing = (
                self._by_time(timing, times, cells)
                if self.allows_blank_labels
                else timing._replace(times=times)
            )
        self._rows += count
        is_dropped = timing.is_lost & (self.missing is None)
        return timing._replace(due=np.where(is_dropped, np.inf, timing.due))

    def _by_time(self, by_row: Timing, times: np.ndarray, cells: Mapping[Hashable, Any]) -> Timing:
        known = times if self._label_time is None else self._read(self._label_time, cells)
        self._refuse(known < times, f"{self._label_time!r} is before {self._time!r}, so the label would leak")
        if self._window is None:
            # No event waits longer than this, which is all that the clock's guard needs to know.
            self._longest_delay = max(self._longest_delay, np.nanmax(known - times, initial=0.0))
            now, _ = self._queue.advance(times, self._longest_delay)
            return Timing(
                np.maximum.accumulate(now), known, times, by_row.is_lost | np.isnan(known), None, known
            )
        now, n_due = self._queue.advance(times, self._window)
        is_in_time = known <= np.maximum(now, times) + self._window
        is_lost = by_row.is_lost | ~is_in_time
        if self.wait is False:
            due = np.where(is_lost, np.maximum(now, times) + self._window, known)
            return Timing(np.maximum.accumulate(now), due, times, is_lost, None, known)
        return Timing(n_due, by_row.now + 0.5, times, is_lost, now, known)

    def _read(self, name: Hashable, cells: Mapping[Hashable, Any]) -> np.ndarray:
        try:
            seconds, are_dates = self.times.column(cells[name], MISSING)
        except RowError as error:
            raise ValueError(f"row {self._rows + error.row + 1:,}, column {name!r}: {error}") from None
        if name == self._time:
            self.has_dates = are_dates
        elif are_dates != self.has_dates and not np.isnan(seconds).all():
            raise ValueError(
                f"one of the columns {self._time!r} and {name!r} holds dates, and the other numbers"
            )
        return seconds

    def _refuse(self, faults: np.ndarray, cause: str) -> None:
        if faults.any():
            raise ValueError(f"row {self._rows + faults.argmax() + 1:,}: {cause}")

    def _warn_of_disorder(self, times: np.ndarray) -> None:
        is_behind = np.diff(times, prepend=self._last_time) < 0
        self._last_time = times[-1]
        if self._is_in_order and is_behind.any():
            self._is_in_order = False
            where = f"row {self._rows + is_behind.argmax() + 1:,} is earlier than one before it"
            warnings.warn(f"the rows are not in order of {self._time!r}: {where}; sort them", stacklevel=2)
