"""A decision that waits for its label, alone or among many."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable
from typing import Any

import numpy as np

from ocmo.base.rows.batches import Batch


@dataclasses.dataclass(slots=True)
class Served:
    """A decision as it was made. Keep it, and give it to `learn_one` with the label.

    Attributes
    ----------
    label, score, threshold
        The answer, and what it came from.
    alert
        Whether `label` is the positive one.
    at
        The event's time as a number, which for a datetime is Unix seconds; or None.
    rule_memo, model_memo
        What the rule and the model need to judge this decision fairly later.
    band
        "allow", "review" or "block" under `thresholds.Bands`; else None.
    era
        How often the classifier's scores had changed their scale in a `swap`.
    """

    label: Any
    score: float
    threshold: float
    alert: bool
    at: float | None = None
    rule_memo: Any = None
    model_memo: Any = None
    band: str | None = None
    era: int = 0

    def __reduce__(self) -> tuple[Any, ...]:
        return Served, tuple(getattr(self, field.name) for field in dataclasses.fields(self))


@dataclasses.dataclass(eq=False)
class Replay:
    """Many events, the order in which they are served and learned, and what each was served.

    In `steps`, a row's number serves it and its complement, `~row`, learns it. Without `steps` each
    row is served and then learned. A model that learns nothing may be given only the last of the
    `rows`, which are those to serve. The last three members are filled in as rows are served.
    """

    rows: Batch
    positives: np.ndarray
    weights: np.ndarray
    steps: np.ndarray | None = None
    times: np.ndarray | None = None
    scores: Any = None
    alerts: Any = None
    memos: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.scores is None:
            self.scores, self.alerts = np.zeros(len(self.positives)), np.zeros(len(self.positives), bool)

    @classmethod
    def unlabelled(cls, rows: Batch, times: np.ndarray | None = None) -> Replay:
        """Each row is served, and none is learned."""
        return cls(rows, np.zeros(len(rows), bool), np.zeros(len(rows)), np.arange(len(rows)), times)

    def __len__(self) -> int:
        return len(self.positives if self.steps is None else self.steps)

    def walk(self, start: int, stop: int) -> Iterable[int]:
        """The steps of a span, with those that go without saying spelt out."""
        if self.steps is None:
            return (step for row in range(start, stop) for step in (row, ~row))
        return self.steps[start:stop].tolist()

    def memo(self, name: str, dtype: Any = object, *shape: int) -> np.ndarray:
        """An array, made or widened on demand, that keeps something with each row until it is learned."""
        kept = self.memos.get(name)
        if kept is None or kept.shape[1:] < shape:
            self.memos[name] = np.zeros((len(self.positives), *shape), dtype)
            if kept is not None:
                self.memos[name][:, : kept.shape[1]] = kept
        return self.memos[name]

    def put(self, name: str, rows: slice, values: np.ndarray) -> None:
        """Fill some rows of a memo, which may be wider than `values`."""
        self.memo(name, values.dtype, *values.shape[1:])[rows, *map(slice, values.shape[1:])] = values
