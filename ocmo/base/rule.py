from __future__ import annotations

import contextlib
import math
import numbers
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
import numpy.typing as npt

from ocmo.base.calls import offer
from ocmo.base.confusion import ConfusionMatrix, cell_of
from ocmo.base.labels import Labels
from ocmo.base.rows.batches import Dense
from ocmo.base.served import Replay, Served
from ocmo.base.state import Names, Stateful
from ocmo.common.checks import as_numbers, check_weight, check_weights


class Rule(Stateful):
    """A threshold that learns from scores and labels. A score above it is a positive decision.

    For one of your own, write `learn`, which moves `threshold`. Labels other than the usual pairs need
    a `metric` with a `pos_val`.

    Attributes
    ----------
    threshold
        The current threshold. Always finite.
    metric
        What the rule optimises, and so what is reported; None for F1.
    needs_probabilities
        Whether to refuse scores outside [0, 1].
    """

    shortcuts = dict.fromkeys(["serve", "settle", "replay"], ("decide", "update", "learn", "remember"))
    transient: ClassVar[Names] = ("labels", "_served")
    threshold: Any = 0.5
    metric: Any = None
    needs_probabilities = False
    # Whether learning may raise, so that a call on many events must be ready to undo.
    can_fail = True
    labels = Labels(None, "the metric's pos_val")
    _cells = (0.0, 0.0, 0.0, 0.0)
    _served: Served | None = None

    def learn(self, score: float, positive: bool, w: float, served: Served) -> None:
        """Move the threshold. The event has been checked, and `confusion` already counts it."""
        raise NotImplementedError(f"{type(self).__name__} must define learn(score, positive, w, served)")

    def remember(self, score: float) -> Any:
        """Plain data to keep with a decision. `learn` gets it back as `served.rule_memo`."""
        return None

    @property
    def confusion(self) -> ConfusionMatrix:
        """A copy of the confusion matrix of the decisions made on the events learned so far."""
        return ConfusionMatrix.of(*self._cells)

    def decide(self, score: float) -> bool:
        """Whether `score` is above the threshold. Changes nothing."""
        return bool(self.checked_score(score) > self.threshold)

    def update(self, score: float, y: Any, w: float = 1.0) -> None:
        """Learn from the label of an event. `score` is from before the model learned that event."""
        # A classifier has read the label already, and passes its side.
        labels, positive = (self.labels, bool(y)) if self._served else self.labels.read(y)
        score, w = self.checked_score(score), check_weight(w)
        if type(self).settle is not Rule.settle:
            self.settle(score, positive, w, None)
        elif w > 0:
            served = self._served or self._look(score)
            if self._served is None:
                self.count(served.alert, positive, w)
            offer(self.learn, score, positive, w=w, served=served)
            if not math.isfinite(self.threshold):
                raise ValueError(f"{type(self).__name__} moved its threshold to {self.threshold}")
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

    def serve(self, score: float, w: float = 1.0, at: float | None = None) -> Served:
        """A real decision on a checked score."""
        served = self._look(score)
        served.at = at
        return served

    def settle(self, score: float, positive: bool, w: float, served: Served | None) -> None:
        """Learn a checked event, and count the decision that was `served`, or else the one made now."""
        self._served = served or self._look(score)
        try:
            self.count(self._served.alert, positive, w)  # Here, since an override may skip our `update`.
            offer(self.update, score, positive, w=w)
        finally:
            self._served = None

    def replay(self, replay: Replay, start: int, stop: int) -> None:
        """Serve and settle a span of steps, whose scores are known and checked."""
        memos = replay.memo("rule")
        for step in replay.walk(start, stop):
            row = max(step, ~step)
            score, w = float(replay.scores[row]), float(replay.weights[row])
            if step >= 0:
                memos[row] = self.serve(score, w, None if replay.times is None else float(replay.times[row]))
                replay.alerts[row] = memos[row].alert
            else:
                self.settle(score, bool(replay.positives[row]), w, memos[row])

    def _look(self, score: float) -> Served:
        alert = bool(self.decide(score))
        return Served(alert, score, float(self.threshold), alert, None, self.remember(score))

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
