"""What `Fitted` needs to know of a model. Each library's adapter says what its models tell."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ocmo.base.scorer import NoReasons
from ocmo.cpe.fitted._columns import Column, LikelyCategory, Number
from ocmo.cpe.fitted._layouts import ArrayLayout, FrameLayout, Layout

METHODS = ("predict_proba", "decision_function", "inplace_predict", "predict")  # In order of preference.

# From a table of one row: what each column adds to the log odds of the second class, and last the baseline.
Reasons = Callable[[Any], np.ndarray]


class Adapter:
    """For a model of any other library that follows scikit-learn's conventions.

    Attributes
    ----------
    names, width
        The names and the number of the columns that it was fitted on, where it knows them.
    takes_sparse
        It can score a sparse matrix.
    leaves_out_zeros
        As far as it tells, a column that a row leaves out is a zero, and is not missing.
    gives_margins
        Its scores are no probabilities, and speak for the second of two classes.
    """

    takes_sparse = True
    leaves_out_zeros = False

    def __init__(self, model: Any) -> None:
        self.model = model
        self._method = next((name for name in METHODS if hasattr(model, name)), "__call__")
        self.gives_margins = self._method == "decision_function"
        names = getattr(model, "feature_names_in_", getattr(model, "feature_names", None))
        self.names = real_names(names)
        self.width: int | None = getattr(model, "n_features_in_", None) or None

    def columns(self, names: Sequence[Any], sample: Any) -> list[Column]:
        """What it expects in each column. `sample` is None, or a pandas frame with these columns."""
        return [LikelyCategory() if self.names else Number()] * len(names)

    def form(self, columns: Sequence[Column]) -> type[Layout]:
        """The kind of table that it takes, unless a sample shows another."""
        return FrameLayout if self.names else ArrayLayout

    def predict(self, table: Any) -> Any:
        """A score for each row, or a row of them with one for each class."""
        return getattr(self.model, self._method)(table)

    def reasons(self, names: Sequence[Any]) -> Reasons:
        raise NoReasons(
            f"Fitted gives the reasons of LightGBM and XGBoost, and {type(self.model).__name__} has none"
        )


class Function(Adapter):
    """A function of many rows gets a frame if the features have names, and else an array."""

    def columns(self, names: Sequence[Any], sample: Any) -> list[Column]:
        return [LikelyCategory() if isinstance(name, str) else Number() for name in names]

    def form(self, columns: Sequence[Column]) -> type[Layout]:
        return ArrayLayout if all(type(column) is Number for column in columns) else FrameLayout

    def predict(self, table: Any) -> Any:
        if hasattr(table, "tocsr"):
            from scipy.sparse import csr_array

            table = csr_array(table)
        return self.model(table)


def real_names(names: Any) -> list[str] | None:
    # LightGBM makes up names for an array's columns.
    return None if names is None or str(names[0]) == "Column_0" else [str(name) for name in names]


def for_second_class(contributions: np.ndarray, width: int) -> np.ndarray:
    """Of one row. A booster may have been given two classes as if they were many."""
    by_class = np.asarray(contributions, np.float64).reshape(-1, width + 1)
    if len(by_class) > 2:
        raise NoReasons("reasons are for two classes")
    return by_class[0] if len(by_class) == 1 else by_class[1] - by_class[0]
