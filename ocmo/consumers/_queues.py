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

    def add_awaited(self, id: Hashable, event: Any) -> None:
        """Append an event whose stage is `AWAITED`."""

    def first_awaited(self) -> tuple[Hashable, Any] | None:
        """The oldest event that is still at that stage."""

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

    def add_awaited(self, id: Hashable, event: Any) -> None:
        self[id] = event
        if self._awaited is not None:
            self._awaited.append((id, event))

    def first_awaited(self) -> tuple[Hashable, Any] | None:
        if (awaited := self._awaited) is None:
            awaited = collections.deque(item for item in self.items() if item[1].stage == AWAITED)
            self._awaited = awaited
        while awaited and awaited[0][1].stage != AWAITED:
            awaited.popleft()
        return awaited[0] if awaited else None

    def mentioning(self, text: str) -> Iterable[tuple[Hashable, Any]]:
        return self.items()

    def check(self, id: Hashable, content: Any) -> None:
        """Memory holds anything."""

    def scrub(self) -> None:
        """What has gone from memory is never saved."""
