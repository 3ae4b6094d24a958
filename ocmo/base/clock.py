"""The time of a stream, guarded against stray times. The joiner, evaluation and budgets all keep it so."""

from __future__ import annotations

import dataclasses
import math

# What an event is stamped with while its time is doubted. It never comes due.
IN_DOUBT = 1e308

# A silence this many times the longest so far is a leap.
_LEAP = 100
# With fewer events waiting than this, the longest silence says little, and a leap must be far larger.
BUSY = 100
# It is the clock that is wrong, once so many times in a row have leapt ahead of it.
_LEAP_RUN = 20
# Likewise once so many events in a row are over a window old, and so large a share of those that wait.
_STALE_RUN = 100
_STALE_SHARE = 0.9


@dataclasses.dataclass(slots=True)
class Clock:
    """`now` is the latest time so far, strays aside.

    Each call gets the `window` for which an event waits, and how many events wait. A time that would end
    no wait early is never doubted.
    """

    now: float = -math.inf
    longest_gap: float = 0.0
    leap_run: int = 0
    stale_run: int = 0

    @property
    def stamp(self) -> float:
        """When an event that comes now counts as having come."""
        return IN_DOUBT if self.leap_run else self.now

    def due_before(self, window: float) -> float:
        """An event is due once its stamp is earlier than this."""
        return self.now - window

    def doubts(self, at: float, window: float, n_waiting: int) -> bool:
        """Whether a time would end every wait, and is so far ahead that it is likelier to be a fault."""
        gap = at - self.now
        if gap <= window or n_waiting == 0 or self.leap_run >= _LEAP_RUN - 1:
            return False
        usual = self.longest_gap
        if n_waiting < BUSY or usual == 0:
            usual = _LEAP * max(usual, window)
        return gap > _LEAP * usual > 0

    def tell(self, at: float, window: float, n_waiting: int) -> bool:
        """Move to `at` unless it is doubted. Returns whether it was believed."""
        gap = at - self.now
        if gap > window and self.doubts(at, window, n_waiting):
            self.leap_run += 1
            return False
        if self.longest_gap < gap < math.inf:
            self.longest_gap = gap
        self.leap_run = 0
        if gap > 0:
            self.now = at
        return True

    def trust(self, at: float) -> None:
        """Move to `at`, however far ahead it is."""
        self.leap_run = 0
        if at > self.now:
            self.now = at

    def is_set_back_by(self, at: float, window: float, n_waiting: int) -> bool:
        """Count an event that has been told. After a long run of stale ones, go back to its time."""
        if not self.now - at > window:
            self.stale_run = 0
            return False
        self.stale_run += 1
        if self.stale_run < max(_STALE_RUN, _STALE_SHARE * n_waiting):
            return False
        self.now = at
        self.stale_run = 0
        self.longest_gap = 0.0
        return True
