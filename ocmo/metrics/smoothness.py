"""Noticing a metric that no gradient leads through."""

from __future__ import annotations

import contextlib
import itertools
import math

from ocmo.base import Metric

# The made-up streams on which a metric is tried.
_SHARES = (0.02, 0.3)  # Of positives.
_SEPARATIONS = (1.0, 2.5, 4.0)  # Of the classes' means, in standard deviations.
_TOTALS = (1.0, 1e4)  # A metric may be written for shares or for counts.
_CUTS = [step / 4 for step in range(-12, 29)]  # From three deviations below both classes to three above.

_HALVINGS = 20  # Across a step this much narrower, a smooth metric hardly changes.
_JUMP = 0.05  # Of the metric's range.
_ROUNDING = 1e-9  # Of its size, so that a constant metric shows no jump.


def _above(cut: float) -> float:
    return math.erfc(cut / math.sqrt(2)) / 2


def _jumps_on(metric: Metric, share: float, separation: float, total: float) -> bool:
    """Move a cut through two Gaussian classes, and close in on the steepest step."""

    def at(cut: float) -> float:
        positives = total * share
        negatives = total * (1 - share)
        hits = _above(cut - separation)
        false = _above(cut)
        return metric.at(positives * hits, negatives * false, positives * (1 - hits), negatives * (1 - false))

    values = list(map(at, _CUTS))
    steepest = max(range(len(values) - 1), key=lambda step: abs(values[step + 1] - values[step]))
    low = _CUTS[steepest]
    high = _CUTS[steepest + 1]
    for _ in range(_HALVINGS):
        middle = (low + high) / 2
        if abs(at(middle) - at(low)) > abs(at(high) - at(middle)):
            high = middle
        else:
            low = middle
    return abs(at(high) - at(low)) > _JUMP * (max(values) - min(values)) + _ROUNDING * max(map(abs, values))


def jumps(metric: Metric) -> bool:
    # A metric that raises does so again in the stream, which reports it.
    with contextlib.suppress(Exception):
        return any(itertools.starmap(_jumps_on, itertools.product([metric], _SHARES, _SEPARATIONS, _TOTALS)))
    return False
