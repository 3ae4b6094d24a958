"""A run as a row of short spans: what is luck in it, and where its figures dropped."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from ocmo.base.confusion import ratio
from ocmo.evaluate.figures import Difference

# Few and long, so that a run of like labels, or a good spell of a model, mostly stays within one.
_BLOCKS = 20
_FEWEST_BLOCKS = 10
_FEWEST_EFFECTIVE = 3
_RESAMPLES = 500
_CONFIDENCE = 0.95
# A drop is so many blocks against those before them. It must be so many standard errors deep, since it is
# the worst of many, and such a share of the figure.
_DROP_BLOCKS = 2
_BLOCKS_BEFORE = 4
_DROP_ERRORS = 4.0
_DROP_SHARE = 0.05
# A rolling figure covers this share of the run.
_ROLLING_SHARE = 0.1


class Drop(NamedTuple):
    """The figure was `before` over the events from `since` to `start`, and `during` from there to `stop`."""

    since: int
    start: int
    stop: int
    before: float
    during: float


class Spans:
    """`totals[i]` has the counts of the first `ends[i]` events. `value` makes a figure of any counts.

    `evidence[i]` is the weight, among those events, of the ones that the figure hangs on, such as the
    positives. `sign` is 1 if a higher figure is better, and else -1.
    """

    def __init__(
        self,
        ends: Sequence[int],
        totals: np.ndarray,
        evidence: np.ndarray,
        value: Callable[[np.ndarray], float],
        sign: int,
    ) -> None:
        self._value = value
        self._sign = sign
        self._whole = totals[-1]
        count = min(_BLOCKS, len(ends))
        lasts = np.arange(1, count + 1) * len(ends) // count - 1
        self._edges = [0, *(ends[last] for last in lasts.tolist())]
        self._blocks = np.diff(totals[lasts], axis=0, prepend=0)
        # Kish's effective number: if a few blocks hold most of the evidence, there are as good as only those.
        shares = np.diff(evidence[lasts], prepend=0) / (evidence[-1] or 1)
        self._n_effective = ratio(1.0, float(shares @ shares))

    @functools.cached_property
    def _resampled(self) -> np.ndarray:
        """The draws are the same for all models of a run, which makes their differences paired."""
        count = len(self._blocks)
        draws = np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), _RESAMPLES)
        return np.array([self._value(times @ self._blocks) for times in draws])

    def less(self, other: Spans, has_enough: bool = True) -> Difference:
        """This figure less the other's. It has no interval unless the run `has_enough` of each class."""
        difference = self._value(self._whole) - other._value(other._whole)
        count = self._n_effective
        if len(self._blocks) < _FEWEST_BLOCKS or count < _FEWEST_EFFECTIVE or not has_enough:
            return Difference(difference, None, None)
        # The percentiles of so few blocks would be too close together, so they are widened as by Student's t.
        error = math.sqrt(count / (count - 1)) * float(np.std(self._resampled - other._resampled))
        margin = float(special.stdtrit(count - 1, (1 + _CONFIDENCE) / 2)) * error
        return Difference(difference, difference - margin, difference + margin)

    def worst_drop(self) -> Drop | None:
        """The tenth of the run that fell furthest below the two before it, unless luck explains that."""
        if len(self._blocks) < _BLOCKS:
            return None
        starts = range(_BLOCKS_BEFORE, _BLOCKS - _DROP_BLOCKS + 1)
        worst = max(map(self._drop_at, starts), key=self._depth)
        # The spread of one block's figure, from the steps between neighbours, which a trend barely moves.
        spread = np.abs(np.diff(list(map(self._value, self._blocks)))).mean() * math.sqrt(math.pi) / 2
        error = spread * math.sqrt(1 / _DROP_BLOCKS + 1 / _BLOCKS_BEFORE)
        is_real = self._depth(worst) > max(_DROP_ERRORS * error, _DROP_SHARE * abs(worst.before))
        return worst if is_real else None

    def _drop_at(self, start: int) -> Drop:
        since = start - _BLOCKS_BEFORE
        stop = start + _DROP_BLOCKS
        before = self._value(self._blocks[since:start].sum(axis=0))
        during = self._value(self._blocks[start:stop].sum(axis=0))
        return Drop(self._edges[since], self._edges[start], self._edges[stop], before, during)

    def _depth(self, drop: Drop) -> float:
        return self._sign * (drop.before - drop.during)


def rolling(totals: np.ndarray) -> np.ndarray:
    """From the counts so far at each point, those of the last tenth of the run."""
    reach = math.ceil(_ROLLING_SHARE * len(totals))
    return np.concatenate([totals[:reach], totals[reach:] - totals[:-reach]])
