"""Training a model per key from history files."""

from __future__ import annotations

import collections
import functools
import hashlib
import logging
import os
import re
import shutil
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ocmo.classifier import ThresholdClassifier
from ocmo.common.checks import integer, optional
from ocmo.common.files import exclusive
from ocmo.common.progress import progress_bar
from ocmo.consumers.backfill._workers import Runner, dask_runner, local_runner
from ocmo.consumers.per_key import PerKey
from ocmo.features import Reader
from ocmo.io import ReadError, ReadWarning
from ocmo.persist import saved

if TYPE_CHECKING:
    from ocmo.consumers.backfill._shards import Plan

logger = logging.getLogger("ocmo.consumers")

Advance = Callable[[int, float], None]

_MOST_WARNINGS = 10


def backfill(
    model: ThresholdClassifier,
    folder: str | os.PathLike[str],
    output: str | os.PathLike[str],
    *,
    key: str,
    target: str,
    time: str | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    progress: bool | None = None,
    **reading: Any,
) -> PerKey:
    """Train a copy of `model` for each key in a folder of tables, and save them all to `output`.

    After a crash, the same call carries on from the work in a hidden folder beside `output`. The
    result is what a consumer takes as `start`, and does not depend on the workers.

    Parameters
    ----------
    model
        What each key starts as. It is not changed.
    folder
        CSV, TSV, JSON Lines or Parquet files, at any depth; or one such file. Names that start with
        "." or "_" are skipped, as are saved models. Files are learned in order of name, "2" before "10".
        A folder named as in `shop=berlin` gives its files that column.
    key, target
        The columns of the key, which is read as text, and of the label.
    time
        A column of numbers or ISO 8601 times by which to order each key's rows, for files that are
        not in order. A worker then holds about 1/32 of the rows at once.
    workers
        How many local processes to use, each on one core. By default one per core.
    scheduler
        The address of a Dask scheduler, in place of `workers`. Its workers must see `folder` and
        `output` at the same paths. Needs the `dask` extra.
    progress
        Whether to show a bar. By default only on a terminal.
    reading
        Options of `ocmo.io.read`, such as `positive` and `drop`.
    """
    if not issubclass(type(model), ThresholdClassifier):
        raise TypeError(f"backfill needs a ThresholdClassifier, got {type(model).__name__}")
    workers = optional(integer(1)).check("backfill: workers", workers)
    if workers and scheduler:
        raise ValueError("backfill: give workers or scheduler, not both; a cluster has its own workers")
    output = Path(output).absolute()
    scratch = output.with_name(f".{output.name}.backfill")
    options = {"positive": model.labels.declared, **{n: v for n, v in reading.items() if v is not None}}
    options = {"dates": model.active_scorer.reads_times, "rule_reads": model.rule.reads} | options
    plan = _plan(
        model,
        Path(folder),
        _history_files(Path(folder), output),
        scratch,
        key,
        time,
        options | {"target": target},
    )
    from ocmo.consumers.backfill._shards import reading_of

    with exclusive(output), dask_runner(scheduler) if scheduler else local_runner(workers) as run:
        _prepare(plan.work)
        with progress_bar(progress) as advance:
            indexes = _split(plan, run, advance)
            _learn(plan, run, indexes, advance)
        models = _merged(plan, model, reading_of(plan))
        saved.write(output, models, {})
        shutil.rmtree(scratch, ignore_errors=True)
    return models


def _history_files(folder: Path, output: Path) -> list[Path]:
    folder.stat()
    found = [folder] if folder.is_file() else [path for path in folder.rglob("*") if path.is_file()]
    files = [
        path.absolute()
        for path in found
        if not any(part[0] in "._" for part in path.relative_to(folder).parts) and not saved.is_saved(path)
    ]
    if output.exists() and any(map(output.samefile, files)):
        raise ValueError(f"the output would overwrite {output}, which is one of the history files")
    if not files:
        raise ValueError(f"there are no history files in {folder}")
    return sorted(files, key=lambda path: re.sub(r"\d+", lambda digits: digits[0].zfill(30), str(path)))


def _plan(
    model: ThresholdClassifier,
    folder: Path,
    files: list[Path],
    scratch: Path,
    key: str,
    time: str | None,
    options: Any,
) -> Plan:
    from ocmo.consumers.backfill._shards import Plan

    template, allow_pickle = saved.pack_plain_if_possible(model)
    # Work is reused only for the same model, options and files.
    versions = [(str(path), path.stat().st_size, path.stat().st_mtime_ns) for path in files]
    digest = hashlib.sha256(template + ascii([versions, key, time, sorted(options.items())]).encode())
    plan = Plan(
        folder.absolute(),
        files,
        scratch / digest.hexdigest()[:16],
        template,
        allow_pickle,
        key,
        time,
        options,
    )
    plan.source(0)  # Checks the options.
    return plan


def _prepare(work: Path) -> None:
    if work.is_dir():
        logger.info("resuming from %s", work.parent)
    elif work.parent.is_dir():
        logger.warning("the files, the model or the options have changed, so the backfill starts again")
        shutil.rmtree(work.parent)
    work.mkdir(parents=True, exist_ok=True)


def _split(plan: Plan, run: Runner, advance: Advance) -> list[dict[str, Any]]:
    """The index of each file, in order. This is the first half of the progress bar."""
    from ocmo.consumers.backfill._shards import first_reading, split_file

    indexes = []
    rows = 0
    for index in run(functools.partial(split_file, plan, first_reading(plan)), range(len(plan.files))):
        indexes.append(index)
        rows += index["rows"]
        advance(rows // 2, len(indexes) / len(plan.files) / 2)
    indexes.sort(key=lambda index: index["file"])
    for trouble in [trouble for index in indexes for trouble in index["warnings"]][:_MOST_WARNINGS]:
        warnings.warn(trouble, ReadWarning, stacklevel=3)
    if not rows:
        raise ReadError("the history files have no rows")
    if plan.options["positive"] is not None and not any(index["positives"] for index in indexes):
        raise ReadError(f"no row of the history files has the positive label {plan.options['positive']!r}")
    return indexes


def _learn(plan: Plan, run: Runner, indexes: list[dict[str, Any]], advance: Advance) -> None:
    from ocmo.consumers.backfill._shards import learn_shard

    rows = sum(index["rows"] for index in indexes)
    sizes = collections.Counter[int]()
    for index in indexes:
        sizes.update({shard: sum(size for _, size in spans) for shard, spans in enumerate(index["spans"])})
    # The largest first, so that no worker is left alone with one at the end.
    shards = [shard for shard, size in sizes.most_common() if size]
    for done, _ in enumerate(run(functools.partial(learn_shard, plan), shards), 1):
        share = (1 + done / len(shards)) / 2
        advance(round(rows * share), share)
    logger.info("learned %s rows from %s files", f"{rows:,}", f"{len(plan.files):,}")


def _merged(plan: Plan, template: ThresholdClassifier, reading: dict[str, Any]) -> PerKey:
    stored: dict[Any, Any] = {}
    for path in plan.work.glob("shard-*.ocmo"):
        exported = saved.read(path, plan.allow_pickle).model.export_state()
        stored.update(zip(exported["keys"], exported["models"], strict=True))
    models = PerKey(template)
    models.template.features = Reader.like(reading)
    models.reading = reading
    for key in sorted(stored):
        models._adopt(key, stored.pop(key))
    return models
