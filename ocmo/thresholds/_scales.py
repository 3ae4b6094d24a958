"""Moving scores and thresholds about, whether or not they are probabilities."""

from __future__ import annotations

import math

_SUREST = 1e-15  # Keeps the log odds of 0 and 1 finite.
_LARGEST = 1e100  # Leaves room for sums and squares.


def to_line(score: float, is_bounded: bool) -> float:
    """A probability's log odds, on which a shift means the same everywhere; any other score as it is."""
    if not is_bounded:
        return min(max(score, -_LARGEST), _LARGEST)
    score = min(max(score, _SUREST), 1 - _SUREST)
    return math.log(score / (1 - score))


def from_line(place: float, is_bounded: bool) -> float:
    return 1 / (1 + math.exp(min(-place, 700))) if is_bounded else place
