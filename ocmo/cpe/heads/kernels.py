"""The compiled calls of a model with many heads, both made from its one step function."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ocmo._kernels import Record, cpython, event_kernel, kernel, step
from ocmo._kernels.events import UNREADABLE, event_layout, event_size, read_event
from ocmo._kernels.intrinsics import int64, vector_at
from ocmo._kernels.records import Fields, doubles, field_names, record_type
from ocmo.base.steps import SERVE, TEACH_MODEL
from ocmo.cpe.kernels import entries

NO_ROOM = -5
ENTRY = record_type([("slot", "i8"), ("cell", "i8"), ("value", "f8")])
Arrays = tuple[np.ndarray, ...]


class Layout(NamedTuple):
    """The fields of a record."""

    saved: Fields
    unsaved: Fields


class Parts(NamedTuple):
    """A model's arrays. Each feature has a block of `cells`, one a head; each head has a record in `extras`.

    `entries` and `integers` are room for the event in hand.
    """

    heads: np.ndarray
    cells: np.ndarray
    entries: np.ndarray
    extras: np.ndarray
    integers: np.ndarray


# (state, table, slots, values, parts, memos, weight)
Advance = Callable[[Record, np.ndarray, np.ndarray, np.ndarray, Parts, np.ndarray, float], None]
_NO_FIELDS = Layout([], [])


@step
def add_entry(state: Record, table: np.ndarray, slot: np.uint64, value: float, entry: Record) -> None:
    """A feature gets its block of cells when it is first learned. Block 0 stays zero, for those with none."""
    row = table[slot]
    if row.block == 0:
        state.n_blocks += 1
        row.block = state.n_blocks
    entry.slot = int64(slot)
    entry.cell = row.block * state.stride
    entry.value = value


@step
def _has_room(state: Record, parts: Parts, size: int, learning: bool) -> bool:
    n_blocks = state.n_blocks + 1 + (size if learning else 0)
    return size <= len(parts.entries) and n_blocks * state.stride <= len(parts.cells)


@step
def _in_use(state: Record, arrays: Arrays, codes: np.ndarray) -> Parts:
    """The parts without their room for more heads. `codes` are the heads whose class the event has."""
    all_heads, cells, room, extras, integers = arrays
    heads: Record = all_heads[: state.n_heads]
    for head in heads:
        head.positive = 0.0
    for code in codes:
        if 0 <= code < len(heads):
            heads[code].positive = 1.0
    return Parts(heads, cells, room, extras[: state.n_heads], integers)


@step
def _copy_scores(heads: np.ndarray, scores: np.ndarray) -> None:
    for number in range(min(len(heads), len(scores))):
        scores[number] = heads[number].score


class HeadKernels:
    """`advance(state, table, slots, values, parts, memos, weight)` leaves each head's `score` from before.

    It gets `scratch` more integers than entries. At a weight of 0 it fills the `memos`. Otherwise it learns,
    and if there is a memo for each head they are as it left them.
    """

    def __init__(
        self,
        name: str,
        advance: Advance,
        *,
        row: Fields,
        cell: Fields,
        state: Layout = _NO_FIELDS,
        head: Layout = _NO_FIELDS,
        extra: Layout = _NO_FIELDS,
        memo: Fields | None = None,
        scratch: int = 0,
    ) -> None:
        self._name = name
        self._advance = advance
        self.scratch = scratch
        self.has_memo = memo is not None
        counts = [*doubles("events", "mean_sample_weight"), ("seen", "i8")]
        shape = [(name, "i8") for name in ("n_heads", "stride", "n_blocks", "exclusive")]
        self.row_type = record_type(row, [("block", "i8")])
        self.cell_type = record_type(cell)
        self.state_type = record_type(counts, shape, *state)
        self.head_type = record_type(doubles("events", "positive", "score"), *head)
        self.extra_type = record_type(*extra, [("unused", "i8")])
        self.memo_type = record_type(memo or [("unused", "f4")])
        self.saved_of_state = field_names([*counts, *state.saved])
        self.saved_of_heads = ["events", *field_names(head.saved)]
        self.saved_of_extras = field_names(extra.saved)

    @cached_property
    def one(self) -> Callable[..., int]:
        """Returns 0, or why Python must look first."""
        if not cpython.READS_OBJECTS:
            return lambda *_: UNREADABLE
        advance = self._advance

        def one(
            x: Any,
            layout: Any,
            states: np.ndarray,
            arrays: Arrays,
            event: Arrays,
            weight: float,
            is_first_pass: bool,
        ) -> int:
            state = states[0]
            table = layout[0]
            codes, scores, memos = event
            size = event_size(x)
            if size < 0:
                return UNREADABLE
            scratch = cpython.allocate(16 * size)
            if cpython.is_null(scratch):
                raise MemoryError
            values = vector_at(scratch, 0, size, np.float64)
            slots = vector_at(scratch, size, size, np.int64)
            count = read_event(x, layout, weight > 0, is_first_pass, state.seen, slots, values)
            parts = _in_use(state, arrays, codes)
            if count >= 0 and not _has_room(state, parts, count, weight > 0):
                count = NO_ROOM
            if count >= 0 and len(parts.heads) > 0:
                state.seen += weight > 0
                advance(state, table, slots[:count], values[:count], parts, memos, weight)
                _copy_scores(parts.heads, scores)
            cpython.free(scratch)
            return min(count, 0)

        integers = np.dtype(np.int64)
        arrays = self.head_type, self.cell_type, ENTRY, self.extra_type, integers
        event = integers, np.dtype(np.float32), self.memo_type
        arguments = object, event_layout(self.row_type), self.state_type, arrays, event, float, bool
        return event_kernel(one, *arguments, variant=self._name)

    @cached_property
    def many(self) -> Callable[..., int]:
        """Returns how many of the `CodedSteps` it has taken: all, unless it needs more room."""
        advance = self._advance

        def many(
            states: np.ndarray,
            table: np.ndarray,
            arrays: Arrays,
            matrix: Arrays,
            steps: Arrays,
            served: Arrays,
        ) -> int:
            state = states[0]
            starts, slots, values = matrix
            rows, actions, weights, bounds, codes = steps
            scores, widths, memos = served
            n_rows = min(len(starts) - 1, len(scores), len(widths), len(memos))
            n_steps = min(len(rows), len(actions), len(weights), len(bounds) - 1)
            for position in range(n_steps):
                row = rows[position]
                serves = (actions[position] & SERVE) > 0
                teaches = (actions[position] & TEACH_MODEL) > 0
                weight = weights[position] if teaches else 0.0
                parts = _in_use(state, arrays, codes[entries(bounds, position, len(codes))])
                if not (0 <= row < n_rows and len(parts.heads) > 0 and (weight > 0 or serves)):
                    continue
                span = entries(starts, row, min(len(slots), len(values)))
                if not _has_room(state, parts, span.stop - span.start, weight > 0):
                    return position
                # A memo goes from serving to a later label, unless a class has come in between.
                has_memo = not teaches if serves else widths[row] == state.n_heads
                memo = memos[row][: state.n_heads if has_memo and state.n_heads <= memos.shape[1] else 0]
                state.seen += weight > 0
                advance(state, table, slots[span], values[span], parts, memo, weight)
                if serves:
                    widths[row] = state.n_heads
                    _copy_scores(parts.heads, scores[row])
            return n_steps

        # Scoring works in the heads, so threads must take turns.
        return kernel(many, variant=self._name, nogil=False)
