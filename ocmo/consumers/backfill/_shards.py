"""The two kinds of task in a backfill: split a file by key, and learn a shard of the keys.

Each replaces its result atomically and depends only on the plan, so it can be repeated at any time.
"""

from __future__ import annotations

import contextlib
import itertools
import json
import math
import warnings
import zlib
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from ocmo.base.labels import Sides
from ocmo.base.rows.arrow import encoded, whole
from ocmo.classifier import ThresholdClassifier
from ocmo.common.checks import RowError
from ocmo.common.files import replacing
from ocmo.common.times import TimeReader
from ocmo.consumers.backfill._columns import (
    ID,
    KEY,
    LABEL,
    LABEL_TIME,
    TIME,
    WEIGHT,
    doubt_about_ids,
    features_of,
    read_ids,
    read_keys,
    read_label_times,
)
from ocmo.consumers.backfill._replay import Joining, Timeline, replay
from ocmo.consumers.backfill._tally import Tally
from ocmo.consumers.joiner import LabelJoiner
from ocmo.consumers.per_key import PerKey
from ocmo.engine import Replayer
from ocmo.features import Reader
from ocmo.features.spelling import IGNORED, loose
from ocmo.io import ReadError
from ocmo.io.options import UNLABELLED
from ocmo.io.pieces import Piece
from ocmo.io.source import Source
from ocmo.persist import saved

N_SHARDS = 32
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
_ROWS_PER_PIECE = 2**16
_BYTES_PER_STEP = 2**26


@dataclass(frozen=True)
class Plan:
    """`options` are those of `Source`; `template` is a saved model. Without `joining`, labels are instant."""

    folder: Path
    files: list[Path]
    work: Path
    template: bytes
    allow_pickle: bool
    key: str | None
    time: str | None
    joining: Joining | None
    options: dict[str, Any]
    times: dict[str, str]  # The notes of a `TimeReader`.

    def source(self, file: int, **options: Any) -> Source:
        columns = [self.key, self.time]
        if self.joining:
            columns += [self.joining.id, self.joining.label_time]
            options["blank_labels"] = True
        keep = [name for name in columns if name is not None]
        return Source(
            self.files[file], keep=keep, constants=self._partition_columns(file), **self.options | options
        )

    def new_template(self, reading: dict[str, Any]) -> ThresholdClassifier | LabelJoiner:
        """What each key starts as. It reads an event as the files were read."""
        model = saved.unpack(self.template, self.allow_pickle).model
        model.features = Reader.like(reading)
        return self.joining.joiner(model) if self.joining else model

    def _partition_columns(self, file: int) -> dict[str, str | None]:
        """Hive, Spark and pyarrow keep these in the names of folders, as in shop=berlin/part-0.parquet."""
        parts = (part.partition("=") for part in self.files[file].relative_to(self.folder).parts[:-1])
        return {
            unquote(name): None if value == _HIVE_NULL else unquote(value)
            for name, equals, value in parts
            if name and equals
        }

    def split_path(self, file: int, kind: str) -> Path:
        return self.work / f"file-{file}.{kind}"

    def shard_path(self, shard: int) -> Path:
        return self.work / f"shard-{shard}.ocmo"


def first_reading(plan: Plan) -> dict[str, Any]:
    """How the first file reads, so that the others can be read like it."""
    # One file need not have the positive label, and with `labels` the reader does not ask for it.
    positive = plan.options.get("positive")
    known: dict[str, Any] = (
        {} if positive is None else {"positive": str(positive), "labels": [f"not {positive}", str(positive)]}
    )
    model = saved.unpack(plan.template, plan.allow_pickle).model
    known |= model.features.reading() if model.features else {"verbatim": model.confusion.total > 0}
    source = plan.source(0, like=known)
    try:
        first = next(source.pieces(), None)
    except ReadError:
        if source.reading["format"] == "libsvm":
            raise ReadError(f"{source.name} is LIBSVM text, which has no column for a key") from None
        raise
    columns = source.reading.get("columns", {})
    if plan.joining and plan.joining.label_time is not None:
        _refuse_as_feature(plan.joining.label_time, columns)
    times = _time_reader(plan.times, warn=None)
    if first is not None and plan.time is not None:
        with contextlib.suppress(RowError):  # The file's own turn says where.
            times.column(first.kept[plan.time])
    spelling: dict[str, Any] = {
        name: source.reading[name] for name in ("literal", "time_format") if name in source.reading
    }
    return {**known, "columns": columns, **spelling, **times.notes}


