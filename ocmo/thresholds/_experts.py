"""How `Adaptive` pursues a metric: candidate cuts, each weighted by what it would have served."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from ocmo._kernels import Record, lanes, step
from ocmo._kernels.records import Fields, doubles
from ocmo.base.confusion import cell_of
from ocmo.metrics.formulas import MIN_RATE, break_even
from ocmo.thresholds import _gains, _lateness, _odds, _sketch
from ocmo.thresholds._sketch import HALF_LIVES, MEMORIES

# A candidate a memory; the papers' cut, the price itself; and the tracked memory with its odds corrected.
CALIBRATED = MEMORIES
_CORRECTED = MEMORIES + 1
_EXPERTS = MEMORIES + 2
_ALL_VOTES = (1 << _EXPERTS) - 1  # A bit a candidate.
_BALLOTS = tuple(float(1 << expert) for expert in range(_EXPERTS))

_TP = cell_of(alert=True, positive=True)
_FP = cell_of(alert=True, positive=False)
_FN = cell_of(alert=False, positive=True)
_TN = cell_of(alert=False, positive=False)

EXPERTS: Fields = [
    *doubles("price", "doubt", "fast_positives", "slow_positives", "slow_events"),
    ("recent", "f8", (4,)),  # tp, fp, fn and tn of the decisions made.
    *((name, "f8", (_EXPERTS,)) for name in ("cuts", "true_alerts", "false_alerts", "mixture_weights")),
    *_odds.ODDS,
]

# The price and the fading of all tallies are brought up to date once in this many events.
_TICK = 16

# Half-lives, in events of the rare class.
_PRICE_HALF_LIFE = 250.0  # Of the decisions behind the price.
_RECORD_HALF_LIFE = 400.0  # Of what each candidate would have served.
_SLOWER_FOR_MIN_RATE = 8.0  # That metric's price swings with the least difference of its two rates.

# The price counts on a modest classifier, whose precision and recall are this times the root of the share
# of positives, and more while those are few.
_HOPE = 0.7
_HOPE_SHARE = 0.1  # This share of its decisions joins those that were made.
# So do a few right and wrong decisions on each class, so that a first miss is not a recall of 0.
_PRIOR_RIGHT = 2.0
_PRIOR_WRONG = 3.0
_PATIENCE = 6.0  # The hope stands until the histogram falls short of it by this many caught positives.
# Below this multiple of the share of positives, a precision sets a price that lets in much of the stream.
_FLOOD_LIFT = 4.25
# Skill may yet come, and a flood until then outweighs the whole run. So a flood needs a shortfall of this
# many times the root of the count of positives.
_FLOOD_PATIENCE = 4.0

# In log mixture weight.
_LEARNING_RATE = 0.5  # For each unit of gain.
_HEAD_START = 1.0  # For the two steadiest candidates.
_LATE_HANDICAP = 2.0  # Against the corrected candidate under delay, when its quick reactions come too late.
_INEXPERIENCE = 2.0  # Against a candidate, over the root of the positives that it has seen.
_LEAST_LOG_WEIGHT = -50.0  # Relative to the leader. Keeps the exponential within single precision.
_PRIOR_POSITIVES = 0.1  # Keeps the inexperience finite before the first positive.
# The papers' cut loses its weight once the histogram has it this many standard errors behind.
_TOLERATED_ERRORS = 2.0

# A fast count of positives that is far from the usual share makes the past stale.
_FAST_HALF_LIFE = 32  # In events.
_FAST_KEPT = 0.5 ** (_TICK / _FAST_HALF_LIFE)
_FAST_EVENTS = _TICK / (1 - _FAST_KEPT)  # How many events the fast count covers.
_SHIFT_WARM_UP = 4 * _FAST_EVENTS  # Until then the usual share is itself too noisy.
_SHIFT_DEVIATIONS = 4.0  # How far is far, in standard deviations.
_ANSCOMBE_OFFSET = 3 / 8  # With it the square root of a count has a variance of 1/4, whatever its mean.
_ROOT_VARIANCE = 1 / 8  # Fading halves that.
_STALE_PRICE_KEPT = 0.25  # At each tick of a shift: the price depends on the class ratio directly.
_STALE_RECORD_KEPT = 0.7  # Likewise. The candidates' ranking depends on it less.


@step
def _usual_share(state: Record) -> float:
    return (state.slow_positives + 0.5) / (state.slow_events + 1)


@step
def _papers_cut(state: Record) -> float:
    return _sketch.natural_threshold(state) if state.unbounded else state.price


@step
def propose(state: Record, expert: int) -> float:
    memory = expert
    price = state.price
    if expert == CALIBRATED:
        return _papers_cut(state)
    if expert == _CORRECTED:
        memory = _odds.TRACKED
        price = _odds.corrected(state, price)
    first, last, best = _gains.best_gain(state, memory, price)
    if memory >= _odds.TRACKED and best > 0:  # The middle of a long memory's peak is steadier than its top.
        middle = _gains.middle_of_peak(state, memory, price, last, best)
        if not first <= middle <= last:
            first = middle
            last = middle
    return _sketch.threshold_between(state, first, last)


@step
def _most_plausible_skill(state: Record) -> float:
    """The histogram's precision where it equals its recall, and more while positives are few."""
    memory = 0
    while memory < MEMORIES - 1 and HALF_LIVES[memory] * _usual_share(state) < _PRICE_HALF_LIFE:
        memory += 1
    positives = _sketch.above(state, memory, 0).positives
    if not positives > 0:
        return 1.0
    shown = _gains.positives_among_highest(state, memory, positives) / positives
    seen = state.positives + 1.0
    against_flood = min(shown + _FLOOD_PATIENCE / math.sqrt(seen), _FLOOD_LIFT * _usual_share(state))
    return max(shown + _PATIENCE / seen, against_flood)


