from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
from river import base

from ocmo.base import ScorerWrapper
from ocmo.common.checks import as_numbers
from ocmo.cpe._learner import Learner

_MOST_KNOTS = 2049
# Past the known scores the map goes on with the slope of this share of its knots.
_TAIL = 0.02
_LARGEST = 1e300


def _knots(name: str, scores: Any) -> list[float]:
    ranked = np.sort(as_numbers(name, scores).astype(np.float64))
    if not (len(ranked) > 1 and np.isfinite(ranked).all() and ranked[0] < ranked[-1]):
        raise ValueError(f"Rescaled: {name} must be finite, and not all the same")
    # Denser at the top, where thresholds are.
    shares = np.sin(np.linspace(0, np.pi / 2, _MOST_KNOTS))
    return (ranked if len(ranked) <= _MOST_KNOTS else np.quantile(ranked, shares)).tolist()


class Rescaled(ScorerWrapper, Learner):
    """A model's scores on another model's scale: each becomes the other's score of the same rank.

    `ThresholdClassifier.swap` uses it, so that all that a rule has learned stays true.

    Parameters
    ----------
    model
        One of `ocmo.cpe`, or a river model.
    scores, old_scores
        Its scores and the other's, of the same events. Past their range it goes on in a straight line,
        but stays within [0, 1] if the other's do.
    pos_label
        The positive label. False/True, 0/1, -1/+1 and no/yes need none.

    Examples
    --------
    >>> from ocmo import cpe
    >>> cpe.Rescaled(cpe.Precomputed("p"), [0, 1000], [0, 1]).score_one({"p": 250})
    0.25
    """

    transient = ("_knots", "_values", "_slopes", "_limits")

    def __init__(self, model: base.Estimator, scores: Any, old_scores: Any, *, pos_label: Any = None) -> None:
        super().__init__(model, pos_label=pos_label)
        if len(scores) != len(old_scores):
            raise ValueError(f"Rescaled: there are {len(scores):,} scores and {len(old_scores):,} old ones")
        self.scores = _knots("scores", scores)
        self.old_scores = _knots("old_scores", old_scores)
        knots, groups, sizes = np.unique(self.scores, return_inverse=True, return_counts=True)
        values = np.bincount(groups, self.old_scores) / sizes
        reach = max(int(_TAIL * len(knots)), 1)
        self._knots = knots
        self._values = values
        self._slopes = (
            (values[reach] - values[0]) / (knots[reach] - knots[0]),
            (values[-1] - values[-1 - reach]) / (knots[-1] - knots[-1 - reach]),
        )
        self._limits = (0.0, 1.0) if values[0] >= 0 and values[-1] <= 1 else (-_LARGEST, _LARGEST)

    def describe(self) -> str:
        return f"Rescaled({self.model})"

    def convert(self, scores: Any) -> Any:
        below = np.minimum(scores - self._knots[0], 0.0)
        above = np.maximum(scores - self._knots[-1], 0.0)
        converted = np.interp(scores, self._knots, self._values)
        converted = converted + self._slopes[0] * below + self._slopes[1] * above
        converted = np.minimum(np.maximum(converted, self._limits[0]), self._limits[1])
        return converted if np.ndim(scores) else float(converted)

    @classmethod
    def _unit_test_params(cls) -> Iterator[dict[str, Any]]:
        from ocmo.cpe.logistic import Logistic

        yield {"model": Logistic(), "scores": [0.0, 1.0], "old_scores": [0.1, 0.9]}
