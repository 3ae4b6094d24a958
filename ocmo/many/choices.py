"""The decisions on many rows."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ocmo.base.classes import Truth


class Choices(NamedTuple):
    """`chosen` has a row for each decision, and a column for each of `names`."""

    names: list[Any]
    chosen: np.ndarray

    @classmethod
    def of(cls, decisions: Sequence[Truth], known: Sequence[Any]) -> Choices:
        """An overridden `predict_one` may name more classes than are `known`."""
        names = list(dict.fromkeys([*known, *(name for decision in decisions for name in decision)]))
        columns = {name: column for column, name in enumerate(names)}
        chosen = np.zeros((len(decisions), len(names)), bool)
        rows = np.repeat(np.arange(len(decisions)), np.fromiter(map(len, decisions), np.int64))
        chosen[rows, [columns[name] for decision in decisions for name in decision]] = True
        return cls(names, chosen)

    @classmethod
    def joined(cls, parts: Sequence[Choices]) -> Choices:
        names = list(dict.fromkeys(name for part in parts for name in part.names))
        return cls(names, np.concatenate([in_order(part.chosen, part.names, names) for part in parts]))

    def by_row(self) -> list[list[Any]]:
        return [[self.names[column] for column in row.nonzero()[0].tolist()] for row in self.chosen]


def in_order(table: np.ndarray, names: Sequence[Any], wanted: Sequence[Any]) -> np.ndarray:
    """From a column for each of `names` to one for each of `wanted`, which is zero for any other."""
    columns = {name: column for column, name in enumerate(names)}
    return np.pad(table, [(0, 0), (0, 1)])[:, [columns.get(name, -1) for name in wanted]]
