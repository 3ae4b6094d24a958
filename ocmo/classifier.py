from __future__ import annotations

import contextlib
import copy
import math
from collections.abc import Iterator, Mapping
from typing import Any, Self

import numpy as np
from river import base

from ocmo.base import ConfusionMatrix, Metric, Rule, Scorer, Served, Stateful
from ocmo.base.calls import offer
from ocmo.base.labels import Labels
from ocmo.base.rows.batches import Batch
from ocmo.base.rows.frames import as_batch
from ocmo.base.rows.keyed import Keyed
from ocmo.base.scorer import probability_of_each, require_probabilities
from ocmo.common import checks
from ocmo.common.checks import FLAG, HASHABLE, MAX_WEIGHT, Setting, check_weight, check_weights
from ocmo.common.times import parse_time, required_times
from ocmo.cpe import Boosted, Calibrated, Logistic, Precomputed, Rescaled, WithHistory
from ocmo.cpe.compiled import CompiledLearner
from ocmo.cpe.explanation import Explanation, debugged, explain
from ocmo.cpe.foreign import MODEL, as_scorer, refuse_infinity
from ocmo.features import Reader
from ocmo.metrics.names import MetricLike, as_objective, name_of, needs_events
from ocmo.replay import Replayer
from ocmo.steady import settle_down
from ocmo.thresholds import Adaptive, Fixed, policy
from ocmo.thresholds.alignment import aligned, aligned_many
from ocmo.thresholds.budgeted import rule_for
from ocmo.thresholds.compiled import CompiledRule
from ocmo.thresholds.policy import Ask, Policy

_EVENT_CALLS = ("score_one", "predict_one", "serve_one", "learn_one")


