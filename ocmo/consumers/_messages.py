"""The JSON that a consumer reads and writes. docs/messages.md describes it."""

from __future__ import annotations

import json
from typing import Any, NamedTuple

import orjson

from ocmo.common.times import TimeReader

MAX_BYTES = 2**24
_MAX_NAME = 1024
# Small enough for a broker's default limit of 1 MB, even if every byte needs an escape.
_QUOTED_BYTES = 100_000
_NESTED = frozenset([list, dict])


class Message(NamedTuple):
    """An event if it has `x`, a label if it has `y`, or both. Only `id` and `at` are always there."""

    id: str | int
    key: str | None
    at: float
    x: dict[str, Any] | None
    y: Any


def message_of(fields: dict[str, Any], times: TimeReader, default_time: float | None = None) -> Message:
    """Raises ValueError with the reason for a dead letter. `default_time` is in seconds."""
    x = fields.get("x")
    y = fields.get("y")
    key = fields.get("key")
    at = fields.get("at")
    if x is None and y is None:
        if "control" in fields:
            raise ValueError(
                "control messages are off here: they need --control, and on Kafka their own topic"
            )
        raise ValueError('the message has neither "x" (the features of an event) nor "y" (a label)')
    if x is not None and type(x) is not dict:
        raise ValueError(f'"x" must be an object of features, got {type(x).__name__}')
    if x and not _NESTED.isdisjoint(map(type, x.values())):
        name = next(name for name, value in x.items() if type(value) in _NESTED)
        raise ValueError(f"feature {name!r} is nested: a value must be a number, a string, a boolean or null")
    seconds = default_time if at is None else times.one(at)
    if seconds is None:
        raise ValueError('the message has no time "at"')
    return Message(
        checked_name("id", fields.get("id")),
        None if key is None else str(checked_name("key", key)),
        seconds,
        x,
        y,
    )


def fields_of(raw: bytes | None) -> dict[str, Any]:
    return as_object(json_of(raw))


def json_of(raw: bytes | None) -> Any:
    if not raw or len(raw) > MAX_BYTES:
        raise ValueError(f"the message is longer than {MAX_BYTES:,} bytes" if raw else "the message is empty")
    try:
        return orjson.loads(raw)
    except ValueError:
        return _leniently(raw)


def as_object(fields: Any) -> dict[str, Any]:
    if type(fields) is not dict:
        raise ValueError(f"the message must be a JSON object, got {type(fields).__name__}")
    return fields


def _leniently(raw: bytes) -> Any:
    """Also reads a BOM, and the NaN that Python writes for a missing value."""
    try:
        return json.loads(raw.decode("utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise ValueError(f"the message is not JSON in UTF-8: {error}") from None


def checked_name(field: str, value: Any) -> str | int:
    if type(value) is int or (type(value) is str and len(value) <= _MAX_NAME):
        return value
    got = "none" if value is None else repr(value)[:60]
    raise ValueError(
        f'"{field}" must be a 64-bit integer or a string of up to {_MAX_NAME} characters, got {got}'
    )


def encoded(fields: Any) -> bytes:
    try:
        return orjson.dumps(fields)
    except TypeError:  # Half of a surrogate pair, which only `_leniently` lets in.
        return json.dumps(fields).encode()


def dead_letter(raw: bytes | None, reason: str, **where: int | str) -> bytes:
    message = (raw or b"")[:_QUOTED_BYTES].decode(errors="backslashreplace")
    return json.dumps({"reason": reason[:1000], **where, "message": message}).encode()
