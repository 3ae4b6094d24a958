"""Heads that kernels advance: their arrays, how those grow, and how they are saved."""

from __future__ import annotations

import math
from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from ocmo._kernels.cpython import READS_OBJECTS
from ocmo._kernels.records import export_columns, export_fields, mapped_zeros, restore_columns, restore_fields
from ocmo.base.classes import NO_CODES, Steps
from ocmo.base.rows.keyed import Keyed
from ocmo.base.served import Replay
from ocmo.cpe._table import FeatureTable, flattened
from ocmo.cpe.compiled import looked_over
from ocmo.cpe.heads.base import Heads
from ocmo.cpe.heads.kernels import ENTRY, NO_ROOM, HeadKernels
from ocmo.features.watch import Watch

# With more heads than this, what each expert said is too much to keep with a decision.
_MOST_MEMOS = 32
_MAX_BYTES = 2**32


class CompiledHeads(Heads):
    vectorised = True
    _table_type, _watch_type = FeatureTable, Watch

    def __init__(
        self, kernels: HeadKernels, exclusive: bool, hash_bits: int | None, seed: int | None = None
    ) -> None:
        super().__init__(exclusive)
        self._kernels, self._seed = kernels, seed
        self._table = self._table_type(kernels.row_type, hash_bits)
        self._no_memos = np.empty(0, kernels.memo_type)
        self._categories: Collection[Hashable] = ()
        self._reset()

    def _reset(self) -> None:
        kernels = self._kernels
        self._states = mapped_zeros(1, kernels.state_type)
        self._state = self._states[0]
        self._state["exclusive"] = self.exclusive
        if self._seed is not None:
            self._state["seed"] = self._seed
        self._watch = self._watch_type(self._table, self._states["seen"])
        self._watch.categories = self._categories
        kinds = kernels.head_type, kernels.cell_type, ENTRY, kernels.extra_type, np.int64
        self._parts: tuple[Any, ...] = tuple(np.zeros(0, kind) for kind in kinds)
        self._make_room(0, 1, 0)

    def _make_room(self, size: int, n_heads: int, n_new_features: int) -> None:
        """For an event of this size, so many heads, and so many more features."""
        state, (heads, cells, entries, extras, integers) = self._state, self._parts
        stride, n_blocks = int(state["stride"]), int(state["n_blocks"]) + 1
        wanted = n_blocks + n_new_features
        if n_heads > stride or wanted * stride > len(cells):
            if wanted * n_heads * cells.itemsize > _MAX_BYTES:
                raise ValueError(
                    f"{n_heads:,} classes by {wanted:,} features are past the limit of "
                    f"{_MAX_BYTES >> 30} GiB for weights: bound the features with a smaller hash_bits"
                )
            wider = stride if n_heads <= stride else max(n_heads, stride + stride // 4)
            # Pages that are never written take no memory.
            grown = mapped_zeros((2 * wanted) * wider, cells.dtype)
            _bytes(grown, wider)[:n_blocks, : stride * cells.itemsize] = (
                _bytes(cells, stride)[:n_blocks] if stride else 0
            )
            cells, stride = grown, wider
        if n_heads > len(heads):
            heads, extras = (_lengthened(array, 2 * n_heads) for array in (heads, extras))
        if size >= len(entries):
            entries = np.zeros(2 * size + 1, ENTRY)
            integers = np.zeros(len(entries) + self._kernels.scratch, np.int64)
        self._parts, state["stride"] = (heads, cells, entries, extras, integers), stride

    def add(self, names: Sequence[Any]) -> None:
        first, count = len(self.names), len(self.names) + len(names)
        self._make_room(0, count, 0)
        self._start(self._parts[0][first:count], self._parts[3][first:count], first)
        self._state["n_heads"] = count
        super().add(names)

    def _start(self, heads: np.ndarray, extras: np.ndarray, first: int) -> None:
        """A class that comes late is as rare as its lateness says."""
        for name in "intercepts", "intercept_averages", "offset":
            if name in (heads.dtype.names or ()):
                heads[name] = -math.log1p(abs(self._state["events"]))

    def expect(self, categories: Collection[Hashable]) -> None:
        self._categories = self._watch.categories = categories

    def unknown_share(self, x: Any) -> float | None:
        return self._watch.unknown_share(x)

    def knows(self, key: Hashable) -> bool:
        return self._table.knows(key)

    def _one(self, x: Any, codes: np.ndarray, w: float, memos: np.ndarray) -> np.ndarray:
        scores, table = np.empty(len(self.names), np.float32), self._table
        event, one = (codes, scores, memos), self._kernels.one
        outcome = one(x, table.layout, self._states, self._parts, event, w, True)
        if outcome == 0:
            return scores
        if outcome != NO_ROOM:
            x = looked_over(table, self._watch, outcome, x, w > 0)
        self._make_room(len(x), len(scores), len(x) * (w > 0))
        if not READS_OBJECTS:
            rows, steps = self._located(Keyed.of_events([x]), False), Steps.of_one(codes, w > 0)
            self._run(rows, steps.arrays, (np.array([w]), scores[None], np.array([len(memos)]), memos[None]))
        elif one(x, table.layout, self._states, self._parts, event, w, False) < 0:
            raise RuntimeError("the event or the model changed while the event was being read")
        return scores

    def scores(self, x: Any, kwargs: Mapping[str, Any]) -> np.ndarray:
        return self._one(x, NO_CODES, 0.0, self._no_memos)

    def serve(self, x: Any, at: float | None, kwargs: Mapping[str, Any]) -> tuple[np.ndarray, Any]:
        count = len(self.names)
        memos = np.zeros(count * (self._kernels.has_memo and count <= _MOST_MEMOS), self._no_memos.dtype)
        return self._one(x, NO_CODES, 0.0, memos), memos.tobytes().hex() or None

    def teach(self, x: Any, codes: np.ndarray, w: float, memo: Any, kwargs: Mapping[str, Any]) -> np.ndarray:
        memos = self._no_memos
        if type(memo) is str and len(memo) == 2 * len(self.names) * memos.itemsize:
            memos = np.frombuffer(bytearray.fromhex(memo), memos.dtype)
        return self._one(x, codes, w, memos)

    def _located(self, rows: Any, grow: bool) -> tuple[np.ndarray, ...]:
        """In one type of each array, since every other would take as long again to compile."""
        found = self._table.locate(rows, grow=grow)
        if not isinstance(found, tuple):
            found = flattened(np.tile(np.arange(found.shape[1]), (len(found), 1)), found)
        return tuple(array.astype(kind) for array, kind in zip(found, ("i8", "i8", "f8"), strict=True))

    def replay(self, replay: Replay, steps: Steps, *, only_looks: bool = False) -> None:
        self._watch.look_at_rows(replay.rows, learning=not only_looks)
        rows = self._located(replay.rows, not only_looks)
        if not only_looks:  # Refused now or never.
            unknown = self._table.rows["block"].take(np.unique(rows[1]), mode="wrap") == 0
            self._make_room(0, steps.n_classes, int(unknown.sum()) + int(np.diff(rows[0]).max(initial=0)))
        is_late = replay.steps is not None and self._kernels.has_memo and not only_looks
        memos = replay.memo("model", self._no_memos.dtype, min(steps.n_classes, _MOST_MEMOS) * is_late)
        events = (
            np.array(replay.weights),
            replay.memo("scores", "f4", steps.n_classes),
            replay.memo("widths", "i8"),
            memos,
        )
        for names, span in steps.spans():
            self.add(names)
            self._run(rows, span, events)

    def _run(self, rows: Any, steps: Any, events: Any) -> None:
        order, actions, bounds, codes = steps
        while True:
            done = self._kernels.many(
                self._states, self._table.rows, self._parts, rows, (order, actions, bounds, codes), events
            )
            if done == len(order):
                return
            order, actions, bounds = order[done:], actions[done:], bounds[done:]
            size = int(rows[0][order[0] + 1] - rows[0][order[0]])
            self._make_room(size, len(self.names), size)

    def export(self) -> dict[str, Any]:
        count, features, (heads, cells, _, extras, _) = len(self.names), self._table.export(), self._parts
        of_state, of_heads, of_extras = self._kernels.saved
        blocks = features["rows"]["block"]
        in_use = cells.reshape(-1, int(self._state["stride"]))[blocks[blocks > 0], :count]
        # Numbered anew, so that the same model has the same state in whatever order its features came.
        features["rows"]["block"] = np.cumsum(blocks > 0) * (blocks > 0)
        return {
            **export_fields(self._states, of_state),
            "features": features,
            "heads": export_columns(heads[:count], of_heads),
            "extras": export_columns(extras[:count], of_extras),
            "cells": export_columns(in_use, cells.dtype.names),
        }

    def restore(self, names: Sequence[Any], learned: Mapping[str, Any]) -> None:
        of_state, of_heads, of_extras = self._kernels.saved
        blocks = np.asarray(learned["features"]["rows"]["block"])
        if not np.array_equal(blocks, np.cumsum(blocks > 0) * (blocks > 0)):
            raise ValueError("the saved state is damaged: its blocks of weights are out of order")
        count, n_blocks = len(names), int(np.count_nonzero(blocks))
        self.names.clear()
        self._table.restore(learned["features"])
        self._reset()
        self._make_room(0, count, n_blocks)
        self.add(names)
        heads, cells, _, extras, _ = self._parts
        restore_fields(self._states, of_state, learned)
        restore_columns(heads[:count], of_heads, learned["heads"])
        restore_columns(extras[:count], of_extras, learned["extras"])
        in_use = cells.reshape(-1, int(self._state["stride"]))[1 : n_blocks + 1, :count]
        restore_columns(in_use, cells.dtype.names, learned["cells"])
        self._state["n_blocks"] = n_blocks


def _bytes(cells: np.ndarray, stride: int) -> np.ndarray:
    """A row of raw bytes for each block, which numpy copies far faster than records."""
    return cells.view(np.uint8).reshape(-1, stride * cells.itemsize)


def _lengthened(records: np.ndarray, length: int) -> np.ndarray:
    longer = mapped_zeros(length, records.dtype)
    longer.view(np.uint8)[: records.nbytes] = records.view(np.uint8)
    return longer
