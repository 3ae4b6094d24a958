from __future__ import annotations

import collections
import contextlib
import math
import numbers
import warnings
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
import numpy.typing as npt

from ocmo.base.calls import is_overridden, offer, takes
from ocmo.base.confusion import ConfusionMatrix, cell_of, ratio
from ocmo.base.labels import Labels
from ocmo.base.maturity import Maturity, Report
from ocmo.base.metric import Metric
from ocmo.base.overriding import behind, in_hand, route_hooks
from ocmo.base.rows.batches import Dense
from ocmo.base.scorer import ScoreCounts
from ocmo.base.served import NO_EVENT, Event, Replay, Request, Served
from ocmo.base.state import Names, Stateful
from ocmo.base.steps import AWAIT_REPORT, COUNT, FOLLOW_MATURITY, HEAR_REPORT, SERVE, SETTLE, TEACH_RULE
from ocmo.common.checks import as_numbers, check_weight, check_weights

_HOOKS = ("propose", "commit", "teach")


class Rule(Stateful):
    """Decides on scored events, and learns from their labels.

    For one of your own, write `learn`, which moves `threshold`: a score above that is a positive decision.
    To decide by more of the event than its score, write `propose`; and `commit` to count what was served.
    Labels other than the usual pairs need a `metric` with a `pos_val`.

    Attributes
    ----------
    threshold
        The current threshold, or a typical one if each event has its own. Always finite.
    metric
        What the rule optimises, and so what is reported; None for F1.
    status
        How the rule is doing, in a few words; or None.
    needs_probabilities
        Whether to refuse scores outside [0, 1].
    reads, needs_time
        The features that it reads, so that a table without one is refused; and whether it needs `at`.
    parts
        The rules inside it.
    """

    shortcuts = dict.fromkeys(["serve", "settle", "replay"], ("decide", "update", "learn", "remember"))
    transient: ClassVar[Names] = ("labels", "_served")
    threshold: Any = 0.5
    metric: Any = None
    status: Any = None
    needs_probabilities = False
    reads: Sequence[Hashable] = ()
    needs_time = False
    parts: Sequence[Rule] = ()
    # It alerts exactly where a score is above `threshold`, so whole arrays can be compared at once.
    compares = False
    # It may read any feature, so a call on many rows must make each into an event.
    reads_whole_event = False
    needs_labels = True
    has_threshold = True
    has_bands = False
    # It has learned a score outside [0, 1].
    unbounded = False
    # Learning may raise, so a call on many events must be ready to undo.
    can_fail = True
    # Learning may raise, and its state is so small that even a call on one event is undone.
    is_undone_each_time = False
    labels = Labels(None, "the metric's pos_val")
    _cells = (0.0, 0.0, 0.0, 0.0)
    # Its `learn` is ours and takes no event, so there is no need to ask which arguments it takes.
    _learns_from_scores = False

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if any(is_overridden(cls, hook) for hook in _HOOKS) or (
            is_overridden(cls, "learn") and takes(cls.learn, "x")
        ):
            cls.reads_whole_event = True
        cls._learns_from_scores = not (is_overridden(cls, "learn") or takes(cls.learn, "x"))
        route_hooks(cls)

    # What the engine calls.

    def check(self, x: Event, at: float | None) -> None:
        """Refuse an event that `propose` could not decide on, before anything has changed."""

    def propose(self, request: Request) -> Served:
        """The decision that the rule would make. Changes nothing."""
        threshold = float(self.threshold)
        alert = request.score > threshold
        return Served(alert, request.score, threshold, alert, request.at, self.remember(request.score))

    def allows(self, request: Request) -> bool:
        """Whether one more alert would stay within the rule's hard limits, such as a budget."""
        return True

    def worth(self, request: Request) -> float | None:
        """What an alert would gain, if that does not simply rise with the score."""
        return None

    def commit(self, request: Request, served: Served) -> None:
        """Hear the decision that was really served. A pin, a clamp or exploring may have changed it."""

    def teach(self, request: Request, positive: bool, served: Served | None, actions: int) -> None:
        """Count the decision that was `served`, learn its label, or both. Without one it decides now."""
        if request.w == 0:
            return
        served = served or self.serve_request(request)
        if actions & COUNT:
            self.count(served.alert, positive, request.w)
        if actions & TEACH_RULE:
            if self._learns_from_scores:
                self.learn(request.score, positive, request.w, served)
            else:
                offer(self.learn, request.score, positive, w=request.w, served=served, x=request.x)
            if not math.isfinite(self.threshold):
                raise ValueError(f"{type(self).__name__} moved its threshold to {self.threshold}")

    def await_report(self, request: Request, served: Served) -> None:
        """An event that was just served will be reported if it is positive. `request.at` is by the clock.

        A rule that ignores this and the next two calls simply learns each outcome once it is final.
        """

    def hear_report(self, request: Request, served: Served, report: Report) -> None:
        """A report on such an event has come, or has been taken back."""

    def follow_maturity(self, maturity: Maturity) -> None:
        """Every few events, from the first on: how far silence can be trusted by now."""

    def replay(self, replay: Replay, start: int, stop: int) -> None:
        """Take a span of steps, whose scores are known and checked."""
        decisions = replay.memo("rule")
        events = replay.memo("event")
        for row, actions, label, weight, note in replay.steps[start:stop]:
            if actions == FOLLOW_MATURITY:
                self.follow_maturity(note)
                continue
            request = Request(float(replay.scores[row]), events[row] or NO_EVENT, replay.time_of(row), weight)
            if actions & SERVE:
                decisions[row] = self.serve_request(request)
                replay.alerts[row] = decisions[row].alert
            if actions & AWAIT_REPORT:
                self.await_report(request._replace(at=note), decisions[row])
            if actions & HEAR_REPORT:
                self.hear_report(request._replace(at=note.since), decisions[row], note)
            if actions & SETTLE:
                self.teach(request._replace(at=decisions[row].at), label, decisions[row], actions & SETTLE)

    @property
    def is_bare(self) -> bool:
        """Whether a score is all that it needs."""
        return not (self.needs_time or self.reads or self.reads_whole_event)

    def score_in(self, served: Served) -> Any:
        """The checked score of a decision that comes back with its label."""
        return self.checked_score(served.score)

    def serve_request(self, request: Request) -> Served:
        """Propose and commit, with no one in between."""
        self.check_real(request.x, request.at)
        served = self.propose(request)
        self.commit(request, served)
        return served

    def check_real(self, x: Event, at: float | None) -> None:
        """As `check`, for a decision that will be committed."""
        if at is None and self.needs_time:
            raise ValueError(
                f"{type(self).__name__} needs each event's time, as any budget does: use "
                "serve_one(x, at=...) and learn_one(served=...), or name the column of times with time="
            )
        self.check(x, at)

    def steady(self, counts: ScoreCounts | None = None) -> Rule:
        """The rule to deploy, which does not follow the last few labels. By default this one.

        `counts` are from `Scorer.settle_down`, if the scores are about to change.
        """
        return self

    def rescale(self, scores: np.ndarray, positives: np.ndarray) -> None:
        """Forget the scale of the scores, and learn these recent ones of a new model. The counts are kept."""
        fresh = self.clone()
        if not self.is_bare and (takes(self.learn, "x") or is_overridden(type(self), "teach")):
            warnings.warn(
                f"{type(self).__name__} learns from whole events, so it starts afresh without these scores: "
                "give swap old_scores=, or write rescale",
                stacklevel=3,
            )
            scores, positives = scores[:0], positives[:0]
        lag = min(self.label_lag(), len(scores) // 2)
        waiting: collections.deque[tuple[Served, bool]] = collections.deque()
        for row, (score, positive) in enumerate(zip(scores.tolist(), positives.tolist(), strict=True), 1):
            # A rule that reads events has none here, so the threshold alone decides.
            served = fresh.serve(score) if fresh.is_bare else Rule.propose(fresh, Request(score))
            waiting.append((served, positive))
            # Labels come as late as they have been, or the rule would learn to trust the last few.
            while len(waiting) > (lag if row < len(scores) else 0):
                served, positive = waiting.popleft()
                fresh.settle(served.score, positive, 1.0, served)
        cells = (True, True), (True, False), (False, True), (False, False)
        for cell, real, warming in zip(cells, self.confusion, fresh.confusion, strict=True):
            fresh.count(*cell, real - warming)
        state = fresh.__getstate__()
        vars(self).update(state["attributes"])
        self.restore_state(state["learned"])

    def for_metric(self, metric: Metric, default_for: Callable[[Metric], Rule]) -> Rule:
        """The rule that goes on under another objective: this one, or one that has taken over what it knew.

        `default_for` makes a metric's untrained default rule. If this raises, nothing has changed.
        """
        self.metric = metric
        return self

    def rewind(self, at: float) -> bool:
        """Get ready to decide again from a time that has passed. Returns whether that changed anything."""
        return False

    def forget(self, feature: Hashable, value: Any) -> None:
        """Erase what is kept of one value of a feature, which is a string or a number and may be unknown."""

    def label_lag(self) -> int:
        """How many other labels come, on average, between a decision and its own."""
        return 0

    def warm_up(self, *, arrays: bool = True) -> None:
        """Load the kernels for events, and with `arrays` for many rows too. Nothing is learned."""

    # The simple way in: bare scores.

    def learn(self, score: float, positive: bool, w: float, served: Served) -> None:
        """Move the threshold. The event is checked and counted already. Add an argument `x` to get it."""
        raise NotImplementedError(f"{type(self).__name__} must define learn(score, positive, w, served)")

    def remember(self, score: float) -> Any:
        """Plain data to keep with a decision. `learn` gets it back as `served.rule_memo`."""
        return None

    def decide(self, score: float) -> bool:
        """Whether `score` gets an alert. Changes nothing."""
        score = self.checked_score(score)
        if self.compares:
            return bool(score > self.threshold)
        if held := in_hand(self, "decide"):
            return bool(held.hook(held.request._replace(score=score)).alert)
        self.check(NO_EVENT, None)
        return bool(behind(self, "decide", "propose")(Request(score)).alert)

    def serve(self, score: float, w: float = 1.0, at: float | None = None) -> Served:
        """A real decision on a checked score."""
        held = in_hand(self, "serve")
        request = Request(score, held.request.x if held else NO_EVENT, at, w)
        self.check_real(request.x, at)
        served = self.propose(request)
        commit = held.hook if held else behind(self, "serve", "commit")
        commit(request, served)
        return served

    def settle(self, score: float, positive: bool, w: float, served: Served | None) -> None:
        """Learn a checked event, and count the decision that was `served`, or else the one made now."""
        if held := in_hand(self, "settle"):
            held.hook(held.request._replace(score=score, w=w), positive, served, SETTLE)
        else:
            request = Request(score, NO_EVENT, served.at if served else None, w)
            behind(self, "settle", "teach")(request, positive, served, SETTLE)

    def update(self, score: float, y: Any, w: float = 1.0) -> None:
        """Learn from the label of an event. `score` is from before the model learned that event."""
        score = self.checked_score(score)
        w = check_weight(w)
        if held := in_hand(self, "update"):  # The label has been read and counted already.
            return held.hook(held.request._replace(score=score, w=w), bool(y), held.served, TEACH_RULE)
        labels, positive = self.labels.read(y)
        if type(self).update is Rule.update:
            self.settle(score, positive, w, None)
        else:
            behind(self, "update", "teach")(Request(score, w=w), positive, None, SETTLE)
        self.labels = labels

    def decide_update_many(
        self, scores: npt.ArrayLike, y: npt.ArrayLike, w: npt.ArrayLike | None = None
    ) -> np.ndarray:
        """`decide` then `update` for each score in turn. Returns the decisions, as booleans."""
        scores = self.checked_scores(scores)
        labels, positives = self.labels.read_many(y, len(scores))
        replay = Replay(Dense(scores[:, None]), positives, check_weights(w, len(scores)))
        replay.scores = scores
        with self.undone_on_error() if self.can_fail else contextlib.nullcontext():
            self.replay(replay, 0, len(replay))
        self.labels = labels
        return replay.alerts

    # Counts and checks.

    @property
    def confusion(self) -> ConfusionMatrix:
        """A copy of the confusion matrix of the decisions made on the events learned so far."""
        return ConfusionMatrix.of(*self._cells)

    def weight_counted(self) -> float:
        """The total weight of the events in `confusion`."""
        return self.confusion.total

    def metric_so_far(self, metric: Metric) -> float:
        """The value of its metric on the decisions counted."""
        spent = self.money_spent()
        return metric.at(*self.confusion) if spent is None else ratio(spent, self.confusion.total)

    def money_spent(self) -> float | None:
        """What the decisions counted have cost, if their prices are features of the events."""
        return None

    def count(self, alert: bool, positive: bool, w: float) -> None:
        """Add a decision to `confusion`."""
        cells = list(self._cells)
        cells[cell_of(alert, positive)] += w
        self._cells = tuple(cells)  # type: ignore[assignment]

    def checked_score(self, score: Any, row: int | None = None) -> float:
        """`score` as a float, or an error if this rule cannot take it."""
        if type(score) is float and 0.0 <= score <= 1.0:
            return score
        where = "" if row is None else f" in row {row}"
        if not (isinstance(score, numbers.Real) and math.isfinite(score)):
            raise ValueError(f"a score must be a finite number, got {score!r}{where}")
        if self.needs_probabilities and not 0 <= float(score) <= 1:
            raise ValueError(
                f"{type(self).__name__} needs probabilities in [0, 1], got a score of {score}{where}: "
                "wrap the model in cpe.Calibrated, or use thresholds.Adaptive"
            )
        return float(score)

    def checked_scores(self, scores: Any) -> np.ndarray:
        """Likewise for a vector."""
        scores = as_numbers("scores", scores)
        valid = (scores >= 0) & (scores <= 1) if self.needs_probabilities else np.isfinite(scores)
        if not valid.all():
            row = int(valid.argmin())
            self.checked_score(float(scores[row]), row)
        return scores

    def export_state(self) -> dict[str, Any]:
        return {"labels": self.labels.export()}

    def restore_state(self, learned: Mapping[str, Any]) -> None:
        self.labels = self.labels.restored(learned["labels"])
