from __future__ import annotations

import contextlib
from collections.abc import Callable, Generator, Hashable, Iterable, Mapping
from typing import Any

from river import base, compose

from ocmo.base import Metric, Scorer
from ocmo.base.classes import Classes
from ocmo.classifier import ThresholdClassifier
from ocmo.common.progress import progress_bar
from ocmo.common.times import TimeReader, default_unit
from ocmo.engine import Engine, Replayer
from ocmo.evaluate._classes import ClassRecorder
from ocmo.evaluate._recorder import Recorder
from ocmo.evaluate.chunks import Chunk, as_chunks
from ocmo.evaluate.report import Comparison, Report
from ocmo.evaluate.run import Run
from ocmo.evaluate.timetable import Timetable
from ocmo.many import ManyClassifier
from ocmo.many.multi_class import MultiClassClassifier
from ocmo.many.multi_label import MultiLabelClassifier
from ocmo.metrics.many import OverClasses
from ocmo.metrics.names import MetricLike, as_objective
from ocmo.metrics.objective import Objective
from ocmo.thresholds import Fixed


def progressive(
    model: Any,
    data: Any,
    metric: MetricLike | None = None,
    *,
    target: Hashable | None = None,
    delay: int = 0,
    time: Hashable | None = None,
    label_time: Hashable | None = None,
    window: Any = None,
    missing: Any = None,
    wait: bool | str = "auto",
    time_format: str | None = None,
    time_unit: str | None = None,
    score_from: Any = None,
    champion: Hashable | None = None,
    champion_threshold: float | None = None,
    progress: bool | None = None,
) -> Any:
    """Decide on each event, then learn it, in one pass and bounded memory. The model ends up trained.

    Returns a `Report`, for many classes or labels a `ClassReport`, or for several models a `Comparison`.

    Parameters
    ----------
    model
        A `ThresholdClassifier`, or any other river classifier, which is cut at 0.5. A dict of models
        by name, or a list, gives a `Comparison`. Beside a `MultiClassClassifier` or `MultiLabelClassifier`,
        or with a metric such as "macro_f1", a river model answers with its likeliest class.
    data
        A river data set or other `(x, y)` pairs; a tuple `(X, y)` of an array, a sparse matrix or a
        frame and its labels; such tuples as chunks, as from `ocmo.io.read_batches`; or a data frame
        with `target`. A third item holds weights.
    metric
        What to report. By default the metric of the first `ThresholdClassifier`, or else F1.
    target
        The label column, if `data` is a data frame; or for many labels, a list of columns.
    delay
        As in river: event `i` is learned just before event `i + delay` is decided. The rule learns
        from the score and the decision that were served.
    time, label_time
        The columns that say when each event is decided, and when its label is known: datetimes, dates as
        text or numbers. They are no features. A label is learned once its time has passed.
    window, missing
        As in a `LabelJoiner`: each event is learned once this long has passed, as `missing` if its
        label had not come by then, or not at all if that is None. The report counts the true labels.
    wait
        As in a `LabelJoiner`. With `label_time`, `window` and `missing=False`, "auto" uses each report as it
        comes, and rows that are still young at the end are not taken for negatives. With True every event
        waits for its window, and with False for its label alone.
    time_format, time_unit
        How times are written, where that is ambiguous: a `strptime` pattern, "dmy", "mdy" or "ymd"; and
        "s", "ms", "us", "ns" or "excel".
    score_from
        Events before it are decided and learned, but not counted. It is a time, a duration after the first
        event such as "30d", or a number of rows. Where the times are numbers, one that is not before the
        first event is a time.
    champion, champion_threshold
        A column with the decisions or the scores of your present system, which is no feature. The report
        sets it beside the model, with an interval for the difference. Its scores alert above
        `champion_threshold`; without that they get a cut that is re-tuned as labels come.
    progress
        Whether to show a bar. By default only on a terminal.

    Examples
    --------
    >>> from river import datasets
    >>> import ocmo
    >>> report = ocmo.evaluate.progressive(ocmo.ThresholdClassifier(metric="f2"), datasets.Phishing())
    >>> report.n, report.value > report.fixed.value
    (1250, True)
    """
    several = isinstance(model, Mapping | list | tuple)
    models = _by_name(model if several else [model])
    has_budget = any(isinstance(one, Engine) and one.active_rule.needs_time for one in models.values())
    times = TimeReader(time_format, time_unit or default_unit(window, has_budget))
    timetable = Timetable(delay, time, label_time, window, missing, wait, times)
    run = Run(timetable, score_from, champion, champion_threshold, _positive_label(models, metric))
    chunks, total = as_chunks(data, target, timetable, any_reads_times(models), classes_of(models, metric))
    with contextlib.closing(chunks):
        reports = validate(
            models, chunks, metric, run, progress, lambda done: done / total if total else None
        )
    return Comparison(reports) if several else reports[0]


