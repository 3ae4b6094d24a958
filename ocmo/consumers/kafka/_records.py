"""A key's joiner and its input offset, as records of a key-value store that is a compacted log.

A commit adds two blobs, named by the offsets that it spans: the joiner without its queues, and the changes
to those. Only then does it rewrite the key's head to name them, and delete the blobs that are no longer
needed. No blob in use is ever overwritten, so every prefix of the log holds a whole state.
"""

from __future__ import annotations

import collections
import hashlib
import struct
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Protocol

from ocmo.consumers._changes import apply_changes, emptied, generations_in_use, take_changes
from ocmo.consumers._ledger import InMemory
from ocmo.consumers._shelf import compress, expand
from ocmo.consumers.joiner import LabelJoiner
from ocmo.consumers.per_key import PerKey

# A broker refuses a record of over 1 MB by default.
_PIECE_BYTES = 2**19
# The last offset applied; the number of pieces of a head of format 1, which held the whole joiner.
_HEAD = struct.Struct("<qI")
_SPAN = struct.Struct("<qqq")  # In a head: the offsets of the last commit, and how many changes are in use.
_START = b"start"
# The first letter of a blob's name.
_MODEL = "m"
_CHANGES = "c"

Get = Callable[[bytes], bytes | None]
Span = tuple[int, int]


class Store(Protocol):
    def get(self, name: bytes) -> bytes | None: ...

    def put(self, name: bytes, value: bytes) -> None: ...

    def put_last(self, name: bytes, value: bytes) -> None:
        """It reaches the log after all others of this commit, and before any deletion."""

    def delete(self, name: bytes) -> None: ...


def _name(kind: str, piece: int, key: str) -> bytes:
    return f"{kind}{piece}:{key}".encode()


def key_of(name: bytes) -> str | None:
    """The key whose head has this name."""
    piece, _, key = name.decode().partition(":")
    return key if piece == "0" else None


def _kind(letter: str, span: Span) -> str:
    first, last = span
    return f"{letter}{first}_{last}."


def _write(store: Store, kind: str, key: str, value: Any) -> None:
    data = compress(value)
    # The last piece is the one that is not full, even if that leaves it empty.
    for piece, start in enumerate(range(0, len(data) + 1, _PIECE_BYTES)):
        store.put(_name(kind, piece, key), b"+" + data[start : start + _PIECE_BYTES])


def _read(get: Get, kind: str, key: str, allow_pickle: bool) -> Any:
    pieces: list[bytes] = []
    while not pieces or len(pieces[-1]) == _PIECE_BYTES:
        pieces.append((get(_name(kind, len(pieces), key)) or b"")[1:])
    return expand(b"".join(pieces), allow_pickle, f"the state of key {key!r}", is_model=False)


def _delete(store: Store, kind: str, key: str, piece: int = 0) -> None:
    while store.get(name := _name(kind, piece, key)) is not None:
        store.delete(name)
        piece += 1


@dataclass(slots=True)
class Stored:
    """A joiner, the last offset that it has seen, and the spans of its commits that are in the store."""

    joiner: LabelJoiner
    offset: int = -1
    spans: collections.deque[Span] = field(default_factory=collections.deque)
    saved_offset: int = -1

    @classmethod
    def new(cls, joiner: LabelJoiner) -> Stored:
        joiner._ledger.move_to(InMemory.empty())  # It may come from a store.
        return cls(joiner)

    @classmethod
    def load(cls, get: Get, key: str, allow_pickle: bool) -> Stored | None:
        if (head := get(_name("", 0, key))) is None:
            return None
        offset, n_pieces = _HEAD.unpack_from(head)
        if n_pieces:
            data = b"".join(get(_name("", piece, key)) or b"" for piece in range(n_pieces))
            return cls(
                expand(data[_HEAD.size :], allow_pickle, f"the state of key {key!r}"),
                offset,
                saved_offset=offset,
            )
        first, last, count = _SPAN.unpack_from(head, _HEAD.size)
        span = (first, last)
        series = []
        stored = cls(_read(get, _kind(_MODEL, span), key, allow_pickle), offset, saved_offset=offset)
        for _ in range(count):
            stored.spans.appendleft(span)
            series.append(_read(get, _kind(_CHANGES, span), key, allow_pickle))
            span = series[-1]["after"]
        try:
            apply_changes(stored.joiner._ledger, reversed(series))
        except ValueError as error:
            raise ValueError(f"the state of key {key!r} is corrupt: {error}") from None
        return stored

    def save(self, store: Store, key: str) -> None:
        if self.offset == self.saved_offset:
            return
        ledger = self.joiner._ledger
        spans = self.spans
        span = (self.saved_offset, self.offset)
        _write(
            store, _kind(_CHANGES, span), key, {**take_changes(ledger), "after": spans[-1] if spans else None}
        )
        with emptied(ledger):
            _write(store, _kind(_MODEL, span), key, self.joiner)
        if spans:
            _delete(store, _kind(_MODEL, spans[-1]), key)
        else:
            _delete(store, "", key, piece=1)
        spans.append(span)
        for _ in range(len(spans) - generations_in_use(ledger)):
            _delete(store, _kind(_CHANGES, spans.popleft()), key)
        store.put_last(_name("", 0, key), _HEAD.pack(self.offset, 0) + _SPAN.pack(*span, len(spans)))
        self.saved_offset = self.offset


def start_name(start: PerKey) -> bytes:
    return b"s" + hashlib.sha256(compress(start)).hexdigest()[:16].encode() + b"."


def save_start(store: Store, start: PerKey, name: bytes) -> None:
    """What keys begin as, which a key's own state does not tell."""
    if (before := store.get(_START)) != name:
        _write(store, name.decode(), "", start)
        store.put_last(_START, name)
        if before is not None:
            _delete(store, before.decode(), "")


def load_start(get: Get, allow_pickle: bool) -> PerKey | None:
    return None if (name := get(_START)) is None else _read(get, name.decode(), "", allow_pickle)
