"""The features that a model leans on, and those that moved when its figures dropped."""

from __future__ import annotations

import heapq
import math
import numbers
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from ocmo._kernels.events import MAX_VALUE
from ocmo.base.rows.batches import Batch, Dense, Sparse
from ocmo.base.rows.frames import Frame
from ocmo.base.rows.keyed import Keyed
from ocmo.evaluate._spans import Drop

_MOST_STRONG = 10
_MOST_MOVED = 5
_MOST_SAMPLED = 4096
_MOST_COMPARED = 1000  # Of the sample's features, the commonest.
_BY_LUCK = 0.01  # The chance that any feature is said to have moved, if none has.


def strongest(model: Any) -> list[dict[str, Any]] | None:
    """None unless a model of `ocmo.cpe` that tells its `strengths` is inside this one."""
    learner = model.classifier
    while not hasattr(learner, "strengths") and hasattr(learner, "model"):
        learner = learner.model
    if not hasattr(learner, "strengths"):
        return None
    strengths = learner.strengths()
    is_hashed = getattr(learner, "hash_bits", None) is not None and not learner.reads_times
    return [
        {"name": f"slot {feature}" if is_hashed else _name(feature), "strength": strengths[feature]}
        for feature in heapq.nlargest(_MOST_STRONG, strengths, key=lambda feature: abs(strengths[feature]))
        if strengths[feature]
    ]


def _name(feature: Hashable) -> str:
    parts = feature if isinstance(feature, tuple) else [feature]
    return "=".join(str(part) for part in parts if part is not None)


class Sample:
    """Evenly spaced rows of a run of any length. Once there are too many, every other one is let go."""

    def __init__(self) -> None:
        self._stride = 1
        self._n = 0
        self._parts: list[tuple[np.ndarray, Batch]] = []  # Rows, and their places in the run.

    def add(self, batch: Batch) -> None:
        stride = self._stride
        while self._n + len(batch) > _MOST_SAMPLED * self._stride:
            self._stride *= 2
        if self._stride > stride:
            self._parts = [
                (places[kept], rows.take(kept))
                for places, rows in self._parts
                if len(kept := np.flatnonzero(places % self._stride == 0))
            ]
        kept = np.arange(-self._n % self._stride, len(batch), self._stride)
        if len(kept):
            rows = batch.take(kept)
            # A few rows must not keep the names of their whole chunk in memory.
            self._parts.append((self._n + kept, Keyed.joined([rows]) if isinstance(rows, Keyed) else rows))
        self._n += len(batch)

    def moved(self, drop: Drop) -> list[dict[str, Any]]:
        """The features whose values differ most between the drop and the time before it."""
        places = np.concatenate([places for places, _ in self._parts])
        is_used = (places >= drop.since) & (places < drop.stop)
        rows = Keyed.joined([_as_keyed(rows) for _, rows in self._parts]).take(np.flatnonzero(is_used))
        is_during = places[is_used] >= drop.start
        counts = np.bincount(rows.matrix.columns, minlength=len(rows.features))
        codes = np.argsort(-counts, kind="stable")[: min(_MOST_COMPARED, np.count_nonzero(counts))].tolist()
        sizes = 1 / max(is_during.sum(), 1) + 1 / max((~is_during).sum(), 1)
        by_luck = math.sqrt(math.log(2 * max(len(codes), 1) / _BY_LUCK) / 2 * sizes)
        moves = []
        for code in codes:
            values = rows.matrix.column(code)
            before, during = values[~is_during], values[is_during]
            if (distance := _distance(before, during)) > by_luck:
                name = _name(rows.features[code])
                moves.append({"name": name, "distance": distance, **_described(before, during, distance)})
        return heapq.nlargest(_MOST_MOVED, moves, key=lambda move: move["distance"])


def _as_keyed(rows: Batch) -> Keyed:
    if isinstance(rows, Dense | Sparse):
        return Keyed.of_numbers(rows)
    if isinstance(rows, Frame | Keyed):
        return (rows.keyed() if isinstance(rows, Frame) else rows).without_dates()
    # A river model may take anything for an event. Only numbers and categories can be compared.
    events = (x if isinstance(x, Mapping) else {} for x in rows.events())
    return Keyed.of_events([{key: value for key, value in x.items() if _is_plain(value)} for x in events])


def _is_plain(value: Any) -> bool:
    return isinstance(value, str) or (isinstance(value, numbers.Real) and abs(value) <= MAX_VALUE)  # type: ignore[operator]


def _distance(first: np.ndarray, second: np.ndarray) -> float:
    """Kolmogorov and Smirnov's: the most by which the shares below any value differ. Blanks sort last."""
    first, second = np.sort(first), np.sort(second)
    values = np.concatenate([first, second])
    below = [np.searchsorted(side, values, side="right") / max(len(side), 1) for side in (first, second)]
    return float(np.abs(below[0] - below[1]).max())


def _described(before: np.ndarray, during: np.ndarray, distance: float) -> dict[str, Any]:
    """By the share of events that have the feature, if that is what changed; else by its values."""
    given = [side[~np.isnan(side)] for side in (before, during)]
    shares = len(given[0]) / len(before), len(given[1]) / len(during)
    if abs(shares[0] - shares[1]) >= distance / 2 or not all(shares):
        return {"measure": "share", "before": shares[0], "during": shares[1]}
    return {"measure": "mean", "before": float(given[0].mean()), "during": float(given[1].mean())}
