"""The loop that carries lines to the service and its answers back."""

from __future__ import annotations

import contextlib
import logging
import os
import sys
import threading
import time
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any, NamedTuple

from ocmo.common.checks import integer, number
from ocmo.consumers import _messages
from ocmo.consumers._merging import QUIET_SECONDS, Merge, Source
from ocmo.consumers._messages import Message
from ocmo.consumers._stopping import on_termination
from ocmo.consumers.checkpoint import Checkpoint
from ocmo.consumers.fields import Fields
from ocmo.consumers.lines._pipes import LineWriter, is_whole, label_batches, line_batches
from ocmo.consumers.lines._position import Position
from ocmo.consumers.service import BadMessage, Service
from ocmo.consumers.starts import require_restorable

logger = logging.getLogger("ocmo.consumers")

_LABELS_AHEAD = 100  # Read so far ahead that a stray time shows among the others.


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
    labels: Iterable[Any] | str | os.PathLike[str] | None = None,
    fields: Mapping[str, str] | None = None,
) -> None:
    batches = line_batches(messages)
    flat = Fields(service, fields, has_label_source=labels is not None)
    reader = _Reader(service, flat, None if labels is None else label_batches(labels), output, dead_letters)
    stop = threading.Event()
    with on_termination(stop.set), contextlib.ExitStack() as resources:
        if state is not None:
            reader.resume(resources.enter_context(contextlib.closing(state.opened(service))))
        service.start_up()
        reader.read(batches, stop)
    service.log(final=True)


@dataclass
class _Input:
    """The events or the labels, and how far they have been read."""

    source: Source[_Line]
    position: Position = field(default_factory=lambda: Position({}))
    n_lines: int = 0


class _Line(NamedTuple):
    """`content` is a message, the fields of a control, or the reason for a dead letter."""

    input: _Input
    number: int
    raw: bytes
    is_whole: bool
    content: Message | dict[str, Any] | ValueError


class _Reader:
    def __init__(
        self,
        service: Service,
        fields: Fields,
        labels: Iterator[list[bytes]] | None,
        output: IO[Any] | None,
        dead_letters: IO[Any] | None,
    ) -> None:
        self._service = service
        self._fields = fields
        self._label_batches = labels
        self._output = LineWriter(output or getattr(sys.stdout, "buffer", sys.stdout))
        self._dead_letters = LineWriter(dead_letters or sys.stderr)
        self._logs_dead_letters = dead_letters is not None
        self._checkpoint: Checkpoint | None = None
        self._merge = Merge[_Line](service.template.window)
        self._events = _Input(self._merge.new_source(has_events=True))
        self._labels = _Input(self._merge.new_source(has_events=False))
        self._events.source.is_idle = True  # An event never waits for the next.
        self._labels.source.is_idle = labels is None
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
            keys = list(checkpoint)
            if self._service.one_model and keys and "" not in keys:
                raise ValueError(
                    "that checkpoint has a model for each key: for --one-model, name another file"
                )
            logger.info("resuming %s keys", f"{len(keys):,}")
            self._events.position = Position(notes["inputs"])
            self._labels.position = Position(notes.get("label_inputs", {}))
            self._service.controls.restore(notes if self._service.obeys else {})

    def read(self, batches: Iterator[list[bytes]], stop: threading.Event) -> None:
        # After an error nothing is saved: the models may be halfway through a message.
        last_event = time.monotonic()
        for lines in batches:
            self._add(self._events, lines)
            last_event = time.monotonic() if lines else last_event
            self._take_in_turn(events_have_stopped=time.monotonic() - last_event > QUIET_SECONDS)
            self._service.log()
            if stop.is_set():
                break
            if self._checkpoint is not None and self._checkpoint.schedule.is_due():
                self._save()
        else:
            self._events.position.check_end()
            self._take_in_turn(events_have_stopped=True)
        self._save()

    def _add(self, input: _Input, lines: list[bytes]) -> None:
        for line in lines:
            input.n_lines += 1
            if raw := line.strip():
                content = self._content_of(raw, is_label=input is self._labels)
                at = content.at if isinstance(content, Message) else None
                input.source.add(_Line(input, input.n_lines, raw, is_whole(line), content), at)

    def _content_of(self, raw: bytes, *, is_label: bool) -> Message | dict[str, Any] | ValueError:
        try:
            record = _messages.fields_of(raw)
            if self._service.obeys and not is_label and self._fields.is_control(record):
                return record
            return self._fields.message_of(record, None, is_label=is_label)
        except ValueError as error:
            return error

    def _take_in_turn(self, *, events_have_stopped: bool) -> None:
        while True:
            self._read_labels()
            lines = self._merge.take(sys.maxsize, events_have_stopped=events_have_stopped)
            with self._service.backlog():
                for line in lines:
                    self._take(line)
            if not self._labels.source.is_awaited:
                break
        if events_have_stopped and (trouble := self._merge.trouble()):
            self._service.report("labels ahead", trouble)
        self._output.flush()
        self._dead_letters.flush()

    def _read_labels(self) -> None:
        source = self._labels.source
        while self._label_batches is not None and len(source.waiting) < _LABELS_AHEAD:
            self._add(self._labels, lines := next(self._label_batches))
            source.is_idle = not lines
            if source.is_idle:
                return

    def _take(self, line: _Line) -> None:
        service = self._service
        # What a dying producer cut short will come whole in a replay, so it is no part of the position.
        if line.is_whole and line.input.position.is_replay(line.raw):
            service.totals["replayed"] += 1
            return
        self._unsaved = True
        content = line.content
        if isinstance(content, Message):
            try:
                answer = service.take(content)
            except BadMessage as error:
                return self._reject(line, error)
            if content.x is not None:
                self._output.lines.append(_messages.encoded(answer))
        elif isinstance(content, dict):
            try:
                service.obey(content)
            except ValueError as error:
                self._reject(line, error)
        else:
            self._reject(line, content)

    def _reject(self, line: _Line, error: Exception) -> None:
        self._service.note_rejection(error, "going to the dead letters" if self._logs_dead_letters else None)
        where = {"line" if line.input is self._events else "line_of_labels": line.number}
        self._dead_letters.lines.append(_messages.dead_letter(line.raw, str(error), **where))

    def _save(self) -> None:
        if self._checkpoint is not None and self._unsaved:
            self._output.sync()
            self._dead_letters.sync()
            notes = {"inputs": self._events.position.export(), "label_inputs": self._labels.position.export()}
            self._checkpoint.commit(self._service.template, notes | self._service.controls.export())
            self._unsaved = False
