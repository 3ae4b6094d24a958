"""The heads for a given model."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ocmo.base.classes import Steps
from ocmo.base.served import Replay
from ocmo.cpe.averaged_sgd import AveragedSGD
from ocmo.cpe.boosted import HASH_BITS, Boosted
from ocmo.cpe.boosted._bulk import export_bulk, restore_bulk
from ocmo.cpe.boosted._columns import TREES_ONLY
from ocmo.cpe.boosted._learner import OwnWatch, Table
from ocmo.cpe.heads import _linear, _network, _trees
from ocmo.cpe.heads._stacked import stacked
from ocmo.cpe.heads.base import Heads
from ocmo.cpe.heads.compiled import CompiledHeads
from ocmo.cpe.heads.foreign import foreign_heads
from ocmo.cpe.logistic import Logistic
from ocmo.cpe.network import Network
from ocmo.cpe.pegasos import Pegasos
from ocmo.cpe.with_history import WithHistory, time_in
from ocmo.features.history import History


def heads_for(model: Any, exclusive: bool) -> Heads:
    """Of ocmo's own learners only the settings are used. A subclass may mean something else by them."""
    kind = type(model)
    if kind is Logistic:
        return CompiledHeads(_linear.KERNELS, exclusive, model.hash_bits)
    if kind is Network:
        return CompiledHeads(_network.KERNELS, exclusive, model.hash_bits, model.seed)
    if kind is Boosted:
        return _WithHistory(
            _Trees(_trees.KERNELS, exclusive, model.hash_bits or HASH_BITS, model.seed), TREES_ONLY
        )
    if kind is WithHistory:
        return _WithHistory(heads_for(model.model, exclusive), None)
    return _Stacked(model, exclusive) if kind in (AveragedSGD, Pegasos) else foreign_heads(model, exclusive)


class _Stacked(CompiledHeads):
    def __init__(self, model: AveragedSGD | Pegasos, exclusive: bool) -> None:
        self._untrained = model.clone()._states
        super().__init__(stacked(model._kernels), exclusive, model.hash_bits)

    def _start(self, heads: np.ndarray, extras: np.ndarray, first: int) -> None:
        for name in self._untrained.dtype.names:
            extras[name] = self._untrained[name]


class _Trees(CompiledHeads):
    _table_type, _watch_type = Table, OwnWatch

    def _reset(self) -> None:
        super()._reset()
        self._state["shares"][0] = 1.0

    def _start(self, heads: np.ndarray, extras: np.ndarray, first: int) -> None:
        super()._start(heads, extras, first)
        extras["signed_weights"][:, : self._state["n_rows"]] = -1.0  # No earlier row was of a new class.

    def _records(self) -> list[Any]:
        return [self._state, *self._parts[3][: len(self.names)]]

    def export(self) -> dict[str, Any]:
        return {**super().export(), "bulk": [export_bulk(self._state, record) for record in self._records()]}

    def restore(self, names: Sequence[Any], learned: Mapping[str, Any]) -> None:
        super().restore(names, learned)
        for record, bulk in zip(self._records(), learned["bulk"], strict=True):
            restore_bulk(self._state, record, bulk)


class _WithHistory(Heads):
    """As `HistoryLearner`. A string's label rates say how often it comes without the first class."""

    reads_times = True

    def __init__(self, inner: Heads, divider: str | None) -> None:
        self._inner, self._history = inner, History(divider)
        self.exclusive, self.vectorised, self.learns = inner.exclusive, inner.vectorised, inner.learns
        self.names = inner.names

    def add(self, names: Sequence[Any]) -> None:
        self._inner.add(names)

    def expect(self, categories: Collection[Hashable]) -> None:
        self._inner.expect(categories)

    def unknown_share(self, x: Any) -> float | None:
        return self._inner.unknown_share(x)

    def knows(self, key: Hashable) -> bool:
        return self._inner.knows(key)

    def scores(self, x: Any, kwargs: Mapping[str, Any]) -> np.ndarray:
        return self._inner.scores(self._history.look(x, time_in(kwargs)).event, kwargs)

    def serve(self, x: Any, at: float | None, kwargs: Mapping[str, Any]) -> tuple[np.ndarray, Any]:
        seen = self._history.look(x, at)
        scores, memo = self._inner.serve(seen.event, at, kwargs)
        self._history.count(seen)
        return scores, seen.memo(memo)

    def teach(self, x: Any, codes: np.ndarray, w: float, memo: Any, kwargs: Mapping[str, Any]) -> Any:
        seen = self._history.recall(x, memo, time_in(kwargs))
        scores = self._inner.teach(seen.event, codes, w, seen.inner_memo, kwargs)
        self._history.learn(seen, 0 not in codes.tolist(), w)
        return scores

    def replay(self, replay: Replay, steps: Steps, *, only_looks: bool = False) -> None:
        sided = dataclasses.replace(replay, positives=~steps.rows_with(0, len(replay.positives)))
        rows = self._history.replay(sided, only_looks=only_looks)
        self._inner.replay(dataclasses.replace(replay, rows=rows), steps, only_looks=only_looks)

    def export(self) -> dict[str, Any]:
        return {"history": self._history.export(), "model": self._inner.export()}

    def restore(self, names: Sequence[Any], learned: Mapping[str, Any]) -> None:
        self._history.restore(learned["history"])
        self._inner.restore(names, learned["model"])

    @contextlib.contextmanager
    def undone_on_error(self) -> Iterator[None]:
        with super().undone_on_error(), self._inner.undone_on_error():
            yield
