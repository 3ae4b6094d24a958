"""Reads one event, a Python dict, inside a kernel.

Building arrays in Python costs more than river's whole step, so the kernel walks the dict itself. It
changes nothing and raises nothing: it reports what it cannot read, and Python then either
names the fault or rewrites the event in types that it can.
"""

from __future__ import annotations

import math
from collections.abc import Hashable
from typing import Any

import numpy as np

from ocmo._kernels import cpython, step
from ocmo._kernels.hashing import hash_bytes, hash_category, hash_column
from ocmo._kernels.intrinsics import prefetch, prefetch_address, uint64, vector_at

# Squares and sums of anything smaller stay finite.
MAX_VALUE = 1e100

# What reading gives instead of a slot or a count. SUSPICIOUS is unseen in a way that hints at a mistake.
UNSEEN = -1
UNREADABLE = -2
SUSPICIOUS = -3
SAMPLED = -4
# An event is strange if no more than one in this many of its features is known.
FEW_KNOWN = 5
# Of the events learned that hold strings, all of the first are SAMPLED, and then one in this many.
SAMPLE_PERIOD = 256

# With more features than this, their keys and rows are unlikely to be in the cache.
CACHED_FEATURES = 4096

# A plain tuple, which `event_layout` describes.
Layout = tuple[np.ndarray, dict[Hashable, int], dict[Hashable, dict[str, int]], int, bool, np.ndarray]


@step
def _column(key: Any) -> int:
    """The key as an array column, or a negative number."""
    if not cpython.is_integer(key):
        return -1
    column = cpython.as_integer(key)
    return -1 if column == -1 and cpython.failed() else column


@step
def _hash_text(text: Any) -> int:
    if not cpython.is_text(text):
        return UNREADABLE
    start, length = cpython.utf8(text)
    if cpython.is_null(start):
        cpython.failed()
        return UNREADABLE
    return hash_bytes(vector_at(start, 0, length, np.uint8))


@step
def _hashed_slot(key: Any, value: Any, is_category: bool, n_slots: int) -> int:
    column = _column(key)
    bits = hash_column(column) if column >= 0 else _hash_text(key)
    if is_category and bits >= 0:
        value_bits = _hash_text(value)
        bits = hash_category(bits, value_bits) if value_bits >= 0 else UNREADABLE
    return bits & (n_slots - 1) if bits >= 0 else UNREADABLE


@step
def _look_up(slots: Any, key: Any) -> int:
    slot = cpython.dict_get(slots, key)
    return UNSEEN if cpython.is_null(slot) else cpython.as_integer(slot)


@step
def _place_among(recent: np.ndarray, key: Any) -> tuple[np.uint64, int]:
    """Where a string's hash and slot would be kept, and that hash; or 0 for any other key.

    In a large dict a lookup waits for memory three times in turn. This waits once, and can do so ahead.
    """
    is_kept = len(recent) > 1 and cpython.is_str_type(cpython.type_of(key))
    bits = cpython.hash_of(key) if is_kept else 0
    return uint64(bits & (len(recent) - 2)), bits


@step
def _slot(layout: Layout, key: Any, value: Any, is_category: bool) -> int:
    _, named, categories, n_direct, hashed, recent = layout
    if hashed:
        return _hashed_slot(key, value, is_category, n_direct)
    if is_category:
        by_value = cpython.dict_get(categories, key)
        if cpython.is_null(by_value):
            return UNSEEN if _look_up(named, key) == UNSEEN else SUSPICIOUS
        cpython.hold(by_value)
        slot = _look_up(by_value, value)
        cpython.release(by_value)
        return slot
    if n_direct > 0:
        column = _column(key)
        if 0 <= column < n_direct:
            return column
    place, bits = _place_among(recent, key)
    if bits != 0 and recent[place] == bits:
        return recent[place + uint64(1)]
    slot = _look_up(named, key)
    if bits != 0 and slot >= 0:
        recent[place] = bits
        recent[place + uint64(1)] = slot
    return SUSPICIOUS if slot == UNSEEN and not cpython.is_null(cpython.dict_get(categories, key)) else slot


