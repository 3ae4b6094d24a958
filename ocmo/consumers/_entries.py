"""What a ledger remembers of an id."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

from ocmo.base import Served

# Why an id is remembered without its event. The last two were learned before their window had passed.
LEARNED, UNSAMPLED, LEARNED_NEGATIVE, LEARNED_POSITIVE = range(4)
# How far a pending event has come: it simply waits; the model and the rule await its report; the model has
# been taught it; its window has passed.
WAITING, AWAITED, TAUGHT, FINAL = range(4)


@dataclass(slots=True)
class Pending:
    """An event as it was served. `since` is the clock when it came."""

    x: Any
    since: float
    served: Served
    weight: float
    explored: bool
    positive: Any  # A bool, a tuple of classes, or None.
    generation: int = 0
    stage: int = WAITING
    reasons: list[Any] | None = None  # Those kept with an alert.

    def stamped(self, since: float) -> Pending:
        self.since = since
        return self

    def strip(self, keep_rule_memo: bool) -> None:
        """Keep only its decision, now that the event is no longer to be learned."""
        self.x = None
        self.weight = 0.0
        self.stage = FINAL
        self.served.model_memo = None
        if not keep_rule_memo:
            self.served.rule_memo = None


class Note(NamedTuple):
    """A label that waits for its event; or why an id is closed, with the decision that it had."""

    since: float
    value: Any
    generation: int = 0
    decided: Pending | None = None

    def stamped(self, since: float) -> Note:
        return self._replace(since=since)


def learned_as(truth: Any) -> Any:
    """Why an id is closed whose event was learned before its window had passed."""
    return truth if type(truth) is tuple else LEARNED_NEGATIVE + truth
