"""Plays chunks to a model as a consumer would have: each row is served, and learned when its label is due."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ocmo.base.rows.batches import Batch
from ocmo.base.rows.frames import joined
from ocmo.base.served import Replay
from ocmo.base.steps import AWAIT_REPORT, HEAR_REPORT, LEARN, SERVE, TEACH_MODEL, Steps
from ocmo.engine import Engine, Replayer
from ocmo.engine.columns import require_columns, under_names
from ocmo.evaluate._reports import ReportSchedule
from ocmo.evaluate.chunks import Chunk
from ocmo.evaluate.timetable import Timetable, Timing
from ocmo.metrics import Cost

CHAMPION = "champion"  # The memo that keeps its scores with the rows until their labels come.


class Scored(NamedTuple):
    """A chunk's rows are the last of the replay. Before them are waiting rows that come due in it.

    `positives` and `weights` are the chunk's true ones, which the model may never get to learn. `delays` say
    how late each label came, if labels have times.
    """

    replay: Replay
    sources: list[tuple[Replay, np.ndarray]]
    positives: np.ndarray
    weights: np.ndarray
    times: np.ndarray | None
    is_lost: np.ndarray | None
    is_unlabelled: np.ndarray
    delays: np.ndarray | None

    @property
    def first(self) -> int:
        return len(self.replay.positives) - len(self.positives)


@dataclasses.dataclass
class _Waiting:
    """Rows of an earlier chunk, by their place in its replay, in the order in which they come due."""

    replay: Replay
    rows: np.ndarray
    due: np.ndarray
    is_played: bool = False


class _Young(NamedTuple):
    """A chunk whose rows await their reports. Row `n` of the stream is row `n - offset` of its replay."""

    replay: Replay
    start: int
    stop: int
    offset: int


class Player:
    def __init__(self, model: Engine, timetable: Timetable, cost: Cost | None) -> None:
        self._cost = cost
        self._model = model
        self._timetable = timetable
        self._waiting: list[_Waiting] = []
        missing = None if timetable.missing is None else model.labels.read_missing(timetable.missing)[1]
        window = timetable.report_window
        is_early = window is not None and model.learns_early(timetable.wait, missing)
        self._replayer = Replayer(model, with_reports=is_early)
        self._reports = ReportSchedule(window) if window is not None and is_early else None
        self._young: list[_Young] = []
        hears_reports = is_early and model.active_scorer.hears_reports
        self.teaching = AWAIT_REPORT | HEAR_REPORT if hears_reports else TEACH_MODEL

    def score(self, chunk: Chunk, champion: np.ndarray | None) -> Scored:
        """Run the model over the chunk, if that leaves the rule alone and so may be done ahead."""
        replayer = self._replayer
        timing = chunk.timing
        missing = self._timetable.missing
        labels, given = self._model.labels.read_many(chunk.y)
        labels, missing = (labels, None) if missing is None else labels.read_missing(missing)
        positives = given
        weights = chunk.w
        stand_in = np.fromiter([missing or (() if given.dtype == object else False)], given.dtype)
        if chunk.is_blank.any():
            positives = stand_in.repeat(len(weights))
            positives[~chunk.is_blank] = given
            weights = weights * ~chunk.is_blank if missing is None else weights
        with replayer.labelled(labels):
            replay = replayer.new_replay(chunk.X, positives, chunk.w, timing and timing.times)
            if self._cost:
                replay.memo("prices", np.float64, 4)[:] = self._prices_of(chunk.X, self._cost)
            if champion is not None:
                replay.memo(CHAMPION, np.float64)[:] = champion
            sources: list[Any] = []
            if timing and self._timetable.is_late:
                replay.positives = np.where(timing.is_lost, stand_in, positives)
                if self._reports is None:
                    replay, sources = self._scheduled(replay, timing.now, timing.due)
                else:
                    replay, sources = self._with_reports(replay, timing, self._reports)
            replayer.run_model(replay)
        times = timing and timing.times
        is_unlabelled = chunk.is_blank & (missing is None)
        known = timing.known if timing and self._timetable.has_label_times else None
        delays = None if known is None or times is None else known - times
        return Scored(
            replay, sources, positives, weights, times, timing and timing.is_lost, is_unlabelled, delays
        )

    def _prices_of(self, batch: Batch, cost: Cost) -> np.ndarray:
        require_columns(batch, cost.features)
        events = (under_names({**x, **self._model.read(x)}, cost.features) for x in batch.events())
        return np.reshape(list(map(cost.prices, events)), (-1, 4))

    def _scheduled(self, new: Replay, now: np.ndarray, due: np.ndarray) -> tuple[Replay, list[Any]]:
        sources, dues = self._take_due(now[-1])
        replay = self._gathered(sources, new)
        first = len(replay.positives) - len(now)
        due = np.concatenate([*dues, due])
        if new.times is not None:
            replay.times = np.concatenate([np.zeros(first), new.times])
        places = np.searchsorted(now, due, side="right")
        places[first:] = np.maximum(places[first:], np.arange(1, len(now) + 1))
        is_sorted = (due[1:] >= due[:-1]).all()
        order = np.arange(len(due)) if is_sorted else np.lexsort([due, places])
        learned, left = np.split(order, [np.count_nonzero(places < len(now))])
        rows = np.insert(np.arange(first, len(due)), places[learned], learned)
        actions = np.insert(np.full(len(now), SERVE), places[learned], LEARN)
        replay.steps = Steps.of_rows(rows, actions, replay.positives, replay.weights)
        if len(left := left[due[left] < np.inf]):
            self._waiting.append(_Waiting(replay, left, due[left]))
        return replay, sources

    def _with_reports(self, new: Replay, timing: Timing, reports: ReportSchedule) -> tuple[Replay, list[Any]]:
        start = self._young[-1].stop if self._young else 0
        self._young = [young for young in self._young if young.stop > reports.n_final]
        steps = reports.steps_for(timing, new.positives, new.weights)
        rows, steps.rows = np.unique(steps.rows, return_inverse=True)
        sources = [
            (young.replay, own - young.offset)
            for young in self._young
            if len(own := rows[np.searchsorted(rows, young.start) : np.searchsorted(rows, young.stop)])
        ]
        replay = self._gathered(sources, new)
        first = len(replay.positives) - len(new.positives)
        replay.times = np.concatenate([np.zeros(first), new.times])
        replay.steps = steps
        self._young.append(_Young(replay, start, start + len(new.positives), start - first))
        return replay, sources

    def _take_due(self, now: float) -> tuple[list[tuple[Replay, np.ndarray]], list[np.ndarray]]:
        sources = []
        dues = []
        for waiting in self._waiting:
            if waiting.due[0] < now:
                count = np.searchsorted(waiting.due, now)
                sources.append((waiting.replay, waiting.rows[:count]))
                dues.append(waiting.due[:count])
                waiting.rows = waiting.rows[count:]
                waiting.due = waiting.due[count:]
            if waiting.is_played and 0 < 4 * len(waiting.rows) < len(waiting.replay.positives):
                few = [(waiting.replay, waiting.rows)]  # These must not keep their whole chunk in memory.
                waiting.replay, waiting.rows = self._gathered(few), np.arange(len(waiting.rows))
                _carry(few, waiting.replay, by_rule=True)
        self._waiting = [waiting for waiting in self._waiting if len(waiting.rows)]
        return sources, dues

    def play(self, scored: Scored, stops: list[int]) -> Iterator[slice]:
        """Yields the chunk's rows up to each stop in turn, when the rule is as it was after them."""
        replay = scored.replay
        _carry(scored.sources, replay, by_rule=True)
        ends = np.flatnonzero(replay.steps.that(SERVE))[np.array(stops) - 1] + 1
        ends[-1] = len(replay)
        row = step = 0
        for stop, end in zip(stops, ends, strict=True):
            self._replayer.run_rule(replay, step, end)
            yield slice(row, stop)
            row = stop
            step = end
        for waiting in self._waiting:
            waiting.is_played |= waiting.replay is replay

    def finish(self) -> None:
        """Learn the labels that are on their way. A row that awaits a report is too young to be negative."""
        sources, dues = self._take_due(np.inf)
        if sources:
            replay = self._gathered(sources)
            order = np.argsort(np.concatenate(dues), kind="stable")
            replay.steps = Steps.of_rows(order, LEARN, replay.positives, replay.weights)
            if self._replayer.needs_rows(replay.rows):
                self._replayer.run_model(replay)
            _carry(sources, replay, by_rule=True)
            self._replayer.run_rule(replay, 0, len(replay))

    def _gathered(self, sources: list[tuple[Replay, np.ndarray]], new: Replay | None = None) -> Replay:
        """Waiting rows and then new ones as one replay, with what the model has noted of the first."""
        last = [new] if new else []
        positives, weights = (
            np.concatenate(
                [*(getattr(s, name)[rows] for s, rows in sources), *(getattr(s, name) for s in last)]
            )
            for name in ("positives", "weights")
        )
        batch = (new or sources[0][0]).rows
        if self._replayer.needs_rows(batch):
            batch = joined([*(source.rows.take(rows) for source, rows in sources), *(s.rows for s in last)])
        replay = Replay(batch, positives, weights)
        _carry(sources, replay, by_rule=False)
        for name, memos in new.memos.items() if new else ():
            replay.put(name, slice(len(positives) - len(memos), None), memos)
        return replay


def _carry(sources: list[tuple[Replay, np.ndarray]], replay: Replay, by_rule: bool) -> None:
    """Copy what one of the two passes noted of earlier rows to the first rows of `replay`."""
    start = 0
    for source, rows in sources:
        span = slice(start, start := start + len(rows))
        replay.scores[span] = source.scores[rows]
        if by_rule:
            replay.alerts[span] = source.alerts[rows]
        for name, memos in list(source.memos.items()):
            if name.startswith("rule") == by_rule:
                replay.put(name, span, memos[rows])
