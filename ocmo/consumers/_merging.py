"""Several sources of events and labels as one stream, in order of time.

A message passes only when no source can still bring an earlier one. So with a backlog on any source, a label
neither comes too late for its event, nor reaches the model before the decisions that were made without it.
"""

from __future__ import annotations

import collections
import heapq
import math
from typing import Generic, TypeVar

Item = TypeVar("Item")

QUIET_SECONDS = 5.0  # With no event for so long, a consumer takes the events to have stopped.


class Source(Generic[Item]):
    """Messages that have been read and not yet passed. They keep their order."""

    def __init__(self, *, has_events: bool) -> None:
        self.has_events = has_events
        self.is_idle = False  # It has given all that it has for now, so nothing waits for it.
        self.waiting: collections.deque[tuple[float, Item]] = collections.deque()

    def add(self, item: Item, at: float | None) -> None:
        """An item with no time, such as a bad message, goes right after the one before it."""
        if at is None:
            at = self.waiting[-1][0] if self.waiting else -math.inf
        self.waiting.append((at, item))

    @property
    def is_awaited(self) -> bool:
        return not (self.waiting or self.is_idle)


class Merge(Generic[Item]):
    """`window` is how long a label may take, and `event_time` the time of the last event that passed."""

    def __init__(self, window: float, event_time: float = -math.inf) -> None:
        self.sources: list[Source[Item]] = []
        self.event_time = event_time
        self._window = window

    def new_source(self, *, has_events: bool) -> Source[Item]:
        self.sources.append(source := Source[Item](has_events=has_events))
        return source

    def take(self, most: int, *, events_have_stopped: bool = False) -> list[Item]:
        """The items whose turn it is. At equal times, events come first.

        A label waits for a later event, which costs no decision anything. Once the events have stopped, the
        labels pass that can still belong to one of them.
        """
        if any(source.is_awaited for source in self.sources):
            return []
        turns = [self._turn(number) for number, source in enumerate(self.sources) if source.waiting]
        heapq.heapify(turns)
        n_with_events = sum(not is_label for _, is_label, _ in turns)
        taken: list[Item] = []
        while turns and len(taken) < most:
            at, is_label, number = turns[0]
            if not n_with_events and at > self._last_for_labels(events_have_stopped):
                break
            source = self.sources[number]
            taken.append(source.waiting.popleft()[1])
            if not is_label and at > -math.inf:
                self.event_time = at
            if source.waiting:
                heapq.heapreplace(turns, self._turn(number))
            elif source.is_idle:
                heapq.heappop(turns)
                n_with_events -= not is_label
            else:
                break
        return taken

    def _last_for_labels(self, events_have_stopped: bool) -> float:
        if events_have_stopped:
            return self.event_time + self._window
        return math.nextafter(self.event_time, -math.inf)

    def _turn(self, number: int) -> tuple[float, bool, int]:
        source = self.sources[number]
        waiting = source.waiting
        at = waiting[0][0]
        # A stray time, far ahead of those that follow it, must not hold them up.
        if at - self._window > waiting[-1][0] and at - self._window > waiting[len(waiting) // 2][0]:
            at = -math.inf
        return at, not source.has_events, number

    def trouble(self) -> str | None:
        """Why labels wait although all events have passed, if they are too far ahead to belong to any."""
        if any(source.has_events and (source.waiting or not source.is_idle) for source in self.sources):
            return None
        first = min((source.waiting[0][0] for source in self.sources if source.waiting), default=-math.inf)
        if not self.event_time + self._window < first or self.event_time == -math.inf:
            return None
        return (
            f"labels wait for later events: the next has the time {first:.0f}, which is more than a window "
            f"after the last event's, {self.event_time:.0f}. Check that both have times of one kind"
        )
