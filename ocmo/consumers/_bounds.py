"""An operator's limits on the threshold."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from ocmo.base import Request, Rule, Served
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
        low = -math.inf if low is None else low
        high = math.inf if high is None else high
        if low > high:
            raise ValueError(
                f"the lower bound on the threshold must not exceed the upper, got {low} and {high}"
            )
        return cls(low, high, math.inf if until is None else parse_time(until))

    def clamped(self, threshold: float) -> float:
        return min(max(threshold, self.low), self.high)

    def overrule(self, rule: Rule, request: Request, served: Served) -> None:
        """A pin is obeyed whatever it costs. A clamp adds no alert that a budget cannot pay for."""
        threshold = self.clamped(served.threshold)
        is_pin = self.low == self.high
        alert = served.score > threshold
        if is_pin or (threshold != served.threshold and (served.alert or not alert or rule.allows(request))):
            served.threshold = threshold
            served.set_alert(alert)

    def __str__(self) -> str:
        held = (
            f"pinned at {self.low:g}" if self.low == self.high else f"kept from {self.low:g} to {self.high:g}"
        )
        return f"the threshold is {held}" + (f" until {self.until:.15g}" if self.until < math.inf else "")
