"""A consumer with no broker: JSON lines in, JSON lines out, and a checkpoint file."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import IO, Any

from ocmo.consumers.joiner import LabelJoiner
from ocmo.consumers.lines.running import State, run
from ocmo.consumers.per_key import PerKey
from ocmo.consumers.service import Service
from ocmo.persist import saved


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
    time_format: str | None = None,
    time_unit: str | None = None,
    keep_checkpoints: int = 3,
    metrics_port: int | None = None,
    metrics_host: str = "127.0.0.1",
    one_model: bool = False,
    labels: Iterable[Any] | str | os.PathLike[str] | None = None,
    fields: Mapping[str, str] | None = None,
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
        A file for the models, their pending events and the input position, and the seconds between saves.
        A run resumes from it, and skips the part of its input that the file covers.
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
        Obey the control messages among the others, which bound the threshold, change the metric or forget.
    time_format, time_unit
        How times are written, as in `progressive`.
    explain
        Give each alert up to this many reasons.
    keep_checkpoints
        How many earlier checkpoints to keep beside it, as NAME.1 and so on: one for each start and each hour.
    metrics_port, metrics_host
        Where to serve Prometheus metrics. Needs the `metrics` extra.
    one_model
        Keep one model, one history and one budget for all keys, under the key "". Ids must be unique among
        all keys, and a label needs no key.
    labels
        Labels that come apart from the events, and are merged with them by time: the path of a file, which
        may still grow, or any lines or dicts.
    fields
        For flat records: the names of their "id", "time", "key", "label" and "label_time" fields, as far as
        they have them. All other fields are features.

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
    service = Service(joiner, start, positive, shared, explain, control, one_model, time_format, time_unit)
    service.use(models := PerKey(service.template, max_live=max_live))
    state = (
        None
        if not checkpoint
        else State(Path(checkpoint), checkpoint_every, keep_checkpoints, max_live, allow_pickle)
    )
    with service.serving_metrics(metrics_host, metrics_port):
        run(service, messages, output, dead_letters, state, labels, fields)
    if state is None:
        return models
    models = saved.load(state.path, allow_pickle=allow_pickle)
    models.max_live = max_live
    return models
