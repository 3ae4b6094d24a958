"""The file that holds a consumer's models together with its input position."""

from __future__ import annotations

import logging
import os
import time
from pathlib import Path

from ocmo.consumers.joiner import LabelJoiner
from ocmo.consumers.lines._position import Position
from ocmo.consumers.per_key import PerKey
from ocmo.persist import saved

logger = logging.getLogger("ocmo.consumers")

# However large the state, saving it takes at most about one part in this many of the time.
_WORK_PER_SAVE = 5


class Checkpoint:
    def __init__(self, path: Path, every: float) -> None:
        self._path, self._every = path, every
        self._next_save = time.monotonic() + every

    def load(self, allow_pickle: bool) -> tuple[PerKey, Position] | None:
        if not os.path.lexists(self._path):
            return None
        models, notes = saved.read(self._path, allow_pickle)
        if not (
            isinstance(models, PerKey) and isinstance(models.template, LabelJoiner) and "inputs" in notes
        ):
            raise ValueError(
                f"{self._path} is a saved model but no checkpoint of a consumer: start from it (--start on "
                "the command line), and name another file for the checkpoint"
            )
        logger.info("resuming %s keys from %s", f"{len(models):,}", self._path)
        return models, Position(notes["inputs"])

    def is_due(self) -> bool:
        return time.monotonic() >= self._next_save

    def save(self, models: PerKey, position: Position) -> None:
        start = time.monotonic()
        saved.write(self._path, models, {"inputs": position.export()})
        end = time.monotonic()
        self._next_save = end + max(self._every, (_WORK_PER_SAVE - 1) * (end - start))