@step
def _read_item(layout: Layout, key: Any, value: Any) -> tuple[int, float]:
    """A feature's slot and number. The number is NaN if the feature is missing."""
    if cpython.is_none(value):
        return 0, math.nan
    is_category = cpython.is_text(value)
    number = 1.0 if is_category else cpython.as_double(value)
    if abs(number) > MAX_VALUE or (number == -1.0 and cpython.failed()):
        return UNREADABLE, 0.0
    return _slot(layout, key, value, is_category), number


@step
def event_size(x: Any) -> int:
    return cpython.dict_size(x) if cpython.kind_of(x) & cpython.DICT else UNREADABLE


@step
def _fetch_items(x: Any, recent: np.ndarray) -> None:
    """Start loading every key and value, and then the keys' slots, so that the waits for them overlap."""
    found, cursor, key, value = cpython.next_item(x, 0)
    while found:
        prefetch_address(key)
        prefetch_address(value)
        found, cursor, key, value = cpython.next_item(x, cursor)
    if len(recent) > 1:
        found, cursor, key, value = cpython.next_item(x, 0)
        while found:
            place, _ = _place_among(recent, key)
            prefetch(recent, place)
            found, cursor, key, value = cpython.next_item(x, cursor)


@step
def _is_blank(table: np.ndarray, slot: int) -> bool:
    """Whether the first word of a row is zero, as it is until its feature has been learned."""
    slot &= len(table) - 2  # A hashed table may be given more bits than it has rows for.
    return vector_at(table.ctypes.data, slot * table.itemsize // 8, 1, np.uint64)[0] == 0


@step
def read_event(
    x: Any,
    layout: Layout,
    learning: bool,
    is_first_pass: bool,
    seen: int,
    slots: np.ndarray,
    values: np.ndarray,
) -> int:
    """Fill `slots` and `values` from the dict `x`. Returns how many, or why Python must look first."""
    count = 0
    cursor = 0
    unseen = 0
    blank = 0
    mistyped = False
    has_text = False
    table, _named, _categories, _n_direct, hashed, recent = layout
    is_sampled = is_first_pass and learning and (seen < SAMPLE_PERIOD or seen % SAMPLE_PERIOD == 0)
    is_large = len(table) > CACHED_FEATURES
    if is_large and not learning:  # An event that is being learned has usually just been scored.
        _fetch_items(x, recent)
    for _ in range(min(len(slots), len(values))):
        found, cursor, key, value = cpython.next_item(x, cursor)
        if not found:
            break
        # A __hash__, __eq__ or __float__ written in Python could empty the dict under us.
        cpython.hold(key)
        if cpython.is_float_type(cpython.type_of(value)):  # The usual case, read before any such call.
            number = cpython.float_value(value)
            slot = UNREADABLE if abs(number) > MAX_VALUE else _slot(layout, key, value, False)
        else:
            cpython.hold(value)
            slot, number = _read_item(layout, key, value)
            has_text |= is_sampled and cpython.is_text(value)
            cpython.release(value)
        cpython.release(key)
        if slot == UNREADABLE:
            return UNREADABLE
        if number == number:
            # An unseen feature keeps its place, so that sums round as they would with a weight of zero.
            slots[count] = slot
            values[count] = number
            count += 1
            if slot < 0:
                unseen = unseen + 1
                mistyped = mistyped | (slot == SUSPICIOUS)
            elif is_large:
                prefetch(table, uint64(slot))
    if is_first_pass and hashed and not learning:  # With hashing every feature has a slot.
        for k in range(count):
            blank += _is_blank(table, slots[k])
    if is_first_pass and count > 0 and (mistyped or FEW_KNOWN * (count - unseen - blank) <= count):
        return SUSPICIOUS
    if has_text:
        return SAMPLED
    return UNSEEN if unseen and learning else count


def event_layout(row_type: np.dtype[Any]) -> tuple[Any, ...]:
    """The table, the slots by name and by category, the number of direct slots, whether it hashes; and
    pairs of a string's 64-bit hash and its slot, which kernels keep for themselves.
    """
    return row_type, object, object, int, bool, np.dtype(np.int64)
