"""LightGBM's boosters and estimators."""

from __future__ import annotations

import collections
import functools
import re
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from ocmo.base.scorer import NoReasons
from ocmo.cpe.fitted._adapter import Adapter, Reasons, for_second_class, real_names
from ocmo.cpe.fitted._columns import Category, Column, LikelyCategory, Number
from ocmo.cpe.fitted._layouts import ArrayLayout, FrameLayout, Layout


class LightGBM(Adapter):
    """The booster gets an array with the codes of categories, which is what it makes of a frame itself."""

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        self._booster = model.booster_ if hasattr(model, "fit") else model
        self.names = real_names(self._booster.feature_name())
        self.width = self._booster.num_feature()
        settings = {} if self._booster is model else model.get_params()
        self._options = {name: value for name, value in settings.items() if name.startswith("pred_early")}
        self._threads = max(settings.get("n_jobs") or 0, 0)
        self._is_classifier = hasattr(model, "predict_proba") and not callable(settings["objective"])

    @functools.cached_property
    def _text(self) -> str:
        """The model file with one round of trees: it says things that no attribute does."""
        return self._booster.model_to_string(num_iteration=1)

    def columns(self, names: Sequence[Any], sample: Any) -> list[Column]:
        """The booster keeps the values of each pandas category, but not which column it was."""
        columns: list[Column] = [Number()] * len(names)
        if not (lists := self._booster.pandas_categorical):
            return columns
        dtypes = [] if sample is None else sample.dtypes
        places = [place for place, dtype in enumerate(dtypes) if dtype == "category"]
        if len(places) == len(lists) or (places := self._places_of(lists)):
            for place, known in zip(places, lists, strict=True):
                columns[place] = Category(known)
            return columns
        # LightGBM refuses a frame that has too few or too many categories, so a wrong guess cannot pass.
        columns = [LikelyCategory()] * len(names)
        if len(declared := self._declared()) < len(lists):
            for place in declared:
                columns[place] = LikelyCategory(_pooled(lists))
        return columns

    def _ranges(self) -> list[str]:
        """For each column: "[low:high]" of numbers, "0:2:1" of categories, or "none" if it is not used."""
        return self._text.partition("\nfeature_infos=")[2].partition("\n")[0].split()

    def _declared(self) -> set[int]:
        """The columns that it splits as categories. An ordered category is split as a number."""
        params = self._booster.params
        listed = params.get("categorical_column") or params.get("categorical_feature") or ()
        used = (place for place, text in enumerate(self._ranges()) if text != "none" and text[0] != "[")
        return {*used, *(place for place in listed if isinstance(place, int))}

    def _places_of(self, lists: list[list[Any]]) -> list[int]:
        """The column of each list of categories, if only one way of placing them fits."""
        declared = self._declared()
        # For each number of lists, up to two ways of placing so many in the columns so far.
        ways: dict[int, list[list[int]]] = {0: [[]]}
        for place, text in enumerate(self._ranges()):
            may_skip = place not in declared or len(lists) < len(declared)
            may_take = place in declared or len(lists) > len(declared)
            further: dict[int, list[list[int]]] = collections.defaultdict(list)
            for count, found in ways.items():
                if may_skip:
                    further[count] += found
                if may_take and count < len(lists) and _could_be_codes(text, lists[count]):
                    further[count + 1] += [[*way, place] for way in found]
            ways = {count: found[:2] for count, found in further.items()}
        complete = ways.get(len(lists), [])
        return complete[0] if len(complete) == 1 else []

    def form(self, columns: Sequence[Column]) -> type[Layout]:
        return FrameLayout if any(type(column) is LikelyCategory for column in columns) else ArrayLayout

    def predict(self, table: Any) -> Any:
        scores = self._predict(table)
        return np.column_stack([1 - scores, scores]) if self._is_classifier and scores.ndim == 1 else scores

    def _predict(self, table: Any, **options: Any) -> Any:
        threads = 1 if table.shape[0] == 1 else self._threads
        return self._booster.predict(table, num_threads=threads, **self._options, **options)

    def reasons(self, names: Sequence[Any]) -> Reasons:
        if "\nis_linear=1" in self._text:
            raise NoReasons("LightGBM gives no reasons for linear trees")
        slope = re.search(r"\nobjective=binary sigmoid:(\S+)", self._text)
        scale = float(slope[1]) if slope else 1.0
        if "\naverage_output\n" in self._text:  # A random forest's contributions are summed over its trees.
            best = self._booster.best_iteration
            scale /= best if best > 0 else self._booster.current_iteration()

        def contributions(table: Any) -> np.ndarray:
            found = self._predict(table, pred_contrib=True)
            if not isinstance(found, np.ndarray):  # For a sparse row, a matrix or one for each class.
                found = [part.toarray() for part in (found if isinstance(found, list) else [found])]
            return scale * for_second_class(found, len(names))

        return contributions


def _could_be_codes(text: str, known: Collection[Any]) -> bool:
    values = [] if text == "none" else map(float, text.strip("[]").split(":"))
    return all(value.is_integer() and -1 <= value < len(known) for value in values)


def _pooled(lists: list[list[Any]]) -> list[Any]:
    return list(dict.fromkeys(value for known in lists for value in known))
