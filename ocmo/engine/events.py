"""An event's way through a model and a rule. It is the same for two classes and for many."""

from __future__ import annotations

import contextlib
import copy
import math
import numbers
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, Self

import numpy as np

from ocmo.base import Request, Rule, Scorer, Served, Stateful
from ocmo.base.foreign import refuse_infinity
from ocmo.base.maturity import Maturity, Report
from ocmo.base.rows.batches import Batch
from ocmo.base.rows.frames import as_batch
from ocmo.base.rows.values import as_mapping
from ocmo.base.scorer import NoReasons
from ocmo.base.served import NO_EVENT, Event, Replay
from ocmo.base.state import Names
from ocmo.base.steps import COUNT, SETTLE, TEACH_MODEL, TEACH_RULE
from ocmo.common import checks
from ocmo.common.checks import MAX_WEIGHT, Setting, check_weight
from ocmo.common.times import parse_time, time_in
from ocmo.cpe.explanation import Explanation
from ocmo.engine.columns import under_names
from ocmo.engine.overriding import route_through_overrides
from ocmo.engine.replayer import Replayer
from ocmo.features import Reader

# May change a proposed decision in place, before the rule hears of it.
Overrule = Callable[[Request, Served], None]
_ENTITY: checks.Allowed[Any] = checks.Allowed(
    "a string or a finite number",
    lambda value: (
        isinstance(value, str | numbers.Integral)
        or (isinstance(value, numbers.Real) and math.isfinite(value))
    ),
)


