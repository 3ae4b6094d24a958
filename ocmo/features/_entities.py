"""The compiled side of `History`: a table of fixed size, with a row for each value of a category."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from ocmo._kernels import Record, event_kernel, kernel, step
from ocmo._kernels.hashing import mix
from ocmo._kernels.records import doubles, record_type
from ocmo.base.steps import SERVE, TELL_HISTORY

FIGURES = (
    "rate",
    "rate of late",
    "rate just now",
    "share",
    "count this day",
    "count this hour",
    "since last",
)
_LABEL_HALF_LIVES = (1e6, 3_000.0, 100.0)  # In labels.
_SHARE_HALF_LIFE = 10_000.0  # In events.
_DAY, _HOUR = 86_400.0, 3_600.0  # Half-lives too.
_PRIOR_EVENTS = 5.0  # A value's rate starts as the stream's, with the weight of this many events.
_MAX_WEIGHT = 1e4  # Relative to the mean.
# Figures are logarithms, rounded to these steps. Exact ones would tell a model when an event was served,
# and where one class is reported sooner than the other it would learn that recent events are of that class.
_STEPS = (0.5, 0.5, 0.5, 1.0, 1.0, 1.0, 1.0)
_TICK = 36.0  # The seconds from one event to the next, in a stream that has no times.
_WAYS = 4  # A value may be in any of this many rows, and takes over the one with the least to lose.
_N_FIGURES = len(FIGURES)
_N_MEMORIES = len(_LABEL_HALF_LIVES)

ENTITY = record_type(
    [("identity", "u4"), ("share", "f4"), ("day", "f4"), ("hour", "f4")],
    [("positives", "f4", (_N_MEMORIES,)), ("weights", "f4", (_N_MEMORIES,))],
    doubles("labels_then", "events_then", "time"),
)
STATE = record_type(
    doubles("labels", "events", "mean_weight"),
    [("positives", "f8", (_N_MEMORIES,)), ("weights", "f8", (_N_MEMORIES,))],
)
# Beside the actions of a step: read an event's figures. `SERVE` counts the event.
LOOK = 256


@step
def _faded(elapsed: float, half_life: float) -> float:
    return math.exp(max(elapsed, 0.0) * (-math.log(2) / half_life))


@step
def _first_way(table: np.ndarray, identity: int) -> int:
    return mix(identity) % (len(table) // _WAYS) * _WAYS


@step
def _find(table: np.ndarray, identity: int) -> int:
    for slot in range(_first_way(table, identity), _first_way(table, identity) + _WAYS):
        if table[slot].identity == identity:
            return slot
    return -1


@step
def _claim(state: Record, table: np.ndarray, identity: int) -> int:
    found = _find(table, identity)
    least = math.inf
    if found >= 0:
        return found
    found = first = _first_way(table, identity)
    for slot in range(first, first + _WAYS):
        row = table[slot]
        # A value that was seen lately is kept, since its label may be on its way.
        worth = (row.share + row.weights[0] + row.positives[0]) / (1.0 + abs(state.events - row.events_then))
        if worth < least:
            found = slot
            least = worth
    row = table[found]
    row.identity = identity
    row.share = 0.0
    row.day = 0.0
    row.hour = 0.0
    row.events_then = state.events
    for memory in range(_N_MEMORIES):
        row.positives[memory] = row.weights[memory] = 0.0
    return found


@step
def _look(state: Record, table: np.ndarray, identity: int, now: float, figures: np.ndarray) -> None:
    """Rates are log odds relative to the stream's, so that a value of which nothing is known has zeros."""
    for position in range(_N_FIGURES):
        figures[position] = 0.0
    figures[_N_FIGURES - 1] = math.nan
    slot = _find(table, identity)
    if slot < 0:
        return
    row = table[slot]
    for memory in range(_N_MEMORIES):
        fading = _faded(state.labels - row.labels_then, _LABEL_HALF_LIVES[memory]) / _PRIOR_EVENTS
        usual = (state.positives[memory] + 0.5) / (state.weights[memory] + 1.0)
        positives = row.positives[memory]
        negatives = max(row.weights[memory] - row.positives[memory], 0.0)
        figures[memory] = math.log((1 + fading * positives / usual) / (1 + fading * negatives / (1 - usual)))
    if row.share > 0:
        recent = (1 - _faded(state.events, _SHARE_HALF_LIFE)) * (_SHARE_HALF_LIFE / math.log(2))
        share = row.share * _faded(state.events - row.events_then, _SHARE_HALF_LIFE) / recent
        figures[3] = math.log1p(share * _SHARE_HALF_LIFE)
        figures[4] = math.log1p(row.day * _faded(now - row.time, _DAY))
        figures[5] = math.log1p(row.hour * _faded(now - row.time, _HOUR))
        figures[6] = math.log1p(min(max(now - row.time, 0.0), 1e30))
    for position in range(_N_FIGURES):
        figures[position] = np.rint(figures[position] / _STEPS[position]) * _STEPS[position] + 0.0  # No -0.


