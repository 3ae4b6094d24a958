"""Heads in Python: a model that knows many classes by itself, or else a copy of a binary one for each."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from river import base

from ocmo.base import Scorer
from ocmo.base.classes import Codebook
from ocmo.base.foreign import Foreign, as_scorer, refuse_infinity
from ocmo.base.labels import Labels
from ocmo.base.scorer import require_probabilities
from ocmo.cpe.calibrated import Calibrated
from ocmo.cpe.heads.base import Heads


def foreign_heads(model: Any, codebook: Codebook) -> Heads:
    exclusive = codebook.exclusive
    if type(model) is Calibrated and _knows_many(model.model, exclusive):
        model = model.model  # The rule calibrates.
    if _knows_many(model, exclusive):
        return _Whole(codebook, model)
    if isinstance(model, base.MultiLabelClassifier):
        raise ValueError(f"{model} gives sets of labels: use it in a MultiLabelClassifier")
    if not isinstance(model, base.Classifier):
        raise ValueError(f"{model} takes no labels, so it cannot tell classes apart")
    if not as_scorer(model).learns:
        raise ValueError(f"{model} gives one score and learns nothing, so it cannot tell classes apart")
    return _Copies(codebook, model)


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

    def __init__(self, codebook: Codebook, model: Any) -> None:
        super().__init__(codebook)
        self._model = model
        self._foreign = Foreign(model)
        self.learns = not issubclass(type(model), Scorer)
        self.reads_times = not self.learns and model.reads_times

    def unknown_share(self, x: Any) -> float | None:
        return None if self.learns else self._model.unknown_share(x)

    def checked_score(self, x: Any, kwargs: Mapping[str, Any]) -> Any:
        refuse_infinity(x)
        if not self.learns:
            return self._checked(self._model.class_scores(x, self.names))
        found = self._foreign.probabilities(x, kwargs)
        shares = (found.get(name, 0.0) for name in self.names)
        return self._checked(
            [share.get(True, 0.0) if isinstance(share, Mapping) else share for share in shares]
        )

    def teach_codes(self, x: Any, codes: np.ndarray, w: float, memo: Any, kwargs: Mapping[str, Any]) -> None:
        if self.learns:
            refuse_infinity(x)
            own = [self.codebook.names[code] for code in codes.tolist()]
            y = own[0] if self.exclusive else dict.fromkeys(self.names, False) | dict.fromkeys(own, True)
            self._model.learn_one(
                x, y, **self._foreign.routed("learn_one", kwargs if w == 1 else {**kwargs, "w": w})
            )

    def forget(self, feature: Hashable, value: Any) -> None:
        self._foreign.forget(feature, value)

    @contextlib.contextmanager
    def undone_on_error(self) -> Iterator[None]:
        with super().undone_on_error(), self._foreign.undone_on_error():
            yield


class _Copies(_InPython):
    def __init__(self, codebook: Codebook, model: base.Classifier) -> None:
        super().__init__(codebook)
        self._template = model
        self.reads_times = as_scorer(model).reads_times
        self._models: list[base.Classifier] = []
        self._scorers: list[Scorer] = []

    def _adopt(self, models: Sequence[base.Classifier]) -> None:
        self._models += models
        for scorer in map(as_scorer, models):
            scorer.labels = Labels()
            self._scorers.append(scorer)

    def grow(self, count: int) -> None:
        self._adopt([self._template.clone() for _ in range(self.n_heads, count)])
        super().grow(count)

    def warm_up(self, *, arrays: bool = True) -> None:
        as_scorer(self._template).warm_up(arrays=False)  # The copies get their events one at a time.

    def checked_score(self, x: Any, kwargs: Mapping[str, Any]) -> Any:
        scorers = self._scorers or [as_scorer(self._template.clone())]  # Someone must check the first event.
        return self._checked([scorer.checked_score(x, kwargs) for scorer in scorers])[: self.n_heads]

    def serve(self, x: Any, at: float | None, kwargs: Mapping[str, Any]) -> tuple[Any, Any]:
        if not self._scorers:
            return super().serve(x, at, kwargs)
        scores, memos = zip(*(scorer.serve(x, at, kwargs) for scorer in self._scorers), strict=True)
        if not any(memos):
            return self._checked(scores), None
        return self._checked(scores), {"copies": list(memos), "digest": self.codebook.digest(self.n_heads)}

    def _memos_in(self, memo: Any) -> list[Any]:
        """None of them, if its classes were in another order. A memo from release 0.1 is a bare list."""
        if type(memo) is dict and memo.get("digest") == self.codebook.digest(len(memo.get("copies", ()))):
            return memo["copies"]
        return memo if type(memo) is list else []

    def teach_codes(self, x: Any, codes: np.ndarray, w: float, memo: Any, kwargs: Mapping[str, Any]) -> None:
        own = set(codes.tolist())
        memos = dict(enumerate(self._memos_in(memo)))
        for code, scorer in enumerate(self._scorers):
            scorer.teach(x, code in own, w, memos.get(code), kwargs)

    def forget(self, feature: Hashable, value: Any) -> None:
        for scorer in self._scorers:
            scorer.forget(feature, value)

    def export_state(self) -> dict[str, Any]:
        return {**super().export_state(), "models": copy.deepcopy(self._models)}

    def restore_state(self, learned: Mapping[str, Any]) -> None:
        if len(learned["models"]) != self._saved_count(learned):
            raise ValueError("the saved state is damaged: it has not one model for each class")
        super().restore_state(learned)
        self._models = []
        self._scorers = []
        self._adopt(learned["models"])
