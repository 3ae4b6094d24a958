"""The column in which the team's present system gave its decisions or scores."""

from __future__ import annotations

import contextlib
import math
import numbers
from collections.abc import Hashable
from decimal import Decimal
from typing import Any

import numpy as np

from ocmo.base.labels import USUAL_PAIRS
from ocmo.common.checks import RowError, is_missing, number, optional
from ocmo.common.text import shown
from ocmo.features import spelling

# A blank cell is a score below all others, which never alerts.
BLANK = -math.inf
_WORDS = {word: float(side) for pair in USUAL_PAIRS for side, word in enumerate(pair)}
_WORDS |= {"allow": 0.0, "review": 1.0, "block": 1.0, "alert": 1.0}
_THRESHOLD = optional(number())


class ChampionColumn:
    """Reads it as scores. A decision is a score of 0 or 1.

    `has_scores` is settled by the first chunk that has a cell filled in. `positive` is the positive label.
    """

    def __init__(self, name: Hashable, threshold: float | None, positive: Any) -> None:
        self.name = name
        self.threshold = _THRESHOLD.check("progressive: champion_threshold", threshold)
        self.has_scores = None if threshold is None else True
        self._positive = positive.strip().casefold() if isinstance(positive, str) else None
        self.is_all_blank = True
        self._negative: str | None = None
        self._decimal = "."

    def read(self, cells: np.ndarray) -> np.ndarray:
        """Raises `RowError`."""
        values = cells.astype(np.float64) if cells.dtype.kind in "biuf" else self._parsed(cells.tolist())
        if np.isinf(values).any():
            raise RowError(int(np.isinf(values).argmax()), "a score must be finite")
        is_blank = np.isnan(values)
        is_score = ~(is_blank | np.isin(values, (-1, 0, 1)))
        self.is_all_blank &= bool(is_blank.all())
        if self.has_scores is None and not self.is_all_blank:
            self.has_scores = bool(is_score.any())
        if not self.has_scores and is_score.any():
            row = int(is_score.argmax())
            raise RowError(
                row,
                f"{values[row]:g} is a score, but the column began with decisions. If it holds scores, say "
                "above which they alert with --champion-threshold (in Python champion_threshold=)",
            )
        return np.where(is_blank, BLANK, values if self.has_scores else values > 0)

    def _parsed(self, cells: list[Any]) -> np.ndarray:
        if any(
            isinstance(cell, str) and "," in cell and spelling.number(cell, ".") is None for cell in cells
        ):
            self._decimal = ","
        values = np.empty(len(cells))
        for row, cell in enumerate(cells):
            if (value := self._value_of(cell)) is None:
                raise RowError(
                    row,
                    f"{shown(str(cell))} is neither a score nor a decision. Write decisions as 1 and 0, "
                    "true and false, yes and no, or as the labels are written",
                )
            values[row] = value
        return values

    def _value_of(self, cell: Any) -> float | None:
        if not isinstance(cell, str):
            is_number = isinstance(cell, numbers.Real | Decimal | np.bool_)
            return math.nan if is_missing(cell) else float(cell) if is_number else None
        if self._decimal == ".":
            with contextlib.suppress(ValueError):  # The usual case, and far quicker.
                return float(cell)
        text = cell.strip().casefold()
        if (value := spelling.number(text, self._decimal)) is not None:
            return value
        if text == self._positive:
            return 1.0
        if text in spelling.MISSING:
            return math.nan
        if text in _WORDS:
            return _WORDS[text]
        if self._positive is not None and self._negative in (None, text):
            self._negative = text
            return 0.0
        return None
