"""Training a model per key from history files."""

from __future__ import annotations

import collections
import copy
import datetime
import functools
import hashlib
import logging
import math
import os
import re
import shutil
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ocmo.classifier import ThresholdClassifier
from ocmo.common.checks import RowError, integer, optional
from ocmo.common.files import exclusive
from ocmo.common.progress import progress_bar
from ocmo.common.times import TimeReader, as_datetime, default_unit
from ocmo.consumers.backfill._tally import Tally
from ocmo.consumers.backfill._workers import Runner, dask_runner, local_runner
from ocmo.consumers.joiner import LabelJoiner
from ocmo.consumers.per_key import PerKey
from ocmo.io import ReadError, ReadWarning
from ocmo.persist import saved

if TYPE_CHECKING:
    from ocmo.consumers.backfill._replay import Joining
    from ocmo.consumers.backfill._shards import Plan

logger = logging.getLogger("ocmo.consumers")

Advance = Callable[[int, float], None]

_MOST_WARNINGS = 10
# A history that spans less of one window than this is likely to be in another unit.
_TINY_SHARE = 0.01


class _Moment(NamedTuple):
    seconds: float
    is_date: bool

    def __str__(self) -> str:
        return as_datetime(self.seconds).isoformat() if self.is_date else f"{self.seconds:.15g}"


