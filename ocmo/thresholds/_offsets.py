"""How far each segment's odds are from what its scores say: a logistic model with a random intercept.

A score's distance from its segment's mean, and that mean, each have a slope (Mundlak, 1978). So a segment
whose scores merely run high is corrected before it has many labels of its own. The variance of what is left
between segments comes from the method of moments, less a margin for luck, so that alike ones get no offset.

What all segments' evidence has in common is left out. It would move every score at once, behind the back of
the rule that cuts them.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

_MOST_SEGMENTS = 100_000  # Bounds the memory. The segment that has gone longest without a label is dropped.
_MOST_INFORMATION = 1000.0  # Beyond it a segment's evidence fades, so that its offset can follow a drift.
_MEMORY = 10_000  # In labels.
_WARM_UP = 100  # In labels. Until then the slopes are too rough to judge a segment by.
_PRIOR_EVENTS = 2.0  # A segment's mean starts as the common one, with this weight.
_LUCK = 3.0  # In standard errors.
_LEAST_SLOPE = 0.2  # A shift is divided by the slope, and must stay modest where scores say little.
_MOST_DEVIATIONS = 6.0  # Keeps one stray score from moving the slopes far.
_MOST_OFFSET = 8.0  # In log odds.
_MOST_MARGIN = 30.0  # In log odds. Keeps a probability off 0 and 1.
_MOST_WEIGHT = 100.0  # Relative to the mean weight.


class _Segment(NamedTuple):
    """What is known of a segment. Evidence over information is its own offset."""

    evidence: float = 0.0
    information: float = 0.0
    events: float = 0.0
    mean: float = 0.0


def _clipped(value: float, limit: float) -> float:
    return min(max(value, -limit), limit)


@dataclass(slots=True)
class Offsets:
    labels: int = 0
    mean_weight: float = 0.0
    mean: float = 0.0
    variance: float = 0.0
    # Of the standardised score, of its segment's mean on top of that, and of 1. They follow Newton steps.
    slopes: np.ndarray = field(default_factory=lambda: np.array([1.0, 0.0, 0.0]))
    curvature: np.ndarray = field(default_factory=lambda: np.zeros((3, 3)))
    # The fields of each `_Segment`, as the plain list that is saved.
    by_segment: dict[str, list[float]] = field(default_factory=dict)
    # Over the segments, the sums of squared evidence, of information, of squared information, of evidence,
    # and of evidence times information.
    sums: list[float] = field(default_factory=lambda: [0.0] * 5)

    def _level_and_offset(self, segment: str) -> tuple[float, float]:
        if segment not in self.by_segment or self.variance <= 0:
            return 0.0, 0.0
        known = _Segment(*self.by_segment[segment])
        squares, information, spread, evidence, products = self.sums
        common = evidence / information if information > 0 else 0.0
        squares += common * (common * spread - 2 * products)
        deviations = (known.mean - self.mean) / math.sqrt(self.variance)
        level = deviations * known.events / (known.events + _PRIOR_EVENTS)
        excess = squares - information - _LUCK * math.sqrt(2 * max(spread, 0.0))
        offset = 0.0
        if excess > 0 and spread > 0:
            offset = (known.evidence - common * known.information) / (known.information + spread / excess)
        return _clipped(level, _MOST_DEVIATIONS), _clipped(offset, _MOST_OFFSET)

    def shift(self, segment: str) -> float:
        """What to add to a score of this segment."""
        if self.labels < _WARM_UP:
            return 0.0
        level, offset = self._level_and_offset(segment)
        slope, between, _ = self.slopes.tolist()
        return (between * level + offset) * math.sqrt(self.variance) / max(slope, _LEAST_SLOPE)

    def _tally(self, known: _Segment, sign: float) -> None:
        evidence, information = known.evidence, known.information
        terms = evidence**2, information, information**2, evidence, evidence * information
        for position, term in enumerate(terms):
            self.sums[position] += sign * term

    def _remove(self, segment: str) -> _Segment:
        known = _Segment(*self.by_segment.pop(segment, ()))
        self._tally(known, -1)
        return known

    def forget(self, segment: str) -> None:
        self._remove(segment)

    def _add_to_segment(self, segment: str, score: float, evidence: float, information: float) -> None:
        old = self._remove(segment)
        kept = min(_MOST_INFORMATION / max(old.information, 1.0), 1.0)
        events = min(old.events + 1, _MEMORY)
        mean = old.mean + (score - old.mean) / events
        new = _Segment(kept * old.evidence + evidence, kept * old.information + information, events, mean)
        self.by_segment[segment] = list(new)
        self._tally(new, 1)
        if len(self.by_segment) > _MOST_SEGMENTS:
            self._remove(next(iter(self.by_segment)))

    def learn(self, segment: str, score: float, positive: bool, w: float) -> None:
        if self.variance <= 0 and score == self.mean:
            self.labels = 0  # An untrained model gives all the same score, perhaps for a whole window.
        self.labels += 1
        rate = 1 / min(self.labels, _MEMORY)
        deviation = score - self.mean
        self.mean_weight += rate * (w - self.mean_weight)
        self.mean += rate * deviation
        self.variance = (1 - rate) * (self.variance + rate * deviation**2)
        if self.variance <= 0:
            return
        level, offset = self._level_and_offset(segment)
        standardised = _clipped(deviation / math.sqrt(self.variance), _MOST_DEVIATIONS)
        inputs = np.array([standardised, level, 1.0])
        margin = _clipped(float(self.slopes @ inputs) + offset, _MOST_MARGIN)
        chance = 1 / (1 + math.exp(-margin))
        w = min(w / self.mean_weight, _MOST_WEIGHT)
        error = w * (positive - chance)
        information = w * chance * (1 - chance)
        # Early curvature fades fast, since it was measured at slopes that were far off.
        kept = 1 - 1 / min(self.labels / 2 + 1, _MEMORY)
        self.curvature = kept * self.curvature + information * np.outer(inputs, inputs)
        self.slopes = self.slopes + error * np.linalg.solve(self.curvature + np.eye(3), inputs)
        if self.labels >= _WARM_UP:
            self._add_to_segment(segment, score, error + information * offset, information)
        else:
            self._add_to_segment(segment, score, 0.0, 0.0)