def _time_reader(notes: dict[str, Any], **options: Any) -> TimeReader:
    return TimeReader(notes.get("time_format"), notes.get("time_unit"), **options)


def _refuse_as_feature(label_time: str, columns: dict[str, str]) -> None:
    if any(loose(name) == loose(label_time) and kind != IGNORED for name, kind in columns.items()):
        raise ValueError(f"the model reads {label_time!r}, the time of the label, so the label would leak")


def split_file(plan: Plan, like: dict[str, Any], file: int) -> dict[str, Any]:
    """Write a file's rows by shard. Returns their index: where each shard's are, counts and warnings."""
    if not plan.work.is_dir():
        raise FileNotFoundError(f"a worker cannot see {plan.work}: all workers need the same storage")
    index_path = plan.split_path(file, "json")
    if index_path.exists():
        return json.loads(index_path.read_text())
    index: dict[str, Any] = {"file": file, "rows": 0, "positives": 0, "spans": [[] for _ in range(N_SHARDS)]}
    source = plan.source(file, like=like, rows=_ROWS_PER_PIECE)
    reader = _time_reader(like)
    with (
        warnings.catch_warnings(record=True, action="always") as caught,
        replacing(plan.split_path(file, "arrow")) as spill,
    ):
        for piece in source.pieces():
            if not isinstance(piece.X, pa.Table):
                raise ReadError(f"{source.name} has sparse rows, and a history must be a table")
            try:
                rows, index["has_dates"] = _as_table(plan, piece, reader)
            except RowError as error:
                raise ReadError(f"{source.name}, row {index['rows'] + error.row + 1:,}: {error}") from None
            if plan.time is not None:
                times = rows[TIME].to_numpy()
                index["earliest"] = float(times.min(initial=index.get("earliest", math.inf)))
                index["latest"] = float(times.max(initial=index.get("latest", -math.inf)))
            if plan.joining and not index["rows"] and (doubt := doubt_about_ids(rows[ID])):
                warnings.warn(f"{source.name}: {doubt}", stacklevel=1)
            for shard, table in _by_shard(rows):
                data = _serialised(table)
                index["spans"][shard].append([spill.tell(), len(data)])
                spill.write(data)
            index["rows"] += len(piece.w)
            index["positives"] += int(np.count_nonzero(piece.y))  # type: ignore[arg-type]
    index["reading"] = source.reading | reader.notes
    index["warnings"] = [str(warning.message) for warning in caught or ()]
    with replacing(index_path) as written:
        written.write(json.dumps(index).encode())
    return index


def reading_of(plan: Plan) -> dict[str, Any]:
    """How the files were read, once all have been split."""
    paths = (plan.split_path(file, "json") for file in range(len(plan.files)))
    readings = [json.loads(path.read_text())["reading"] for path in paths]
    columns = {name: kind for reading in readings for name, kind in reading["columns"].items()}
    decimal = next((reading["decimal"] for reading in readings if reading["decimal"]), None)
    roles = {"time": plan.time, "id": plan.joining and plan.joining.id}
    named = {role: name for role, name in roles.items() if name}
    literal: dict[str, list[str]] = {}
    for name, cells in itertools.chain.from_iterable(one.get("literal", {}).items() for one in readings):
        literal[name] = sorted({*literal.get(name, ()), *cells})
    return (
        readings[0]
        | {"columns": columns, "decimal": decimal}
        | named
        | ({"literal": literal} if literal else {})
    )


def _as_table(plan: Plan, piece: Piece, reader: TimeReader) -> tuple[pa.Table, bool]:
    """The rows, and whether their times are dates. Raises `RowError`."""
    are_dates = False
    keys = pa.repeat("", len(piece.w))
    if plan.key is not None:
        keys = read_keys(plan.key, piece.kept[plan.key], trimmed=plan.joining is not None)
    columns = {KEY: keys, LABEL: piece.y, WEIGHT: piece.w}
    if plan.time is not None:
        label_times, are_dates = reader.required(piece.kept[plan.time])
        columns[TIME] = label_times
        if joining := plan.joining:
            if (name := joining.label_time) is not None:
                label_times = read_label_times(name, piece.kept[name], reader, are_dates)
            columns[LABEL_TIME] = np.where(piece.kept[UNLABELLED], np.nan, label_times)
            columns[ID] = read_ids(joining.id, piece.kept[joining.id])
    return pa.table(dict(zip(piece.X.column_names, piece.X.columns, strict=True)) | columns), are_dates


