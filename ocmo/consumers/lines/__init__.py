"""A consumer with no broker: JSON lines in, JSON lines out, and a checkpoint file."""

from __future__ import annotations

import contextlib
import os
import sys
import threading
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any

from ocmo.common.checks import integer, number
from ocmo.common.files import exclusive
from ocmo.consumers import _messages
from ocmo.consumers._stopping import on_termination
from ocmo.consumers.handler import BadMessage, Handler, require_restorable
from ocmo.consumers.joiner import LabelJoiner
from ocmo.consumers.lines._checkpoint import Checkpoint
from ocmo.consumers.lines._pipes import LineWriter, line_batches
from ocmo.consumers.lines._position import Position
from ocmo.consumers.per_key import PerKey


def consume(
    joiner: LabelJoiner,
    messages: Iterable[Any] | None = None,
    output: IO[Any] | None = None,
    *,
    dead_letters: IO[Any] | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    checkpoint_every: float = 5.0,
    start: PerKey | None = None,
    positive: Any = None,
    max_live: int = 1000,
    allow_pickle: bool = False,
    shared: bool = False,
    control: bool = False,
    explain: int = 0,
    keep_checkpoints: int = 3,
    metrics_port: int | None = None,
    metrics_host: str = "127.0.0.1",
) -> PerKey:
    """Answer JSON events and learn from JSON labels, with a model per key, until the input ends.

    SIGTERM and Ctrl-C also end it, after a checkpoint. Returns the `LabelJoiner` of each key.

    Parameters
    ----------
    joiner
        The model and the settings that each key starts with. It is not changed.
    messages
        An open file, or any lines or dicts. By default standard input.
    output, dead_letters
        Open files for the decisions, and for each bad message with its reason. By default standard
        output and standard error.
    checkpoint, checkpoint_every
        A file for the models and the input position, and the seconds between saves. A run resumes
        from it, and skips the part of its input that the file covers.
    start
        Models or joiners by key, as from `backfill`, for keys that the checkpoint does not have.
    positive
        The positive label, all others being negative. The usual pairs need none, nor does a model that
        has a `pos_label`.
    max_live
        The most models to keep in memory.
    allow_pickle
        Trust the checkpoint to hold pickles, which a wrapped river model needs.
    shared
        Keep one model for all keys, under the key "", and give it each event's key as the feature "@key".
    control
        Obey the control messages among the others, which pin, clamp and release the threshold.
    explain
        Give each alert up to this many reasons.
    keep_checkpoints
        How many earlier checkpoints to keep beside it, as NAME.1 and so on: one for each start and each hour.
    metrics_port, metrics_host
        Where to serve Prometheus metrics. Needs the `metrics` extra.

    Examples
    --------
    >>> import ocmo
    >>> joiner = ocmo.consumers.LabelJoiner(ocmo.ThresholdClassifier(), window=60)
    >>> event = {"id": 1, "key": "shop", "at": 0, "x": {"amount": 9.5}}
    >>> models = ocmo.consumers.consume(joiner, [event, {"id": 1, "key": "shop", "at": 9, "y": True}])
    {"id":1,"key":"shop","label":false,"score":0.5,"threshold":0.5,"explored":false}
    >>> models["shop"].stats()["pending"]
    1
    """
    handler = Handler(joiner, start, positive, shared, explain, control)
    batches = line_batches(messages)
    every = number(0).check("consume: checkpoint_every", checkpoint_every)
    kept = integer(0, 100).check("consume: keep_checkpoints", keep_checkpoints)
    decisions = LineWriter(output or getattr(sys.stdout, "buffer", sys.stdout))
    rejections = LineWriter(dead_letters or sys.stderr)
    handler.logs_dead_letters = dead_letters is not None
    run = _Run(handler, PerKey(joiner, max_live=max_live), decisions, rejections, control)
    stop = threading.Event()
    with (
        on_termination(stop.set),
        exclusive(Path(checkpoint)) if checkpoint else contextlib.nullcontext(),
        handler.serving_metrics(metrics_host, metrics_port),
    ):
        if checkpoint:
            require_restorable(joiner, allow_pickle)
            run.resume(Checkpoint(Path(checkpoint), every, kept), allow_pickle)
        handler.warm_up()
        run.read(batches, stop)
    handler.log(final=True)
    return run.models


class _Run:
    def __init__(
        self, handler: Handler, models: PerKey, output: LineWriter, dead_letters: LineWriter, obeys: bool
    ) -> None:
        self._handler = handler
        self.models = models
        self._output = output
        self._dead_letters = dead_letters
        self._checkpoint: Checkpoint | None = None
        self._position = Position({})
        self._line_number = 0
        self._obeys = obeys
        self._unsaved = False
        self._to_resume: set[Any] = set()

    def resume(self, checkpoint: Checkpoint, allow_pickle: bool) -> None:
        self._checkpoint = checkpoint
        if loaded := checkpoint.load(allow_pickle):
            max_live = self.models.max_live
            self.models, self._position, controls = loaded
            self._handler.controls.restore(controls if self._obeys else [])
            self.models.max_live = max_live
            self._to_resume = set(self.models)

    def read(self, batches: Iterator[list[bytes]], stop: threading.Event) -> None:
        # After an error nothing is saved: the models may be halfway through a message.
        for lines in batches:
            for line in lines:
                self._line_number += 1
                self._take(line)
            self._output.flush()
            self._dead_letters.flush()
            self._handler.log()
            if stop.is_set():
                break
            if self._checkpoint and self._checkpoint.is_due():
                self._save()
        else:
            self._position.check_end()
        self._save()

    def _take(self, line: bytes) -> None:
        if not (raw := line.strip()):
            return
        # What a dying producer cut short will come whole in a replay, so it is no part of the position.
        if (line.endswith(b"\n") or _is_whole(raw)) and self._position.is_replay(raw):
            self._handler.totals["replayed"] += 1
            return
        self._unsaved = True
        try:
            fields = _messages.fields_of(raw)
            if self._obeys and "control" in fields and "x" not in fields and "y" not in fields:
                return self._handler.controls.apply(fields)
            message = _messages.message_of(fields)
        except ValueError as error:
            self._reject(raw, error)
            return
        handler = self._handler
        key = "" if handler.shared else message.key or ""
        is_new = key not in self.models
        joiner = handler.adopt(handler.new_joiner(key) if is_new else self.models[key], key)
        if key in self._to_resume:
            self._to_resume.remove(key)
            handler.resumed(joiner)
        try:
            with handler.watching(key, joiner):
                decision = handler.apply(joiner, message.key or "", message)
        except BadMessage as error:
            self._reject(raw, error)
            return
        if is_new:
            self.models[key] = joiner
        if decision:
            self._output.lines.append(decision)

    def _reject(self, raw: bytes, error: Exception) -> None:
        self._dead_letters.lines.append(self._handler.dead_letter(raw, error, line=self._line_number))

    def _save(self) -> None:
        if self._checkpoint and self._unsaved:
            self._output.sync()
            self._dead_letters.sync()
            self._checkpoint.save(self.models, self._position, self._handler.controls.export())
            self._unsaved = False


def _is_whole(raw: bytes) -> bool:
    try:
        _messages.fields_of(raw)
    except ValueError:
        return False
    return True
