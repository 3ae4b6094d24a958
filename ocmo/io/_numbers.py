"""Cells as numbers, in whichever way a file writes them."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ocmo.base.rows.arrow import encoded
from ocmo.common.checks import RowError
from ocmo.common.text import shown
from ocmo.features.columns import as_text, is_numeric, is_text, present
from ocmo.features.spelling import as_number, number

_VOTERS = 40  # Distinct cells of each column.


class Numbers:
    """Reads the numbers of one file, which has one decimal mark. `like` is an earlier file's reading."""

    def __init__(self, decimal: str | None, like: Mapping[str, Any]) -> None:
        self.decimal = decimal
        self._like = like
        self.separator: str | None = None
        self.irregular: set[str] = set()  # Columns with cells that pyarrow refuses, such as "$1,200".

    def has_points(self, beside_commas: bool) -> bool:
        """Whether a point in a number is sure to be the decimal mark."""
        is_unclear = beside_commas or self.separator == ";" or self._like.get("decimal") == ","
        return self.decimal == "." or (self.decimal is None and not is_unclear)

    def settle(self, columns: Iterable[pa.Array]) -> None:
        """Take the decimal mark from the cells that can be read only one way, if there are any."""
        if self.decimal is not None:
            return
        votes = {".": 0, ",": 0}
        has_points = False
        has_commas = False
        for strings in filter(lambda array: is_text(array.type), columns):
            marked = strings.filter(
                pc.or_(pc.match_substring(strings, "."), pc.match_substring(strings, ","))
            )
            for text in pc.unique(marked)[:_VOTERS].to_pylist():
                marks = [mark for mark in votes if number(text.strip(), mark) is not None]
                if len(marks) == 1:
                    votes[marks[0]] += 1
                elif marks:
                    has_points = has_points or "." in text
                    has_commas = has_commas or "," in text
        if any(votes.values()):
            self.decimal = max(votes, key=votes.__getitem__)
        elif has_points or has_commas:
            # All are like 1.234 or 1,234. A file with semicolons is apt to have decimal commas.
            earlier = (
                self._like.get("decimal") if self._like.get("separator") in (self.separator, None) else None
            )
            self.decimal = earlier or (None if has_commas or self.separator == ";" else ".")

    def read(self, name: str, array: pa.Array) -> np.ndarray:
        """With NaN where missing."""
        if pa.types.is_duration(array.type):
            return array.to_numpy(zero_copy_only=False) / np.timedelta64(1, "s")
        if pa.types.is_decimal(array.type):
            array = array.cast(pa.string()).cast(pa.float64())  # The direct cast is not correctly rounded.
        if is_numeric(array.type):
            floats = array if array.type == pa.float64() else array.cast(pa.float64(), safe=False)
            return floats.to_numpy(zero_copy_only=False)
        strings = as_text(name, array)
        if name not in self.irregular:
            if self.decimal == "." or not pc.any(pc.match_substring(strings, ".")).as_py():
                plain = pc.replace_substring(strings, ",", ".") if self.decimal == "," else strings
                with contextlib.suppress(pa.ArrowInvalid):
                    return present(plain).cast(pa.float64()).to_numpy(zero_copy_only=False)
            self.irregular.add(name)
        texts, codes = encoded(present(strings))
        values = np.empty(len(texts))
        for code, text in enumerate(texts):
            try:
                values[code] = math.nan if text is None else as_number(text, self.decimal)
            except ValueError as error:
                # To a model that has learned them as numbers, categories would be new features.
                cause = str(error).partition(", or use")[0] if self._like.get("columns") else error
                raise RowError(
                    (codes == code).argmax(), f"{shown(text)} in column {shown(name)} {cause}"
                ) from None
        return values[codes]
