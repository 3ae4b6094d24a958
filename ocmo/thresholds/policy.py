"""Rules that see more of an event than its score. They are made of other rules, and nest."""

from __future__ import annotations

import collections
import math
from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

import numpy as np

from ocmo.base import Rule, Served
from ocmo.base.served import Replay
from ocmo.metrics.names import priced_by
from ocmo.thresholds.adaptive import Adaptive, label_lag

Event = Mapping[Any, Any]


class Ask(NamedTuple):
    """A request for a decision. If it `is_taken`, a rule further out alerts whatever the answer."""

    score: float
    x: Event
    at: float | None
    w: float = 1.0
    is_real: bool = False
    is_taken: bool = False


class Policy(Rule):
    """Its `threshold` is a typical one. That of an event is in its `Served`."""

    can_fail = False

    @property
    def parts(self) -> list[Rule]:
        """The rules inside it."""
        return []

    @property
    def reads(self) -> tuple[Hashable, ...]:
        """The features that it needs."""
        return tuple(
            dict.fromkeys(name for part in self.parts if isinstance(part, Policy) for name in part.reads)
        )

    @property
    def needs_time(self) -> bool:
        return any(part.needs_time for part in self.parts if isinstance(part, Policy))

    @property
    def value(self) -> float:
        """The metric, of the events learned."""
        priced = (part for part in self.parts if isinstance(part, Policy) and priced_by(part.metric))
        return next(priced).value if priced_by(self.metric) else self.metric.at(*self.confusion)

    def check(self, x: Event, at: float | None, is_real: bool) -> None:
        """Raise if `answer` would, before anything has changed."""
        for part in self.parts:
            if isinstance(part, Policy):
                part.check(x, at, is_real)

    def answer(self, ask: Ask) -> Served:
        """The decision on a checked event. Only a real one changes anything."""
        raise NotImplementedError

    def worth(self, score: float, x: Event) -> float | None:
        """What an alert is worth, if not simply the more the higher its score."""
        return None

    def take(self, served: Served, x: Event, positive: bool, w: float) -> None:
        """Learn the label of a decision. Its `rule_memo` is None if another kind of rule made it."""
        raise NotImplementedError

    def rescale(self, scores: np.ndarray, positives: np.ndarray) -> None:
        """Forget the scale of the scores, and learn these recent ones of a new scorer."""
        for part in self.parts:
            rescale(part, scores, positives)

    def settle_event(self, served: Served, x: Event, positive: bool, w: float) -> None:
        if w > 0:
            memo, is_own = (
                served.rule_memo,
                type(served.rule_memo) is list and served.rule_memo[0] == type(self).__name__,
            )
            self.count(served.alert, positive, w)
            self.take(
                Served(
                    None,
                    served.score,
                    served.threshold,
                    served.alert,
                    served.at,
                    memo[1:] if is_own else None,
                ),
                x,
                positive,
                w,
            )

    def decided(self, ask: Ask, threshold: float, alert: bool, *memo: Any, band: str | None = None) -> Served:
        return Served(alert, ask.score, threshold, alert, ask.at, [type(self).__name__, *memo], None, band)

    def decide(self, score: float) -> bool:
        self.check({}, None, False)
        return self.answer(Ask(self.checked_score(score), {}, None)).alert

    def serve(self, score: float, w: float = 1.0, at: float | None = None) -> Served:
        self.check({}, at, True)
        return self.answer(Ask(score, {}, at, w, True))

    def settle(self, score: float, positive: bool, w: float, served: Served | None) -> None:
        self.settle_event(served or self.serve(score, w), {}, positive, w)

    def replay(self, replay: Replay, start: int, stop: int) -> None:
        memos, events = replay.memo("rule"), replay.memo("event")
        for step in replay.walk(start, stop):
            row = max(step, ~step)
            x, w = events[row] or {}, float(replay.weights[row])
            if step < 0:
                self.settle_event(memos[row], x, bool(replay.positives[row]), w)
                continue
            at = None if replay.times is None else float(replay.times[row])
            self.check(x, at, True)
            memos[row] = self.answer(Ask(float(replay.scores[row]), x, at, w, True))
            replay.alerts[row] = memos[row].alert


def answer(rule: Rule, ask: Ask) -> Served:
    """From any rule."""
    if isinstance(rule, Policy):
        return rule.answer(ask)
    if ask.is_real:
        return rule.serve(ask.score, ask.w, ask.at)
    alert = rule.decide(ask.score)
    return Served(alert, ask.score, rule.threshold, alert, ask.at)


def settle(rule: Rule, served: Served, x: Event, positive: bool, w: float) -> None:
    if isinstance(rule, Policy):
        rule.settle_event(served, x, positive, w)
    else:
        rule.settle(served.score, positive, w, served)


def rescale(rule: Rule, scores: np.ndarray, positives: np.ndarray) -> None:
    """The counts of its decisions are kept."""
    if isinstance(rule, Policy):
        return rule.rescale(scores, positives)
    fresh, lag = rule.clone(), min(label_lag(rule), len(scores) // 2) if isinstance(rule, Adaptive) else 0
    waiting: collections.deque[tuple[Served, bool]] = collections.deque()
    for row, (score, positive) in enumerate(zip(scores.tolist(), positives.tolist(), strict=True), 1):
        waiting.append((fresh.serve(score), positive))
        # Labels come as late as they have been, or the rule would learn to trust the last few.
        while len(waiting) > (lag if row < len(scores) else 0):
            served, positive = waiting.popleft()
            fresh.settle(served.score, positive, 1.0, served)
    cells = (True, True), (True, False), (False, True), (False, False)
    for cell, real, warming in zip(cells, rule.confusion, fresh.confusion, strict=True):
        fresh.count(*cell, real - warming)
    state = fresh.__getstate__()
    vars(rule).update(state["attributes"])
    rule.restore_state(state["learned"])


def to_line(score: float, is_bounded: bool) -> float:
    """A probability's log odds, on which a shift means the same everywhere; any other score as it is."""
    if not is_bounded:
        return min(max(score, -1e100), 1e100)
    score = min(max(score, 1e-15), 1 - 1e-15)
    return math.log(score / (1 - score))


def from_line(place: float, is_bounded: bool) -> float:
    return 1 / (1 + math.exp(min(-place, 700))) if is_bounded else place


def consistent(threshold: float, score: float, alert: bool) -> float:
    """The nearest threshold at which this score gets this answer."""
    return min(threshold, math.nextafter(score, -math.inf)) if alert else max(threshold, score)
