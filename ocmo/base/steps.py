"""What is done with many events, and in which order. Kernels and Python loops read the same steps."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ocmo._kernels import read_only

# The actions are bits, so that one step can do several.
SERVE = 1
TELL_HISTORY = 2
TEACH_MODEL = 4
TEACH_RULE = 8
COUNT = 16
# Where only positives are reported. The `note` of such a step is when the event came, a `Report`, or a
# `Maturity`.
AWAIT_REPORT = 32
HEAR_REPORT = 64
FOLLOW_MATURITY = 128

SETTLE = TEACH_RULE | COUNT
LEARN = TELL_HISTORY | TEACH_MODEL | SETTLE
INSTANT = SERVE | LEARN


class Step(NamedTuple):
    """`label` is a bool, or for many classes a tuple of them. A step that only serves does not read it."""

    row: int
    actions: int
    label: Any
    weight: float
    note: Any = None


@dataclasses.dataclass(eq=False)
class Steps:
    """An array for each field of `Step`."""

    rows: np.ndarray
    actions: np.ndarray
    labels: np.ndarray
    weights: np.ndarray
    notes: np.ndarray | None = None

    @classmethod
    def of_each_row(cls, actions: int, labels: np.ndarray, weights: np.ndarray) -> Steps:
        """The same actions on each row in turn."""
        return cls(np.arange(len(labels)), np.full(len(labels), actions, np.uint8), labels, weights)

    @classmethod
    def of_rows(cls, rows: np.ndarray, actions: Any, labels: np.ndarray, weights: np.ndarray) -> Steps:
        """`labels` and `weights` are by row, and each step gets those of its own."""
        return cls(rows, np.broadcast_to(actions, rows.shape).astype(np.uint8), labels[rows], weights[rows])

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, which: slice | np.ndarray) -> Steps:
        notes = None if self.notes is None else self.notes[which]
        return Steps(self.rows[which], self.actions[which], self.labels[which], self.weights[which], notes)

    def __iter__(self) -> Iterator[Step]:
        columns = self.rows, self.actions, self.labels, self.weights, self.notes
        return map(Step, *(column.tolist() for column in columns if column is not None))

    def that(self, actions: int) -> np.ndarray:
        """For each step, whether it does any of these."""
        return (self.actions & actions) > 0

    @functools.cached_property
    def are_late(self) -> bool:
        """Whether a row is served apart from its label, so that a memo must be kept in between."""
        return bool((self.actions != INSTANT).any())

    @property
    def for_kernel(self) -> tuple[np.ndarray, ...]:
        """The four arrays, always of the same types, so that one compiled kernel takes any steps."""
        columns = self.rows, self.actions, self.labels, self.weights
        types = np.int64, np.uint8, np.bool_, np.float64
        return tuple(read_only(np.ascontiguousarray(*pair)) for pair in zip(columns, types, strict=True))
