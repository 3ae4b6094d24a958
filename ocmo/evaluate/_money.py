"""What decisions cost, where the prices are features of the events."""

from __future__ import annotations

import bisect
import dataclasses
from typing import Any

import numpy as np

from ocmo.evaluate._hindsight import ScoreSummary
from ocmo.evaluate._player import Scored
from ocmo.metrics import Cost

# A price is the least that its event can cost, plus the regret of a mistake. With regrets as weights, the
# best threshold is the one with the fewest mistakes.
MISTAKES = Cost(1.0, 1.0)


class Money:
    def __init__(self) -> None:
        self._summary = ScoreSummary()
        self.without_alerts = 0.0

    def add(self, scored: Scored) -> np.ndarray:
        """Returns the weighted prices of the chunk's rows, by cell."""
        new = slice(scored.first, None)
        tp, fp, fn, tn = prices = scored.replay.memos["prices"][new].T * scored.weights
        self.without_alerts += float(np.where(scored.positives, fn, tn).sum())
        # A miss that costs less than a review is no regret, but a gain: it weighs as a negative would.
        gain = np.where(scored.positives, fn - tp, tn - fp)
        self._summary.add(scored.replay.scores[new], gain > 0, np.abs(gain))
        return prices

    def best_threshold(self) -> float:
        self._search = search = self._summary.search(MISTAKES)
        return search.threshold(search.best)

    def spent_at(self, threshold: float) -> float:
        """By a fixed threshold, once the best has been found."""
        cut = cut_at(self._search, threshold)
        return self.without_alerts - float(self._search.tp[cut] - self._search.fp[cut])


def with_regrets(scored: Scored) -> Scored:
    """The chunk, with the regrets of mistakes for the weights of the labels that it teaches."""
    replay = scored.replay
    tp, fp, fn, tn = replay.memos["prices"].T
    gain = np.where(replay.positives, fn - tp, tn - fp) * replay.weights
    return scored._replace(replay=dataclasses.replace(replay, positives=gain > 0, weights=np.abs(gain)))


def cut_at(search: Any, threshold: float) -> int:
    """The cut of a search that alerts on the scores above a threshold, as nearly as any does."""
    cut = min(
        bisect.bisect_left(range(len(search.tp)), -threshold, key=lambda cut: -search.threshold(cut)),
        len(search.tp) - 1,
    )
    return min((max(cut - 1, 0), cut), key=lambda near: abs(search.threshold(near) - threshold))
