"""The sixteen linear experts of `Logistic`, with a head for each class.

An event is standardised once, into `entries`. Each feature has a block of `cells`, one a head. All heads
share one trust in the experts, so a rare class gets the learning rate that the others have found.
"""

from __future__ import annotations

import math

import numpy as np

from ocmo._kernels import Record, lanes, step
from ocmo._kernels.access import entry_at, is_spare, row_length, slot_at
from ocmo._kernels.intrinsics import prefetch, uint64
from ocmo._kernels.lanes import Lanes
from ocmo._kernels.records import Fields, doubles
from ocmo.base.links import sigmoid
from ocmo.cpe import _experts as experts
from ocmo.cpe._experts import LEARNERS
from ocmo.cpe._scaling import SCALING, is_informative, observe, standardised
from ocmo.cpe.heads import _steady as steady
from ocmo.cpe.heads.kernels import HeadKernels, Layout, Parts, add_entry
from ocmo.cpe.links import quick_exp

_BOTH = 2 * LEARNERS
_EVIDENCE = 0.3  # The power of a label's likelihood.
_MAX_EVIDENCE = 8.0  # With the next, it keeps a heavy event's likelihood above zero.
_LEAST_LIKELIHOOD = 1e-30
# Smaller errors at higher rates: a rare class's first few events then move its weights less.
_ERROR_SCALE = 0.3
_RATE_SCALE = 2.0

CELL: Fields = [*experts.WEIGHTS, ("count", "f4")]
STATE: Fields = [*experts.TRUST, *steady.STATE]
SCRATCH: Fields = [("evidence", "f8", (_BOTH,)), *steady.SCRATCH]
HEAD: Fields = [*experts.INTERCEPTS, *steady.HEAD]
# The margins of the learners and then of their averages: now, and as they are judged.
WORKSPACE: Fields = [
    ("margins", "f8", (_BOTH,)),
    ("chances", "f8", (_BOTH,)),
    *doubles("margin"),
    *steady.WORKSPACE,
]
MEMO: Fields = [("served", "f4", (_BOTH,))]


@step
def _cell_at(cells: np.ndarray, entry: Record, number: int) -> np.uint64:
    return min(uint64(entry.cell + number), uint64(len(cells) - 1))


@step
def gather(
    state: Record, table: np.ndarray, slots: np.ndarray, values: np.ndarray, entries: np.ndarray
) -> tuple[np.ndarray, float]:
    """The entries that say something, and the standardised row's squared length."""
    count = 0
    squared_norm = 1.0
    for k in range(min(row_length(table, slots, values), len(entries))):
        row = table[slot_at(table, slots, k)]
        value = entry_at(values, k)
        if is_informative(row, value):
            z = standardised(row, value)
            squared_norm += z * z if row.count > 0 else 1.0
            entries[count].cell = row.block * state.stride
            entries[count].value = z
            count += z != 0
    return entries[:count], squared_norm


@step
def find_margins(state: Record, heads: np.ndarray, cells: np.ndarray, entries: np.ndarray) -> None:
    for number in range(len(heads)):
        head = heads[number]
        latest = lanes.double(lanes.load(head.intercepts))
        averaged = lanes.double(lanes.load(head.intercept_averages))
        for entry in entries:
            place = _cell_at(cells, entry, number)
            prefetch(cells, place + uint64(2))
            latest += entry.value * lanes.double(lanes.load(cells[place].weights))
            averaged += entry.value * lanes.double(lanes.load(cells[place].averages))
        lanes.store(lanes.part(head.margins, 0, LEARNERS), latest)
        lanes.store(lanes.part(head.margins, 1, LEARNERS), averaged)
        head.margin = experts.mixed(state, latest, averaged)


@step
def link(state: Record, heads: np.ndarray) -> None:
    """From each `margin` to a `score`: a softmax if the classes exclude one another, else sigmoids."""
    highest = -math.inf
    total = 0.0
    for head in heads:
        highest = max(highest, head.margin)
    for head in heads:
        head.score = math.exp(head.margin - highest) if state.exclusive else sigmoid(head.margin)
        total += head.score
    if state.exclusive:
        for head in heads:
            head.score /= total


@step
def _link_experts(state: Record, heads: np.ndarray) -> None:
    """Likewise for each expert, from margins to probabilities in `chances`."""
    highest = lanes.load(heads[0].chances)
    for head in heads:
        highest = lanes.maximum(lanes.load(head.chances), highest)
    total = highest * 0.0
    if not state.exclusive:
        highest = highest * 0.0
    for head in heads:
        odds = quick_exp(lanes.load(head.chances) - highest)
        lanes.store(head.chances, odds if state.exclusive else odds / (1.0 + odds))
        total += odds
    if state.exclusive:
        for head in heads:
            lanes.store(head.chances, lanes.load(head.chances) / total)


