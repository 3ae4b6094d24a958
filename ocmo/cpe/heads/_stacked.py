"""The papers' learners, one for each class, run by one kernel on an event that is read once."""

from __future__ import annotations

import functools

import numpy as np

from ocmo._kernels import Record, step
from ocmo._kernels.access import entry_at, is_spare, row_length, slot_at
from ocmo.cpe.heads.kernels import HeadKernels, Layout, Parts, add_entry
from ocmo.cpe.kernels import LearnerKernels


@functools.cache
def stacked(binary: LearnerKernels) -> HeadKernels:
    advance_head = binary.advance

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
        heads = parts.heads
        learners = parts.extras
        blocks = parts.integers[: min(row_length(table, slots, values), len(parts.entries))]
        for k in range(len(blocks)):
            slot = slot_at(table, slots, k)
            if weight > 0 and not is_spare(table, slot):
                add_entry(state, table, slot, entry_at(values, k), parts.entries[k])
                table[slot].is_known = 1
            blocks[k] = table[slot].block
        total = 0.0
        for number in range(min(len(heads), len(learners), len(parts.cells))):
            head = heads[number]
            own = parts.cells[number :: max(state.stride, 1)]
            head.score = advance_head(learners[number], own, blocks, values, head.positive > 0, weight, False)
            total += head.score
        if state.exclusive:
            for head in heads:
                head.score = head.score / total if total > 0 else 1 / len(heads)

    advance.__qualname__ = f"stacked_{binary.name}"
    return HeadKernels(
        binary.name,
        advance,
        row=[("is_known", "i8")],
        cell=binary.row_fields,
        extra=Layout(*binary.state_fields),
    )
