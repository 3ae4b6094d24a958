"""The bins of the young trees' columns, which are renewed from the buffer's own values."""

from __future__ import annotations

from ocmo._kernels import Record, step
from ocmo.cpe.boosted._bins import bin_of, heapsort, renew_cuts
from ocmo.cpe.boosted._layout import BLOCK
from ocmo.cpe.boosted._trees import follow_bins
from ocmo.cpe.boosted.young._layout import n_columns, n_slots

_SAMPLE = 1024  # The values from which a column's quantiles are taken.
_LONGEST_PAUSE = 65536  # In events. Up to this, the pause between a column's reviews doubles.


@step
def _is_present(state: Record, column: int, slot: int) -> bool:
    return state.bins[slot // BLOCK, column, slot % BLOCK] > 0


@step
def _renew(state: Record, column: int) -> None:
    values = state.values[column]
    count = 0
    n_missing = 0
    for slot in range(0, n_slots(state), n_slots(state) // _SAMPLE + 1):
        if _is_present(state, column, slot):
            state.sorted[count] = values[slot]
            count = count + 1
        else:
            n_missing += 1
    sample = state.sorted[:count]
    heapsort(sample)
    state.varies[column] = count > 0 and (n_missing > 0 or sample[0] < sample[count - 1])
    renew_cuts(state, column, sample)
    for slot in range(n_slots(state)):
        if _is_present(state, column, slot):
            state.bins[slot // BLOCK, column, slot % BLOCK] = bin_of(state, column, values[slot])
    follow_bins(state, state, column, is_dropped=False)


@step
def review_if_due(state: Record) -> None:
    """Renew the bins of the column that is most overdue."""
    due = 0
    for column in range(1, n_columns(state)):
        if due == 0 or state.review_at[column] < state.review_at[due]:
            due = column
    if due > 0 and state.review_at[due] < state.n_events:
        state.review_at[due] = state.n_events + min(state.n_events, _LONGEST_PAUSE)
        _renew(state, due)
