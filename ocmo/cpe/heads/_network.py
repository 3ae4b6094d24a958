"""`Network` with a head for each class, all on one hidden layer and behind one gate."""

from __future__ import annotations

from typing import Any

import numpy as np

from ocmo._kernels import Record, step
from ocmo._kernels.intrinsics import uint64
from ocmo._kernels.records import Fields, doubles
from ocmo.cpe import _experts as experts
from ocmo.cpe import network
from ocmo.cpe._scaling import SCALING
from ocmo.cpe.heads import _linear as linear
from ocmo.cpe.heads.kernels import HeadKernels

ROW: Fields = [*SCALING, *network.INPUTS]
STATE: Fields = [*linear.STATE, *network.UNITS]
SCRATCH: Fields = [*linear.SCRATCH, ("seed", "i8")]
HEAD: Fields = [*linear.HEAD, *network.OUTPUT]
WORKSPACE: Fields = [*linear.WORKSPACE, *doubles("lead", "error")]


@step
def advance(
    state: Record, table: Any, slots: Any, values: np.ndarray, parts: Any, memos: Any, weight: float
) -> None:
    """`weight` is relative, and the event has been counted."""
    heads, cells, entries = parts[0], parts[1], parts[2]
    found, squared_norm = linear.gather(state, table, slots, values, entries)
    linear.find_margins(state, heads, cells, found)
    hidden = network.hidden_layer(state, table, slots, values)
    for head in heads:
        head.lead, head.margin = head.margin, network.output(head, hidden)
    linear.link(state, heads)
    for head in heads:
        head.error = head.positive - head.score
        head.lead, head.margin = head.margin - head.lead, network.gated(state, head.lead, head.margin)
    linear.link(state, heads)
    if not weight > 0:
        linear.remember(heads, memos)
        return
    linear.judge(state, heads, memos, weight)
    found = entries[: linear.observe_row(state, table, slots, values, entries)]
    linear.teach(heads, cells, found, weight, squared_norm)
    pulls, on_gate = hidden * 0.0, 0.0
    for number in range(len(heads)):
        head = heads[number]
        pulls += network.teach_output(head, state.seed, number, hidden, weight * head.error)
        on_gate += weight * (head.positive - head.score) * head.lead
    network.teach_gate(state, on_gate)
    network.teach_biases(state, pulls)
    for entry in found:
        network.teach_inputs(state, table, uint64(entry.slot), pulls * entry.value, squared_norm)


@step
def _advance(
    state: Record, table: Any, slots: Any, values: Any, parts: Any, memos: Any, weight: float
) -> None:
    weight = experts.count_event(state, weight) if weight > 0 else 0.0
    advance(state, table, slots, values, parts, memos, weight)


KERNELS = HeadKernels(
    "network",
    _advance,
    row=ROW,
    cell=linear.CELL,
    state=(STATE, SCRATCH),
    head=(HEAD, WORKSPACE),
    memo=linear.MEMO,
)