def validate(
    models: Mapping[str, Any],
    chunks: Iterable[Chunk],
    metric: MetricLike | None,
    run: Run,
    progress: bool | None,
    share_of: Callable[[int], float | None],
    ahead: Callable[[Generator[Any, None, None]], Generator[Any, None, None]] = lambda items: items,
) -> list[Report]:
    """`share_of` says what share of the data so many events are.

    `ahead` may run the models on another thread, a chunk ahead of their rules.
    """
    if labels := classes_of(models, metric):
        return _validate_many(models, labels.exclusive, chunks, metric, run, progress, share_of)
    objective = _objective_of(models, metric)
    pos_label = _positive_label(models, metric)
    classifiers = {name: _with_rule(model, pos_label) for name, model in models.items()}
    recorders = {name: Recorder(classifier, objective, run) for name, classifier in classifiers.items()}
    done = 0
    players = [recorder.player for recorder in recorders.values()]
    # If a rule may fail, its model must not be left a chunk ahead of it.
    careful = [model for model in classifiers.values() if model.rule.can_fail]
    scoring = (
        (part, [] if careful else [player.score(part.chunk, part.champion) for player in players])
        for part in run.parts(chunks)
    )
    with progress_bar(progress) as advance, contextlib.closing(ahead(scoring)) as scored_parts:
        for (chunk, is_counted, champion), by_model in scored_parts:
            with contextlib.ExitStack() as undo:
                for model in careful:
                    if Replayer(model).is_vectorised(chunk.X):
                        undo.enter_context(model.undone_on_error())
                for recorder, scored in zip(
                    recorders.values(), by_model or (p.score(chunk, champion) for p in players), strict=True
                ):
                    recorder.add(scored, is_counted)
            done += len(chunk.w)
            advance(done, share_of(done))
    for name, model in models.items():
        if issubclass(type(model), Scorer):
            model.labels = classifiers[name].labels
    return _finished(recorders)


def _first_of_ours(models: Mapping[str, Any]) -> ThresholdClassifier | None:
    return next((model for model in models.values() if issubclass(type(model), ThresholdClassifier)), None)


def _objective_of(models: Mapping[str, Any], metric: MetricLike | None) -> Metric:
    first = _first_of_ours(models)
    return as_objective(metric if metric is not None else first.metric if first else "f1")


def _positive_label(models: Mapping[str, Any], metric: MetricLike | None) -> Any:
    """As the metric or the first `ThresholdClassifier` declares it, if either does."""
    named = _objective_of(models, metric).pos_val
    first = _first_of_ours(models)
    return named if named is not None or not first else first.labels.declared


def _finished(recorders: Mapping[str, Recorder | ClassRecorder]) -> list[Any]:
    return [
        recorder.finish(name, {rival: other.spans for rival, other in recorders.items() if rival != name})
        for name, recorder in recorders.items()
    ]


