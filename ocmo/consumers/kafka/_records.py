"""A key's joiner and its input offset, as records of a key-value store with a limit on their size."""

from __future__ import annotations

import struct
from collections.abc import Callable

from ocmo.consumers._shelf import compress, expand
from ocmo.consumers.joiner import LabelJoiner

# A broker refuses a record of over 1 MB by default.
_PIECE_BYTES = 2**19
_HEADER = struct.Struct("<qI")  # The last offset applied, and the number of pieces.

Get = Callable[[bytes], bytes | None]


def record_name(key: str, piece: int) -> bytes:
    return f"{piece}:{key}".encode()


def key_of(name: bytes) -> str | None:
    """The key whose first record has this name."""
    piece, _, key = name.decode().partition(":")
    return key if piece == "0" else None


def header(get: Get, key: str) -> tuple[int, int]:
    """The last offset applied and the number of pieces; -1 and 0 for a key with no state."""
    first = get(record_name(key, 0))
    return (-1, 0) if first is None else _HEADER.unpack_from(first)


def as_records(joiner: LabelJoiner, offset: int) -> list[bytes]:
    data = compress(joiner)
    first, *others = (data[start : start + _PIECE_BYTES] for start in range(0, len(data), _PIECE_BYTES))
    return [_HEADER.pack(offset, 1 + len(others)) + first, *others]


def from_records(get: Get, key: str, allow_pickle: bool) -> LabelJoiner:
    data = b"".join(get(record_name(key, piece)) or b"" for piece in range(header(get, key)[1]))
    return expand(data[_HEADER.size :], allow_pickle, f"the state of key {key!r}")
