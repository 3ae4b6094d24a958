from __future__ import annotations

from typing import Any

import numpy as np

from ocmo._kernels import Record, step, vector_step
from ocmo._kernels.access import Slots, row_length, slot_at, value_at
from ocmo.base.links import sigmoid
from ocmo.common.checks import Setting, choice, number
from ocmo.cpe.compiled import CompiledLearner
from ocmo.cpe.kernels import LearnerKernels
from ocmo.cpe.links import PLATT, platt_learn, platt_score

# Pegasos' recursion w <- (1 - 1/t) w - gradient / (l2 t) unrolls to w = -sum(gradients) / (l2 t).
# Keeping that sum makes the shrinking of all weights free.


@vector_step
def _dense_dot(table: np.ndarray, values: np.ndarray) -> float:
    total = 0.0
    for k in range(row_length(table, None, values)):
        total += table[slot_at(table, None, k)].sum * value_at(values, k)
    return total


@step
def _sparse_dot(table: np.ndarray, slots: Slots, values: np.ndarray) -> float:
    # Two scalar sums: they overlap, and beat the gather instructions that a vector loop would use.
    even = 0.0
    odd = 0.0
    length = row_length(table, slots, values)
    for k in range(0, length - 1, 2):
        even += table[slot_at(table, slots, k)].sum * value_at(values, k)
        odd += table[slot_at(table, slots, k + 1)].sum * value_at(values, k + 1)
    if length % 2:
        even += table[slot_at(table, slots, length - 1)].sum * value_at(values, length - 1)
    return even + odd


@step
def _margin(state: Record, table: np.ndarray, slots: Slots, values: np.ndarray) -> float:
    dot = _dense_dot(table, values) if slots is None else _sparse_dot(table, slots, values)
    return (dot + state.intercept_sum) / (state.l2 * state.weight_seen) if state.weight_seen > 0 else 0.0


@step
def _score(state: Record, table: np.ndarray, slots: Slots, values: np.ndarray) -> float:
    margin = _margin(state, table, slots, values)
    return platt_score(state, margin) if state.hinge else sigmoid(margin)


@step
def _learn(
    state: Record, table: np.ndarray, slots: Slots, values: np.ndarray, positive: bool, weight: float
) -> float:
    margin = _margin(state, table, slots, values)
    if state.hinge:
        probability = platt_learn(state, margin, positive, weight)
        sign = 1.0 if positive else -1.0
        update = weight * sign if sign * margin < 1 else 0.0
    else:
        probability = sigmoid(margin)
        update = weight * (positive - probability)
    state.weight_seen += weight
    if update != 0:
        state.intercept_sum += update
        for k in range(row_length(table, slots, values)):
            table[slot_at(table, slots, k)].sum += update * value_at(values, k)
    return probability


class Pegasos(CompiledLearner):
    """A linear model trained by SGD at the rate `1 / (l2 * t)`: the learner of the OCMO paper.

    From Shalev-Shwartz et al. [^1], without the optional projection. The intercept is one more
    regularised weight. It suits rows of about unit length, and keeps 8 bytes a feature.

    Parameters
    ----------
    l2
        The strength of the regularisation.
    loss
        "log", or "hinge", whose margins become probabilities by online Platt scaling.
    hash_bits
        Hash features into `2 ** hash_bits` slots, so that memory is bounded.
    pos_label
        The positive label. False/True, 0/1, -1/+1 and no/yes need none.

    Examples
    --------
    >>> from river import datasets, evaluate, metrics
    >>> from ocmo import cpe
    >>> evaluate.progressive_val_score(datasets.Phishing(), cpe.Pegasos(l2=0.01), metrics.Accuracy())
    Accuracy: 8...%

    References
    ----------
    [^1]: Shalev-Shwartz, Singer, Srebro and Cotter, 2011. Pegasos: primal estimated sub-gradient
        solver for SVM.
    """

    _kernels = LearnerKernels(
        "pegasos",
        _score,
        _learn,
        row=[("sum", "f8")],
        learned=[("weight_seen", "f8"), ("intercept_sum", "f8"), *PLATT],
        settings=[("l2", "f8"), ("hinge", "i8")],
    )
    l2 = Setting(number(1e-20, 1e20))
    loss = Setting(choice("log", "hinge"), mutable=False)

    def __init__(
        self, l2: float = 1e-4, *, loss: str = "log", hash_bits: int | None = None, pos_label: Any = None
    ) -> None:
        self.l2 = l2
        self.loss = loss
        super().__init__(hash_bits, pos_label)

    def configure(self) -> None:
        self.set_fields(l2=self.l2, hinge=self.loss == "hinge")