@step
def _move_trust(state: Record, heads: np.ndarray, weight: float) -> None:
    likelihood = lanes.load(heads[0].chances) * 0.0 + 1.0
    for head in heads:
        if head.positive or not state.exclusive:
            chances = lanes.load(head.chances)
            likelihood = likelihood * (chances if head.positive else 1.0 - chances)
            likelihood = lanes.maximum(likelihood * (1 / lanes.total(likelihood)), _LEAST_LIKELIHOOD)
    lanes.store(state.evidence, lanes.exp(lanes.log(likelihood) * min(_EVIDENCE * weight, _MAX_EVIDENCE)))
    for_learners = lanes.load(lanes.part(state.evidence, 0, LEARNERS))
    for_averages = lanes.load(lanes.part(state.evidence, 1, LEARNERS))
    experts.move_trust(state, for_learners, for_averages)
    steady.move_trust(state, state.steady_trust, state.steady_losses, lanes.log(for_averages) * -1.0)


@step
def remember(heads: np.ndarray, memos: np.ndarray) -> None:
    for number in range(min(len(heads), len(memos))):
        lanes.store(memos[number].served, lanes.load(heads[number].margins))


@step
def judge(state: Record, heads: np.ndarray, memos: np.ndarray, weight: float) -> None:
    """Move trust by what was served, if that is known, and leave today's probabilities in `chances`."""
    is_late = len(memos) == len(heads)
    for turn in range(2 if is_late else 1):  # A loop, so that the link is compiled once.
        for number in range(len(heads)):
            head = heads[number]
            if is_late and turn == 0:
                lanes.store(head.chances, lanes.load(memos[number].served))
            else:
                lanes.store(head.chances, lanes.load(head.margins))
        _link_experts(state, heads)
        if turn == 0:
            _move_trust(state, heads, weight)


@step
def observe_row(
    state: Record, table: np.ndarray, slots: np.ndarray, values: np.ndarray, entries: np.ndarray
) -> int:
    """Returns how many entries it has filled."""
    count = 0
    for k in range(min(row_length(table, slots, values), len(entries))):
        slot = slot_at(table, slots, k)
        value = entry_at(values, k)
        if not is_spare(table, slot) and observe(table[slot], value, state.events):
            add_entry(state, table, slot, standardised(table[slot], value), entries[count])
            count += 1
    return count


@step
def teach(
    heads: np.ndarray, cells: np.ndarray, entries: np.ndarray, weight: float, squared_norm: float
) -> None:
    rates = experts.feature_rates(squared_norm) * _RATE_SCALE
    for number in range(len(heads)):
        head = heads[number]
        errors: Lanes = lanes.single(
            (head.positive - lanes.load(lanes.part(head.chances, 0, LEARNERS))) * weight
        )
        head.events += 1
        experts.teach_intercepts(head, errors)
        for entry in entries:
            cell = cells[_cell_at(cells, entry, number)]
            cell.count += np.float32(1)
            experts.teach_feature(cell, entry.value, errors * _ERROR_SCALE, rates)


@step
def _advance(
    state: Record,
    table: np.ndarray,
    slots: np.ndarray,
    values: np.ndarray,
    parts: Parts,
    memos: np.ndarray,
    weight: float,
) -> None:
    heads = parts.heads
    found, squared_norm = gather(state, table, slots, values, parts.entries)
    find_margins(state, heads, parts.cells, found)
    link(state, heads)
    if not weight > 0:
        remember(heads, memos)
        return
    weight = experts.count_event(state, weight)
    steady.count_event(state, heads)
    for head in heads:
        head.steady_margin = steady.linear_margin(state, head)
    steady.sample(state, heads, parts.extras, weight)
    judge(state, heads, memos, weight)
    n_entries = observe_row(state, table, slots, values, parts.entries)
    teach(heads, parts.cells, parts.entries[:n_entries], weight, squared_norm)


KERNELS = HeadKernels(
    "logistic",
    _advance,
    row=SCALING,
    cell=CELL,
    state=Layout(STATE, SCRATCH),
    head=Layout(HEAD, WORKSPACE),
    extra=Layout(steady.EXTRA, []),
    memo=MEMO,
)
