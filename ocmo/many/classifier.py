"""What `MultiClassClassifier` and `MultiLabelClassifier` share: all but the form of their answers."""

from __future__ import annotations

import math
import warnings
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
from river import base

from ocmo.base import ConfusionMatrix, Metric, Rule, Served, Stateful
from ocmo.base.classes import Classes, Truth
from ocmo.base.rows.batches import Batch
from ocmo.base.rows.frames import as_batch
from ocmo.base.rows.keyed import Keyed
from ocmo.common import checks
from ocmo.common.checks import Allowed, Setting, check_weight
from ocmo.common.times import parse_time
from ocmo.cpe import Logistic
from ocmo.cpe.heads.choice import heads_for
from ocmo.features.reader import Reader
from ocmo.many.replay import ManyReplayer
from ocmo.metrics import CostMatrix
from ocmo.metrics.names import METRIC, as_objective, name_of
from ocmo.metrics.objective import Objective
from ocmo.thresholds.chooser import Chooser, takes

_MODEL: Allowed[Any] = Allowed(
    "one of ocmo.cpe, a river classifier, or a pipeline that ends in one",
    lambda model: isinstance(model, base.Classifier | base.MultiLabelClassifier),
)
_RULE: Allowed[Any] = Allowed(
    "thresholds.OMMA, thresholds.Fixed, or thresholds.Adaptive with no options", takes
)
_REVIEW_AT = 200, 2000  # In events.


