from __future__ import annotations

import math
from collections.abc import Hashable
from typing import Any

import numpy as np

from ocmo._kernels import Record, lanes, step
from ocmo._kernels.access import KEY_HASH, Slots, entry_at, is_spare, row_length, slot_at, take_key_hash
from ocmo._kernels.hashing import hash_category, hash_column
from ocmo._kernels.lanes import Lanes
from ocmo._kernels.records import Fields, doubles
from ocmo.base.links import sigmoid
from ocmo.common.checks import Setting, integer
from ocmo.cpe import _experts as experts
from ocmo.cpe._scaling import is_informative, observe, standardised
from ocmo.cpe._tuning import SelfTuning
from ocmo.cpe.kernels import LearnerKernels

_UNITS = 64  # In the hidden layer. A power of two, for the lanes.
# AdaGrad's rates.
_INPUT_RATE = 0.15
_OUTPUT_RATE = 0.2
_OFFSET_RATE = 0.5
_GATE_RATE = 0.5
_DAMPING = 0.01  # Keeps a weight's first small gradient from causing a full step.
_NO_FADING = 1.0  # The share of past squared gradients that each step retains.
_INITIAL_SIZE = 0.3  # Of the biases and the output weights.
_BIAS_KEY = 1  # Stands for a key's hash when the biases are drawn.
_OUTPUT_KEY = 2  # Likewise for the first output's weights. Further outputs count on from it.
_HALF_HASH_RANGE = 2**31  # Hashes have 32 bits.
_ACTIVITY_MEMORY = 10_000.0  # In events.


def _per_unit(*names: str) -> Fields:
    return [(name, "f4", (_UNITS,)) for name in names]


INPUTS: Fields = [*_per_unit("inputs", "input_squares"), KEY_HASH]
UNITS: Fields = [*_per_unit("biases", "bias_squares"), *doubles("gate", "gate_squares")]
OUTPUT: Fields = [*_per_unit("outputs", "output_squares"), *doubles("offset", "offset_squares")]
ROW: Fields = [*experts.ROW, *INPUTS]
STATE: Fields = [*experts.STATE, *experts.STEADY, *UNITS, *OUTPUT, *_per_unit("activity")]


@step
def _draw(field: np.ndarray, seed: int, key_hash: int, size: float) -> None:
    """Fill a field with numbers between -size and size that depend only on the seed and the key."""
    stream = hash_category(hash_column(seed), key_hash)
    for unit in range(len(field)):
        field[unit] = size * (hash_category(stream, unit) / _HALF_HASH_RANGE - 1)


@step
def hidden_layer(state: Record, table: np.ndarray, slots: Slots, values: np.ndarray) -> Lanes:
    sums = lanes.double(lanes.load(state.biases))
    for k in range(row_length(table, slots, values)):
        row = table[slot_at(table, slots, k)]
        value = entry_at(values, k)
        if is_informative(row, value):
            sums += standardised(row, value) * lanes.double(lanes.load(row.inputs))
    return lanes.maximum(lanes.single(sums), 0.0)


@step
def output(state: Record, hidden: Lanes) -> float:
    return state.offset + lanes.total(lanes.double(lanes.load(state.outputs) * hidden))


@step
def gated(state: Record, linear: float, nonlinear: float) -> float:
    return linear + state.gate * (nonlinear - linear)


@step
def margin(state: Record, table: np.ndarray, slots: Slots, values: np.ndarray) -> float:
    latest, averaged, _ = experts.margins(state, table, slots, values)
    experts.remember(state, latest, averaged)
    hidden = hidden_layer(state, table, slots, values)
    return gated(state, experts.mixed(state, latest, averaged), output(state, hidden))


@step
def teach_gate(state: Record, gradient: float) -> None:
    state.gate_squares += gradient * gradient
    state.gate = min(max(state.gate + _GATE_RATE * gradient / math.sqrt(state.gate_squares + 1), 0.0), 1.0)


@step
def teach_output(output: Record, seed: int, number: int, hidden: Lanes, error: float) -> Lanes:
    """Learn the weights of one output. Returns the gradient at each unit's sum."""
    if output.events == 1:
        _draw(output.outputs, seed, _OUTPUT_KEY + number, _INITIAL_SIZE)
    gradients = error * lanes.load(output.outputs) * lanes.above(hidden, 0.0)
    experts.descend(output.outputs, output.output_squares, error * hidden, _OUTPUT_RATE, _NO_FADING, _DAMPING)
    output.offset_squares += error * error
    output.offset += _OFFSET_RATE * error / math.sqrt(output.offset_squares + 1)
    return gradients


@step
def teach_biases(state: Record, gradients: Lanes) -> None:
    if state.events == 1:
        _draw(state.biases, state.seed, _BIAS_KEY, _INITIAL_SIZE)
    experts.descend(state.biases, state.bias_squares, gradients, _INPUT_RATE, _NO_FADING, _DAMPING)


@step
def teach_inputs(
    state: Record, table: np.ndarray, slot: np.uint64, gradients: Lanes, squared_norm: float
) -> None:
    row = table[slot]
    if row.count == 1:
        _draw(row.inputs, state.seed, take_key_hash(table, slot), 1 / math.sqrt(squared_norm))
    experts.descend(row.inputs, row.input_squares, gradients, _INPUT_RATE, _NO_FADING, _DAMPING)