@step
def _count(state: Record, row: Record, now: float) -> None:
    row.share = row.share * _faded(state.events - row.events_then, _SHARE_HALF_LIFE) + 1
    row.day = row.day * _faded(now - row.time, _DAY) + 1
    row.hour = row.hour * _faded(now - row.time, _HOUR) + 1
    row.events_then = state.events
    row.time = now


@step
def _add_label(sums: Record, elapsed: float, positive: bool, weight: float) -> None:
    for memory in range(_N_MEMORIES):
        fading = _faded(elapsed, _LABEL_HALF_LIVES[memory])
        sums.positives[memory] = sums.positives[memory] * fading + weight * positive
        sums.weights[memory] = sums.weights[memory] * fading + weight


@step
def _advance(
    state: Record,
    table: np.ndarray,
    identities: np.ndarray,
    figures: np.ndarray,
    actions: int,
    at: float,
    positive: bool,
    weight: float,
) -> None:
    """An identity of 0 is a missing value. An event with nothing else changes nothing."""
    now = at if at == at else _TICK * state.events
    n_present = 0
    for k in range(len(identities)):
        n_present += identities[k] != 0
        if actions & LOOK and identities[k] != 0 and (k + 1) * _N_FIGURES <= len(figures):
            _look(state, table, identities[k], now, figures[k * _N_FIGURES :])
    is_counted = (actions & SERVE) > 0
    is_learned = (actions & TELL_HISTORY) > 0 and weight > 0
    if n_present == 0 or not (is_counted or is_learned):
        return
    state.events += is_counted
    if is_learned:
        state.labels += 1
        state.mean_weight += (weight - state.mean_weight) / state.labels
        weight = min(weight / state.mean_weight, _MAX_WEIGHT)
        _add_label(state, 1.0, positive, weight)
    for k in range(len(identities)):
        if identities[k] != 0:
            row = table[_claim(state, table, identities[k])]
            if is_counted:
                _count(state, row, now)
            if is_learned:
                _add_label(row, state.labels - row.labels_then, positive, weight)
                row.labels_then = state.labels


def _advance_one(
    states: Any,
    table: Any,
    identities: Any,
    figures: Any,
    actions: int,
    at: float,
    positive: bool,
    weight: float,
) -> None:
    _advance(states[0], table, identities, figures, actions, at, positive, weight)


@functools.cache
def advance_one() -> Any:
    return event_kernel(_advance_one, STATE, ENTITY, np.dtype("i8"), np.dtype("f4"), int, float, bool, float)


@kernel
def advance_many(
    states: Any, table: Any, identities: Any, figures: Any, times: Any, steps: Any, serving: int
) -> None:
    """`serving` is what a step that serves a row does."""
    rows, actions, labels, weights = steps
    n_rows = min(len(identities), len(figures), len(times))
    for position in range(min(len(rows), len(actions), len(labels), len(weights))):
        row = rows[position]
        # One after the other, as for a single event: a value that is counted may push out another.
        for action in serving * (actions[position] & SERVE), actions[position] & TELL_HISTORY:
            if action and 0 <= row < n_rows:
                label = labels[position]
                weight = weights[position]
                _advance(states[0], table, identities[row], figures[row], action, times[row], label, weight)
