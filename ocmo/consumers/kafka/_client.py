"""What ocmo asks of a broker by itself, beside the Quix application."""

from __future__ import annotations

import logging
import os
import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from ocmo.common.extras import require

logger = logging.getLogger("ocmo.consumers")

TIMEOUT = 30  # In seconds, for any request to a broker.
PRODUCING: dict[str, Any] = {"enable.idempotence": True, "partitioner": "murmur2_random"}  # As Quix's does.
CLIENT_LOG = logging.getLogger("ocmo.consumers.librdkafka")
SILENT = logging.Logger("librdkafka")
SILENT.addHandler(logging.NullHandler())

_PROBE_MILLISECONDS = 10_000  # Shorter, so that a wrong address is reported soon.
_LONGEST_TRANSACTION = 900  # In seconds: the most that a broker allows by default.
_PREFIX = "OCMO_KAFKA_"
_REGISTRY_PREFIX = "schema.registry."
# Kubernetes sets these for each Service, and the name of one may start with ocmo-kafka.
_OF_KUBERNETES = re.compile(r".*_(SERVICE_HOST|SERVICE_PORT\w*|PORT|PORT_\d+_\w+)")
# The consumer cannot work with other values of these.
_OURS = ("group.id", "enable.auto.commit", "enable.auto.offset.store", "bootstrap.servers", "isolation.level")
_RESETS = {"smallest": "earliest", "beginning": "earliest", "largest": "latest", "end": "latest"}


class Interrupted(Exception):
    """Something that may pass, such as a rebalance. The work since the last commit is redone."""


def causes_of(error: BaseException) -> list[BaseException]:
    causes = [error]
    while not causes[-1].__suppress_context__ or causes[-1].__cause__:
        if (cause := causes[-1].__cause__ or causes[-1].__context__) is None:
            break
        causes.append(cause)
    return causes


def _variables() -> dict[str, str]:
    """The name in the environment of each setting that is there."""
    names = (name for name in os.environ if name.startswith(_PREFIX) and not _OF_KUBERNETES.fullmatch(name))
    return {name.removeprefix(_PREFIX).lower().replace("_", "."): name for name in names}


def with_environment(config: Mapping[str, Any] | None) -> tuple[dict[str, Any], dict[str, Any]]:
    """The settings for Kafka, and those for the Schema Registry.

    OCMO_KAFKA_SASL_PASSWORD stands for "sasl.password", so that no secret need be on a command line.
    """
    given = {setting: os.environ[name] for setting, name in _variables().items()}
    settings = {"enable.metrics.push": False, **given, **(config or {})}
    of_registry = [name for name in settings if name.startswith(_REGISTRY_PREFIX)]
    return settings, {name.removeprefix(_REGISTRY_PREFIX): settings.pop(name) for name in of_registry}


def without_ours(settings: Mapping[str, Any]) -> dict[str, Any]:
    for name in settings.keys() & _OURS:
        logger.warning("the Kafka setting %s is ignored: the consumer sets it itself", name)
    return {name: value for name, value in settings.items() if name not in _OURS}


def offset_reset(settings: Mapping[str, Any]) -> str:
    reset = str(settings.get("auto.offset.reset", "earliest")).lower()
    return _RESETS.get(reset, reset)


def transaction_timeout(commit_interval: float) -> int:
    return int(1000 * min(commit_interval + TIMEOUT, _LONGEST_TRANSACTION))


def produce(
    producer: Any,
    topic: str,
    value: bytes | None,
    key: bytes | None,
    partition: int,
    on_delivery: Any = None,
    headers: Any = None,
) -> None:
    """As the producer's own, but it waits while the producer's queue is full."""
    while True:
        try:
            return producer.produce(topic, value, key, partition, on_delivery, headers=headers)
        except BufferError:
            producer.poll(1)


def topics_at(broker: str, config: Mapping[str, Any]) -> Mapping[str, Any]:
    """The broker's topics by name, or an error that says why it cannot be reached."""
    require("quixstreams", extra="kafka", purpose="Kafka")
    from confluent_kafka import KafkaError, KafkaException, Producer

    if not broker:  # Quix would look for a cloud service instead.
        raise ValueError("broker must be an address such as localhost:9092")
    errors: list[Any] = []
    settings = {"bootstrap.servers": broker, **config, "error_cb": errors.append, "logger": SILENT}
    try:
        probe = Producer(settings)
    except KafkaException as error:
        reason = error.args[0].str()
        named = [f", from {name}" for setting, name in _variables().items() if f'"{setting}"' in reason]
        raise ValueError(f"the Kafka settings are refused: {reason}{''.join(named)}") from None
    timeout = float(config.get("socket.timeout.ms", _PROBE_MILLISECONDS)) / 1000
    try:
        return probe.list_topics(timeout=timeout).topics
    except KafkaException as error:
        probe.poll(0)
        causes = [one for one in errors if one.code() != KafkaError._ALL_BROKERS_DOWN] or [error.args[0]]
        cause = max(causes, key=lambda one: one.code() != KafkaError._TRANSPORT)
        raise ConnectionError(f"cannot connect to Kafka at {broker}: {cause.str()}") from None


class LogReader:
    """Reads all partitions of a topic from their start, outside any group's sharing."""

    def __init__(
        self, settings: Mapping[str, Any], group: str, name: str, partitions: Collection[int]
    ) -> None:
        from confluent_kafka import OFFSET_BEGINNING, Consumer, TopicPartition

        own = {"enable.auto.commit": False, "enable.partition.eof": True, "auto.offset.reset": "earliest"}
        self._consumer = Consumer({"group.id": group, **settings, **own, "logger": SILENT})
        self._consumer.assign([TopicPartition(name, number, OFFSET_BEGINNING) for number in partitions])
        self._name = name
        self._unread = set(partitions)

    def records(self) -> Iterator[Any]:
        """At first it waits for all that are there; later it gives those that have come."""
        from confluent_kafka import KafkaError

        while (record := self._consumer.poll(TIMEOUT if self._unread else 0)) is not None or self._unread:
            if record is not None and not record.error():
                yield record
            elif record is not None and record.error().code() == KafkaError._PARTITION_EOF:
                was_last = self._unread == {record.partition()}
                self._unread.discard(record.partition())
                if was_last:
                    return
            elif self._unread:
                raise ConnectionError(
                    f"cannot read {self._name}: {'timed out' if record is None else record.error().str()}"
                )

    def close(self) -> None:
        self._consumer.close()
