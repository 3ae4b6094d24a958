"""The compiled calls of a rule, all made from its step functions."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import Any

from ocmo._kernels import Record, event_kernel, kernel, step
from ocmo._kernels.intrinsics import float64
from ocmo._kernels.records import Fields, doubles, field_names, record_type
from ocmo.metrics.formulas import OBJECTIVE

# The threshold comes first, so that Python can read it as the record's first double.
_SHARED: Fields = [*doubles("threshold", "tp", "fp", "fn", "tn"), ("unbounded", "i8")]
# For the step to read: the memo of the event at hand, and whether it has a label. Neither is saved.
_EVENT: Fields = [("memo", "i8"), ("labelled", "i8")]

# In place of a memo: the decision is being made now; or the score was learned when it was served.
NO_MEMO, OBSERVED = -1, -2
# What to do with an event: all of it, all but the counting, or learn its score alone.
SETTLE, LEARN, OBSERVE = range(3)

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
        self, name: str, advance: RuleStep, learned: Fields, settings: Fields, remember: Any = _no_memo
    ) -> None:
        self._name, self._remember = name, remember
        self.state_type = record_type(_SHARED, _EVENT, OBJECTIVE, settings, learned)
        self.learned = field_names(_SHARED + learned)

        @step
        def take(
            state: Record, score: float, positive: bool, weight: float, alert: bool, memo: int, task: int
        ) -> None:
            if weight > 0:
                _count(state, positive, weight if task == SETTLE else 0.0, alert)
                if not 0 <= score <= 1:
                    state.unbounded = 1
                if memo != OBSERVED:
                    state.memo, state.labelled = memo, task != OBSERVE
                    advance(state, score, positive, weight, alert)

        take.__qualname__ = f"take_{name}"
        self._take = take

    @cached_property
    def remember_one(self) -> Any:
        remember = self._remember

        def remember_one(states: Any, score: float) -> int:
            return remember(states[0], score)

        return event_kernel(remember_one, self.state_type, float, variant=self._name)

    @cached_property
    def take_one(self) -> Any:
        take = self._take

        def take_one(
            states: Any, score: float, positive: bool, weight: float, alert: bool, memo: int, task: int
        ) -> None:
            take(states[0], score, positive, weight, alert, memo, task)

        return event_kernel(take_one, self.state_type, float, bool, float, bool, int, int, variant=self._name)

    @cached_property
    def replay(self) -> Any:
        """With no `steps`, each row is decided and settled at once."""
        take, remember = self._take, self._remember

        def replay(states: Any, events: Any, steps: Any, observes: bool, alerts: Any, memos: Any) -> None:
            state, (scores, positives, weights) = states[0], events
            n_rows, is_late = min(len(scores), len(positives), len(weights), len(alerts)), len(steps) > 0
            for position in range(len(steps) if is_late else n_rows):
                step = steps[position] if is_late else position
                row = max(step, ~step)
                if row >= n_rows or (is_late and row >= len(memos)):
                    continue
                score, memo, task = float64(scores[row]), NO_MEMO, SETTLE
                if step < 0:
                    memo = memos[row]
                else:
                    alerts[row] = score > state.threshold
                    if is_late:
                        memos[row], task = OBSERVED if observes else remember(state, score), OBSERVE
                        if not observes:
                            continue
                take(state, score, positives[row] & (task == SETTLE), weights[row], alerts[row], memo, task)

        return kernel(replay, variant=self._name)
