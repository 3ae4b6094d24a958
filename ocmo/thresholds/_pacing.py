"""How good an event must be to get one of the alerts that are left in a period.

With `r` left, that is the `r`-th best of the events still to come. Those are forecast from the same hours of
the last few periods, shifted by how high this one has been running.
"""

from __future__ import annotations

import bisect
import heapq
import itertools
import math
import operator
from typing import Any

import numpy as np

SLOTS = 48
_PERIODS = 7
_LEVEL_MEMORY = 3.0  # In slots.
_PERSISTENCE = 0.9  # The share of a high or a low level that is expected to last.

# For each slot of a period: how many events it had, the sum of their values, and a heap of the best.
Period = list[list[Any]]
_COUNT = operator.itemgetter(0)


def record(periods: dict[int, Period], number: int, slot: int, value: float, cap: int) -> None:
    if number not in periods:
        periods[number] = [[0, 0.0, []] for _ in range(SLOTS)]
        while len(periods) > _PERIODS + 1:  # The farthest goes, which may be that of a stray time.
            del periods[max(periods, key=lambda other: abs(other - number))]
    entry = periods[number][slot]
    entry[0], entry[1] = entry[0] + 1, entry[1] + value
    (heapq.heappush if len(entry[2]) < cap else heapq.heappushpop)(entry[2], value)


class _Past:
    """What the last few periods say. Their best values are relative to their own level, the highest first."""

    def __init__(self, periods: list[Period]) -> None:
        self._n_periods = len(periods)
        counts, sums = np.array([[entry[:2] for entry in period] for period in periods]).T
        levels = sums.sum(axis=0) / counts.sum(axis=0)
        self.profile = (sums - counts * levels).sum(axis=1) / np.maximum(counts.sum(axis=1), 1)
        self.usual = float(np.median(levels))
        heaps = [entry[2] for period in periods for entry in period]
        sizes = list(map(len, heaps))
        values = np.array(list(itertools.chain.from_iterable(heaps))) - levels.repeat(SLOTS).repeat(sizes)
        order = np.argsort(-values, kind="stable")
        self._values = values[order]
        self._slots = np.tile(np.arange(SLOTS), len(periods)).repeat(sizes)[order]

    def from_slot(self, slot: int) -> tuple[np.ndarray, np.ndarray]:
        """The values that are still to come, and how many of each to expect. Half of this slot is left."""
        to_come = np.flatnonzero(self._slots >= slot)
        weights = np.full(SLOTS, 1.0 / self._n_periods)
        weights[slot] = 0.5 / self._n_periods
        return self._values[to_come], weights[self._slots[to_come]]


def _more_of_the_same(today: Period) -> tuple[np.ndarray, np.ndarray]:
    """As `_Past.from_slot`, from the slots so far of a period that has no past."""
    slot = len(today)
    first_busy = next((position for position, entry in enumerate(today) if entry[0]), None)
    if first_busy is None:
        return np.empty(0), np.empty(0)
    values = np.array(sorted((value for entry in today for value in entry[2]), reverse=True))
    return values, np.full(len(values), (SLOTS - slot - 0.5) / (slot - first_busy))


class Forecast:
    """For one slot of one period. It depends only on earlier periods and slots.

    An `earlier` forecast spares it the reading of periods that have not changed since.
    """

    def __init__(
        self, periods: dict[int, Period], number: int, slot: int, earlier: Forecast | None = None
    ) -> None:
        self.place = number, slot
        numbers = [other for other in sorted(periods) if number - 4 * _PERIODS <= other < number][-_PERIODS:]
        self._sources: list[Any] = [(other, sum(map(_COUNT, periods[other]))) for other in numbers]
        self._past: _Past | None = None
        if earlier is not None and earlier._sources == self._sources:
            self._past = earlier._past
        elif numbers:
            self._past = _Past([periods[other] for other in numbers])
        today = periods.get(number, [])[:slot]
        self._values, weights = _more_of_the_same(today) if self._past is None else self._past.from_slot(slot)
        self._ranks: Any = weights.cumsum().data  # Whose items are plain floats, and quick to bisect.
        self.is_blind = self._past is None and not len(weights)
        profile = np.zeros(SLOTS) if self._past is None else self._past.profile
        fading = np.exp((np.arange(len(today)) - slot) / _LEVEL_MEMORY)
        counts, sums = np.array([entry[:2] for entry in today]).reshape(-1, 2).T
        self._count = float(fading @ counts)
        self._sum = float(fading @ (sums - counts * profile[: len(today)]))
        self._slot_level = float(profile[slot])

    def cut(self, left: int, current: list[Any]) -> float:
        """`current` is the entry of this slot so far."""
        rank = bisect.bisect_left(self._ranks, left)
        if rank == len(self._values):
            return -math.inf
        value = self._values.item(rank)
        if self._past is None:
            return value
        usual = self._past.usual
        count = self._count + current[0]
        excess = self._sum + current[1] - current[0] * self._slot_level - count * usual
        return value + (usual + _PERSISTENCE * excess / (count + 5))
