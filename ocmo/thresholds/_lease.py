"""While reports steer `Adaptive`, its kernels keep learning final outcomes but leave the threshold alone."""

from __future__ import annotations

from ocmo._kernels import Record, step
from ocmo._kernels.records import Fields, doubles
from ocmo.thresholds._experts import follow_metric
from ocmo.thresholds._lateness import VOTE_BITS
from ocmo.thresholds._steering import hold_goal

# `leased_cut` holds for `lease` more labels of events that were decided after `leased_at` labels were seen.
LEASE: Fields = [("lease", "i8"), ("leased_at", "i8"), *doubles("leased_cut")]
# For a goal: whether that cut holds it, and the credit that went beyond its cap.
LEASE += [("leased_in_reach", "i8"), *doubles("forfeited")]

# A joiner renews the lease within 16 decisions, so this many labels mean that the rule has left it.
LEASE_LABELS = 64


@step
def _honour_lease(state: Record) -> None:
    if state.memo < 0 or state.memo >> VOTE_BITS > state.leased_at:
        state.lease -= 1
    wanted = state.leased_cut if state.lease > 0 else state.wanted
    state.threshold = min(max(wanted, state.min_threshold), state.max_threshold)


@step
def learn_for_metric(state: Record, score: float, positive: bool, weight: float, alert: bool) -> None:
    follow_metric(state, score, positive, weight, alert)
    if state.lease > 0:
        _honour_lease(state)


@step
def learn_for_goal(state: Record, score: float, positive: bool, weight: float, alert: bool) -> None:
    hold_goal(state, score, positive, weight, alert)
    if state.lease > 0:
        _honour_lease(state)
