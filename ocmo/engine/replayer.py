"""Many events through a classifier: in two passes where that is the same as one at a time."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from ocmo.base import Rule
from ocmo.base.calls import offer
from ocmo.base.maturity import warm_up_delays
from ocmo.base.rows.batches import Batch, Events
from ocmo.base.rows.samples import sample_batches
from ocmo.base.served import Event, Replay
from ocmo.base.steps import (
    AWAIT_REPORT,
    FOLLOW_MATURITY,
    HEAR_REPORT,
    INSTANT,
    LEARN,
    SERVE,
    TEACH_MODEL,
    Step,
)
from ocmo.common.checks import as_vector, check_weights
from ocmo.common.times import required_times
from ocmo.engine.columns import require_columns
from ocmo.features.reader import with_categories_of

if TYPE_CHECKING:
    from ocmo.engine.events import Engine

T = TypeVar("T")

# On a long array the rule follows the model on a second thread, in so many parts of at least so many rows.
_PARTS = 16
_ROWS_AHEAD = 4096
_FEWEST_ROWS_FOR_A_THREAD = 4 * _ROWS_AHEAD


class Replayer:
    """Scores never depend on decisions, so the model may take all steps before the rule takes any."""

    def __init__(self, model: Engine, *, with_reports: bool = False) -> None:
        self._model = model
        self._with_reports = with_reports

    @property
    def wants_times(self) -> bool:
        rule = self._model.active_rule
        return self._model.active_scorer.reads_times or rule.needs_time or rule.reads_whole_event

    def is_vectorised(self, batch: Batch) -> bool:
        """Whether the model can take these rows in one call."""
        model = self._model
        if isinstance(batch, Events) or (self._with_reports and model.active_scorer.hears_reports):
            return False
        return model.takes_arrays and model.active_scorer.vectorised

    def needs_rows(self, batch: Batch) -> bool:
        """Whether rows like these must be kept until their labels come."""
        return isinstance(batch, Events) or self._model.active_scorer.learns

    def features_of(self, batch: Batch) -> Batch:
        reader = self._model.features
        return batch if reader is None else reader.transform_rows(batch)

    def events_for_rule(self, batch: Batch, times: np.ndarray | None, is_real: bool) -> list[Event] | None:
        """Each row as the rule reads it, or None if it reads none. All are checked before any is learned."""
        model = self._model
        rule = self._model.active_rule
        names = rule.reads
        is_whole = rule.reads_whole_event
        if is_real and len(batch) and times is None and rule.needs_time:
            rule.check_real({}, None)
        if not (names or is_whole or rule.needs_time):
            return None
        require_columns(batch, names)
        events: list[Event] = []
        for row, x in enumerate(batch.events() if names or is_whole else [{}] * len(batch)):
            try:
                event = model.for_rule(x, model.read(x))
                # A table has the column, so a row without it is blank there.
                event = {**(event if is_whole else {}), **{name: event.get(name) for name in names}}
                rule.check(event, None if times is None else float(times[row]))
            except ValueError as error:
                raise ValueError(f"in row {row}, {error}") from None
            events.append(event)
        return events

    @contextlib.contextmanager
    def labelled(self, labels: Any) -> Iterator[None]:
        """Let the model know labels that it is about to learn, unless the block raises."""
        model = self._model
        old_labels = model.labels
        old_features = model.features
        model.adopt_labels(labels)
        try:
            yield
        except BaseException:
            model.labels = old_labels
            model.features = old_features
            raise

    def new_replay(
        self, batch: Batch, truths: np.ndarray, weights: np.ndarray, times: np.ndarray | None
    ) -> Replay:
        """Of the rows' features; or of the raw events, if they must go one by one."""
        model = self._model
        reader = with_categories_of(batch, model.features, model.active_scorer.knows)
        if reader is not model.features:
            model.features = reader
        events = self.events_for_rule(batch, times, is_real=True)
        if self.is_vectorised(batch):
            rows = self.features_of(batch)
        else:
            rows = batch if isinstance(batch, Events) else Events(list(batch.events()))
        replay = Replay(rows, truths, weights, times=times)
        if events:
            replay.memo("event")[:] = events
        return replay

    def learn(self, batch: Batch, y: Any, w: Any, at: Any, keep: Callable[[Replay], T]) -> list[T]:
        """Learn rows with instant labels, in parts. Returns what `keep` takes from each part's replay."""
        model = self._model
        count = len(batch)
        labels, truths = model.labels.read_many(y, count)
        weights = check_weights(w, count)
        times = required_times(as_vector("at", at, count)) if at is not None and self.wants_times else None
        is_safe = self.is_vectorised(batch) and not model.active_rule.can_fail and count <= model.rows_at_once
        kept = []
        with contextlib.nullcontext() if is_safe else model.undone_on_error(), self.labelled(labels):
            for start in range(0, max(count, 1), model.rows_at_once):
                span = slice(start, min(start + model.rows_at_once, count))
                rows = batch if count <= model.rows_at_once else batch.rows(span.start, span.stop)
                replay = self.new_replay(
                    rows, truths[span], weights[span], None if times is None else times[span]
                )
                self._run_instant(replay)
                kept.append(keep(replay))
        return kept

    def _run_instant(self, replay: Replay) -> None:
        scorer = self._model.active_scorer
        rule = self._model.active_rule
        count = len(replay)
        is_compiled = scorer.bounded and not scorer.reads_times and rule.compares and not rule.can_fail
        if not (is_compiled and replay.rows.is_numbered and count >= _FEWEST_ROWS_FOR_A_THREAD):
            self.run_model(replay)
            return self.run_rule(replay, 0, count)
        size = max(_ROWS_AHEAD, count // _PARTS)
        passes = []
        with ThreadPoolExecutor(1) as thread:
            for start in range(0, count, size):
                span = slice(start, min(start + size, count))
                part = Replay(
                    replay.rows.rows(start, span.stop), replay.positives[span], replay.weights[span]
                )
                self.run_model(part)
                replay.scores[span] = part.scores
                passes.append(thread.submit(self.run_rule, replay, start, span.stop))
        for done in passes:
            done.result()

    def run_model(self, replay: Replay) -> None:
        """The first pass."""
        if not isinstance(replay.rows, Events):
            own = replay if replay.steps.notes is None else replay.only(SERVE | TEACH_MODEL)
            self._model.active_scorer.replay(own)
            self._model.active_rule.checked_scores(replay.scores)

    def run_rule(self, replay: Replay, start: int, stop: int) -> None:
        """The second pass, over a span of steps. Loose events take their whole way here, one at a time."""
        rule = self._model.active_rule
        if isinstance(replay.rows, Events):
            for step in replay.steps[start:stop]:
                self._take_step(replay, replay.rows, step)
        elif replay.steps.notes is None:
            rule.replay(replay, start, stop)
        else:
            Rule.replay(rule, replay, start, stop)  # Kernels read no notes.

    def _take_step(self, replay: Replay, events: Events, step: Step) -> None:
        model = self._model
        row = step.row
        x = events.items[row]
        extras = events.extras(row)
        decisions = replay.memo("rule")
        if (
            step.actions == INSTANT
            and replay.times is None
            and model.takes_arrays
            and model.active_rule.is_bare
        ):
            # As a river loop would: predict, then learn.
            request, decisions[row] = model.look(x, extras)
            model.note_decision(replay, row, decisions[row])
            y = model.labels.standing_for(step.label)
            return model.learn_one(x, y, step.weight, request.score, **extras)
        if step.actions & SERVE:
            timing = {} if replay.times is None else {"at": replay.time_of(row)}
            decisions[row] = offer(model.serve_one, x, w=step.weight, **{**extras, **timing})
            model.note_decision(replay, row, decisions[row])
        if step.actions & AWAIT_REPORT:
            model.await_report(x, decisions[row], step.note, step.weight)
        if step.actions & HEAR_REPORT:
            model.hear_report(x, decisions[row], step.note)
        if step.actions & FOLLOW_MATURITY:
            model.follow_maturity(step.note)
        if step.actions & LEARN == LEARN:
            y = model.labels.standing_for(step.label)
            offer(model.learn_one, x, y, w=step.weight, served=decisions[row], **extras)
        elif step.actions & LEARN:
            model.learn_in_part(x, step.label, step.weight, decisions[row], step.actions)

    def warm_up(self, arrays: bool) -> None:
        if arrays:
            sample_batches()  # Checking them takes kernels too.
        warm_up_delays()
        self._model.active_scorer.warm_up(arrays=arrays)
        self._model.active_rule.warm_up(arrays=arrays)
