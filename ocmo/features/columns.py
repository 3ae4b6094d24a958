"""The kind of a column, and its cells as numbers, categories or words."""

from __future__ import annotations

import contextlib
from collections.abc import Collection

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ocmo.base.rows.arrow import encoded
from ocmo.common.checks import RowError
from ocmo.common.text import shown
from ocmo.common.times import TimeReader
from ocmo.features.spelling import (
    CATEGORY,
    DATE,
    DATES,
    MISSING,
    NUMBER,
    TAGS,
    TRUTH,
    as_category,
    composed,
    is_number,
)

_SAMPLE = 1000  # This many cells, evenly spread, tell a column's kind.
_WORDS_READ = 20  # More distinct words than there are spellings of truth.
_LATEST_SECONDS = 1e12  # A larger time is a stray number, past any date.
_MISSING = pa.array(sorted(MISSING))
_WORD_BYTES = bytes(
    byte if byte > 127 or chr(byte).isalnum() or byte == ord("$") else ord(" ") for byte in range(256)
)


def is_text(kind: pa.DataType) -> bool:
    return pa.types.is_string(kind) or pa.types.is_large_string(kind) or pa.types.is_string_view(kind)


def is_list(kind: pa.DataType) -> bool:
    return pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)


def is_numeric(kind: pa.DataType) -> bool:
    tests = pa.types.is_floating, pa.types.is_integer, pa.types.is_boolean, pa.types.is_decimal
    return any(test(kind) for test in tests)


def as_text(name: str, array: pa.Array) -> pa.Array:
    if pa.types.is_dictionary(array.type):
        array = array.dictionary_decode()
    if array.null_count == len(array):
        return pa.nulls(len(array), pa.string())
    try:
        return array.cast(pa.string())
    except pa.ArrowException:
        raise RowError(
            pc.index(array.is_valid(), True).as_py(),
            f"column {shown(name)} holds {array.type}, which cannot be read; drop= leaves it out",
        ) from None


def present(strings: pa.Array) -> pa.Array:
    """Stripped, and null where missing."""
    strings = pc.utf8_trim_whitespace(strings)
    return pc.if_else(pc.is_in(pc.ascii_lower(strings), _MISSING), None, strings)


def kind_of(name: str, array: pa.Array) -> str | None:
    """None if there is no value to tell by."""
    if array.null_count == len(array):
        return None
    if is_numeric(array.type) or pa.types.is_duration(array.type):
        return NUMBER
    if pa.types.is_temporal(array.type):
        return DATES
    if is_list(array.type) and (is_text(array.type.value_type) or pa.types.is_null(array.type.value_type)):
        return TAGS if len(array.flatten()) else None
    if pa.types.is_dictionary(array.type):
        return CATEGORY
    cells = present(as_text(name, array)).drop_null()
    if not len(cells):
        return None
    sample = cells.take(np.linspace(0, len(cells) - 1, min(len(cells), _SAMPLE)).astype(int))
    with contextlib.suppress(pa.ArrowInvalid):
        sample.cast(pa.float64())
        return NUMBER
    texts, codes = encoded(sample)
    counts = np.bincount(codes)
    # A column of mostly numbers is one of numbers, so that a stray word is an error wherever it is.
    if 2 * counts @ [is_number(text) for text in texts] >= len(sample):
        return NUMBER
    if 2 * counts @ [bool(DATE.fullmatch(text)) for text in texts] > len(sample):
        return DATES
    words = set(pc.unique(pc.ascii_lower(cells))[:_WORDS_READ].to_pylist()) - {"0", "1"}
    is_one_letter = len(words) == 1 and len(min(words)) == 1  # A lone "F" need not mean false.
    return NUMBER if words <= TRUTH.keys() and not is_one_letter else CATEGORY


def _composed(strings: pa.Array) -> pa.Array:
    is_foreign = pc.invert(pc.string_is_ascii(strings)).fill_null(False)
    texts, codes = encoded(strings.filter(is_foreign))
    if not texts:
        return strings
    return pc.replace_with_mask(
        strings, is_foreign, pa.array([composed(text, "NFKC") for text in texts]).take(codes)
    )


def has_leading_zeros(strings: pa.Array) -> bool:
    """Whether the cells are codes such as 007, which a number would not keep."""
    return are_digits(strings) and pc.any(pc.match_substring_regex(strings, "^0[0-9]")).as_py()


def are_digits(strings: pa.Array) -> bool:
    return bool(pc.all(pc.ascii_is_decimal(present(strings))).as_py())


def words_for_absence(strings: pa.Array) -> list[str]:
    """The distinct cells, such as `none` and `NA`, that would be taken for missing values."""
    cells = pc.utf8_trim_whitespace(pc.unique(strings))
    return [cell for cell in cells.filter(present(cells).is_null()).to_pylist() if cell and cell != "?"]


def as_categories(strings: pa.Array, verbatim: bool, literal: Collection[str] = ()) -> pa.Array:
    """The `literal` cells are categories, though they read like missing values."""
    cells = present(strings)
    if literal:
        stripped = pc.utf8_trim_whitespace(strings)
        cells = pc.if_else(pc.is_in(stripped, pa.array(literal)), stripped, cells)
    texts, codes = encoded(cells)
    return pa.array([text and as_category(text, verbatim) for text in texts], pa.string()).take(codes)


def as_timestamps(name: str, array: pa.Array, times: TimeReader) -> pa.Array:
    """In UTC, with no zone."""
    if pa.types.is_timestamp(array.type) or pa.types.is_date(array.type):
        return array.cast(pa.timestamp("us"), safe=False)
    texts, codes = encoded(present(as_text(name, array)))
    try:
        seconds, _ = times.column(np.array(texts, object))
    except RowError as error:
        raise RowError((codes == error.row).argmax(), f"in column {shown(name)} {error}") from None
    seconds[np.abs(seconds) > _LATEST_SECONDS] = np.nan
    return pa.array(np.round(seconds * 1e6).astype("datetime64[us]")[codes], from_pandas=True)


def as_words(strings: pa.Array) -> pa.Array:
    """Lists of runs of letters and digits, in lower case. A currency sign is a word of its own."""
    strings = pc.utf8_lower(_composed(present(strings)).fill_null(""))
    strings = pc.replace_substring_regex(strings, r"(\p{Sc})|[^\x00-\x7f\pL\pN\pM]", r" \1 ")
    # Several times faster than splitting at a regular expression.
    valid, offsets, data = strings.buffers()
    spaced = pa.py_buffer(data.to_pybytes().translate(_WORD_BYTES))
    lists = pc.ascii_split_whitespace(
        pa.Array.from_buffers(pa.string(), len(strings), [valid, offsets, spaced])
    )
    words = lists.flatten()
    is_word = pc.binary_length(words).to_numpy() > 0
    starts = np.append(0, np.cumsum(is_word))[lists.offsets.to_numpy()]
    return pa.ListArray.from_arrays(starts.astype(np.int32), words.filter(is_word))


def as_tags(name: str, array: pa.Array) -> pa.Array:
    if is_list(array.type):
        with contextlib.suppress(pa.ArrowException):
            return array.cast(pa.list_(pa.string()))
    return pa.ListArray.from_arrays(np.arange(len(array) + 1, dtype=np.int32), present(as_text(name, array)))
