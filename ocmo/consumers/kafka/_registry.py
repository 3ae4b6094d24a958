"""Avro, JSON Schema and Protobuf with a Schema Registry, through Quix's deserialisers."""

from __future__ import annotations

import base64
import decimal
import io
import time
from collections.abc import Callable, Mapping
from typing import Any

import httpx
import orjson
from confluent_kafka.schema_registry import SchemaRegistryClient, SchemaRegistryError
from confluent_kafka.schema_registry.serde import SchemaId
from google.protobuf import descriptor_pb2, descriptor_pool, json_format, message_factory
from quixstreams.models import JSONDeserializer, MessageField, SerializationContext
from quixstreams.models.serializers.avro import AvroDeserializer
from quixstreams.models.serializers.protobuf import ProtobufDeserializer
from quixstreams.models.serializers.schema_registry import SchemaRegistryClientConfig

from ocmo.common.text import listed
from ocmo.consumers.kafka._client import Interrupted
from ocmo.consumers.kafka._reading import FRAME_BYTES

_SECONDS_UNKNOWN = 60  # How long an id that the registry lacks is not asked for again.
_MOST_UNKNOWN = 1000

Deserializer = Callable[[bytes, SerializationContext], Any]


class Registry:
    """`settings` are Confluent's, such as "url". The registry says of which kind each schema is."""

    def __init__(self, settings: Mapping[str, Any]) -> None:
        known = [name.replace("_", ".") for name in SchemaRegistryClientConfig.model_fields]
        if stray := next((name for name in settings if name not in known), None):
            raise ValueError(f"the Schema Registry has no setting {stray!r}, only {listed(known)}")
        if "url" not in settings:
            raise ValueError("settings of a Schema Registry need its address: give --schema-registry")
        self._settings = dict(settings)
        self._config = SchemaRegistryClientConfig(**{k.replace(".", "_"): v for k, v in settings.items()})
        self._client = self._new_client()
        self._deserializers: dict[int, Deserializer] = {}
        self._unknown_until: dict[int, float] = {}

    def _new_client(self) -> Any:
        return SchemaRegistryClient(dict(self._settings))

    def as_json(self, framed: bytes, topic: str) -> bytes:
        """Raises ValueError if the record is at fault, and Interrupted if the registry is."""
        id = int.from_bytes(framed[1:FRAME_BYTES])
        try:
            deserialize = self._deserializers.get(id) or self._fetch(id)
            value = deserialize(framed, SerializationContext(topic, MessageField.VALUE))
            return orjson.dumps(value, default=_json_value)
        except Exception as error:  # Each format has its own ways to refuse bytes.
            cause = error.__cause__ or error
            if isinstance(error, httpx.HTTPError) or isinstance(cause, SchemaRegistryError):
                raise Interrupted(f"the Schema Registry failed: {cause}") from None
            raise ValueError(f"the message cannot be read with schema {id}: {error!s:.200}") from None

    def _fetch(self, id: int) -> Deserializer:
        if (schema := self._schema(id)) is None:
            raise ValueError("the registry has no such schema")
        deserializer: Deserializer
        if schema.schema_type == "PROTOBUF":
            deserializer = _Protobuf(self._new_client(), id, self._config)  # A client keeps one form of each.
        elif schema.schema_type == "JSON":
            deserializer = _after_frame(JSONDeserializer())
        else:
            deserializer = AvroDeserializer(schema_registry_client_config=self._config)
        self._deserializers[id] = deserializer
        return deserializer

    def _schema(self, id: int) -> Any:
        if id == 0 or time.monotonic() < self._unknown_until.get(id, 0):
            return None
        try:
            return self._client.get_schema(id)
        except SchemaRegistryError as error:
            if error.http_status_code != httpx.codes.NOT_FOUND:
                raise
        if len(self._unknown_until) >= _MOST_UNKNOWN:
            self._unknown_until.clear()
        self._unknown_until[id] = time.monotonic() + _SECONDS_UNKNOWN
        return None


def _after_frame(deserialize: Deserializer) -> Deserializer:
    return lambda framed, context: deserialize(framed[FRAME_BYTES:], context)


def _json_value(value: Any) -> Any:
    if isinstance(value, decimal.Decimal):
        return float(value)
    return value.hex() if isinstance(value, bytes) else str(value)


class _Protobuf:
    """Quix wants a message's class, so that is built from the registry's descriptor."""

    def __init__(self, client: Any, id: int, config: SchemaRegistryClientConfig) -> None:
        self._client = client
        self._config = config
        self._pool = descriptor_pool.DescriptorPool()
        self._added: set[str] = set()
        self._add(f"schema-{id}", client.get_schema(id, fmt="serialized"))
        self._file = self._pool.FindFileByName(f"schema-{id}")
        self._by_path: dict[tuple[int, ...], Deserializer] = {}

    def _add(self, name: str, schema: Any) -> None:
        """With no schema it is one of the files that every Protobuf library knows."""
        if name in self._added:
            return
        self._added.add(name)
        if schema is None:
            serialized = descriptor_pool.Default().FindFileByName(name).serialized_pb
        else:
            serialized = base64.b64decode(schema.schema_str)
        file = descriptor_pb2.FileDescriptorProto.FromString(serialized)
        file.name = name
        references = {one.name: one for one in (schema and schema.references) or ()}
        for needed in file.dependency:
            one = references.get(needed)
            self._add(
                needed, one and self._client.get_version(one.subject, one.version, True, "serialized").schema
            )
        self._pool.Add(file)

    def __call__(self, framed: bytes, context: SerializationContext) -> Any:
        frame = SchemaId("PROTOBUF")
        frame.from_bytes(io.BytesIO(framed))
        path = tuple(frame.message_indexes or (0,))  # To the message's type, among those nested in the file.
        if path not in self._by_path:
            kind = list(self._file.message_types_by_name.values())[path[0]]
            for index in path[1:]:
                kind = kind.nested_types[index]
            self._by_path[path] = ProtobufDeserializer(
                message_factory.GetMessageClass(kind),
                to_dict=False,
                schema_registry_client_config=self._config,
            )
        return _plain_message(self._by_path[path](framed, context))


def _plain_message(message: Any) -> Any:
    """Protobuf's own JSON would turn 64-bit integers into text, and so amounts into categories."""
    kind = message.DESCRIPTOR
    if kind.file.name == "google/protobuf/wrappers.proto":
        return message.value
    if kind.file.package == "google.protobuf":
        return json_format.MessageToDict(message)
    present = (field for field in kind.fields if not field.has_presence or message.HasField(field.name))
    return {field.name: _plain_field(field, getattr(message, field.name)) for field in present}


def _plain_field(field: Any, value: Any) -> Any:
    if isinstance(value, Mapping):
        return {str(name): _plain_value(field.message_type.fields[1], own) for name, own in value.items()}
    if field.is_repeated:
        return [_plain_value(field, own) for own in value]
    return _plain_value(field, value)


def _plain_value(field: Any, value: Any) -> Any:
    if field.message_type is not None:
        return _plain_message(value)
    if field.enum_type is not None:
        named = field.enum_type.values_by_number.get(value)
        return named.name if named else str(value)
    return value
