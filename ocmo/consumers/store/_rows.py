"""Ids and entries as bytes. They never hold a pickle."""

from __future__ import annotations

import math
from collections.abc import Hashable
from typing import Any

import orjson

from ocmo.base import Served
from ocmo.consumers._entries import Note, Pending
from ocmo.persist import saved

_JSON = b"["


def dumps(values: list[Any]) -> bytes:
    """JSON if that gives the same values back, as it does for most events; else the slower saved form."""
    try:
        text = orjson.dumps(values)
        if orjson.loads(text) == values:
            return text
    except (TypeError, ValueError):  # The latter from comparing arrays.
        pass
    try:
        return saved.pack(values, {}, allow_pickle=False)
    except saved.NeedsPickle as error:
        raise ValueError(
            f"a store keeps only plain data, and {str(error).partition(' is not')[0]} is none"
        ) from None


def loads(data: bytes) -> list[Any]:
    if data.startswith(_JSON):
        return orjson.loads(data)
    return saved.unpack(data, False, "an entry of the store", is_model=False).model


def id_bytes(id: Hashable) -> bytes:
    """Ids that are equal, such as 7, 7.0 and numpy's 7, give the same bytes."""
    if isinstance(id, str):
        return b"s" + id.encode("utf-8", "surrogatepass")
    if type(id) is int and 0 <= id < 2**63:  # What the next line gives, only sooner.
        return b"v[%d]" % id
    return b"v" + dumps([_plainest(id)])


def id_of(data: bytes) -> Hashable:
    return data[1:].decode(errors="surrogatepass") if data.startswith(b"s") else loads(data[1:])[0]


def _plainest(id: Any) -> Any:
    if isinstance(id, tuple):
        return tuple(map(_plainest, id))
    id = id.item() if hasattr(id, "item") else id
    return int(id) if isinstance(id, int | float) and math.isfinite(id) and id == int(id) else id


def event_values(event: Pending) -> list[Any]:
    served = event.served
    return [
        *(event.x, event.since, event.weight, event.explored, event.positive),
        *(event.generation, event.stage, event.reasons),
        *(served.score, served.threshold, served.alert, served.at),
        *(served.rule_memo, served.model_memo, served.band, served.era),
    ]


def event_of(values: list[Any]) -> Pending:
    x, since, weight, explored, positive, generation, stage, reasons, *served = values
    return Pending(x, since, Served(None, *served), weight, explored, positive, generation, stage, reasons)


def note_values(note: Note) -> list[Any]:
    return [note.since, note.value, note.generation, note.decided and event_values(note.decided)]


def note_of(values: list[Any]) -> Note:
    since, value, generation, decided = values
    return Note(since, value, generation, decided and event_of(decided))
