"""The compiled calls of a model with many heads, both made from its one step function."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np

from ocmo._kernels import Record, cpython, event_kernel, kernel, step
from ocmo._kernels.events import UNREADABLE, event_layout, event_size, read_event
from ocmo._kernels.intrinsics import int64, vector_at
from ocmo._kernels.records import Fields, doubles, field_names, record_type
from ocmo.base.classes import LEARN, SERVE
from ocmo.cpe.kernels import entries

NO_ROOM = -5
ENTRY = record_type([("slot", "i8"), ("cell", "i8"), ("value", "f8")])
# What is saved, and what is not.
Halves = tuple[Fields, Fields]


@step
def add_entry(state: Record, table: np.ndarray, slot: Any, value: float, entry: Record) -> None:
    """A feature gets its block of cells when it is first learned. Block 0 stays zero, for those with none."""
    row = table[slot]
    if row.block == 0:
        state.n_blocks += 1
        row.block = state.n_blocks
    entry.slot, entry.cell, entry.value = int64(slot), row.block * state.stride, value


@step
def _has_room(state: Record, parts: Any, size: int, learning: bool) -> bool:
    return size <= len(parts[2]) and (state.n_blocks + 1 + size * learning) * state.stride <= len(parts[1])


@step
def _in_use(state: Record, parts: Any, codes: np.ndarray) -> Any:
    """The parts without their room for more heads. `codes` are the heads whose class the event has."""
    heads = parts[0][: state.n_heads]
    for head in heads:
        head.positive = 0.0
    for code in codes:
        if 0 <= code < len(heads):
            heads[code].positive = 1.0
    return heads, parts[1], parts[2], parts[3][: state.n_heads], parts[4]


@step
def _copy_scores(heads: np.ndarray, scores: np.ndarray) -> None:
    for number in range(min(len(heads), len(scores))):
        scores[number] = heads[number].score


class HeadKernels:
    """`advance(state, table, slots, values, parts, memos, weight)` leaves each head's `score` from before.

    `parts` are the heads, the cells, room for entries, an `extra` record for each head, and integers:
    `scratch` more than the entries. At a weight of 0 it fills the `memos`. Otherwise it learns, and if there
    is a memo for each head they are as it left them.
    """

    def __init__(
        self,
        name: str,
        advance: Any,
        *,
        row: Fields,
        cell: Fields,
        state: Halves = ([], []),
        head: Halves = ([], []),
        extra: Halves = ([], []),
        memo: Fields | None = None,
        scratch: int = 0,
    ) -> None:
        self._name, self._advance, self.scratch, self.has_memo = name, advance, scratch, memo is not None
        counts = [*doubles("events", "mean_sample_weight"), ("seen", "i8")]
        shape = [(name, "i8") for name in ("n_heads", "stride", "n_blocks", "exclusive")]
        self.row_type, self.cell_type = record_type(row, [("block", "i8")]), record_type(cell)
        self.state_type = record_type(counts, shape, *state)
        self.head_type = record_type(doubles("events", "positive", "score"), *head)
        self.extra_type = record_type(*extra, [("unused", "i8")])
        self.memo_type = record_type(memo or [("unused", "f4")])
        self.saved = (
            field_names([*counts, *state[0]]),
            ["events", *field_names(head[0])],
            field_names(extra[0]),
        )

    @cached_property
    def one(self) -> Any:
        """Returns 0, or why Python must look first."""
        if not cpython.READS_OBJECTS:
            return lambda *_: UNREADABLE
        advance = self._advance

        def one(
            x: Any, layout: Any, states: Any, parts: Any, event: Any, weight: float, is_first_pass: bool
        ) -> int:
            state, size = states[0], event_size(x)
            if size < 0:
                return UNREADABLE
            scratch = cpython.allocate(16 * size)
            if cpython.is_null(scratch):
                raise MemoryError
            values, slots = vector_at(scratch, 0, size, np.float64), vector_at(scratch, size, size, np.int64)
            count = read_event(x, layout, weight > 0, is_first_pass, state.seen, slots, values)
            if count >= 0 and not _has_room(state, parts, count, weight > 0):
                count = NO_ROOM
            own = _in_use(state, parts, event[0])
            if count >= 0 and len(own[0]) > 0:
                state.seen += weight > 0
                advance(state, layout[0], slots[:count], values[:count], own, event[2], weight)
                _copy_scores(own[0], event[1])
            cpython.free(scratch)
            return min(count, 0)

        integers = np.dtype(np.int64)
        parts = self.head_type, self.cell_type, ENTRY, self.extra_type, integers
        event = integers, np.dtype(np.float32), self.memo_type
        arguments = object, event_layout(self.row_type), self.state_type, parts, event, float, bool
        return event_kernel(one, *arguments, variant=self._name)

    @cached_property
    def many(self) -> Any:
        """Returns how many steps it has taken: all, unless it needs more room."""
        advance = self._advance

        def many(states: Any, table: Any, parts: Any, rows: Any, steps: Any, events: Any) -> int:
            state, (starts, slots, values), (order, actions, bounds, codes) = states[0], rows, steps
            weights, scores, widths, memos = events
            n_rows = min(len(starts) - 1, len(weights), len(scores), len(widths), len(memos))
            n_steps = min(len(order), len(actions), len(bounds) - 1)
            for position in range(n_steps):
                row, action = order[position], actions[position]
                weight = weights[row] if 0 <= row < n_rows and action & LEARN else 0.0
                own = _in_use(state, parts, codes[entries(bounds, position, len(codes))])
                if not (0 <= row < n_rows and len(own[0]) > 0 and (weight > 0 or action & SERVE)):
                    continue
                span = entries(starts, row, min(len(slots), len(values)))
                if not _has_room(state, parts, span.stop - span.start, weight > 0):
                    return position
                is_kept = action == SERVE or (action == LEARN and widths[row] == state.n_heads)
                memo = memos[row][: state.n_heads * (is_kept and state.n_heads <= memos.shape[1])]
                state.seen += weight > 0
                advance(state, table, slots[span], values[span], own, memo, weight)
                if action & SERVE:
                    widths[row] = state.n_heads
                    _copy_scores(own[0], scores[row])
            return n_steps

        # Scoring works in the heads, so threads must take turns.
        return kernel(many, variant=self._name, nogil=False)
