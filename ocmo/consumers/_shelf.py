"""Models that are put aside: compressed, in a temporary database that spills to disk as it grows."""

from __future__ import annotations

import sqlite3
import weakref
import zlib
from collections.abc import Hashable
from typing import Any

from ocmo.persist import saved


def compress(model: Any) -> bytes:
    return zlib.compress(saved.pack(model, {}), 1)


def expand(data: bytes, allow_pickle: bool, name: str, *, is_model: bool = True) -> Any:
    try:
        return saved.unpack(zlib.decompress(data), allow_pickle, name, is_model=is_model).model
    except zlib.error as error:
        raise ValueError(f"{name} is corrupt: {error}") from None


class Shelf:
    def __init__(self) -> None:
        self._database: sqlite3.Connection | None = None
        self._rows: dict[Hashable, int] = {}

    def __contains__(self, key: Hashable) -> bool:
        return key in self._rows

    def _execute(self, statement: str, *parameters: Any) -> sqlite3.Cursor:
        if self._database is None:
            # With no name, SQLite deletes the file itself, even after a crash.
            self._database = sqlite3.connect("", isolation_level=None, check_same_thread=False)
            weakref.finalize(self, self._database.close)
            self._database.execute("CREATE TABLE models (data BLOB, pickled INTEGER)")
        try:
            return self._database.execute(statement, parameters)
        except sqlite3.OperationalError as error:
            raise OSError(f"cannot put a model aside in the temporary folder: {error}") from None

    def put(self, key: Hashable, model: Any) -> None:
        data, pickled = saved.pack_plain_if_possible(model)
        self._insert(key, zlib.compress(data, 1), pickled)

    def put_plain(self, key: Hashable, data: bytes) -> None:
        """`data` may come from a file, so it will never be unpickled."""
        self._insert(key, data, pickled=False)

    def _insert(self, key: Hashable, data: bytes, pickled: bool) -> None:
        self._rows[key] = self._execute("INSERT INTO models VALUES (?, ?)", data, pickled).lastrowid or 0

    def _select(self, key: Hashable) -> tuple[bytes, bool]:
        return self._execute("SELECT data, pickled FROM models WHERE rowid = ?", self._rows[key]).fetchone()

    def get(self, key: Hashable) -> Any:
        return expand(*self._select(key), f"the model for {key!r}")

    def exported(self, key: Hashable) -> Any:
        """The compressed model; but one that holds a pickle as itself, so that `load` sees the pickle."""
        data, pickled = self._select(key)
        return self.get(key) if pickled else data

    def remove(self, key: Hashable) -> None:
        self._execute("DELETE FROM models WHERE rowid = ?", self._rows[key])
        del self._rows[key]
