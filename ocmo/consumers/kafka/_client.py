"""What ocmo asks of a broker by itself, beside the Quix application."""

from __future__ import annotations

import logging
import os
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from ocmo.common.extras import require

TIMEOUT = 30  # In seconds, for any request to a broker.
_PROBE_MILLISECONDS = 10_000  # Shorter, so that a wrong address is reported soon.
_PREFIX = "OCMO_KAFKA_"
_SILENT = logging.Logger("librdkafka")
_SILENT.addHandler(logging.NullHandler())


def with_environment(config: Mapping[str, Any] | None) -> dict[str, Any]:
    """OCMO_KAFKA_SASL_PASSWORD stands for "sasl.password", so that no secret need be on a command line."""
    named = {name: value for name, value in os.environ.items() if name.startswith(_PREFIX)}
    given = {name.removeprefix(_PREFIX).lower().replace("_", "."): value for name, value in named.items()}
    return {"enable.metrics.push": False, **given, **(config or {})}


def topics_at(broker: str, config: Mapping[str, Any]) -> Mapping[str, Any]:
    """The broker's topics by name, or an error that says why it cannot be reached."""
    require("quixstreams", extra="kafka", purpose="Kafka")
    from confluent_kafka import KafkaError, KafkaException, Producer

    if not broker:  # Quix would look for a cloud service instead.
        raise ValueError("broker must be an address such as localhost:9092")
    errors: list[Any] = []
    settings = {"bootstrap.servers": broker, **config, "error_cb": errors.append, "logger": _SILENT}
    try:
        probe = Producer(settings)
    except KafkaException as error:
        raise ValueError(f"the Kafka settings are refused: {error.args[0].str()}") from None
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
        self._consumer = Consumer({"group.id": group, **settings, **own, "logger": _SILENT})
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
