"""The columns that a shard keeps beside the features, and how they are read from a file's cells."""

from __future__ import annotations

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ocmo.base.rows.arrow import as_keyed
from ocmo.base.rows.keyed import Keyed
from ocmo.common.checks import RowError
from ocmo.common.text import shown
from ocmo.common.times import TimeReader
from ocmo.features.columns import present

# No column of a file has a name that starts with a NUL.
KEY = "\0key"
LABEL = "\0label"
WEIGHT = "\0weight"
TIME = "\0time"
ID = "\0id"
LABEL_TIME = "\0label time"  # NaN for a row that gets no label.
IS_LABEL = "\0is label"  # In a replay, whether the row stands for its label and not for its event.

_WHOLE_FLOAT = r"^(-?[0-9]+)[.,]0$"
_WITH_EXPONENT = r"^-?[0-9]([.,][0-9]+)?[eE]\+[0-9]+$"
_GROUPED = r"^[1-9][0-9]{0,2}([,.'\pZ][0-9]{3})+$"
_EXACT_FLOATS = 2**53  # From here on a float cannot hold every integer.


def features_of(table: pa.Table) -> Keyed:
    names = [name for name in table.column_names if not name.startswith("\0")]
    return as_keyed(table.select(names), len(table))


def read_keys(name: str, cells: np.ndarray, trimmed: bool) -> pa.Array:
    keys = pa.array(cells, pa.string())
    if trimmed:
        keys = pc.utf8_trim_whitespace(keys)
    if (blank := pc.index(keys, "").as_py()) >= 0:
        raise RowError(blank, f"the key {name!r} is missing")
    return keys


def read_ids(name: str, cells: np.ndarray) -> pa.Array:
    """As a producer sends them. A table that has held its ids as floats writes 17 as 17.0 or 1.7e+1."""
    ids = pc.utf8_trim_whitespace(pa.array(cells, pa.string()))
    if (blank := pc.index(ids, "").as_py()) >= 0:
        raise RowError(blank, f"the id {name!r} is missing")
    has_exponent = pc.match_substring_regex(ids, _WITH_EXPONENT)
    in_full = [_in_full(ids[row].as_py(), row) for row in pc.indices_nonzero(has_exponent).to_pylist()]
    ids = pc.replace_with_mask(ids, has_exponent, pa.array(in_full, pa.string()))
    return pc.replace_substring_regex(ids, _WHOLE_FLOAT, r"\1")


def doubt_about_ids(ids: pa.ChunkedArray) -> str | None:
    """A spreadsheet may write 1017 as 1,017, but that could also be the id itself."""
    long_ids = ids.filter(pc.greater(pc.utf8_length(ids), 3))
    if not pc.all(pc.match_substring_regex(long_ids, _GROUPED)).as_py():
        return None
    return (
        f"ids such as {shown(long_ids[0].as_py())} seem to have thousands separators. They are kept as they "
        "are, so a label finds its event only if it spells the id so too"
    )


def _in_full(id: str, row: int) -> str:
    value = float(id.replace(",", "."))
    # It is spreadsheets that write a capital E, and they round to a few digits.
    if "E" in id or abs(value) >= _EXACT_FLOATS or not value.is_integer():
        raise RowError(row, f"the id {shown(id)} may have lost digits as a float; export the ids as text")
    return str(int(value))


def read_label_times(name: str, cells: np.ndarray, reader: TimeReader, events_have_dates: bool) -> np.ndarray:
    """NaN where a cell is blank, or says NULL or the like."""
    try:
        times, are_dates = reader.column(present(pa.array(cells, pa.string())).to_numpy(zero_copy_only=False))
    except RowError as error:
        raise RowError(error.row, f"in column {shown(name)} {error}") from None
    is_given = ~np.isnan(times)
    if is_given.any() and are_dates != events_have_dates:
        raise RowError(
            is_given.argmax(),
            f"column {shown(name)} holds {kind_of_times(are_dates)}, "
            f"but the times of the events are {kind_of_times(events_have_dates)}",
        )
    return times


def kind_of_times(are_dates: bool) -> str:
    return "dates" if are_dates else "numbers"
