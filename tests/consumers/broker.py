"""librdkafka's mock cluster on loopback, unless OCMO_TEST_BROKER is "apache" or an address."""

import atexit
import contextlib
import functools
import json
import os
import subprocess
import sys
import uuid

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaException, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic

from scripts import kafka

REAL_BROKER = os.environ.get("OCMO_TEST_BROKER")
QUIET = {"enable.metrics.push": False, "log_level": 3}
# By default Apache Kafka allows no session under 6 s.
QUICK_FAILOVER = {
    "session.timeout.ms": 3000 if REAL_BROKER in (None, "apache") else 6000,
    "heartbeat.interval.ms": 300,
}
PARTITIONS = 4
SUFFIXES = ("", "-labels", "-decisions", "-dead-letters", "-control")
_MOCK = f"""
import select, sys
from confluent_kafka import Producer
owner = Producer({{"test.mock.num.brokers": 1, **{QUIET}}})
(broker,) = owner.list_topics(timeout=30).brokers.values()
print(f"{{broker.host}}:{{broker.port}}", flush=True)
while not select.select([sys.stdin], [], [], 0.1)[0]:
    owner.poll(0)
"""


@functools.cache
def apache_kafka():
    """One for the whole process."""
    stack = contextlib.ExitStack()
    atexit.register(stack.close)
    return stack.enter_context(kafka.running())


@contextlib.contextmanager
def running_broker():
    """Gives its address. The mock ends when its standard input closes, so it cannot outlive the test."""
    if REAL_BROKER == "apache":
        yield apache_kafka().address
        return
    if REAL_BROKER:
        yield REAL_BROKER
        return
    with subprocess.Popen(
        [sys.executable, "-c", _MOCK], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as mock:
        yield mock.stdout.readline().decode().strip()


class Topic:
    """A new input topic, with a reader of the decisions made on it."""

    def __init__(self, broker, suffixes=SUFFIXES, partitions=PARTITIONS, replicas=1):
        self.broker, self.name = broker, f"events-{uuid.uuid4().hex[:8]}"
        self.labels = f"{self.name}-labels"
        self._n_partitions = partitions
        self._inputs = [self.name]
        self.group = f"group-{self.name}"
        self._settings = {"bootstrap.servers": broker, **QUIET}
        self._producer = Producer(
            {**self._settings, "enable.idempotence": True, "sticky.partitioning.linger.ms": 0}
        )
        self._readers, self._read = {}, {}
        is_mock = self._producer.list_topics(timeout=30).cluster_id.startswith("mockCluster")
        for name in (self.name + suffix for suffix in suffixes):
            if not is_mock:
                admin = AdminClient(self._settings)
                admin.create_topics([NewTopic(name, partitions, replicas)])[name].result()
            self._producer.list_topics(name, timeout=30)
        self._offsets = Consumer({**self._settings, "group.id": self.group, "enable.auto.commit": False})

    def send(self, messages):
        self.send_raw((message["key"], json.dumps(message)) for message in messages)

    def send_apart(self, messages):
        """Labels go to their own topic, with no key."""
        self.send_raw([(None, json.dumps(message)) for message in messages if "x" not in message], "-labels")
        self.send(message for message in messages if "x" in message)

    def send_raw(self, records, suffix="", **options):
        if suffix == "-labels":
            self._inputs = [self.name, self.labels]
        for count, (key, value) in enumerate(records, 1):
            self._producer.produce(self.name + suffix, value, key, **options)
            if count % 50_000 == 0:
                self._producer.flush()
        assert self._producer.flush(60) == 0

    def _partitions(self, name, *offset):
        return [TopicPartition(name, number, *offset) for number in range(self._n_partitions)]

    def committed(self):
        return self._offsets.committed([at for name in self._inputs for at in self._partitions(name)], 60)

    def is_committed(self):
        """Whether the group has committed all that was sent."""
        try:
            self._offsets.list_topics(self.name, 5)  # Or it would go on asking a leader that has died.
            ends = [(at.offset, self._offsets.get_watermark_offsets(at, 5)) for at in self.committed()]
        except KafkaException:  # A broker that has just started, or ended.
            return False
        return all(max(offset, low) == high for offset, (low, high) in ends)

    def rewind(self, offsets=None):
        member = Consumer(
            {**self._settings, **QUICK_FAILOVER, "group.id": self.group, "enable.auto.commit": False}
        )
        member.subscribe([self.name])  # The mock takes commits from members only.
        while not member.assignment():
            member.poll(0.1)
        member.commit(offsets=offsets or self._partitions(self.name, 0), asynchronous=False)
        member.close()

    def output(self, suffix="decisions"):
        """All that has come out so far."""
        return [record.value() for record in self.records(suffix)]

    def records(self, suffix="decisions"):
        if suffix not in self._readers:
            reading = {"group.id": "reader", "enable.auto.commit": False, "fetch.wait.max.ms": 20}
            self._readers[suffix], self._read[suffix] = Consumer({**self._settings, **reading}), []
            self._readers[suffix].assign(self._partitions(f"{self.name}-{suffix}", OFFSET_BEGINNING))
        records = self._readers[suffix].consume(100_000, 0.02)
        self._read[suffix] += [record for record in records if not record.error()]
        return self._read[suffix]

    def close(self):
        for client in self._offsets, *self._readers.values():
            client.close()
        del self._producer
