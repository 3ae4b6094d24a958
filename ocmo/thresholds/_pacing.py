"""How good an event must be to get one of the alerts that are left in a period.

With `r` left, that is the `r`-th best of the events still to come. Those are forecast from the same hours of
the last few periods, shifted by how high this one has been running.
"""

from __future__ import annotations

import heapq
import math
from typing import Any

import numpy as np

SLOTS = 48
_PERIODS = 7
_LEVEL_MEMORY = 3.0  # In slots.
_PERSISTENCE = 0.9  # The share of a high or a low level that is expected to last.

# For each slot of a period: how many events it had, the sum of their values, and a heap of the best.
Period = list[list[Any]]


def record(periods: dict[int, Period], number: int, slot: int, value: float, cap: int) -> None:
    if number not in periods:
        periods[number] = [[0, 0.0, []] for _ in range(SLOTS)]
        while len(periods) > _PERIODS + 1:  # The farthest goes, which may be that of a stray time.
            del periods[max(periods, key=lambda other: abs(other - number))]
    entry = periods[number][slot]
    entry[0], entry[1] = entry[0] + 1, entry[1] + value
    (heapq.heappush if len(entry[2]) < cap else heapq.heappushpop)(entry[2], value)


class Forecast:
    """For one slot of one period. It depends only on earlier periods and slots."""

    def __init__(self, periods: dict[int, Period], number: int, slot: int) -> None:
        self.place = number, slot
        past = [
            period for other, period in sorted(periods.items()) if number - 4 * _PERIODS <= other < number
        ][-_PERIODS:]
        today = periods.get(number, [])[:slot]
        values = [np.empty(0)]
        weights = [np.empty(0)]
        self._profile = np.zeros(SLOTS)
        self._usual = 0.0
        self._is_shifted = bool(past)
        if past:
            counts, sums = np.array([[entry[:2] for entry in period] for period in past]).T
            levels = sums.sum(axis=0) / counts.sum(axis=0)
            self._profile = (sums - counts * levels).sum(axis=1) / np.maximum(counts.sum(axis=1), 1)
            self._usual = float(np.median(levels))
            for period, level in zip(past, levels, strict=True):
                for later in range(slot, SLOTS):
                    values.append(np.array(period[later][2]) - level)
                    weights.append(np.full(len(values[-1]), (0.5 if later == slot else 1.0) / len(past)))
        elif busy := [position for position, entry in enumerate(today) if entry[0]]:
            values = [np.array(entry[2]) for entry in today]  # With no past, more of the same is expected.
            weights = [np.full(len(part), (SLOTS - slot - 0.5) / (slot - busy[0])) for part in values]
        order = np.argsort(-np.concatenate(values), kind="stable")
        self._values = np.concatenate(values)[order]
        self._ranks = np.cumsum(np.concatenate(weights)[order])
        self.is_blind = not past and not len(order)
        fading = np.exp((np.arange(len(today)) - slot) / _LEVEL_MEMORY)
        counts, sums = np.array([entry[:2] for entry in today]).reshape(-1, 2).T
        self._count = float(fading @ counts)
        self._sum = float(fading @ (sums - counts * self._profile[: len(today)]))

    def cut(self, left: int, current: list[Any]) -> float:
        """`current` is the entry of this slot so far."""
        rank = np.searchsorted(self._ranks, left)
        if rank == len(self._values):
            return -math.inf
        count = self._count + current[0]
        excess = self._sum + current[1] - current[0] * self._profile[self.place[1]] - count * self._usual
        shift = self._usual + _PERSISTENCE * excess / (count + 5) if self._is_shifted else 0.0
        return float(self._values[rank] + shift)
