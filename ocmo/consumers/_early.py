"""A joiner's pending events on their way through the stages of early learning."""

from __future__ import annotations

import collections
from collections.abc import Callable, Hashable

from ocmo.base.maturity import Report
from ocmo.base.steps import TEACH_MODEL, TELL_HISTORY
from ocmo.consumers._ledger import AWAITED, TAUGHT, Ledger, Pending
from ocmo.engine import Engine
from ocmo.engine.horizon import MOST_TAUGHT, Horizon


class EarlyLearning:
    def __init__(self, model: Engine, ledger: Ledger, horizon: Horizon) -> None:
        self.horizon = horizon
        self._model = model
        self._ledger = ledger
        self._untaught: collections.deque[tuple[Hashable, Pending]] | None = None

    def _queue(self) -> collections.deque[tuple[Hashable, Pending]]:
        """Found on first use, since a restored ledger may be filled after its joiner."""
        if self._untaught is None:
            pending = self._ledger.pending.items()
            self._untaught = collections.deque(item for item in pending if item[1].stage == AWAITED)
        return self._untaught

    def await_report(self, id: Hashable, event: Pending) -> None:
        queue, now = self._queue(), self._ledger.clock.now
        self._model.await_report(event.x, event.served, now, event.weight)
        self.horizon.add_event(now, event.weight)
        event.stage = AWAITED
        queue.append((id, event))

    def hear_report(self, event: Pending, report: Report) -> None:
        self._model.hear_report(event.x, event.served, report)
        self.horizon.curve.add_report(report)

    def advance(self, fail: Callable[[Exception], None]) -> None:
        """Pass on the maturity, and teach the model the events that have become old enough.

        `fail` is told of an error of the model's, since the caller's event is not at fault.
        """
        self._model.follow_maturity(self.horizon.advance(self._ledger.clock.now))
        queue, before = self._queue(), self.horizon.taught_before()
        while queue and queue[0][1].stage != AWAITED:  # Its window has passed first.
            queue.popleft()
        for _ in range(MOST_TAUGHT):
            if not queue or queue[0][1].since >= before:
                return
            id, event = queue.popleft()
            if event.stage != AWAITED:
                continue
            event.stage = TAUGHT
            self._ledger.note_edit("pending", id, event.generation)
            positive = bool(event.positive)
            weight = self.horizon.weight_of_report(event.since, event.weight) if positive else event.weight
            try:
                self._model.learn_in_part(event.x, positive, weight, event.served, TELL_HISTORY | TEACH_MODEL)
            except Exception as error:
                fail(error)
