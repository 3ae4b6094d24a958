from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Collection, Hashable, Iterator, Mapping
from typing import Any

import numpy as np
from river import base

from ocmo.base.labels import Labels
from ocmo.base.rows.batches import Batch
from ocmo.base.served import Replay
from ocmo.common.checks import Setting, as_numbers
from ocmo.cpe._learner import Learner
from ocmo.cpe.foreign import MODEL, as_scorer

_MOST_KNOTS = 2049


def _knots(name: str, scores: Any) -> list[float]:
    ranked = np.sort(as_numbers(name, scores).astype(np.float64))
    if not (len(ranked) > 1 and np.isfinite(ranked).all() and ranked[0] < ranked[-1]):
        raise ValueError(f"Rescaled: {name} must be finite, and not all the same")
    # Denser at the top, where thresholds are.
    shares = np.sin(np.linspace(0, np.pi / 2, _MOST_KNOTS))
    return (ranked if len(ranked) <= _MOST_KNOTS else np.quantile(ranked, shares)).tolist()


class Rescaled(Learner):
    """A model's scores on another model's scale: each becomes the other's score of the same rank.

    `ThresholdClassifier.swap` uses it, so that all that a rule has learned stays true.

    Parameters
    ----------
    model
        One of `ocmo.cpe`, or a river model.
    scores, old_scores
        Its scores and the other's, of the same events. Past their range it gives the nearest.
    pos_label
        The positive label. False/True, 0/1, -1/+1 and no/yes need none.

    Examples
    --------
    >>> from ocmo import cpe
    >>> cpe.Rescaled(cpe.Precomputed("p"), [0, 1000], [0, 1]).score_one({"p": 250})
    0.25
    """

    transient = ("_inner", "_map")
    model = Setting(MODEL, mutable=False)

    def __init__(self, model: base.Estimator, scores: Any, old_scores: Any, *, pos_label: Any = None) -> None:
        super().__init__(getattr(model, "pos_label", None) if pos_label is None else pos_label)
        if len(scores) != len(old_scores):
            raise ValueError(f"Rescaled: there are {len(scores):,} scores and {len(old_scores):,} old ones")
        self.model, self.scores, self.old_scores = (
            model,
            _knots("scores", scores),
            _knots("old_scores", old_scores),
        )
        distinct, groups, sizes = np.unique(self.scores, return_inverse=True, return_counts=True)
        self._inner, self._map = as_scorer(model), (distinct, np.bincount(groups, self.old_scores) / sizes)

    vectorised = property(lambda self: self._inner.vectorised)
    learns = property(lambda self: self._inner.learns)
    reads_times = property(lambda self: self._inner.reads_times)

    def describe(self) -> str:
        return f"Rescaled({self.model})"

    def expect(self, labels: Labels, categories: Collection[Hashable] | None) -> None:
        self._inner.expect(labels, categories)

    def score_one(self, x: dict[Any, Any], **kwargs: Any) -> float:
        return float(np.interp(self._inner.checked_score(x, kwargs), *self._map))

    def serve(self, x: Any, at: float | None, kwargs: Mapping[str, Any]) -> tuple[float, Any]:
        score, memo = self._inner.serve(x, at, kwargs)
        return float(np.interp(score, *self._map)), memo

    def _teach(self, x: Any, positive: bool, w: float, memo: Any, kwargs: Mapping[str, Any]) -> None:
        self._inner.teach(x, positive, w, memo, kwargs)

    teach = _teach

    def score_rows(self, batch: Batch) -> np.ndarray:
        return np.interp(self._inner.score_rows(batch), *self._map)

    def serve_rows(self, batch: Batch, times: np.ndarray | None) -> np.ndarray:
        return np.interp(self._inner.serve_rows(batch, times), *self._map)

    def replay(self, replay: Replay) -> None:
        if not self.vectorised:
            return super().replay(replay)
        raw = replay.memo(f"raw score {id(self)}", np.float64)
        self._inner.replay(dataclasses.replace(replay, scores=raw))
        replay.scores[:] = np.interp(raw, *self._map)

    @contextlib.contextmanager
    def undone_on_error(self) -> Iterator[None]:
        with self._inner.undone_on_error(), super().undone_on_error():
            yield

    @classmethod
    def _unit_test_params(cls) -> Iterator[dict[str, Any]]:
        from ocmo.cpe.logistic import Logistic

        yield {"model": Logistic(), "scores": [0.0, 1.0], "old_scores": [0.1, 0.9]}
