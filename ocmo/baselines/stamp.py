from __future__ import annotations

import math
from typing import Any

import numpy as np

from ocmo._kernels import Record, step
from ocmo._kernels.access import Slots, row_length, slot_at, value_at
from ocmo._kernels.records import doubles
from ocmo.base.links import sigmoid
from ocmo.baselines._objective import F_MEASURES
from ocmo.baselines._online import OnlineBaseline
from ocmo.common.checks import Setting, integer
from ocmo.cpe.kernels import LearnerKernels
from ocmo.metrics import formulas
from ocmo.metrics.names import MetricLike


@step
def _margin(state: Record, table: np.ndarray, slots: Slots, values: np.ndarray) -> float:
    margin = state.intercept
    for k in range(row_length(table, slots, values)):
        margin += table[slot_at(table, slots, k)].weight * value_at(values, k)
    return margin


@step
def _score(state: Record, table: np.ndarray, slots: Slots, values: np.ndarray) -> float:
    return sigmoid(_margin(state, table, slots, values))


@step
def _cost(state: Record, positive: bool) -> float:
    """What a mistake costs in the linear problem that asks whether the level can be beaten."""
    if state.code == formulas.JACCARD:
        return 1.0 if positive else state.level
    false_alarm = state.level / (1 + state.beta_squared)
    return 1 - false_alarm if positive else false_alarm


@step
def _end_round(state: Record) -> None:
    if state.tp + state.fn > 0:
        state.level = formulas.value(state.code, state.beta_squared, 0.0, state.tp, state.fp, state.fn, 0.0)
    state.tp = 0.0
    state.fp = 0.0
    state.fn = 0.0
    state.round_events = 0.0
    state.stage_length *= 2


@step
def _learn(
    state: Record, table: np.ndarray, slots: Slots, values: np.ndarray, positive: bool, weight: float
) -> float:
    margin = _margin(state, table, slots, values)
    state.round_events += 1
    if state.round_events <= state.stage_length:
        state.steps += 1
        sign = 1.0 if positive else -1.0
        if sign * margin < 1:
            update = sign * weight * _cost(state, positive) * state.learning_rate / math.sqrt(state.steps)
            state.intercept += update
            for k in range(row_length(table, slots, values)):
                table[slot_at(table, slots, k)].weight += update * value_at(values, k)
    else:
        alert = margin > 0
        state.tp += weight * (alert & positive)
        state.fp += weight * (alert & (not positive))
        state.fn += weight * ((not alert) & positive)
        if state.round_events >= 2 * state.stage_length:
            _end_round(state)
    return sigmoid(margin)


class STAMP(OnlineBaseline):
    """Stochastic alternating maximisation of an F-measure, by a linear model with the hinge loss.

    Algorithm 3 of Narasimhan et al. [^1]. A round trains on one stage of events, with class costs
    set by a level, then holds the model still for another and takes the metric of its decisions as
    the new level. Each round is twice as long as the last, so about half of a stream trains nothing.

    The costs are derived for any class ratio; the paper prints them for balanced F1. The hinge
    reward, the step schedule, the equal stages and the intercept are reconstructed.

    Parameters
    ----------
    metric
        F1, any F-beta, or Jaccard.
    learning_rate
        Training step `t` has the rate `learning_rate / sqrt(t)`.
    first_stage
        The events in each stage of the first round.
    hash_bits
        Hash features into `2 ** hash_bits` slots, so that memory is bounded.
    pos_label
        The positive label. False/True, 0/1, -1/+1 and no/yes need none.

    Examples
    --------
    >>> from river import datasets, evaluate, metrics
    >>> from ocmo import baselines
    >>> model = baselines.STAMP("f1", first_stage=10)
    >>> evaluate.progressive_val_score(datasets.Phishing(), model, metrics.F1())
    F1: 8...%

    References
    ----------
    [^1]: Narasimhan, Kar and Jain, ICML 2015. Optimizing non-decomposable performance measures: a
        tale of two classes.
    """

    _kernels = LearnerKernels(
        "stamp",
        _score,
        _learn,
        row=doubles("weight"),
        learned=doubles("intercept", "steps", "level", "stage_length", "round_events", "tp", "fp", "fn"),
        settings=[("code", "i8"), *doubles("learning_rate", "beta_squared")],
    )
    _metrics = F_MEASURES
    first_stage = Setting(integer(1), mutable=False)

    def __init__(
        self,
        metric: MetricLike = "f1",
        *,
        learning_rate: float = 1.0,
        first_stage: int = 100,
        hash_bits: int | None = None,
        pos_label: Any = None,
    ) -> None:
        self.first_stage = first_stage
        super().__init__(metric, learning_rate, hash_bits, pos_label)
        beta_squared, _ = self.metric.parameters
        self.set_fields(stage_length=self.first_stage, beta_squared=beta_squared)
