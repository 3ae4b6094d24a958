"""What a metric means where there are many classes or labels."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ocmo.base import Metric
from ocmo.metrics import formulas
from ocmo.metrics.many import CostMatrix, Macro, Micro, OverClasses

# How a metric of two classes carries over to many.
MACRO = 0  # Its mean over the classes.
MICRO = 1  # Its value on their summed counts.
RECALLS = 2  # A mean of the classes' recalls.
COSTS = 3  # A matrix of costs.

_MEANS: dict[int, Callable[[np.ndarray], float]] = {
    formulas.BALANCED_ACCURACY: np.mean,
    formulas.G_MEAN: lambda recalls: np.exp(np.log(recalls).mean()) if recalls.all() else 0.0,
    formulas.H_MEAN: lambda recalls: 1 / (1 / recalls).mean() if recalls.all() else 0.0,
    formulas.Q_MEAN: lambda recalls: 1 - np.sqrt(((1 - recalls) ** 2).mean()),
    formulas.MIN_RATE: np.min,
}


class Objective(NamedTuple):
    """`binary` is the metric of two classes that `form` carries over to many."""

    form: int
    metric: Metric
    binary: Metric

    @classmethod
    def of(cls, metric: Metric, exclusive: bool) -> Objective:
        if isinstance(metric, CostMatrix):
            if not exclusive:
                raise ValueError("a cost matrix is for classes; labels take a cost such as 'cost@fp=1,fn=4'")
            return cls(COSTS, metric, metric)
        if exclusive and metric.code in _MEANS:
            return cls(RECALLS, metric, metric)
        if exclusive and metric.code == formulas.ACCURACY:
            return cls(MICRO, metric, Micro("f1").metric)
        average = metric if isinstance(metric, Macro | Micro) else Macro(metric)
        return cls(MACRO if isinstance(average, Macro) else MICRO, average, average.metric)

    def value(self, counts: np.ndarray, spent: float) -> float:
        """Given tp, fp, fn and tn for each class."""
        if isinstance(self.metric, OverClasses):
            return float(self.metric.over(counts, spent))
        if self.form == MICRO:
            return self.binary.at(*counts.sum(axis=0))
        tp, _, fn, _ = counts.T
        sizes = tp + fn
        if not sizes.any():
            return 0.0
        recalls = tp[sizes > 0] / sizes[sizes > 0]
        return float(_MEANS[self.binary.code or 0](recalls))
