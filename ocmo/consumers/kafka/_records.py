"""A key's joiner and its input offset, as records of a key-value store that is a compacted log.

Most commits add one blob: a journal of the messages since the last commit. Now and then a commit is a
snapshot, which adds two: the joiner without its queues, and the changes to those since the last snapshot.
Blobs are named by offsets. A commit writes them, then rewrites the key's head to name them, and only then
deletes those that are no longer needed. No blob in use is ever overwritten, so every prefix of the log holds
a whole state.
"""

from __future__ import annotations

import collections
import hashlib
import struct
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Protocol

from ocmo.consumers._changes import apply_changes, emptied, generations_in_use, take_changes
from ocmo.consumers._ledger import InMemory, Queues
from ocmo.consumers._shelf import compress, expand
from ocmo.consumers.joiner import LabelJoiner
from ocmo.consumers.kafka._journal import Journal, replay
from ocmo.consumers.per_key import PerKey

# A broker refuses a record of over 1 MB by default.
_PIECE_BYTES = 2**19
# The last offset applied; the number of pieces of a head of format 1, which held the whole joiner.
_HEAD = struct.Struct("<qI")
_SPAN = struct.Struct("<qqq")  # In a head: the offsets of the last snapshot, and how many changes are in use.
_START = b"start"
# The first letter of a blob's name.
_MODEL = "m"
_CHANGES = "c"
_JOURNAL = "j"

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


def _journal_kind(last: int) -> str:
    return f"{_JOURNAL}{last}."


def _write(store: Store, kind: str, key: str, value: Any) -> int:
    """Returns the number of bytes."""
    data = compress(value)
    # The last piece is the one that is not full, even if that leaves it empty.
    for piece, start in enumerate(range(0, len(data) + 1, _PIECE_BYTES)):
        store.put(_name(kind, piece, key), b"+" + data[start : start + _PIECE_BYTES])
    return len(data)


def _read(get: Get, kind: str, key: str, allow_pickle: bool) -> Any:
    pieces: list[bytes] = []
    while not pieces or len(pieces[-1]) == _PIECE_BYTES:
        pieces.append((get(_name(kind, len(pieces), key)) or b"")[1:])
    return expand(b"".join(pieces), allow_pickle, f"the state of key {key!r}", is_model=False)


def _delete(store: Store, kind: str, key: str, piece: int = 0) -> None:
    while store.get(name := _name(kind, piece, key)) is not None:
        store.delete(name)
        piece += 1


def has_key(get: Get, key: str) -> bool:
    return get(_name("", 0, key)) is not None


def _in_memory(_n_entries: int) -> Queues:
    return InMemory.empty()


@dataclass(slots=True)
class Stored:
    """A joiner and the last offset that it has seen. The rest says what the store holds of it."""

    joiner: LabelJoiner
    offset: int = -1
    saved_offset: int = -1
    journal: Journal = field(default_factory=Journal)
    spans: collections.deque[Span] = field(default_factory=collections.deque)  # Of the snapshots in use.
    journal_ends: list[int] = field(default_factory=list)
    # Until a snapshot costs less than the journals have. At first 0: settings may have changed.
    spare_bytes: int = 0

    @classmethod
    def new(cls, joiner: LabelJoiner) -> Stored:
        joiner._ledger.move_to(InMemory.empty())  # It may come from a store.
        return cls(joiner)

    @classmethod
    def load(
        cls, get: Get, key: str, allow_pickle: bool, queues_for: Callable[[int], Queues] = _in_memory
    ) -> Stored | None:
        """`queues_for` gives the place for so many pending events, ids and labels."""
        if (head := get(_name("", 0, key))) is None:
            return None
        offset, n_pieces = _HEAD.unpack_from(head)
        if n_pieces:
            data = b"".join(get(_name("", piece, key)) or b"" for piece in range(n_pieces))
            return cls(expand(data[_HEAD.size :], allow_pickle, f"the state of key {key!r}"), offset, offset)

        def read(kind: str) -> Any:
            return _read(get, kind, key, allow_pickle)

        first, last, count = _SPAN.unpack_from(head, _HEAD.size)
        stored = cls(read(_kind(_MODEL, (first, last))), last, last)
        stored._fill_queues(read, key, (first, last), count, queues_for)
        stored.catch_up(get, key, allow_pickle)
        return stored

    def catch_up(self, get: Get, key: str, allow_pickle: bool) -> bool:
        """Replay the journals that the store has gained. False if it has gone on to another snapshot."""
        head = get(_name("", 0, key))
        if head is None or not self.spans or head[_HEAD.size :] != self._snapshot_in_head():
            return False
        offset, _ = _HEAD.unpack_from(head)
        journals = {}
        while offset > self.offset:
            journals[offset] = _read(get, _journal_kind(offset), key, allow_pickle)
            offset = journals[offset]["after"]
        replay(self.joiner, [run for journal in reversed(journals.values()) for run in journal["runs"]])
        self.journal_ends += reversed(journals)
        self.offset = self.saved_offset = max(journals, default=self.offset)
        return True

    def _snapshot_in_head(self) -> bytes:
        return _SPAN.pack(*self.spans[-1], len(self.spans))

    def _fill_queues(
        self,
        read: Callable[[str], Any],
        key: str,
        span: Span,
        count: int,
        queues_for: Callable[[int], Queues],
    ) -> None:
        """The changes are read twice, back and then forth, since all at once may not fit in memory."""
        ledger = self.joiner._ledger
        for age in range(count):
            self.spans.appendleft(span)
            changes = read(_kind(_CHANGES, span))
            if age == 0:
                ledger.use(queues_for(sum(changes["lengths"])))
            span = changes["after"]
        try:
            apply_changes(ledger, (read(_kind(_CHANGES, span)) for span in self.spans))
        except ValueError as error:
            raise ValueError(f"the state of key {key!r} is corrupt: {error}") from None

    @property
    def has_changed(self) -> bool:
        return self.offset != self.saved_offset

    def save(self, store: Store, key: str) -> None:
        if not self.has_changed:
            return
        unused = []
        if self.spare_bytes > 0 and (runs := self.journal.take()):
            journal = {"after": self.saved_offset, "runs": runs}
            self.spare_bytes -= _write(store, _journal_kind(self.offset), key, journal)
            self.journal_ends.append(self.offset)
        else:
            unused = self._write_snapshot(store, key)
        store.put_last(_name("", 0, key), _HEAD.pack(self.offset, 0) + self._snapshot_in_head())
        for kind, first_piece in unused:
            _delete(store, kind, key, first_piece)
        self.saved_offset = self.offset

    def _write_snapshot(self, store: Store, key: str) -> list[tuple[str, int]]:
        """Returns the blobs that it replaces, each with the piece that it starts at."""
        ledger = self.joiner._ledger
        spans = self.spans
        span = (self.saved_offset, self.offset)
        changes = {**take_changes(ledger), "after": spans[-1] if spans else None}
        _write(store, _kind(_CHANGES, span), key, changes)
        with emptied(ledger):
            self.spare_bytes = _write(store, _kind(_MODEL, span), key, self.joiner)
        unused = [(_kind(_MODEL, spans[-1]), 0) if spans else ("", 1)]  # The latter of format 1.
        unused += [(_journal_kind(end), 0) for end in self.journal_ends]
        spans.append(span)
        for _ in range(len(spans) - generations_in_use(ledger)):
            unused.append((_kind(_CHANGES, spans.popleft()), 0))
        self.journal = Journal()
        self.journal_ends = []
        return unused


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
