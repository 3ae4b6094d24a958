"""`Network` with a head for each class, all on one hidden layer and behind one gate."""

from __future__ import annotations

import numpy as np

from ocmo._kernels import Record, step
from ocmo._kernels.intrinsics import uint64
from ocmo._kernels.records import Fields, doubles
from ocmo.cpe import _experts as experts
from ocmo.cpe import network
from ocmo.cpe._scaling import SCALING
from ocmo.cpe.heads import _linear as linear
from ocmo.cpe.heads import _steady as steady
from ocmo.cpe.heads.kernels import HeadKernels, Layout, Parts

ROW: Fields = [*SCALING, *network.INPUTS]
STATE: Fields = [*linear.STATE, *network.UNITS]
SCRATCH: Fields = [*linear.SCRATCH, ("seed", "i8")]
HEAD: Fields = [*linear.HEAD, *network.OUTPUT]
# `lead` is by how much the hidden layer's margin exceeds the linear one.
WORKSPACE: Fields = [*linear.WORKSPACE, *doubles("linear_margin", "lead", "error")]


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
        nonlinear = head.margin
        head.error = head.positive - head.score
        head.lead = nonlinear - head.linear_margin
        head.margin = network.gated(state, head.linear_margin, nonlinear)
        head.steady_margin = network.gated(state, steady.linear_margin(state, head), nonlinear)
    linear.link(state, heads)
    if not weight > 0:
        linear.remember(heads, memos)
        return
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
