from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Collection, Hashable, Iterator, Mapping
from typing import Any, ClassVar

import numpy as np
from river import base

from ocmo.base.foreign import MODEL, as_scorer
from ocmo.base.labels import Labels
from ocmo.base.links import logit, sigmoid
from ocmo.base.maturity import Maturity, Report
from ocmo.base.rows.batches import Batch
from ocmo.base.scorer import ScoreCounts, Scorer
from ocmo.base.served import Replay
from ocmo.base.standalone import Standalone
from ocmo.base.state import Names
from ocmo.common.checks import Setting

# In log odds. Reasons that cancel out this well cannot be stretched to another total.
_NO_DISTANCE = 1e-9


class ScorerWrapper(Standalone):
    """A model around another, to which it forwards every call and every hook.

    For one of your own, write `convert`. Arrays, late labels, reasons and `steady()` then keep working.

    Parameters
    ----------
    model
        One of `ocmo.cpe`, or a river classifier, pipeline or anomaly detector.
    pos_label
        The positive label. By default the model's.

    Examples
    --------
    >>> from ocmo import base, cpe
    >>> class Squared(base.ScorerWrapper):
    ...     def convert(self, scores):
    ...         return scores**2
    >>> Squared(cpe.Precomputed("p")).score_one({"p": 0.5})
    0.25
    """

    shortcuts = Scorer.shortcuts | {"bounded": ("score_one", "learn_one", "convert")}
    transient: ClassVar[Names] = ("_inner",)
    model = Setting(MODEL, mutable=False)

    def __init__(self, model: base.Estimator, *, pos_label: Any = None) -> None:
        self.model = model
        super().__init__(getattr(model, "pos_label", None) if pos_label is None else pos_label)
        self._inner = as_scorer(model)

    def convert(self, scores: Any) -> Any:
        """This model's score for one of the inner model's, or for an array of them. It keeps their order."""
        return scores

    @property
    def bounded(self) -> bool:  # type: ignore[override]
        return self._inner.bounded

    @property
    def vectorised(self) -> bool:  # type: ignore[override]
        return self._inner.vectorised

    @property
    def learns(self) -> bool:  # type: ignore[override]
        return self._inner.learns

    @property
    def reads_times(self) -> bool:  # type: ignore[override]
        return self._inner.reads_times

    @property
    def hears_reports(self) -> bool:  # type: ignore[override]
        return self._inner.hears_reports

    def expect(self, labels: Labels, categories: Collection[Hashable] | None) -> None:
        self._inner.expect(labels, categories)

    def knows(self, key: Hashable) -> bool | None:
        return self._inner.knows(key)

    def unknown_share(self, x: Any) -> float | None:
        return self._inner.unknown_share(x)

    def warm_up(self, *, arrays: bool = True) -> None:
        self._inner.warm_up(arrays=arrays)

    def score_one(self, x: dict[Any, Any], **kwargs: Any) -> float:
        return self._score(x, kwargs)

    def _score(self, x: Any, kwargs: Mapping[str, Any]) -> float:
        """Also goes by the name `checked_score`, until a subclass overrides `score_one`."""
        return self.convert(self._inner.checked_score(x, kwargs))

    checked_score = _score

    def serve(self, x: Any, at: float | None, kwargs: Mapping[str, Any]) -> tuple[float, Any]:
        score, memo = self._inner.serve(x, at, kwargs)
        return self.convert(score), memo

    def _teach(self, x: Any, positive: bool, w: float, memo: Any, kwargs: Mapping[str, Any]) -> Any:
        return self._inner.teach(x, positive, w, memo, kwargs)

    teach = _teach

    def await_report(self, x: Any, memo: Any, since: float, w: float) -> None:
        self._inner.await_report(x, self._inner_memo(memo), since, w)

    def hear_report(self, x: Any, memo: Any, report: Report) -> None:
        self._inner.hear_report(x, self._inner_memo(memo), report)

    def follow_maturity(self, maturity: Maturity) -> None:
        self._inner.follow_maturity(maturity)

    def forget(self, feature: Hashable, value: Any) -> None:
        self._inner.forget(feature, value)

    def _inner_memo(self, memo: Any) -> Any:
        """The inner model's part of what `serve` gave."""
        return memo

    def score_rows(self, batch: Batch) -> np.ndarray:
        return self.convert(self._inner.score_rows(batch))

    def serve_rows(self, batch: Batch, times: np.ndarray | None) -> np.ndarray:
        return self.convert(self._inner.serve_rows(batch, times))

    def replay(self, replay: Replay) -> None:
        if self.vectorised:
            replay.scores[:] = self.convert(self._replay_inner(replay))
        else:
            super().replay(replay)

    def _replay_inner(self, replay: Replay) -> np.ndarray:
        """The inner model's scores, which are kept with the rows until their labels come."""
        scores = replay.memo(f"inner scores of {id(self)}", np.float64)
        self._inner.replay(dataclasses.replace(replay, scores=scores))
        return scores

    def contributions(self, x: Any, memo: Any) -> tuple[float, dict[Hashable, float]]:
        """The inner model's, stretched so that they add up to the log odds of the converted score."""
        baseline, parts = self._inner.contributions(x, self._inner_memo(memo))
        distance = sum(parts.values())
        inner = np.array([sigmoid(baseline), sigmoid(baseline + distance)])
        outer = self.convert(inner)
        if np.array_equal(inner, outer):
            return baseline, parts
        # Scores that are no probabilities have no log odds, and the reasons add up to the score itself.
        start, end = map(logit, outer) if ((outer >= 0) & (outer <= 1)).all() else outer.tolist()
        stretch = (end - start) / distance if abs(distance) > _NO_DISTANCE else 1.0
        return start, {name: stretch * size for name, size in parts.items()}

    def history_figures(self, x: Any, memo: Any) -> dict[str, float]:
        return self._inner.history_figures(x, self._inner_memo(memo))

    def settle_down(self) -> ScoreCounts | None:
        found = self._inner.settle_down()
        return None if found is None else (self.convert(found[0]), found[1])

    @contextlib.contextmanager
    def undone_on_error(self) -> Iterator[None]:
        with self._inner.undone_on_error(), super().undone_on_error():
            yield
