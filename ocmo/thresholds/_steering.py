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
    ALERT_RATE,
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

# The cut is chosen once in this many events, and at once when a debt grows.
_PERIOD = 16

# The account of a precision floor.
_RESERVES_PER_DEVIATION = 5  # The reserve is a fifth of the balance's standard deviation over the horizon.
_ALERTS_PER_CREDIT = 10  # Credit beyond the reserve is capped at a tenth of the horizon.
_MAX_CREDIT = 200.0  # In true alerts: the cap under a long horizon.
_REACH_ERRORS = 2.0  # In debt, a floor is within reach if a cut is this many standard errors above it.

# A precision floor with instant labels. A debt is repaid over a horizon, which grows with the alerts so far.
# Repaying slowly keeps the cut steady, which is worth several points of recall.
_SHORTEST_HORIZON = 160.0  # In alerts.
_LONGEST_HORIZON = 5000.0  # In alerts.
_NOISE_DEBT = 3.0  # In true alerts: a debt this small may be luck.
_NOISE_DEBT_PER_ALERT = 0.005  # So may this much more for each alert of the horizon. The rest is arrears.
_ARREARS_HORIZON = 10.0  # In alerts: arrears are repaid quickly.
_STEADY_POSITIVES = 500.0  # A memory that holds this many places a cut precisely.
_STEADY_POSITIVES_IN_ARREARS = 100.0  # Fewer, since arrears suggest that the scores have changed.
_TIGHTENING_ERRORS = 4.0  # A shorter memory raises a cut that it finds this far below the floor.
_TIGHTENING_ERRORS_IN_ARREARS = 1.0  # Fewer, since the account already says the same.
_LOOSENING_ERRORS = 2.5  # A shorter memory lowers the cut to one that is this far above the target.
_ARREARS_PER_ERROR = 25.0  # Arrears this deep take one standard error of evidence to keep alerting.
_MAX_REPAYING_ERRORS = 3.0  # Deeper ones take more, by their square, up to this many.
_BAD_SPELL_MARGIN = 1.5  # Times the root of the alerts, which is at least three standard errors.
_BAD_SPELL_KEPT = 0.8  # The share of the longer memories that outlives each such finding.

# A precision floor with late labels.
_BASE_HORIZON = 500.0  # In alerts. The horizon is this and the alerts so far, and more for those in flight.
_HORIZON_PER_FLIGHT = 32.0  # Keeps the steering far slower than the labels.
_RESERVE_PER_FLIGHT = 0.25  # In true alerts, against what those in flight may turn out to cost.
_FEWEST_POSITIVES = 200.0  # The memory that places the cut holds this many, and more under a longer lag.
_OVERRULING_ERRORS = 2.0  # A shorter memory raises a cut that it finds this far below the floor.

# The other goals. Their softness is the balance that moves the target's odds by a factor of e.
_SOFTNESSES_PER_DEVIATION = 4  # It grows as a quarter of the standard deviation of the rarer outcome's count.
_MAX_SOFTNESS = 50.0  # In trials, so that an old account still reacts.
_MAX_CREDIT_IN_SOFTNESSES = 10  # Caps how far credit can loosen the target.
_PATIENCE_PER_FLIGHT = 2  # Softness added for each rarer outcome that is expected among those in flight.
_FEWEST_RARE_OUTCOMES = 10  # A memory needs this many beyond a quantile to place it.


@step
def _limit(state: Record) -> float:
    """The goal's floor or cap, which is the first parameter of its formula."""
    return state.a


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
    floor = _limit(state)
    return ratio(tp - floor * alerts, math.sqrt(floor * (1 - floor) * alerts))


@step
def _lowest_cut(state: Record, memory: int, target: float, errors: float) -> int:
    """The lowest cut whose precision is above the target by that many standard errors."""
    floor = _limit(state)
    margin = errors**2 * floor * (1 - floor) * _trial_weight(state)
    count = _sketch.bin_count(state)
    cut = count
    tp = 0.0
    alerts = 0.0
    for k in range(count - 1, -1, -1):
        tp += state.mass[memory, k, POSITIVE]
        alerts += state.mass[memory, k, POSITIVE] + state.mass[memory, k, NEGATIVE]
        surplus = tp - target * alerts
        if surplus > 0 and surplus**2 >= margin * alerts:
            cut = k
    return cut