class Engine(Stateful):
    """Joins a `Scorer` and a `Rule`. A subclass picks the two, and translates the user's labels.

    Attributes
    ----------
    labels
        The user's labels so far. It is immutable, and `read` gives the next one with an event's truth.
    active_scorer, active_rule
        What events really go through, whatever form the arguments had.
    takes_arrays
        Whether many rows may go to the model in one call, which would skip an overridden method.
    rows_at_once
        The most rows in one replay.
    """

    transient: ClassVar[Names] = ("labels", "active_scorer", "active_rule", "_era", "_scale_era", "_is_plain")
    takes_arrays: ClassVar[bool] = True
    rows_at_once: ClassVar[int] = 2**62
    features = Setting(checks.optional(checks.instance_of(Reader, "an ocmo.features.Reader")))
    labels: Any
    # A new era begins with each new objective, and with each new scale of the scores.
    _era = 0
    _scale_era = 0  # The one in which the present scale began.

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        route_through_overrides(cls)

    def _join(self, scorer: Scorer, rule: Rule) -> None:
        """From `configure`."""
        self.active_scorer = scorer
        self.active_rule = rule
        scorer.expect(self.labels, () if self.features is None else self.features.categorical)
        # The quick path: a bare event goes to a model that scores and learns it in one call.
        self._is_plain = self.takes_arrays and self.features is None and scorer.bounded

    def serve_one(
        self,
        x: dict[Any, Any],
        at: Any = None,
        *,
        w: float = 1.0,
        overrule: Overrule | None = None,
        **kwargs: Any,
    ) -> Served:
        """Make a real decision, at the time `at` if you know it. Give the result to `learn_one`.

        `overrule(request, served)` may change the decision before the rule counts it, as a pin does.

        Examples
        --------
        >>> import ocmo
        >>> model = ocmo.ThresholdClassifier()
        >>> served = model.serve_one({"amount": 950.0})
        >>> served.label, served.score, served.threshold
        (False, 0.5, 0.5)
        >>> model.learn_one({"amount": 950.0}, True, served=served)
        """
        if not (at is None or (type(at) is float and abs(at) < math.inf)):
            at = parse_time(at)
        if not (type(w) is float and w == 1.0):
            w = check_weight(w)
        rule = self.active_rule
        features = x if self.features is None else self.features.transform_one(x)
        event = NO_EVENT if rule.is_bare else self.for_rule(x, features)
        rule.check_real(event, at)
        score, memo = self.active_scorer.serve(features, at, kwargs)
        request, served = self._propose(x, Request(rule.checked_score(score), event, at, w), kwargs)
        if overrule is not None:
            overrule(request, served)
        rule.commit(request, served)
        served.label = self.answer_to(served)
        served.model_memo = memo
        served.era = self._era
        return served

    def learn_one(
        self,
        x: dict[Any, Any],
        y: Any,
        w: float = 1.0,
        score: float | None = None,
        *,
        served: Served | None = None,
        **kwargs: Any,
    ) -> None:
        """Learn one event of weight `w`. If its label is late, pass what `serve_one` gave as `served`.

        Without that the event is decided anew, from `score` if you kept one, and `confusion` counts
        that decision. The model gets `w` and any other argument only if it accepts it.
        """
        labels = self.labels
        try:
            truth = labels.known[y]
        except (KeyError, TypeError):
            labels, truth = labels.read(y)
            self.active_scorer.expect(labels, None)
        if not (type(w) is float and 0.0 <= w <= MAX_WEIGHT):
            w = check_weight(w)
        rule = self.active_rule
        if self._is_plain and served is None and score is None and not rule.can_fail and rule.is_bare:
            rule.settle(self.active_scorer.teach(x, truth, w, None, kwargs), truth, w, None)
        else:
            self._learn(x, truth, w, score, served, kwargs)
        self.labels = labels

    def _learn(
        self, x: Any, truth: Any, w: float, score: Any, served: Served | None, kwargs: Mapping[str, Any]
    ) -> None:
        """Whatever can refuse the event does so before the model or the rule has changed."""
        rule = self.active_rule
        features = x if self.features is None else self.features.transform_one(x)
        event = NO_EVENT if rule.is_bare else self.for_rule(x, features)
        memo = None
        teach_rule = rule.teach
        if served is None:
            request = self._request_now(x, event, w, score, kwargs)
            served = self._decide_late(x, request, kwargs) if score is None else None
        else:
            if type(served) is not Served or score is not None:
                raise TypeError(f"served must be the result of serve_one, with no score=; got {served!r}")
            if served.era == self._era:
                rule.check(event, None)
                memo = served.model_memo
            else:
                teach_rule = self._teach_from_earlier_era
                memo = served.model_memo if self._is_on_scale(served) else None
            request = Request(rule.score_in(served), event, served.at, w)
        if not self.active_scorer.bounded and (served is not None or score is not None):
            refuse_infinity(x)  # Scoring would have.
        if rule.is_undone_each_time:
            with rule.undone_on_error():
                teach_rule(request, truth, served, SETTLE)
                self.active_scorer.teach(features, truth, w, memo, kwargs)
        else:
            self.active_scorer.teach(features, truth, w, memo, kwargs)
            teach_rule(request, truth, served, SETTLE)

    def _is_on_scale(self, served: Served) -> bool:
        """Whether a decision's score is from the present model, and not from one that was swapped out."""
        return self._scale_era <= served.era <= self._era

    def _teach_from_earlier_era(self, request: Request, positive: Any, served: Any, actions: int) -> None:
        """The rule counts what was served, but learns from what it would decide now.

        Otherwise a new goal would owe for all the decisions that were pending under the old one.
        """
        rule = self.active_rule
        try:
            rule.check(request.x, None)
        except ValueError:  # It was accepted before the rule read this feature, which so counts as blank.
            request = request._replace(x={k: v for k, v in request.x.items() if k not in rule.reads})
        rule.teach(request, positive, served, actions & COUNT)
        if self._is_on_scale(served):
            rule.teach(request, positive, rule.propose(request), actions & TEACH_RULE)

    def _request_now(self, x: Any, event: Event, w: float, score: Any, kwargs: Mapping[str, Any]) -> Request:
        """For an event that is learned without having been served."""
        rule = self.active_rule
        if score is not None and not rule.is_bare:
            raise TypeError(
                f"{type(rule).__name__} needs the decision itself: pass served= in place of score="
            )
        at = time_in(kwargs) if kwargs else None
        rule.check_real(event, at)
        return Request(self._score(x, kwargs) if score is None else rule.checked_score(score), event, at, w)

    def for_rule(self, x: Any, features: Any) -> Event:
        """The event as the rule sees it, with what the reader has left out of its `features`."""
        rule = self.active_rule
        names = rule.reads
        if not (names or rule.reads_whole_event):
            return NO_EVENT
        event = x if features is x else {**x, **features}
        return under_names(event if type(event) is dict else as_mapping(event), names) if names else event

    def read(self, x: Any) -> Any:
        """The features that the model gets."""
        return x if self.features is None else self.features.transform_one(x)

    def look(self, x: Any, kwargs: Mapping[str, Any]) -> tuple[Request, Served]:
        """What the rule would decide now. Changes nothing."""
        rule = self.active_rule
        event = self.for_rule(x, self.read(x))
        at = time_in(kwargs) if kwargs else None
        rule.check(event, at)
        request = Request(self._score(x, kwargs), event, at)
        return request, rule.propose(request)

    def check_one(self, x: Any) -> None:
        """Refuse an event on which there could be no decision. Changes nothing."""
        rule = self.active_rule
        if rule.can_fail or not self.takes_arrays:  # Code that is not ours may refuse anything.
            self.predict_one(x)
            return
        features = x if self.features is None else self.features.transform_one(x)
        if not rule.is_bare:
            rule.check(self.for_rule(x, features), None)
        if not self.active_scorer.surely_takes(features):
            rule.checked_score(self.active_scorer.checked_score(features, {}))

    def serve_again(self, x: Any, at: float, overrule: Overrule | None) -> Served:
        """A real decision on an event that the model has counted before. A budget pays for a new alert."""
        request, _ = self.look(x, {})
        request, served = self._propose(x, request._replace(at=at), {})
        if overrule is not None:
            overrule(request, served)
        self.active_rule.commit(request, served)
        return served

    # A subclass that overrides a call for an event gets these three from `overriding`.

    def _score(self, x: Any, kwargs: Mapping[str, Any]) -> Any:
        features = x if self.features is None else self.features.transform_one(x)
        score = self.active_scorer.checked_score(features, kwargs)
        return (
            score if type(score) is float and 0.0 <= score <= 1.0 else self.active_rule.checked_score(score)
        )

    def _propose(self, x: Any, request: Request, kwargs: Mapping[str, Any]) -> tuple[Request, Served]:
        return request, self.active_rule.propose(request)

    def _decide_late(self, x: Any, request: Request, kwargs: Mapping[str, Any]) -> Served | None:
        """The decision on an event that comes with its label. None leaves it to the rule, as it learns."""
        return None

    # Where only positives are reported, an event's way from its decision to its final outcome has stages.

    def learns_early(self, wait: Any, missing: Any) -> bool:
        """Whether reports are used as they come. `missing` is the truth of an event that gets no label.

        Each stage would skip an overridden `learn_one`, so such a subclass waits.
        """
        return wait == "auto" and missing is False and self.takes_arrays

    def await_report(self, x: Any, served: Served, since: float, w: float) -> None:
        """An event that was just served will be reported if it is positive."""
        rule = self.active_rule
        features = x if self.features is None else self.features.transform_one(x)
        event = NO_EVENT if rule.is_bare else self.for_rule(x, features)
        self.active_scorer.await_report(features, served.model_memo, since, w)
        rule.await_report(Request(served.score, event, since, w), served)

    def hear_report(self, x: Any, served: Served, report: Report) -> None:
        if self._is_on_scale(served):
            features = self.read(x)
            request = Request(served.score, self.for_rule(x, features), report.since, abs(report.weight))
            self.active_scorer.hear_report(features, served.model_memo, report)
            self.active_rule.hear_report(request, served, report)

    def follow_maturity(self, maturity: Maturity) -> None:
        self.active_scorer.follow_maturity(maturity)
        self.active_rule.follow_maturity(maturity)

    def learn_in_part(self, x: Any, positive: bool, w: float, served: Served, actions: int) -> None:
        """As `learn_one`, for the model alone with `TEACH_MODEL`, or for the rule alone with `SETTLE`."""
        is_of_this_era = served.era == self._era
        if actions & TEACH_MODEL:
            features = x if self.features is None else self.features.transform_one(x)
            memo = served.model_memo if is_of_this_era or self._is_on_scale(served) else None
            self.active_scorer.teach(features, positive, w, memo, {})
        if actions & SETTLE:
            rule = self.active_rule
            event = NO_EVENT if rule.is_bare else self.for_rule(x, self.read(x))
            teach_rule = rule.teach if is_of_this_era else self._teach_from_earlier_era
            teach_rule(Request(served.score, event, served.at, w), positive, served, actions & SETTLE)

    def learn_many(self, X: Any, y: Any, w: Any = None, *, at: Any = None, **kwargs: Any) -> None:
        """Learn each row in turn, just as `learn_one` would. `at` is the time of each."""
        Replayer(self).learn(as_batch(X), y, w, at, lambda replay: None)

    def predict_learn_many(self, X: Any, y: Any, w: Any = None, *, at: Any = None) -> Any:
        """As `learn_many`, and return the decision that each row was given before it was learned."""
        batch = as_batch(X)
        return self._answers(batch, Replayer(self).learn(batch, y, w, at, self._decisions_in))

    def steady(self) -> Self:
        """A frozen copy to deploy, with the weights and the decisions that have done best in the long run.

        A live model follows the last few labels, which is right only while more keep coming.
        """
        model = copy.deepcopy(self)
        model._freeze_with(model.active_rule.steady(model.active_scorer.settle_down()))
        return model

    def forget(self, feature: Hashable, value: Any) -> None:
        """Erase an entity's history, its stored name with its own weight, and its segment.

        An event with that value is then one of a new entity. What its events have taught the weights of other
        features stays, and so does whatever a river model keeps. An unknown value is no error.

        Examples
        --------
        >>> import ocmo
        >>> model = ocmo.ThresholdClassifier()
        >>> model.learn_one({"card": "4929-1234", "amount": 950.0}, True)
        >>> model.forget("card", "4929-1234")
        >>> list(model.classifier.strengths())
        ['amount']
        """
        checks.HASHABLE.check("forget: feature", feature)
        value = checks.plain(_ENTITY.check("forget: value", value))
        spellings = [] if self.features is None else self.features.spellings(feature, value)
        for spelling in dict.fromkeys([value, *spellings]):
            self._forget(feature, spelling)

    def _forget(self, feature: Hashable, value: Any) -> None:
        self.active_scorer.forget(feature, value)
        self.active_rule.forget(feature, value)

    def warm_up(self, *, arrays: bool = True) -> None:
        """Compile this model's kernels, or load them from the cache, so that no event waits for one.

        With `arrays` that includes those for float64 arrays and sparse matrices, and for frames.
        Nothing is learned.
        """
        Replayer(self).warm_up(arrays)

    def adopt_labels(self, labels: Any) -> None:
        """Take over the result of reading labels ahead of learning them."""
        self.labels = labels
        self.active_scorer.expect(labels, None)

    @contextlib.contextmanager
    def undone_on_error(self) -> Iterator[None]:
        with (
            super().undone_on_error(),
            self.active_rule.undone_on_error(),
            self.active_scorer.undone_on_error(),
        ):
            yield

    # What each kind of classifier says in its own labels.

    def score_one(self, x: dict[Any, Any], **kwargs: Any) -> Any:
        raise NotImplementedError

    def predict_one(self, x: dict[Any, Any], **kwargs: Any) -> Any:
        raise NotImplementedError

    def explain_one(self, x: dict[Any, Any], *, served: Served | None = None) -> Explanation:
        raise NoReasons("reasons are for two classes")

    def swap(self, classifier: Any, scores: Any = (), y: Any = (), *, old_scores: Any = None) -> None:
        raise ValueError("swap moves one threshold to a new model's scores, so it is for two classes")

    def stats(self) -> dict[str, Any]:
        raise NotImplementedError

    def answer_to(self, served: Served) -> Any:
        """A decision in the user's labels, also one that was saved without its `label`."""
        raise NotImplementedError

    def answer_for(self, truth: Any) -> Any:
        """A truth, as `labels.read` gives it, in the user's labels."""
        raise NotImplementedError

    def serve_rows(self, batch: Batch, times: np.ndarray | None) -> tuple[list[float], list[Any], list[Any]]:
        """The score, the truth decided on and the band of each row, as real decisions that get no label."""
        raise NotImplementedError

    def _score_from(self, given: Any) -> Any:
        """What `score_one` gave, as the rule takes it."""
        return given

    def _amend(self, served: Served, answer: Any) -> None:
        """Make a decision say what an overridden `predict_one` has answered."""
        raise NotImplementedError

    def note_decision(self, replay: Replay, row: int, served: Served) -> None:
        """Write the decision on one event into a replay, as the rule's own `replay` would have."""
        replay.scores[row] = served.score
        replay.alerts[row] = served.alert

    def _decisions_in(self, replay: Replay) -> np.ndarray:
        return replay.alerts

    def _answers(self, batch: Batch, decisions: Sequence[np.ndarray]) -> Any:
        """In the caller's kind of container, from `_decisions_in` each part of the batch."""
        raise NotImplementedError

    def _freeze_with(self, rule: Rule) -> None:
        """Stop the model's learning, and decide by this steady rule."""
        raise NotImplementedError