class Prices(NamedTuple):
    """That of the decisions made, joined by a few of a classifier with some skill; and that of its own."""

    earned: float
    hoped: float


@step
def _prices(state: Record, unit: float, most_skill: float) -> Prices:
    tp = state.recent[_TP]
    fp = state.recent[_FP]
    fn = state.recent[_FN]
    tn = state.recent[_TN]
    positives = tp + fn + unit
    negatives = fp + tn + unit
    share_of_positives = positives / (positives + negatives)
    skill = _HOPE * min(1 / math.sqrt(state.positives + 1.0) + math.sqrt(share_of_positives), 1.0)
    skill = min(skill, most_skill)
    caught = skill * positives
    raised = (1 - skill) * min(positives, negatives)
    missed = positives - caught
    cleared = negatives - raised
    share = _HOPE_SHARE
    if state.code == MIN_RATE:  # Its price swings with the least difference of its two rates.
        share /= state.positives + 1.0
    right = _PRIOR_RIGHT * unit
    wrong = _PRIOR_WRONG * unit
    earned = break_even(
        state,
        tp + share * caught + right,
        fp + share * raised + wrong,
        fn + share * missed + wrong,
        tn + share * cleared + right,
    )
    return Prices(earned, break_even(state, caught, raised, missed, cleared))


@step
def _reprice(state: Record, unit: float) -> None:
    """A poor start would set a low price, whose flood of alerts keeps it low.

    So count on some skill, but on no more than the scores may have, or the rule would fall silent.
    """
    earned, hoped = _prices(state, unit, 1.0)
    alerts = state.recent[_TP] + state.recent[_FP]
    is_nearly_silent = alerts < _HOPE_SHARE * state.recent[_FN]
    if hoped > earned or is_nearly_silent:  # Otherwise the hope counts for too little to be worth a search.
        earned, hoped = _prices(state, unit, _most_plausible_skill(state))
    if not math.isnan(earned):
        state.price = hoped if hoped > earned else earned


@step
def _class_ratio_has_shifted(state: Record) -> bool:
    if state.events < _SHIFT_WARM_UP or _lateness.is_late(state):
        return False
    usual = state.slow_positives / state.slow_events
    seen = math.sqrt(state.fast_positives + _ANSCOMBE_OFFSET)
    expected = math.sqrt(usual * _FAST_EVENTS + _ANSCOMBE_OFFSET)
    distance = seen - expected
    return distance * distance / _ROOT_VARIANCE > _SHIFT_DEVIATIONS * _SHIFT_DEVIATIONS * (1 - usual)


@step
def _tick(state: Record) -> None:
    halvings = _TICK * min(_usual_share(state), 1 - _usual_share(state))
    price_kept = 0.5 ** (halvings / _PRICE_HALF_LIFE)
    record_kept = 0.5 ** (halvings / _RECORD_HALF_LIFE)
    if state.code == MIN_RATE:
        price_kept **= 1 / _SLOWER_FOR_MIN_RATE
    if _class_ratio_has_shifted(state):
        price_kept = _STALE_PRICE_KEPT
        record_kept = _STALE_RECORD_KEPT
    state.fast_positives = _sketch.faded(state.fast_positives, _FAST_KEPT)
    state.slow_positives = _sketch.faded(state.slow_positives, price_kept)
    state.slow_events *= price_kept
    for expert in range(_EXPERTS):
        state.true_alerts[expert] = _sketch.faded(state.true_alerts[expert], record_kept)
        state.false_alerts[expert] = _sketch.faded(state.false_alerts[expert], record_kept)
    for cell in range(len(state.recent)):
        state.recent[cell] = _sketch.faded(state.recent[cell], price_kept)
    _odds.settle(state)


