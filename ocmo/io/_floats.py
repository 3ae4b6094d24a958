"""Decimal text to the nearest double, inside a kernel.

Short numbers take one exact operation (Clinger, 1990), and the others a 128-bit product (Lemire, 2021).
What neither settles is NaN, and is left to Python. Every scan stops at a line feed, so text that ends in
one is never overrun.
"""

from __future__ import annotations

import math

import numpy as np

from ocmo._kernels import step
from ocmo._kernels.intrinsics import float64, int64, leading_zeros, uint64

_PLUS = ord("+")
_MINUS = ord("-")
_POINT = ord(".")
_ZERO = ord("0")
_LOWER_E = ord("e")
_LOWER_CASE = 0x20  # The bit that makes an ASCII letter small.
_MOST_DIGITS = 19  # As many as always fit in 64 bits.
_MOST_EXPONENT_DIGITS = 9  # Keeps an exponent far from overflow.
_LARGEST_EXACT = 2**53  # A double holds every integer up to this.
# The powers of ten that a double holds exactly.
_EXACT_TENS = np.array([float(10**power) for power in range(23)])
_LOWEST_POWER = -300  # Lower ones come near the denormals, which round otherwise.
_HIGHEST_POWER = 100  # Higher ones are beyond any value that a model takes.
_FRACTION_BITS = 1200  # Enough to leave 128 bits of the lowest power.


def _top_bits(power: int) -> tuple[int, int, int]:
    """10 ** power as two words, rounded down, and the power of two of the upper word's last bit."""
    scaled = (10 ** max(power, 0) << _FRACTION_BITS) // 10 ** max(-power, 0)
    dropped = scaled.bit_length() - 128
    return *divmod(scaled >> dropped, 2**64), dropped - _FRACTION_BITS + 64


_upper, _lower, _twos = zip(*map(_top_bits, range(_LOWEST_POWER, _HIGHEST_POWER + 1)), strict=True)
_UPPER = np.array(_upper, np.uint64)
_LOWER = np.array(_lower, np.uint64)
_TWOS = np.array(_twos)


@step
def byte_at(text: np.ndarray, at: int) -> int:
    return int64(text[uint64(at)])


@step
def read_digits(text: np.ndarray, at: int, value: int) -> tuple[int, int]:
    """Append the digits from `at` on to `value`, modulo 2 ** 64. Returns it, and where they end."""
    digit = uint64(byte_at(text, at) - _ZERO)
    while digit < uint64(10):
        value = int64(uint64(value) * uint64(10) + digit)
        at += 1
        digit = uint64(byte_at(text, at) - _ZERO)
    return value, at


@step
def _upper_product(a: np.uint64, b: np.uint64) -> np.uint64:
    half = uint64(32)
    mask = uint64(0xFFFFFFFF)
    first = (a >> half) * (b & mask) + ((a & mask) * (b & mask) >> half)
    second = (a & mask) * (b >> half) + (first & mask)
    return (a >> half) * (b >> half) + (first >> half) + (second >> half)


@step
def _scaled(digits: np.uint64, power: int) -> float:
    """`digits * 10 ** power`, or NaN if that is extreme or too close to halfway between two doubles."""
    if digits == uint64(0):
        return 0.0
    if not _LOWEST_POWER <= power <= _HIGHEST_POWER:
        return math.nan
    one = uint64(1)
    entry = power - _LOWEST_POWER
    zeros = leading_zeros(digits)
    digits <<= zeros
    carried = _upper_product(digits, _LOWER[entry])
    lower = digits * _UPPER[entry] + carried
    upper = _upper_product(digits, _UPPER[entry]) + uint64(lower < carried)
    # Of the 63 or 64 bits of `upper`, a double keeps 53.
    spare = uint64(10) + (upper >> uint64(63))
    half = one << (spare - one)
    rest = upper & (half + half - one)
    # The true product is less than two units of `lower` above this one.
    if (rest == half and lower == uint64(0)) or (rest + one == half and lower >= ~one):
        return math.nan
    rounded = int64((upper >> spare) + uint64(rest >= half))
    return math.ldexp(float64(rounded), _TWOS[entry] + 64 + int64(spare) - int64(zeros))


@step
def _scaled_long(text: np.ndarray, start: int, stop: int, power: int) -> float:
    """As `_scaled`, for more digits than fit: the value lies between two that do."""
    digits = uint64(0)
    kept = 0
    for at in range(start, stop):
        if byte_at(text, at) == _POINT:
            continue
        if kept < _MOST_DIGITS:
            digits = digits * uint64(10) + uint64(byte_at(text, at) - _ZERO)
            kept += digits > uint64(0)
        else:
            power += 1
    value = _scaled(digits, power)
    return value if kept < _MOST_DIGITS or value == _scaled(digits + uint64(1), power) else math.nan


@step
def read_float(text: np.ndarray, at: int) -> tuple[float, int]:
    """The number that starts at `at`, or NaN, and where it ends."""
    sign = byte_at(text, at)
    start = at + ((sign == _MINUS) | (sign == _PLUS))
    digits, at = read_digits(text, start, 0)
    count = at - start
    power = 0
    if byte_at(text, at) == _POINT:
        point = at + 1
        digits, at = read_digits(text, point, digits)
        count = count + at - point
        power = point - at
    stop = at
    if byte_at(text, at) | _LOWER_CASE == _LOWER_E:
        power_sign = byte_at(text, at + 1)
        first = at + 1 + ((power_sign == _MINUS) | (power_sign == _PLUS))
        written, at = read_digits(text, first, 0)
        if not 0 < at - first <= _MOST_EXPONENT_DIGITS:
            return math.nan, at
        power += -written if power_sign == _MINUS else written
    if count == 0:
        return math.nan, at
    if count > _MOST_DIGITS:
        value = _scaled_long(text, start, stop, power)
    elif uint64(digits) > uint64(_LARGEST_EXACT) or abs(power) >= len(_EXACT_TENS):
        value = _scaled(uint64(digits), power)
    elif power < 0:
        value = float64(digits) / _EXACT_TENS[uint64(-power)]
    else:
        value = float64(digits) * _EXACT_TENS[uint64(power)]
    return -value if sign == _MINUS else value, at
