"""Columns that can be read, but that are unlikely to be what the user wants learned."""

from __future__ import annotations

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ocmo.common.text import shown

_FEWEST_ROWS = 20  # Fewer values may all differ by chance.
_TEXT_DISTINCT = 0.5  # Free text seldom repeats, so more than this share of it is distinct.
_TEXT_SPACES = 3  # On average. The name of a category seldom has so many.
_AMOUNT_SHARE = 0.2  # With more cells that look like amounts, the column was meant as numbers.
_ID_DISTINCT = 0.98  # Below 1, since a few rows may be repeated.
_AMOUNT = r"^[-+]?[\d.,]+( ?[^\d\s]{1,5})?$"
_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|uuid|index|key))$|[a-z]I[dD]$")


def suspicion(name: str, values: pa.Array, is_typed: bool) -> str | None:
    """What to warn of, given a feature's first values, and whether the file's types gave its kind."""
    values = values.drop_null()
    if len(values) < _FEWEST_ROWS or pa.types.is_nested(values.type) or pa.types.is_temporal(values.type):
        return None
    distinct = len(pc.unique(values)) / len(values)
    if pa.types.is_floating(values.type):
        numbers = values.to_numpy()
        is_id = (np.diff(numbers) == 1).all() or (
            distinct == 1 and _ID_NAME.search(name) and not (numbers % 1).any()
        )
    elif distinct > _TEXT_DISTINCT and pc.mean(pc.count_substring(values, " ")).as_py() >= _TEXT_SPACES:
        return f"column {shown(name)} looks like free text, but is read as a category; text= reads its words"
    elif (
        not is_typed
        and distinct * len(values) >= _FEWEST_ROWS
        and pc.mean(pc.match_substring_regex(values, _AMOUNT)).as_py() > _AMOUNT_SHARE
    ):
        return f"column {shown(name)} mixes numbers with words or units, and is read as a category"
    else:
        is_id = distinct > _ID_DISTINCT
    if is_id:
        return f"column {shown(name)} looks like a row id, which is no use as a feature; drop= leaves it out"
    return None
