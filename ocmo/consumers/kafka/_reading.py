"""Kafka's records as messages: their keys, their values and the headers that a decision carries on."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import orjson

from ocmo.consumers import _messages
from ocmo.consumers._messages import Message
from ocmo.consumers.fields import Fields

if TYPE_CHECKING:
    from ocmo.consumers.kafka._registry import Registry

MAX_KEY_BYTES = 2**14  # A key is repeated in its decisions, which a broker must still take.
_MAX_TRACE_BYTES = 2**14
FRAME_BYTES = 5  # Confluent's framing: a zero, and a schema's id.
_JAVA_INTEGER_BYTES = (4, 8)
# W3C's, Zipkin's, Jaeger's and Datadog's.
_TRACE_HEADERS = ("traceparent", "tracestate", "baggage", "b3", "x-b3-", "uber-trace-id", "x-datadog-")


@dataclass(slots=True)
class Record:
    value: bytes | None
    key: bytes | None
    headers: list[tuple[str, Any]] | None
    timestamp: int  # In milliseconds.
    topic: str
    partition: int
    offset: int
    position: int = -1  # In the order that its model's state goes by.

    @classmethod
    def of(cls, polled: Any) -> Record:
        _, timestamp = polled.timestamp()
        place = polled.topic(), polled.partition(), polled.offset()
        return cls(polled.value(), polled.key(), polled.headers(), timestamp, *place)

    def trace_headers(self) -> list[tuple[str, Any]]:
        traces = [header for header in self.headers or () if header[0].lower().startswith(_TRACE_HEADERS)]
        size = sum(len(name) + len(value or b"") for name, value in traces)
        return traces if size <= _MAX_TRACE_BYTES else []


def key_as_bytes_spell_it(key: bytes) -> str:
    """The name that format 2 gave to a key's model, whatever had written the key."""
    return key.decode(errors="backslashreplace")


class Reading:
    """Its methods raise ValueError with the reason for a dead letter."""

    def __init__(self, fields: Fields, registry: Registry | None) -> None:
        self._fields = fields
        self._registry = registry

    def message_of(self, record: Record, *, is_label: bool = False) -> Message:
        value = record.value
        if value and _is_framed(value):
            if self._registry is None:
                raise ValueError("the message is framed for a Schema Registry: give --schema-registry")
            value = record.value = self._registry.as_json(value, record.topic)
        return self._fields.message_of(_messages.fields_of(value), record.timestamp / 1000, is_label=is_label)

    def key_of(self, record: Record) -> str | None:
        """The key as text, whether it was written as text, as JSON, by Java or with a schema."""
        if not (key := record.key):
            return None
        if len(key) > MAX_KEY_BYTES:
            raise ValueError(f"the record's key is longer than {MAX_KEY_BYTES:,} bytes")
        if self._registry is not None and _is_framed(key):
            with contextlib.suppress(ValueError):  # A small Long starts with a zero too.
                return _unquoted(self._registry.as_json(key, record.topic).decode())
        text = key_as_bytes_spell_it(key)
        if len(key) in _JAVA_INTEGER_BYTES and not (text.isprintable() and text.encode() == key):
            return str(int.from_bytes(key, signed=True))
        return _unquoted(text)


def _is_framed(data: bytes) -> bool:
    return data[0] == 0 and len(data) >= FRAME_BYTES


def _unquoted(text: str) -> str:
    if text.startswith('"'):
        with contextlib.suppress(ValueError):
            return orjson.loads(text)
    return text
