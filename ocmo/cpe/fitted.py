from __future__ import annotations

import math
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ocmo.base.labels import Labels
from ocmo.base.links import sigmoid
from ocmo.base.rows.batches import Batch, Dense, Sparse
from ocmo.base.rows.frames import Frame
from ocmo.base.rows.values import as_mapping
from ocmo.base.served import Replay
from ocmo.common.checks import FLAG, Allowed, Setting, optional
from ocmo.cpe._learner import Learner

# In order of preference. The third is XGBoost's own booster's, and the last LightGBM's.
_METHODS = ("predict_proba", "decision_function", "inplace_predict", "predict")


class Fitted(Learner):
    """A model that was trained elsewhere, and stays as it is. Many rows are scored in one call of it.

    Parameters
    ----------
    model
        A fitted classifier of scikit-learn, LightGBM or XGBoost, one of their boosters, or a function from an
        event to a score. It is saved as a pickle.
    columns
        The features to give it, in order. By default those that it was fitted on, or an array's columns.
    batched
        The function takes a whole array or frame, and not one event.
    pos_label
        The positive label, if the model's classes are no usual pair.

    Examples
    --------
    >>> import ocmo
    >>> from sklearn.linear_model import LogisticRegression
    >>> fitted = LogisticRegression().fit([[0], [1], [2], [3]], [0, 0, 1, 1])
    >>> model = ocmo.ThresholdClassifier(ocmo.cpe.Fitted(fitted, columns=["amount"]))
    >>> model.predict_one({"amount": 3, "note": "ignored"})
    True
    """

    transient = ("_call", "_names", "_categories", "_positive")
    vectorised = True
    learns = False
    model: Setting[Any] = Setting(
        Allowed(
            "a fitted model or a function",
            lambda model: callable(model) or any(hasattr(model, name) for name in _METHODS),
        ),
        mutable=False,
    )
    columns = Setting(
        optional(Allowed("a list of names", lambda names: not isinstance(names, str), list)), mutable=False
    )
    batched = Setting(FLAG, mutable=False)

    def __init__(
        self, model: Any, *, columns: Any = None, batched: bool = False, pos_label: Any = None
    ) -> None:
        super().__init__(pos_label)
        self.model = model
        self.columns = columns
        self.batched = batched
        self._call = next(
            (getattr(model, name) for name in _METHODS if hasattr(model, name)), model if batched else None
        )
        self._names = _fitted_names(model)
        self._positive = -1
        if hasattr(model, "fit") and hasattr(model, "predict_proba") and not hasattr(model, "classes_"):
            raise ValueError(f"Fitted: this {type(model).__name__} has not been fitted")
        self._categories = _known_categories(model)
        if len(getattr(model, "classes_", ())) in (1, 2) and np.ndim(model.classes_[0]) == 0:
            self._find_positive()

    def _find_positive(self) -> None:
        classes = self.model.classes_
        sides = self.labels.read_many(np.asarray(classes), 2)[1] if len(classes) == 2 else np.zeros(0)
        if sides.sum() != 1:
            raise ValueError(
                f"Fitted: one of two classes must be positive, and the model has {list(classes)}"
            )
        self._positive = int(sides.argmax())

    def expect(self, labels: Labels, categories: Collection[Hashable] | None) -> None:
        if self._positive < 0 and hasattr(self.model, "classes_"):
            self._find_positive()

    def class_scores(self, x: Any, classes: Sequence[Any]) -> list[float]:
        """For a classifier of many classes: the probability of each. Without names, they count from 0."""
        found = self.model(x) if self._call is None else self._call(self._table([as_mapping(x)]))[0]
        if not isinstance(found, Mapping):
            shares = np.array([1 - found, found] if np.ndim(found) == 0 else found, np.float64)
            if self._call == getattr(self.model, "decision_function", ()):
                shares = np.array(list(map(sigmoid, [-found, found] if np.ndim(found) == 0 else shares)))
            found = dict(zip(getattr(self.model, "classes_", range(len(shares))), shares, strict=True))
        if classes and found.keys().isdisjoint(classes):
            raise ValueError(f"Fitted: the model knows the classes {list(found)}, and not {classes[0]!r}")
        return [found.get(name, 0.0) for name in classes]

    def score_one(self, x: Any, **kwargs: Any) -> float:
        return float(
            self._checked(
                [self.model(x)] if self._call is None else self._call(self._table([as_mapping(x)])), 1
            )[0]
        )

    def _own_names(self, given: Iterable[Any]) -> list[Any] | None:
        """The model's features as the input spells them: LightGBM turns a space into an underscore."""
        if self.columns or self._names is None:
            return self.columns
        spelt = {str(key).replace(" ", "_"): key for key in given} | {key: key for key in given}
        return [spelt.get(name, name) for name in self._names]

    def _typed(self, frame: Any) -> Any:
        """Boosters take strings only as categories, and a category must be one even where it is missing."""
        strings = frame.select_dtypes(exclude=["number", "bool", "datetime", "datetimetz"]).columns
        frame = frame.astype(dict.fromkeys([*strings, *frame.columns[list(self._categories)]], "category"))
        for place, known in self._categories.items():
            if (column := frame.iloc[:, place]).isna().all():
                frame[column.name] = column.cat.set_categories(known)
        return frame

    def _table(self, events: list[Mapping[Any, Any]]) -> Any:
        names = self._own_names({key for x in events for key in x})
        if (
            names is None
            and not hasattr(self.model, "n_features_in_")
            and any(isinstance(key, str) for key in events[0])
        ):
            names = list(dict.fromkeys(key for x in events for key in x))
        keys = names or range(
            getattr(self.model, "n_features_in_", None) or 1 + max(max(x, default=0) for x in events)
        )
        if any(x and x.keys().isdisjoint(keys) for x in events[:1]):
            raise ValueError(
                f"the event has none of the features that the model takes, such as {keys[0]!r}: see columns="
            )
        rows = [[math.nan if x.get(key) is None else x[key] for key in keys] for x in events]
        if self._names is None and not (self.batched and names):
            return np.array(rows, dtype=np.float64)
        import pandas as pd

        return self._typed(pd.DataFrame(rows, columns=self._names or names))

    def score_rows(self, batch: Batch) -> np.ndarray:
        if self._call is None or not len(batch):
            return self._checked([self.model(x) for x in batch.events()], len(batch))
        if isinstance(batch, Dense):
            X = batch.values
        elif isinstance(batch, Sparse):
            X = batch.take(np.arange(len(batch))).as_csr(
                max(batch.width, getattr(self.model, "n_features_in_", 0))
            )
        elif isinstance(batch, Frame) and self._names:
            names = self._own_names(batch.names) or []
            if absent := [name for name in names if name not in batch.names]:
                raise ValueError(f"X has no column {absent[0]!r}, which the model was fitted on")
            X = batch.as_pandas(names)
            X = (
                self._table(list(batch.events()))
                if X is None
                else self._typed(X.set_axis(self._names, axis=1))
            )
        else:
            X = self._table(list(batch.events()))
        return self._checked(self._call(X), len(batch))

    def _checked(self, output: Any, count: int) -> np.ndarray:
        scores = np.asarray(output, dtype=np.float64)
        if scores.shape == (count, 2):
            scores = scores[:, self._positive]
        elif self._positive == 0:
            scores = -scores  # A decision function speaks for the second class.
        if scores.shape != (count,) or not np.isfinite(scores).all():
            raise ValueError(
                f"the model must give one finite score for each of {count} events, got {scores!r:.100}"
            )
        return np.ascontiguousarray(scores)

    def teach(self, x: Any, positive: bool, w: float, memo: Any, kwargs: Mapping[str, Any]) -> None:
        return

    def replay(self, replay: Replay) -> None:
        replay.scores[replay.given] = self.score_rows(replay.rows)

    @classmethod
    def _unit_test_params(cls) -> Iterator[dict[str, Any]]:
        yield {"model": bool}


def _fitted_names(model: Any) -> list[str] | None:
    names = getattr(model, "feature_names_in_", getattr(model, "feature_names", None))
    names = model.feature_name() if names is None and hasattr(model, "feature_name") else names
    # LightGBM makes up names for an array's columns.
    return None if names is None or str(names[0]) == "Column_0" else [str(name) for name in names]


def _known_categories(model: Any) -> dict[int, list[Any]]:
    """For each column that a booster was given as a pandas category: values of the type that it expects."""
    if getattr(model, "is_categorical_", None) is not None:
        return {place: [""] for place in np.flatnonzero(model.is_categorical_).tolist()}
    booster = model.get_booster() if hasattr(model, "get_booster") else getattr(model, "booster_", model)
    if getattr(booster, "pandas_categorical", None):
        return dict(
            zip(booster.params.get("categorical_column", ()), booster.pandas_categorical, strict=False)
        )
    if "c" in (getattr(booster, "feature_types", None) or ()) and hasattr(booster, "get_categories"):
        columns = booster.get_categories(export_to_arrow=True).to_arrow()
        return {place: known.to_pylist() for place, (_, known) in enumerate(columns) if known is not None}
    return {}
