"""Joiners in a store. Each is written without its queues, whose rows are there already."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from ocmo.consumers._changes import emptied
from ocmo.consumers.store import _rows
from ocmo.consumers.store.database import Database
from ocmo.consumers.store.queues import OnDisk
from ocmo.persist import saved

if TYPE_CHECKING:
    from ocmo.consumers.joiner import LabelJoiner


class StoredJoiners:
    """A lone joiner has the key None. A consumer's have strings, and it keeps `notes` beside them."""

    def __init__(self, database: Database, allow_pickle: bool, name: object = None) -> None:
        self.database = database
        self._allow_pickle = allow_pickle
        self._name = str(name or database.path)

    def __contains__(self, key: str | None) -> bool:
        found = self.database.execute("SELECT 1 FROM joiners WHERE key = ?", (_rows.id_bytes(key),))
        return found.fetchone() is not None

    def __iter__(self) -> Iterator[Any]:
        keys = self.database.execute("SELECT key FROM joiners ORDER BY number").fetchall()
        return (_rows.id_of(key) for (key,) in keys)

    def add(self, key: str | None, joiner: LabelJoiner) -> None:
        """Move a joiner's queues into the store, where they stay. `write` saves the rest of it."""
        added = self.database.execute("INSERT INTO joiners (key) VALUES (?)", (_rows.id_bytes(key),))
        joiner._ledger.move_to(OnDisk(self.database, added.lastrowid or 0))

    def write(self, key: str | None, joiner: LabelJoiner) -> None:
        queues: Any = joiner._ledger.queues
        with emptied(joiner._ledger):
            data = saved.pack(joiner, {})
        row = _rows.dumps(queues.lengths()), data, _rows.id_bytes(key)
        self.database.execute("UPDATE joiners SET lengths = ?, data = ? WHERE key = ?", row)

    def read(self, key: str | None) -> LabelJoiner:
        number, lengths, data = self.database.execute(
            "SELECT number, lengths, data FROM joiners WHERE key = ?", (_rows.id_bytes(key),)
        ).fetchone()
        joiner = saved.unpack(data, self._allow_pickle, self._name).model
        joiner._ledger.use(OnDisk(self.database, number, _rows.loads(lengths)))
        return joiner

    def write_notes(self, template: LabelJoiner, notes: dict[str, Any]) -> None:
        self.database.execute("REPLACE INTO notes VALUES (1, ?)", (saved.pack(template, notes),))

    def read_notes(self) -> saved.Saved | None:
        row = self.database.execute("SELECT data FROM notes").fetchone()
        return row and saved.unpack(row[0], self._allow_pickle, self._name)
