from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
from river import base

from ocmo.base import ConfusionMatrix, Metric, Request, Rule, Served
from ocmo.base.foreign import MODEL, as_scorer
from ocmo.base.labels import Labels
from ocmo.base.metric import are_alike
from ocmo.base.rows.batches import Batch
from ocmo.base.rows.frames import as_batch
from ocmo.base.scorer import probability_of_each, require_probabilities
from ocmo.base.served import NO_EVENT
from ocmo.common import checks
from ocmo.common.checks import FLAG, HASHABLE, Setting
from ocmo.cpe import Logistic, Rescaled
from ocmo.cpe.explanation import Explanation, debugged, explain
from ocmo.cpe.frozen import Frozen
from ocmo.engine import Engine, Replayer
from ocmo.features import Reader
from ocmo.metrics import CostMatrix
from ocmo.metrics.names import MetricLike, as_objective, name_of, needs_events
from ocmo.thresholds.alignment import aligned, aligned_many, consistent
from ocmo.thresholds.budgeted import rule_for


class ThresholdClassifier(Engine, base.Wrapper[Any], base.MiniBatchClassifier):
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

    transient = ("_scorer",)
    _changed_last = ("metric",)
    classifier = Setting(MODEL, mutable=False)
    rule = Setting(checks.instance_of(Rule, "one of ocmo.thresholds, or another ocmo.base.Rule"))
    pos_label = Setting(HASHABLE, mutable=False)
    neg_label = Setting(HASHABLE, mutable=False)
    proba = Setting(checks.choice("aligned", "raw"))
    frozen = Setting(FLAG)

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
        self.pos_label = pos_label
        self.neg_label = neg_label
        self.proba = proba
        self.frozen = frozen
        self.features = features
        self._scorer = as_scorer(self.classifier)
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
        _refuse_cost_matrix(self.rule.metric)
        self._join(Frozen(self._scorer) if self.frozen else self._scorer, self.rule)

    @property
    def metric(self) -> Metric:
        """What the rule optimises. It is never updated: see `confusion`.

        Set it to any other metric, goal, cost or budget, and what has been learned is kept.
        """
        metric = self.rule.metric
        return metric if isinstance(metric, Metric) else as_objective(metric or "f1")

    @metric.setter
    def metric(self, metric: MetricLike) -> None:
        old = self.metric
        new = as_objective(metric)
        _refuse_cost_matrix(new)
        if new.pos_val is not None and not self.labels.is_positive(new.pos_val):
            raise ValueError(
                f"ThresholdClassifier: the metric's pos_val is {new.pos_val!r}, not the positive label"
            )
        if are_alike(old, new):
            return
        self.rule = self.rule.for_metric(new, rule_for)
        self._era += 1
        if old.pos_val is not None:  # A copy must still know the positive label.
            vars(self)["pos_label"] = self.labels.declared

    @property
    def threshold(self) -> float:
        """The score above which the decision is positive."""
        return self.active_rule.threshold

    @property
    def confusion(self) -> ConfusionMatrix:
        """The decisions on the events learned: those that were `served`, or else made just before."""
        return self.active_rule.confusion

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
            "value": self.rule.metric_so_far(self.metric),
            "precision": cells.precision,
            "recall": cells.recall,
            "alert_rate": cells.alert_rate,
            "status": self.rule.status,
        }

    def warm_up(self, *, arrays: bool = True) -> None:
        super().warm_up(arrays=arrays)
        if arrays:
            aligned_many(np.array([0.5]), 0.5, False)

    def score_one(self, x: dict[Any, Any], **kwargs: Any) -> float:
        """The model's own score."""
        return self._scorer.checked_score(self.read(x), kwargs)

    def predict_one(self, x: dict[Any, Any], **kwargs: Any) -> Any:
        """The positive label if the score is above the threshold, else the negative one. It only looks."""
        rule = self.active_rule
        if not rule.compares:
            return self.labels.pair[self.look(x, kwargs)[1].alert]
        score = self._scorer.checked_score(x, kwargs) if self._is_plain else self._score(x, kwargs)
        return self.labels.pair[score > rule.threshold]

    def predict_proba_one(self, x: dict[Any, Any], **kwargs: Any) -> dict[Any, float]:
        """A probability for each of the two labels; see `proba`."""
        if self.active_rule.compares:
            return probability_of_each(self.labels, self._probability(self._score(x, kwargs), self.threshold))
        served = self.look(x, kwargs)[1]
        threshold = consistent(served.threshold, served.score, served.alert)
        return probability_of_each(self.labels, self._probability(served.score, threshold))

    def _probability(self, score: float, threshold: float) -> float:
        return aligned(score, threshold, self._has_unbounded_scores()) if self.proba == "aligned" else score

    def _has_unbounded_scores(self) -> bool:
        return not self._scorer.bounded and self.active_rule.unbounded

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
            self._warn_if_beyond(classifier.old_scores)
        else:
            scores = self.rule.checked_scores(scores)
            labels, positives = self.labels.read_many(y, len(scores))
            with self.rule.undone_on_error():
                self.rule.rescale(scores, positives)
            self.labels = labels
            self._era += 1
            self._scale_era = self._era
        vars(self)["classifier"] = classifier
        self._scorer = as_scorer(classifier)
        self.configure()

    def _warn_if_beyond(self, old_scores: Sequence[float]) -> None:
        if self.rule.compares and not old_scores[0] <= self.threshold <= old_scores[-1]:
            warnings.warn(
                f"swap: the threshold, {self.threshold:g}, lies outside these old scores, so its place "
                "among the new ones is only a guess: give the scores of more events",
                stacklevel=3,
            )

    def score_many(self, X: Any, **kwargs: Any) -> Any:
        """The score of each row of an array, a sparse matrix or a data frame."""
        batch = as_batch(X)
        return batch.like_input(self._scores_of(batch), "score")

    def _scores_of(self, batch: Batch) -> np.ndarray:
        if self.takes_arrays:
            return self._scorer.score_rows(Replayer(self).features_of(batch))
        return np.array([self.score_one(x) for x in batch.events()], dtype=np.float64)

    def _proposals_for(self, batch: Batch, scores: np.ndarray) -> list[Served]:
        events = Replayer(self).events_for_rule(batch, None, is_real=False) or [NO_EVENT] * len(batch)
        return [self.rule.propose(Request(*pair)) for pair in zip(scores.tolist(), events, strict=True)]

    def predict_many(self, X: Any, **kwargs: Any) -> Any:
        """The label of each row: a series for a data frame, else an array."""
        batch = as_batch(X)
        scores = self.rule.checked_scores(self._scores_of(batch))
        if not self.takes_arrays:
            alerts = np.array([self.predict_one(x) == self.labels.pair[True] for x in batch.events()], bool)
        elif self.rule.compares:
            alerts = scores > self.threshold
        else:
            alerts = np.array([served.alert for served in self._proposals_for(batch, scores)], bool)
        return self._answers(batch, [alerts])

    def predict_proba_many(self, X: Any, **kwargs: Any) -> Any:
        """Two columns: the probability of the negative label, then of the positive one."""
        batch = as_batch(X)
        scores = self.rule.checked_scores(self._scores_of(batch))
        if not self.rule.compares:
            proposals = self._proposals_for(batch, scores)
            thresholds = (consistent(served.threshold, served.score, served.alert) for served in proposals)
            scores = np.array(list(map(self._probability, scores.tolist(), thresholds)))
        elif self.proba == "aligned":
            scores = aligned_many(scores, self.threshold, self._has_unbounded_scores())
        table = np.column_stack([1 - require_probabilities(scores), scores])
        return batch.table_like_input(table, self.labels.pair)

    def serve_rows(self, batch: Batch, times: np.ndarray | None) -> tuple[list[float], list[Any], list[Any]]:
        replayer, rule = Replayer(self), self.rule
        if not self.takes_arrays:
            moments = [None] * len(batch) if times is None else times.tolist()
            decisions = list(map(self.serve_one, batch.events(), moments))
        else:
            events = replayer.events_for_rule(batch, times, is_real=True) or [NO_EVENT] * len(batch)
            scores = rule.checked_scores(self._scorer.serve_rows(replayer.features_of(batch), times))
            if rule.compares:
                return scores.tolist(), (scores > rule.threshold).tolist(), [None] * len(batch)
            moments = [None] * len(batch) if times is None else times.tolist()
            decisions = list(map(rule.serve_request, map(Request, scores.tolist(), events, moments)))
        return (
            [one.score for one in decisions],
            [one.alert for one in decisions],
            [one.band for one in decisions],
        )

    def answer_to(self, served: Served) -> Any:
        return self.labels.pair[served.alert]

    def answer_for(self, truth: bool) -> Any:
        return self.labels.pair[truth]

    def _amend(self, served: Served, answer: Any) -> None:
        served.set_alert(bool(answer == self.labels.pair[True]))

    def _answers(self, batch: Batch, decisions: Sequence[np.ndarray]) -> Any:
        return batch.like_input(self.labels.answers(np.concatenate(decisions)), "prediction")

    def _freeze_with(self, rule: Rule) -> None:
        self.mutate({"rule": rule, "frozen": True})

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
        return {"labels": self.labels.export(), "era": self._era, "scale_era": self._scale_era}

    def restore_state(self, learned: Mapping[str, Any]) -> None:
        self._era = int(learned.get("era", 0))
        self._scale_era = int(learned.get("scale_era", self._era))
        self.adopt_labels(self.labels.restored(learned["labels"]))


def _refuse_cost_matrix(metric: Any) -> None:
    if isinstance(metric, CostMatrix):
        raise ValueError(
            "ThresholdClassifier: a cost matrix is for MultiClassClassifier; two classes take a cost "
            "such as 'cost@fp=1,fn=4'"
        )


def _with_metric(rule: Rule, metric: Any) -> Rule:
    keeps_its_kind = rule.is_bare and not rule.parts and not needs_events(as_objective(metric))
    return rule.clone({"metric": metric}) if keeps_its_kind else rule_for(metric)
