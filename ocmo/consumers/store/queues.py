"""A ledger's queues as rows of a store. Memory holds only each queue's length and its ends."""

from __future__ import annotations

import struct
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import orjson

from ocmo.consumers._entries import AWAITED
from ocmo.consumers._ledger import QUEUES
from ocmo.consumers.store import _rows
from ocmo.consumers.store.database import Database

# A row's place is its queue's number and then a serial number of so many bits, so a queue is a span of rows.
_SERIAL_BITS = 40
_NUMBER = struct.Struct(">I")  # Before each id, so that queues may share an id.
_ROWS_AT_ONCE = 1000
_PLAIN = frozenset([str, int, float, bool, type(None)])
_UNKNOWN: Any = object()

Item = tuple[Hashable, Any]


class _Row(NamedTuple):
    place: int
    id: Hashable
    entry: Any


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
        self._first: _Row | None = _UNKNOWN
        self._absent: Hashable = _UNKNOWN

    def __len__(self) -> int:
        return self._length

    def _name(self, id: Hashable) -> bytes:
        return self._prefix + _rows.id_bytes(id)

    def _decoded(self, place: int, name: bytes, data: bytes) -> _Row:
        return _Row(place, _rows.id_of(name[_NUMBER.size :]), self._entry_of(_rows.loads(data)))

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
        is_awaited = getattr(entry, "stage", None) == AWAITED
        self._put(self._name(id), is_awaited, _rows.dumps(self._values_of(entry)))

    add_awaited = __setitem__

    def _put(self, name: bytes, is_awaited: bool, data: bytes) -> None:
        row = is_awaited, data, name
        insert = "INSERT OR IGNORE INTO entries (place, awaited, data, id) VALUES (?, ?, ?, ?)"
        if self._execute(insert, (self._last + 1, *row)).rowcount:
            self._last += 1
            self._length += 1
            self._first = self._first or _UNKNOWN
            self._absent = _UNKNOWN
        else:
            self._execute("UPDATE entries SET awaited = ?, data = ? WHERE id = ?", row)
            self._first = _UNKNOWN

    def _delete(self, place: int) -> None:
        self._execute("DELETE FROM entries WHERE place = ?", (place,))
        self._length -= 1
        self._first = _UNKNOWN

    def clear(self) -> None:
        self._execute("DELETE FROM entries WHERE place BETWEEN ? AND ?", (self._start, self._end))
        self._length = 0
        self._first = _UNKNOWN

    def scrub(self) -> None:
        self._database.needs_rewrite = True

    def pop(self, id: Hashable) -> Any:
        if (row := self._select(id)) is None:
            raise KeyError(id)
        place, data = row
        self._delete(place)
        return self._entry_of(_rows.loads(data))

    def _oldest(self, among: str = "WHERE 1") -> _Row | None:
        row = self._execute(
            f"SELECT place, id, data FROM entries {among} AND place BETWEEN ? AND ? ORDER BY place LIMIT 1",
            (self._start, self._end),
        ).fetchone()
        return row and self._decoded(*row)

    def first(self) -> Any:
        if self._first is _UNKNOWN:
            self._first = self._oldest()
        return self._first and self._first.entry

    def pop_first(self) -> Item:
        self.first()
        if (row := self._first) is None:
            raise KeyError("the queue is empty")
        self._delete(row.place)
        return row.id, row.entry

    def first_awaited(self) -> Item | None:
        row = self._oldest("INDEXED BY by_stage WHERE awaited")
        return row and (row.id, row.entry)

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
        for place, name, _, data in self._scan(condition, *values):
            row = self._decoded(place, name, data)
            yield row.id, row.entry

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
            row = self._decoded(*found)
            yield row.id, row.entry
            before = row.place - 1

    def check(self, id: Hashable, content: Any) -> None:
        _rows.id_bytes(id)
        content = (
            dict(content.items()) if type(content) is not dict and hasattr(content, "items") else content
        )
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
