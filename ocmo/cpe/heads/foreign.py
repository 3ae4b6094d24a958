"""Heads in Python: a model that knows many classes by itself, or else a copy of a binary one for each."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from river import base

from ocmo.base import Scorer
from ocmo.base.foreign import Foreign, as_scorer, refuse_infinity
from ocmo.base.labels import Labels
from ocmo.base.scorer import require_probabilities
from ocmo.cpe.calibrated import Calibrated
from ocmo.cpe.heads.base import Heads


def foreign_heads(model: Any, exclusive: bool) -> Heads:
    if type(model) is Calibrated and _knows_many(model.model, exclusive):
        model = model.model  # The rule calibrates.
    if _knows_many(model, exclusive):
        return _Whole(model, exclusive)
    if isinstance(model, base.MultiLabelClassifier):
        raise ValueError(f"{model} gives sets of labels: use it in a MultiLabelClassifier")
    if not isinstance(model, base.Classifier):
        raise ValueError(f"{model} takes no labels, so it cannot tell classes apart")
    if not as_scorer(model).learns:
        raise ValueError(f"{model} gives one score and learns nothing, so it cannot tell classes apart")
    return _Copies(model, exclusive)


def _knows_many(model: Any, exclusive: bool) -> bool:
    if issubclass(type(model), Scorer):
        return hasattr(model, "class_scores")
    if isinstance(model, base.MultiLabelClassifier):
        return not exclusive
    return exclusive and isinstance(model, base.Classifier) and model._multiclass


class _InPython(Heads):
    def _checked(self, found: Sequence[float]) -> np.ndarray:
        scores = np.array(found, np.float64)
        if not np.isfinite(scores).all():
            raise ValueError(
                f"a score must be a finite number, and the model gave {scores[~np.isfinite(scores)][0]}"
            )
        require_probabilities(scores.round(9))
        if self.exclusive and len(scores):
            scores = scores / total if (total := scores.sum()) > 0 else scores + 1 / len(scores)
        return scores.clip(0, 1).astype(np.float32)


class _Whole(_InPython):
    """The model is trained in place."""

    def __init__(self, model: Any, exclusive: bool) -> None:
        super().__init__(exclusive)
        self._model, self._foreign, self.learns = model, Foreign(model), not issubclass(type(model), Scorer)

    def scores(self, x: Any, kwargs: Mapping[str, Any]) -> np.ndarray:
        refuse_infinity(x)
        if not self.learns:
            return self._checked(self._model.class_scores(x, self.names))
        found = self._foreign.probabilities(x, kwargs)
        shares = (found.get(name, 0.0) for name in self.names)
        return self._checked(
            [share.get(True, 0.0) if isinstance(share, Mapping) else share for share in shares]
        )

    def teach(self, x: Any, codes: np.ndarray, w: float, memo: Any, kwargs: Mapping[str, Any]) -> None:
        if self.learns:
            own = [self.names[code] for code in codes.tolist()]
            y = own[0] if self.exclusive else dict.fromkeys(self.names, False) | dict.fromkeys(own, True)
            self._model.learn_one(
                x, y, **self._foreign.routed("learn_one", kwargs if w == 1 else {**kwargs, "w": w})
            )

    @contextlib.contextmanager
    def undone_on_error(self) -> Iterator[None]:
        with super().undone_on_error(), self._foreign.undone_on_error():
            yield


class _Copies(_InPython):
    def __init__(self, model: Any, exclusive: bool) -> None:
        super().__init__(exclusive)
        self._template, self.reads_times = model, as_scorer(model).reads_times
        self._models: list[Any] = []
        self._scorers: list[Scorer] = []

    def _adopt(self, models: Sequence[Any]) -> None:
        self._models += models
        for scorer in map(as_scorer, models):
            scorer.labels = Labels()
            self._scorers.append(scorer)

    def add(self, names: Sequence[Any]) -> None:
        self._adopt([self._template.clone() for _ in names])
        super().add(names)

    def scores(self, x: Any, kwargs: Mapping[str, Any]) -> np.ndarray:
        scorers = self._scorers or [as_scorer(self._template.clone())]  # Someone must check the first event.
        return self._checked([scorer.checked_score(x, kwargs) for scorer in scorers])[: len(self.names)]

    def serve(self, x: Any, at: float | None, kwargs: Mapping[str, Any]) -> tuple[np.ndarray, Any]:
        if not self._scorers:
            return super().serve(x, at, kwargs)
        scores, memos = zip(*(scorer.serve(x, at, kwargs) for scorer in self._scorers), strict=True)
        return self._checked(scores), list(memos) if any(memos) else None

    def teach(self, x: Any, codes: np.ndarray, w: float, memo: Any, kwargs: Mapping[str, Any]) -> None:
        own, memos = set(codes.tolist()), dict(enumerate(memo if type(memo) is list else ()))
        for code, scorer in enumerate(self._scorers):
            scorer.teach(x, code in own, w, memos.get(code), kwargs)

    def export(self) -> dict[str, Any]:
        return {"models": copy.deepcopy(self._models)}

    def restore(self, names: Sequence[Any], learned: Mapping[str, Any]) -> None:
        if len(learned["models"]) != len(names):
            raise ValueError("the saved state is damaged: it has not one model for each class")
        self.names[:], self._models, self._scorers = names, [], []
        self._adopt(learned["models"])
