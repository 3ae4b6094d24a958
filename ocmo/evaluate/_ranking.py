"""How good the scores are, whatever the threshold."""

from __future__ import annotations

import numpy as np

from ocmo.base.confusion import ratio
from ocmo.evaluate._hindsight import Groups

_DECILES = 10
_TOPS = (1, 10, 100)
_LONGEST_TOP = 10_000


def average_precision(groups: Groups) -> float:
    """The mean, over the positives, of the precision of a threshold that just takes each in."""
    positives = groups.positives[::-1]
    alerts = np.cumsum(positives + groups.negatives[::-1])
    has_positives = positives > 0
    precisions = np.cumsum(positives)[has_positives] / alerts[has_positives]
    return float(ratio(positives[has_positives] @ precisions, positives.sum()))


def calibration(groups: Groups) -> dict[str, list[float]] | None:
    """By tenth of the scores, lowest first. Equal scores stay together, so there may be fewer than ten."""
    weights = groups.positives + groups.negatives
    if not weights.any() or groups.scores[0] < 0 or groups.scores[-1] > 1:
        return None
    middles = (np.cumsum(weights) - weights / 2) / weights.sum()
    deciles = np.minimum((_DECILES * middles).astype(int), _DECILES - 1)
    events, expected, found = (
        np.bincount(deciles, column) for column in (weights, weights * groups.scores, groups.positives)
    )
    used = events > 0
    return {
        "events": events[used].tolist(),
        "score": (expected[used] / events[used]).tolist(),
        "positive": (found[used] / events[used]).tolist(),
    }


class TopOfDay:
    """The precision among the highest scores of each day. Of equal scores, the earlier comes first."""

    def __init__(self, budget: int | None) -> None:
        self._sizes = sorted({*_TOPS, *([budget] if budget and budget <= _LONGEST_TOP else [])})
        # By rank in their day, the weight of the positives and of all events, on the days that are over.
        self._by_rank = np.zeros((2, self._sizes[-1]))
        # The best so far of the other days: the day, the score, and those two weights.
        self._open = np.empty((4, 0))

    def add(self, days: np.ndarray, scores: np.ndarray, positives: np.ndarray, weights: np.ndarray) -> None:
        rows = np.concatenate([self._open, [days, scores, weights * positives, weights]], axis=1)
        rows, ranks = self._ranked(rows)
        is_open = rows[0] >= days[-1] - 1  # Rows around midnight may be a little out of order.
        self._by_rank += self._tally(rows[:, ~is_open], ranks[~is_open])
        self._open = rows[:, is_open]

    def _ranked(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        order = np.lexsort([-rows[1], rows[0]])
        days = rows[0, order]
        ranks = np.arange(len(days)) - np.searchsorted(days, days)
        is_top = ranks < self._sizes[-1]
        return rows[:, order[is_top]], ranks[is_top]

    def _tally(self, rows: np.ndarray, ranks: np.ndarray) -> np.ndarray:
        return np.array([np.bincount(ranks, weights, self._sizes[-1]) for weights in rows[2:]])

    def precisions(self, events_a_day: float) -> dict[str, list[float]] | None:
        """For the sizes that leave some of a usual day out."""
        found, events = np.cumsum(self._by_rank + self._tally(*self._ranked(self._open)), axis=1).tolist()
        sizes = [size for size in self._sizes if size < events_a_day]
        precisions = [ratio(found[size - 1], events[size - 1]) for size in sizes]
        return {"top": [*sizes], "precision": precisions} if sizes else None
