"""When rows come due, by the clock that a joiner keeps, for many rows at once."""

from __future__ import annotations

import numpy as np

from ocmo.base.clock import Clock

# After a row that the clock had to judge, so many are looked at; twice as many if all of those are ordinary.
_FIRST_REACH = 64


class Queue:
    """The stamps of the rows that wait. They never fall, so those that are due are at the front."""

    def __init__(self) -> None:
        self._clock = Clock()
        self._stamps = np.empty(0)
        self._n_gone = 0

    def advance(self, times: np.ndarray, window: float) -> tuple[np.ndarray, np.ndarray]:
        """For each new row: the clock, and how many rows in all have come due before it is decided."""
        first = len(self._stamps)
        stamps = np.concatenate([self._stamps, times])
        now = np.empty(len(times))
        n_due = np.zeros(len(times), np.int64)
        row = due = 0
        reach = len(times)
        while row < len(times):
            latest = self._ordinary(times[row : row + reach], window)
            span = slice(row, row + len(latest))
            if len(latest):
                now[span] = stamps[first:][span] = latest
                n_due[span] = np.maximum(np.searchsorted(stamps[: first + span.stop], latest - window), due)
                row = span.stop
                reach = 2 * reach if len(latest) == reach else _FIRST_REACH
            else:
                n_due[row] = due + self._judge(float(times[row]), window, stamps[due : first + row + 1])
                now[row] = self._clock.now
                row += 1
                reach = _FIRST_REACH
            due = int(n_due[row - 1])
        total = self._n_gone + n_due.astype(float)
        self._stamps = stamps[due:]
        self._n_gone += due
        return now, total

    def _ordinary(self, times: np.ndarray, window: float) -> np.ndarray:
        """The clock at each of the first rows that are within a window of it, which it simply follows."""
        clock = self._clock
        if clock.leap_run or clock.stale_run or not abs(times[0] - clock.now) <= window:
            return times[:0]
        latest = np.maximum.accumulate(np.append(clock.now, times))
        count = int(np.append(np.abs(times - latest[:-1]) > window, True).argmax())
        clock.longest_gap = max(clock.longest_gap, float(np.diff(latest[: count + 1]).max()))
        clock.trust(float(latest[count]))
        return latest[1 : count + 1]

    def _judge(self, at: float, window: float, stamps: np.ndarray) -> int:
        """One row, whose stamp is the last of `stamps`. Returns how many of the others come due."""
        clock = self._clock
        waiting = stamps[:-1]
        due = 0
        if clock.tell(at, window, len(waiting)):
            waiting[np.searchsorted(waiting, clock.now) :] = clock.now
            due = int(np.searchsorted(waiting, clock.due_before(window)))
        if clock.is_set_back_by(at, window, len(waiting) - due):
            waiting[np.searchsorted(waiting, clock.now) :] = clock.now
        stamps[-1] = clock.stamp
        return due
