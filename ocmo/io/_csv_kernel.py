"""Plain CSV rows, parsed about twice as fast as pyarrow does."""

from __future__ import annotations

import math

import numpy as np

from ocmo._kernels import kernel
from ocmo._kernels.intrinsics import uint64
from ocmo.io._floats import byte_at, read_float

_LINE_FEED = ord("\n")
_ZERO = ord("0")
_NINE = ord("9")


@kernel
def split_cells(
    text: np.ndarray,
    mark: int,
    is_number: np.ndarray,
    numbers: np.ndarray,
    words: np.ndarray,
    ends: np.ndarray,
) -> bool:
    """Fill a row of `numbers` for each column of them; and `words` and `ends` with the other cells, in turn.

    Returns False if a row is out of the ordinary, or has no number.
    """
    n_numbers, n_rows = numbers.shape
    is_roomy = len(words) >= len(text) and len(ends) >= (len(is_number) - n_numbers) * n_rows
    for flag in is_number:
        n_numbers -= flag
    if not (is_roomy and n_numbers == 0 and len(text) > 0 and text[-1] == _LINE_FEED):
        return False
    at = 0
    size = 0
    n_words = 0
    for row in range(n_rows):
        place = 0
        has_number = False
        for column in range(len(is_number)):
            if at >= len(text):
                return False
            first = byte_at(text, at)
            end = mark if column + 1 < len(is_number) else _LINE_FEED
            if not is_number[uint64(column)]:
                while byte_at(text, at) != mark and byte_at(text, at) != _LINE_FEED:
                    words[uint64(size)] = byte_at(text, at)
                    size = size + 1
                    at = at + 1
                ends[uint64(n_words)] = size
                n_words = n_words + 1
            else:
                value = math.nan
                if _ZERO <= first <= _NINE and byte_at(text, at + 1) == end:  # As most are in many files.
                    value = first - _ZERO
                    at = at + 1
                    has_number = True
                elif first != end:
                    value, at = read_float(text, at)
                    has_number = True
                    if value != value:
                        return False
                numbers[uint64(place), uint64(row)] = value
                place = place + 1
            if byte_at(text, at) != end:
                return False
            at += 1
        if not has_number:
            return False
    return True
