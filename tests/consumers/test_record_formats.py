"""Records as other producers write them: with schemas, with other keys, and with headers."""

import datetime
import decimal
import json
import logging
import struct

import pytest
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import SerializationContext
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format, timestamp_pb2

import ocmo
from ocmo.consumers import LabelJoiner, PerKey, load_kafka
from ocmo.consumers.kafka._client import Interrupted, with_environment
from ocmo.consumers.kafka._reading import Reading, Record
from ocmo.consumers.kafka._registry import Registry
from tests.consumers.registry import running_registry
from tests.consumers.test_kafka import consuming, topic
from tests.consumers.traffic import wait_until

__all__ = ["topic"]

WHEN = datetime.datetime(2024, 5, 1, 12, tzinfo=datetime.UTC)
CARD = {"type": "record", "name": "Card", "fields": [{"name": "kind", "type": "string"}]}
AVRO_FIELDS = {
    "order": "long",
    "when": {"type": "long", "logicalType": "timestamp-millis"},
    "p": {"type": "bytes", "logicalType": "decimal", "precision": 4, "scale": 2},
    "cents": "long",
    "card": CARD,
    "fraud": ["null", "boolean"],
}
CARD_FILE = """
name: "card.proto" syntax: "proto3"
enum_type { name: "Kind" value { name: "debit" number: 0 } value { name: "credit" number: 1 } }
message_type { name: "Card" field { name: "kind" number: 1 type: TYPE_ENUM type_name: ".Kind" } }
"""
PAYMENT_FILE = """
name: "payment.proto" syntax: "proto3" dependency: "card.proto" dependency: "google/protobuf/timestamp.proto"
message_type { name: "Unused" }
message_type {
  name: "Payment"
  field { name: "order" number: 1 type: TYPE_INT64 }
  field { name: "when" number: 2 type: TYPE_MESSAGE type_name: ".google.protobuf.Timestamp" }
  field { name: "p" number: 3 type: TYPE_DOUBLE }
  field { name: "cents" number: 4 type: TYPE_INT64 }
  field { name: "card" number: 5 type: TYPE_MESSAGE type_name: ".Card" }
  field { name: "fraud" number: 6 type: TYPE_BOOL oneof_index: 0 proto3_optional: true }
  oneof_decl { name: "_fraud" }
}
"""


@pytest.fixture
def registry():
    with running_registry() as settings:
        yield settings


def client_of(registry):
    return SchemaRegistryClient(dict(registry))


def payment(order):
    return {"order": order, "when": WHEN, "p": 0.25, "cents": 950, "card": {"kind": "debit"}}


def in_avro(registry, order):
    fields = [{"name": name, "type": kind} for name, kind in AVRO_FIELDS.items()]
    schema = json.dumps({"type": "record", "name": "Payment", "fields": fields})
    value = payment(order) | {"p": decimal.Decimal("0.25"), "fraud": None}
    return AvroSerializer(client_of(registry), schema)(value, SerializationContext("avro", "value"))


def in_json_schema(registry, order):
    serialize = JSONSerializer(json.dumps({"title": "Payment", "type": "object"}), client_of(registry))
    return serialize(payment(order) | {"when": WHEN.isoformat()}, SerializationContext("json", "value"))


def in_protobuf(registry, order):
    pool = descriptor_pool.DescriptorPool()
    pool.AddSerializedFile(timestamp_pb2.DESCRIPTOR.serialized_pb)
    for text in CARD_FILE, PAYMENT_FILE:
        pool.Add(text_format.Parse(text, descriptor_pb2.FileDescriptorProto()))
    kind = message_factory.GetMessageClass(pool.FindMessageTypeByName("Payment"))
    value = kind(**payment(order) | {"when": {"seconds": int(WHEN.timestamp())}})
    return ProtobufSerializer(kind, client_of(registry))(value, SerializationContext("protobuf", "value"))


def scored_by_p():
    return LabelJoiner(ocmo.ThresholdClassifier(ocmo.cpe.Precomputed("p")), 100)


