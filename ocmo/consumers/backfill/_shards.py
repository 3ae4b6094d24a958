"""The two kinds of task in a backfill: split a file by key, and learn a shard of the keys.

Each replaces its result atomically and depends only on the plan, so it can be repeated at any time.
"""

from __future__ import annotations

import itertools
import json
import warnings
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from ocmo.base.labels import Sides
from ocmo.base.rows.arrow import as_keyed, encoded, whole
from ocmo.common.checks import RowError
from ocmo.common.files import replacing
from ocmo.common.times import required_times
from ocmo.consumers.per_key import PerKey
from ocmo.engine import Replayer
from ocmo.features import Reader
from ocmo.io import ReadError
from ocmo.io.pieces import Piece
from ocmo.io.source import Source
from ocmo.persist import saved

N_SHARDS = 32
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
_ROWS_PER_PIECE = 2**16
_BYTES_PER_STEP = 2**26
# Beside the features. No column of a file has a name that starts with a NUL.
_KEY = "\0key"
_LABEL = "\0label"
_WEIGHT = "\0weight"
_TIME = "\0time"


@dataclass(frozen=True)
class Plan:
    """`options` are those of `Source`; `template` is a saved model."""

    folder: Path
    files: list[Path]
    work: Path
    template: bytes
    allow_pickle: bool
    key: str
    time: str | None
    options: dict[str, Any]

    def source(self, file: int, **options: Any) -> Source:
        keep = [self.key] if self.time is None else [self.key, self.time]
        return Source(
            self.files[file], keep=keep, constants=self._partition_columns(file), **self.options | options
        )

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
        next(source.pieces(), None)
    except ReadError:
        if source.reading["format"] == "libsvm":
            raise ReadError(f"{source.name} is LIBSVM text, which has no column for a key") from None
        raise
    return {**known, "columns": source.reading.get("columns", {})}


def split_file(plan: Plan, like: dict[str, Any], file: int) -> dict[str, Any]:
    """Write a file's rows by shard. Returns their index: where each shard's are, counts and warnings."""
    if not plan.work.is_dir():
        raise FileNotFoundError(f"a worker cannot see {plan.work}: all workers need the same storage")
    index_path = plan.split_path(file, "json")
    if index_path.exists():
        return json.loads(index_path.read_text())
    index: dict[str, Any] = {"file": file, "rows": 0, "positives": 0, "spans": [[] for _ in range(N_SHARDS)]}
    source = plan.source(file, like=like, rows=_ROWS_PER_PIECE)
    with (
        warnings.catch_warnings(record=True, action="always") as caught,
        replacing(plan.split_path(file, "arrow")) as spill,
    ):
        for piece in source.pieces():
            if not isinstance(piece.X, pa.Table):
                raise ReadError(f"{source.name} has sparse rows, and a history must be a table")
            for shard, table in _by_shard(_as_table(plan, piece, source.name, index["rows"])):
                data = _serialised(table)
                index["spans"][shard].append([spill.tell(), len(data)])
                spill.write(data)
            index["rows"] += len(piece.w)
            index["positives"] += int(np.count_nonzero(piece.y))  # type: ignore[arg-type]
    index["reading"] = source.reading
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
    return readings[0] | {"columns": columns, "decimal": decimal} | ({"time": plan.time} if plan.time else {})


def _as_table(plan: Plan, piece: Piece, name: str, rows_before: int) -> pa.Table:
    keys = piece.kept[plan.key]
    if (is_blank := keys == "").any():
        raise ReadError(
            f"{name}, row {rows_before + is_blank.argmax() + 1:,}: the key {plan.key!r} is missing"
        )
    columns = {_KEY: keys, _LABEL: piece.y, _WEIGHT: piece.w}
    if plan.time is not None:
        columns[_TIME] = _seconds(piece.kept[plan.time], name, rows_before)
    return pa.table(dict(zip(piece.X.column_names, piece.X.columns, strict=True)) | columns)


def _seconds(cells: np.ndarray, name: str, rows_before: int) -> np.ndarray:
    try:
        return required_times(cells)
    except RowError as error:
        raise ReadError(f"{name}, row {rows_before + error.row + 1:,}: {error}") from None


def _groups(codes: np.ndarray) -> Iterator[tuple[int, int, int]]:
    """Each code in a sorted array, with where its run starts and stops."""
    bounds = [*np.flatnonzero(np.diff(codes, prepend=-1)).tolist(), len(codes)]
    return ((int(codes[start]), start, stop) for start, stop in itertools.pairwise(bounds))


def _by_shard(table: pa.Table) -> Iterator[tuple[int, pa.Table]]:
    keys, codes = encoded(whole(table[_KEY]))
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


def learn_shard(plan: Plan, shard: int) -> None:
    path = plan.shard_path(shard)
    done = 0
    if path.exists():
        models, notes = saved.read(path, plan.allow_pickle)
        done = notes["steps"]
    else:
        models = PerKey(saved.unpack(plan.template, plan.allow_pickle).model, max_live=1)
        models.template.features = Reader.like(reading_of(plan))
    for step, spans in enumerate(_steps(plan, shard)[done:], done + 1):
        _learn(models, _read_step(plan, spans))
        saved.write(path, models, {"steps": step})


def _learn(models: PerKey, table: pa.Table) -> None:
    keys, codes = encoded(whole(table[_KEY]))
    by_time = [table[_TIME].to_numpy()] if _TIME in table.column_names else []
    order = np.lexsort([*by_time, codes])
    table = table.take(order)
    y = table[_LABEL].to_numpy()
    w = table[_WEIGHT].to_numpy()
    X = as_keyed(table.select([name for name in table.column_names if name[:1] != "\0"]), len(y))
    for code, start, stop in _groups(codes[order]):
        timing = (
            {"at": by_time[0][order[start:stop]]} if by_time and Replayer(models.template).wants_times else {}
        )
        models[keys[code]].learn_many(X.rows(start, stop), Sides(y[start:stop]), w[start:stop], **timing)
