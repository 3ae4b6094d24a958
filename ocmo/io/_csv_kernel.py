"""Plain CSV rows, parsed about twice as fast as pyarrow does."""

from __future__ import annotations

import math

import numpy as np

from ocmo._kernels import kernel
from ocmo._kernels.intrinsics import uint64
from ocmo.io._floats import byte_at, read_float

_LINE_FEED, _ZERO = b"\n0"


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
    at = size = n_words = 0
    for row in range(n_rows):
        place, has_number = 0, False
        for column in range(len(is_number)):
            if at >= len(text):
                return False
            first, end = byte_at(text, at), mark if column + 1 < len(is_number) else _LINE_FEED
            if not is_number[uint64(column)]:
                while byte_at(text, at) != mark and byte_at(text, at) != _LINE_FEED:
                    words[uint64(size)], size, at = byte_at(text, at), size + 1, at + 1
                ends[uint64(n_words)], n_words = size, n_words + 1
            else:
                value = math.nan
                if (
                    _ZERO <= first <= _ZERO + 9 and byte_at(text, at + 1) == end
                ):  # As most cells are in many files.
                    value, at, has_number = first - _ZERO, at + 1, True
                elif first != end:
                    (value, at), has_number = read_float(text, at), True
                    if value != value:
                        return False
                numbers[uint64(place), uint64(row)], place = value, place + 1
            if byte_at(text, at) != end:
                return False
            at += 1
        if not has_number:
            return False
    return True
