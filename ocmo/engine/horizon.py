"""For a stream of reports: how often its maturity is passed on, and at what age a model is taught."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from ocmo.base.maturity import DelayCurve, Maturity
from ocmo.common.checks import MAX_WEIGHT, Allowed

WAIT: Allowed[Any] = Allowed(
    "'auto', True or False",
    lambda wait: isinstance(wait, bool | np.bool_) or (isinstance(wait, str) and wait == "auto"),
    lambda wait: wait if isinstance(wait, str) else bool(wait),
)

# The model and the rule hear of the maturity after so many events, or once this share of the window has
# passed.
PERIOD = 16
_PERIOD_SHARE = 1 / 64
# The curve itself is measured again once the events have grown by this share, or by so many.
_GROWTH = 1 / 32
_LONGEST_PAUSE = 512
# A model is taught an event once this share of the reports has come: a later age loses fewer, but is staler.
_SHARE = 0.8
# While that would leave out more than this part of a young stream, as little as half of the reports will do.
_STREAM_SHARE = 1 / 3
_LEAST_SHARE = 0.5
_FEWEST_REPORTS = 3
# A backlog is taught in parts of at most so many events, so that no one decision waits for all of it.
MOST_TAUGHT = 64 * PERIOD


class Horizon:
    """Depends on times alone, so a joiner and `progressive` get the same from the same stream.

    Each event is taught once, at the same age whatever its label. Teaching it as negative early and again
    when it is reported would make positives older than their neighbours, which any feature that drifts gives
    away.
    """

    def __init__(self, window: float) -> None:
        self.curve = DelayCurve(window)
        self.maturity: Maturity | None = None
        self._first_time = math.inf
        self._n_events = 0
        self._next_event = 0
        self._next_time = -math.inf
        self._next_measure = 0

    def add_event(self, since: float, weight: float) -> None:
        self.curve.add_event(since, weight)
        if since < self._first_time:
            self._first_time = since
        self._n_events += 1

    def is_due(self, now: float) -> bool:
        return self._n_events >= self._next_event or now >= self._next_time

    def advance(self, now: float) -> Maturity:
        """The maturity as of now. Call it when `is_due`."""
        curve = self.curve
        is_stale = self._n_events >= self._next_measure or now >= self._next_time
        has_changed = curve.overdue == 0 if curve.is_doubtful else curve.seems_quiet
        if self.maturity is None or is_stale or has_changed:
            self.maturity = self.curve.update(now)
            self._next_measure = self._n_events + min(int(_GROWTH * self._n_events), _LONGEST_PAUSE)
            self._next_time = math.nextafter(now + _PERIOD_SHARE * self.curve.window, math.inf)
        elif not curve.is_doubtful:
            self.maturity = Maturity(now, *self.maturity[1:])
        self._next_event = self._n_events + PERIOD
        return self.maturity

    def taught_before(self) -> float:
        """Events that came before this time are old enough to be taught."""
        maturity = self.maturity
        if maturity is None or maturity.n_reports < _FEWEST_REPORTS:
            return -math.inf
        affordable = _STREAM_SHARE * (maturity.now - self._first_time)
        age = maturity.age_at(_SHARE)
        if affordable < age:
            age = min(max(affordable, maturity.age_at(_LEAST_SHARE)), age)
        return maturity.now - age

    def weight_of_report(self, since: float, weight: float) -> float:
        """It also stands for those yet to come, so that scores stay probabilities of a final label."""
        assert self.maturity is not None
        return min(weight / max(float(self.maturity.of(since)), _LEAST_SHARE), MAX_WEIGHT)

    def export(self) -> dict[str, Any]:
        return {
            "window": self.curve.window,
            "curve": self.curve.export(),
            "maturity": self.maturity and list(self.maturity),
            "times": [self._first_time, self._next_time],
            "events": [self._n_events, self._next_event, self._next_measure],
        }

    @classmethod
    def restored(cls, exported: Mapping[str, Any]) -> Horizon:
        horizon = cls(float(exported["window"]))
        horizon.curve.restore(exported["curve"])
        horizon.maturity = exported["maturity"] and Maturity(*exported["maturity"])
        horizon._first_time, horizon._next_time = map(float, exported["times"])
        horizon._n_events, horizon._next_event, horizon._next_measure = map(int, exported["events"])
        return horizon
