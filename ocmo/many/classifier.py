"""What `MultiClassClassifier` and `MultiLabelClassifier` share: all but the form of their answers."""

from __future__ import annotations

import contextlib
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
from river import base

from ocmo.base import ConfusionMatrix, Metric, Rule, Scorer, Served
from ocmo.base.classes import Classes, Codebook, Truth, names_in
from ocmo.base.foreign import as_scorer
from ocmo.base.rows.batches import Batch
from ocmo.base.rows.frames import as_batch
from ocmo.base.scorer import require_probabilities
from ocmo.base.served import Replay
from ocmo.base.stage import Stage
from ocmo.common import checks
from ocmo.common.checks import Allowed, Setting
from ocmo.cpe import Logistic
from ocmo.cpe.heads.base import put_scores
from ocmo.cpe.heads.choice import heads_for
from ocmo.cpe.heads.frozen import FrozenHeads
from ocmo.cpe.staged import Staged
from ocmo.engine import Engine, Replayer
from ocmo.features import Reader
from ocmo.features.class_history import ClassHistory, restored_history
from ocmo.many.choices import Choices, in_order
from ocmo.metrics.names import METRIC, MetricLike, as_objective, name_of
from ocmo.metrics.objective import Objective
from ocmo.thresholds.chooser import CHOSEN, Chooser, method_of

_MODEL: Allowed[base.Estimator] = Allowed(
    "one of ocmo.cpe, a river classifier, or a pipeline that ends in one",
    lambda model: isinstance(model, base.Classifier | base.MultiLabelClassifier),
)
_RULE: Allowed[Rule] = Allowed(
    "thresholds.OMMA, thresholds.Fixed, or thresholds.Adaptive with no options",
    lambda rule: method_of(rule) is not None,
)
_DEFAULT_METRICS = "f1", "macro_f1"  # Of a rule, and of the classifier.


