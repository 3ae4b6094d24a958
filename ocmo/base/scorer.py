from __future__ import annotations

import contextlib
import math
import numbers
from collections.abc import Collection, Hashable, Mapping
from typing import Any, ClassVar

import numpy as np
from river import base

from ocmo.base.calls import offer
from ocmo.base.labels import Labels
from ocmo.base.maturity import Maturity, Report
from ocmo.base.rows.batches import Batch
from ocmo.base.rows.frames import as_batch
from ocmo.base.served import Replay
from ocmo.base.state import Names, Stateful
from ocmo.base.steps import SERVE, TEACH_MODEL
from ocmo.common.checks import check_weights

# Some scores, and for each the weight of the negatives and of the positives that got it.
ScoreCounts = tuple[np.ndarray, np.ndarray]


class NoReasons(ValueError):
    """A model cannot explain its scores."""


class Scorer(Stateful, base.MiniBatchClassifier):
    """A model that gives each event a score: any finite number, higher for positives.

    For one of your own, write `score_one` and `learn_one`. Inside a `ThresholdClassifier` its labels are
    False and True. By itself it is a river classifier that cuts at 0.5.

    Attributes
    ----------
    bounded
        Every score is in [0, 1], and `teach` returns the one from before or changes nothing.
    vectorised
        `score_rows` and `replay` are quicker than a loop over events.
    learns
        If not, events need not be kept for their labels.
    reads_times
        It uses datetimes, so files keep their columns of dates for it.
    hears_reports
        It uses the three calls for reports, and then takes such a stream one event at a time. Any model is
        also taught each event once, as soon as most reports of its age have come.
    """

    shortcuts = dict.fromkeys(
        [
            "bounded",
            "vectorised",
            "learns",
            "surely_takes",
            "checked_score",
            "serve",
            "teach",
            "score_rows",
            "serve_rows",
            "contributions",
            "replay",
            "settle_down",
        ],
        ("score_one", "learn_one"),
    )
    transient: ClassVar[Names] = ("labels",)
    labels = Labels()
    bounded = vectorised = reads_times = False
    learns = True
    hears_reports = False

    def score_one(self, x: dict[Any, Any], **kwargs: Any) -> float:
        """The score of the positive class. Changes nothing."""
        raise NotImplementedError(f"{type(self).__name__} must define score_one(x)")

    def learn_one(self, x: dict[Any, Any], y: Any, w: float = 1.0, **kwargs: Any) -> None:
        """Learn one event of weight `w`."""

    def predict_one(self, x: dict[Any, Any], **kwargs: Any) -> Any:
        """The positive label if the score is above 0.5, else the negative one."""
        return self.labels.pair[self.checked_score(x, kwargs) > 0.5]

    def predict_proba_one(self, x: dict[Any, Any], **kwargs: Any) -> dict[Any, float]:
        """The probability of each of the two labels."""
        return probability_of_each(self.labels, self.checked_score(x, kwargs))

    def score_many(self, X: Any) -> Any:
        """The score of each row of an array, a sparse matrix or a data frame."""
        batch = as_batch(X)
        return batch.like_input(self.score_rows(batch), "score")

    def predict_many(self, X: Any) -> Any:
        """The label of each row."""
        batch = as_batch(X)
        return batch.like_input(self.labels.answers(self.score_rows(batch) > 0.5), "prediction")

    def predict_proba_many(self, X: Any) -> Any:
        """Two columns: the probability of the negative label, then of the positive one."""
        batch = as_batch(X)
        scores = require_probabilities(self.score_rows(batch))
        return batch.table_like_input(np.column_stack([1 - scores, scores]), self.labels.pair)

    def learn_many(self, X: Any, y: Any, w: Any = None) -> None:
        """Learn each row in turn."""
        batch = as_batch(X)
        labels, positives = self.labels.read_many(y, len(batch))
        replay = Replay(batch, positives, check_weights(w, len(batch)))
        self.expect(labels, None)
        with contextlib.nullcontext() if self.bounded and self.vectorised else self.undone_on_error():
            self.replay(replay)
        self.labels = labels

    def expect(self, labels: Labels, categories: Collection[Hashable] | None) -> None:
        """Hear from a wrapper what the user's labels are, and which features are meant as categories."""

    def contributions(self, x: Any, memo: Any) -> tuple[float, dict[Hashable, float]]:
        """A typical event's log odds, and what each feature adds. `memo` is None or from `serve`."""
        raise NoReasons(f"{self} cannot give reasons: Logistic, Network, Boosted and a Fitted booster can")

    def history_figures(self, x: Any, memo: Any) -> dict[str, float]:
        """The values of those `contributions` that come from history, as counts, days or multiples."""
        return {}

    def knows(self, key: Hashable) -> bool | None:
        """Whether a number has been learned under this name, or None if there is no telling."""
        return None

    def unknown_share(self, x: Any) -> float | None:
        """The share of an event's features that have never been learned, or None if there is no telling."""
        return None

    def surely_takes(self, x: Any) -> bool:
        """A test, far quicker than scoring, that `x` would get a probability. False leaves that open."""
        return False

    def checked_score(self, x: Any, kwargs: Mapping[str, Any]) -> float:
        """`score_one` with the arguments that it takes, as a finite float."""
        score = offer(self.score_one, x, **kwargs) if kwargs else self.score_one(x)
        if not ((type(score) is float or isinstance(score, numbers.Real)) and math.isfinite(score)):
            raise ValueError(f"a score must be a finite number, and {self} gave {score}")
        return float(score)

    def serve(self, x: Any, at: float | None, kwargs: Mapping[str, Any]) -> tuple[float, Any]:
        """The score for a real decision, and plain data that `teach` gets back as `memo`."""
        return self.checked_score(x, kwargs), None

    def teach(self, x: Any, positive: bool, w: float, memo: Any, kwargs: Mapping[str, Any]) -> Any:
        """Learn an event whose label and weight have been checked."""
        if w > 0:
            offer(self.learn_one, x, self.labels.standing_for(positive), w=w, **kwargs)

    def await_report(self, x: Any, memo: Any, since: float, w: float) -> None:
        """An event that was just served will be reported if it is positive. A `memo` may be added to."""

    def hear_report(self, x: Any, memo: Any, report: Report) -> None:
        """A report has come, or has been taken back. A frozen model hears this too, and no other."""

    def follow_maturity(self, maturity: Maturity) -> None:
        """Every few events, from the first on: how far silence can be trusted by now."""

    def forget(self, feature: Hashable, value: Any) -> None:
        """Erase what is kept of one value of a feature, which is a string or a number and may be unknown."""

    def score_rows(self, batch: Batch) -> np.ndarray:
        """`score_one` of each row."""
        return np.array([self.checked_score(x, {}) for x in batch.events()], dtype=np.float64)

    def serve_rows(self, batch: Batch, times: np.ndarray | None) -> np.ndarray:
        """The score of each row as a real decision, for a model that counts events and learns no more."""
        return self.score_rows(batch)

    def replay(self, replay: Replay) -> None:
        """Serve and teach the rows in the order of the steps, and fill in their scores."""
        events = list(replay.rows.events())
        memos = replay.memo("model")
        for row, actions, label, weight, _ in replay.steps:
            if actions & SERVE:
                replay.scores[row], memos[row] = self.serve(events[row], replay.time_of(row), {})
            if actions & TEACH_MODEL:
                self.teach(events[row], label, weight, memos[row], {})

    def settle_down(self) -> ScoreCounts | None:
        """Switch for good to the weights that have done best in the long run. None if there are no such.

        Returns some scores of those weights, and how much of each class got each: none while it is too young.
        """
        return None

    def warm_up(self, *, arrays: bool = True) -> None:
        """Load the kernels for events, and with `arrays` for many rows too. Nothing is learned."""

    def export_state(self) -> dict[str, Any]:
        return {"labels": self.labels.export()}

    def restore_state(self, learned: Mapping[str, Any]) -> None:
        self.labels = self.labels.restored(learned["labels"])


def probability_of_each(labels: Labels, score: float) -> dict[Any, float]:
    if not 0.0 <= score <= 1.0:
        require_probabilities(np.array([score]))
    negative, positive = labels.pair
    return {negative: 1.0 - score, positive: score}


def require_probabilities(scores: np.ndarray) -> np.ndarray:
    outside = (scores < 0) | (scores > 1)
    if outside.any():
        raise ValueError(
            f"the score {scores[outside][0]} is no probability: wrap the model in cpe.Calibrated"
        )
    return scores
