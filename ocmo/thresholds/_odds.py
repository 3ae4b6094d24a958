"""Follows a change in the odds of a positive that is the same at every score, as a new class ratio gives.

A histogram needs hundreds of positives to find a new cut. One factor on the odds of the old histogram
needs a handful, since every label speaks of it. A Bayesian filter weighs a ladder of such factors.
"""

from __future__ import annotations

import math

from ocmo._kernels import Record, lanes, step
from ocmo._kernels.records import Fields
from ocmo.thresholds import _sketch
from ocmo.thresholds._sketch import HALF_LIVES, NEGATIVE, POSITIVE

# The memory whose odds are corrected.
TRACKED = 3

_RUNGS = 16  # A power of two, for the lanes.
_RUNG_HEIGHT = 0.5  # In log odds.
UNCHANGED = _RUNGS // 2
_OFFSETS = tuple(float(rung - UNCHANGED) for rung in range(_RUNGS))
_FACTORS = tuple(math.exp(_RUNG_HEIGHT * offset) for offset in _OFFSETS)

ODDS: Fields = [("belief", "f8", (_RUNGS,))]

_FEWEST_POSITIVES = 5  # With fewer, the histogram has no odds to correct.
_JUMP_CHANCE = 5e-4  # For each expected positive.
_NEIGHBOURS = 4  # One bin holds too few events to tell its odds, so this many on either side join in.
_MAX_EVIDENCE = 8.0  # In events of typical weight.
_MAX_MASS = 4 * HALF_LIVES[TRACKED]  # Likewise.
_CLEAR_CHANGE = 0.75  # In rungs. Above a half, so that a belief between two rungs does not go to and fro.


@step
def weigh(state: Record, k: int, positive: bool, weight: float, usual: float) -> None:
    """Learn from a label that bin `k` does not hold yet. `usual` is the share of positives."""
    if state.positives < _FEWEST_POSITIVES:
        return
    unit = state.typical_weight
    negatives = (1 - usual) * unit
    positives = usual * unit
    for near in range(max(k - _NEIGHBOURS, 0), min(k + _NEIGHBOURS + 1, _sketch.bin_count(state))):
        negatives += state.mass[TRACKED, near, NEGATIVE]
        positives += state.mass[TRACKED, near, POSITIVE]
    chance = positives / (negatives + positives)
    factors = lanes.constant(_FACTORS)
    likelihood = (1.0 + (factors - 1.0) * int(positive)) / (factors * chance + (1 - chance))
    if weight != unit:
        likelihood = lanes.exp(lanes.log(likelihood) * min(weight / unit, _MAX_EVIDENCE))
    belief = (lanes.load(state.belief) + _JUMP_CHANCE / _RUNGS * usual) * likelihood
    lanes.store(state.belief, belief * (1 / lanes.total(belief)))


@step
def _expected_rung(state: Record) -> float:
    rung = lanes.total(lanes.load(state.belief) * lanes.constant(_OFFSETS))
    return rung if abs(rung) <= UNCHANGED else 0.0


@step
def corrected(state: Record, price: float) -> float:
    """The share of positives in the tracked memory that stands for `price` now."""
    return price / (price + (1 - price) * math.exp(_RUNG_HEIGHT * _expected_rung(state)))


@step
def settle(state: Record) -> None:
    """Move a clear change from the belief into the memory, where new events then meet their like."""
    rung = _expected_rung(state)
    if abs(rung) <= _CLEAR_CHANGE:
        return
    shift = int(math.copysign(math.ceil(abs(rung) - _CLEAR_CHANGE), rung))
    for position in range(_RUNGS):
        target = position if shift > 0 else _RUNGS - 1 - position
        state.belief[target] = state.belief[target + shift] if 0 <= target + shift < _RUNGS else 0.0
    half = math.exp(_RUNG_HEIGHT * shift / 2)
    positives, negatives = _sketch.above(state, TRACKED, 0)
    # Scores with a trend can ask for the same shift again and again.
    kept = min(1.0, _MAX_MASS * state.typical_weight / (negatives / half + positives * half))
    _sketch.scale(state, TRACKED, kept / half, kept * half)
