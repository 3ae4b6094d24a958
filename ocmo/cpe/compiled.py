"""A learner whose state is a table of features and one record, both advanced by kernels."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Mapping
from typing import Any, ClassVar

import numpy as np

from ocmo._kernels.cpython import READS_OBJECTS
from ocmo._kernels.events import SUSPICIOUS, UNREADABLE, UNSEEN
from ocmo._kernels.records import export_fields, restore_fields, set_fields
from ocmo.base.labels import Labels
from ocmo.base.rows.batches import Batch
from ocmo.base.rows.keyed import Keyed
from ocmo.base.rows.samples import sample_batches
from ocmo.base.served import Replay
from ocmo.base.state import Names
from ocmo.base.steps import TEACH_MODEL, Steps
from ocmo.common.checks import Setting, integer, optional
from ocmo.cpe._learner import Learner
from ocmo.cpe._table import FeatureTable
from ocmo.cpe.kernels import LearnerKernels
from ocmo.features.watch import Watch

_NO_MEMOS = np.empty((0, 0), np.float32)


def looked_over(table: FeatureTable, watch: Watch, outcome: float, x: Any, learning: bool) -> Any:
    """Do in Python what a kernel could not, which is rare once the features are known."""
    if outcome == UNREADABLE:
        x = table.readable(x)
    if outcome in (UNREADABLE, SUSPICIOUS):
        watch.warn_of_unknown_features(x)
    if learning:
        if outcome != UNSEEN:
            watch.look_at_strings(x)
        table.admit(x)
    return x


class CompiledLearner(Learner):
    state_version = 2
    transient: ClassVar[Names] = ("_table", "_states", "_watch", "_memo", "_memo_bytes")
    bounded = vectorised = True
    _kernels: ClassVar[LearnerKernels]
    _table_type: ClassVar[type[FeatureTable]] = FeatureTable
    _zeros: ClassVar[Any] = staticmethod(np.zeros)

    hash_bits = Setting(optional(integer(1, 30)), mutable=False)

    def __init__(self, hash_bits: int | None, pos_label: Any) -> None:
        super().__init__(pos_label)
        self.hash_bits = hash_bits
        self._table = self._table_type(self._kernels.row_type, self.hash_bits)
        self._states = self._zeros(1, self._kernels.state_type)
        self._memo = self._states.view(np.float32)[: self._kernels.memo_size]
        self._memo_bytes: Any = self._memo.view(np.uint8).data
        self._watch = Watch(self._table, self._states["seen"])
        self.configure()

    def set_fields(self, **fields: Any) -> None:
        set_fields(self._states, **fields)

    def expect(self, labels: Labels, categories: Collection[Hashable] | None) -> None:
        if categories is not None:
            self._watch.categories = categories

    def knows(self, key: Hashable) -> bool:
        return bool(self._table.knows(key))

    def unknown_share(self, x: Any) -> float | None:
        return self._watch.unknown_share(x)

    def features_learned(self) -> tuple[np.ndarray, list[tuple[Hashable, str | None]]]:
        """The array columns, and the names with their categories."""
        return self._table.learned()[:2]

    def forget(self, feature: Hashable, value: Any) -> None:
        self._table.forget(feature, value)
        self._watch.forget(feature, value)

    def score_one(self, x: dict[Any, Any], **kwargs: Any) -> float:
        return CompiledLearner.checked_score(self, x, kwargs)

    def checked_score(self, x: Any, kwargs: Mapping[str, Any]) -> float:
        score = self._kernels.one(x, self._table.layout, self._states, False, 0.0, False, True)
        return score if score >= 0.0 else self._retry(score, x, False, 0.0)

    def serve(self, x: Any, at: float | None, kwargs: Mapping[str, Any]) -> tuple[float, Any]:
        return self.checked_score(x, kwargs), self._memo_bytes.hex() or None

    def _teach(self, x: Any, positive: bool, w: float, memo: Any, kwargs: Mapping[str, Any]) -> float:
        # Another model may have served it.
        if has_memo := (type(memo) is str and len(memo) == 2 * len(self._memo_bytes)):
            self._memo_bytes[:] = bytes.fromhex(memo)
        score = self._kernels.one(x, self._table.layout, self._states, positive, w, has_memo, True)
        return score if score >= 0.0 else self._retry(score, x, positive, w, has_memo)

    teach = _teach

    def _retry(self, outcome: float, x: Any, positive: bool, w: float, has_memo: bool = False) -> float:
        x = looked_over(self._table, self._watch, outcome, x, w > 0.0)
        if not READS_OBJECTS:
            replay = Replay(Keyed.of_events([x]), np.array([positive]), np.array([w]))
            if has_memo:
                replay.steps = Steps.of_each_row(TEACH_MODEL, replay.positives, replay.weights)
                replay.memos["model"] = self._memo[None].copy()
            self._run(replay, grow=False)
            return float(replay.scores[0])
        score = self._kernels.one(x, self._table.layout, self._states, positive, w, has_memo, False)
        if score < 0.0:
            raise RuntimeError("the event or the model changed while the event was being read")
        return score

    def score_rows(self, batch: Batch) -> np.ndarray:
        self._watch.look_at_rows(batch, learning=False)
        replay = Replay(batch, np.zeros(len(batch), dtype=bool), np.zeros(len(batch)))
        self._run(replay, grow=False)
        return replay.scores

    def replay(self, replay: Replay) -> None:
        self._watch.look_at_rows(replay.rows, learning=True)
        self._run(replay, grow=True)

    def _run(self, replay: Replay, grow: bool) -> None:
        rows = self._table.locate(replay.rows, grow=grow)
        run = self._kernels.sparse if isinstance(rows, tuple) else self._kernels.dense
        memos = replay.memo("model", np.float32, len(self._memo)) if replay.steps.are_late else _NO_MEMOS
        extra = self._kernels.scratch
        scratch = np.empty(extra and extra + np.diff(rows[0]).max(initial=0), np.int64)
        if len(replay):
            outputs = replay.scores, memos, self._memo, scratch
            run(self._states, self._table.rows, rows, replay.steps.for_kernel, outputs)

    def warm_up(self, *, arrays: bool = True) -> None:
        untrained = self.clone()
        CompiledLearner._teach(untrained, {0: 0.5, "name": "a category"}, True, 1.0, None, {})
        for batch in sample_batches() if arrays else ():
            untrained._run(Replay(batch, np.ones(len(batch), bool), np.ones(len(batch))), grow=True)

    def export_state(self) -> dict[str, Any]:
        fields = export_fields(self._states, self._kernels.learned)
        return {**super().export_state(), **fields, "features": self._table.export()}

    def restore_state(self, learned: Mapping[str, Any]) -> None:
        super().restore_state(learned)
        restore_fields(self._states, self._kernels.learned, learned)
        self._table.restore(learned["features"])

    @staticmethod
    def upgrade_state(state: dict[str, Any], version: int) -> None:
        """Version 2 has the same count of events in every learner."""
        learned = state["learned"]
        count = next(learned[name] for name in ("events", "steps", "weight_seen") if name in learned)
        learned["seen"] = int(min(count, 2**62))
