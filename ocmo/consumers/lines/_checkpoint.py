"""The file that holds a consumer's models together with its input position."""

from __future__ import annotations

import itertools
import logging
import os
import shutil
import time
from pathlib import Path
from typing import Any

from ocmo.common.files import replacing
from ocmo.consumers.joiner import LabelJoiner
from ocmo.consumers.lines._position import Position
from ocmo.consumers.per_key import PerKey
from ocmo.persist import saved

logger = logging.getLogger("ocmo.consumers")

# However large the state, saving it takes at most about one part in this many of the time.
_WORK_PER_SAVE = 5
# Saves are seconds apart, and whoever wants to roll back has taken longer than that to notice.
_SECONDS_BETWEEN_KEPT = 3600


class Checkpoint:
    def __init__(self, path: Path, every: float, kept: int) -> None:
        self._path = path
        self._every = every
        self._kept = kept
        self._next_kept = time.monotonic()
        self._next_save = time.monotonic() + every

    def load(self, allow_pickle: bool) -> tuple[PerKey, Position, list[Any]] | None:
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
        return models, Position(notes["inputs"]), notes.get("controls", [])

    def is_due(self) -> bool:
        return time.monotonic() >= self._next_save

    def save(self, models: PerKey, position: Position, controls: list[Any]) -> None:
        start = time.monotonic()
        if start >= self._next_kept:
            self._next_kept = start + _SECONDS_BETWEEN_KEPT
            self._keep()
        saved.write(self._path, models, {"inputs": position.export(), "controls": controls})
        end = time.monotonic()
        self._next_save = end + max(self._every, (_WORK_PER_SAVE - 1) * (end - start))

    def _keep(self) -> None:
        names = [self._path.with_name(f"{self._path.name}.{age}") for age in range(1, self._kept + 1)]
        if names and self._path.is_file():
            for newer, older in reversed(list(itertools.pairwise(names))):
                if newer.exists():
                    newer.replace(older)
            with open(self._path, "rb") as current, replacing(names[0]) as copy:
                shutil.copymode(self._path, copy.name)
                shutil.copyfileobj(current, copy)
