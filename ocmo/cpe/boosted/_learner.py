"""The trees and the network as a compiled learner: their table, their features' names, and what is saved."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Iterable, Mapping
from typing import Any

import numpy as np

from ocmo._kernels import read_only
from ocmo._kernels.hashing import hash_feature
from ocmo._kernels.records import mapped_zeros
from ocmo.base.rows.batches import Batch, Dense, Sparse
from ocmo.base.rows.frames import Frame
from ocmo.base.rows.keyed import Feature, Keyed
from ocmo.base.scorer import ScoreCounts
from ocmo.base.served import Replay
from ocmo.cpe import network
from ocmo.cpe._table import FeatureTable, SparseRows
from ocmo.cpe._tuning import SelfTuning
from ocmo.cpe.boosted import _blend as blend
from ocmo.cpe.boosted import _layout as layout
from ocmo.cpe.boosted._bins import LARGEST
from ocmo.cpe.boosted._bulk import clear_bulk, export_bulk, restore_bulk
from ocmo.cpe.boosted._columns import TREES_ONLY, slot_of
from ocmo.cpe.boosted._forgetting import drop_columns, hashes_naming, warm_up_forgetting
from ocmo.cpe.boosted._reasons import parts, recent_bins
from ocmo.cpe.kernels import LearnerKernels
from ocmo.features.watch import Watch

_ROWS_FOR_STRENGTHS = 2048
_TYPICAL_ROWS = 128


class Table(FeatureTable):
    """Gives kernels whole hashes, by which they tell apart the features that have the same home."""

    _n_hashes = layout.HASHES
    _zero_rows = staticmethod(mapped_zeros)

    def knows(self, key: Hashable, category: str | None = None) -> bool:
        row = self.rows[slot_of(self.rows, self.slot(key, category))]
        return bool(row["count"] or row["owner"])

    def slots_naming(self, feature: Hashable, value: Any) -> list[int]:
        """A frequent feature owns its row, so only other rare ones can share these."""
        return [slot_of(self.rows, bits) for bits in hashes_naming(feature, value)]

    def locate(self, batch: Batch, *, grow: bool) -> SparseRows:
        """In one type of each array, since every other would take as long again to compile."""
        starts, hashes, values = super().locate(batch, grow=grow)
        return read_only(starts.astype(np.int64)), hashes, read_only(np.ascontiguousarray(values, np.float64))


class OwnWatch(Watch):
    def warn_of_unknown_features(self, x: Mapping[Any, Any]) -> None:
        """Among the event's own features, since its time is always known."""
        super().warn_of_unknown_features(
            dict(itertools.takewhile(lambda item: item[0] != TREES_ONLY, x.items()))
        )


