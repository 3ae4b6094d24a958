from __future__ import annotations

import functools
import math
import numbers
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
from river.metrics.base import Metric as RiverMetric

from ocmo.base.confusion import ConfusionMatrix, Counting, ratio

# The share of a class that a finite difference moves between its two cells.
_NUDGE = 1e-5


class Metric(Counting):
    """A function of the confusion matrix: an objective for a rule, and a river metric.

    For one of your own, write `value`, and set `bigger_is_better = False` for a loss. It should be
    smooth, and should not get worse when a mistake is put right.

    Parameters
    ----------
    cm
        The matrix to count in, such as one with a `half_life` or a model's `confusion`.
    pos_val
        The positive label. The usual pairs, such as False/True and no/yes, need none.
    """

    shortcuts: ClassVar = {"code": ("value", "gradient", "slack"), "gradient": ("value",)}
    # Names a formula that kernels know. Without one they call back into Python.
    code: int | None = None

    def __init__(self, *, cm: ConfusionMatrix | None = None, pos_val: Any = None) -> None:
        if not (cm is None or isinstance(cm, ConfusionMatrix)):
            raise TypeError(f"{type(self).__name__}: cm must be an ocmo.metrics.ConfusionMatrix, got {cm!r}")
        self.cm = ConfusionMatrix() if cm is None else cm
        super().__init__(self.cm.pos_val if pos_val is None else pos_val)

    @functools.cached_property
    def cm(self) -> ConfusionMatrix:  # type: ignore[override]
        return ConfusionMatrix()  # For a subclass whose constructor does not call ours.

    def value(self, tp: float, fp: float, fn: float, tn: float) -> float:
        """The metric at these counts or fractions."""
        raise NotImplementedError(f"{type(self).__name__} must define value(tp, fp, fn, tn)")

    def at(self, tp: float, fp: float, fn: float, tn: float) -> float:
        """`value`, or 0 where that divides by zero or is not finite."""
        return defined(self.value, float(tp), float(fp), float(fn), float(tn))

    def gradient(self, tp: float, fp: float, fn: float, tn: float) -> tuple[float, float]:
        """How `value` changes as a positive moves from fn to tp, and a negative from fp to tn."""

        def slope(right: float, wrong: float, at: Callable[[float], float]) -> float:
            # One-sided at an empty cell: `value` never sees a negative count.
            nudge = _NUDGE * (right + wrong)
            up = min(nudge, wrong)
            down = min(nudge, right)
            return ratio(at(up) - at(-down), up + down)

        return (
            slope(tp, fn, lambda moved: self.at(tp + moved, fp, fn - moved, tn)),
            slope(tn, fp, lambda moved: self.at(tp, fp - moved, fn, tn + moved)),
        )

    def get(self) -> float:
        """The metric of the predictions counted so far."""
        return self.at(*self.cm)

    def __repr__(self) -> str:
        return f"{type(self).__name__}: {self.get():{self._fmt}}"

    __str__ = RiverMetric.__str__


def are_alike(first: Any, second: Any) -> bool:
    """Whether two metrics, or two of their settings, ask for the same. Counts and labels play no part."""
    if not (isinstance(first, Metric) and type(first) is type(second)):
        return first is second or bool(np.array_equal(first, second))
    others = second.settings()
    return all(
        are_alike(value, others[name])
        for name, value in first.settings().items()
        if name not in ("cm", "pos_val")
    )


def defined(function: Callable[..., float], *cells: float) -> float:
    try:
        result = function(*cells)
    except ZeroDivisionError:
        return 0.0
    if not (type(result) is float or isinstance(result, numbers.Real)):
        raise TypeError(f"a metric's function must return a number, got {result!r}")
    return float(result) if math.isfinite(result) else 0.0