class ThresholdClassifier(Stateful, base.Wrapper[Any], base.MiniBatchClassifier):
    """A model that gives scores, and a rule that learns where to cut them.

    Wrap outermost: inside a resampler the rule would see a false class ratio, and after a scaler a
    row that the scaler has already learned.

    Parameters
    ----------
    classifier
        Any river classifier, anomaly detector, or pipeline that ends in one. By default `cpe.Logistic()`.
    metric
        Short for the default rule with this metric: a name such as "f1" or "hmean", one of
        `ocmo.metrics`, or river's own. F1 if neither this nor `rule` is given.
    rule
        One of `ocmo.thresholds` or another `base.Rule`, in place of `metric`.
    pos_label, neg_label
        The two labels. The usual pairs, such as False/True and no/yes, need neither. Without
        `neg_label`, a negative answer is a guess or False until that label has been seen.
    proba
        "aligned" shifts the odds so that the threshold lands on 0.5, because much of river takes the
        argmax of `predict_proba_one` as the decision. "raw" gives the model's own probabilities.
    frozen
        Learn the threshold only, and leave the model as it is.
    features
        A `features.Reader`, which says how to read raw events: text as words, numbers as categories.

    Examples
    --------
    >>> from river import datasets, evaluate, metrics
    >>> import ocmo
    >>> model = ocmo.ThresholdClassifier(metric="f1")
    >>> evaluate.progressive_val_score(datasets.Phishing(), model, metrics.F1())
    F1: 8...%
    >>> model.confusion.total
    1250.0
    """

    transient = (
        "labels",
        "_scorer",
        "_rule",
        "_policy",
        "_era",
        "_is_overridden",
        "_is_plain",
        "_is_direct",
        "_learns_directly",
    )
    classifier = Setting(MODEL, mutable=False)
    rule = Setting(checks.instance_of(Rule, "one of ocmo.thresholds, or another ocmo.base.Rule"))
    pos_label = Setting(HASHABLE, mutable=False)
    neg_label = Setting(HASHABLE, mutable=False)
    proba = Setting(checks.choice("aligned", "raw"))
    frozen = Setting(FLAG)
    features = Setting(checks.optional(checks.instance_of(Reader, "an ocmo.features.Reader")))

    def __init__(
        self,
        classifier: base.Estimator | None = None,
        metric: MetricLike | None = None,
        *,
        rule: Rule | None = None,
        pos_label: Any = None,
        neg_label: Any = None,
        proba: str = "aligned",
        frozen: bool = False,
        features: Reader | None = None,
    ) -> None:
        if metric is not None and rule is not None:
            raise ValueError(
                "ThresholdClassifier: give metric or rule, not both; a rule takes its own metric"
            )
        self.classifier = Logistic() if classifier is None else classifier
        self.rule = rule_for("f1" if metric is None else metric) if rule is None else rule
        self.pos_label, self.neg_label = pos_label, neg_label
        self.proba, self.frozen, self.features = proba, frozen, features
        self._scorer, self._era = as_scorer(self.classifier), 0
        self.labels = self._first_labels()
        self.configure()

    def _first_labels(self) -> Labels:
        inner = self._scorer.labels
        named = {"pos_label": self.pos_label, "the metric": self.metric.pos_val, "the model": inner.declared}
        positive = checks.agreed("ThresholdClassifier", named)
        labels = inner if positive == inner.declared else Labels(positive)
        if self.neg_label is None:
            return labels
        labels, is_positive = labels.read(self.neg_label)
        if is_positive:
            raise ValueError(f"ThresholdClassifier: neg_label is {self.neg_label!r}, the positive label")
        return labels

    def configure(self) -> None:
        self._rule: Rule = self.rule  # A plain attribute, which Python reads faster than a setting.
        self._scorer.expect(self.labels, () if self.features is None else self.features.categorical)
        self._policy = self.rule if isinstance(self.rule, Policy) else None
        own = vars(ThresholdClassifier)
        self._is_overridden = any(getattr(type(self), name) is not own[name] for name in _EVENT_CALLS)
        # Whether an event goes straight to the model, and then on to a rule that only compares.
        self._is_plain = self.features is None and not self._is_overridden
        self._is_direct = self._is_plain and type(self.rule).serve is not Rule.serve and not self._policy
        self._learns_directly = self._is_direct and self._scorer.bounded and not self.frozen

    @property
    def metric(self) -> Metric:
        """What the rule optimises. It is never updated: see `confusion`."""
        metric = self.rule.metric
        return metric if isinstance(metric, Metric) else as_objective(metric or "f1")

    @metric.setter
    def metric(self, metric: MetricLike) -> None:
        self.rule.metric = as_objective(metric)

    @property
    def threshold(self) -> float:
        """The score above which the decision is positive."""
        return self._rule.threshold

    @property
    def confusion(self) -> ConfusionMatrix:
        """The decisions on the events learned: those that were `served`, or else made just before."""
        return self._rule.confusion

    def stats(self) -> dict[str, Any]:
        """Current figures as plain data, for a log or a dashboard.

        `events` (their total weight), `value`, `precision`, `recall` and `alert_rate` count the
        decisions in `confusion`. `status` is the rule's, or None if it has none.
        """
        cells = self.confusion
        return {
            "events": int(cells.total) if cells.total.is_integer() else cells.total,
            "threshold": self.threshold,
            "metric": name_of(self.metric),
            "value": self._policy.value if self._policy else self.metric.at(*cells),
            "precision": cells.precision,
            "recall": cells.recall,
            "alert_rate": cells.alert_rate,
            "status": getattr(self.rule, "status", None),
        }

    def steady(self) -> Self:
        """A frozen copy to deploy, with the weights and the threshold that have done best in the long run.

        A live model follows the last few labels, which is right only while more keep coming.
        """
        model = copy.deepcopy(self)
        model.mutate({"rule": settle_down(model._scorer, model.frozen, model.rule), "frozen": True})
        return model

    def warm_up(self, *, arrays: bool = True) -> None:
        """Compile this model's kernels, or load them from the cache, so that no event waits for one.

        With `arrays` that includes those for float64 arrays and sparse matrices, and for frames.
        Nothing is learned.
        """
        rule = (
            self.rule.clone()
            if isinstance(self.rule, CompiledRule)
            else Adaptive()
            if self._policy
            else Fixed()
        )
        twin = ThresholdClassifier(_stand_in(self._scorer), rule=rule)
        positive, rows = twin.labels.pair[True], np.array([[0.25], [0.75]])
        event = {0: 0.5, 1: "a category"} if self._scorer.reads_times else {0: 0.5}
        twin.learn_one(event, positive, served=twin.serve_one(event))
        if arrays:
            from scipy import sparse

            for X in rows, sparse.csr_array(rows), *[Keyed.of_events([event, event])] * (len(event) > 1):
                twin.learn_many(X, [positive] * len(rows))

    def score_one(self, x: dict[Any, Any], **kwargs: Any) -> float:
        """The model's own score."""
        return self._scorer.checked_score(
            x if self.features is None else self.features.transform_one(x), kwargs
        )

    def _score(self, x: Any, kwargs: Mapping[str, Any]) -> float:
        score = (
            self._scorer.checked_score(x, kwargs) if self._is_plain else offer(self.score_one, x, **kwargs)
        )
        return score if type(score) is float and 0.0 <= score <= 1.0 else self._rule.checked_score(score)

    def predict_one(self, x: dict[Any, Any], **kwargs: Any) -> Any:
        """The positive label if the score is above the threshold, else the negative one. It only looks."""
        if self._is_direct and 0.0 <= (score := self._scorer.checked_score(x, kwargs)) <= 1.0:
            return self.labels.pair[score > self._rule.threshold]
        if self._policy:
            return self.labels.pair[self._ask(x, kwargs).alert]
        return self.labels.pair[bool(self._rule.decide(score if self._is_direct else self._score(x, kwargs)))]

    def predict_proba_one(self, x: dict[Any, Any], **kwargs: Any) -> dict[Any, float]:
        """A probability for each of the two labels; see `proba`."""
        look = self._policy and self._ask(x, kwargs)
        score, threshold = (look.score, look.threshold) if look else (self._score(x, kwargs), self.threshold)
        if self.proba == "aligned":
            score = aligned(
                score, threshold, self._scores_are_unbounded() or bool(look and not 0 <= score <= 1)
            )
        return probability_of_each(self.labels, score)

    def _for_policy(self, x: Any, at: float | None, is_real: bool) -> Any:
        """The event as the rule reads it, checked. It may read a feature that the model is not given."""
        assert self._policy
        event = Replayer(self).as_read(x) if self.features and self._policy.reads else x
        self._policy.check(event, at, is_real)
        return event

    def _ask(self, x: Any, kwargs: Mapping[str, Any]) -> Served:
        at = None if kwargs.get("at") is None else parse_time(kwargs["at"])
        return policy.answer(self._rule, Ask(self._score(x, kwargs), self._for_policy(x, at, False), at))

    def explain_one(self, x: dict[Any, Any], *, served: Served | None = None) -> Explanation:
        """Why the event gets its score: a `baseline` and `contributions` that add up to its log odds.

        For `Logistic`, `Network` and `Boosted`. With `served`, an event's history is as it was then.

        Examples
        --------
        >>> import ocmo
        >>> model = ocmo.ThresholdClassifier()
        >>> for n in range(500):
        ...     model.learn_one({"amount": n * 37 % 100, "items": n % 7}, n * 37 % 100 > 80)
        >>> [name for name, _ in model.explain_one({"amount": 95, "items": 2}).top(1)]
        ['amount']
        """
        return explain(self._scorer, self.features, x, served and served.model_memo)

    def debug_one(self, x: dict[Any, Any], decimals: int = 4) -> str:
        """`explain_one` as a table, which is what river's `Pipeline.debug_one` prints."""
        return debugged(self, self.classifier, x, decimals)

    def swap(
        self, classifier: base.Estimator, scores: Any = (), y: Any = (), *, old_scores: Any = None
    ) -> None:
        """Take another scorer, such as a retrained one. `scores` are its own of recent events, in order.

        With `old_scores`, the present scorer's of the same events, it is put on the present scale, and the
        rule goes on as it was. Otherwise the rule starts afresh, warmed by `scores` and their labels `y`, and
        decisions that still wait for a label are only counted.
        """
        MODEL.check("swap: classifier", classifier)
        if old_scores is not None:
            classifier = Rescaled(classifier, scores, old_scores)
        else:
            scores = self._rule.checked_scores(scores)
            labels, positives = self.labels.read_many(y, len(scores))
            with self._rule.undone_on_error():
                policy.rescale(self._rule, scores, positives)
            self.labels, self._era = labels, self._era + 1
        vars(self)["classifier"], self._scorer = classifier, as_scorer(classifier)
        self.configure()

    def _scores_are_unbounded(self) -> bool:
        return not self._scorer.bounded and getattr(self._rule, "unbounded", False)

    def serve_one(self, x: dict[Any, Any], at: Any = None, *, w: float = 1.0, **kwargs: Any) -> Served:
        """Make a real decision, at the time `at` if you know it. Give the result to `learn_one`.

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
        event: Any = self._policy and self._for_policy(x, at, True)
        score, memo = self._scorer.serve(
            x if self.features is None else self.features.transform_one(x), at, kwargs
        )
        if self._is_overridden:
            score = self._score(x, kwargs)
            answer = offer(self.predict_one, x, **kwargs)
        score = score if 0.0 <= score <= 1.0 else self._rule.checked_score(score)
        served = (
            self._policy.answer(Ask(score, event, at, w, True))
            if self._policy
            else self._rule.serve(score, w, at)
        )
        if self._is_overridden:
            served.alert = bool(answer == self.labels.pair[True])
        served.label, served.model_memo, served.era = self.labels.pair[served.alert], memo, self._era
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
            positive = labels.known[y]
        except (KeyError, TypeError):
            labels, positive = labels.read(y)
            self._scorer.expect(labels, None)
        if not (type(w) is float and 0.0 <= w <= MAX_WEIGHT):
            w = check_weight(w)
        rule = self._rule
        if self._learns_directly and score is None and served is None and not rule.can_fail:
            rule.settle(self._scorer.teach(x, positive, w, None, kwargs), positive, w, None)
        else:
            self._learn_in_two_steps(x, positive, w, score, served, kwargs)
        self.labels = labels

    def _learn_in_two_steps(
        self, x: Any, positive: bool, w: float, score: Any, served: Served | None, kwargs: Mapping[str, Any]
    ) -> None:
        """Whatever can refuse the event does so before the model or the rule has changed."""
        rule, scorer, memo = self._rule, self._scorer, None
        if self._policy and served is None and score is not None:
            raise TypeError(
                f"{type(rule).__name__} needs the decision itself: pass served= in place of score="
            )
        if (self._is_overridden or self._policy) and served is None and score is None:
            served = ThresholdClassifier.serve_one(self, x, w=w, **kwargs)
        if served is not None:
            if type(served) is not Served or score is not None:
                raise TypeError(f"served must be the result of serve_one, with no score=; got {served!r}")
            score, memo = served.score, served.model_memo
        if score is None:
            score = self._score(x, kwargs)
        else:
            if not (type(score) is float and 0.0 <= score <= 1.0):
                score = rule.checked_score(score)
            if not (scorer.bounded or self.frozen):
                refuse_infinity(x)
        if self._policy or (served is not None and served.era != self._era):
            return self._learn_with_event(x, positive, w, served, kwargs)
        if self.frozen:
            return rule.settle(score, positive, w, served)
        event = x if self.features is None else self.features.transform_one(x)
        if rule.can_fail and isinstance(rule, CompiledRule):  # Its state is small enough to copy.
            with rule.undone_on_error():
                rule.settle(score, positive, w, served)
                scorer.teach(event, positive, w, memo, kwargs)
        else:
            scorer.teach(event, positive, w, memo, kwargs)
            rule.settle(score, positive, w, served)

    def _learn_with_event(
        self, x: Any, positive: bool, w: float, served: Any, kwargs: Mapping[str, Any]
    ) -> None:
        event: Any = self._policy and self._for_policy(x, None, False)
        is_current = served.era == self._era
        if not self.frozen:
            own = x if self.features is None else self.features.transform_one(x)
            self._scorer.teach(own, positive, w, served.model_memo if is_current else None, kwargs)
        if is_current:
            policy.settle(self._rule, served, event, positive, w)
        else:  # Its score is on another scale.
            self._rule.count(served.alert, positive, w)

    def score_many(self, X: Any, **kwargs: Any) -> Any:
        """The score of each row of an array, a sparse matrix or a data frame."""
        batch = as_batch(X)
        return batch.like_input(Replayer(self).scores(batch), "score")

    def predict_many(self, X: Any, **kwargs: Any) -> Any:
        """The label of each row: a series for a data frame, else an array."""
        batch = as_batch(X)
        return batch.like_input(self.labels.answers(Replayer(self).look(batch)[1]), "prediction")

    def predict_proba_many(self, X: Any, **kwargs: Any) -> Any:
        """Two columns: the probability of the negative label, then of the positive one."""
        batch = as_batch(X)
        scores = self._rule.checked_scores(Replayer(self).scores(batch))
        if self._policy:
            scores = np.array([self.predict_proba_one(x)[self.labels.pair[True]] for x in batch.events()])
        elif self.proba == "aligned":
            scores = aligned_many(scores, self.threshold, self._scores_are_unbounded())
        return batch.table_like_input(
            np.column_stack([1 - require_probabilities(scores), scores]), self.labels.pair
        )

    def learn_many(self, X: Any, y: Any, w: Any = None, *, at: Any = None, **kwargs: Any) -> None:
        """Learn each row in turn, just as `learn_one` would. `at` is the time of each."""
        self._learn_rows(as_batch(X), y, w, at)

    def predict_learn_many(self, X: Any, y: Any, w: Any = None) -> Any:
        """As `learn_many`, and return the label that each row was given before it was learned."""
        batch = as_batch(X)
        alerts = self._learn_rows(batch, y, w)
        return batch.like_input(self.labels.answers(alerts), "prediction")

    def _learn_rows(self, batch: Batch, y: Any, w: Any, at: Any = None) -> np.ndarray:
        labels, positives = self.labels.read_many(y, len(batch))
        weights = check_weights(w, len(batch))
        replayer = Replayer(self)
        times = (
            required_times(checks.as_vector("at", at, len(batch)))
            if at is not None and replayer.wants_times
            else None
        )
        is_safe = replayer.is_vectorised(batch) and not self._rule.can_fail
        with contextlib.nullcontext() if is_safe else self.undone_on_error(), replayer.labelled(labels):
            replay = replayer.new_replay(batch, positives, weights, times)
            replayer.run(replay)
        return replay.alerts

    def adopt_labels(self, labels: Labels) -> None:
        """Take over the result of reading labels ahead of learning them."""
        self.labels = labels
        self._scorer.expect(labels, None)

    @contextlib.contextmanager
    def undone_on_error(self) -> Iterator[None]:
        scorer = contextlib.nullcontext() if self.frozen else self._scorer.undone_on_error()
        with super().undone_on_error(), self._rule.undone_on_error(), scorer:
            yield

    @property
    def _wrapped_model(self) -> Any:
        return self.classifier

    @property
    def _supervised(self) -> bool:
        return True  # Also around a detector: the rule needs the labels.

    @property
    def _multiclass(self) -> bool:
        return False

    @property
    def _mutable_attributes(self) -> set[str]:
        return super()._mutable_attributes | {"classifier", "metric"}

    def settings(self) -> dict[str, Any]:
        settings = super().settings()
        return settings | {"metric": None} if "rule" in settings else settings  # The rule holds it.

    def _get_params(self) -> dict[str, Any]:
        # Untrained, a frozen model could never learn again. This holds in a clone of whatever holds us.
        return super()._get_params() | ({"classifier": self.classifier} if self.frozen else {})

    def clone(self, new_params: dict[str, Any] | None = None, include_attributes: bool = False) -> Self:
        """A copy with an untrained rule. The model is untrained too, unless it is frozen."""
        changes = dict(new_params or {})
        if not include_attributes:
            if changes.get("metric") is not None and "rule" not in changes:
                changes["rule"] = _with_metric(self.rule, changes.pop("metric"))
            if changes.get("frozen", self.frozen) != self.frozen:
                changes.setdefault("classifier", self.classifier.clone() if self.frozen else self.classifier)
        return super().clone(changes, include_attributes)

    def export_state(self) -> dict[str, Any]:
        return {"labels": self.labels.export(), "era": self._era}

    def restore_state(self, learned: Mapping[str, Any]) -> None:
        self._era = int(learned.get("era", 0))
        self.adopt_labels(self.labels.restored(learned["labels"]))


def _stand_in(scorer: Scorer) -> Scorer:
    """An untrained model with the same kernels. A river model has none, but the checks of its input do."""
    if isinstance(scorer, Calibrated):
        return Calibrated(_stand_in(as_scorer(scorer.model)))
    if isinstance(scorer, Rescaled):
        return _stand_in(as_scorer(scorer.model))
    if isinstance(scorer, WithHistory):
        return WithHistory(_stand_in(as_scorer(scorer.model)))
    return (
        scorer.clone()
        if isinstance(scorer, CompiledLearner | Boosted) and scorer.vectorised
        else Precomputed(0)
    )


def _with_metric(rule: Rule, metric: Any) -> Rule:
    is_plain = not (isinstance(rule, Policy) or needs_events(as_objective(metric)))
    return rule.clone({"metric": metric}) if is_plain else rule_for(metric)
