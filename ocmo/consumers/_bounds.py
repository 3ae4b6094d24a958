"""An operator's limits on the threshold."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from ocmo.base import Served
from ocmo.common.checks import number, optional
from ocmo.common.times import parse_time

NO_THRESHOLD = "a model of many classes or labels has no one threshold to pin or clamp"


class Bounds(NamedTuple):
    """They hold for events from before `until`."""

    low: float
    high: float
    until: float

    @classmethod
    def checked(cls, low: Any, high: Any, until: Any) -> Bounds:
        low, high = (optional(number()).check("a bound on the threshold", bound) for bound in (low, high))
        if low is None and high is None:
            raise ValueError("a bound on the threshold must be given")
        low, high = -math.inf if low is None else low, math.inf if high is None else high
        if low > high:
            raise ValueError(
                f"the lower bound on the threshold must not exceed the upper, got {low} and {high}"
            )
        return cls(low, high, math.inf if until is None else parse_time(until))

    def clamped(self, threshold: float) -> float:
        return min(max(threshold, self.low), self.high)

    def overrule(self, served: Served) -> None:
        if (threshold := self.clamped(served.threshold)) != served.threshold or self.low == self.high:
            served.threshold, served.alert = threshold, served.score > threshold
            if served.band and served.alert == (served.band == "allow"):
                served.band = "review" if served.alert else "allow"

    def __str__(self) -> str:
        held = (
            f"pinned at {self.low:g}" if self.low == self.high else f"kept from {self.low:g} to {self.high:g}"
        )
        return f"the threshold is {held}" + (f" until {self.until:.15g}" if self.until < math.inf else "")
