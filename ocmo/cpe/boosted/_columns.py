"""Which features the trees see.

Features come as 31-bit hashes. One that turns up often enough gets a column, and then owns its row of the
table: any other with the same home moves on to the next row. So only rare features ever share weights.
"""

from __future__ import annotations

import numpy as np

from ocmo._kernels import Record, step
from ocmo._kernels.access import entry_at
from ocmo._kernels.hashing import hash_feature
from ocmo._kernels.intrinsics import int64
from ocmo.cpe.boosted._bins import LARGEST, bin_of, clear_column, review
from ocmo.cpe.boosted._layout import BINS, BLOCK, BLOCKS, COLUMNS, FORESTS, HASHES, RAW_ROWS, ROWS, Ensembles
from ocmo.cpe.boosted._trees import CUT_BIT, UNSCORED, set_bin

# The features of an event that come after this key are for the trees alone.
TREES_ONLY = "\0trees only"
_TREES_ONLY_HASH = hash_feature(TREES_ONLY) % HASHES
_PROBES = 8  # A feature that finds this many rows owned by others goes unlearned.
_HITS = 8  # For a column, a feature must come this often.
_LEAST_SHARE = 0.01  # And in at least this share of events.
_WIDE = 24.0  # Features an event that have no column. Such input is text, which is the network's.
_HITS_IF_WIDE = 48  # More, so that a word does not get a column by luck.
_LEAST_SHARE_IF_WIDE = 0.75  # Few words are this common.
_CROWD_MEMORY = 256  # In rows.
_FIRST_REVIEW = 8  # In rows: a new column gets its bins soon.
_REVIEW_PERIOD = 4096  # In rows: the pause between reviews doubles up to this.


@step
def slot_of(table: np.ndarray, feature: int) -> int:
    """The row that a feature owns, or else the first from its home that nobody does."""
    mask = len(table) - 2
    for probe in range(_PROBES):
        owner = table[(feature + probe) & mask]["owner"]
        if owner == 0 or owner == ~feature:
            return (feature + probe) & mask
    return len(table) - 1


@step
def read_row(
    state: Record, table: np.ndarray, given: tuple[np.ndarray, np.ndarray], values: np.ndarray
) -> tuple[np.ndarray, int, np.ndarray]:
    """The slot of each entry, how many of them the network gets, and the bin of each column."""
    features, scratch = given
    row = scratch[: 2 * COLUMNS]
    slots = scratch[2 * COLUMNS : 2 * COLUMNS + min(len(features), len(values))]
    for column in range(min(state.last_column + 1, COLUMNS)):
        set_bin(row, column, 0)
    n_shared = len(slots)
    for k in range(len(slots)):
        if features[k] == _TREES_ONLY_HASH:
            n_shared = k
        slot = slot_of(table, int64(features[k])) if features[k] >= 0 else len(table) - 1
        slots[k] = slot
        column = table[slot].column & (COLUMNS - 1)
        value = entry_at(values, k)
        if column > 0 and value == value:
            set_bin(row, column, bin_of(state, column, value))
    return slots, n_shared, row


@step
def _least_share(state: Record) -> float:
    return _LEAST_SHARE_IF_WIDE if state.crowd > _WIDE else _LEAST_SHARE


@step
def _release(state: Record, ensembles: Ensembles, table: np.ndarray, column: int) -> None:
    home = table[state.homes[column] & (len(table) - 2)]
    home.owner = 0
    home.column = 0
    home.hits = 0
    state.owners[column] = 0
    clear_column(state, ensembles, column)


@step
def _admit(
    state: Record, ensembles: Ensembles, table: np.ndarray, slot: int, feature: int, share: float
) -> None:
    """Give a feature a free column, or that of a far rarer feature."""
    column = 0
    least = share / 2
    for other in range(1, COLUMNS):
        if state.owners[other] == 0:
            column = other
            break
        if state.presence[other] < least:
            column = other
            least = state.presence[other]
    if column == 0:
        return
    if state.owners[column] != 0:
        _release(state, ensembles, table, column)
    table[slot].owner = ~feature
    table[slot].column = column
    if table[slot].count == 0:
        table[slot].mean = 1.0  # A row that starts with a zero is taken for an unknown feature's.
    state.owners[column] = ~feature
    state.homes[column] = slot
    state.presence[column] = share
    state.admitted_at[column] = state.n_rows
    state.review_at[column] = state.n_rows + _FIRST_REVIEW
    state.next_review = min(state.next_review, state.review_at[column])
    state.last_column = max(state.last_column, column)
    state.admissions = state.admissions + 1
    for position in range(BINS):
        state.cuts[column, position] = LARGEST