class ManyClassifier(Engine):
    """`Heads` and a `Chooser`, which know the classes by the codes of one `Codebook`."""

    state_version = 2
    transient = ("_codebook", "_dividers", "_histories", "_heads", "_chooser", "_objective")
    rows_at_once = 4096  # Each has a score for every class.
    _exclusive: ClassVar[bool]
    labels: Classes
    classifier = Setting(_MODEL, mutable=False)
    metric: Setting[Metric] = Setting(METRIC)
    rule = Setting(checks.optional(_RULE))
    proba = Setting(checks.choice("aligned", "raw"))

    def __init__(
        self,
        classifier: base.Estimator | None,
        metric: MetricLike | None,
        rule: Rule | None,
        proba: str,
        features: Reader | None,
    ) -> None:
        self.classifier = Logistic() if classifier is None else classifier
        metric = as_objective("macro_f1" if metric is None else metric)
        if rule is not None and method_of(rule) and name_of(rule.metric) not in _DEFAULT_METRICS:
            if name_of(metric) not in ("macro_f1", name_of(rule.metric)):
                raise ValueError(f"{type(self).__name__}: the metric and the rule's metric disagree")
            metric = rule.metric
            rule = rule.clone({"metric": "f1"})
        self.metric = metric
        self.rule = rule
        self.proba = proba
        self.features = features
        self.labels = Classes(self._exclusive)
        self._codebook = Codebook(self._exclusive)
        self._dividers, self._heads = heads_for(self.classifier, self._codebook)
        self._histories: list[Stage] = [ClassHistory(divider) for divider in self._dividers]
        self._chooser = Chooser(self._codebook)
        self.configure()

    @property
    def _k(self) -> int:
        """How many are chosen for an event; 0 for any number."""
        return 1

    def configure(self) -> None:
        if self.rule and name_of(self.rule.metric) not in (*_DEFAULT_METRICS, name_of(self.metric)):
            raise ValueError(f"{type(self).__name__}: the metric and the rule's metric disagree")
        self._objective = Objective.of(self.metric, self._exclusive)
        method = method_of(self.rule)
        assert method is not None  # The setting has refused any other rule.
        self._chooser.aim(self._objective, method, self._k)
        self._codebook.fewest = self._k
        scorer: Scorer = self._heads
        for history in reversed(self._histories):
            scorer = Staged(scorer, history)
        self._join(FrozenHeads(scorer) if self.frozen else scorer, self._chooser)

    @property
    def frozen(self) -> bool:
        """Whether this is a copy from `steady()`, which counts labels and learns nothing from them."""
        return self._chooser.is_steady

    def _freeze_with(self, rule: Any) -> None:
        self._chooser = rule
        self.configure()

    def _forget(self, feature: Hashable, value: Any) -> None:
        super()._forget(feature, value)
        as_scorer(self.classifier).forget(feature, value)  # It is saved too, and may have come trained.

    # What it has counted.

    @property
    def classes(self) -> list[Any]:
        """The classes or labels so far, in the order of columns: integers rise, others as they came."""
        names = list(self.labels.places)
        return sorted(names) if all(isinstance(name, int) for name in names) else names

    def _counts(self) -> np.ndarray:
        """For each of `classes`. One that no event has had was rightly left out of them all."""
        counts = np.append(self._chooser.counts, [[0, 0, 0, self._chooser.total]], axis=0)
        codes = [self._codebook.codes.get(name, -1) for name in self.classes]
        return counts[[code if code < self._chooser.n_classes else -1 for code in codes]]

    @property
    def confusion(self) -> dict[Any, ConfusionMatrix]:
        """For each class against the rest, the decisions on the events learned."""
        return {
            name: ConfusionMatrix.of(*cells) for name, cells in zip(self.classes, self._counts(), strict=True)
        }

    def stats(self) -> dict[str, Any]:
        """Current figures as plain data. `precision` and `recall` are of all classes together."""
        total = self._chooser.total
        cells = self._chooser.confusion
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

    # One event.

    def score_one(self, x: dict[Any, Any], **kwargs: Any) -> dict[Any, float]:
        """The model's own probability of each class that it has learned."""
        return self._by_name(self.active_scorer.checked_score(self.read(x), kwargs))

    def _by_name(self, by_code: Any) -> dict[Any, float]:
        return dict(zip(self._codebook.names, by_code.tolist(), strict=False))

    def _scores_for(self, x: Any, kwargs: Mapping[str, Any]) -> Any:
        return self.active_scorer.checked_score(x, kwargs) if self._is_plain else self._score(x, kwargs)

    def _score_from(self, given: Any) -> np.ndarray:
        if not isinstance(given, Mapping):
            raise TypeError(
                f"score_one must give a dict from each class to its probability, got {given!r:.100}"
            )
        return require_probabilities(
            np.array([given.get(name, 0.0) for name in self._heads.names], np.float32)
        )

    def _amend(self, served: Served, answer: Any) -> None:
        self._chooser.amend(served, answer)

    def answer_to(self, served: Served) -> Any:
        return self.answer_for(self._chooser.chosen_in(served)) if served.label is None else served.label

    def _probabilities(self, scores: np.ndarray) -> np.ndarray:
        """For each code."""
        raise NotImplementedError

    # Many rows.

    def _parts_of(self, batch: Batch) -> Iterator[tuple[slice, Batch]]:
        """At least one, and none so long that its scores would fill the memory."""
        for start in range(0, max(len(batch), 1), self.rows_at_once):
            stop = min(start + self.rows_at_once, len(batch))
            yield slice(start, stop), batch.rows(start, stop)

    def _scores_of(self, batch: Batch) -> np.ndarray:
        """By row and code."""
        replayer = Replayer(self)
        if replayer.is_vectorised(batch):
            return self.active_scorer.score_rows(replayer.features_of(batch))
        scores = [self._score(x, {}) for x in batch.events()]
        return np.array(scores, np.float32).reshape(len(batch), self._heads.n_heads)

    def _by_class(self, batch: Batch, by_code: np.ndarray) -> Any:
        table = in_order(by_code, self._heads.names, self.classes).astype(float)
        return batch.table_like_input(table, self.classes)

    def score_many(self, X: Any, **kwargs: Any) -> Any:
        """The model's own probabilities: a column for each of `classes`."""
        batch = as_batch(X)
        return self._by_class(
            batch, np.concatenate([self._scores_of(part) for _, part in self._parts_of(batch)])
        )

    def predict_proba_many(self, X: Any, **kwargs: Any) -> Any:
        """The probabilities of `predict_proba_one`: a column for each of `classes`."""
        batch = as_batch(X)
        shares = [
            self._probabilities(scores)
            for _, part in self._parts_of(batch)
            for scores in self._scores_of(part)
        ]
        return self._by_class(batch, np.reshape(shares, (len(batch), self._heads.n_heads)))

    def predict_many(self, X: Any, **kwargs: Any) -> Any:
        """The decision on each row of an array, a sparse matrix or a data frame."""
        batch = as_batch(X)
        return self._answers(batch, [self._choices_for(part) for _, part in self._parts_of(batch)])

    def _choices_for(self, batch: Batch) -> Choices:
        if not self.takes_arrays:
            answers = [names_in(self.predict_one(x), self._exclusive) for x in batch.events()]
            return Choices.of(answers, self._heads.names)
        chosen, _ = self._chooser.choose_rows(self._scores_of(batch))
        return Choices(self._heads.names, chosen)

    def serve_rows(self, batch: Batch, times: np.ndarray | None) -> tuple[list[float], list[Any], list[Any]]:
        replayer = Replayer(self)
        bands = [None] * len(batch)
        if not replayer.is_vectorised(batch):
            moments = [None] * len(batch) if times is None else times.tolist()
            served = list(map(self.serve_one, batch.events(), moments))
            return [one.score for one in served], [list(self._named_by(one)) for one in served], bands
        probabilities: list[float] = []
        decisions: list[Any] = []
        for span, part in self._parts_of(batch):
            scores = self.active_scorer.serve_rows(
                replayer.features_of(part), None if times is None else times[span]
            )
            chosen, best = self._chooser.choose_rows(scores)
            probabilities += best.tolist()
            decisions += Choices(self._heads.names, chosen).by_row()
        return probabilities, decisions, bands

    def _named_by(self, served: Served) -> Truth:
        """An overridden `serve_one` may have changed the label alone."""
        if served.label is None:
            return self._chooser.chosen_in(served)
        return names_in(served.label, self._exclusive)

    def note_decision(self, replay: Replay, row: int, served: Served) -> None:
        super().note_decision(replay, row, served)
        scores = self._chooser.score_in(served).scores
        if scores is not None:
            put_scores(replay, slice(row, row + 1), scores[None])

    def choices_in(self, replay: Replay, first: int = 0) -> Choices:
        """The decisions of a replay, from this row on. Loose events have left theirs whole."""
        names = list(self._codebook.names)
        if Replayer(self).is_vectorised(replay.rows):
            return Choices(names, replay.memo(CHOSEN, bool, len(names))[first:])
        return Choices.of(list(map(self._named_by, replay.memo("rule")[first:])), names)

    def scores_in(self, replay: Replay, first: int = 0) -> np.ndarray:
        """Likewise the scores, with a column for each of the first names of `choices_in`."""
        return replay.memo("scores", np.float32, len(self._codebook.names))[first:]

    def _decisions_in(self, replay: Replay) -> Any:
        return self.choices_in(replay)

    def _answers(self, batch: Batch, decisions: Sequence[Any]) -> Any:
        return self._table_of(batch, Choices.joined(decisions))

    def _table_of(self, batch: Batch, choices: Choices) -> Any:
        """In the user's labels, and the caller's kind of container."""
        raise NotImplementedError

    # Copying and saving.

    @contextlib.contextmanager
    def undone_on_error(self) -> Iterator[None]:
        """The model and the rule hold all but the labels, which spares a second copy of them."""
        labels = self.labels
        try:
            with self._chooser.undone_on_error(), self.active_scorer.undone_on_error():
                yield
        except BaseException:
            self.adopt_labels(labels)
            raise

    def _get_params(self) -> dict[str, Any]:
        return super()._get_params() | ({} if self._heads.learns else {"classifier": self.classifier})

    def export_state(self) -> dict[str, Any]:
        return {
            "classes": list(self.labels.places),
            "codes": list(self._codebook.names),
            "histories": [history.export() for history in self._histories],
            "model": self._heads.export_state(),
            "rule": self._chooser.export_state(),
        }

    def restore_state(self, learned: Mapping[str, Any]) -> None:
        names = learned["codes"]
        labels = Classes(self._exclusive).with_names(learned["classes"])
        if len(names) != len(labels.places.keys() & names) or len(learned["histories"]) != len(
            self._dividers
        ):
            raise ValueError("the saved state is damaged: its classes and their models do not match")
        self.labels = labels
        self._codebook.restore(names)
        self._histories = list(map(restored_history, self._dividers, learned["histories"]))
        self._heads.restore_state(learned["model"])
        self._chooser.restore_state(learned["rule"])
        if self._chooser.n_classes < self._heads.n_heads:
            raise ValueError("the saved state is damaged: its classes and their counts do not match")
        self.configure()

    @staticmethod
    def upgrade_state(state: dict[str, Any], version: int) -> None:
        """Version 2 can be steady, and counts each class in its history. An older history stays as it was."""
        learned = state["learned"]
        names = learned["codes"] = learned.pop("heads")
        model = learned["model"]
        learned["histories"] = []
        while "history" in model:
            # A history that has heard of no class is as good a start for the one kind as for the other.
            kind = {"first_class": names[0]} if names else ClassHistory().export()
            learned["histories"].append(kind | {"history": model["history"]})
            model = model["model"]
        learned["model"] = {**model, "n_heads": len(names)}
        learned["rule"] = {**learned["rule"], "is_steady": 0.0, "steady_unit": 0.0, "steady_classes": 0.0}
