"""Plays chunks to a model as a consumer would have: each row is served, and learned when its label is due."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ocmo.base.rows.frames import joined
from ocmo.base.served import Replay
from ocmo.classifier import ThresholdClassifier
from ocmo.evaluate.chunks import Chunk
from ocmo.replay import Replayer


class Scored(NamedTuple):
    """A chunk's `n` rows are the last of the replay. Before them are waiting rows that come due in it."""

    replay: Replay
    n: int
    sources: list[tuple[Replay, np.ndarray]]


@dataclasses.dataclass
class _Waiting:
    """Rows of an earlier chunk, by their place in its replay, in the order in which they come due."""

    replay: Replay
    rows: np.ndarray
    due: np.ndarray
    is_played: bool = False


class Player:
    """Event `i` is learned just before event `i + delay` is decided."""

    def __init__(self, model: ThresholdClassifier, delay: int) -> None:
        self._model, self._replayer, self._delay = model, Replayer(model), delay
        self._served = 0
        self._waiting: list[_Waiting] = []

    def score(self, chunk: Chunk) -> Scored:
        """Run the model over the chunk, if that leaves the rule alone and so may be done ahead."""
        replayer = self._replayer
        labels, positives = self._model.labels.read_many(chunk.y, len(chunk.X))
        with replayer.labelled(labels):
            scored = Scored(Replay(replayer.rows_to_replay(chunk.X), positives, chunk.w), len(positives), [])
            if self._delay > 1 and scored.n:
                now = self._served + np.arange(scored.n, dtype=float)
                self._served += scored.n
                scored = self._scheduled(scored.replay, now, now + self._delay - 0.5)
            replayer.run_model(scored.replay)
        return scored

    def _scheduled(self, new: Replay, now: np.ndarray, due: np.ndarray) -> Scored:
        """A row is learned before the first later one whose time is past its due time."""
        sources, dues = self._take_due(now[-1])
        replay = self._gathered(sources, new)
        first, due = len(replay.positives) - len(now), np.concatenate([*dues, due])
        places = np.searchsorted(now, due, side="right")
        places[first:] = np.maximum(places[first:], np.arange(1, len(now) + 1))
        order = np.lexsort([due, places])
        learned, left = np.split(order, [np.count_nonzero(places < len(now))])
        replay.steps = np.insert(np.arange(first, len(due)), places[learned], ~learned)
        if len(left):
            self._waiting.append(_Waiting(replay, left, due[left]))
        return Scored(replay, len(now), sources)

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

    def play(self, scored: Scored, stops: list[int]) -> Iterator[tuple[np.ndarray, ...]]:
        """The scores, labels, weights and alerts up to each stop in turn, with the rule as it then was."""
        replay, first = scored.replay, len(scored.replay.positives) - scored.n
        _carry(scored.sources, replay, by_rule=True)
        ends = stops if replay.steps is None else (np.flatnonzero(replay.steps >= 0)[np.array(stops) - 1] + 1)
        row = step = 0
        for stop, end in zip(stops, ends, strict=True):
            self._replayer.run_rule(replay, step, end)
            columns = replay.scores, replay.positives, replay.weights, replay.alerts
            yield tuple(column[first + row : first + stop] for column in columns)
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
                replay.memo(name, memos.dtype, *memos.shape[1:])[span] = memos[rows]
