"""XGBoost's boosters and estimators."""

from __future__ import annotations

import functools
import json
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from ocmo.cpe.fitted._adapter import Adapter, Reasons, for_second_class, real_names
from ocmo.cpe.fitted._columns import Category, Column, Number, UnnamedCategory
from ocmo.cpe.fitted._layouts import ArrayLayout, FrameLayout, Layout


class XGBoost(Adapter):
    """The model gets an array with the codes of categories. A booster scores as its classifier would."""

    def __init__(self, model: Any) -> None:
        self._booster = model.get_booster() if hasattr(model, "get_booster") else model
        super().__init__(model)
        self.names = real_names(self._booster.feature_names)
        self.width = self._booster.num_features()

    @functools.cached_property
    def _config(self) -> dict[str, Any]:
        return json.loads(self._booster.save_config())["learner"]

    @property
    def _is_linear(self) -> bool:
        return self._config["gradient_booster"]["name"] == "gblinear"

    @functools.cached_property
    def _options(self) -> dict[str, Any]:
        """After early stopping, the trees up to the best round."""
        best = self._booster.attr("best_iteration")
        rounds = 0 if best is None or self._is_linear else int(best) + 1
        return {"iteration_range": (0, rounds), "validate_features": False}

    def columns(self, names: Sequence[Any], sample: Any) -> list[Column]:
        types = self._booster.feature_types or ()
        if "c" not in types:
            return [Number()] * len(names)
        stored = self._stored_categories() or [None] * len(names)
        return [
            self._category(own) if kind == "c" else Number() for kind, own in zip(types, stored, strict=True)
        ]

    def _category(self, stored: Any) -> Column:
        if stored is None:  # In an array, a category can only have been its code.
            return UnnamedCategory("whose values the model has not kept") if self.names else Number()
        # It counts the characters of a name from pandas, and then keeps so many bytes.
        if pa.types.is_string(stored.type) and not all(map(bytes.isascii, stored.cast("binary").to_pylist())):
            return UnnamedCategory("whose values XGBoost keeps only if they are ASCII", len(stored))
        return Category(stored.to_numpy(zero_copy_only=False))

    def _stored_categories(self) -> list[Any]:
        """There are none before XGBoost 3.1, nor in a model that was given codes."""
        if not hasattr(self._booster, "get_categories"):
            return []
        categories = self._booster.get_categories(export_to_arrow=True)
        return [] if categories.empty() else [known for _, known in categories.to_arrow()]

    def form(self, columns: Sequence[Column]) -> type[Layout]:
        return FrameLayout if any(type(column) is UnnamedCategory for column in columns) else ArrayLayout

    def predict(self, table: Any) -> Any:
        if self.model is not self._booster:
            return getattr(self.model, self._method)(table, validate_features=False)
        if self._config["objective"]["name"] == "multi:softmax":  # Which would give the likeliest class.
            from scipy.special import softmax

            return softmax(self._predict_on_matrix(table, output_margin=True), axis=1)
        if self._is_linear:
            return self._predict_on_matrix(table)
        return self._booster.inplace_predict(table, **self._options)

    def _predict_on_matrix(self, table: Any, **options: Any) -> Any:
        from xgboost import DMatrix

        missing = getattr(self.model, "missing", math.nan)
        matrix = DMatrix(
            table, missing=missing, feature_types=self._booster.feature_types, enable_categorical=True
        )
        return self._booster.predict(matrix, **self._options, **options)

    def reasons(self, names: Sequence[Any]) -> Reasons:
        def contributions(table: Any) -> np.ndarray:
            return for_second_class(self._predict_on_matrix(table, pred_contribs=True), len(names))

        return contributions