@step
def _fastest_cut(state: Record, memory: int) -> int:
    """The cut that adds most to the balance, so that no stricter one repays a debt sooner."""
    return best_gain(state, memory, _limit(state)).last


@step
def _memory_with_positives(state: Record, positives: float) -> int:
    return _sketch.shortest_memory_with(state, 0.0, 1.0, positives * _trial_weight(state))


@step
def _steered_precision(state: Record, horizon: float, reserve: float) -> float:
    """The precision that brings the balance to a reserve in `horizon` alerts."""
    floor = _limit(state)
    unit = _trial_weight(state)
    reserve += math.sqrt(floor * (1 - floor) * horizon) / _RESERVES_PER_DEVIATION
    max_credit = min(horizon / _ALERTS_PER_CREDIT, _MAX_CREDIT)
    state.balance = min(state.balance, (reserve + max_credit) * unit)
    return floor + (reserve - state.balance / unit) / horizon


@step
def _precision_target(state: Record) -> tuple[float, float]:
    """The precision to look for, and the debt that noise cannot explain."""
    horizon = min(_SHORTEST_HORIZON + state.trial_events / 2, _LONGEST_HORIZON)
    target = _steered_precision(state, horizon, 0.0)
    debt = -state.balance / _trial_weight(state)
    arrears = max(debt - _NOISE_DEBT - _NOISE_DEBT_PER_ALERT * horizon, 0.0)
    return target + arrears / _ARREARS_HORIZON, arrears


@step
def _forget_bad_spell(state: Record, steadiest: int) -> None:
    """If a cut is now far more precise than it used to be, the longer memories would only hold it back."""
    for memory in range(1, steadiest):
        cut = _fastest_cut(state, memory)
        tp, alerts = _alerts_from(state, memory, cut)
        old_tp, old_alerts = _alerts_from(state, steadiest, cut)
        if tp - ratio(old_tp, old_alerts) * alerts > _BAD_SPELL_MARGIN * math.sqrt(alerts):
            for longer in range(memory + 1, MEMORIES):
                _sketch.scale(state, longer, _BAD_SPELL_KEPT, _BAD_SPELL_KEPT)
            return


@step
def _precision_cut(state: Record) -> tuple[int, bool]:
    """The lowest cut that meets the target, and whether the floor is within reach."""
    target, arrears = _precision_target(state)
    count = _sketch.bin_count(state)
    if arrears > 0:
        steadiest = _memory_with_positives(state, _STEADY_POSITIVES_IN_ARREARS)
        tightening_errors = _TIGHTENING_ERRORS_IN_ARREARS
    else:
        steadiest = _memory_with_positives(state, _STEADY_POSITIVES)
        tightening_errors = _TIGHTENING_ERRORS
    _forget_bad_spell(state, steadiest)
    cut = count
    evidence = 0.0
    # A long memory is precise. A shorter one overrules it only on strong evidence, either way.
    for memory in range(steadiest, 0, -1):
        if memory == steadiest or _evidence(state, memory, cut) < -tightening_errors:
            cut = _lowest_cut(state, memory, target, 0.0)
            # If no cut is that precise, repay as fast as any can. Deeper debt takes more evidence.
            fastest = _fastest_cut(state, memory)
            evidence = _evidence(state, memory, fastest)
            if cut > fastest and evidence > min((arrears / _ARREARS_PER_ERROR) ** 2, _MAX_REPAYING_ERRORS):
                cut = fastest
        else:
            bolder = _lowest_cut(state, memory, target, _LOOSENING_ERRORS)
            if bolder < cut:
                cut = bolder
                evidence = _evidence(state, memory, cut)
    return cut, cut < count and (state.balance >= 0 or evidence > _REACH_ERRORS)


