"""What users would do instead: search all known labels for the best cut, again and again."""

from __future__ import annotations

import math

import numpy as np

from ocmo.base.steps import COUNT, SERVE
from ocmo.evaluate._hindsight import ScoreSummary
from ocmo.evaluate._player import Scored
from ocmo.metrics import Metric, RecallAtPrecision

# In events; but on a long stream, where little changes in between, a share of those so far.
_PERIOD = 500
_PERIOD_SHARE = 0.01
_CAPACITY = 2**12


class RetunedCut:
    def __init__(self, metric: Metric, starts_silent: bool = False) -> None:
        self._metric = metric
        self._known = ScoreSummary(_CAPACITY)
        self._served = 0
        self._next_search = _PERIOD
        self.threshold = 0.5
        self._is_silent = starts_silent or isinstance(metric, RecallAtPrecision)  # Until its first search.
        self._silent_until = math.inf if self._is_silent else 0
        # An untrained model gives one score to all, which no one would tune on.
        self._opening_score = math.nan
        self._opening_run = 0
        self._left_out = 0

    @property
    def n_silent(self) -> int:
        """How many events came before it had a threshold."""
        return int(min(self._silent_until, self._served))

    def decide(self, scored: Scored) -> np.ndarray:
        """Its alerts on a chunk whose scores are known."""
        replay = scored.replay
        count = len(scored.positives)
        is_lesson = replay.steps.that(COUNT)
        learned = replay.steps.rows[is_lesson]
        known_before = (np.cumsum(is_lesson) - is_lesson)[replay.steps.that(SERVE)]
        known = [column[learned] for column in (replay.scores, replay.positives, replay.weights)]
        known[2] = known[2] * self._are_trained(replay.scores[scored.first :], known[0])
        thresholds = np.empty(count)
        taken = 0
        start = 0
        while (stop := self._next_search - self._served) < count:
            thresholds[start:stop] = math.inf if self._is_silent else self.threshold
            self._known.add(*(column[taken : known_before[stop]] for column in known))
            start = stop
            taken = known_before[stop]
            search = self._known.search(self._metric)
            if search.tp[-1] > 0 and search.fp[-1] > 0:
                self.threshold = search.threshold(search.best)
                self._is_silent = False
                self._silent_until = min(self._silent_until, self._next_search)
            self._next_search += max(_PERIOD, int(_PERIOD_SHARE * self._next_search))
        thresholds[start:] = math.inf if self._is_silent else self.threshold
        self._known.add(*(column[taken:] for column in known))
        self._served += count
        return replay.scores[scored.first :] > thresholds

    def _are_trained(self, served: np.ndarray, learned: np.ndarray) -> np.ndarray | bool:
        if self._served == 0:
            self._opening_score = served[0]
        if self._opening_run == self._served:
            self._opening_run += int(np.append(served != self._opening_score, True).argmax())
        if self._left_out >= self._opening_run:
            return True
        is_opening = learned == self._opening_score
        is_opening &= self._left_out + np.cumsum(is_opening) <= self._opening_run
        self._left_out += int(is_opening.sum())
        return ~is_opening
