"""How well each blend of the two members would have served, by the likelihood of the reports and silences."""

from __future__ import annotations

from ocmo._kernels import Record, lanes, step
from ocmo.cpe.boosted.young._layout import SHARES, n_slots
from ocmo.cpe.links import quick_exp


@step
def _recency(state: Record, slot: int) -> float:
    """The newer half of the events gets seven eighths of the say, since both members were worse before."""
    return ((state.events[slot] - state.first_event + 1) / max(state.n_events - state.first_event, 1)) ** 2


@step
def find_log_likelihoods(state: Record) -> None:
    total = lanes.constant(SHARES) * 0.0
    for slot in range(n_slots(state)):
        if state.is_judged[slot]:
            horizon = state.served_horizon[slot]
            odds = quick_exp(lanes.constant(SHARES) * (state.served_young[slot] - horizon) + horizon)
            if state.report_weights[slot] > 0:
                weight = state.report_weights[slot]
                chances = odds / (1.0 + odds)
            else:
                weight = state.sample_weights[slot]
                chances = (1.0 + odds * (1.0 - state.maturities[slot])) / (1.0 + odds)
            total = total + lanes.double(lanes.log(lanes.single(chances))) * (weight * _recency(state, slot))
    lanes.store(state.log_likelihoods, total)
