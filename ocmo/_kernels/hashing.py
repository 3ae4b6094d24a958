"""32-bit hashes of features that are the same in every process. Saved models depend on them."""

from __future__ import annotations

import numbers
from collections.abc import Hashable
from typing import Any

import numpy as np

from ocmo._kernels import kernel, step

_MASK = 0xFFFFFFFF
_MIXER = 0x45D9F3B  # An odd multiplier that spreads each bit over the others.
# The constants of 32-bit FNV-1a.
_FNV_OFFSET = 2166136261
_FNV_PRIME = 16777619


@step
def mix(bits: int) -> int:
    bits = ((bits >> 16) ^ bits) * _MIXER & _MASK
    bits = ((bits >> 16) ^ bits) * _MIXER & _MASK
    return (bits >> 16) ^ bits


@step
def hash_column(column: int) -> int:
    return mix((column & _MASK) ^ mix((column >> 32) + 1))


@step
def hash_bytes(text: bytes | np.ndarray) -> int:
    bits = _FNV_OFFSET
    for position in range(len(text)):
        bits = (bits ^ text[position]) * _FNV_PRIME & _MASK
    return mix(bits)


@step
def hash_category(key_hash: int, value_hash: int) -> int:
    return mix(mix(key_hash) ^ value_hash)


@kernel
def hash_columns(columns: np.ndarray, table_mask: int, slots: np.ndarray) -> None:
    for position in range(min(len(columns), len(slots))):
        slots[position] = hash_column(int(columns[position])) & table_mask


def as_column(key: Hashable) -> int | None:
    """The array column that a dict key stands for, if it stands for one."""
    return int(key) if isinstance(key, int | np.integer) and 0 <= key < 2**63 else None


def hash_feature(key: Hashable, category: str | None = None) -> int:
    column = as_column(key)
    key_hash = hash_bytes(stable_text(key).encode()) if column is None else hash_column(column)
    if category is None:
        return key_hash
    return hash_category(key_hash, hash_bytes(stable_text(category).encode()))


def stable_text(key: Any) -> str:
    """Valid Unicode that names `key` in any process. A string is its own name."""
    if isinstance(key, str):
        return key.encode(errors="backslashreplace").decode()
    if isinstance(key, tuple):
        return f"\0({','.join(repr(stable_text(part)) for part in key)})"
    if isinstance(key, frozenset):
        return f"\0{{{','.join(sorted(repr(stable_text(part)) for part in key))}}}"
    if isinstance(key, numbers.Integral):
        return f"\0{int(key)}"
    if type(key).__repr__ is object.__repr__:
        return f"\0{type(key).__qualname__}"  # Its repr is an address, which no other process shares.
    return stable_text(f"\0{float(key) if isinstance(key, np.floating) else key!r}")
