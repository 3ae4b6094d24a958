"""Noticing a metric that no gradient leads through."""

from __future__ import annotations

import contextlib
import itertools
import math

from ocmo.base import Metric

_SHARES, _SEPARATIONS, _TOTALS = (0.02, 0.3), (1.0, 2.5, 4.0), (1.0, 1e4)
_CUTS = [step / 4 for step in range(-12, 29)]
_HALVINGS, _JUMP = 20, 0.05  # Of the metric's range.


def _above(cut: float) -> float:
    return math.erfc(cut / math.sqrt(2)) / 2


def _jumps_on(metric: Metric, share: float, separation: float, total: float) -> bool:
    """Move a cut through two Gaussian classes, and close in on the steepest step."""

    def at(cut: float) -> float:
        positives, negatives, hits, false = (
            total * share,
            total * (1 - share),
            _above(cut - separation),
            _above(cut),
        )
        return metric.at(positives * hits, negatives * false, positives * (1 - hits), negatives * (1 - false))

    values = list(map(at, _CUTS))
    steepest = max(range(len(values) - 1), key=lambda step: abs(values[step + 1] - values[step]))
    low, high = _CUTS[steepest], _CUTS[steepest + 1]
    for _ in range(_HALVINGS):
        middle = (low + high) / 2
        low, high = (
            (low, middle) if abs(at(middle) - at(low)) > abs(at(high) - at(middle)) else (middle, high)
        )
    return abs(at(high) - at(low)) > _JUMP * (max(values) - min(values)) + 1e-9 * max(map(abs, values))


def jumps(metric: Metric) -> bool:
    with contextlib.suppress(
        Exception
    ):  # A metric that raises does so again in the stream, which reports it.
        return any(itertools.starmap(_jumps_on, itertools.product([metric], _SHARES, _SEPARATIONS, _TOTALS)))
    return False
