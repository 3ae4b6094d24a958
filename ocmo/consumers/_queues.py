"""A queue of entries by id, in order of arrival: its contract, and the one in memory."""

from __future__ import annotations

import collections
from collections.abc import Hashable, Iterable, Iterator
from typing import Any, Protocol

from ocmo.consumers._entries import AWAITED


class Queue(Protocol):
    """An ordered dict, as far as a ledger needs one.

    An entry that is read may be a copy, so a change to it must be written back. That keeps its place.
    """

    def __len__(self) -> int: ...

    def __contains__(self, id: object, /) -> bool: ...

    def __setitem__(self, id: Hashable, entry: Any, /) -> None: ...

    def get(self, id: Hashable, /) -> Any: ...

    def pop(self, id: Hashable, /) -> Any: ...

    def items(self) -> Iterable[tuple[Hashable, Any]]: ...

    def newest_first(self) -> Iterator[tuple[Hashable, Any]]: ...

    def first(self) -> Any:
        """The oldest entry, or None."""

    def pop_first(self) -> tuple[Hashable, Any]: ...

    def pop_older(self, before: float) -> tuple[Hashable, Any] | None:
        """`pop_first`, if that entry came before this time."""

    def drop_older(self, before: float) -> int:
        """Drop entries until the oldest is no older than this. Returns how many."""

    def append(self, id: Hashable, entry: Any) -> None:
        """As setting it, for an id that is expected to be new."""

    def awaited_before(self, before: float) -> Iterator[tuple[Hashable, Any]]:
        """The events whose stage is `AWAITED`, oldest first, up to one that is no older than this.

        The caller must move each to a later stage.
        """

    def mentioning(self, text: str) -> Iterable[tuple[Hashable, Any]]:
        """At least the entries that hold this text as a value."""

    def check(self, id: Hashable, content: Any) -> None:
        """Raise ValueError for what could not be kept."""

    def scrub(self) -> None:
        """Leave no trace, from the next checkpoint on, of the entries that have gone."""


class MemoryQueue(collections.OrderedDict[Hashable, Any]):
    # Found on first use, since a restored queue is filled after it is made.
    _awaited: collections.deque[tuple[Hashable, Any]] | None = None

    def newest_first(self) -> Iterator[tuple[Hashable, Any]]:
        return reversed(self.items())

    def first(self) -> Any:
        for entry in self.values():
            return entry
        return None

    def pop_first(self) -> tuple[Hashable, Any]:
        return self.popitem(last=False)

    def pop_older(self, before: float) -> tuple[Hashable, Any] | None:
        for entry in self.values():
            return self.popitem(False) if entry.since < before else None
        return None

    def drop_older(self, before: float) -> int:
        count = 0
        for entry in self.values():
            if entry.since >= before:
                break
            count += 1
        for _ in range(count):
            self.popitem(False)
        return count

    def append(self, id: Hashable, entry: Any) -> None:
        self[id] = entry
        if self._awaited is not None and entry.stage == AWAITED:
            self._awaited.append((id, entry))

    def awaited_before(self, before: float) -> Iterator[tuple[Hashable, Any]]:
        if (awaited := self._awaited) is None:
            awaited = collections.deque(item for item in self.items() if item[1].stage == AWAITED)
            self._awaited = awaited
        while awaited:
            event = awaited[0][1]
            if event.stage != AWAITED:
                awaited.popleft()
            elif event.since < before:
                yield awaited.popleft()
            else:
                return

    def mentioning(self, text: str) -> Iterable[tuple[Hashable, Any]]:
        return self.items()

    def check(self, id: Hashable, content: Any) -> None:
        """Memory holds anything."""

    def scrub(self) -> None:
        """What has gone from memory is never saved."""
