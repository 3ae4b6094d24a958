"""Heads that kernels advance: their arrays, how those grow, and how they are saved."""

from __future__ import annotations

import weakref
from collections.abc import Collection, Hashable, Mapping
from typing import Any, ClassVar

import numpy as np

from ocmo._kernels.cpython import READS_OBJECTS
from ocmo._kernels.records import export_columns, export_fields, mapped_zeros, restore_columns, restore_fields
from ocmo.base.classes import NO_CODES, Codebook, CodedSteps
from ocmo.base.rows.batches import Batch, Dense
from ocmo.base.rows.keyed import Keyed
from ocmo.base.served import Replay
from ocmo.base.steps import SERVE, TEACH_MODEL
from ocmo.cpe._table import FeatureTable, flattened
from ocmo.cpe.compiled import looked_over
from ocmo.cpe.heads.base import Heads
from ocmo.cpe.heads.kernels import ENTRY, NO_ROOM, Arrays, HeadKernels, Parts
from ocmo.features.watch import Watch

_MOST_MEMOS = 32  # With more heads than this, what each expert said is too much to keep with a decision.
_MAX_BYTES = 2**32  # Of weights.


class CompiledHeads(Heads):
    bounded = vectorised = True
    _table_type: ClassVar[type[FeatureTable]] = FeatureTable
    _watch_type: ClassVar[type[Watch]] = Watch

    def __init__(self, codebook: Codebook, kernels: HeadKernels, hash_bits: int | None) -> None:
        super().__init__(codebook)
        # By a weak reference, through which river cannot count the compiler as this model's memory.
        self._kernels: HeadKernels = weakref.proxy(kernels)
        self._table = self._table_type(kernels.row_type, hash_bits)
        self._no_memos = np.empty(0, kernels.memo_type)
        self._categories: Collection[Hashable] = ()
        self._reset()

    def _reset(self) -> None:
        kernels = self._kernels
        self.n_heads = 0
        self._states = mapped_zeros(1, kernels.state_type)
        self._state = self._states[0]
        self._state["exclusive"] = self.exclusive
        self._watch = self._watch_type(self._table, self._states["seen"])
        self._watch.categories = self._categories
        self._parts = Parts(
            heads=np.zeros(0, kernels.head_type),
            cells=np.zeros(0, kernels.cell_type),
            entries=np.zeros(0, ENTRY),
            extras=np.zeros(0, kernels.extra_type),
            integers=np.zeros(0, np.int64),
        )
        self._make_room(0, 1, 0)

    def _make_room(self, size: int, n_heads: int, n_new_features: int) -> None:
        """For an event of this size, so many heads, and so many more features."""
        self._make_room_for_cells(n_heads, n_new_features)
        if n_heads > len(self._parts.heads):
            heads = _lengthened(self._parts.heads, 2 * n_heads)
            extras = _lengthened(self._parts.extras, 2 * n_heads)
            self._parts = self._parts._replace(heads=heads, extras=extras)
        if size >= len(self._parts.entries):
            entries = np.zeros(2 * size + 1, ENTRY)
            integers = np.zeros(len(entries) + self._kernels.scratch, np.int64)
            self._parts = self._parts._replace(entries=entries, integers=integers)

    def _make_room_for_cells(self, n_heads: int, n_new_features: int) -> None:
        cells = self._parts.cells
        stride = int(self._state["stride"])
        n_blocks = int(self._state["n_blocks"]) + 1
        wanted = n_blocks + n_new_features
        if n_heads <= stride and wanted * stride <= len(cells):
            return
        if wanted * n_heads * cells.itemsize > _MAX_BYTES:
            raise ValueError(
                f"{n_heads:,} classes by {wanted:,} features are past the limit of "
                f"{_MAX_BYTES >> 30} GiB for weights: bound the features with a smaller hash_bits"
            )
        wider = stride if n_heads <= stride else max(n_heads, stride + stride // 4)
        grown = mapped_zeros(
            (2 * wanted) * wider, cells.dtype
        )  # Pages that are never written take no memory.
        if stride:
            _bytes(grown, wider)[:n_blocks, : stride * cells.itemsize] = _bytes(cells, stride)[:n_blocks]
        self._parts = self._parts._replace(cells=grown)
        self._state["stride"] = wider

    def grow(self, count: int) -> None:
        self._make_room(0, count, 0)
        new = slice(self.n_heads, count)
        self._start(self._parts.heads[new], self._parts.extras[new])
        self._state["n_heads"] = self.n_heads = count

    def _start(self, heads: np.ndarray, extras: np.ndarray) -> None:
        """Fill in the records of new classes."""
        raise NotImplementedError

    def expect(self, labels: Any, categories: Collection[Hashable] | None) -> None:
        self.codebook.named = labels
        if categories is not None:
            self._categories = self._watch.categories = categories

    def unknown_share(self, x: Any) -> float | None:
        return self._watch.unknown_share(x)

    def knows(self, key: Hashable) -> bool:
        return self._table.knows(key)

    def forget(self, feature: Hashable, value: Any) -> None:
        blocks = self._table.rows["block"][self._table.slots_naming(feature, value)]
        _bytes(self._parts.cells, int(self._state["stride"]))[blocks] = 0
        self._table.forget(feature, value)
        self._watch.forget(feature, value)

    def untrained(self) -> CompiledHeads:
        """A model with the same settings, and a codebook of its own."""
        raise NotImplementedError

    def warm_up(self, *, arrays: bool = True) -> None:
        twin = self.untrained()
        event = {0: 0.5, 1: "a category"}
        twin.teach(event, (0,), 1.0, None, {})
        if arrays:
            twin.score_rows(Keyed.of_events([event]))
            twin.score_rows(Dense(np.zeros((1, 1))))

    # One event.

    def checked_score(self, x: Any, kwargs: Mapping[str, Any]) -> Any:
        return self._advance(x, NO_CODES, 0.0, self._no_memos)

    def serve(self, x: Any, at: float | None, kwargs: Mapping[str, Any]) -> tuple[Any, Any]:
        if not (self._kernels.has_memo and 0 < self.n_heads <= _MOST_MEMOS):
            return self.checked_score(x, kwargs), None
        memos = np.zeros(self.n_heads, self._no_memos.dtype)
        scores = self._advance(x, NO_CODES, 0.0, memos)
        return scores, memos.tobytes().hex() + self.codebook.digest(self.n_heads)

    def teach_codes(self, x: Any, codes: np.ndarray, w: float, memo: Any, kwargs: Mapping[str, Any]) -> Any:
        return self._advance(x, codes, w, self._no_memos if memo is None else self._memos_in(memo))

    def _memos_in(self, memo: Any) -> np.ndarray:
        """None of them, if other heads have served it. A memo from release 0.1 has no digest."""
        length = 2 * self.n_heads * self._no_memos.itemsize
        if (
            type(memo) is str
            and len(memo) >= length
            and memo[length:] in ("", self.codebook.digest(self.n_heads))
        ):
            return np.frombuffer(bytearray.fromhex(memo[:length]), self._no_memos.dtype)
        return self._no_memos

    def _advance(self, x: Any, codes: np.ndarray, w: float, memos: np.ndarray) -> np.ndarray:
        scores = np.empty(self.n_heads, np.float32)
        event = codes, scores, memos
        outcome = self._kernels.one(x, self._table.layout, self._states, self._parts, event, w, True)
        if outcome == 0:
            return scores
        if outcome != NO_ROOM:
            x = looked_over(self._table, self._watch, outcome, x, w > 0)
        self._make_room(len(x), len(scores), len(x) if w > 0 else 0)
        if not READS_OBJECTS:
            self._advance_as_row(x, codes, w, scores, memos)
        elif self._kernels.one(x, self._table.layout, self._states, self._parts, event, w, False) < 0:
            raise RuntimeError("the event or the model changed while the event was being read")
        return scores

    def _advance_as_row(
        self, x: Any, codes: np.ndarray, w: float, scores: np.ndarray, memos: np.ndarray
    ) -> None:
        """For a Python whose objects a kernel cannot read."""
        actions = SERVE if w == 0 else TEACH_MODEL if len(memos) else SERVE | TEACH_MODEL
        matrix = self._located(Keyed.of_events([x]), grow=False)
        served = scores[None], np.array([len(memos)]), memos[None]
        self._run(matrix, CodedSteps.of_one(actions, codes, w), served)

    # Many rows.

    def score_rows(self, batch: Batch) -> np.ndarray:
        self._watch.look_at_rows(batch, learning=False)
        n_rows = len(batch)
        scores = np.zeros((n_rows, self.n_heads), np.float32)
        served = scores, np.zeros(n_rows, np.int64), np.zeros((n_rows, 0), self._no_memos.dtype)
        self._run(self._located(batch, grow=False), CodedSteps.serving(n_rows), served)
        return scores

    def replay(self, replay: Replay) -> None:
        self._watch.look_at_rows(replay.rows, learning=True)
        matrix = self._located(replay.rows, grow=True)
        known = list(self.codebook.names)
        spans = self.codebook.encode(replay.steps, TEACH_MODEL, self.n_heads)
        n_heads = spans[-1].n_classes
        try:
            self._make_room(0, n_heads, self._most_new_features(matrix))
        except ValueError:  # Refused now or never.
            self.codebook.restore(known)
            raise
        n_memos = min(n_heads, _MOST_MEMOS) if replay.steps.are_late and self._kernels.has_memo else 0
        served = (
            replay.memo("scores", np.float32, n_heads),
            replay.memo("widths", np.int64),
            replay.memo("model", self._no_memos.dtype, n_memos),
        )
        for span in spans:
            self.grow(span.n_classes)
            self._run(matrix, span.steps, served)

    def _most_new_features(self, matrix: Arrays) -> int:
        starts, slots, _ = matrix
        is_new = self._table.rows["block"].take(np.unique(slots), mode="wrap") == 0
        return int(is_new.sum()) + int(np.diff(starts).max(initial=0))

    def _located(self, rows: Batch, *, grow: bool) -> Arrays:
        """In one type of each array, since every other would take as long again to compile."""
        found = self._table.locate(rows, grow=grow)
        if not isinstance(found, tuple):
            found = flattened(np.tile(np.arange(found.shape[1]), (len(found), 1)), found)
        return tuple(array.astype(kind) for array, kind in zip(found, ("i8", "i8", "f8"), strict=True))

    def _run(self, matrix: Arrays, steps: CodedSteps, served: Arrays) -> None:
        starts, _, _ = matrix
        while True:
            done = self._kernels.many(
                self._states, self._table.rows, tuple(self._parts), matrix, tuple(steps), served
            )
            if done == len(steps.rows):
                return
            steps = steps.between(done, len(steps.rows))
            size = int(starts[steps.rows[0] + 1] - starts[steps.rows[0]])
            self._make_room(size, self.n_heads, size)

    # Saving.

    def _blocks(self) -> np.ndarray:
        """The cells in use, by block and head."""
        return self._parts.cells.reshape(-1, int(self._state["stride"]))[:, : self.n_heads]

    def export_state(self) -> dict[str, Any]:
        features = self._table.export()
        blocks = features["rows"]["block"]
        cells = self._blocks()[blocks[blocks > 0]]
        # Numbered anew, so that the same model has the same state in whatever order its features came.
        features["rows"]["block"] = _numbered(blocks)
        return {
            **super().export_state(),
            **export_fields(self._states, self._kernels.saved_of_state),
            "features": features,
            "heads": export_columns(self._parts.heads[: self.n_heads], self._kernels.saved_of_heads),
            "extras": export_columns(self._parts.extras[: self.n_heads], self._kernels.saved_of_extras),
            "cells": export_columns(cells, cells.dtype.names),
        }

    def restore_state(self, learned: Mapping[str, Any]) -> None:
        blocks = np.asarray(learned["features"]["rows"]["block"])
        if not np.array_equal(blocks, _numbered(blocks)):
            raise ValueError("the saved state is damaged: its blocks of weights are out of order")
        count = self._saved_count(learned)
        n_blocks = int(np.count_nonzero(blocks))
        self._table.restore(learned["features"])
        self._reset()
        self._make_room(0, count, n_blocks)
        self.grow(count)
        restore_fields(self._states, self._kernels.saved_of_state, learned)
        restore_columns(self._parts.heads[:count], self._kernels.saved_of_heads, learned["heads"])
        restore_columns(self._parts.extras[:count], self._kernels.saved_of_extras, learned["extras"])
        cells = self._blocks()[1 : n_blocks + 1]
        restore_columns(cells, cells.dtype.names or (), learned["cells"])
        self._state["n_blocks"] = n_blocks


def _numbered(blocks: np.ndarray) -> np.ndarray:
    """1, 2, 3 and so on for the features that have a block."""
    return np.cumsum(blocks > 0) * (blocks > 0)


def _bytes(cells: np.ndarray, stride: int) -> np.ndarray:
    """A row of raw bytes for each block, which numpy copies far faster than records."""
    return cells.view(np.uint8).reshape(-1, stride * cells.itemsize)


def _lengthened(records: np.ndarray, length: int) -> np.ndarray:
    longer = mapped_zeros(length, records.dtype)
    longer.view(np.uint8)[: records.nbytes] = records.view(np.uint8)
    return longer
