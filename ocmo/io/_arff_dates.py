"""ARFF's dates, which an attribute declares in Java's patterns."""

from __future__ import annotations

import contextlib
import datetime
import re

import pyarrow as pa

from ocmo.base.rows.arrow import encoded
from ocmo.common.checks import RowError
from ocmo.common.text import shown
from ocmo.features.columns import present

_FIELD = re.compile(r"'([^']*)'|([A-Za-z])\2*|.")
_BY_RUN = {"yy": "%y", "MMM": "%b", "MMMM": "%B", "EEEE": "%A"}
_BY_LETTER = {letter: f"%{code}" for letter, code in zip("yMdDEHhmsSazZX", "YmdjaHIMSfpZzz", strict=True)}


def as_strptime(pattern: str) -> str | None:
    """None if it gives no year, or has a field that Python lacks."""
    parts = []
    for field in _FIELD.finditer(pattern):
        quoted, letter = field.groups()
        if letter is None:
            parts.append((field[0] if quoted is None else quoted or "'").replace("%", "%%"))
        elif letter in _BY_LETTER:
            parts.append(_BY_RUN.get(field[0], _BY_LETTER[letter]))
        else:
            return None
    codes = [part for part in parts if re.fullmatch("%[A-Za-z]", part)]
    return "".join(parts) if {"%y", "%Y"} & set(codes) and len(set(codes)) == len(codes) else None


def as_dates(name: str, cells: pa.Array, pattern: str, is_needed: bool) -> pa.Array:
    """Timestamps in UTC. A cell that does not fit raises `RowError`, if the column `is_needed`."""
    texts, codes = encoded(present(cells))
    moments = [text and _moment(text, pattern) for text in texts]
    for code, text in enumerate(texts):
        if is_needed and text and not moments[code]:
            cause = (
                f"{shown(text)} in column {shown(name)} is no date of the form that its attribute declares"
            )
            raise RowError((codes == code).argmax(), cause)
    return pa.array(moments, pa.timestamp("us")).take(codes)


def _moment(text: str, pattern: str) -> datetime.datetime | None:
    with contextlib.suppress(ValueError):
        return datetime.datetime.strptime(text, pattern)
    with contextlib.suppress(ValueError):
        return datetime.datetime.fromisoformat(text)
    return None
