"""How `Adaptive` pursues a metric: each memory proposes a cut, and the best record leads.

Near its optimum any metric is `(1 - price) tp - price * fp`, where the price is the break-even
probability at the decisions made. That gain adds up event by event, so it can both pick a cut from a
histogram and rank the proposals by what they would have earned.
"""

from __future__ import annotations

import math

from ocmo._kernels import Record, lanes, step
from ocmo._kernels.intrinsics import uint64
from ocmo._kernels.records import Fields, doubles
from ocmo.metrics.formulas import MCC, break_even
from ocmo.thresholds import _odds, _sketch
from ocmo.thresholds._sketch import HALF_LIVES, MEMORIES, NEGATIVE, POSITIVE

# One expert a memory, the model's own cut, and the favourite: a memory whose odds are kept up to date.
_OWN_CUT, _FAVOURITE, _EXPERTS = MEMORIES, MEMORIES + 1, MEMORIES + 2


def _per_expert(*names: str) -> Fields:
    return [(name, "f8", (_EXPERTS,)) for name in names]


EXPERTS: Fields = [
    *doubles("price", "fast_positives", "slow_positives", "slow_events"),
    ("leader", "i8"),
    ("recent", "f8", (4,)),  # tp, fp, fn and tn of the decisions made.
    # `dissent` sums the squared weights of the events on which an expert and the favourite differed.
    *_per_expert("cuts", "true_alerts", "false_alerts", "dissent", "standing"),
    *_odds.ODDS,
]

# The price and the fading of all tallies are brought up to date once in this many events.
_TICK = 16
_RECENT_KEPT = 0.5 ** (_TICK / 20_000)
_RECORD_KEPT = 0.5 ** (_TICK / 1_500)
_FAST_KEPT = 0.5 ** (_TICK / 32)
_FAST_EVENTS = _TICK / (1 - _FAST_KEPT)

# A share of positives this many standard deviations from the usual one means that the past is stale.
_SHIFT_DEVIATIONS = 5.0
_STALE_MEMORY = 2

# The favourite needs this many positives, and then leads unless beaten by this many standard errors.
_FAVOURITE_POSITIVES, _HANDICAP = 5, 0.7
# With labels later than this many events, its quick reactions come too late to deserve a head start.
_FAVOURITE_LAG = 100

# This memory and longer ones are searched for the middle of the peak of gain, not for its noisy top.
_FIRST_SMOOTHED = 2


@step
def _gain_of_bin(state: Record, memory: int, k: int, price: float) -> float:
    at = uint64(k)  # Unsigned, which spares the check for a negative index.
    return (1 - price) * state.mass[memory, at, POSITIVE] - price * state.mass[memory, at, NEGATIVE]


@step
def best_gain(state: Record, memory: int, price: float) -> tuple[int, int, float]:
    """The range of cuts that gain most, and that gain. Cut `k` alerts on bins `k` and up."""
    last = _sketch.bin_count(state)
    gain = best = 0.0
    for k in range(last - 1, -1, -1):
        gain += _gain_of_bin(state, memory, k, price)
        if gain > best:
            last, best = k, gain
    first = last
    while first > 0 and best + _gain_of_bin(state, memory, first - 1, price) == best:
        first -= 1
    return first, last, best


@step
def _middle_of_peak(state: Record, memory: int, price: float, top: int, best: float) -> int:
    """The mean of the cuts that chance alone could have put below the `top`, weighted by their gain."""
    unit, (tp, fp) = state.typical_weight, _sketch.above(state, memory, top)
    # Noise lifts the top of a random walk on a parabola by the cube root of its length.
    depth = min(2 * math.sqrt(price * (1 - price)) * unit * ((tp + fp) / unit) ** (1 / 3), best / 2)
    height, area, moment = depth - best, 0.0, 0.0
    for k in range(_sketch.bin_count(state) - 1, -1, -1):
        height += _gain_of_bin(state, memory, k, price)
        moment += area  # So each height is added once for every bin below its cut.
        area += height if height > 0 else 0.0
    if not 0 <= moment / area < _sketch.CAPACITY:
        return top
    middle = int(moment / area + 0.5)
    between = 0.0
    for k in range(min(middle, top), max(middle, top)):
        between += _gain_of_bin(state, memory, k, price)
    return middle if abs(between) < depth else top  # Not a valley between two peaks.


@step
def _propose(state: Record, expert: int) -> float:
    if expert == _OWN_CUT:
        return _sketch.natural_threshold(state)
    memory, price = expert, state.price
    if expert == _FAVOURITE:
        memory, price = _odds.TRACKED, _odds.corrected(state, price)
    first, last, best = best_gain(state, memory, price)
    if memory >= _FIRST_SMOOTHED and best > 0:
        middle = _middle_of_peak(state, memory, price, last, best)
        if not first <= middle <= last:
            first = last = middle
    return _sketch.threshold_between(state, first, last)


