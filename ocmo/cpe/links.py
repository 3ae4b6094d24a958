"""From margins to probabilities: a quick exponential, and online Platt scaling."""

from __future__ import annotations

import math

from ocmo._kernels import Record, lanes, step
from ocmo._kernels.lanes import Lanes
from ocmo._kernels.records import Fields
from ocmo.base.links import sigmoid

# The slope is stored as its distance from 1, so that a state of zeros is the identity map. The
# curvature is the symmetric 2 x 2 sum of the gradients' outer products.
PLATT: Fields = [("platt_slope", "f8"), ("platt_offset", "f8"), ("platt_curvature", "f8", (3,))]
_SLOPE_SLOPE = 0
_SLOPE_OFFSET = 1
_OFFSET_OFFSET = 2

# The constants of Gupta and Ramdas, "Online Platt scaling with calibeating", ICML 2023.
_MAX_MARGIN = math.log(1e5)
_RIDGE = 100.0
_RATE = 10.0
_RADIUS = 100.0

_MAX_EXCESS = 1e300  # Keeps an infinite margin finite.
_MAX_EXPONENT = 12.0  # Beyond it the series below loses its four digits.
_SQUARINGS = 6  # The series is summed for a small part of the exponent, and then squared this often.
_PART = 1 / 2**_SQUARINGS


@step
def quick_exp(margins: Lanes) -> Lanes:
    """`exp` to four digits within ±12, in plain arithmetic, which unlike the library's stays in the lanes."""
    small = lanes.minimum(lanes.maximum(margins, -_MAX_EXPONENT), _MAX_EXPONENT) * _PART
    odds = 1.0 + small * (1.0 + small * (0.5 + small * (1 / 6 + small * (1 / 24))))
    for _ in range(_SQUARINGS):
        odds = odds * odds
    return odds


@step
def _tamed(margin: float) -> float:
    """Compresses extreme margins instead of clipping them, which would tie their scores."""
    excess = abs(margin) - _MAX_MARGIN
    if excess > 0:
        return math.copysign(_MAX_MARGIN + math.log1p(math.log1p(min(excess, _MAX_EXCESS))), margin)
    return margin if excess <= 0 else 0.0


@step
def platt_score(state: Record, margin: float) -> float:
    return sigmoid((1 + state.platt_slope) * _tamed(margin) + state.platt_offset)


@step
def platt_learn(state: Record, margin: float, positive: bool, weight: float) -> float:
    """One online Newton step on the log loss. Returns the probability from before."""
    probability = platt_score(state, margin)
    by_offset = probability - positive
    by_slope = by_offset * _tamed(margin)
    curvature = state.platt_curvature
    curvature[_SLOPE_SLOPE] += weight * by_slope * by_slope
    curvature[_SLOPE_OFFSET] += weight * by_slope * by_offset
    curvature[_OFFSET_OFFSET] += weight * by_offset * by_offset
    # The matrix is [[a, b], [b, c]].
    a = curvature[_SLOPE_SLOPE]
    b = curvature[_SLOPE_OFFSET]
    c = curvature[_OFFSET_OFFSET]
    # Expanded so that rounding cannot make it zero.
    determinant = max(a * c - b * b, 0.0) + _RIDGE * (a + c + _RIDGE)
    rate = _RATE * weight / determinant
    slope = 1 + state.platt_slope - rate * ((c + _RIDGE) * by_slope - b * by_offset)
    offset = state.platt_offset - rate * ((a + _RIDGE) * by_offset - b * by_slope)
    shrink = _RADIUS / max(math.hypot(slope, offset), _RADIUS)
    state.platt_slope = shrink * slope - 1
    state.platt_offset = shrink * offset
    return probability
