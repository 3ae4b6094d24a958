"""The nearest point of each concave metric's dual set, which holds SPADE's two class weights."""

from __future__ import annotations

import math

from ocmo._kernels import step
from ocmo.metrics import formulas

# Rewards are unbounded below. Points are first brought this near, so that their powers stay finite.
_FARTHEST = 1e6
_MAX_NEWTON_STEPS = 100  # Only a bound: the tolerance ends the search.
_NEWTON_TOLERANCE = 1e-12  # Relative to the root.


@step
def _within_disc(a: float, b: float, radius: float) -> tuple[float, float]:
    a = max(a, 0.0)
    b = max(b, 0.0)
    shrink = radius / max(math.sqrt(a * a + b * b), radius)
    return shrink * a, shrink * b


@step
def _h_mean(high: float, low: float) -> tuple[float, float]:
    """Onto `sqrt(a) + sqrt(b) >= sqrt(2)`, within the disc of radius 2."""
    if high >= 2 or (low > 0 and math.sqrt(high) + math.sqrt(low) >= math.sqrt(2)):
        return _within_disc(high, low, 2.0)
    # The curve is (2 (1/2 + u)², 2 (1/2 - u)²), and is nearest where u³ + 3 p u = 2 q. Here p > 0.
    p = (3 - high - low) / 12
    q = (high - low) / 16
    root = (q + math.sqrt(q * q + p * p * p)) ** (1 / 3)
    u = root - p / root
    return 2 * (0.5 + u) ** 2, 2 * (0.5 - u) ** 2


@step
def _g_mean(high: float, low: float) -> tuple[float, float]:
    """Onto `a b >= 1/4`."""
    if low > 0 and high * low >= 0.25:
        return high, low
    # The distance to any point of the curve bounds the root, and from above Newton's steps only fall.
    a = max(high, 0.5)
    a = high + math.sqrt((a - high) ** 2 + (0.25 / a - low) ** 2)
    for _ in range(_MAX_NEWTON_STEPS):
        fall = (16 * a**3 * (a - high) + 4 * low * a - 1) / (16 * a * a * (4 * a - 3 * high) + 4 * low)
        if not fall > _NEWTON_TOLERANCE * a:
            break
        a -= fall
    return a, 0.25 / a


@step
def nearest_dual(code: int, a: float, b: float) -> tuple[float, float]:
    # Every set is symmetric, so the larger coordinate can come first.
    high = min(max(a, b, -_FARTHEST), _FARTHEST)
    low = max(min(a, b, _FARTHEST), -_FARTHEST)
    if code == formulas.H_MEAN:
        high, low = _h_mean(high, low)
    elif code == formulas.G_MEAN:
        high, low = _g_mean(high, low)
    elif code == formulas.Q_MEAN:
        high, low = _within_disc(high, low, math.sqrt(0.5))
    else:
        high = min((high - low + 1) / 2, 1.0)
        low = 1 - high
    return (high, low) if a >= b else (low, high)