def _groups(codes: np.ndarray) -> Iterator[tuple[int, int, int]]:
    """Each code in a sorted array, with where its run starts and stops."""
    bounds = [*np.flatnonzero(np.diff(codes, prepend=-1)).tolist(), len(codes)]
    return ((int(codes[start]), start, stop) for start, stop in itertools.pairwise(bounds))


def _by_shard(table: pa.Table) -> Iterator[tuple[int, pa.Table]]:
    keys, codes = encoded(whole(table[KEY]))
    shards = np.array([zlib.crc32(key.encode()) % N_SHARDS for key in keys], np.int16)[codes]
    order = np.argsort(shards, kind="stable")
    table = table.take(order)
    return ((shard, table[start:stop]) for shard, start, stop in _groups(shards[order]))


def _serialised(table: pa.Table) -> pa.Buffer:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return sink.getvalue()


def _steps(plan: Plan, shard: int) -> list[list[tuple[int, int, int]]]:
    """The (file, start, size) of a shard's rows, in groups that are learned and then checkpointed."""
    steps: list[list[tuple[int, int, int]]] = []
    room = 0
    for file in range(len(plan.files)):
        for start, size in json.loads(plan.split_path(file, "json").read_text())["spans"][shard]:
            # To sort by time, a shard has to be in memory at once.
            if not steps or (room <= 0 and plan.time is None):
                steps.append([])
                room = _BYTES_PER_STEP
            steps[-1].append((file, start, size))
            room -= size
    return steps


def _read_step(plan: Plan, spans: list[tuple[int, int, int]]) -> pa.Table:
    tables = []
    for file, start, size in spans:
        with open(plan.split_path(file, "arrow"), "rb") as spill:
            spill.seek(start)
            tables.append(pa.ipc.open_stream(spill.read(size)).read_all())
    try:
        return pa.concat_tables(tables, promote_options="default")
    except pa.ArrowTypeError as error:
        raise ReadError(
            f"a column is of different kinds in two files; name it with categorical= ({error})"
        ) from None


def learn_shard(plan: Plan, as_of: float, shard: int) -> Tally:
    """Learn a shard's keys, with a checkpoint after each step. `as_of` is where a replay ends."""
    path = plan.shard_path(shard)
    if path.exists():
        models, notes = saved.read(path, plan.allow_pickle)
    else:
        models = PerKey(plan.new_template(reading_of(plan)), max_live=1)
        notes = {"steps": 0}
    done = notes["steps"]
    tally = Tally(**notes.get("tally", {}))
    spans = _steps(plan, shard)
    steps: Iterator[pa.Table] = (_read_step(plan, step) for step in spans[done:])
    learn: Callable[[PerKey, pa.Table], Tally] = _learn
    if plan.joining:
        (all_rows,) = spans
        timeline = Timeline(_read_step(plan, all_rows), plan.joining.window, as_of)
        steps = timeline.steps(skip=done)
        learn = _replay
        tally = tally if done else timeline.tally()
        make_room(models.template, tally)
    for step, rows in enumerate(steps, done + 1):
        tally.add(learn(models, rows))
        saved.write(path, models, {"steps": step, "tally": asdict(tally)})
    return tally


def make_room(template: LabelJoiner, tally: Tally) -> None:
    template.max_pending = max(template.max_pending, tally.room)


def _replay(models: PerKey, messages: pa.Table) -> Tally:
    keys, codes = encoded(whole(messages[KEY]))
    tally = Tally()
    for code, start, stop in _groups(codes):
        tally.add(replay(models[keys[code]], keys[code], messages[start:stop]))
    return tally


def _learn(models: PerKey, table: pa.Table) -> Tally:
    keys, codes = encoded(whole(table[KEY]))
    by_time = [table[TIME].to_numpy()] if TIME in table.column_names else []
    order = np.lexsort([*by_time, codes])
    table = table.take(order)
    y = table[LABEL].to_numpy()
    w = table[WEIGHT].to_numpy()
    X = features_of(table)
    for code, start, stop in _groups(codes[order]):
        timing = (
            {"at": by_time[0][order[start:stop]]} if by_time and Replayer(models.template).wants_times else {}
        )
        models[keys[code]].learn_many(X.rows(start, stop), Sides(y[start:stop]), w[start:stop], **timing)
    return Tally()
