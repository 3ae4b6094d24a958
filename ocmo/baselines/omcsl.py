from __future__ import annotations

import math
from typing import Any

import numpy as np

from ocmo._kernels import Record, lanes, step
from ocmo._kernels.access import Slots, row_length, slot_at, value_at
from ocmo._kernels.hashing import hash_category, hash_column
from ocmo._kernels.lanes import Lanes
from ocmo._kernels.records import doubles
from ocmo.base.links import sigmoid
from ocmo.baselines._objective import F_MEASURES
from ocmo.baselines._online import OnlineBaseline
from ocmo.common.checks import Setting, integer, number, optional
from ocmo.cpe.kernels import LearnerKernels
from ocmo.metrics import formulas
from ocmo.metrics.names import MetricLike

_LEARNERS = 10
_EACH = (_LEARNERS,)
_HASH_RANGE = 2**32


@step
def _drawn(state: Record) -> int:
    """Who answers now. The draw is a hash of the seed and the event count, so asking changes nothing."""
    merits = state.merits
    best = 0
    for learner in range(1, _LEARNERS):
        if merits[learner] > merits[best]:
            best = learner
    if state.gamma == math.inf:
        return best
    total = 0.0
    for learner in range(_LEARNERS):
        total += math.exp(state.gamma * (merits[learner] - merits[best]))
    left = total * hash_category(hash_column(state.seed), hash_column(state.events)) / _HASH_RANGE
    for learner in range(_LEARNERS):
        left -= math.exp(state.gamma * (merits[learner] - merits[best]))
        if left < 0:
            return learner
    return best


@step
def _score(state: Record, table: np.ndarray, slots: Slots, values: np.ndarray) -> float:
    learner = _drawn(state)
    margin = state.intercepts[learner]
    for k in range(row_length(table, slots, values)):
        margin += table[slot_at(table, slots, k)].weights[learner] * value_at(values, k)
    return sigmoid(margin)


@step
def _margins(state: Record, table: np.ndarray, slots: Slots, values: np.ndarray) -> Lanes:
    margins = lanes.load(state.intercepts)
    for k in range(row_length(table, slots, values)):
        margins += lanes.load(table[slot_at(table, slots, k)].weights) * value_at(values, k)
    return margins


@step
def _judge(state: Record, margins: Lanes, positive: bool, weight: float) -> None:
    alerts = weight * lanes.above(margins, 0.0)
    if positive:
        lanes.store(state.tp, lanes.load(state.tp) + alerts)
        lanes.store(state.fn, lanes.load(state.fn) + (weight - alerts))
    else:
        lanes.store(state.fp, lanes.load(state.fp) + alerts)
    for learner in range(_LEARNERS):
        tp = state.tp[learner]
        fp = state.fp[learner]
        fn = state.fn[learner]
        state.merits[learner] = formulas.value(state.code, state.beta_squared, 0.0, tp, fp, fn, 0.0)


@step
def _learn(
    state: Record, table: np.ndarray, slots: Slots, values: np.ndarray, positive: bool, weight: float
) -> float:
    margins = _margins(state, table, slots, values)
    lanes.store(state.margins, margins)  # A single lane can be read only from memory.
    score = sigmoid(state.margins[_drawn(state)])
    _judge(state, margins, positive, weight)
    state.events += 1
    sign = 1.0 if positive else -1.0
    false_alarm = lanes.load(state.false_alarm_costs)
    costs = 1.0 - false_alarm if positive else false_alarm
    rate = sign * weight * state.learning_rate / math.sqrt(max(state.events, 1))
    updates = rate * costs * lanes.above(1.0, sign * margins)
    lanes.store(state.intercepts, lanes.load(state.intercepts) + updates)
    for k in range(row_length(table, slots, values)):
        weights = table[slot_at(table, slots, k)].weights
        lanes.store(weights, lanes.load(weights) + updates * value_at(values, k))
    return score


class OMCSL(OnlineBaseline):
    """Online multiple cost-sensitive learning: ten linear models, of which the better ones answer.

    After Yan et al. [^1]. Model `j` has the hinge loss, and charges `j / (11 * (1 + beta²))` for a
    false alarm and the rest of 1 for a miss. The one that answers is drawn with odds
    `exp(gamma * metric)`, by the metric of its own decisions so far.

    It is reconstructed from descriptions of the paper, which was not at hand. The step schedule and
    `gamma` are choices made here; F-beta and Jaccard are extensions.

    Parameters
    ----------
    metric
        F1, any F-beta, or Jaccard.
    learning_rate
        Step `t` has the rate `learning_rate / sqrt(t)`.
    gamma
        How strongly the draw favours the better models. With None the best one always answers, which
        suits a held-out test. It has no effect on what is learned.
    seed
        Fixes the draws. There is one for each event learned.
    hash_bits
        Hash features into `2 ** hash_bits` slots, so that memory is bounded.
    pos_label
        The positive label. False/True, 0/1, -1/+1 and no/yes need none.

    Examples
    --------
    >>> from river import datasets, evaluate, metrics
    >>> from ocmo import baselines
    >>> evaluate.progressive_val_score(datasets.Phishing(), baselines.OMCSL("f1"), metrics.F1())
    F1: 8...%

    References
    ----------
    [^1]: Yan, Yang, Yang and Han, AAAI 2017. A framework of online learning with imbalanced streaming
        data.
    """

    _kernels = LearnerKernels(
        "omcsl",
        _score,
        _learn,
        row=[("weights", "f8", _EACH)],
        learned=[
            ("events", "i8"),
            *((name, "f8", _EACH) for name in ("intercepts", "tp", "fp", "fn", "merits")),
        ],
        settings=[
            ("code", "i8"),
            ("seed", "i8"),
            *doubles("learning_rate", "beta_squared", "gamma"),
            ("false_alarm_costs", "f8", _EACH),
            ("margins", "f8", _EACH),
        ],
    )
    _metrics = F_MEASURES
    gamma = Setting(optional(number(0)))
    seed = Setting(integer(0), mutable=False)

    def __init__(
        self,
        metric: MetricLike = "f1",
        *,
        learning_rate: float = 1.0,
        gamma: float | None = 100.0,
        seed: int = 0,
        hash_bits: int | None = None,
        pos_label: Any = None,
    ) -> None:
        self.gamma = gamma
        self.seed = seed
        super().__init__(metric, learning_rate, hash_bits, pos_label)
        beta_squared, _ = self.metric.parameters
        costs = np.arange(1, _LEARNERS + 1) / ((_LEARNERS + 1) * (1 + beta_squared))
        self.set_fields(seed=self.seed, beta_squared=beta_squared, false_alarm_costs=costs)

    def configure(self) -> None:
        super().configure()
        self.set_fields(gamma=math.inf if self.gamma is None else self.gamma)