def backfill(
    model: ThresholdClassifier,
    folder: str | os.PathLike[str],
    output: str | os.PathLike[str],
    *,
    key: str | None = None,
    target: str,
    time: str | None = None,
    id: str | None = None,
    label_time: str | None = None,
    window: float | datetime.timedelta | None = None,
    missing: Any = None,
    wait: bool | str = "auto",
    as_of: float | str | datetime.date | None = None,
    time_format: str | None = None,
    time_unit: str | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    progress: bool | None = None,
    **reading: Any,
) -> PerKey:
    """Train a copy of `model` for each key in a folder of tables, and save them all to `output`.

    Without `window`, each label is learned at once. With it, each key is a `LabelJoiner` that meets
    the events and the labels in order of time, as a live one would have. Its young events still
    wait under their ids, so a consumer that starts from it takes their labels.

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
        The columns of the key, which is read as text, and of the label. With no key there is one
        model, under the key "", which a consumer gives the messages that have none.
    time
        A column of numbers or dates by which to order each key's rows, for files that are
        not in order. A worker then holds about 1/32 of the rows at once, or with no key all of them.
    id, label_time
        For `window`, which needs `id` and `time`: the columns of each event's id, and of when its
        label came. A row with a blank label or label time gets no label. Without `label_time`,
        each label comes with its event.
    window, missing, wait
        As in `LabelJoiner`.
    as_of
        Leave out the events and the labels that came after this time. By default it is that of the
        latest event.
    time_format, time_unit
        How times are written, as in `progressive`.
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
    joining = _joining(model, time, id, label_time, window, missing, wait, as_of)
    times = TimeReader(
        time_format, time_unit or default_unit(window, model.active_rule.needs_time), warn=None
    )
    notes = times.notes if time is not None else {}
    given_end = None if as_of is None else _moment(as_of, times)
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
        joining,
        given_end,
        options | {"target": target, "time_format": time_format},
        notes,
    )
    from ocmo.consumers.backfill._shards import make_room, reading_of

    with exclusive(output), dask_runner(scheduler) if scheduler else local_runner(workers) as run:
        _prepare(plan.work)
        with progress_bar(progress) as advance:
            indexes = _split(plan, run, advance)
            end = (
                _end(plan, indexes, joining.window, given_end)
                if joining
                else _Moment(math.inf, is_date=False)
            )
            tally = _learn(plan, run, indexes, end, advance)
        models = _merged(plan, reading_of(plan))
        if joining:
            make_room(models.template, tally)
            _report(joining, tally, end)
        saved.write(output, models, {})
        shutil.rmtree(scratch, ignore_errors=True)
    return models


def _joining(
    model: ThresholdClassifier,
    time: str | None,
    id: str | None,
    label_time: str | None,
    window: float | datetime.timedelta | None,
    missing: Any,
    wait: bool | str,
    as_of: object,
) -> Joining | None:
    from ocmo.consumers.backfill._replay import Joining

    if window is None:
        given = {
            "label_time=": label_time is not None,
            "missing=": missing is not None,
            "an id column": id is not None,
            "an as-of time": as_of is not None,
            "a way to wait": wait != "auto",
        }
        if stray := next(filter(given.get, given), None):
            raise ValueError(f"{stray} is for late labels, so it needs window=, how long a label may take")
        return None
    if time is None:
        raise ValueError("window= needs time=, the column that says when each event came")
    if id is None:
        raise ValueError("window= needs the column of ids (--id), by which a later label finds its event")
    checked = LabelJoiner(copy.deepcopy(model), window, missing, wait=wait)
    silence = None if missing is None else checked.model.labels.read_missing(missing)[1]
    if label_time is None and model.learns_early(checked.wait, silence):
        raise ValueError(
            "without label_time= the joiner would learn that every report comes at once. Name that column, "
            "or have each event wait out its window (--wait true)"
        )
    return Joining(
        str(id),
        None if label_time is None else str(label_time),
        checked.window,
        checked.missing,
        checked.wait,
    )


def _moment(as_of: object, times: TimeReader) -> _Moment:
    try:
        (seconds,), is_date = times.column(np.array([as_of], object))
    except RowError as error:
        raise ValueError(f"the as-of time: {error}") from None
    if math.isnan(seconds):
        raise ValueError("the as-of time is blank")
    return _Moment(float(seconds), is_date)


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
    key: str | None,
    time: str | None,
    joining: Joining | None,
    as_of: _Moment | None,
    options: Any,
    times: dict[str, str],
) -> Plan:
    from ocmo.consumers.backfill._shards import Plan

    template, allow_pickle = saved.pack_plain_if_possible(model)
    # Work is reused only for the same model, options and files.
    versions = [(str(path), path.stat().st_size, path.stat().st_mtime_ns) for path in files]
    settings = [versions, key, time, times, sorted(options.items()), *([joining, as_of] if joining else [])]
    digest = hashlib.sha256(template + ascii(settings).encode())
    plan = Plan(
        folder.absolute(),
        files,
        scratch / digest.hexdigest()[:16],
        template,
        allow_pickle,
        key,
        time,
        joining,
        options,
        times,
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


def _end(plan: Plan, indexes: list[dict[str, Any]], window: float, as_of: _Moment | None) -> _Moment:
    """Where the replay ends, once the times of all files and `as_of` are seen to be of one kind."""
    from ocmo.consumers.backfill._columns import kind_of_times

    first, *others = filled = [index for index in indexes if index["rows"]]
    has_dates = first["has_dates"]
    own = f"column {plan.time!r} holds {kind_of_times(has_dates)} in {plan.files[first['file']]}"
    if odd := next((index for index in others if index["has_dates"] != has_dates), None):
        raise ReadError(f"{own}, but {kind_of_times(not has_dates)} in {plan.files[odd['file']]}")
    latest = _Moment(max(index["latest"] for index in filled), has_dates)
    earliest = _Moment(min(index["earliest"] for index in filled), has_dates)
    if not has_dates and 0 < (span := latest.seconds - earliest.seconds) < _TINY_SHARE * window:
        warning = (
            f"the times in column {plan.time!r} span {span:g} and the window {window:,.0f}, so they may be "
            "days; name their unit with time_unit="
        )
        warnings.warn(warning, ReadWarning, stacklevel=3)
    if as_of is None:
        return latest
    if as_of.is_date != has_dates:
        raise ValueError(f"{own}, so the as-of time must be one too, and not {as_of}")
    if as_of.seconds < earliest.seconds:
        raise ValueError(f"the as-of time {as_of} is before the first event, at {earliest}")
    return as_of


def _learn(plan: Plan, run: Runner, indexes: list[dict[str, Any]], end: _Moment, advance: Advance) -> Tally:
    from ocmo.consumers.backfill._shards import learn_shard

    rows = sum(index["rows"] for index in indexes)
    sizes = collections.Counter[int]()
    for index in indexes:
        sizes.update({shard: sum(size for _, size in spans) for shard, spans in enumerate(index["spans"])})
    # The largest first, so that no worker is left alone with one at the end.
    shards = [shard for shard, size in sizes.most_common() if size]
    total = Tally()
    for done, tally in enumerate(run(functools.partial(learn_shard, plan, end.seconds), shards), 1):
        total.add(tally)
        share = (1 + done / len(shards)) / 2
        advance(round(rows * share), share)
    logger.info("learned %s rows from %s files", f"{rows - total['later_events']:,}", f"{len(plan.files):,}")
    return total


def _report(joining: Joining, tally: Tally, end: _Moment) -> None:
    for trouble in tally.troubles:
        logger.warning("in the history: %s", trouble)
    for warning in tally.warnings(drops_unlabelled=joining.missing is None):
        warnings.warn(warning, ReadWarning, stacklevel=3)
    counts = ", ".join(
        f"{name.replace('_', ' ')} {tally[name]:,}"
        for name in ("events", "labels", "pending", "later_events")
    )
    logger.info("as of %s: %s", end, counts)


def _merged(plan: Plan, reading: dict[str, Any]) -> PerKey:
    stored: dict[Any, Any] = {}
    for path in plan.work.glob("shard-*.ocmo"):
        exported = saved.read(path, plan.allow_pickle).model.export_state()
        stored.update(zip(exported["keys"], exported["models"], strict=True))
    models = PerKey(plan.new_template(reading))
    models.reading = reading
    for key in sorted(stored):
        models._adopt(key, stored.pop(key))
    return models
