from __future__ import annotations

import math
from collections.abc import Hashable
from typing import Any

import numpy as np

from ocmo._kernels import Record, step
from ocmo._kernels.access import Slots, row_length, slot_at, value_at
from ocmo._kernels.records import doubles
from ocmo.base.links import sigmoid
from ocmo.baselines._duals import nearest_dual
from ocmo.baselines._objective import CONCAVE_MEANS
from ocmo.baselines._online import RATE, OnlineBaseline
from ocmo.common.checks import Setting, number
from ocmo.cpe.averaging import fold_small_scale, margins
from ocmo.cpe.kernels import LearnerKernels
from ocmo.metrics import formulas
from ocmo.metrics.names import MetricLike


@step
def _score(state: Record, table: np.ndarray, slots: Slots, values: np.ndarray) -> float:
    _, summed = margins(state, table, slots, values)
    return sigmoid(summed / max(state.events, 1.0))


@step
def _ascend(state: Record, table: np.ndarray, slots: Slots, values: np.ndarray, update: float) -> None:
    raw_update = update / state.scale
    scale_sum = state.scale_sum
    growth = 0.0
    for k in range(row_length(table, slots, values)):
        row = table[slot_at(table, slots, k)]
        change = raw_update * value_at(values, k)
        growth += change * (2 * row.raw + change)
        row.raw += change
        row.offset -= scale_sum * change
    state.squared_norm += state.scale**2 * growth + update * (2 * state.intercept + update)
    state.intercept += update


@step
def _project(state: Record, table: np.ndarray) -> None:
    if state.squared_norm <= state.radius**2:
        return
    if state.squared_norm < math.inf:
        shrink = state.radius / math.sqrt(state.squared_norm)
        state.squared_norm = state.radius**2
    else:  # After an overflow, start again.
        shrink = 0.0
        state.squared_norm = 0.0
    state.scale *= shrink
    state.intercept *= shrink
    fold_small_scale(state, table)


@step
def _update_duals(state: Record, positive: bool, reward: float) -> None:
    """Descend on the class weights: a class that earns more gets less."""
    drift = 0.0
    if state.code == formulas.Q_MEAN:
        drift = 1.0  # The gradient of its conjugate. That of the others is zero.
    elif state.code == formulas.G_MEAN:
        drift = -1 / math.sqrt(math.sqrt(state.events))  # A bonus that keeps both rewards off zero.
    rate = state.dual_rate / math.sqrt(state.events)
    state.positive_dual, state.negative_dual = nearest_dual(
        state.code,
        state.positive_dual + rate * (drift - (reward if positive else 0.0)),
        state.negative_dual + rate * (drift - (0.0 if positive else reward)),
    )


@step
def _learn(
    state: Record, table: np.ndarray, slots: Slots, values: np.ndarray, positive: bool, weight: float
) -> float:
    latest, summed = margins(state, table, slots, values)
    averaged = summed / max(state.events, 1.0)
    state.events += 1
    state.positives += weight * positive
    state.negatives += weight * (not positive)
    share = ((state.positives if positive else state.negatives) + 1) / (state.positives + state.negatives + 2)
    sign = 1.0 if positive else -1.0
    importance = weight / share
    reward = 1.0
    if sign * latest < 1:
        reward = sign * latest
        dual = state.positive_dual if positive else state.negative_dual
        rate = state.learning_rate / math.sqrt(state.events)
        _ascend(state, table, slots, values, sign * rate * dual * importance)
    _project(state, table)
    _update_duals(state, positive, importance * reward)
    state.scale_sum += state.scale
    state.intercept_sum += state.intercept
    return sigmoid(averaged)


class SPADE(OnlineBaseline):
    """Stochastic primal-dual ascent on a concave mean of TPR and TNR, by an averaged linear model.

    Algorithm 1 of Narasimhan et al. [^1]. Each rate is replaced by its class's mean of
    `min(1, y * margin)`. The weights ascend on a mix of the two, and the mix descends within the
    metric's dual set, toward the class that is doing worse.

    The hinge reward, the dual start (1/2, 1/2), the projections, the running estimate of the class
    ratio and the intercept are reconstructed.

    Parameters
    ----------
    metric
        H-mean, Q-mean, G-mean, or the minimum of the two rates.
    learning_rate
        Step `t` of the weights has the rate `learning_rate / sqrt(t)`.
    dual_rate
        Likewise for the mix.
    radius
        The weights, with the intercept, stay within this length. Each time that they have been shrunk
        a millionfold costs one pass over all features, so a small radius is slow on wide data.
    hash_bits
        Hash features into `2 ** hash_bits` slots, so that memory is bounded.
    pos_label
        The positive label. False/True, 0/1, -1/+1 and no/yes need none.

    Examples
    --------
    >>> from river import datasets, evaluate, metrics
    >>> from ocmo import baselines
    >>> evaluate.progressive_val_score(datasets.Phishing(), baselines.SPADE("gmean"), metrics.GeometricMean())
    GeometricMean: 8...%

    References
    ----------
    [^1]: Narasimhan, Kar and Jain, ICML 2015. Optimizing non-decomposable performance measures: a
        tale of two classes.
    """

    _kernels = LearnerKernels(
        "spade",
        _score,
        _learn,
        row=doubles("raw", "offset"),
        learned=[
            *doubles("events", "positives", "negatives", "positive_dual", "negative_dual"),
            *doubles("scale", "scale_sum", "squared_norm", "intercept", "intercept_sum"),
        ],
        settings=[("code", "i8"), *doubles("learning_rate", "dual_rate", "radius")],
    )
    _metrics = CONCAVE_MEANS
    dual_rate = Setting(RATE)
    radius = Setting(number(1e-20, 1e20))

    def __init__(
        self,
        metric: MetricLike = "hmean",
        *,
        learning_rate: float = 1.0,
        dual_rate: float = 0.1,
        radius: float = 1000.0,
        hash_bits: int | None = None,
        pos_label: Any = None,
    ) -> None:
        self.dual_rate = dual_rate
        self.radius = radius
        super().__init__(metric, learning_rate, hash_bits, pos_label)
        self.set_fields(scale=1.0, positive_dual=0.5, negative_dual=0.5)

    def configure(self) -> None:
        super().configure()
        self.set_fields(dual_rate=self.dual_rate, radius=self.radius)

    def forget(self, feature: Hashable, value: Any) -> None:
        state = self._states[0]
        weights = state["scale"] * self._table.rows["raw"][self._table.slots_naming(feature, value)]
        state["squared_norm"] -= weights @ weights
        super().forget(feature, value)
