"""What rules that are made of other rules share."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, Self

import numpy as np

from ocmo.base import Metric, Request, Rule, Served
from ocmo.base.calls import is_overridden
from ocmo.base.maturity import Maturity, Report
from ocmo.base.scorer import ScoreCounts
from ocmo.base.served import Event

# A part, with a request and a decision as it saw them.
Share = tuple[Rule, Request, Served]


def decision(rule: Rule, request: Request, threshold: float, alert: bool, memo: Sequence[Any]) -> Served:
    """The memo names its kind of rule, since a label may come after the rule has been replaced."""
    return Served(alert, request.score, threshold, alert, request.at, [type(rule).__name__, *memo])


def own_memo(rule: Rule, served: Served) -> list[Any] | None:
    """What `decision` was given, or None if another kind of rule made it."""
    memo = served.rule_memo
    return memo[1:] if type(memo) is list and memo and memo[0] == type(rule).__name__ else None


class AnyPart:
    """An attribute that is true if it is of any part. A subclass or an instance may still set its own."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, rule: Any, owner: type) -> bool:
        for part in () if rule is None else rule.parts:  # noqa: SIM110 - a third of the time of any()
            if getattr(part, self._name):
                return True
        return False


class NestedRule(Rule):
    """Passes every hook on to its parts. Its `threshold` is a typical one, and `Served` has an event's."""

    state_version = 2
    # The attributes that hold the parts, of which the first has the metric. One may be None.
    _part_names: tuple[str, ...] = ()
    needs_probabilities: Any = AnyPart()
    needs_time: Any = AnyPart()
    reads_whole_event: Any = AnyPart()
    has_bands: Any = AnyPart()
    unbounded: Any = AnyPart()
    can_fail: Any = AnyPart()

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if any(is_overridden(cls, name) for name in ("propose", "commit", "teach", "learn", "update")):
            cls.can_fail = True

    def _shares(self, request: Request, served: Served) -> list[Share]:
        """A decision of this rule, as each of its parts is to count it."""
        raise NotImplementedError

    @property
    def parts(self) -> list[Rule]:  # type: ignore[override]
        return [part for name in self._part_names if (part := getattr(self, name)) is not None]

    @property
    def reads(self) -> tuple[Hashable, ...]:  # type: ignore[override]
        names: tuple[Hashable, ...] = ()
        for part in self.parts:
            names = tuple(dict.fromkeys([*names, *part.reads]) if names else part.reads)
        return names

    def _require_distinct_parts(self) -> None:
        rules = list(_all_within(self))
        if len(set(map(id, rules))) < len(rules):
            raise ValueError(
                f"{type(self).__name__}: one rule stands in two places and would count each event twice; "
                "its parts must be two rules, so clone it"
            )

    def check(self, x: Event, at: float | None) -> None:
        for part in self.parts:
            part.check(x, at)

    def allows(self, request: Request) -> bool:
        return all(part.allows(request) for part in self.parts[:1])

    def commit(self, request: Request, served: Served) -> None:
        for part, its_request, its_decision in self._shares(request, served):
            part.commit(its_request, its_decision)

    def teach(self, request: Request, positive: bool, served: Served | None, actions: int) -> None:
        if request.w == 0:
            return
        served = served or self.serve_request(request)
        for part, its_request, its_decision in self._shares(request, served):
            part.teach(its_request, positive, its_decision, actions)
        super().teach(request, positive, served, actions)

    def learn(self, score: float, positive: bool, w: float, served: Served) -> None:
        """The parts have learned already."""

    def await_report(self, request: Request, served: Served) -> None:
        for part, its_request, its_decision in self._shares(request, served):
            part.await_report(its_request, its_decision)

    def hear_report(self, request: Request, served: Served, report: Report) -> None:
        for part, its_request, its_decision in self._shares(request, served):
            part.hear_report(its_request, its_decision, report)

    def follow_maturity(self, maturity: Maturity) -> None:
        for part in self.parts:
            part.follow_maturity(maturity)

    def money_spent(self) -> float | None:
        return next((part.money_spent() for part in self.parts), None)

    def metric_so_far(self, metric: Metric) -> float:
        """Money is counted by a part, which alone knows over how many events."""
        is_in_money = self.money_spent() is not None and self.parts
        return self.parts[0].metric_so_far(metric) if is_in_money else super().metric_so_far(metric)

    def steady(self, counts: ScoreCounts | None = None) -> Self:
        rule = copy.deepcopy(self)
        for name in self._part_names:
            if (part := getattr(rule, name)) is not None:
                vars(rule)[name] = part.steady(counts)
        return rule

    def rescale(self, scores: np.ndarray, positives: np.ndarray) -> None:
        for part in self.parts:
            part.rescale(scores, positives)

    def rewind(self, at: float) -> bool:
        changes = [part.rewind(at) for part in self.parts]
        return any(changes)

    def forget(self, feature: Hashable, value: Any) -> None:
        for part in self.parts:
            part.forget(feature, value)

    def warm_up(self, *, arrays: bool = True) -> None:
        for part in self.parts:
            part.warm_up(arrays=False)  # It gets one event at a time.

    @contextlib.contextmanager
    def undone_on_error(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            for part in self.parts:
                stack.enter_context(part.undone_on_error())
            stack.enter_context(super().undone_on_error())
            yield

    @staticmethod
    def upgrade_state(state: dict[str, Any], version: int) -> None:
        """Version 2 asks its parts for what version 1 kept a copy of."""
        for name in "needs_probabilities", "can_fail":
            state["attributes"].pop(name, None)


def _all_within(rule: Rule) -> Iterator[Rule]:
    for part in rule.parts:
        yield part
        yield from _all_within(part)