@step
def _votes(state: Record, score: float) -> int:
    return int(lanes.total(lanes.above(score, lanes.load(state.cuts)) * lanes.constant(_BALLOTS)))


@step
def remember(state: Record, score: float) -> int:
    return _lateness.memo_of(state, _votes(state, score))


@step
def _credit(state: Record, score: float, positive: bool, weight: float) -> bool:
    """Credit each candidate with what it would have served. Returns whether they disagreed."""
    votes = state.memo & _ALL_VOTES if state.memo >= 0 else _votes(state, score)
    if votes in (0, _ALL_VOTES):
        return False
    alerts = state.true_alerts if positive else state.false_alerts
    for expert in range(_EXPERTS):
        alerts[expert] += weight * (votes >> expert & 1)
    return True


@step
def _favours_short_memories(state: Record) -> bool:
    """The shortest memory would take most of the time, so it is kept up to date only when it may count."""
    return state.mixture_weights[0] + state.mixture_weights[1] > 1 / _EXPERTS


@step
def _refresh_cuts(state: Record, eager: bool) -> None:
    on_tick = state.events % _TICK == 0
    for expert in range(_EXPERTS):
        if 0 < expert < MEMORIES:
            due = _sketch.is_due(state, expert)
        else:
            due = on_tick or (expert == 0 and _favours_short_memories(state))
        if eager or due:
            state.cuts[expert] = propose(state, expert)
    if eager or _sketch.is_due(state, _odds.TRACKED):
        errors = _gains.shortfall(state, _odds.TRACKED, state.price, state.cuts[CALIBRATED])
        state.doubt = max(errors - _TOLERATED_ERRORS, 0.0) ** 2 / 2


@step
def _inexperience(positives: float) -> float:
    return _INEXPERIENCE / math.sqrt(positives + _PRIOR_POSITIVES)


@step
def _softmax(field: np.ndarray) -> None:
    """Turn log weights into weights that sum to 1, in place."""
    most = -math.inf
    for expert in range(_EXPERTS):
        most = max(most, field[expert])
    log_weights = lanes.maximum(lanes.load(field) - most, _LEAST_LOG_WEIGHT)
    weights = lanes.double(lanes.exp(lanes.single(log_weights)))
    lanes.store(field, weights * (1 / lanes.total(weights)))


@step
def _update_mixture(state: Record) -> None:
    price = state.price
    usual = _usual_share(state)
    gains = lanes.load(state.true_alerts) * (1 - price) - lanes.load(state.false_alerts) * price
    lanes.store(state.mixture_weights, gains * (_LEARNING_RATE / state.typical_weight))
    for memory in range(MEMORIES):
        positives = min(HALF_LIVES[memory], state.events) * usual
        state.mixture_weights[memory] -= _inexperience(positives)
    state.mixture_weights[CALIBRATED] += _HEAD_START - state.doubt
    state.mixture_weights[_CORRECTED] += -_LATE_HANDICAP if _lateness.is_late(state) else _HEAD_START
    state.mixture_weights[_CORRECTED] -= _inexperience(state.positives)
    _softmax(state.mixture_weights)


@step
def _median_cut(state: Record) -> float:
    """The lowest cut at or below which half of the mixture weight lies."""
    median = math.inf
    cuts = lanes.load(state.cuts)
    weights = lanes.load(state.mixture_weights)
    for expert in range(_EXPERTS):
        if lanes.total(lanes.above(cuts, state.cuts[expert]) * weights) <= 0.5:
            median = min(median, state.cuts[expert])
    return median if median < math.inf else state.cuts[MEMORIES - 1]


@step
def follow_metric(state: Record, score: float, positive: bool, weight: float, alert: bool) -> None:
    is_usable = _lateness.is_usable(state, score)
    if not (is_usable or state.events == 0):
        return
    disagreed = False
    if is_usable:
        k = _sketch.bin_for(state, score)
        _odds.weigh(state, k, positive, weight, _usual_share(state))
        _sketch.add(state, k, positive, weight)
        disagreed = _credit(state, score, positive, weight)
    state.recent[cell_of(alert, positive)] += weight
    state.fast_positives += positive
    state.slow_positives += positive
    state.slow_events += 1
    eager = _sketch.is_news(state, positive)
    on_tick = state.events % _TICK == 0
    if on_tick and is_usable:
        _tick(state)
    if eager or on_tick:
        _reprice(state, state.typical_weight if is_usable else weight)
    if not is_usable:  # The labels of the first window give a price, if nothing else.
        state.cuts[CALIBRATED] = _papers_cut(state)
        _sketch.cut_at(state, state.cuts[CALIBRATED])
    elif eager or on_tick or (_favours_short_memories(state) and (disagreed or _sketch.is_due(state, 0))):
        _refresh_cuts(state, eager)
        _update_mixture(state)
        _sketch.cut_at(state, _median_cut(state))
