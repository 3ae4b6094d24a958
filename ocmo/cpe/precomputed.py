from __future__ import annotations

import math
import numbers
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ocmo.base.rows.batches import Batch
from ocmo.base.rows.values import as_mapping
from ocmo.base.served import Replay
from ocmo.common.checks import HASHABLE, Setting, as_numbers
from ocmo.cpe._learner import Learner


class Precomputed(Learner):
    """Reads the score from the event, for a model that runs elsewhere. It learns nothing.

    Parameters
    ----------
    feature
        The key or column that holds the score: any finite number, higher for positives.
    pos_label
        The positive label. False/True, 0/1, -1/+1 and no/yes need none.

    Examples
    --------
    >>> from ocmo import cpe
    >>> cpe.Precomputed("risk").score_one({"risk": 0.8, "amount": 12})
    0.8
    """

    vectorised = True
    learns = False
    feature = Setting(HASHABLE)

    def __init__(self, feature: Hashable, *, pos_label: Any = None) -> None:
        super().__init__(pos_label)
        self.feature = feature

    def _refusal(self, score: Any, where: str = "") -> ValueError:
        return ValueError(
            f"the score in feature {self.feature!r} must be a finite number, got {score!r}{where}"
        )

    def score_one(self, x: Any, **kwargs: Any) -> float:
        return Precomputed.checked_score(self, x, kwargs)

    def checked_score(self, x: Any, kwargs: Mapping[str, Any]) -> float:
        score = as_mapping(x).get(self.feature)
        if not ((type(score) is float or isinstance(score, numbers.Real)) and math.isfinite(score)):
            raise self._refusal(score)
        return float(score)

    def class_scores(self, x: Any, classes: Sequence[Any]) -> list[float]:
        """For a classifier of many classes: the probability of each is in the feature `"feature.class"`."""
        return [Precomputed(f"{self.feature}.{name}").score_one(x) for name in classes]

    def teach(self, x: Any, positive: bool, w: float, memo: Any, kwargs: Mapping[str, Any]) -> None:
        return

    def score_rows(self, batch: Batch) -> np.ndarray:
        try:
            column = batch.column(self.feature)
        except KeyError:
            raise ValueError(f"X has no column {self.feature!r} to read scores from") from None
        scores = as_numbers(f"the scores in feature {self.feature!r}", column).astype(np.float64)
        if not (finite := np.isfinite(scores)).all():
            row = int(finite.argmin())
            raise self._refusal(float(scores[row]), f" in row {row}")
        return scores

    def replay(self, replay: Replay) -> None:
        replay.scores[replay.given] = self.score_rows(replay.rows)

    @classmethod
    def _unit_test_params(cls) -> Iterator[dict[str, Any]]:
        yield {"feature": "https"}

    def _unit_test_skips(self) -> set[str]:
        # These drop features at random, and an event without its score is an error.
        return {
            "check_disappearing_features",
            "check_radically_disappearing_features",
            "check_learn_many_matches_learn_one",
        }
