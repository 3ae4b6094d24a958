"""What it takes to make heads steady: a long-run mix of the experts, and a sample of the scores that it gave.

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

SLOTS = 4096
NOT_KEPT = -1
FEWEST_EVENTS = 1000  # With fewer, the averages still lag what has been learned.
_SHARE = (
    1e-3  # Over the square of the events, the trust that is shared out, so that no expert is written off.
)
# A score is kept as its log odds, in so many levels a unit and up to this size, which fits 14 bits.
_LEVELS_PER_UNIT = 256.0
_MAX_MARGIN = 30.0

STATE: Fields = [
    ("steady_trust", "f8", (LEARNERS,)),
    *doubles("offered"),
    ("slot_importance", "f8", (SLOTS,)),
    ("slot_rarity", "f4", (SLOTS,)),
]
HEAD: Fields = doubles("offered_positives")
WORKSPACE: Fields = doubles("steady_margin", "steady_score")
# Twice a score's level, and 1 more if the event had the class. So 0 stands for a class that came later.
EXTRA: Fields = [("sample", "i2", (SLOTS,))]


@step
def move_trust(state: Record, evidence: Lanes) -> None:
    """Unlike the live trust, this hardly forgets, and it is in the averages alone."""
    trust = (lanes.load(state.steady_trust) + _SHARE / state.events**2) * lanes.maximum(evidence, 1e-100)
    lanes.store(state.steady_trust, trust * (1 / lanes.total(trust)))


@step
def linear_margin(state: Record, head: Record) -> float:
    averaged = lanes.load(lanes.part(head.margins, 1, LEARNERS))
    return lanes.total(lanes.load(state.steady_trust) * averaged)


@step
def offer(state: Record, heads: np.ndarray, weight: float) -> int:
    """The slot that is to keep this event, or `NOT_KEPT`."""
    state.offered += 1
    fewest = state.offered
    for head in heads:
        if head.positive:
            head.offered_positives += 1
            fewest = min(fewest, head.offered_positives)
    rarity = math.sqrt(abs(state.offered / fewest))
    importance = weight * state.events * rarity
    turn = int(min(abs(state.offered), 2.0**62))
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
