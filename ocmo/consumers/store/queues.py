"""A ledger's queues as rows of a store. Memory holds only each queue's length and its first few rows."""

from __future__ import annotations

import dataclasses
import math
import struct
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import orjson

from ocmo.consumers._entries import AWAITED, Pending
from ocmo.consumers._ledger import QUEUES
from ocmo.consumers.store import _rows
from ocmo.consumers.store.database import Database

# A row's place is its queue's number and then a serial number of so many bits, so a queue is a span of rows.
_SERIAL_BITS = 40
_NUMBER = struct.Struct(">I")  # Before each id, so that queues may share an id.
_ROWS_AT_ONCE = 1000
_FIRST_FEW = "SELECT place, id, data FROM entries {} place BETWEEN ? AND ? ORDER BY place LIMIT 24"
_OLDEST = _FIRST_FEW.format("WHERE")
_OLDEST_AWAITED = _FIRST_FEW.format("INDEXED BY by_stage WHERE awaited AND")
_PLAIN = frozenset([str, int, float, bool, type(None)])
_UNKNOWN: Any = object()

Item = tuple[Hashable, Any]


@dataclasses.dataclass(slots=True)
class _Row:
    place: int
    name: bytes
    entry: Any


def _id_in(name: bytes) -> Hashable:
    return _rows.id_of(name[_NUMBER.size :])


def _is_awaited(entry: Any) -> bool:
    return type(entry) is Pending and entry.stage == AWAITED


