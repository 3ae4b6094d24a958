"""The heads of each of ocmo's own learners."""

from __future__ import annotations

import math
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from ocmo.base.classes import Codebook
from ocmo.base.scorer import ScoreCounts
from ocmo.cpe.boosted._blend import MIXES
from ocmo.cpe.boosted._bulk import export_bulk, restore_bulk
from ocmo.cpe.boosted._forgetting import drop_columns, hashes_naming, warm_up_forgetting
from ocmo.cpe.boosted._learner import OwnWatch, Table
from ocmo.cpe.compiled import CompiledLearner
from ocmo.cpe.heads import _linear, _network, _steady, _trees
from ocmo.cpe.heads._stacked import stacked
from ocmo.cpe.heads.compiled import CompiledHeads


class StackedHeads(CompiledHeads):
    """A learner of two classes for each class."""

    def __init__(self, codebook: Codebook, model: CompiledLearner) -> None:
        self._model = model
        self._untrained = model.clone()._states
        super().__init__(codebook, stacked(model._kernels), model.hash_bits)

    def untrained(self) -> StackedHeads:
        return StackedHeads(Codebook(self.exclusive), self._model)

    def _start(self, heads: np.ndarray, extras: np.ndarray) -> None:
        for name in self._untrained.dtype.names:
            extras[name] = self._untrained[name]


class LogisticHeads(CompiledHeads):
    _KERNELS = _linear.KERNELS
    _STEADY_STATE = _steady.STATE

    def __init__(self, codebook: Codebook, hash_bits: int | None, seed: int = 0) -> None:
        self._hash_bits = hash_bits
        self._seed = seed
        super().__init__(codebook, self._KERNELS, hash_bits)

    def untrained(self) -> LogisticHeads:
        return type(self)(Codebook(self.exclusive), self._hash_bits, self._seed)

    @property
    def _prior_margin(self) -> float:
        """A class that comes late is as rare as its lateness says."""
        return -math.log1p(abs(self._state["events"]))

    def _start(self, heads: np.ndarray, extras: np.ndarray) -> None:
        heads["intercepts"] = heads["intercept_averages"] = self._prior_margin

    def settle_down(self) -> ScoreCounts | None:
        """The scores are by event and class, and so are the weights of each side."""
        if self._state["offered"] < _steady.FEWEST_EVENTS:
            return None
        self._state["trust"] = 0.0
        self._state["average_trust"] = self._state["steady_trust"]
        return _steady.sampled_scores(self._state, self._parts.extras[: self.n_heads])

    def restore_state(self, learned: Mapping[str, Any]) -> None:
        super().restore_state(learned if "offered" in learned else self._with_empty_sample(learned))

    def _with_empty_sample(self, learned: Mapping[str, Any]) -> dict[str, Any]:
        """State from before heads could be made steady."""
        count = self._saved_count(learned)
        state = np.zeros((), self._STEADY_STATE)
        heads = np.zeros(count, _steady.HEAD)
        extras = np.zeros(count, _steady.EXTRA)
        return {
            **learned,
            **_by_field(state),
            "heads": learned["heads"] | _by_field(heads),
            "extras": learned["extras"] | _by_field(extras),
        }


class NetworkHeads(LogisticHeads):
    _KERNELS = _network.KERNELS
    _STEADY_STATE = _steady.STATE + _network.STEADY_GATE

    def _reset(self) -> None:
        super()._reset()
        self._state["seed"] = self._seed

    def _start(self, heads: np.ndarray, extras: np.ndarray) -> None:
        super()._start(heads, extras)
        heads["offset"] = self._prior_margin

    def settle_down(self) -> ScoreCounts | None:
        found = super().settle_down()
        if found is not None:
            self._state["gate"] = self._state["gate_trust"] @ _network.GATES
        return found


class BoostedHeads(NetworkHeads):
    _KERNELS = _trees.KERNELS
    _STEADY_STATE = _steady.STATE + _network.STEADY_GATE + _trees.STEADY_MIX
    _table_type = Table
    _watch_type = OwnWatch

    def _reset(self) -> None:
        super()._reset()
        self._state["shares"][0] = 1.0  # Until there are labels, the blend is the network alone.

    def _start(self, heads: np.ndarray, extras: np.ndarray) -> None:
        super()._start(heads, extras)
        extras["signed_weights"][:, : self._state["n_rows"]] = -1.0  # No earlier row was of a new class.

    def settle_down(self) -> ScoreCounts | None:
        found = super().settle_down()
        if found is not None:
            self._state["shares"] = self._state["steady_mix_trust"] @ MIXES
        return found

    def forget(self, feature: Hashable, value: Any) -> None:
        ensembles = self._parts.extras[: self.n_heads]
        drop_columns(self._states, ensembles, self._table.rows, hashes_naming(feature, value))
        super().forget(feature, value)

    def warm_up(self, *, arrays: bool = True) -> None:
        super().warm_up(arrays=arrays)
        warm_up_forgetting(self._states.dtype, self._parts.extras.dtype, self._table.rows)

    def _records(self) -> list[np.void]:
        return [self._state, *self._parts.extras[: self.n_heads]]

    def export_state(self) -> dict[str, Any]:
        bulk = [export_bulk(self._state, record) for record in self._records()]
        return {**super().export_state(), "bulk": bulk}

    def restore_state(self, learned: Mapping[str, Any]) -> None:
        super().restore_state(learned)
        for record, bulk in zip(self._records(), learned["bulk"], strict=True):
            restore_bulk(self._state, record, bulk)


def _by_field(records: np.ndarray) -> dict[str, np.ndarray]:
    return {name: records[name] for name in records.dtype.names or ()}
