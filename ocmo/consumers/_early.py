"""A joiner's pending events on their way through the stages of early learning."""

from __future__ import annotations

import itertools
from collections.abc import Callable

from ocmo.base.maturity import Report
from ocmo.base.steps import TEACH_MODEL, TELL_HISTORY
from ocmo.consumers._entries import AWAITED, TAUGHT, Pending
from ocmo.consumers._ledger import Ledger
from ocmo.engine import Engine
from ocmo.engine.horizon import MOST_TAUGHT, Horizon

_TEACHING = TELL_HISTORY | TEACH_MODEL


class EarlyLearning:
    def __init__(self, model: Engine, ledger: Ledger, horizon: Horizon) -> None:
        self.horizon = horizon
        self._model = model
        self._ledger = ledger

    def await_report(self, event: Pending, now: float) -> None:
        self._model.await_report(event.x, event.served, now, event.weight)
        self.horizon.add_event(now, event.weight)
        event.stage = AWAITED

    def hear_report(self, event: Pending, report: Report) -> None:
        self._model.hear_report(event.x, event.served, report)
        self.horizon.curve.add_report(report)

    def advance(self, fail: Callable[[Exception], None]) -> None:
        """Pass on the maturity, and teach the model the events that have become old enough.

        `fail` is told of an error of the model's, since the caller's event is not at fault.
        """
        self._model.follow_maturity(self.horizon.advance(self._ledger.clock.now))
        old_enough = self._ledger.pending.awaited_before(self.horizon.taught_before())
        for id, event in itertools.islice(old_enough, MOST_TAUGHT):
            event.stage = TAUGHT
            self._ledger.write("pending", id, event)
            positive = bool(event.positive)
            weight = self.horizon.weight_of_report(event.since, event.weight) if positive else event.weight
            try:
                self._model.learn_in_part(event.x, positive, weight, event.served, _TEACHING)
            except Exception as error:
                fail(error)
