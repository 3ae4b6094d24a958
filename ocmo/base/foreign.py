"""Any river classifier, pipeline or anomaly detector, seen as a scorer."""

from __future__ import annotations

import contextlib
import copy
import inspect
import math
from collections import UserList
from collections.abc import Collection, Hashable, Iterator, Mapping
from typing import Any

import numpy as np
from river import base

from ocmo.base.labels import Labels
from ocmo.base.rows.values import out_of_range
from ocmo.base.scorer import Scorer
from ocmo.base.state import Stateful
from ocmo.common.checks import Allowed

# Every Pipeline has both score_one and predict_proba_one; only isinstance sees its last step.
MODEL: Allowed[Any] = Allowed(
    "a river classifier or anomaly detector, or a pipeline that ends in one (cpe.Fitted takes others)",
    lambda model: isinstance(model, base.Classifier | base.AnomalyDetector | base.AnomalyFilter),
)
_INFINITIES = frozenset([math.inf, -math.inf])
_BOOLEANS = frozenset([False, True])


def as_scorer(model: Any) -> Scorer:
    # Not isinstance, which takes a pipeline for its last step.
    kind = type(model)
    is_own = issubclass(kind, Scorer) and kind.predict_proba_one is Scorer.predict_proba_one
    return model if is_own else Foreign(model)


def _accepts(model: Any, method: str, argument: str) -> bool:
    """Whether the argument would arrive safely, also through wrappers that pass on all they get."""
    parameters = inspect.signature(getattr(model, method)).parameters
    if argument in parameters:
        return True
    if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        return False
    if issubclass(type(model), Scorer):
        return True
    if hasattr(model, "_last_step"):
        # A pipeline gives each step only what it names, so only a step that takes everything can fail.
        return not _takes_everything(model._last_step, method) or _accepts(model._last_step, method, argument)
    inner = (
        [model._wrapped_model]
        if isinstance(model, base.Wrapper)
        else model
        if isinstance(model, UserList)
        else []
    )
    return all(_accepts(member, method, argument) for member in inner if hasattr(member, method))


def _takes_everything(model: Any, method: str) -> bool:
    return inspect.getfullargspec(getattr(model, method)).varkw is not None


def refuse_infinity(x: Any) -> None:
    """One infinite value would turn a river model's weights into NaN for good."""
    if not hasattr(x, "values"):
        return  # Text, for a pipeline that starts with a vectoriser.
    with contextlib.suppress(TypeError):
        if math.isfinite(sum(x.values())):
            return
    for key, value in x.items():
        if isinstance(value, float | np.floating) and value in _INFINITIES:
            raise out_of_range(key, value)


class Foreign(Scorer):
    """Teaches the model False and True, all that river's binary classifiers understand.

    A model that was trained before on other labels keeps getting those. One that has not seen a
    positive yet, and so has no probability for it, scores 0.
    """

    def __init__(self, model: Any) -> None:
        self._model = model
        last = getattr(model, "_last_step", model)
        self._own_step = last if isinstance(last, Scorer) else Scorer()  # A pipeline may end in one of ours.
        self.labels = self._own_step.labels
        self._is_classifier = isinstance(model, base.Classifier)
        self._speaks_booleans: bool | None = None
        self._accepted: dict[tuple[str, str], bool] = {}

    def __str__(self) -> str:
        return str(self._model)

    def expect(self, labels: Labels, categories: Collection[Hashable] | None) -> None:
        self.labels = labels

    def warm_up(self, *, arrays: bool = True) -> None:
        self._own_step.warm_up(arrays=False)

    def forget(self, feature: Hashable, value: Any) -> None:
        self._own_step.forget(feature, value)

    def routed(self, method: str, kwargs: Mapping[str, Any]) -> dict[str, Any]:
        for name in kwargs:
            if (method, name) not in self._accepted:
                self._accepted[method, name] = _accepts(self._model, method, name)
        return {name: value for name, value in kwargs.items() if self._accepted[method, name]}

    def probabilities(self, x: Any, kwargs: Mapping[str, Any]) -> dict[Any, float]:
        try:
            return self._model.predict_proba_one(x, **(kwargs and self.routed("predict_proba_one", kwargs)))
        except NotImplementedError:
            label = self._model.predict_one(x, **self.routed("predict_one", kwargs))
            return {} if label is None else label if isinstance(label, dict) else {label: 1.0}

    def checked_score(self, x: Any, kwargs: Mapping[str, Any]) -> float:
        refuse_infinity(x)
        labels = self.labels
        if not self._is_classifier:
            score = self._model.score_one(x, **self.routed("score_one", kwargs))
        elif (probabilities := self.probabilities(x, kwargs)).keys() <= _BOOLEANS:
            score = probabilities.get(labels.declared != 0, 0.0)
        else:
            score = sum(share for label, share in probabilities.items() if labels.is_positive(label))
        if not math.isfinite(score):
            raise ValueError(f"a score must be a finite number, and {self._model} gave {score}")
        return min(max(float(score), 0.0), 1.0) if self._is_classifier else float(score)

    def teach(self, x: Any, positive: bool, w: float, memo: Any, kwargs: Mapping[str, Any]) -> None:
        if w == 0:
            return
        if w != 1 or kwargs:
            kwargs = self.routed("learn_one", kwargs if w == 1 else {**kwargs, "w": w})
        if not (self._is_classifier or self._model._supervised):
            self._model.learn_one(x, **kwargs)
            return
        if self._speaks_booleans is None:
            self._speaks_booleans = (
                not self._is_classifier or self.probabilities(x, kwargs).keys() <= _BOOLEANS
            )
        # With pos_label=0 the positive class is the one that the model knows as False.
        y = positive == (self.labels.declared != 0) if self._speaks_booleans else self.labels.pair[positive]
        self._model.learn_one(x, y, **kwargs)

    @contextlib.contextmanager
    def undone_on_error(self) -> Iterator[None]:
        model = self._model
        if isinstance(model, Stateful):
            with model.undone_on_error():
                yield
            return
        # The model itself stands for its copy, so that parts which point back at it still do.
        before = copy.deepcopy(vars(model), {id(model): model})
        try:
            yield
        except BaseException:
            vars(model).clear()
            vars(model).update(before)
            raise