@step
def _late_precision_cut(state: Record) -> tuple[int, bool]:
    """Likewise, but gently: a sharp reaction would be felt a window too late, and then overshoot."""
    in_flight = _trials_in_flight(state)
    horizon = _BASE_HORIZON + state.trial_events + _HORIZON_PER_FLIGHT * in_flight
    target = _steered_precision(state, horizon, _RESERVE_PER_FLIGHT * in_flight)
    memory = _memory_with_positives(state, _FEWEST_POSITIVES + state.lag)
    fastest = _fastest_cut(state, memory)
    cut = min(_lowest_cut(state, memory, target, 0.0), fastest)
    for shorter in range(memory - 1, 0, -1):
        if _evidence(state, shorter, cut) < -_OVERRULING_ERRORS:
            cut = max(cut, _lowest_cut(state, shorter, target, 0.0))
    if cut >= _sketch.bin_count(state):
        return cut, False
    return cut, state.balance >= 0 or _evidence(state, memory, fastest) > _REACH_ERRORS


@step
def _quantile_cut(state: Record) -> int:
    """The cut at which the constrained rate meets a target whose odds move with the balance."""
    unit = _trial_weight(state)
    from_below = is_floor(state.code)
    of_negatives = 0.0 if state.code == PRECISION_AT_RECALL else 1.0
    of_positives = 0.0 if state.code == RECALL_AT_FPR else 1.0
    # Misses are to a recall floor what alerts are to a cap.
    budget = 1 - _limit(state) if from_below else _limit(state)
    rarity = min(budget, 1 - budget)
    deviation = math.sqrt(rarity * state.trial_events)
    softness = min(1 + deviation / _SOFTNESSES_PER_DEVIATION, _MAX_SOFTNESS) * unit
    state.balance = min(state.balance, _MAX_CREDIT_IN_SOFTNESSES * softness)
    patience = softness + _PATIENCE_PER_FLIGHT * rarity * _trials_in_flight(state) * unit
    reserve = softness / 2
    odds = budget / (1 - budget) * math.exp((state.balance - reserve) / patience)
    needed = _FEWEST_RARE_OUTCOMES * unit / rarity
    memory = _sketch.shortest_memory_with(state, of_negatives, of_positives, needed)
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
def _book(state: Record, positive: bool, weight: float, alert: bool) -> float:
    """Enter a decision in the account. Returns the change in the balance."""
    tp = weight * (alert & positive)
    fp = weight * (alert & (not positive))
    fn = weight * ((not alert) & positive)
    tn = weight * ((not alert) & (not positive))
    hit, trial = constrained(state.code, tp, fp, fn, tn)
    allowed = _limit(state) * trial
    change = hit - allowed if is_floor(state.code) else allowed - hit
    state.balance += change
    if not state.labelled:
        state.unlabelled += weight
    state.hits += hit
    state.trials += trial
    state.trial_events += trial > 0
    return change


@step
def _move_cut(state: Record) -> None:
    if state.code != RECALL_AT_PRECISION:
        cut = _quantile_cut(state)
        in_reach = True
    elif _lateness.is_late(state):
        cut, in_reach = _late_precision_cut(state)
    else:
        cut, in_reach = _precision_cut(state)
    wanted = _sketch.threshold_between(state, cut, cut)
    if state.code == PRECISION_AT_RECALL and state.positives == 0:
        wanted = _sketch.natural_threshold(state)
    _sketch.cut_at(state, wanted)
    held_back = state.threshold > wanted if state.code == PRECISION_AT_RECALL else state.threshold < wanted
    state.blocked = not in_reach or (held_back and state.balance < 0)


@step
def hold_goal(state: Record, score: float, positive: bool, weight: float, alert: bool) -> None:
    if not _lateness.is_usable(state, score):
        return
    _sketch.add(state, _sketch.bin_for(state, score), positive, weight)
    change = _book(state, positive, weight, alert)
    debt_has_grown = change < 0 and state.balance < 0
    # A rate of alerts is held alike whether a score comes with its label or before it.
    is_news = _sketch.is_news(state, positive and state.code != ALERT_RATE)
    if state.events % _PERIOD == 0 or debt_has_grown or is_news:
        _move_cut(state)