@step
def _count_hit(state: Record, row: Record, feature: int) -> float:
    """The share of events that have had this feature, once that has been enough; until then 0."""
    elapsed = state.n_rows - row.since + 1
    needed = _HITS_IF_WIDE if state.crowd > _WIDE else _HITS
    if row.hits == 0 or elapsed * _least_share(state) > needed:
        row.candidate = feature
        row.hits = 1
        row.since = state.n_rows
    elif row.candidate == feature:
        row.hits += 1
        if row.hits >= needed:
            row.hits = 0
            return needed / max(elapsed, needed)
    return 0.0


@step
def _turn(state: Record, column: int) -> tuple[int, int]:
    """When a column is reviewed. Its feature breaks a tie, so that the order of the columns does not show."""
    return state.review_at[column], state.owners[column]


@step
def _review_one(state: Record, ensembles: Ensembles, table: np.ndarray) -> None:
    """Renew the bins of the column that is most overdue, or drop it if its feature has become rare."""
    due = 0
    for column in range(1, COLUMNS):
        if state.owners[column] != 0 and (due == 0 or _turn(state, column) < _turn(state, due)):
            due = column
    state.next_review = state.review_at[due] if due else state.n_rows + _REVIEW_PERIOD
    if state.next_review <= state.n_rows:
        age = state.n_rows - state.admitted_at[due]
        state.review_at[due] = state.n_rows + min(age, _REVIEW_PERIOD)
        review(state, ensembles, due)
        if state.presence[due] < _least_share(state) / 2 - 1 / max(age, 1):
            _release(state, ensembles, table, due)


@step
def keep_label(state: Record, ensemble: Record, signed_weight: float) -> None:
    """For the row that is kept next."""
    place = state.n_rows & (ROWS - 1)
    if place % BLOCK == 0:  # A block's rows are all of one age.
        for position in range(place, place + BLOCK):
            ensemble.signed_weights[position] = 0.0
    ensemble.signed_weights[place] = signed_weight
    for forest in range(FORESTS):
        ensemble.staleness[forest, place // BLOCK & (BLOCKS - 1)] |= UNSCORED


@step
def keep_row(
    state: Record,
    ensembles: Ensembles,
    table: np.ndarray,
    features: np.ndarray,
    slots: np.ndarray,
    values: np.ndarray,
    row: np.ndarray,
) -> None:
    """Put a labelled row in the buffer, in place of the oldest."""
    place = state.n_rows & (ROWS - 1)
    block = place // BLOCK & (BLOCKS - 1)
    raw = state.raw[place & (RAW_ROWS - 1)]
    for column in range(1, min(state.last_column + 1, COLUMNS)):
        state.bins[block, column, place & (BLOCK - 1)] = row[column] >> CUT_BIT
        raw[column] = 0.0
    for k in range(len(slots)):
        column = table[slots[k]].column & (COLUMNS - 1)
        value = entry_at(values, k)
        if column > 0 and value == value:
            raw[column] = min(max(value, -LARGEST), LARGEST)
    state.n_rows += 1
    crowd = 0
    for k in range(len(slots)):
        feature = table[slots[k]]
        if feature.owner == 0 and abs(entry_at(values, k)) > 0 and slots[k] < len(table) - 1:
            crowd += 1
            share = _count_hit(state, feature, features[k])
            is_word = state.crowd > _WIDE and feature.count > 0 and feature.spread == 0
            if share > 0 and not is_word:
                _admit(state, ensembles, table, slots[k], int64(features[k]), share)
    state.crowd += (crowd - state.crowd) / min(state.n_rows, _CROWD_MEMORY)
    if state.n_rows >= state.next_review:
        _review_one(state, ensembles, table)
