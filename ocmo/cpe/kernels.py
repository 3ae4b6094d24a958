"""The compiled calls of a learner, all made from its two step functions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from ocmo._kernels import Record, cpython, event_kernel, kernel, step
from ocmo._kernels.access import slot_at
from ocmo._kernels.events import UNREADABLE, event_layout, event_size, read_event
from ocmo._kernels.intrinsics import prefetch, vector_at
from ocmo._kernels.records import Fields, field_names, record_type
from ocmo.base.steps import SERVE, TEACH_MODEL

# (state, table, slots, values) to a probability. It writes nothing.
ScoreStep = Callable[[Record, np.ndarray, Any, np.ndarray], float]
# (state, table, slots, values, positive, weight) to the probability from before. The weight is above 0.
LearnStep = Callable[[Record, np.ndarray, Any, np.ndarray, bool, float], float]

# A table smaller than this stays in the cache, where prefetching only costs time.
_CACHED_BYTES = 2**21
_FEATURES_AHEAD, _ENTRIES_AHEAD = 2, 8  # In rows.


@step
def entries(starts: np.ndarray, row: int, n_entries: int) -> slice:
    stop = min(max(starts[row + 1], 0), n_entries)
    return slice(min(max(starts[row], 0), stop), stop)


@step
def _fetch_ahead(
    table: np.ndarray, starts: np.ndarray, slots: np.ndarray, values: np.ndarray, row: int
) -> None:
    """Start loading the entries of a later row, and the features of a sooner one."""
    if row + _ENTRIES_AHEAD + 1 >= len(starts):
        return
    later = entries(starts, row + _ENTRIES_AHEAD, min(len(slots), len(values)))
    for entry in range(later.start, later.stop, 8):
        prefetch(slots, entry)
        prefetch(values, entry)
    if len(table) * table.itemsize > _CACHED_BYTES:
        sooner = slots[entries(starts, row + _FEATURES_AHEAD, len(slots))]
        for k in range(len(sooner)):
            prefetch(table, slot_at(table, sooner, k))


@step
def _dense_row(table: np.ndarray, matrix: np.ndarray, row: int) -> tuple[None, np.ndarray]:
    return None, matrix[row]


@step
def _count_sparse(rows: Any) -> int:
    return len(rows[0]) - 1


@step
def _sparse_row(table: np.ndarray, rows: Any, row: int) -> tuple[np.ndarray, np.ndarray]:
    starts, slots, values = rows
    _fetch_ahead(table, starts, slots, values, row)
    span = entries(starts, row, min(len(slots), len(values)))
    return slots[span], values[span]


@step
def _without_scratch(slots: Any, scratch: np.ndarray) -> Any:
    return slots


@step
def _with_scratch(slots: Any, scratch: np.ndarray) -> Any:
    return slots, scratch


class LearnerKernels:
    """`row` is the state of one feature. `learned` is saved too; `settings` come from the arguments.

    The score step may write the `memo` fields, all of single precision. They are kept with a decision,
    and if `state.has_memo` the learn step finds them as they were. With `scratch`, the steps get a pair
    for `slots`: those, and integers of the call's own, that many more than the row has entries.
    """

    def __init__(
        self,
        name: str,
        score: ScoreStep,
        learn: LearnStep,
        *,
        row: Fields,
        learned: Fields,
        settings: Fields,
        memo: Sequence[Any] = (),
        scratch: int = 0,
    ) -> None:
        self.name = name
        self.scratch = scratch
        self._given = _with_scratch if scratch else _without_scratch
        self.row_type = record_type(row)
        learned = [*learned, ("seen", "i8")]
        self.row_fields = row
        self.state_fields = (learned, [*settings, ("has_memo", "i8")])
        self.state_type = record_type(list(memo), *self.state_fields)
        self.memo_size = record_type(list(memo)).itemsize // 4
        self.learned = field_names(learned)

        @step
        def advance(
            state: Record, table: Any, slots: Any, values: Any, positive: bool, weight: float, has_memo: bool
        ) -> float:
            if weight > 0:
                state.seen = state.seen + 1
                state.has_memo = has_memo
                return learn(state, table, slots, values, positive, weight)
            return score(state, table, slots, values)

        advance.__qualname__ = f"advance_{name}"
        self.advance = advance

    @cached_property
    def one(self) -> Any:
        """Learns a dict if its weight is above 0, and returns its score, or why Python must look first."""
        if not cpython.READS_OBJECTS:
            return lambda *_: UNREADABLE
        advance = self.advance
        given = self._given
        extra = self.scratch

        def one(
            x: Any,
            layout: Any,
            states: np.ndarray,
            positive: bool,
            weight: float,
            has_memo: bool,
            is_first_pass: bool,
        ) -> float:
            size = event_size(x)
            if size < 0:
                return UNREADABLE
            # Scratch space of this call's own, so that threads cannot overwrite each other's.
            spare = size + extra if extra else 0
            scratch = cpython.allocate(8 * (2 * size + spare))
            if cpython.is_null(scratch):
                raise MemoryError
            values = vector_at(scratch, 0, size, np.float64)
            slots = vector_at(scratch, size, size, np.int64)
            count = read_event(x, layout, weight > 0, is_first_pass, states[0].seen, slots, values)
            result = float(count)
            if count >= 0:
                places = given(slots[:count], vector_at(scratch, 2 * size, spare, np.int64))
                result = advance(states[0], layout[0], places, values[:count], positive, weight, has_memo)
            cpython.free(scratch)
            return result

        arguments = object, event_layout(self.row_type), self.state_type, bool, float, bool, bool
        return event_kernel(one, *arguments, variant=self.name)

    @cached_property
    def dense(self) -> Any:
        return self._loop("dense", len, _dense_row)

    @cached_property
    def sparse(self) -> Any:
        return self._loop("sparse", _count_sparse, _sparse_row)

    def _loop(self, kind: str, count_rows: Any, row_at: Any) -> Any:
        """`memos` may be empty if every step is instant. `memo` is the part of the state that holds one."""
        advance = self.advance
        given = self._given

        def replay(states: Any, table: Any, rows: Any, steps: Any, outputs: Any) -> None:
            order, all_actions, labels, weights = steps
            scores, memos, memo, scratch = outputs
            n_rows = min(len(scores), count_rows(rows))
            memo_size = min(len(memo), memos.shape[1])
            for position in range(min(len(order), len(all_actions), len(labels), len(weights))):
                row = order[position]
                actions = all_actions[position] & (SERVE | TEACH_MODEL)
                if not (actions and 0 <= row < n_rows):
                    continue
                has_memo = actions == TEACH_MODEL and row < len(memos)
                if has_memo:
                    for k in range(memo_size):
                        memo[k] = memos[row, k]
                slots, values = row_at(table, rows, row)
                weight = weights[position] if actions & TEACH_MODEL else 0.0
                score = advance(
                    states[0], table, given(slots, scratch), values, labels[position], weight, has_memo
                )
                if actions & SERVE:
                    scores[row] = score
                if actions == SERVE and row < len(memos):
                    for k in range(memo_size):
                        memos[row, k] = memo[k]

        return kernel(replay, variant=f"{kind}_{self.name}")
