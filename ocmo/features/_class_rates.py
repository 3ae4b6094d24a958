"""The compiled side of `ClassHistory`: for each value of a category, the classes that it most often has.

No class has a place of its own in a row. A class takes the place with the least to lose, so the table's size
does not depend on how many classes there are, and none is favoured for its name or for coming first.
"""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from ocmo._kernels import Record, event_kernel, kernel, step
from ocmo._kernels.hashing import mix
from ocmo._kernels.records import doubles, record_type
from ocmo.base.steps import SERVE, TELL_HISTORY

FIGURES = ("rate", "rate of late", "rate just now")
PLACES = 8  # How many classes a value keeps.
STEP = 0.5  # Figures are log odds in whole steps, for the reason that `History` rounds its own.
# A place as it is served: 1 more than its class's code, or 0 if it is free; and then its figures, in steps.
PLACE_SIZE = 1 + len(FIGURES)

_HALF_LIVES = (1e6, 3_000.0, 100.0)  # In labels.
_N_MEMORIES = len(_HALF_LIVES)
_PRIOR_EVENTS = 5.0  # A value's rate starts as the stream's, with the weight of this many events.
_MAX_WEIGHT = 1e4  # Relative to the mean.
_MAX_STEPS = 100.0  # Far beyond any real figure, and within what a place can hold.
_WAYS = 4  # A value may be in any of this many rows, and takes over the one with the least to lose.

_WEIGHTS = ("weights", "f4", (_N_MEMORIES,))
ENTITY = record_type(
    doubles("labels_then"),
    [("identity", "u4"), _WEIGHTS, ("positives", "f4", (PLACES, _N_MEMORIES)), ("tenants", "i2", (PLACES,))],
)
CLASS = record_type(doubles("labels_then"), [("positives", "f8", (_N_MEMORIES,))])
STATE = record_type(doubles("labels", "mean_weight"), [("weights", "f8", (_N_MEMORIES,))])


@step
def _fading(state: Record, record: Record, memory: int) -> float:
    elapsed = max(state.labels - record.labels_then, 0.0)
    return math.exp(elapsed * (-math.log(2) / _HALF_LIVES[memory]))