def test_avro_json_schema_and_protobuf_give_the_same_event(topic, registry, tmp_path, monkeypatch):
    values = [write(registry, order) for order, write in enumerate([in_avro, in_json_schema, in_protobuf])]
    bad = [b"\0\0\0\0\x63abc", *(value[:9] for value in values)]
    topic.send_raw((None, value) for value in [*values, *bad])
    monkeypatch.setenv("OCMO_KAFKA_SCHEMA_REGISTRY_BASIC_AUTH_USER_INFO", registry["basic.auth.user.info"])
    options = {
        "fields": {"id": "order", "time": "when", "label": "fraud"},
        "schema_registry": registry["url"],
    }
    with consuming(topic, tmp_path, checkpoint_every=0.2, one_model=True, joiner=scored_by_p(), **options):
        wait_until(lambda: topic.is_committed() and len(topic.output("dead-letters")) == len(bad))
    pending = load_kafka(topic.broker, topic.name, group=topic.group)[""]._ledger.pending
    assert sorted(pending) == ["0", "1", "2"]
    for event in pending.values():
        assert event.x == {"p": 0.25, "cents": 950, "card.kind": "debit"}
        assert (event.since, event.positive) == (WHEN.timestamp(), None)
    assert "schema 99: the registry has no such schema" in str(topic.output("dead-letters"))


def test_a_registry_that_fails_makes_no_dead_letter(registry):
    with pytest.raises(Interrupted, match="Unauthorized"):
        Registry({"url": registry["url"]}).as_json(in_avro(registry, 1), "payments")
    with pytest.raises(ValueError, match=r"no setting 'basic\.auth'"):
        Registry({"url": registry["url"], "basic.auth": "a:b"})


def test_a_key_is_the_same_however_it_was_written(registry):
    def key_of(key):
        return Reading(None, Registry(registry)).key_of(Record(None, key, None, 0, "payments", 0, 0))

    avro = AvroSerializer(client_of(registry), '"string"')("café", SerializationContext("payments", "key"))
    assert {key_of(key) for key in ["café".encode(), json.dumps("café").encode(), avro]} == {"café"}
    assert {key_of(key) for key in [b"42", b'"42"', struct.pack(">q", 42), struct.pack(">i", 42)]} == {"42"}
    assert [key_of(struct.pack(">q", n)) for n in (-7, 2**40 + 1)] == ["-7", str(2**40 + 1)]
    assert [key_of(key) for key in [b"shop-123", b'"oops', b"", None]] == ["shop-123", '"oops', None, None]


@pytest.mark.parametrize("one_model", [False, True])
def test_a_decision_keeps_the_partition_key_and_trace_of_its_event(topic, tmp_path, caplog, one_model):
    caplog.set_level(logging.INFO)
    keys = [b'"shop"', struct.pack(">q", 42), b"a", b"b"]
    for number, key in enumerate(keys):
        event = json.dumps({"id": number, "key": ["shop", 42, "a", "b"][number], "x": {"p": 0.5}})
        headers = {"traceparent": f"00-{number}", "authorization": "secret"}
        topic.send_raw([(key, event)], partition=number, headers=headers)
    with consuming(topic, tmp_path / "state", one_model=one_model, joiner=scored_by_p()):
        wait_until(lambda: len(topic.output()) == len(keys) and "ready" in caplog.text)
    for record in topic.records():
        number = json.loads(record.value())["id"]
        assert (record.partition(), record.key()) == (number, keys[number])
        assert record.headers() == [("traceparent", f"00-{number}".encode())]
    assert one_model or (tmp_path / "state" / ".gitignore").read_text() == "*\n"


def test_a_model_that_was_kept_under_a_quoted_key_is_still_found(topic, tmp_path):
    start = PerKey(scored_by_p())
    start['"shop"'].pin(0.9)
    topic.send_raw([('"shop"', json.dumps({"id": 1, "x": {"p": 0.5}}))])
    with consuming(topic, tmp_path, start=start, joiner=scored_by_p()):
        wait_until(topic.output)
    assert json.loads(topic.output()[0])["threshold"] == 0.9


def test_the_variables_of_kubernetes_are_no_settings_and_a_refused_one_is_named(topic, monkeypatch):
    for name in "SERVICE_HOST", "SERVICE_PORT", "SERVICE_PORT_TLS", "PORT", "PORT_9092_TCP_ADDR", "UI_PORT":
        monkeypatch.setenv(f"OCMO_KAFKA_{name}", "1")
    monkeypatch.setenv("OCMO_KAFKA_SASL_KERBEROS_SERVICE_NAME", "kafka")
    assert with_environment(None)[0] == {"enable.metrics.push": False, "sasl.kerberos.service.name": "kafka"}
    monkeypatch.setenv("OCMO_KAFKA_PASSWORD", "secret")
    with pytest.raises(ValueError, match="from OCMO_KAFKA_PASSWORD"):
        load_kafka(topic.broker, topic.name)