class TreesAndNetwork(SelfTuning):
    transient = ("_admissions", "_n_taught", "_n_named", "_names")
    _table_type = Table
    _zeros = staticmethod(mapped_zeros)
    _kernels = LearnerKernels(
        "boosted",
        blend.score,
        blend.learn,
        row=[*network.ROW, *layout.ROW],
        learned=[*network.STATE, *blend.STATE, *blend.ENSEMBLE, *layout.STATE],
        settings=[
            ("seed", "i8"),
            *layout.BULK,
            *layout.ENSEMBLE_BULK,
            *layout.ENSEMBLE_SETTINGS,
            *layout.WORKSPACE,
        ],
        memo=blend.MEMO,
        scratch=2 * layout.COLUMNS,
    )

    def __init__(self, seed: int, hash_bits: int) -> None:
        super().__init__(hash_bits, None)
        self.seed = seed
        self.set_fields(seed=seed, shares=np.eye(1 + layout.FORESTS)[0])
        self._watch = OwnWatch(self._table, self._states["seen"])
        self._admissions = self._states["admissions"].data
        self._n_taught = self._states["events"].data
        self._n_named = 0
        self._names: dict[int, Feature] = {}

    @property
    def n_taught(self) -> float:
        return float(self._n_taught[0])

    def teach(self, x: Any, positive: bool, w: float, memo: Any, kwargs: Mapping[str, Any]) -> float:
        score = self._teach(x, positive, w, memo, kwargs)
        if self._admissions[0] != self._n_named:
            self._name_columns(
                (key, str.__str__(value) if isinstance(value, str) else None) for key, value in x.items()
            )
        return score

    def replay(self, replay: Replay) -> None:
        super().replay(replay)
        if self._admissions[0] != self._n_named:
            self._name_columns(_features_of(replay.rows))

    def _name_columns(self, features: Iterable[Feature]) -> None:
        """Kernels know only hashes, so find the names of new columns in the input that brought them."""
        owners = set((~self._states["owners"][0]).tolist()) - {-1}
        self._names = {bits: name for bits, name in self._names.items() if bits in owners}
        for feature in features:
            if len(self._names) == len(owners):
                break
            if (bits := hash_feature(*feature) % layout.HASHES) in owners:
                self._names.setdefault(bits, feature)
        self._n_named = self._admissions[0]

    def forget(self, feature: Hashable, value: Any) -> None:
        hashes = hashes_naming(feature, value)
        drop_columns(self._states, self._states, self._table.rows, hashes)
        super().forget(feature, value)
        self._names = {bits: name for bits, name in self._names.items() if bits not in hashes}

    def warm_up(self, *, arrays: bool = True) -> None:
        super().warm_up(arrays=arrays)
        warm_up_forgetting(self._states.dtype, self._states.dtype, self._table.rows)

    def strengths(self) -> dict[Hashable, float]:
        state = self._states[0]
        strengths = {}
        rows = self._table.rows[state["homes"] % len(self._table.rows)]
        own = np.abs(network.slopes(state, rows)) * np.sqrt(np.clip(state["presence"], 0, 1))
        bins = recent_bins(state, _ROWS_FOR_STRENGTHS)
        sizes = state["shares"][0] * own
        if len(bins):
            by_forest = [
                parts(state, forest, bins, np.ones(len(bins)))[1] for forest in range(layout.FORESTS)
            ]
            sizes += np.tensordot(state["shares"][1:], by_forest, 1).std(axis=0)
        for owner, size in zip(state["owners"].tolist(), sizes.tolist(), strict=True):
            if ~owner in self._names:
                key, category = self._names[~owner]
                strengths[key if category is None else (key, category)] = size
        return strengths

    def _row_of(self, key: Hashable, category: str | None) -> int:
        return slot_of(self._table.rows, self._table.slot(key, category))

    def contributions(self, x: Any, memo: Any) -> tuple[float, dict[Hashable, float]]:
        """For the trees a typical event is the mean of the last few labelled ones."""
        state = self._states[0]
        event = self._readable(x)
        rows, z = self._standardised(event)
        z[list(event).index(TREES_ONLY) if TREES_ONLY in event else len(z) :] = 0
        own_baseline, own = network.parts(state, rows, z)
        columns = rows["column"] % layout.COLUMNS
        row = np.zeros(layout.COLUMNS, np.uint8)
        values = np.clip(
            [1.0 if isinstance(value, str) else value for value in event.values()], -LARGEST, LARGEST
        ).astype(np.float32)
        is_present = (columns > 0) & ~np.isnan(values)
        row[columns[is_present]] = np.minimum(
            1 + (values[:, None] > state["cuts"][columns]).sum(axis=1), layout.BINS - 1
        )[is_present]
        bins = np.vstack([row, recent_bins(state, _TYPICAL_ROWS)])
        baseline = 0.0
        by_entry = np.zeros(len(event))
        by_column = np.zeros(layout.COLUMNS)
        for member, share in enumerate(state["shares"]):
            if is_forest := member > 0 and state["fits"][member - 1] > 0:
                typical, found = parts(state, member - 1, bins, np.append(1e-9, np.ones(len(bins) - 1)))
            start, sizes = (typical, found[0]) if is_forest else (own_baseline, own)
            # The blend clips a member's margin.
            kept = (
                (np.clip(start + sizes.sum(), -blend.MAX_MARGIN, blend.MAX_MARGIN) - start) / sizes.sum()
                if abs(sizes.sum()) > 1e-9
                else 1.0
            )
            baseline += share * start
            (by_column if is_forest else by_entry)[:] += share * kept * sizes
        found_by_key = dict(zip(event, by_entry.tolist(), strict=True))
        for column in np.flatnonzero(by_column):
            key = self._names.get(~int(state["owners"][column]), (TREES_ONLY, None))[0]
            found_by_key[key] = found_by_key.get(key, 0.0) + float(by_column[column])
        return float(baseline), found_by_key

    def settle_down(self) -> ScoreCounts:
        found = super().settle_down()
        if found[1].any():
            self.set_fields(shares=self._states["steady_mix_trust"][0] @ blend.MIXES)
        return found

    def export_state(self) -> dict[str, Any]:
        names = [list(self._names[bits]) for bits in sorted(self._names)]
        return {**super().export_state(), **export_bulk(self._states[0], self._states[0]), "names": names}

    def restore_state(self, learned: Mapping[str, Any]) -> None:
        state = self._states[0]
        clear_bulk(state, state)
        super().restore_state(learned)
        restore_bulk(state, state, learned)
        self._names = {}
        self._name_columns((key, category) for key, category in learned["names"])


def _features_of(rows: Batch) -> Iterable[Feature]:
    """The commonest first, since the columns are among them."""
    if isinstance(rows, Dense):
        return ((column, None) for column in range(rows.values.shape[1]))
    keyed = (
        rows.keyed()
        if isinstance(rows, Frame)
        else Keyed.of_numbers(rows)
        if isinstance(rows, Sparse)
        else rows
    )
    assert isinstance(keyed, Keyed)
    counts = np.bincount(keyed.matrix.columns)
    return map(keyed.features.__getitem__, np.argsort(-counts, kind="stable").tolist())
