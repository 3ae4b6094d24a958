"""The rows that the young trees are fitted to: every reported one, and a weighted sample of the rest."""

from __future__ import annotations

import numpy as np

from ocmo._kernels import Record, step
from ocmo._kernels.hashing import hash_category, hash_column
from ocmo.base.links import sigmoid
from ocmo.cpe.boosted._bins import LARGEST
from ocmo.cpe.boosted._layout import BLOCK, ROWS
from ocmo.cpe.boosted._trees import CUT_BIT
from ocmo.cpe.boosted.young._layout import FOREST, n_columns, n_slots
from ocmo.cpe.boosted.young._rows import margin_of

MOST_REPORTED = ROWS // 2  # With more, the oldest events are given up, whether reported or not.
_FREED = ROWS // 8  # The slots that a thinning frees.
_ROUNDS = 8  # Of the search for the sampling rate.
_HASH_RANGE = 2**32


@step
def _is_free(state: Record, slot: int) -> bool:
    return not (state.sample_weights[slot] > 0 or state.report_weights[slot] > 0)


@step
def _n_reported_from(state: Record, first_event: int) -> int:
    count = 0
    for slot in range(ROWS):
        count += (state.report_weights[slot] > 0) & (state.events[slot] >= first_event)
    return count


@step
def _give_up_oldest(state: Record) -> None:
    """Silent rows go with the reported ones of their time, or that time would seem to have had none."""
    if _n_reported_from(state, state.first_event) <= MOST_REPORTED:
        return
    too_early = max(state.first_event, 0)
    late_enough = max(state.n_events, 0)
    while late_enough - too_early > 1:
        middle = too_early + (late_enough - too_early) // 2
        if _n_reported_from(state, middle) > MOST_REPORTED:
            too_early = middle
        else:
            late_enough = middle
    state.first_event = late_enough
    for slot in range(ROWS):
        if state.events[slot] < late_enough:
            state.sample_weights[slot] = 0.0
            state.report_weights[slot] = 0.0


@step
def _set_importances(state: Record) -> None:
    """Half of the sample is drawn by weight alone, and half by the weight times the score."""
    total = 0.0
    scored = 0.0
    for slot in range(ROWS):
        score = sigmoid(state.bases[FOREST] + state.margins[FOREST, slot])
        state.importances[slot] = score
        total += state.sample_weights[slot]
        scored += state.sample_weights[slot] * score
    for slot in range(ROWS):
        relative = state.importances[slot] * total / scored if scored > 0 else 0.0
        state.importances[slot] = state.sample_weights[slot] * (1 + relative)


@step
def _sampling_rate(state: Record, wanted: int) -> float:
    """The chance for a unit of importance. It rises from below, to keep about `wanted` rows."""
    rate = 0.0
    for _ in range(_ROUNDS):
        n_certain = 0
        rest = 0.0
        for slot in range(ROWS):
            importance = state.importances[slot] * (state.report_weights[slot] == 0)
            is_certain = importance * rate >= 1
            n_certain += is_certain
            rest += 0.0 if is_certain else importance
        if not rest > 0:
            break
        rate = (wanted - n_certain) / rest
    return rate


@step
def thin(state: Record) -> None:
    """Draw among the rows, and weight back those that stay.

    A reported row stays anyway. It is drawn for too, in case its report is taken back.
    """
    _give_up_oldest(state)
    _set_importances(state)
    rate = _sampling_rate(state, ROWS - _FREED - _n_reported_from(state, state.first_event))
    draws = hash_category(hash_column(state.seed), hash_column(state.n_events))
    for slot in range(ROWS):
        chance = min(state.importances[slot] * rate, 1.0)
        if hash_category(draws, hash_column(slot)) < chance * _HASH_RANGE:
            state.sample_weights[slot] = min(state.sample_weights[slot] / chance, LARGEST)
        else:
            state.sample_weights[slot] = 0.0


@step
def _free_slot(state: Record) -> int:
    for is_thinned in (False, True):
        if is_thinned:
            thin(state)
            state.next_slot = 0
        for slot in range(max(state.next_slot, 0), ROWS):
            if _is_free(state, slot):
                state.next_slot = slot + 1
                state.n_rows = max(state.n_rows, slot + 1)
                return slot
    return 0  # Only damaged weights leave none.


@step
def keep(state: Record, row: np.ndarray, event: int, since: float) -> int:
    """Put a row in a free slot, with no weight yet. Returns the slot."""
    slot = _free_slot(state)
    state.margins[FOREST, slot] = margin_of(state, row) - state.bases[FOREST]
    for column in range(1, n_columns(state)):
        byte = state.walk[column] >> CUT_BIT
        state.bins[slot // BLOCK, column, slot % BLOCK] = byte
        state.values[column, slot] = row[column] if byte > 0 else 0.0
    state.events[slot] = event
    state.times[slot] = since
    state.sample_weights[slot] = 0.0
    state.report_weights[slot] = 0.0
    return slot


@step
def slot_of(state: Record, event: int) -> int:
    """Where an event's row is, or -1."""
    for slot in range(n_slots(state)):
        if state.events[slot] == event and not _is_free(state, slot):
            return slot
    return -1
