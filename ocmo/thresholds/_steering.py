"""How `Adaptive` holds a goal: an account of the decisions made steers the target on the histogram.

The balance is the constraint's numerator minus its limit times its denominator, signed so that it is
positive while the constraint holds. Debt tightens the target and credit loosens it. Debt is never
forgiven; credit is capped, so that a good past cannot pay for a flood of bad alerts.
"""

from __future__ import annotations

import math

from ocmo._kernels import Record, step
from ocmo._kernels.records import Fields, doubles
from ocmo.metrics.formulas import (
    PRECISION_AT_RECALL,
    RECALL_AT_FPR,
    RECALL_AT_PRECISION,
    constrained,
    is_floor,
    ratio,
)
from ocmo.thresholds import _lateness, _sketch
from ocmo.thresholds._gains import best_gain
from ocmo.thresholds._sketch import MEMORIES, NEGATIVE, POSITIVE

# The constrained rate is `hits / trials`, by weight, over `trial_events` events.
ACCOUNT: Fields = [*doubles("balance", "hits", "trials", "trial_events"), ("blocked", "i8")]

_PERIOD = 16
# With late labels. A debt is repaid over this many alerts, those so far, and so many for each in flight.
_BASE_HORIZON, _HORIZON_PER_FLIGHT = 500.0, 32.0
_RESERVE_PER_FLIGHT = 0.25  # In true alerts, against what those in flight may turn out to cost.
_FEWEST_POSITIVES, _OVERRULING_ERRORS = 200.0, 2.0


@step
def _trial_weight(state: Record) -> float:
    """The mean weight of a trial: the unit in which the balance is read."""
    if state.trial_events > 0:
        return state.trials / state.trial_events
    return state.weight_seen / state.events


@step
def _trials_in_flight(state: Record) -> float:
    """Trials whose labels are still to come. Steering faster than they do would swing ever wider."""
    return state.lag * ratio(state.trial_events, state.events)


@step
def _alerts_from(state: Record, memory: int, cut: int) -> tuple[float, float]:
    """The true alerts and all alerts of a cut, in trials."""
    tp, fp = _sketch.above(state, memory, cut)
    return tp / _trial_weight(state), (tp + fp) / _trial_weight(state)


@step
def _evidence(state: Record, memory: int, cut: int) -> float:
    """By how many standard errors the precision of a cut is above the floor."""
    tp, alerts = _alerts_from(state, memory, cut)
    return ratio(tp - state.a * alerts, math.sqrt(state.a * (1 - state.a) * alerts))


@step
def _lowest_cut(state: Record, memory: int, target: float, errors: float) -> int:
    """The lowest cut whose precision is above the target by that many standard errors."""
    cut = count = _sketch.bin_count(state)
    margin = errors**2 * state.a * (1 - state.a) * _trial_weight(state)
    tp = alerts = 0.0
    for k in range(count - 1, -1, -1):
        tp += state.mass[memory, k, POSITIVE]
        alerts += state.mass[memory, k, POSITIVE] + state.mass[memory, k, NEGATIVE]
        surplus = tp - target * alerts
        if surplus > 0 and surplus**2 >= margin * alerts:
            cut = k
    return cut


@step
def _steered_precision(state: Record, horizon: float, reserve: float) -> float:
    """The precision that brings the balance to a reserve in `horizon` alerts."""
    floor, unit = state.a, _trial_weight(state)
    reserve += math.sqrt(floor * (1 - floor) * horizon) / 5
    state.balance = min(state.balance, (reserve + min(horizon / 10, 200.0)) * unit)
    return floor + (reserve - state.balance / unit) / horizon


@step
def _precision_target(state: Record) -> tuple[float, float]:
    """The precision to look for, and the debt that noise cannot explain."""
    # In alerts. Repaying slowly keeps the cut steady, which is worth several points of recall.
    horizon = min(160 + state.trial_events / 2, 5000.0)
    target = _steered_precision(state, horizon, 0.0)
    arrears = max(-state.balance / _trial_weight(state) - 3 - 0.005 * horizon, 0.0)
    return target + arrears / 10, arrears


@step
def _forget_bad_spell(state: Record, steadiest: int) -> None:
    """If a cut is now far more precise than it used to be, the longer memories would only hold it back."""
    for memory in range(1, steadiest):
        cut = best_gain(state, memory, state.a)[1]
        tp, alerts = _alerts_from(state, memory, cut)
        old_tp, old_alerts = _alerts_from(state, steadiest, cut)
        if tp - ratio(old_tp, old_alerts) * alerts > 1.5 * math.sqrt(alerts):
            for longer in range(memory + 1, MEMORIES):
                _sketch.scale(state, longer, 0.8, 0.8)
            return


