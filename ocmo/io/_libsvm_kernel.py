"""The compiled LIBSVM parser. It stops at any line that is out of the ordinary, and leaves it to Python."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from ocmo._kernels import kernel, step
from ocmo._kernels.events import MAX_VALUE
from ocmo._kernels.intrinsics import uint64
from ocmo._kernels.steps import JIT
from ocmo.io._floats import byte_at, read_digits, read_float

MAX_INDEX = 2**31 - 2  # So that the width of the matrix fits 32 bits too.
MAX_INDEX_DIGITS = len(str(MAX_INDEX))

_LINE_FEED = ord("\n")
_SPACE = ord(" ")
_TAB = ord("\t")
_DELETE = ord("\x7f")
_HASH = ord("#")
_COLON = ord(":")
_ONE = ord("1")
_Q = ord("q")
_I = ord("i")
_D = ord("d")
_REFUSED = -1


class Parsed(NamedTuple):
    """A CSR matrix being filled, with each row's label (NaN unless a number) and where its line starts."""

    starts: np.ndarray
    columns: np.ndarray
    values: np.ndarray
    labels: np.ndarray
    offsets: np.ndarray

    @classmethod
    def with_room_for(cls, size: int) -> Parsed:
        rows = size // len("1\n") + 1  # The shortest row.
        entries = size // len("1:1 ") + 1  # The shortest entry.
        starts = np.empty(rows + 1, np.int32)
        starts[0] = 0
        return cls(
            starts, np.empty(entries, np.int32), np.empty(entries), np.empty(rows), np.empty(rows, np.int32)
        )


@step
def _is_gap(byte: int) -> bool:
    return (byte == _SPACE) | (byte == _TAB)


@step
def _ends_line(byte: int) -> bool:
    return (byte == _LINE_FEED) | (byte == _HASH)


@step
def _past_gaps(text: np.ndarray, at: int) -> int:
    while _is_gap(byte_at(text, at)):
        at += 1
    return at


@step
def _past_line(text: np.ndarray, at: int) -> int:
    while byte_at(text, at) != _LINE_FEED:
        at += 1
    return at + 1


@step
def _read_label(text: np.ndarray, start: int) -> tuple[float, int]:
    """The label and where the features start, past any query id."""
    label, at = read_float(text, start)
    if byte_at(text, at) == _COLON:
        return math.nan, start
    while not (_is_gap(byte_at(text, at)) or _ends_line(byte_at(text, at))):
        if byte_at(text, at) == _COLON or not _SPACE < byte_at(text, at) < _DELETE:
            return label, _REFUSED
        label = math.nan
        at = at + 1
    at = _past_gaps(text, at)
    is_query = byte_at(text, at) == _Q and byte_at(text, at + 1) == _I and byte_at(text, at + 2) == _D
    if is_query and byte_at(text, at + 3) == _COLON:
        _, end = read_digits(text, at + 4, 0)
        return label, _past_gaps(text, end) if end > at + 4 else _REFUSED
    return label, at


@step
def _read_entries(
    text: np.ndarray, at: int, columns: np.ndarray, values: np.ndarray, entry: int
) -> tuple[int, int, bool]:
    """Where the line's features end, the next free entry, and whether the indices rise."""
    previous = -1
    rising = True
    room = min(len(columns), len(values))
    while True:
        index, colon = read_digits(text, at, 0)
        if colon == at:
            at = _past_gaps(text, at)
            if at > colon:
                continue
            return at if _ends_line(byte_at(text, at)) else _REFUSED, entry, rising
        if (
            byte_at(text, colon) != _COLON
            or colon - at > MAX_INDEX_DIGITS
            or index > MAX_INDEX
            or entry >= room
        ):
            return _REFUSED, entry, rising
        if byte_at(text, colon + 1) == _ONE and byte_at(text, colon + 2) == _SPACE:
            value = 1.0  # Many files hold no other value.
            at = colon + 3
        else:
            value, at = read_float(text, colon + 1)
            if not abs(value) <= MAX_VALUE:
                return _REFUSED, entry, rising
            if byte_at(text, at) == _SPACE:
                at += 1
        columns[uint64(entry)] = index
        values[uint64(entry)] = value
        rising &= index > previous
        previous = index
        entry = entry + 1


@kernel
def parse(text: np.ndarray, at: int, row: int, parsed: Parsed) -> tuple[int, int, bool]:
    """Fill `parsed` from `row` on with the lines from `at` on.

    Returns the start of the first line not read, the next free row, and whether indices rose in every row.
    """
    starts, columns, values, labels, offsets = parsed
    room = min(len(starts) - 1, len(labels), len(offsets))
    all_rising = True
    if not JIT or len(text) == 0 or text[-1] != _LINE_FEED:
        return at, row, all_rising
    while 0 <= at < len(text) and 0 <= row < room and starts[row] >= 0:
        end = _past_gaps(text, at)
        if not _ends_line(byte_at(text, end)):
            label, end = _read_label(text, end)
            if end == _REFUSED:
                break
            end, entry, rising = _read_entries(text, end, columns, values, starts[row])
            if end == _REFUSED:
                break
            labels[row] = label
            offsets[row] = at
            starts[row + 1] = entry
            all_rising &= rising
            row += 1
        at = _past_line(text, end)
    return at, row, all_rising
