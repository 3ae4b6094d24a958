"""The loop that carries lines to the service and its answers back."""

from __future__ import annotations

import contextlib
import logging
import sys
import threading
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple

from ocmo.common.checks import integer, number
from ocmo.consumers import _messages
from ocmo.consumers._stopping import on_termination
from ocmo.consumers.checkpoint import Checkpoint
from ocmo.consumers.lines._pipes import LineWriter, line_batches
from ocmo.consumers.lines._position import Position
from ocmo.consumers.service import BadMessage, Service
from ocmo.consumers.starts import require_restorable

logger = logging.getLogger("ocmo.consumers")


class State(NamedTuple):
    """Where and how the state is kept."""

    path: Path
    every: float
    n_kept: int
    max_live: int
    allow_pickle: bool

    def opened(self, service: Service) -> Checkpoint:
        require_restorable(service.template, self.allow_pickle)
        return Checkpoint(
            self.path,
            number(0).check("consume: checkpoint_every", self.every),
            max_live=integer(1).check("consume: max_live", self.max_live),
            allow_pickle=self.allow_pickle,
            n_kept=integer(0, 100).check("consume: keep_checkpoints", self.n_kept),
        )


def run(
    service: Service,
    messages: Iterable[Any] | None,
    output: IO[Any] | None,
    dead_letters: IO[Any] | None,
    state: State | None,
) -> None:
    batches = line_batches(messages)
    reader = _Reader(service, output, dead_letters)
    stop = threading.Event()
    with on_termination(stop.set), contextlib.ExitStack() as resources:
        if state is not None:
            reader.resume(resources.enter_context(contextlib.closing(state.opened(service))))
        service.start_up()
        reader.read(batches, stop)
    service.log(final=True)


class _Reader:
    def __init__(self, service: Service, output: IO[Any] | None, dead_letters: IO[Any] | None) -> None:
        self._service = service
        self._output = LineWriter(output or getattr(sys.stdout, "buffer", sys.stdout))
        self._dead_letters = LineWriter(dead_letters or sys.stderr)
        self._logs_dead_letters = dead_letters is not None
        self._checkpoint: Checkpoint | None = None
        self._position = Position({})
        self._line_number = 0
        self._unsaved = False

    def resume(self, checkpoint: Checkpoint) -> None:
        self._checkpoint = checkpoint
        self._service.use(checkpoint)
        self._unsaved = checkpoint.stored is None
        if checkpoint.stored is not None:
            notes = checkpoint.stored.notes
            if "inputs" not in notes:
                raise ValueError(
                    "that checkpoint belongs to `ocmo serve`: give it as --start, and name another file"
                )
            logger.info("resuming %s keys", f"{len(list(checkpoint)):,}")
            self._position = Position(notes["inputs"])
            self._service.controls.restore(notes if self._service.obeys else {})

    def read(self, batches: Iterator[list[bytes]], stop: threading.Event) -> None:
        # After an error nothing is saved: the models may be halfway through a message.
        for lines in batches:
            for line in lines:
                self._line_number += 1
                self._take(line)
            self._output.flush()
            self._dead_letters.flush()
            self._service.log()
            if stop.is_set():
                break
            if self._checkpoint is not None and self._checkpoint.schedule.is_due():
                self._save()
        else:
            self._position.check_end()
        self._save()

    def _take(self, line: bytes) -> None:
        if not (raw := line.strip()):
            return
        service = self._service
        # What a dying producer cut short will come whole in a replay, so it is no part of the position.
        if (line.endswith(b"\n") or _is_whole(raw)) and self._position.is_replay(raw):
            service.totals["replayed"] += 1
            return
        self._unsaved = True
        try:
            fields = _messages.fields_of(raw)
            if service.obeys and "control" in fields and "x" not in fields and "y" not in fields:
                service.obey(fields)
                return
            message = service.parse(fields)
        except ValueError as error:
            return self._reject(raw, error)
        try:
            answer = service.take(message)
        except BadMessage as error:
            return self._reject(raw, error)
        if message.x is not None:
            self._output.lines.append(_messages.encoded(answer))

    def _reject(self, raw: bytes, error: Exception) -> None:
        self._service.note_rejection(error, "going to the dead letters" if self._logs_dead_letters else None)
        self._dead_letters.lines.append(_messages.dead_letter(raw, str(error), line=self._line_number))

    def _save(self) -> None:
        if self._checkpoint is not None and self._unsaved:
            self._output.sync()
            self._dead_letters.sync()
            notes = {"inputs": self._position.export(), **self._service.controls.export()}
            self._checkpoint.commit(self._service.template, notes)
            self._unsaved = False


def _is_whole(raw: bytes) -> bool:
    try:
        _messages.fields_of(raw)
    except ValueError:
        return False
    return True
