"""The bookkeeping of a join: which events wait for a label, and which labels wait for an event."""

from __future__ import annotations

import itertools
import math
from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple, Protocol

import numpy as np

from ocmo._kernels.records import checked_array
from ocmo.base.clock import Clock
from ocmo.consumers import _columns
from ocmo.consumers._entries import FINAL, Note, Pending
from ocmo.consumers._queues import MemoryQueue, Queue

QUEUES = ("pending", "early_labels", "closed")


class Queues(Protocol):
    """A ledger's three queues, wherever they are kept."""

    @property
    def pending(self) -> Queue: ...

    @property
    def early_labels(self) -> Queue: ...

    @property
    def closed(self) -> Queue: ...

    def export(self) -> dict[str, Any]: ...


class InMemory(NamedTuple):
    pending: MemoryQueue
    early_labels: MemoryQueue
    closed: MemoryQueue

    @classmethod
    def empty(cls) -> InMemory:
        return cls(MemoryQueue(), MemoryQueue(), MemoryQueue())

    @classmethod
    def restored(cls, exported: Mapping[str, Any]) -> InMemory:
        return cls(
            MemoryQueue(_columns.restored_events(exported["pending"])),
            MemoryQueue(_columns.restored_notes(exported["early_labels"], bool)),
            MemoryQueue(_columns.restored_notes(exported["closed"], int)),
        )

    def export(self) -> dict[str, Any]:
        return {
            "pending": _columns.export_events(self.pending),
            "early_labels": _columns.export_notes(self.early_labels),
            "closed": _columns.export_notes(self.closed),
        }


class Ledger:
    """Three queues in order of arrival, whose entries each stay for one window.

    So that a commit to Kafka can write only what has changed, an entry has the `generation` in which it came,
    and `edited` names the older ones that have since changed or left out of turn.
    """

    def __init__(self, answers_are_in_memos: bool = False) -> None:
        # They are with many classes. With two, a memo is not needed, and may name the event's segment.
        self._answers_are_in_memos = answers_are_in_memos
        self.clock = Clock()
        self.generation = 0
        self.edited: dict[tuple[str, Hashable], None] = {}
        self.use(InMemory.empty())

    def use(self, queues: Queues) -> None:
        self.queues = queues
        self.pending = queues.pending
        self.early_labels = queues.early_labels
        self.closed = queues.closed

    def move_to(self, queues: Queues) -> None:
        """Go on with other queues, which get all entries."""
        for name in QUEUES:
            queue = getattr(queues, name)
            for id, entry in getattr(self, name).items():
                queue[id] = entry
        self.use(queues)

    def write(self, queue: str, id: Hashable, entry: Pending | Note) -> None:
        """Keep an entry that is new or has changed."""
        getattr(self, queue)[id] = entry
        if entry.generation < self.generation:
            self.edited[queue, id] = None

    def remove(self, queue: str, id: Hashable) -> Any:
        """Take an entry out of turn."""
        entry = getattr(self, queue).pop(id)
        if entry.generation < self.generation:
            self.edited[queue, id] = None
        return entry

    def find(self, id: Hashable) -> Pending | None:
        """The event that is pending under this id, or else what is left of a closed one."""
        if (event := self.pending.get(id)) is not None:
            return event
        note = self.closed.get(id)
        return note and note.decided

    def close(self, id: Hashable, event: Pending, reason: Any, cap: int) -> None:
        """Remember an id that is not pending, and its decision. The event itself is stripped."""
        event.strip(self._answers_are_in_memos)
        closed = self.closed
        closed.append(id, Note(self.clock.stamp, reason, self.generation, event))
        if len(closed) > cap:
            closed.pop_first()

    def erase(self, id: Hashable) -> None:
        event = self.remove("pending", id)
        event.stage = FINAL
        event.x = None

    def restamp(self) -> None:
        """The newest entries, if they are stamped later than the clock, count as having come now."""
        now = self.clock.now
        for name in QUEUES:
            newest = getattr(self, name).newest_first()
            for id, entry in list(itertools.takewhile(lambda item: item[1].since > now, newest)):
                self.write(name, id, entry.stamped(now))

    def export(self) -> dict[str, Any]:
        return {
            "clock": None if self.clock.now == -math.inf else self.clock.now,
            "longest_gap": self.clock.longest_gap,
            **self.queues.export(),
        }

    def restore(self, exported: Mapping[str, Any], queues: Queues) -> None:
        clock = exported["clock"]
        now = -math.inf if clock is None else float(checked_array("clock", clock, (), np.dtype(float)))
        self.clock = Clock(now, float(exported["longest_gap"]))
        self.use(queues)