@step
def _reprice(state: Record) -> None:
    tp, fp, fn, tn = state.recent[0], state.recent[1], state.recent[2], state.recent[3]
    # A poor start would set a low price, whose flood of alerts keeps it low. So the price is taken as
    # if some of the mistakes had been avoided: fewer as positives accumulate.
    hope = min(1 / math.sqrt(state.positives + 1), 0.5)
    if state.code == MCC:
        # Its price soars when there are no alerts, which would keep it silent: add some at random.
        chance = 0.25 * (tp + fn) / (tp + fp + fn + tn)
        caught, cleared = (hope / 2 + chance) * fn, -chance * tn
    else:
        caught, cleared = hope * fn, hope * fp
    prior = state.weight_seen / state.events
    price = break_even(
        state, tp + caught + prior, fp - cleared + prior, fn - caught + prior, tn + cleared + prior
    )
    if price == price:
        state.price = price


@step
def _class_ratio_has_shifted(state: Record) -> bool:
    if state.events < 4 * _FAST_EVENTS:
        return False
    usual = state.slow_positives / state.slow_events
    # Square roots give counts a constant variance; fading halves it.
    distance = math.sqrt(state.fast_positives + 0.375) - math.sqrt(usual * _FAST_EVENTS + 0.375)
    return 8 * distance * distance > _SHIFT_DEVIATIONS * _SHIFT_DEVIATIONS * (1 - usual)


@step
def _tick(state: Record) -> None:
    recent_kept, record_kept = _RECENT_KEPT, _RECORD_KEPT
    if _class_ratio_has_shifted(state):
        recent_kept, record_kept = 0.25, 0.7
        _sketch.scale(state, _STALE_MEMORY, 0.5, 0.5)
    state.fast_positives = _sketch.faded(state.fast_positives, _FAST_KEPT)
    state.slow_positives = _sketch.faded(state.slow_positives, recent_kept)
    state.slow_events *= recent_kept
    for expert in range(_EXPERTS):
        state.true_alerts[expert] = _sketch.faded(state.true_alerts[expert], record_kept)
        state.false_alerts[expert] = _sketch.faded(state.false_alerts[expert], record_kept)
        state.dissent[expert] = _sketch.faded(state.dissent[expert], record_kept)
    for cell in range(4):
        state.recent[cell] = _sketch.faded(state.recent[cell], recent_kept)
    _odds.settle(state)


@step
def _keep_records(state: Record, score: float, positive: bool, weight: float, alert: bool) -> None:
    state.recent[3 - 2 * alert - positive] += weight
    state.fast_positives += positive
    state.slow_positives += positive
    state.slow_events += 1
    alerts = lanes.above(score, lanes.load(state.cuts)) * weight
    lanes.store(state.true_alerts, lanes.load(state.true_alerts) + alerts * int(positive))
    lanes.store(state.false_alerts, lanes.load(state.false_alerts) + alerts * int(not positive))
    difference = alerts - weight * (score > state.cuts[_FAVOURITE])
    lanes.store(state.dissent, lanes.load(state.dissent) + difference * difference)


@step
def _refresh_cuts(state: Record, eager: bool) -> None:
    on_tick = state.events % _TICK == 0
    for expert in range(_EXPERTS):
        if 0 < expert < MEMORIES:
            due = _sketch.is_due(state, expert)
        else:  # The shortest memory would take most of the time, so it hurries only when it may count.
            due = on_tick or (expert == 0 and state.leader <= 1)
        if eager or due:
            state.cuts[expert] = _sketch.bounded(state, _propose(state, expert))


@step
def _choose_leader(state: Record, has_favourite: bool) -> None:
    price = state.price
    gains = lanes.load(state.true_alerts) * (1 - price) - lanes.load(state.false_alerts) * price
    errors = lanes.sqrt(lanes.load(state.dissent) * (price * (1 - price)))
    lanes.store(state.standing, gains - errors * (_HANDICAP * has_favourite))
    leader, best = _OWN_CUT, state.standing[_OWN_CUT]
    if has_favourite and state.standing[_FAVOURITE] >= best:
        leader, best = _FAVOURITE, state.standing[_FAVOURITE]
    for expert in range(MEMORIES - 1, -1, -1):  # A tie goes to the steadier expert.
        # Records are earned with no delay, which flatters a memory that is shorter than the delay.
        if state.standing[expert] > best and HALF_LIVES[expert] > 2 * _sketch.lag(state):
            leader, best = expert, state.standing[expert]
    state.leader, state.threshold = leader, state.cuts[leader]


@step
def follow_metric(state: Record, score: float, positive: bool, weight: float, alert: bool) -> None:
    k = _sketch.bin_for(state, score)
    if state.positives >= _FAVOURITE_POSITIVES:
        _odds.weigh(state, k, positive, weight, (state.slow_positives + 0.5) / (state.slow_events + 1))
    _sketch.add(state, k, positive, weight)
    _keep_records(state, score, positive, weight, alert)
    eager, on_tick = _sketch.is_news(state, positive), state.events % _TICK == 0
    if on_tick:
        _tick(state)
    if eager or on_tick:
        _reprice(state)
    if eager or on_tick or (state.leader <= 1 and _sketch.is_due(state, 0)):
        _refresh_cuts(state, eager)
    _choose_leader(state, state.positives >= _FAVOURITE_POSITIVES and _sketch.lag(state) < _FAVOURITE_LAG)
