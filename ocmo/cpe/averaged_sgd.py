from __future__ import annotations

import math
from typing import Any

import numpy as np

from ocmo._kernels import Record, step
from ocmo._kernels.access import Slots, row_length, slot_at, value_at
from ocmo._kernels.records import doubles
from ocmo.base.links import sigmoid
from ocmo.common.checks import Setting, integer, number
from ocmo.cpe.averaging import fold_small_scale, quick_margins
from ocmo.cpe.compiled import CompiledLearner
from ocmo.cpe.kernels import LearnerKernels


@step
def _margins(state: Record, table: np.ndarray, slots: Slots, values: np.ndarray) -> tuple[float, float]:
    """The margins of the latest weights and of the averaged ones."""
    latest, summed = quick_margins(state, table, slots, values)
    return latest, summed / state.averaged if state.averaged > 0 else latest


@step
def _score(state: Record, table: np.ndarray, slots: Slots, values: np.ndarray) -> float:
    _, averaged = _margins(state, table, slots, values)
    return sigmoid(averaged)


@step
def _learn(
    state: Record, table: np.ndarray, slots: Slots, values: np.ndarray, positive: bool, weight: float
) -> float:
    latest, averaged = _margins(state, table, slots, values)
    state.events += 1
    rate = weight * state.learning_rate / math.sqrt(state.events)
    update = rate * (positive - sigmoid(latest))
    state.scale /= 1 + rate * state.l2
    fold_small_scale(state, table)
    raw_update = update / state.scale
    offset_update = raw_update * state.scale_sum
    for k in range(row_length(table, slots, values)):
        row = table[slot_at(table, slots, k)]
        value = value_at(values, k)
        row.raw += raw_update * value
        row.offset -= offset_update * value
    state.intercept += update
    if state.events > state.average_after:
        state.averaged += 1
        state.scale_sum += state.scale
        state.intercept_sum += state.intercept
    return sigmoid(averaged)


class AveragedSGD(CompiledLearner):
    """Logistic regression by SGD at the rate `learning_rate / sqrt(t)`, scored by its averaged weights.

    The learner of the FOFO paper. It wants features of about unit scale, and keeps 16 bytes for each.

    Parameters
    ----------
    learning_rate
        The rate of the first step.
    l2
        Each step divides the weights, but not the intercept, by `1 + rate * l2`.
    average_after
        How many events to leave out of the average. Until then the latest weights score.
    hash_bits
        Hash features into `2 ** hash_bits` slots, so that memory is bounded.
    pos_label
        The positive label. False/True, 0/1, -1/+1 and no/yes need none.

    Examples
    --------
    >>> from river import datasets, evaluate, metrics
    >>> from ocmo import cpe
    >>> evaluate.progressive_val_score(datasets.Phishing(), cpe.AveragedSGD(), metrics.Accuracy())
    Accuracy: 8...%
    """

    _kernels = LearnerKernels(
        "averaged_sgd",
        _score,
        _learn,
        row=[("raw", "f8"), ("offset", "f8")],
        learned=doubles("events", "averaged", "scale", "scale_sum", "intercept", "intercept_sum"),
        settings=[("learning_rate", "f8"), ("l2", "f8"), ("average_after", "i8")],
    )
    learning_rate = Setting(number(0, 1e20, ends="(]"))
    l2 = Setting(number(0, 1e20))
    average_after = Setting(integer(0), mutable=False)

    def __init__(
        self,
        learning_rate: float = 1.0,
        *,
        l2: float = 0.0,
        average_after: int = 0,
        hash_bits: int | None = None,
        pos_label: Any = None,
    ) -> None:
        self.learning_rate = learning_rate
        self.l2 = l2
        self.average_after = average_after
        super().__init__(hash_bits, pos_label)
        self.set_fields(scale=1.0)

    def configure(self) -> None:
        self.set_fields(learning_rate=self.learning_rate, l2=self.l2, average_after=self.average_after)
