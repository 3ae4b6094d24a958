"""The scores of a stream of any length, summarised well enough to find the best fixed threshold."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ocmo.metrics import Metric
from ocmo.metrics.cuts import evaluate_cuts, threshold_at


class Groups(NamedTuple):
    """Distinct scores in rising order, and at each the weight of each class and the number of rows."""

    scores: np.ndarray
    positives: np.ndarray
    negatives: np.ndarray
    events: np.ndarray


class Search(NamedTuple):
    """Falling scores; tp, fp and the metric at each cut from no alert on; and the best cut."""

    scores: np.ndarray
    tp: np.ndarray
    fp: np.ndarray
    values: np.ndarray
    best: int

    def threshold(self, cut: int) -> float:
        return threshold_at(self.scores, cut)


class ScoreSummary:
    """Exact up to `capacity` distinct scores. What it holds does not depend on the sizes of the calls.

    Past that, neighbours merge into groups that hold at most about `16 / capacity` of each class.
    """

    def __init__(self, capacity: int = 2**17) -> None:
        self._capacity = capacity
        self._buffer = np.empty((4, self._capacity))
        self._buffered = 0
        self._groups = Groups(*np.empty((4, 0)))

    def add(self, scores: np.ndarray, positive: np.ndarray, weights: np.ndarray) -> None:
        events = np.array([scores, weights * positive, weights * ~positive, np.ones(len(scores))])
        while events.size:
            if self._buffered == self._capacity:
                self._groups = _coarsened(self.groups(), self._capacity)
                self._buffered = 0
            count = min(self._capacity - self._buffered, events.shape[1])
            self._buffer[:, self._buffered : self._buffered + count] = events[:, :count]
            self._buffered += count
            events = events[:, count:]

    def search(self, metric: Metric) -> Search:
        return search_in(self.groups(), metric)

    def groups(self) -> Groups:
        columns = list(map(np.append, self._groups, self._buffer[:, : self._buffered]))
        order = np.argsort(columns[0])
        scores, *sums = (column.take(order) for column in columns)
        if len(starts := _starts_of_runs(scores)) == len(scores):
            return Groups(scores, *sums)
        return Groups(scores[starts], *(np.add.reduceat(column, starts) for column in sums))


def search_in(groups: Groups, metric: Metric) -> Search:
    tp, fp = (np.append(0.0, np.cumsum(side[::-1])) for side in (groups.positives, groups.negatives))
    return Search(groups.scores[::-1], tp, fp, *evaluate_cuts(metric, tp, fp))


def _starts_of_runs(values: np.ndarray) -> np.ndarray:
    return np.flatnonzero(np.append(True, values[1:] != values[:-1]))[: len(values)]


def _coarsened(groups: Groups, capacity: int) -> Groups:
    if len(groups.scores) <= capacity // 2:
        return groups
    sides = groups.positives, groups.negatives
    share = sum((side / side.sum() for side in sides if side.any()), np.zeros(len(groups.scores)))
    # By the middle of each score's share, so that one which many events have stays on its own.
    group = np.floor((np.cumsum(share) - share / 2) * (capacity / 16))
    group[np.isneginf(groups.scores)] = -1  # A champion's blanks are no scores, so they stay apart.
    starts = _starts_of_runs(group)
    middles = (starts + np.append(starts[1:], len(group)) - 1) // 2
    return Groups(groups.scores[middles], *(np.add.reduceat(side, starts) for side in groups[1:]))
