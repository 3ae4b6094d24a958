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

    def add(self, scored: Scored) -> tuple[np.ndarray, Scored]:
        """The weighted prices of the chunk's rows by cell, and the chunk with regrets for weights."""
        replay = scored.replay
        positives = scored.positives
        tp, fp, fn, tn = prices = replay.memos["prices"].T
        new = slice(scored.first, None)
        own = prices[:, new] * scored.weights
        self.without_alerts += float(np.where(positives, own[2], own[3]).sum())
        # A miss that costs less than a review is no regret, but a gain: it weighs as a negative would.
        gain = np.where(positives, own[2] - own[0], own[3] - own[1])
        self._summary.add(replay.scores[new], gain > 0, np.abs(gain))
        known = np.where(replay.positives, fn - tp, tn - fp) * replay.weights
        regrets = dataclasses.replace(replay, positives=known > 0, weights=np.abs(known))
        return own, scored._replace(replay=regrets)

    def best_threshold(self) -> float:
        self._search = search = self._summary.search(MISTAKES)
        return search.threshold(search.best)

    def spent_at(self, threshold: float) -> float:
        """By a fixed threshold, once the best has been found."""
        cut = cut_at(self._search, threshold)
        return self.without_alerts - float(self._search.tp[cut] - self._search.fp[cut])


def cut_at(search: Any, threshold: float) -> int:
    """The cut of a search that alerts on the scores above a threshold, as nearly as any does."""
    cut = min(
        bisect.bisect_left(range(len(search.tp)), -threshold, key=lambda cut: -search.threshold(cut)),
        len(search.tp) - 1,
    )
    return min((max(cut - 1, 0), cut), key=lambda near: abs(search.threshold(near) - threshold))
