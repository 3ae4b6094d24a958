"""Plays chunks to a model as a consumer would have: each row is served, and learned when its label is due."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ocmo.base.rows.frames import joined
from ocmo.base.served import Replay
from ocmo.evaluate.chunks import Chunk
from ocmo.evaluate.clock import Clock
from ocmo.metrics import Cost
from ocmo.replay import replayer_of


class Scored(NamedTuple):
    """A chunk's rows are the last of the replay. Before them are waiting rows that come due in it.

    `positives` and `weights` are the chunk's true ones, which the model may never get to learn.
    """

    replay: Replay
    sources: list[tuple[Replay, np.ndarray]]
    positives: np.ndarray
    weights: np.ndarray
    times: np.ndarray | None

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


class Player:
    def __init__(self, model: Any, clock: Clock, cost: Cost | None) -> None:
        self._cost = cost
        self._model, self._replayer, self._clock = model, replayer_of(model), clock
        self._waiting: list[_Waiting] = []

    def score(self, chunk: Chunk) -> Scored:
        """Run the model over the chunk, if that leaves the rule alone and so may be done ahead."""
        replayer, timing, missing = self._replayer, chunk.timing, self._clock.missing
        labels, given = self._model.labels.read_many(chunk.y)
        labels, missing = (labels, None) if missing is None else labels.read_missing(missing)
        positives, weights = given, chunk.w
        stand_in = np.fromiter([missing or (() if given.dtype == object else False)], given.dtype)
        if chunk.is_blank.any():
            positives = stand_in.repeat(len(weights))
            positives[~chunk.is_blank] = given
            weights = weights * ~chunk.is_blank if missing is None else weights
        with replayer.labelled(labels):
            replay = replayer.new_replay(chunk.X, positives, chunk.w, timing and timing.times)
            if self._cost:
                prices = [self._cost.prices(replayer.as_read(x)) for x in chunk.X.events()]
                replay.memo("prices", np.float64, 4)[:] = np.reshape(prices, (-1, 4))
            sources: list[Any] = []
            if timing and self._clock.is_late:
                replay.positives = np.where(timing.is_lost, stand_in, positives)
                replay, sources = self._scheduled(replay, timing.now, timing.due)
            replayer.run_model(replay)
        return Scored(replay, sources, positives, weights, timing and timing.times)

    def _scheduled(self, new: Replay, now: np.ndarray, due: np.ndarray) -> tuple[Replay, list[Any]]:
        sources, dues = self._take_due(now[-1])
        replay = self._gathered(sources, new)
        first, due = len(replay.positives) - len(now), np.concatenate([*dues, due])
        if new.times is not None:
            replay.times = np.concatenate([np.zeros(first), new.times])
        places = np.searchsorted(now, due, side="right")
        places[first:] = np.maximum(places[first:], np.arange(1, len(now) + 1))
        is_sorted = (due[1:] >= due[:-1]).all()
        order = np.arange(len(due)) if is_sorted else np.lexsort([due, places])
        learned, left = np.split(order, [np.count_nonzero(places < len(now))])
        replay.steps = np.insert(np.arange(first, len(due)), places[learned], ~learned)
        if len(left := left[due[left] < np.inf]):
            self._waiting.append(_Waiting(replay, left, due[left]))
        return replay, sources

    def _take_due(self, now: float) -> tuple[list[tuple[Replay, np.ndarray]], list[np.ndarray]]:
        sources, dues = [], []
        for waiting in self._waiting:
            if waiting.due[0] < now:
                count = np.searchsorted(waiting.due, now)
                sources.append((waiting.replay, waiting.rows[:count]))
                dues.append(waiting.due[:count])
                waiting.rows, waiting.due = waiting.rows[count:], waiting.due[count:]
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
        ends = stops if replay.steps is None else (np.flatnonzero(replay.steps >= 0)[np.array(stops) - 1] + 1)
        row = step = 0
        for stop, end in zip(stops, ends, strict=True):
            self._replayer.run_rule(replay, step, end)
            yield slice(row, stop)
            row, step = stop, end
        for waiting in self._waiting:
            waiting.is_played |= waiting.replay is replay

    def finish(self) -> None:
        sources, dues = self._take_due(np.inf)
        if sources:
            replay = self._gathered(sources)
            replay.steps = ~np.argsort(np.concatenate(dues), kind="stable")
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
            if (name in ("rule", "served")) == by_rule:
                replay.put(name, span, memos[rows])
