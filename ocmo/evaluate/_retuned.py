"""What users would do instead: search all known labels for the best cut, again and again."""

from __future__ import annotations

import numpy as np

from ocmo.evaluate._hindsight import ScoreSummary
from ocmo.evaluate._player import Scored
from ocmo.metrics import Metric

# In events; but on a long stream, where little changes in between, a share of those so far.
_PERIOD, _PERIOD_SHARE = 500, 0.01
_CAPACITY = 2**12


class RetunedCut:
    def __init__(self, metric: Metric) -> None:
        self._metric, self._known = metric, ScoreSummary(_CAPACITY)
        self._served, self._next_search = 0, _PERIOD
        self.threshold = 0.5

    def decide(self, scored: Scored) -> np.ndarray:
        """Its alerts on a chunk whose scores are known."""
        replay, count = scored.replay, len(scored.positives)
        learned = known_before = np.arange(count)
        if replay.steps is not None:
            learned = ~replay.steps[replay.steps < 0]
            known_before = np.flatnonzero(replay.steps >= 0) - known_before
        known = [column[learned] for column in (replay.scores, replay.positives, replay.weights)]
        thresholds, taken = np.empty(count), 0
        start = 0
        while (stop := self._next_search - self._served) < count:
            thresholds[start:stop] = self.threshold
            self._known.add(*(column[taken : known_before[stop]] for column in known))
            start, taken = stop, known_before[stop]
            search = self._known.search(self._metric)
            if search.tp[-1] > 0 and search.fp[-1] > 0:
                self.threshold = search.threshold(search.best)
            self._next_search += max(_PERIOD, int(_PERIOD_SHARE * self._next_search))
        thresholds[start:] = self.threshold
        self._known.add(*(column[taken:] for column in known))
        self._served += count
        return replay.scores[scored.first :] > thresholds
