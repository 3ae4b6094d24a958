"""The compiled calls of a rule, all made from its step functions."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import Any

from ocmo._kernels import Record, event_kernel, kernel, step
from ocmo._kernels.records import Fields, doubles, field_names, record_type
from ocmo.base.steps import COUNT, SERVE, SETTLE, TEACH_RULE
from ocmo.metrics.formulas import OBJECTIVE

# The threshold comes first, so that Python can read it as the record's first double.
_SHARED: Fields = [*doubles("threshold", "tp", "fp", "fn", "tn"), ("unbounded", "i8")]
# For the step to read: the memo of the event at hand, and whether it has a label. Neither is saved.
_EVENT: Fields = [("memo", "i8"), ("labelled", "i8")]

# In place of a memo: the decision is being made now; or the score was learned when it was served.
NO_MEMO = -1
OBSERVED = -2

# (state, score, positive, weight, alert). The state's confusion matrix already counts the event.
RuleStep = Callable[[Record, float, bool, float, bool], None]


@step
def _count(state: Record, positive: bool, weight: float, alert: bool) -> None:
    # Products, not branches: labels and decisions are hard to predict.
    state.tp += weight * (alert & positive)
    state.fp += weight * (alert & (not positive))
    state.fn += weight * ((not alert) & positive)
    state.tn += weight * ((not alert) & (not positive))


@step
def _no_memo(state: Record, score: float) -> int:
    return NO_MEMO


class RuleKernels:
    """`learned` fields are saved; `settings` come from the arguments. `remember` gives a decision's memo."""

    def __init__(
        self, name: str, learn: RuleStep, learned: Fields, settings: Fields, remember: Any = _no_memo
    ) -> None:
        self._name = name
        self._remember = remember
        self.state_type = record_type(_SHARED, _EVENT, OBJECTIVE, settings, learned)
        self.learned = field_names(_SHARED + learned)

        @step
        def advance(
            state: Record, score: float, positive: bool, weight: float, alert: bool, memo: int, actions: int
        ) -> None:
            """`SERVE` learns a score without its label."""
            if not weight > 0:
                return
            if actions & COUNT:
                _count(state, positive, weight, alert)
            if actions & (SERVE | TEACH_RULE) and memo != OBSERVED:
                if not 0 <= score <= 1:
                    state.unbounded = 1
                state.memo = memo
                state.labelled = (actions & TEACH_RULE) > 0
                learn(state, score, positive, weight, alert)

        advance.__qualname__ = f"advance_{name}"
        self._advance = advance

    @cached_property
    def remember_one(self) -> Any:
        remember = self._remember

        def remember_one(states: Any, score: float) -> int:
            return remember(states[0], score)

        return event_kernel(remember_one, self.state_type, float, variant=self._name)

    @cached_property
    def advance_one(self) -> Any:
        advance = self._advance

        def advance_one(
            states: Any, score: float, positive: bool, weight: float, alert: bool, memo: int, actions: int
        ) -> None:
            advance(states[0], score, positive, weight, alert, memo, actions)

        return event_kernel(
            advance_one, self.state_type, float, bool, float, bool, int, int, variant=self._name
        )

    @cached_property
    def replay(self) -> Any:
        """`memos` may be empty if every step is instant."""
        advance = self._advance
        remember = self._remember

        def replay(states: Any, steps: Any, scores: Any, observes: bool, alerts: Any, memos: Any) -> None:
            state = states[0]
            rows, all_actions, labels, weights = steps
            for position in range(min(len(rows), len(all_actions), len(labels), len(weights))):
                row = rows[position]
                actions = all_actions[position] & (SERVE | SETTLE)
                if not 0 <= row < min(len(scores), len(alerts)):
                    continue
                memo = NO_MEMO
                if actions & SERVE:
                    alerts[row] = scores[row] > state.threshold
                elif row < len(memos):
                    memo = memos[row]
                if actions == SERVE:  # Its label comes later.
                    if row < len(memos):
                        memos[row] = OBSERVED if observes else remember(state, scores[row])
                    if not observes:
                        continue
                positive = labels[position] and actions != SERVE
                advance(state, scores[row], positive, weights[position], alerts[row], memo, actions)

        return kernel(replay, variant=self._name)
