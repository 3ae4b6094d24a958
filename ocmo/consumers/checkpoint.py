"""A consumer's joiners by key in a store, with the latest of them in memory."""

from __future__ import annotations

import itertools
import logging
import os
import shutil
import sqlite3
import threading
import time
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from ocmo.common.files import exclusive, replacing
from ocmo.consumers.joiner import LabelJoiner
from ocmo.consumers.per_key import PerKey
from ocmo.consumers.store.database import Database, connected, reading
from ocmo.consumers.store.joiners import StoredJoiners
from ocmo.consumers.store.own import Schedule
from ocmo.persist import saved

logger = logging.getLogger("ocmo.consumers")

# Checkpoints are seconds apart, and whoever wants to roll back has taken longer than that to notice.
_SECONDS_BETWEEN_KEPT = 3600


class Checkpoint:
    """A joiner that is asked for counts as changed. `stored` has the last commit's template and notes."""

    def __init__(
        self, path: Path, every: float, *, max_live: int, allow_pickle: bool, n_kept: int = 0
    ) -> None:
        self._copies = _Copies(path, n_kept)
        if path.is_file() and saved.is_saved(path):
            self._upgrade(path, allow_pickle)
        self._database = Database(path)
        self._joiners = StoredJoiners(self._database, allow_pickle)
        self._live: OrderedDict[str, LabelJoiner] = OrderedDict()
        self._changed: set[str] = set()
        self._max_live = max_live
        self.schedule = Schedule(every)
        try:
            if None in self._joiners:
                raise ValueError(_no_checkpoint(path))
            self.stored = self._joiners.read_notes()
        except BaseException:
            self.close()
            raise

    def _upgrade(self, path: Path, allow_pickle: bool) -> None:
        """Formats 1 and 2 kept a checkpoint as one saved `PerKey`."""
        with exclusive(path):
            models, notes = saved.read(path, allow_pickle)
            if not (
                isinstance(models, PerKey) and isinstance(models.template, LabelJoiner) and "inputs" in notes
            ):
                raise ValueError(_no_checkpoint(path))
            database = Database()
            joiners = StoredJoiners(database, allow_pickle)
            for key, joiner in models.items():
                joiners.add(str(key), joiner)
                joiners.write(str(key), joiner)
            joiners.write_notes(models.template, notes)
            self._copies.keep_saved_file()
            database.copy_to(path)

    def __contains__(self, key: str) -> bool:
        return key in self._live or key in self._joiners

    def __iter__(self) -> Iterator[Any]:
        return iter(self._joiners)

    def __getitem__(self, key: str) -> LabelJoiner:
        if key in self._live:
            self._live.move_to_end(key)
            self._changed.add(key)
        else:
            self._hold(key, self._joiners.read(key))
        return self._live[key]

    def __setitem__(self, key: str, joiner: LabelJoiner) -> None:
        """For a new key."""
        self._joiners.add(key, joiner)
        self._hold(key, joiner)

    def _hold(self, key: str, joiner: LabelJoiner) -> None:
        if len(self._live) >= self._max_live:
            oldest, leaving = self._live.popitem(last=False)
            if oldest in self._changed:
                self._joiners.write(oldest, leaving)
                self._changed.remove(oldest)
        self._live[key] = joiner
        self._changed.add(key)

    def commit(self, template: LabelJoiner, notes: dict[str, Any]) -> None:
        started = time.monotonic()
        if self.stored is not None:
            self._copies.keep_if_due()
        for key in self._changed:
            self._joiners.write(key, self._live[key])
        self._joiners.write_notes(template, notes)
        self._database.commit()
        self._changed.clear()
        self.stored = saved.Saved(template, notes)
        self.schedule.note_checkpoint(started)

    def close(self) -> None:
        """What came after the last commit is dropped."""
        self._copies.wait()
        self._database.close()


def _no_checkpoint(path: Path) -> str:
    return (
        f"{path} is a saved model but no checkpoint of a consumer: start from it (--start on the command "
        "line), and name another file for the checkpoint"
    )


class _Copies:
    """Earlier checkpoints, as NAME.1 and so on. A thread makes each, since a store may be gigabytes."""

    def __init__(self, path: Path, count: int) -> None:
        self._path = path
        self._names = [path.with_name(f"{path.name}.{age}") for age in range(1, count + 1)]
        self._next = time.monotonic()
        self._thread: threading.Thread | None = None

    def _make_room(self) -> None:
        self._next = time.monotonic() + _SECONDS_BETWEEN_KEPT
        for newer, older in reversed(list(itertools.pairwise(self._names))):
            if newer.exists():
                newer.replace(older)

    def keep_saved_file(self) -> None:
        if self._names:
            self._make_room()
            shutil.copy(self._path, self._names[0])

    def keep_if_due(self) -> None:
        if self._names and time.monotonic() >= self._next:
            self.wait()
            self._make_room()
            resources = ExitStack()
            source = resources.enter_context(reading(self._path))  # Now, before the next commit.
            self._thread = threading.Thread(target=self._copy, args=(source, resources))
            self._thread.start()

    def _copy(self, source: sqlite3.Connection, resources: ExitStack) -> None:
        name = self._names[0]
        try:
            with resources, exclusive(name), replacing(name) as draft:
                shutil.copymode(self._path, draft.name)
                with connected(os.fspath(draft.name)) as copy:
                    source.backup(copy)
        except (OSError, ValueError, sqlite3.Error) as error:
            logger.error("no copy of the checkpoint was kept as %s: %s", name, error)

    def wait(self) -> None:
        if self._thread is not None:
            self._thread.join()