@step
def _first_way(table: np.ndarray, identity: int) -> int:
    return mix(identity) % (len(table) // _WAYS) * _WAYS


@step
def _find(table: np.ndarray, identity: int) -> int:
    first = _first_way(table, identity)
    for slot in range(first, first + _WAYS):
        if table[slot].identity == identity:
            return slot
    return -1


@step
def _claim(state: Record, table: np.ndarray, identity: int) -> int:
    found = _find(table, identity)
    if found >= 0:
        return found
    found = first = _first_way(table, identity)
    least = math.inf
    for slot in range(first, first + _WAYS):
        worth = table[slot].weights[0] / (1.0 + abs(state.labels - table[slot].labels_then))
        if worth < least:
            found = slot
            least = worth
    row = table[found]
    row.identity = identity
    for memory in range(_N_MEMORIES):
        row.weights[memory] = 0.0
        for place in range(PLACES):
            row.positives[place, memory] = 0.0
    for place in range(PLACES):
        row.tenants[place] = 0
    return found


@step
def _place_for(row: Record, code: int) -> int:
    """The class's place. Recent labels count in every memory, so a newcomer is not the next to go."""
    found = 0
    least = math.inf
    for place in range(PLACES):
        if row.tenants[place] == code + 1:
            return place
        worth = 0.0
        for memory in range(_N_MEMORIES):
            worth += row.positives[place, memory]
        if worth < least:
            found = place
            least = worth
    row.tenants[found] = code + 1
    for memory in range(_N_MEMORIES):
        row.positives[found, memory] = 0.0
    return found


@step
def _look_at_row(state: Record, classes: np.ndarray, row: Record, served: np.ndarray) -> None:
    """Rates are log odds relative to the stream's."""
    for memory in range(_N_MEMORIES):
        credit = _fading(state, row, memory) / _PRIOR_EVENTS
        for place in range(PLACES):
            code = row.tenants[place] - 1
            if not 0 <= code < len(classes):
                continue
            in_stream = classes[code].positives[memory] * _fading(state, classes[code], memory)
            usual = (in_stream + 0.5) / (state.weights[memory] + 1.0)
            positives = row.positives[place, memory]
            negatives = max(row.weights[memory] - positives, 0.0)
            odds = (1 + credit * positives / usual) / (1 + credit * negatives / (1 - usual))
            steps = np.rint(np.log(odds) / STEP)
            served[place * PLACE_SIZE] = code + 1
            served[place * PLACE_SIZE + 1 + memory] = int(steps) if abs(steps) < _MAX_STEPS else 0


@step
def _look(
    state: Record, classes: np.ndarray, table: np.ndarray, identities: np.ndarray, served: np.ndarray
) -> None:
    """An identity of 0 is a missing value."""
    for position in range(len(served)):
        served[position] = 0
    size = PLACES * PLACE_SIZE
    for k in range(min(len(identities), len(served) // size)):
        slot = _find(table, identities[k]) if identities[k] != 0 else -1
        if slot >= 0:
            _look_at_row(state, classes, table[slot], served[k * size :])


@step
def _learn_in_stream(state: Record, classes: np.ndarray, codes: np.ndarray, weight: float) -> None:
    for memory in range(_N_MEMORIES):
        state.weights[memory] = state.weights[memory] * math.exp(-math.log(2) / _HALF_LIVES[memory]) + weight
    for code in codes:
        if 0 <= code < len(classes):
            own = classes[code]
            for memory in range(_N_MEMORIES):
                own.positives[memory] = own.positives[memory] * _fading(state, own, memory) + weight
            own.labels_then = state.labels


@step
def _learn_in_row(state: Record, row: Record, codes: np.ndarray, weight: float) -> None:
    for memory in range(_N_MEMORIES):
        fading = _fading(state, row, memory)
        row.weights[memory] = row.weights[memory] * fading + weight
        for place in range(PLACES):
            row.positives[place, memory] *= fading
    row.labels_then = state.labels
    for code in codes:
        place = _place_for(row, code)
        for memory in range(_N_MEMORIES):
            row.positives[place, memory] += weight


@step
def _learn(
    state: Record,
    classes: np.ndarray,
    table: np.ndarray,
    identities: np.ndarray,
    codes: np.ndarray,
    weight: float,
) -> None:
    """An event that has no category changes nothing."""
    n_present = 0
    for identity in identities:
        n_present += identity != 0
    if n_present == 0 or not weight > 0:
        return
    state.labels += 1
    state.mean_weight += (weight - state.mean_weight) / state.labels
    weight = min(weight / state.mean_weight, _MAX_WEIGHT)
    _learn_in_stream(state, classes, codes, weight)
    for identity in identities:
        if identity != 0:
            _learn_in_row(state, table[_claim(state, table, identity)], codes, weight)


def _advance_one(
    states: np.ndarray,
    classes: np.ndarray,
    table: np.ndarray,
    identities: np.ndarray,
    served: np.ndarray,
    codes: np.ndarray,
    weight: float,
) -> None:
    """Fill as much of `served` as there is, and then learn at this weight."""
    _look(states[0], classes, table, identities, served)
    _learn(states[0], classes, table, identities, codes, weight)


@functools.cache
def advance_one() -> Any:
    integers = np.dtype("i8")
    return event_kernel(_advance_one, STATE, CLASS, ENTITY, integers, np.dtype("i2"), integers, float)


@kernel
def advance_many(
    states: np.ndarray,
    classes: np.ndarray,
    table: np.ndarray,
    identities: np.ndarray,
    served: np.ndarray,
    steps: tuple[np.ndarray, ...],
) -> None:
    """`steps` are the arrays of `CodedSteps`."""
    rows, actions, weights, bounds, codes = steps
    for position in range(min(len(rows), len(actions), len(weights), len(bounds) - 1)):
        row = rows[position]
        if not 0 <= row < min(len(identities), len(served)):
            continue
        if actions[position] & SERVE:
            _look(states[0], classes, table, identities[row], served[row])
        if actions[position] & TELL_HISTORY:
            truth = codes[bounds[position] : bounds[position + 1]]
            _learn(states[0], classes, table, identities[row], truth, weights[position])
