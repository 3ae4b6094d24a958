"""The requests that were answered since the last checkpoint."""

from __future__ import annotations

import contextlib
import sqlite3
from collections.abc import Iterator, Sequence
from pathlib import Path

from ocmo.consumers.http._requests import Request
from ocmo.consumers.store.database import connected


class Journal:
    """Requests are numbered. A checkpoint notes `last`, and so covers all up to that."""

    def __init__(self, path: Path, covered: int) -> None:
        self._path = path
        self._covered = covered
        self._resources = contextlib.ExitStack()
        with self._explained():
            self._connection = self._resources.enter_context(connected(path))
            self._connection.executescript(
                "PRAGMA auto_vacuum = FULL; PRAGMA secure_delete = ON; PRAGMA locking_mode = EXCLUSIVE;"
                "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;"
                "CREATE TABLE IF NOT EXISTS requests "
                "(number INTEGER PRIMARY KEY, kind TEXT, at REAL, body BLOB)"
            )
            first, last = self._connection.execute("SELECT min(number), max(number) FROM requests").fetchone()
        if first is not None and first > covered + 1:
            self.close()
            raise ValueError(
                f"{path} belongs to a later checkpoint than the one beside it: delete it to go back"
            )
        self.last = max(covered, last or 0)

    def uncovered(self) -> Iterator[tuple[str, float, bytes]]:
        with self._explained():
            yield from self._connection.execute(
                "SELECT kind, at, body FROM requests WHERE number > ? ORDER BY number", (self._covered,)
            )

    def append(self, requests: Sequence[Request]) -> None:
        """They are on disk when this returns."""
        rows = [(n, one.kind, one.at, one.body) for n, one in enumerate(requests, self.last + 1)]
        with self._explained():
            self._connection.execute("BEGIN")
            self._connection.executemany("INSERT INTO requests VALUES (?, ?, ?, ?)", rows)
            self._connection.execute("COMMIT")
        self.last += len(rows)

    def clear(self, *, erase: bool) -> None:
        """After a checkpoint. The log is written over, which syncs faster than a new one, unless `erase`."""
        with self._explained():
            self._connection.execute("DELETE FROM requests")
            self._connection.execute(
                f"PRAGMA wal_checkpoint({'TRUNCATE' if erase else 'RESTART'})"
            ).fetchone()

    def close(self) -> None:
        self._resources.close()

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            raise OSError(f"cannot use {self._path}: {error}") from None
