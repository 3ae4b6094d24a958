"""The store of one joiner, which the joiner keeps up to date by itself."""

from __future__ import annotations

import os
import time
from pathlib import Path
from typing import TYPE_CHECKING

from ocmo.consumers.store.database import Database
from ocmo.consumers.store.joiners import StoredJoiners
from ocmo.persist import saved

if TYPE_CHECKING:
    from ocmo.consumers.joiner import LabelJoiner

_SECONDS_BETWEEN_CHECKPOINTS = 5.0
# However large a model is, saving it takes at most about one part in this many of the time.
_WORK_PER_CHECKPOINT = 5


class Schedule:
    """When the next checkpoint is due."""

    def __init__(self, every: float) -> None:
        self._every = every
        self._next = time.monotonic() + every

    def is_due(self) -> bool:
        return time.monotonic() >= self._next

    def note_checkpoint(self, started: float) -> None:
        now = time.monotonic()
        self._next = now + max(self._every, (_WORK_PER_CHECKPOINT - 1) * (now - started))


class OwnStore:
    def __init__(self, path: str | os.PathLike[str], allow_pickle: bool) -> None:
        if not isinstance(path, str | os.PathLike):
            raise TypeError(f"LabelJoiner: store must be a path, got {type(path).__name__}")
        self.path = Path(path)
        self._database = Database(self.path)
        self._joiners = StoredJoiners(self._database, allow_pickle)
        self._schedule = Schedule(_SECONDS_BETWEEN_CHECKPOINTS)

    @classmethod
    def new(cls, path: str | os.PathLike[str], joiner: LabelJoiner) -> OwnStore:
        saved.pack(joiner, {})  # A model that cannot be saved is refused now.
        store = cls(path, allow_pickle=False)
        if list(store._joiners):
            store._database.close()
            raise ValueError(
                f"LabelJoiner: {store.path} holds a checkpoint. LabelJoiner.resume(path) goes on from it; "
                "to start afresh, delete it or name another file"
            )
        store._joiners.add(None, joiner)
        return store

    @classmethod
    def resumed(cls, path: str | os.PathLike[str], allow_pickle: bool) -> tuple[OwnStore, LabelJoiner]:
        os.stat(path)
        store = cls(path, allow_pickle)
        try:
            if None not in store._joiners:
                raise ValueError(f"{store.path} holds no checkpoint of a single LabelJoiner")
            return store, store._joiners.read(None)
        except ValueError:
            store._database.close()
            raise

    def checkpoint(self, joiner: LabelJoiner) -> None:
        started = time.monotonic()
        self._joiners.write(None, joiner)
        self._database.commit()
        self._schedule.note_checkpoint(started)

    def checkpoint_if_due(self, joiner: LabelJoiner) -> None:
        if self._schedule.is_due():
            self.checkpoint(joiner)

    def close(self, joiner: LabelJoiner) -> None:
        if self._database.close.alive:
            try:
                self.checkpoint(joiner)
            finally:
                self._database.close()
