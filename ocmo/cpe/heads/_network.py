"""`Network` with a head for each class, all on one hidden layer and behind one gate."""

from __future__ import annotations

import math

import numpy as np

from ocmo._kernels import Record, lanes, step
from ocmo._kernels.intrinsics import uint64
from ocmo._kernels.lanes import Lanes
from ocmo._kernels.records import Fields, doubles
from ocmo.cpe import _experts as experts
from ocmo.cpe import network
from ocmo.cpe._scaling import SCALING
from ocmo.cpe.heads import _linear as linear
from ocmo.cpe.heads import _steady as steady
from ocmo.cpe.heads.kernels import HeadKernels, Layout, Parts
from ocmo.cpe.links import quick_exp

# The gates among which the steady one is chosen.
GATES = (0.0, 0.05, 0.2, 0.35, 0.5, 0.7, 0.85, 1.0)
_EVIDENCE = 0.3  # The power of a label's likelihood in that choice.
_MAX_WEIGHT = 20.0  # Relative to the mean.

STEADY_GATE: Fields = [(name, "f8", (len(GATES),)) for name in ("gate_trust", "gate_losses")]
ROW: Fields = [*SCALING, *network.INPUTS]
STATE: Fields = [*linear.STATE, *network.UNITS, *STEADY_GATE]
SCRATCH: Fields = [*linear.SCRATCH, ("seed", "i8")]
HEAD: Fields = [*linear.HEAD, *network.OUTPUT]
# `lead` is by how much the hidden layer's margin exceeds the linear one.
WORKSPACE: Fields = [*linear.WORKSPACE, *doubles("linear_margin", "nonlinear_margin", "lead", "error")]


@step
def _gated_margins(state: Record, head: Record) -> Lanes:
    """At each of the gates."""
    start = steady.linear_margin(state, head)
    return start + lanes.constant(GATES) * (head.nonlinear_margin - start)


@step
def _gate_steadily(state: Record, heads: np.ndarray, weight: float) -> None:
    """Find each head's `steady_margin`, and then let the label move the long-run trust in the gates."""
    trust = lanes.load(state.gate_trust)
    highest = trust * 0.0 - math.inf
    for head in heads:
        margins = _gated_margins(state, head)
        head.steady_margin = lanes.total(trust * margins)
        highest = lanes.maximum(margins, highest)
    losses = trust * 0.0
    total = trust * 0.0
    for head in heads:
        margins = _gated_margins(state, head)
        if state.exclusive:
            total += quick_exp(margins - highest)
            losses += (highest - margins) * head.positive
        else:
            against = margins * (-1.0 if head.positive else 1.0)
            losses += lanes.double(lanes.log(lanes.single(1.0 + quick_exp(against))))
    if state.exclusive:
        losses += lanes.log(total)
    steady.move_trust(
        state, state.gate_trust, state.gate_losses, losses * (_EVIDENCE * min(weight, _MAX_WEIGHT))
    )


@step
def advance(
    state: Record,
    table: np.ndarray,
    slots: np.ndarray,
    values: np.ndarray,
    parts: Parts,
    memos: np.ndarray,
    weight: float,
) -> None:
    """`weight` is relative, and the event has been counted. Learning leaves each head's `steady_margin`."""
    heads = parts.heads
    found, squared_norm = linear.gather(state, table, slots, values, parts.entries)
    linear.find_margins(state, heads, parts.cells, found)
    hidden = network.hidden_layer(state, table, slots, values)
    for head in heads:
        head.linear_margin = head.margin
        head.margin = network.output(head, hidden)
    linear.link(state, heads)
    for head in heads:
        head.nonlinear_margin = head.margin
        head.error = head.positive - head.score
        head.lead = head.nonlinear_margin - head.linear_margin
        head.margin = network.gated(state, head.linear_margin, head.nonlinear_margin)
    linear.link(state, heads)
    if not weight > 0:
        linear.remember(heads, memos)
        return
    steady.count_event(state, heads)
    _gate_steadily(state, heads, weight)
    linear.judge(state, heads, memos, weight)
    found = parts.entries[: linear.observe_row(state, table, slots, values, parts.entries)]
    linear.teach(heads, parts.cells, found, weight, squared_norm)
    pulls = hidden * 0.0
    pull_on_gate = 0.0
    for number in range(len(heads)):
        head = heads[number]
        pulls += network.teach_output(head, state.seed, number, hidden, weight * head.error)
        pull_on_gate += weight * (head.positive - head.score) * head.lead
    network.teach_gate(state, pull_on_gate)
    network.teach_biases(state, pulls)
    for entry in found:
        network.teach_inputs(state, table, uint64(entry.slot), pulls * entry.value, squared_norm)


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
    weight = experts.count_event(state, weight) if weight > 0 else 0.0
    advance(state, table, slots, values, parts, memos, weight)
    if weight > 0:
        steady.sample(state, parts.heads, parts.extras, weight)


KERNELS = HeadKernels(
    "network",
    _advance,
    row=ROW,
    cell=linear.CELL,
    state=Layout(STATE, SCRATCH),
    head=Layout(HEAD, WORKSPACE),
    extra=Layout(steady.EXTRA, []),
    memo=linear.MEMO,
)
