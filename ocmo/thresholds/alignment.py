"""Probabilities whose argmax is the decision, for the parts of river that look at nothing else."""

from __future__ import annotations

import math

import numpy as np

from ocmo._kernels import kernel, read_only, step

_JUST_ABOVE_HALF = math.nextafter(0.5, 1.0)
_JUST_BELOW_HALF = 1.0 - _JUST_ABOVE_HALF


@step
def aligned(score: float, threshold: float, unbounded: bool) -> float:
    """A probability that rises with the score, and is above 0.5 exactly when it is above the threshold."""
    if unbounded or not (0.0 <= score <= 1.0 and 0.0 < threshold < 1.0):
        lead = max(min(score - threshold, 1e300), -1e300)
        probability = 0.5 + 0.5 * lead / (abs(lead) + max(abs(threshold), 1.0))
    else:
        odds_for = score * (1.0 - threshold)
        odds_against = threshold * (1.0 - score)
        probability = odds_for / (odds_for + odds_against) if odds_for else 0.0
    # Decide first, so that rounding cannot carry a score across the threshold.
    return max(probability, _JUST_ABOVE_HALF) if score > threshold else min(probability, _JUST_BELOW_HALF)


@kernel
def _align(scores: np.ndarray, threshold: float, unbounded: bool, probabilities: np.ndarray) -> None:
    for row in range(min(len(scores), len(probabilities))):
        probabilities[row] = aligned(scores[row], threshold, unbounded)


def aligned_many(scores: np.ndarray, threshold: float, unbounded: bool) -> np.ndarray:
    probabilities = np.empty(len(scores))
    _align(read_only(np.ascontiguousarray(scores)), threshold, unbounded, probabilities)
    return probabilities


def consistent(threshold: float, score: float, alert: bool) -> float:
    """The nearest threshold at which this score gets this answer."""
    return min(threshold, math.nextafter(score, -math.inf)) if alert else max(threshold, score)
