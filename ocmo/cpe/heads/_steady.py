"""What it takes to make heads steady: a long-run mix of the experts, and a sample of the scores that it gave.

Where labels come in runs, an expert that follows the last few looks better than it will be once it is frozen.
So events are weighted here as if each label were independent of the one before.

A choice among classes depends on all of an event's scores together, so the sample keeps whole events. Events
take turns at its slots, and each slot keeps one of those that it was offered, with a chance in proportion
to the event's importance. Later events are more important, as they are in the averages, and so are those of
rare classes, whose weights are then lowered to match.
"""

from __future__ import annotations

import math

import numpy as np

from ocmo._kernels import Record, lanes, step
from ocmo._kernels.hashing import hash_column
from ocmo._kernels.lanes import Lanes
from ocmo._kernels.records import Fields, doubles
from ocmo.base.links import logit, sigmoid
from ocmo.cpe._experts import LEARNERS
from ocmo.cpe.links import quick_exp

SLOTS = 4096
NOT_KEPT = -1
FEWEST_EVENTS = 1000  # With fewer, the averages still lag what has been learned.
_MAX_CORRECTION = 100.0  # The most events that the first of a run may stand for.
# A score is kept as its log odds, in so many levels a unit and up to this size, which fits 14 bits.
_LEVELS_PER_UNIT = 256.0
_MAX_MARGIN = 30.0

STATE: Fields = [
    ("steady_trust", "f8", (LEARNERS,)),
    ("steady_losses", "f8", (LEARNERS,)),
    # How many events had the labels of the one before, and how many those of a random earlier one.
    *doubles("offered", "repeats", "chance_repeats"),
    ("label_hashes", "u4", (SLOTS,)),
    ("slot_importance", "f8", (SLOTS,)),
    ("slot_rarity", "f4", (SLOTS,)),
]
SCRATCH: Fields = doubles("correction")
HEAD: Fields = doubles("offered_positives")
WORKSPACE: Fields = doubles("steady_margin", "steady_score")
# Twice a score's level, and 1 more if the event had the class. So 0 stands for a class that came later.
EXTRA: Fields = [("sample", "i2", (SLOTS,))]


@step
def _turn(state: Record) -> int:
    return int(min(abs(state.offered), 2.0**62))


@step
def count_event(state: Record, heads: np.ndarray) -> None:
    """The first step in learning an event. Leaves the `correction` of its weight for runs of labels."""
    label_hash = 0
    for number in range(len(heads)):
        if heads[number].positive:
            label_hash ^= hash_column(number)
    earlier = _turn(state)
    is_repeat = state.label_hashes[earlier % SLOTS] == label_hash
    drawn = hash_column(-earlier) % min(earlier + 1, SLOTS)
    state.repeats += is_repeat
    state.chance_repeats += state.label_hashes[drawn] == label_hash
    state.offered += 1
    state.label_hashes[(earlier + 1) % SLOTS] = label_hash
    observed = (state.repeats + 1) / (state.offered + 2)
    expected = (state.chance_repeats + 1) / (state.offered + 2)
    correction = expected / observed if is_repeat else (1 - expected) / (1 - observed)
    state.correction = min(correction, _MAX_CORRECTION)


@step
def move_trust(state: Record, trust: np.ndarray, losses: np.ndarray, new_losses: Lanes) -> None:
    """Trust goes to the candidates that have lost least. The n-th event counts in proportion to n."""
    summed = lanes.load(losses) * (1 - 1 / state.offered) + new_losses * state.correction
    lanes.store(losses, summed)
    least = math.inf
    for candidate in range(len(losses)):
        least = min(least, losses[candidate])
    odds = quick_exp(least - summed)
    lanes.store(trust, odds * (1 / lanes.total(odds)))


@step
def linear_margin(state: Record, head: Record) -> float:
    averaged = lanes.load(lanes.part(head.margins, 1, LEARNERS))
    return lanes.total(lanes.load(state.steady_trust) * averaged)


@step
def offer(state: Record, heads: np.ndarray, weight: float) -> int:
    """The slot that is to keep this event, or `NOT_KEPT`."""
    fewest = state.offered
    for head in heads:
        if head.positive:
            head.offered_positives += 1
            fewest = min(fewest, head.offered_positives)
    rarity = math.sqrt(abs(state.offered / fewest))
    importance = weight * state.correction * state.events * rarity
    turn = _turn(state)
    slot = turn % SLOTS
    state.slot_importance[slot] += importance
    draw = hash_column(turn) / 2.0**32
    if not draw * state.slot_importance[slot] < importance:
        return NOT_KEPT
    state.slot_rarity[slot] = rarity
    return slot


@step
def normalise(state: Record, heads: np.ndarray) -> None:
    if not state.exclusive:
        return
    total = 0.0
    for head in heads:
        total += head.steady_score
    for head in heads:
        head.steady_score /= total


@step
def link(state: Record, heads: np.ndarray) -> None:
    """From each `steady_margin` to a `steady_score`."""
    highest = -math.inf
    for head in heads:
        highest = max(highest, head.steady_margin)
    for head in heads:
        if state.exclusive:
            head.steady_score = math.exp(head.steady_margin - highest)
        else:
            head.steady_score = sigmoid(head.steady_margin)
    normalise(state, heads)


@step
def keep(heads: np.ndarray, extras: np.ndarray, slot: int) -> None:
    for number in range(min(len(heads), len(extras))):
        head = heads[number]
        margin = min(max(logit(head.steady_score), -_MAX_MARGIN), _MAX_MARGIN)
        level = int((margin + _MAX_MARGIN) * _LEVELS_PER_UNIT + 0.5) if margin == margin else 0
        extras[number].sample[slot] = 2 * level + int(head.positive > 0)


@step
def sample(state: Record, heads: np.ndarray, extras: np.ndarray, weight: float) -> None:
    """Offer the sample an event whose steady margins have been found."""
    slot = offer(state, heads, weight)
    if slot != NOT_KEPT:
        link(state, heads)
        keep(heads, extras, slot)


def sampled_scores(state: Record, extras: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """By event and class, the steady scores; and beside each, its weight as a negative and as a positive."""
    slots = np.flatnonzero((state["slot_rarity"] > 0) & (state["slot_importance"] > 0))
    levels, is_positive = np.divmod(extras["sample"][:, slots].T, 2)
    margins = levels.astype(np.float32) / np.float32(_LEVELS_PER_UNIT) - np.float32(_MAX_MARGIN)
    weights = state["slot_importance"][slots] / state["slot_rarity"][slots]
    sides = np.stack([is_positive == 0, is_positive == 1], axis=2)
    return 1 / (1 + np.exp(-margins)), sides * (weights / weights.mean()).astype(np.float32)[:, None, None]
