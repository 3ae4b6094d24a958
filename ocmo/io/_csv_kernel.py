"""The plain numbers of CSV rows, parsed about twice as fast as pyarrow does."""

from __future__ import annotations

import math

import numpy as np

from ocmo._kernels import kernel
from ocmo._kernels.intrinsics import uint64
from ocmo.io._floats import byte_at, read_float

_LINE_FEED = ord("\n")


@kernel
def take_numbers(
    text: np.ndarray, mark: int, is_number: np.ndarray, numbers: np.ndarray, rest: np.ndarray
) -> int:
    """Fill a row of `numbers` for each column of them, and copy the other cells to `rest`, as CSV.

    Returns the length of that, or -1 if a row is out of the ordinary or has no number.
    """
    if (
        len(text) == 0
        or text[-1] != _LINE_FEED
        or len(rest) < 2 * len(text)
        or is_number.sum() > len(numbers)
    ):
        return -1
    at = size = 0
    for row in range(numbers.shape[1]):
        place, has_number = 0, False
        for column in range(len(is_number)):
            if at >= len(text):
                return -1
            if not is_number[column]:
                while byte_at(text, at) != mark and byte_at(text, at) != _LINE_FEED:
                    rest[uint64(size)], size, at = byte_at(text, at), size + 1, at + 1
                rest[uint64(size)], size = mark, size + 1
            else:
                value, start = math.nan, at
                if byte_at(text, at) != mark and byte_at(text, at) != _LINE_FEED:
                    value, at = read_float(text, start)
                    if value != value:
                        return -1
                    has_number = True
                numbers[uint64(place), uint64(row)], place = value, place + 1
            if byte_at(text, at) != (mark if column + 1 < len(is_number) else _LINE_FEED):
                return -1
            at += 1
        if not has_number:
            return -1
        rest[uint64(size)], size = _LINE_FEED, size + 1
    return size
