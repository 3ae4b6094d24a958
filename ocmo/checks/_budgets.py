"""A budget counts the alerts that were served, whoever decided on them."""

from __future__ import annotations

import collections
import copy
import dataclasses
import math
from collections.abc import Sequence

from ocmo.checks._comparing import require
from ocmo.checks._parts import Budget
from ocmo.checks._streams import Event
from ocmo.checks._subject import Subject
from ocmo.consumers import Decision, LabelJoiner

_EVENTS_PER_ALERT = 10
_FEWEST_EVENTS = 100  # In a period.
_MOST_EVENTS = 10_000  # In a period. A budget of more alerts than this cannot be spent here.
_PERIODS_BEFORE = 3  # From which a budget learns its pace.
_FAR = 1e12  # A threshold beyond any score.
_EXPLORED_SHARE = 0.3


def budgets_count_what_was_served(subject: Subject) -> None:
    for budget in subject.budgets:
        trial = _Trial(subject, budget)
        trial.require_cap("left alone", trial.joiner())

        clamped = trial.joiner()
        clamped.clamp(None, -_FAR)
        trial.require_cap("under a clamp", clamped)

        trial.require_cap("while exploring", trial.joiner(explore=_EXPLORED_SHARE))

        flooded = trial.joiner()
        pin_ends = trial.events[len(trial.events) // 2].at
        flooded.pin(-_FAR, until=pin_ends)
        trial.require_cap("after a pin that alerts on everything", flooded, pin_ends)

        trial.require_unspent_by_silence()


class _Trial:
    """One period of one budget, for a classifier that has learned the periods before it."""

    def __init__(self, subject: Subject, budget: Budget) -> None:
        count = min(max(_EVENTS_PER_ALERT * budget.n, _FEWEST_EVENTS), _MOST_EVENTS)
        source = dataclasses.replace(subject.source, gap=budget.per / count)
        self._subject = subject
        self._budget = budget
        self._model = subject.untrained()
        subject.play(self._model, source.events(_PERIODS_BEFORE * count))
        self.events = source.events(count, start=_PERIODS_BEFORE * count)

    def joiner(self, explore: float = 0.0) -> LabelJoiner:
        return LabelJoiner(copy.deepcopy(self._model), window=self._budget.per, explore=explore)

    def _spends(self, decision: Decision) -> bool:
        return bool(self._subject.chosen(decision.label)) and self._budget.band in (None, decision.band)

    def require_cap(self, when: str, joiner: LabelJoiner, pin_ends: float = -math.inf) -> None:
        """A pin or exploring may go over the cap. Their alerts count, and no other alert may."""
        spent: collections.Counter[float] = collections.Counter()
        for event in self.events:
            decision = joiner.decide(event.id, event.x, event.at)
            if self._spends(decision):
                period = event.at // self._budget.per
                spent[period] += 1
                require(
                    spent[period] <= self._budget.n or decision.explored or event.at < pin_ends,
                    f"{when}, it serves alert number {spent[period]} of a period that has {self._budget.n}",
                )

    def require_unspent_by_silence(self) -> None:
        """The events that would have spent the budget come again, after a pin has held them back."""
        wanted = self._alerted(self.joiner(), self.events)
        if len(wanted) < self._budget.n:
            return
        silenced = self.joiner()
        silenced.pin(_FAR)
        self._alerted(silenced, self.events)
        silenced.release()
        last = self.events[-1]
        again = [event._replace(id=last.id + event.id, at=last.at) for event in wanted]
        require(
            bool(self._alerted(silenced, again)),
            "after a pin that let no alert through, the budget is spent all the same",
        )

    def _alerted(self, joiner: LabelJoiner, events: Sequence[Event]) -> list[Event]:
        return [event for event in events if self._spends(joiner.decide(event.id, event.x, event.at))]
