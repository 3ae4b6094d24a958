"""How far each segment's odds are from what its scores say: a logistic model with a random intercept.

A score's distance from its segment's mean, and that mean, each have a slope (Mundlak, 1978). So a segment
whose scores merely run high is corrected before it has many labels of its own. The variance of what is left
between segments comes from the method of moments, less a margin for luck, so that alike ones get no offset.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field

import numpy as np

_MOST_SEGMENTS, _MOST_INFORMATION = 100_000, 1000.0
_MEMORY, _WARM_UP = 10_000, 100  # In labels.
_PRIOR_EVENTS = 2.0  # A segment's mean starts as the common one, with this weight.
_LUCK = 3.0  # In standard errors.
_LEAST_SLOPE, _MOST_OFFSET, _MOST_WEIGHT = 0.2, 8.0, 100.0


@dataclass(slots=True)
class Offsets:
    labels: int = 0
    mean_weight: float = 0.0
    mean: float = 0.0
    variance: float = 0.0
    # Of the standardised score, of its segment's mean on top of that, and of 1. They follow Newton steps.
    slopes: np.ndarray = field(default_factory=lambda: np.array([1.0, 0.0, 0.0]))
    curvature: np.ndarray = field(default_factory=lambda: np.zeros((3, 3)))
    # For each segment: evidence and information, whose ratio is its own offset; its count and mean score.
    by_segment: dict[str, list[float]] = field(default_factory=dict)
    # Over the segments, the sums of squared evidence, of information, and of squared information.
    sums: list[float] = field(default_factory=lambda: [0.0] * 3)

    def _level_and_offset(self, segment: str) -> tuple[float, float]:
        if segment not in self.by_segment or self.variance <= 0:
            return 0.0, 0.0
        (evidence, own, count, mean), (squares, information, spread) = self.by_segment[segment], self.sums
        level = (mean - self.mean) / math.sqrt(self.variance) * count / (count + _PRIOR_EVENTS)
        excess = squares - information - _LUCK * math.sqrt(2 * max(spread, 0.0))
        offset = evidence / (own + spread / excess) if excess > 0 and spread > 0 else 0.0
        return min(max(level, -6.0), 6.0), min(max(offset, -_MOST_OFFSET), _MOST_OFFSET)

    def shift(self, segment: str) -> float:
        """What to add to a score of this segment."""
        (level, offset), (slope, between, _) = self._level_and_offset(segment), self.slopes.tolist()
        if self.labels < _WARM_UP:
            return 0.0
        return (between * level + offset) * math.sqrt(self.variance) / max(slope, _LEAST_SLOPE)

    def _tally(self, entry: list[float], sign: float) -> None:
        for position, term in enumerate([entry[0] ** 2, entry[1], entry[1] ** 2]):
            self.sums[position] += sign * term

    def learn(self, segment: str, score: float, positive: bool, w: float) -> None:
        self.labels += 1
        rate, deviation = 1 / min(self.labels, _MEMORY), score - self.mean
        self.mean_weight += rate * (w - self.mean_weight)
        self.mean += rate * deviation
        self.variance = (1 - rate) * (self.variance + rate * deviation**2)
        if self.variance <= 0:
            return
        level, offset = self._level_and_offset(segment)
        inputs = np.array([min(max(deviation / math.sqrt(self.variance), -6.0), 6.0), level, 1.0])
        chance = 1 / (1 + math.exp(-min(max(float(self.slopes @ inputs) + offset, -30.0), 30.0)))
        w = min(w / self.mean_weight, _MOST_WEIGHT)
        error, information = w * (positive - chance), w * chance * (1 - chance)
        # Early curvature fades fast, since it was measured at slopes that were far off.
        self.curvature = (
            1 - 1 / min(self.labels / 2 + 1, _MEMORY)
        ) * self.curvature + information * np.outer(inputs, inputs)
        self.slopes = self.slopes + error * np.linalg.solve(self.curvature + np.eye(3), inputs)
        entry = self.by_segment.pop(segment, [0.0] * 4)
        self._tally(entry, -1)
        kept, counts = min(_MOST_INFORMATION / max(entry[1], 1.0), 1.0), self.labels >= _WARM_UP
        count = min(entry[2] + 1, _MEMORY)
        evidence, own = (
            kept * entry[0] + counts * (error + information * offset),
            kept * entry[1] + counts * information,
        )
        entry = self.by_segment[segment] = [evidence, own, count, entry[3] + (score - entry[3]) / count]
        self._tally(entry, 1)
        if len(self.by_segment) > _MOST_SEGMENTS:
            self._tally(self.by_segment.pop(next(iter(self.by_segment))), -1)