@step
def _precision_cut(state: Record) -> tuple[int, bool]:
    """The lowest cut that meets the target, and whether the floor is within reach."""
    target, arrears = _precision_target(state)
    count = _sketch.bin_count(state)
    steadiest = _sketch.shortest_memory_with(
        state, 0.0, 1.0, (100 if arrears > 0 else 500) * _trial_weight(state)
    )
    _forget_bad_spell(state, steadiest)
    cut, evidence = count, 0.0
    # A long memory is precise. A shorter one overrules it only on strong evidence, either way.
    for memory in range(steadiest, 0, -1):
        if memory == steadiest or _evidence(state, memory, cut) < -(1.0 if arrears > 0 else 4.0):
            cut = _lowest_cut(state, memory, target, 0.0)
            # If no cut is that precise, repay as fast as any can. Deeper debt takes more evidence.
            fastest = best_gain(state, memory, state.a)[1]
            evidence = _evidence(state, memory, fastest)
            if cut > fastest and evidence > min((arrears / 25) ** 2, 3.0):
                cut = fastest
        else:
            bolder = _lowest_cut(state, memory, target, 2.5)
            if bolder < cut:
                cut = bolder
                evidence = _evidence(state, memory, cut)
    return cut, cut < count and (state.balance >= 0 or evidence > 2)


@step
def _late_precision_cut(state: Record) -> tuple[int, bool]:
    """Likewise, but gently: a sharp reaction would be felt a window too late, and then overshoot."""
    in_flight = _trials_in_flight(state)
    horizon = _BASE_HORIZON + state.trial_events + _HORIZON_PER_FLIGHT * in_flight
    target = _steered_precision(state, horizon, _RESERVE_PER_FLIGHT * in_flight)
    memory = _sketch.shortest_memory_with(
        state, 0.0, 1.0, (_FEWEST_POSITIVES + state.lag) * _trial_weight(state)
    )
    fastest = best_gain(state, memory, state.a)[1]  # No stricter cut repays a debt sooner.
    cut = min(_lowest_cut(state, memory, target, 0.0), fastest)
    for shorter in range(memory - 1, 0, -1):
        if _evidence(state, shorter, cut) < -_OVERRULING_ERRORS:
            cut = max(cut, _lowest_cut(state, shorter, target, 0.0))
    return cut, cut < _sketch.bin_count(state) and (
        state.balance >= 0 or _evidence(state, memory, fastest) > 2
    )


@step
def _quantile_cut(state: Record) -> int:
    """The cut at which the constrained rate meets a target whose odds move with the balance."""
    unit, from_below = _trial_weight(state), is_floor(state.code)
    of_negatives = 0.0 if state.code == PRECISION_AT_RECALL else 1.0
    of_positives = 0.0 if state.code == RECALL_AT_FPR else 1.0
    # Misses are to a recall floor what alerts are to a cap.
    budget = 1 - state.a if from_below else state.a
    rarity = min(budget, 1 - budget)
    # The balance that moves the odds by a factor of e. Half of it is kept in reserve.
    softness = min(1 + math.sqrt(rarity * state.trial_events) / 4, 50.0) * unit
    state.balance = min(state.balance, 10 * softness)
    patience = softness + 2 * rarity * _trials_in_flight(state) * unit
    odds = budget / (1 - budget) * math.exp((state.balance - softness / 2) / patience)
    memory = _sketch.shortest_memory_with(state, of_negatives, of_positives, 10 * unit / rarity)
    positives, negatives = _sketch.above(state, memory, 0)
    # The next trial may be more extreme than all so far, so it counts as spent.
    left = (of_negatives * negatives + of_positives * positives + unit) * odds / (1 + odds) - unit
    count = _sketch.bin_count(state)
    for spent in range(count):
        k = spent if from_below else count - 1 - spent
        mass = of_negatives * state.mass[memory, k, NEGATIVE] + of_positives * state.mass[memory, k, POSITIVE]
        if left < mass / 2:
            return k if from_below else k + 1
        left -= mass
    return count if from_below else 0


@step
def hold_goal(state: Record, score: float, positive: bool, weight: float, alert: bool) -> None:
    if not _lateness.is_usable(state, score):
        return
    _sketch.add(state, _sketch.bin_for(state, score), positive, weight)
    hit, trial = constrained(
        state.code,
        weight * (alert & positive),
        weight * (alert & (not positive)),
        weight * ((not alert) & positive),
        weight * ((not alert) & (not positive)),
    )
    change = hit - state.a * trial if is_floor(state.code) else state.a * trial - hit
    state.balance += change
    state.unlabelled += weight * (not state.labelled)
    state.hits += hit
    state.trials += trial
    state.trial_events += trial > 0
    if not (
        state.events % _PERIOD == 0 or (change < 0 and state.balance < 0) or _sketch.is_news(state, positive)
    ):
        return
    if state.code != RECALL_AT_PRECISION:
        cut, in_reach = _quantile_cut(state), True
    else:
        cut, in_reach = _late_precision_cut(state) if _lateness.is_late(state) else _precision_cut(state)
    wanted = _sketch.threshold_between(state, cut, cut)
    if state.code == PRECISION_AT_RECALL and state.positives == 0:
        wanted = _sketch.natural_threshold(state)
    _sketch.cut_at(state, wanted)
    held_back = state.threshold > wanted if state.code == PRECISION_AT_RECALL else state.threshold < wanted
    state.blocked = not in_reach or (held_back and state.balance < 0)