@step
def teach(
    state: Record, table: np.ndarray, slots: Slots, values: np.ndarray, positive: bool, weight: float
) -> tuple[float, float]:
    """Learn an event that has been counted. Returns its margin from before, and its steady one."""
    latest, averaged, squared_norm = experts.margins(state, table, slots, values)
    hidden = hidden_layer(state, table, slots, values)
    linear = experts.mixed(state, latest, averaged)
    nonlinear = output(state, hidden)
    live = gated(state, linear, nonlinear)
    steady = gated(state, experts.steady_margin(state, averaged), nonlinear)

    errors = experts.judge(state, latest, averaged, positive, weight)
    rates = experts.feature_rates(squared_norm)
    teach_gate(state, weight * (positive - sigmoid(live)) * (nonlinear - linear))
    gradients = teach_output(state, state.seed, 0, hidden, weight * (positive - sigmoid(nonlinear)))
    teach_biases(state, gradients)
    active = lanes.above(hidden, 0.0)
    activity = lanes.load(state.activity)
    lanes.store(state.activity, activity + (active - activity) * (1 / min(state.events, _ACTIVITY_MEMORY)))
    for k in range(row_length(table, slots, values)):
        slot = slot_at(table, slots, k)
        value = entry_at(values, k)
        row = table[slot]
        if not is_spare(table, slot) and observe(row, value, state.events):
            z = standardised(row, value)
            experts.teach_feature(row, z, errors, rates)
            teach_inputs(state, table, slot, gradients * z, squared_norm)
    experts.teach_intercepts(state, errors)
    return live, steady


@step
def _score(state: Record, table: np.ndarray, slots: Slots, values: np.ndarray) -> float:
    return sigmoid(margin(state, table, slots, values))


@step
def _learn(
    state: Record, table: np.ndarray, slots: Slots, values: np.ndarray, positive: bool, weight: float
) -> float:
    weight = experts.count_event(state, weight)
    live, steady = teach(state, table, slots, values, positive, weight)
    experts.count_steady(state, steady, positive, weight)
    return sigmoid(live)


def slopes(state: Record, rows: np.ndarray) -> np.ndarray:
    """The change in log odds per standardised unit of each row's feature, averaged over recent events."""
    linear = experts.mixed_weights(state, rows)
    return linear + state["gate"] * (rows["inputs"] @ (state["outputs"] * state["activity"]) - linear)


def parts(state: Record, rows: np.ndarray, z: np.ndarray) -> tuple[float, np.ndarray]:
    """A typical event's margin, and what each feature adds: each unit's change is shared by what fed it."""
    fed = rows["inputs"] * z[:, None]
    typical = state["biases"].astype(float)
    gate = state["gate"]
    moved = fed.sum(axis=0)
    resting = np.maximum(typical, 0)
    change = np.maximum(typical + moved, 0) - resting
    passed = np.divide(change, moved, out=1.0 * (typical > 0), where=moved != 0)
    resting_output = state["offset"] + resting @ state["outputs"]
    baseline = (1 - gate) * experts.mixed_intercept(state) + gate * resting_output
    linear = (1 - gate) * experts.mixed_weights(state, rows) * z
    nonlinear = gate * fed @ (passed * state["outputs"])
    return float(baseline), linear + nonlinear


class Network(SelfTuning):
    """A small neural network that tunes itself, for classes that no straight line separates.

    One layer of 64 ReLU units learns beside a `Logistic`, on the same standardised features. A gate
    between the two starts at the linear model, and moves towards the network as far as that lowers
    the loss. It keeps 648 bytes a feature.

    Parameters
    ----------
    seed
        With a feature's name, it fixes the initial weights of that feature.
    hash_bits
        Hash features into `2 ** hash_bits` slots, so that memory is bounded.
    pos_label
        The positive label. False/True, 0/1, -1/+1 and no/yes need none.

    Examples
    --------
    >>> from river import datasets, evaluate, metrics
    >>> from ocmo import cpe
    >>> evaluate.progressive_val_score(datasets.Bananas(), cpe.Logistic(), metrics.Accuracy())
    Accuracy: 5...%
    >>> evaluate.progressive_val_score(datasets.Bananas(), cpe.Network(), metrics.Accuracy())
    Accuracy: 8...%
    """

    _kernels = LearnerKernels(
        "network", _score, _learn, row=ROW, learned=STATE, settings=[("seed", "i8")], memo=experts.MEMO
    )
    seed = Setting(integer(0, 2**63 - 1), mutable=False)

    def __init__(self, *, seed: int = 0, hash_bits: int | None = None, pos_label: Any = None) -> None:
        self.seed = seed
        super().__init__(hash_bits, pos_label)

    def configure(self) -> None:
        self.set_fields(seed=self.seed)

    def _parts(self, rows: np.ndarray, z: np.ndarray) -> tuple[float, np.ndarray]:
        return parts(self._states[0], rows, z)

    def strengths(self) -> dict[Hashable, float]:
        """The change in log odds per standardised unit of each feature, averaged over recent events."""
        names, rows = self._table.by_name()
        return dict(zip(names, slopes(self._states[0], rows).tolist(), strict=True))
