"""The file of a store. docs/saving.md gives its tables."""

from __future__ import annotations

import contextlib
import os
import sqlite3
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ocmo.base.state import FORMAT_VERSION
from ocmo.common.files import exclusive, replacing
from ocmo.persist.saved import STORE_ID

_TABLES = (
    "CREATE TABLE entries (place INTEGER PRIMARY KEY, id BLOB, awaited INTEGER, data BLOB)",
    "CREATE UNIQUE INDEX by_id ON entries (id)",
    "CREATE INDEX by_stage ON entries (place) WHERE awaited",
    "CREATE TABLE joiners (number INTEGER PRIMARY KEY, key BLOB UNIQUE, lengths BLOB, data BLOB)",
    "CREATE TABLE notes (one INTEGER PRIMARY KEY, data BLOB)",
)
_CACHE_KIB = 32_768  # All the memory that a store takes, however large it is.
# Free pages are given back once they are this share of the file. Fewer are simply used again.
_MOST_FREE = 0.1
_MOST_PAGES_GIVEN_BACK = 10_000  # In one commit, which must stay short.


class Database:
    """Always inside a transaction, so the file holds its last commit whatever happens.

    With no path it is temporary: SQLite deletes it, even after a crash.
    """

    def __init__(self, path: Path | None = None) -> None:
        self.path = path
        self._failure: str | None = None
        self.needs_rewrite = False  # Only a rewrite removes the stray copies of rows that SQLite has moved.
        resources = contextlib.ExitStack()
        self.close = weakref.finalize(self, resources.close)
        try:
            if path is not None:
                resources.enter_context(exclusive(path))
            with self._explained():
                self._connection = resources.enter_context(connected(path or ""))
                self._prepare()
        except BaseException:
            self.close()
            raise

    @classmethod
    def copy_of(cls, path: Path) -> Database:
        """A temporary copy of a file's last commit. Another process may be writing to the file."""
        copy = cls()
        copy._connection.execute("COMMIT")
        with copy._explained(path), reading(path) as source:
            source.backup(copy._connection)
            copy._check_format(path)
        copy._connection.execute("BEGIN")
        return copy

    def copy_to(self, path: Path) -> None:
        """Put a temporary store in the place of a file."""
        self.commit()
        with self._explained(path), replacing(path) as draft, connected(draft.name) as copy:
            self._connection.backup(copy)

    def _prepare(self) -> None:
        execute = self._connection.execute
        is_new = not execute("SELECT 1 FROM sqlite_master").fetchone()
        if is_new:
            execute("PRAGMA auto_vacuum = INCREMENTAL")
        else:
            self._check_format(self.path)
        execute(f"PRAGMA cache_size = -{_CACHE_KIB}")
        execute("PRAGMA secure_delete = ON")  # Or what `forget` erases would stay in free pages.
        execute("PRAGMA journal_mode = WAL")
        execute("PRAGMA synchronous = FULL")
        execute("BEGIN")
        if is_new:
            for statement in (*_TABLES, f"PRAGMA application_id = {STORE_ID}"):
                execute(statement)
            self.commit()

    def _check_format(self, path: Path | None) -> None:
        if self._pragma("application_id") != STORE_ID:
            raise ValueError(f"{path} is a database, but no store of ocmo's")
        if (version := self._pragma("user_version")) > FORMAT_VERSION:
            raise ValueError(
                f"{path} is in format {version}, newer than the format {FORMAT_VERSION} that this release "
                "reads: upgrade ocmo"
            )

    def _pragma(self, name: str) -> int:
        return self._connection.execute(f"PRAGMA {name}").fetchone()[0]

    def execute(self, statement: str, parameters: Any = ()) -> sqlite3.Cursor:
        if self._failure:
            raise OSError(self._failure)
        try:
            return self._connection.execute(statement, parameters)
        except sqlite3.Error:
            with self._explained():
                raise

    def commit(self) -> None:
        """Make all changes durable, and leave them in the file itself and not in its log."""
        self.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
        with self._explained():
            self._connection.execute("COMMIT")
            if self.needs_rewrite:
                self._connection.execute("VACUUM")
                self.needs_rewrite = False
            if self._pragma("freelist_count") > _MOST_FREE * self._pragma("page_count"):
                # `execute` would stop after one page.
                self._connection.executescript(f"PRAGMA incremental_vacuum({_MOST_PAGES_GIVEN_BACK})")
            self._pragma("wal_checkpoint(TRUNCATE)")  # It does what it can while another process reads.
            self._connection.execute("BEGIN")

    @contextlib.contextmanager
    def _explained(self, path: Path | None = None) -> Iterator[None]:
        """SQLite may undo the whole transaction after an error, so nothing more is done here after one."""
        name = path or self.path or "the temporary store"
        try:
            yield
        except sqlite3.ProgrammingError:
            raise ValueError(f"{name} is closed") from None
        except sqlite3.OperationalError as error:
            self._failure = f"cannot use {name}: {error}. It still holds its last checkpoint"
            raise OSError(self._failure) from None
        except sqlite3.DatabaseError as error:
            self._failure = f"{name} is no store of ocmo's, or is corrupt: {error}"
            raise ValueError(self._failure) from None


def connected(name: str | os.PathLike[str], **options: Any) -> contextlib.closing[sqlite3.Connection]:
    return contextlib.closing(
        sqlite3.connect(name, timeout=0, isolation_level=None, check_same_thread=False, **options)
    )


@contextlib.contextmanager
def reading(path: Path) -> Iterator[sqlite3.Connection]:
    """A connection that sees the last commit for as long as it is open."""
    # With no log beside it the file is whole, and then a folder that cannot be written to will do.
    is_sealed = not os.access(path.parent, os.W_OK) and not os.path.exists(f"{path}-wal")
    mode = "immutable=1" if is_sealed else "mode=rw"
    with connected(f"{path.absolute().as_uri()}?{mode}", uri=True) as connection:
        connection.execute("PRAGMA busy_timeout = 5000")
        connection.execute("BEGIN")
        connection.execute("SELECT 1 FROM sqlite_master").fetchone()
        yield connection
