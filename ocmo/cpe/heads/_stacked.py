"""The papers' learners, one for each class, run by one kernel on an event that is read once."""

from __future__ import annotations

import functools
from typing import Any

from ocmo._kernels import Record, step
from ocmo._kernels.access import entry_at, is_spare, row_length, slot_at
from ocmo.cpe.heads.kernels import HeadKernels, add_entry
from ocmo.cpe.kernels import LearnerKernels


@functools.cache
def stacked(binary: LearnerKernels) -> HeadKernels:
    advance_head = binary.advance

    @step
    def advance(
        state: Record, table: Any, slots: Any, values: Any, parts: Any, memos: Any, weight: float
    ) -> None:
        heads, cells, entries, learners, blocks = parts
        blocks = blocks[: min(row_length(table, slots, values), len(entries))]
        for k in range(len(blocks)):
            slot = slot_at(table, slots, k)
            if weight > 0 and not is_spare(table, slot):
                add_entry(state, table, slot, entry_at(values, k), entries[k])
                table[slot].is_known = 1
            blocks[k] = table[slot].block
        total = 0.0
        for number in range(min(len(heads), len(learners), len(cells))):
            head, own = heads[number], cells[number :: max(state.stride, 1)]
            head.score = advance_head(learners[number], own, blocks, values, head.positive > 0, weight, False)
            total += head.score
        for head in heads[: len(heads) * state.exclusive]:
            head.score = head.score / total if total > 0 else 1 / len(heads)

    advance.__qualname__ = f"stacked_{binary.name}"
    return HeadKernels(
        binary.name, advance, row=[("is_known", "i8")], cell=binary.row_fields, extra=binary.state_fields
    )