def _validate_many(
    models: Mapping[str, Any],
    exclusive: bool,
    chunks: Iterable[Chunk],
    metric: Any,
    run: Run,
    progress: bool | None,
    share_of: Callable[[int], float | None],
) -> list[Any]:
    if run.champion:
        raise ValueError("champion= holds alerts or their scores, so it needs a run of two classes")
    kind: Any = MultiClassClassifier if exclusive else MultiLabelClassifier
    first = next(filter(_is_many, map(_end_of, models.values())), None)
    objective = Objective.of(
        as_objective(metric if metric is not None else first.metric if first else "f1"), exclusive
    )
    if any(
        issubclass(type(m), ThresholdClassifier) or (_is_many(m) and not isinstance(m, kind))
        for m in models.values()
    ):
        raise ValueError(
            "models of two classes, of many classes and of many labels cannot be compared in one run"
        )
    classifiers = {
        name: model if _is_many(model) else kind(model, rule=Fixed()) for name, model in models.items()
    }
    recorders = {name: ClassRecorder(model, objective, run) for name, model in classifiers.items()}

    def checked(chunk: Chunk) -> Chunk:
        for model in classifiers.values():
            model.labels.read_many(chunk.y)  # Too many classes are refused before any is learned.
        return chunk

    done = 0
    with progress_bar(progress) as advance:
        for chunk, is_counted, _ in run.parts(map(checked, chunks), kind.rows_at_once):
            for recorder in recorders.values():
                recorder.add(recorder.player.score(chunk, None), is_counted)
            done += len(chunk.w)
            advance(done, share_of(done))
    return _finished(recorders)


def _end_of(model: Any) -> Any:
    return [*model.steps.values()][-1] if isinstance(model, compose.Pipeline) else model


def _is_many(model: Any) -> bool:
    return issubclass(type(model), ManyClassifier)


def classes_of(models: Mapping[str, Any], metric: Any = None) -> Classes | None:
    """None if the run is one of two classes."""
    for model in map(_end_of, models.values()):
        if _is_many(model) or isinstance(model, base.MultiLabelClassifier):
            return model.labels if _is_many(model) else Classes(exclusive=False)
    is_plain = not any(issubclass(type(model), ThresholdClassifier) for model in models.values())
    return (
        Classes(exclusive=True)
        if is_plain and metric is not None and isinstance(as_objective(metric), OverClasses)
        else None
    )


def any_reads_times(models: Mapping[str, Any]) -> bool:
    return any(
        (model if _is_many(model) else _with_rule(model, None)).active_scorer.reads_times
        for model in models.values()
        if _is_many(model) or not isinstance(model, base.MultiLabelClassifier)
    )


def _with_rule(model: Any, pos_label: Any) -> ThresholdClassifier:
    if issubclass(type(model), ThresholdClassifier):
        return model
    if not isinstance(model, base.Classifier):
        raise TypeError(
            f"progressive needs a river classifier, got {type(model).__name__}; wrap an anomaly detector, or "
            "cpe.Precomputed and a rule, in ThresholdClassifier"
        )
    return ThresholdClassifier(model, rule=Fixed(0.5), pos_label=pos_label)


def default_name(model: Any) -> str:
    if _is_many(model):
        return f"{default_name(model.classifier)} + {type(model.rule).__name__ if model.rule else 'Adaptive'}"
    if issubclass(type(model), ThresholdClassifier):
        return f"{default_name(model.classifier)} + {type(model.rule).__name__}"
    return str(model) if hasattr(model, "steps") else type(model).__name__


def _by_name(models: Any) -> dict[str, Any]:
    pairs = (
        models.items() if isinstance(models, Mapping) else ((default_name(model), model) for model in models)
    )
    named: dict[str, Any] = {}
    for name, model in pairs:
        named[f"{name} ({len(named) + 1})" if str(name) in named else str(name)] = model
    if not named:
        raise ValueError("progressive needs at least one model")
    learners = [
        getattr(model, "classifier", model) for model in named.values() if not getattr(model, "frozen", False)
    ]
    if len(set(map(id, learners))) < len(learners):
        raise ValueError("two of the models share one classifier, which would see each label early: clone it")
    return named
