"""Metrics of many classes or labels. Each is a river metric too."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from river import base

from ocmo.base import Metric
from ocmo.common.checks import Allowed, Setting, check_weight, number, plain
from ocmo.metrics._spellings import as_metric
from ocmo.metrics.budget import AlertBudget
from ocmo.metrics.cost import Cost
from ocmo.metrics.goals import Goal


def _averaged(metric: Any) -> Metric:
    metric = as_metric(metric)
    if isinstance(metric, Goal | AlertBudget | OverClasses) or (isinstance(metric, Cost) and metric.features):
        raise ValueError(
            f"{type(metric).__name__} cannot be averaged over classes: that takes a metric of the confusion "
            "matrix alone, and no goal, budget or price in a feature"
        )
    return metric


def _as_costs(given: Any) -> dict[str, dict[str, float]]:
    def named(items: Any) -> Any:
        return items.items() if hasattr(items, "items") else enumerate(items)

    rows = given.iterrows() if hasattr(given, "iterrows") else named(given)
    try:
        return {
            str(truth): {str(decided): number().check("a cost", plain(cost)) for decided, cost in named(row)}
            for truth, row in rows
        }
    except TypeError:
        raise ValueError(
            f"each row of a cost matrix must be a dict or a list of costs, got {given!r}"
        ) from None


def _names_in(y: Any) -> set[Any]:
    if isinstance(y, Mapping):
        return {name for name, is_set in y.items() if is_set}
    if isinstance(y, list | tuple | set | frozenset):
        return set(y)
    return set() if y is None else {y}


class OverClasses(Metric):
    def __init__(self) -> None:
        super().__init__()
        self.by_class: dict[Any, list[float]] = {}  # Each one's tp, fp and fn.
        self.total = 0.0
        self.spent = 0.0

    def update(self, y_true: Any, y_pred: Any, w: float = 1.0) -> None:
        """Count one prediction: a class, or a dict or list of labels."""
        self._count(y_true, y_pred, check_weight(w))

    def revert(self, y_true: Any, y_pred: Any, w: float = 1.0) -> None:
        """Undo an earlier `update`."""
        self._count(y_true, y_pred, -check_weight(w))

    def _count(self, y_true: Any, y_pred: Any, w: float) -> None:
        truth = _names_in(y_true)
        decided = _names_in(y_pred)
        for name in [*(y_true if isinstance(y_true, Mapping) else ()), *truth, *decided]:
            self.by_class.setdefault(name, [0.0] * 3)
        for cell, names in enumerate([truth & decided, decided - truth, truth - decided]):
            for name in names:
                self.by_class[name][cell] += w
        self.total += w

    def get(self) -> float:
        counts = np.reshape(list(self.by_class.values()), (-1, 3))
        return self.over(np.column_stack([counts, self.total - counts.sum(axis=1)]).clip(0), self.spent)

    def over(self, counts: np.ndarray, spent: float) -> float:
        """The metric, given tp, fp, fn and tn for each class."""
        raise NotImplementedError

    def works_with(self, model: Any) -> bool:
        return isinstance(model, base.Classifier | base.MultiLabelClassifier)


class _Average(OverClasses):
    metric: Setting[Metric] = Setting(Allowed("a metric", lambda _: True, _averaged), mutable=False)

    def __init__(self, metric: Any = "f1") -> None:
        super().__init__()
        self.metric = metric

    @property
    def bigger_is_better(self) -> bool:
        return self.metric.bigger_is_better


class Macro(_Average):
    """The mean of a metric over the classes or labels, each against the rest. Its name is like "macro_f1".

    Examples
    --------
    >>> from ocmo import metrics
    >>> macro = metrics.Macro("f1")
    >>> for y_true, y_pred in ["aa", "aa", "ba", "cc"]:
    ...     macro.update(y_true, y_pred)
    >>> macro
    Macro: 60.00%
    """

    def value(self, tp: float, fp: float, fn: float, tn: float) -> float:
        return self.over(np.array([[tp, fp, fn, tn], [tn, fn, fp, tp]]), 0.0)

    def over(self, counts: np.ndarray, spent: float) -> float:
        return sum(self.metric.at(*cells) for cells in counts.tolist()) / max(len(counts), 1)


class Micro(_Average):
    """A metric of the counts of all classes or labels, added up. Its name is like "micro_f1"."""

    def value(self, tp: float, fp: float, fn: float, tn: float) -> float:
        return self.metric.at(tp + tn, fp + fn, fp + fn, tp + tn)

    def over(self, counts: np.ndarray, spent: float) -> float:
        return self.metric.at(*counts.sum(axis=0))


class CostMatrix(OverClasses):
    """The mean cost of a decision among many classes. Its name is like "cost@fraud>fine=20,fine>fraud=2".

    Parameters
    ----------
    costs
        `costs[true][decided]`: dicts by class, a pandas frame, or nested lists for classes that count from
        0. A mistake that is not listed costs 1, and a right decision 0.
    """

    bigger_is_better = False
    _fmt = ",.4f"
    costs = Setting(
        Allowed("a table of costs", lambda costs: hasattr(costs, "__len__"), _as_costs), mutable=False
    )

    def __init__(self, costs: Any) -> None:
        super().__init__()
        self.costs = costs

    def cost(self, truth: Any, decided: Any) -> float:
        """Of one decision. A `decided` of None, from a model that knows no class yet, is a mistake."""
        return self.costs.get(_spelt(truth), {}).get(_spelt(decided), float(truth != decided))

    def among(self, classes: Sequence[Any]) -> np.ndarray:
        """The costs as a square array."""
        places = {_spelt(name): place for place, name in enumerate(classes)}
        matrix = 1 - np.eye(len(classes))
        for truth in self.costs.keys() & places.keys():
            for decided in self.costs[truth].keys() & places.keys():
                matrix[places[truth], places[decided]] = self.costs[truth][decided]
        return matrix

    def absent_from(self, classes: Sequence[Any]) -> set[str]:
        """The classes that have a cost, and are not among these."""
        return set(self.costs).union(*self.costs.values()) - set(map(_spelt, classes))

    def _count(self, y_true: Any, y_pred: Any, w: float) -> None:
        super()._count(y_true, y_pred, w)
        self.spent += w * self.cost(y_true, y_pred)

    def value(self, tp: float, fp: float, fn: float, tn: float) -> float:
        raise ValueError("a CostMatrix is for a MultiClassClassifier; for two classes use metrics.Cost")

    def over(self, counts: np.ndarray, spent: float) -> float:
        return spent / total if (total := float(counts[:1].sum())) > 0 else 0.0


def _spelt(name: Any) -> str:
    return str(name).removesuffix(".0") if isinstance(name, float) else str(name)