class DiskQueue:
    def __init__(
        self,
        database: Database,
        number: int,
        length: int,
        values_of: Callable[[Any], list[Any]],
        entry_of: Callable[[list[Any]], Any],
    ) -> None:
        self._database = database
        self._execute = database.execute
        self._prefix = _NUMBER.pack(number)
        self._length = length
        self._values_of = values_of
        self._entry_of = entry_of
        self._start = number << _SERIAL_BITS
        self._end = self._start + 2**_SERIAL_BITS - 1
        (last,) = self._execute(
            "SELECT max(place) FROM entries WHERE place BETWEEN ? AND ?", (self._start, self._end)
        ).fetchone()
        self._last = last or self._start
        # Each call of a joiner asks for the oldest entry, and more than once whether it has seen an id.
        self._first: _Row | None = None
        self._ahead: dict[bytes, tuple[int, bytes]] = {}  # The place and the data of the oldest few.
        self._absent: Hashable = _UNKNOWN

    def __len__(self) -> int:
        return self._length

    def _name(self, id: Hashable) -> bytes:
        return self._prefix + _rows.id_bytes(id)

    def _item(self, name: bytes, data: bytes) -> Item:
        return _id_in(name), self._entry_of(_rows.loads(data))

    def _select(self, id: Hashable) -> tuple[int, bytes] | None:
        if not self._length or id is self._absent:
            return None
        row = self._execute("SELECT place, data FROM entries WHERE id = ?", (self._name(id),)).fetchone()
        if row is None:
            self._absent = id
        return row

    def __contains__(self, id: Any) -> bool:
        return self._select(id) is not None

    def get(self, id: Hashable) -> Any:
        row = self._select(id)
        return row and self._entry_of(_rows.loads(row[1]))

    def __setitem__(self, id: Hashable, entry: Any) -> None:
        name = self._name(id)
        row = _is_awaited(entry), _rows.dumps(self._values_of(entry))
        if not self._execute("UPDATE entries SET awaited = ?, data = ? WHERE id = ?", (*row, name)).rowcount:
            self._put(name, *row)
        elif name in self._ahead:
            self._ahead[name] = self._ahead[name][0], row[1]
            if self._first is not None and self._first.name == name:
                self._first = None

    def append(self, id: Hashable, entry: Any) -> None:
        if not self._put(self._name(id), _is_awaited(entry), _rows.dumps(self._values_of(entry))):
            self[id] = entry

    def _put(self, name: bytes, is_awaited: bool, data: bytes) -> bool:
        """Add a row, unless there is one of this name."""
        row = self._last + 1, name, is_awaited, data
        if not self._execute("INSERT OR IGNORE INTO entries VALUES (?, ?, ?, ?)", row).rowcount:
            return False
        self._last += 1
        self._length += 1
        self._absent = _UNKNOWN
        return True

    def _delete(self, place: int, name: bytes) -> None:
        self._execute("DELETE FROM entries WHERE place = ?", (place,))
        self._length -= 1
        self._ahead.pop(name, None)
        self._first = None

    def clear(self) -> None:
        self._execute("DELETE FROM entries WHERE place BETWEEN ? AND ?", (self._start, self._end))
        self._length = 0
        self._ahead = {}
        self._first = None

    def scrub(self) -> None:
        self._database.needs_rewrite = True

    def pop(self, id: Hashable) -> Any:
        if (row := self._select(id)) is None:
            raise KeyError(id)
        place, data = row
        self._delete(place, self._name(id))
        return self._entry_of(_rows.loads(data))

    def _oldest(self) -> _Row | None:
        if self._first is None and self._length:
            if not self._ahead:
                rows = self._execute(_OLDEST, (self._start, self._end))
                self._ahead = {name: (place, data) for place, name, data in rows.fetchall()}
            name, (place, data) = next(iter(self._ahead.items()))
            self._first = _Row(place, name, self._entry_of(_rows.loads(data)))
        return self._first

    def first(self) -> Any:
        row = self._first or self._oldest()
        return row and row.entry

    def pop_first(self) -> Item:
        if (item := self.pop_older(math.inf)) is None:
            raise KeyError("the queue is empty")
        return item

    def pop_older(self, before: float) -> Item | None:
        row = self._first or self._oldest()
        if row is None or row.entry.since >= before:
            return None
        self._delete(row.place, row.name)
        return _id_in(row.name), row.entry

    def drop_older(self, before: float) -> int:
        length = self._length
        while (row := self._first or self._oldest()) is not None and row.entry.since < before:
            self._delete(row.place, row.name)
        return length - self._length

    def awaited_before(self, before: float) -> Iterator[Item]:
        while rows := self._execute(_OLDEST_AWAITED, (self._start, self._end)).fetchall():
            for _, name, data in rows:
                id, event = self._item(name, data)
                if event.since >= before:
                    return
                yield id, event

    def _scan(self, condition: str = "1", *values: Any) -> Iterator[tuple[int, bytes, int, bytes]]:
        """Oldest first, a part at a time, so that the table may change on the way."""
        after = self._start
        while rows := self._execute(
            f"SELECT place, id, awaited, data FROM entries WHERE place > ? AND place <= ? AND {condition} "
            f"ORDER BY place LIMIT {_ROWS_AT_ONCE}",
            (after, self._end, *values),
        ).fetchall():
            yield from rows
            after = rows[-1][0]

    def _items(self, condition: str = "1", *values: Any) -> Iterator[Item]:
        return (self._item(name, data) for _, name, _, data in self._scan(condition, *values))

    def items(self) -> Iterator[Item]:
        return self._items()

    def mentioning(self, text: str) -> Iterator[Item]:
        spelt = orjson.dumps(text)[1:-1] if text.isprintable() else b""
        return self._items("(instr(data, ?) OR substr(data, 1, 1) != x'5b')", spelt)  # Or is not JSON.

    def newest_first(self) -> Iterator[Item]:
        before = self._end
        while found := self._execute(
            "SELECT place, id, data FROM entries WHERE place BETWEEN ? AND ? ORDER BY place DESC LIMIT 1",
            (self._start, before),
        ).fetchone():
            place, name, data = found
            yield self._item(name, data)
            before = place - 1

    def check(self, id: Hashable, content: Any) -> None:
        _rows.id_bytes(id)
        if type(content) is not dict and hasattr(content, "items"):
            content = dict(content.items())
        is_flat = type(content) is dict and _PLAIN.issuperset(map(type, (*content, *content.values())))
        if not is_flat:
            _rows.dumps([content])

    def export(self) -> dict[str, Any]:
        """The rows as they are, end to end, which takes no more memory than they take on disk."""
        content = bytearray()
        sizes = np.empty((self._length, 3), np.int32)
        for row, (_, name, is_awaited, data) in enumerate(self._scan()):
            sizes[row] = len(name) - _NUMBER.size, len(data), is_awaited
            content += name[_NUMBER.size :] + data
        return {"sizes": sizes, "content": np.frombuffer(content, np.uint8)}

    def restore(self, exported: Mapping[str, Any]) -> None:
        content = memoryview(exported["content"])
        start = 0
        for row in exported["sizes"]:
            id_size, data_size, is_awaited = row.tolist()
            middle = start + id_size
            name = self._prefix + content[start:middle]
            start = middle + data_size
            self._put(name, is_awaited, bytes(content[middle:start]))


class OnDisk:
    """The queues of the joiner that has this `number` in a store."""

    def __init__(self, database: Database, number: int, lengths: Sequence[int] = (0, 0, 0)) -> None:
        self.database = database
        self.number = number
        pending, early_labels, closed = lengths
        first = len(QUEUES) * number
        self.pending = DiskQueue(database, first, pending, _rows.event_values, _rows.event_of)
        self.early_labels = DiskQueue(database, first + 1, early_labels, _rows.note_values, _rows.note_of)
        self.closed = DiskQueue(database, first + 2, closed, _rows.note_values, _rows.note_of)

    def lengths(self) -> list[int]:
        return [len(getattr(self, name)) for name in QUEUES]

    def export(self) -> dict[str, Any]:
        return {"rows": {name: getattr(self, name).export() for name in QUEUES}}

    @classmethod
    def restored(cls, exported: Mapping[str, Any]) -> OnDisk:
        """In a temporary store, since a copy must not write to its original's."""
        queues = cls(Database(), 0)
        for name in QUEUES:
            getattr(queues, name).restore(exported["rows"][name])
        return queues