class ManyClassifier(Stateful):
    _exclusive: ClassVar[bool]
    transient = ("labels", "_heads", "_chooser", "_codes", "_objective", "_reviews")
    classifier = Setting(_MODEL, mutable=False)
    metric: Setting[Metric] = Setting(METRIC)
    rule = Setting(checks.optional(_RULE))
    proba = Setting(checks.choice("aligned", "raw"))
    features = Setting(checks.optional(checks.instance_of(Reader, "an ocmo.features.Reader")))

    def __init__(
        self, classifier: Any, metric: Any, rule: Rule | None, proba: str, features: Reader | None
    ) -> None:
        self.classifier = Logistic() if classifier is None else classifier
        metric = as_objective("macro_f1" if metric is None else metric)
        if takes(rule) and rule and name_of(rule.metric) not in ("f1", "macro_f1"):
            if name_of(metric) not in ("macro_f1", name_of(rule.metric)):
                raise ValueError(f"{type(self).__name__}: the metric and the rule's metric disagree")
            metric, rule = rule.metric, rule.clone({"metric": "f1"})
        self.metric, self.rule, self.proba, self.features = metric, rule, proba, features
        self.labels = Classes(self._exclusive)
        self._heads, self._chooser = heads_for(self.classifier, self._exclusive), Chooser(self._exclusive)
        self._codes: dict[Any, int] = {}
        self._reviews = list(_REVIEW_AT)
        self.configure()

    @property
    def _k(self) -> int:
        """How many are chosen for an event; 0 for any number."""
        return 1

    def configure(self) -> None:
        if self.rule and name_of(self.rule.metric) not in ("f1", "macro_f1", name_of(self.metric)):
            raise ValueError(f"{type(self).__name__}: the metric and the rule's metric disagree")
        self._objective = Objective.of(self.metric, self._exclusive)
        self._chooser.configure(self._objective, self.rule, self._k)
        self._heads.expect(() if self.features is None else self.features.categorical)

    @property
    def classes(self) -> list[Any]:
        """The classes or labels so far, in the order of columns: integers rise, others as they came."""
        names = list(self.labels.places)
        return sorted(names) if all(isinstance(name, int) for name in names) else names

    def _counts(self) -> np.ndarray:
        counts = np.append(self._chooser.counts, [[0, 0, 0, self._chooser.total]], axis=0)
        return counts[[self._codes.get(name, -1) for name in self.classes]]

    @property
    def confusion(self) -> dict[Any, ConfusionMatrix]:
        """For each class against the rest, the decisions on the events learned."""
        return {
            name: ConfusionMatrix.of(*cells) for name, cells in zip(self.classes, self._counts(), strict=True)
        }

    def stats(self) -> dict[str, Any]:
        """Current figures as plain data. `precision` and `recall` are of all classes together."""
        total, cells = self._chooser.total, summed_confusion(self)
        counts = self._chooser.counts if self._exclusive else self._counts()
        return {
            "events": int(total) if total.is_integer() else total,
            "classes": len(self.labels.places),
            "metric": name_of(self._objective.metric),
            "value": self._objective.value(counts, self._chooser.spent),
            "precision": cells.precision,
            "recall": cells.recall,
            "status": None,
        }

    def warm_up(self, *, arrays: bool = True) -> None:
        """Compile this model's kernels, or load them from the cache, so that no event waits for one."""
        twin = self.clone({"features": None} | ({} if self._heads.vectorised else {"classifier": Logistic()}))
        event, y = {0: 0.5, 1: "a category"}, 0 if self._exclusive else [0]
        twin.learn_one(event, y, served=twin.serve_one(event))
        if arrays:
            twin.learn_many(Keyed.of_events([event]), [y])

    def _read(self, x: Any) -> Any:
        return x if self.features is None else self.features.transform_one(x)

    def _answer(self, chosen: np.ndarray, best: int) -> Any:
        """In the user's labels."""
        raise NotImplementedError

    def _answers(self, batch: Batch, chosen: np.ndarray) -> Any:
        raise NotImplementedError

    def predict_one(self, x: dict[Any, Any], **kwargs: Any) -> Any:
        """The decision. It only looks."""
        return self._answer(*self._chooser.choose(self._heads.scores(self._read(x), kwargs)))

    def score_one(self, x: dict[Any, Any], **kwargs: Any) -> dict[Any, float]:
        """The model's own probability of each class that it has learned."""
        return dict(zip(self._codes, self._heads.scores(self._read(x), kwargs).tolist(), strict=True))

    def _weighed(self, scores: np.ndarray) -> tuple[np.ndarray, int, np.ndarray, np.ndarray]:
        """What is chosen, the best, each class's probability, and the one at which it would be chosen."""
        details = np.empty(2 * len(scores))
        return *self._chooser.choose(scores, details), details[: len(scores)], details[len(scores) :]

    def serve_one(self, x: dict[Any, Any], at: Any = None, *, w: float = 1.0, **kwargs: Any) -> Served:
        """Make a real decision, at the time `at` if you know it. Give the result to `learn_one`.

        Its `score` and `threshold` are those of the class that gains most.
        """
        at = None if at is None else parse_time(at)
        check_weight(w)
        scores, memo = self._heads.serve(self._read(x), at, kwargs)
        chosen, best, shares, cuts = self._weighed(scores)
        score, cut = (float(shares[best]), min(float(cuts[best]), 1.0)) if len(scores) else (0.0, 1.0)
        decision = [scores.tobytes().hex(), self._chooser.events, *chosen.nonzero()[0].tolist()]
        return Served(self._answer(chosen, best), score, cut, len(decision) > 2, at, decision, memo)

    def _decision_in(self, served: Any) -> tuple[np.ndarray, np.ndarray, float]:
        try:
            text, age, *codes = served.rule_memo
            scores = np.frombuffer(bytearray.fromhex(text), np.float32)
            chosen = np.zeros(len(scores), bool)
            chosen[codes] = True
            if len(scores) <= len(self._codes) and math.isfinite(scores.sum()) and age >= 0:
                return scores, chosen, float(age)
        except (AttributeError, TypeError, ValueError, IndexError):
            pass
        raise TypeError(f"served must be the result of this model's serve_one, got {served!r:.200}")

    def _newcomers(self, truth: Truth, known: Mapping[Any, int]) -> list[Any]:
        """A class gets its head with its first event; or sooner, if there must be `k` to choose from."""
        new = [name for name in truth if name not in known]
        if (lacking := self._k - len(known) - len(new)) > 0:
            new += [name for name in self.labels.places if name not in known and name not in truth][:lacking]
        return new

    def learn_one(
        self, x: dict[Any, Any], y: Any, w: float = 1.0, *, served: Served | None = None, **kwargs: Any
    ) -> None:
        """Learn one event of weight `w`. If its label is late, pass what `serve_one` gave as `served`."""
        labels, truth = self.labels.read(y)
        w = w if type(w) is float and w == 1.0 else check_weight(w)
        event, heads, chooser = self._read(x), self._heads, self._chooser
        decision = None if served is None else self._decision_in(served)
        is_quick = heads.vectorised and not chooser.calls_python and w > 0
        if not (is_quick and len(self._codes) >= self._k and all(map(self._codes.__contains__, truth))):
            scores = heads.scores(event, kwargs)  # Whatever refuses the event does so here.
            decision = decision or (scores, chooser.choose(scores)[0], chooser.events)
            self.labels = labels
            if w == 0:
                return
            heads.add(new := self._newcomers(truth, self._codes))
            chooser.add(new)
            self._note_codes()
        codes = np.array([self._codes[name] for name in truth], np.int64)
        scores = heads.teach(event, codes, w, served and served.model_memo, kwargs)
        chooser.settle(decision, scores, codes, w)
        self.labels = labels
        if self._reviews:
            self._review()

    def _note_codes(self) -> None:
        if len(self._codes) != len(self._chooser.names):
            self._codes = {name: code for code, name in enumerate(self._chooser.names)}

    def _review(self) -> None:
        """Warn of what would leave the model silently useless."""
        events, metric = self._chooser.events, self.metric
        while self._reviews and events >= self._reviews[0]:
            is_first = self._reviews.pop(0) == _REVIEW_AT[0]
            if is_first and self._exclusive and len(self._codes) > 0.95 * events:
                warnings.warn(
                    "nearly every event is of a class of its own: is the target a column of ids?",
                    stacklevel=3,
                )
            if (
                not is_first
                and isinstance(metric, CostMatrix)
                and (absent := metric.absent_from(self.classes))
            ):
                warnings.warn(
                    f"the cost matrix names {min(absent)!r}, and no event has been of that class",
                    stacklevel=3,
                )

    def _by_class(self, columns: np.ndarray) -> np.ndarray:
        """From a column for each code to one for each of `classes`."""
        return np.pad(columns, [(0, 0), (0, 1)])[:, [self._codes.get(name, -1) for name in self.classes]]

    def score_many(self, X: Any, **kwargs: Any) -> Any:
        """The model's own probabilities: a column for each of `classes`."""
        batch = as_batch(X)
        return batch.table_like_input(
            self._by_class(ManyReplayer(self).play_all(batch, "scores")).astype(float), self.classes
        )

    def predict_many(self, X: Any, **kwargs: Any) -> Any:
        """The decision on each row of an array, a sparse matrix or a data frame."""
        batch = as_batch(X)
        return self._answers(batch, ManyReplayer(self).play_all(batch, "chosen"))

    def _probabilities(self, scores: np.ndarray) -> np.ndarray:
        """For each code."""
        raise NotImplementedError

    def predict_proba_many(self, X: Any, **kwargs: Any) -> Any:
        """The probabilities of `predict_proba_one`: a column for each of `classes`."""
        batch = as_batch(X)
        scores = ManyReplayer(self).play_all(batch, "scores")
        shares = np.reshape(list(map(self._probabilities, scores)), scores.shape)
        return batch.table_like_input(self._by_class(shares), self.classes)

    def learn_many(self, X: Any, y: Any, w: Any = None, *, at: Any = None, **kwargs: Any) -> None:
        """Learn each row in turn, just as `learn_one` would. `at` is the time of each."""
        ManyReplayer(self).learn_rows(as_batch(X), y, w, at, "")

    def predict_learn_many(self, X: Any, y: Any, w: Any = None) -> Any:
        """As `learn_many`, and return the decision that each row was given before it was learned."""
        batch = as_batch(X)
        return self._answers(batch, ManyReplayer(self).learn_rows(batch, y, w, None, "chosen"))

    def adopt_labels(self, labels: Classes) -> None:
        """Take over the result of reading labels ahead of learning them."""
        self.labels = labels

    def _get_params(self) -> dict[str, Any]:
        return super()._get_params() | ({} if self._heads.learns else {"classifier": self.classifier})

    def export_state(self) -> dict[str, Any]:
        return {
            "classes": list(self.labels.places),
            "heads": list(self._codes),
            "model": self._heads.export(),
            "rule": self._chooser.export(),
        }

    def restore_state(self, learned: Mapping[str, Any]) -> None:
        names, self.labels = learned["heads"], Classes(self._exclusive).with_names(learned["classes"])
        if not len(names) == len(self.labels.places.keys() & names):
            raise ValueError("the saved state is damaged: its classes and their models do not match")
        self._heads.restore(names, learned["model"])
        self._chooser.restore(names, learned["rule"])
        self._codes = {name: code for code, name in enumerate(names)}
        self._reviews = [events for events in _REVIEW_AT if events > self._chooser.events]


def summed_confusion(model: ManyClassifier) -> ConfusionMatrix:
    return ConfusionMatrix.of(*model._chooser.counts.sum(axis=0))


def answer_in(model: ManyClassifier, served: Served) -> Any:
    """The `label` of a decision that was saved without it."""
    chosen = model._decision_in(served)[1]
    return model._answer(chosen, int(chosen.argmax()) if len(chosen) else 0)
