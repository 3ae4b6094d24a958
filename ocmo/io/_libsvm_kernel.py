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

MAX_INDEX = 2**31 - 2

_LINE_FEED, _SPACE, _TAB, _HASH, _COLON, _ONE, _Q, _I, _D = b"\n \t#:1qid"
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
        rows, entries = size // 2 + 1, size // 4 + 1  # The shortest are "1\n" and "1:1 ".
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
        if byte_at(text, at) == _COLON or not _SPACE < byte_at(text, at) < 127:
            return label, _REFUSED
        label, at = math.nan, at + 1
    at = _past_gaps(text, at)
    is_query = byte_at(text, at) == _Q and byte_at(text, at + 1) == _I and byte_at(text, at + 2) == _D
    if is_query and byte_at(text, at + 3) == _COLON:
        end = read_digits(text, at + 4, 0)[1]
        return label, _past_gaps(text, end) if end > at + 4 else _REFUSED
    return label, at


@step
def _read_entries(
    text: np.ndarray, at: int, columns: np.ndarray, values: np.ndarray, entry: int
) -> tuple[int, int, bool]:
    """Where the line's features end, the next free entry, and whether the indices rise."""
    previous, rising, room = -1, True, min(len(columns), len(values))
    while True:
        index, colon = read_digits(text, at, 0)
        if colon == at:
            at = _past_gaps(text, at)
            if at > colon:
                continue
            return at if _ends_line(byte_at(text, at)) else _REFUSED, entry, rising
        if byte_at(text, colon) != _COLON or colon - at > 10 or index > MAX_INDEX or entry >= room:
            return _REFUSED, entry, rising
        if byte_at(text, colon + 1) == _ONE and byte_at(text, colon + 2) == _SPACE:
            value, at = 1.0, colon + 3  # Many files hold no other value.
        else:
            value, at = read_float(text, colon + 1)
            if not abs(value) <= MAX_VALUE:
                return _REFUSED, entry, rising
            if byte_at(text, at) == _SPACE:
                at += 1
        columns[uint64(entry)], values[uint64(entry)] = index, value
        rising &= index > previous
        previous, entry = index, entry + 1


@kernel
def parse(text: np.ndarray, at: int, row: int, parsed: Parsed) -> tuple[int, int, bool]:
    """Fill `parsed` from `row` on with the lines from `at` on.

    Returns the start of the first line not read, the next free row, and whether indices rose in every row.
    """
    starts, columns, values, labels, offsets = parsed
    room, all_rising = min(len(starts) - 1, len(labels), len(offsets)), True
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
            labels[row], offsets[row], starts[row + 1] = label, at, entry
            all_rising &= rising
            row += 1
        at = _past_line(text, end)
    return at, row, all_rising
