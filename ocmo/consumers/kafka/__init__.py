"""The consumer on Kafka."""

from __future__ import annotations

import logging
import os
import threading
from collections.abc import Mapping
from typing import Any

from ocmo.common.checks import POSITIVE, integer
from ocmo.common.extras import require
from ocmo.consumers._stopping import on_termination
from ocmo.consumers.handler import Handler, require_restorable
from ocmo.consumers.joiner import LabelJoiner
from ocmo.consumers.kafka import _records
from ocmo.consumers.per_key import PerKey

logger = logging.getLogger("ocmo.consumers")

_TIMEOUT = 30


def consume_kafka(
    joiner: LabelJoiner,
    broker: str,
    topic: str,
    *,
    output: str | None = None,
    dead_letters: str | None = None,
    group: str = "ocmo",
    state_dir: str | os.PathLike[str] = "ocmo-state",
    checkpoint_every: float = 5.0,
    start: PerKey | None = None,
    positive: Any = None,
    max_live: int = 1000,
    allow_pickle: bool = False,
    config: Mapping[str, Any] | None = None,
    stop: threading.Event | None = None,
    **quix: Any,
) -> dict[str, int]:
    """As `consume`, on Quix Streams, until SIGTERM or Ctrl-C. Needs the `kafka` extra.

    A record's key picks its model. Instances in one `group` share the partitions, and take over each
    other's models. Returns this run's counts of events, alerts, labels, rejected and replayed messages.

    Parameters
    ----------
    joiner, checkpoint_every, start, positive, max_live, allow_pickle
        As for `consume`.
    broker, topic
        The bootstrap servers, and the topic that holds both the events and the labels.
    output, dead_letters
        Topics. By default `topic` with "-decisions" and "-dead-letters" added.
    group, state_dir
        The consumer group, and a folder of this instance's own. The folder is a cache of a changelog
        topic, so losing it loses nothing.
    config
        librdkafka settings for every client, such as "security.protocol".
    stop
        Setting this event ends the run too.
    quix
        Further arguments for `quixstreams.Application`.
    """
    handler = Handler(joiner, start, positive)
    max_live = integer(1).check("consume_kafka: max_live", max_live)
    quix["commit_interval"] = POSITIVE.check("consume_kafka: checkpoint_every", checkpoint_every)
    topics = topic, output or f"{topic}-decisions", dead_letters or f"{topic}-dead-letters"
    if topic in topics[1:]:
        raise ValueError(f"the consumer would read its own output: {topic!r} is both its input and an output")
    require_restorable(joiner, allow_pickle)
    stopping = stop or threading.Event()
    with on_termination(stopping.set):
        _check_broker(broker, config)
        from quixstreams.checkpointing.exceptions import CheckpointConsumerCommitError, InvalidStoredOffset

        from ocmo.consumers.kafka._quix_app import application
        from ocmo.consumers.kafka._quix_sink import JoinerSink, PartitionLost

        handler.warm_up()
        while not stopping.is_set():
            sink = JoinerSink(handler, max_live, allow_pickle)
            options = {**quix, "state_dir": state_dir, "on_message_processed": sink.take_backlog}
            app = application(broker, group, dict(config or {}), **options)
            sink.attach(app, topics)
            try:
                _run_until(app, stopping)
            except (CheckpointConsumerCommitError, InvalidStoredOffset, PartitionLost) as error:
                logger.warning("a rebalance undid the work since the last commit, which is redone: %s", error)
    handler.log(final=True)
    return handler.totals


def _run_until(app: Any, stopping: threading.Event) -> None:
    ended = threading.Event()

    def watch() -> None:
        # Again and again, since Quix forgets a request that comes while it starts.
        while not ended.wait(0.1):
            if stopping.is_set():
                app.stop()

    threading.Thread(target=watch, daemon=True).start()
    try:
        app.run()
    finally:
        ended.set()


def _check_broker(broker: str, config: Mapping[str, Any] | None) -> dict[str, Any]:
    """The settings of a client, once the broker has answered."""
    require("quixstreams", extra="kafka", purpose="Kafka")
    from confluent_kafka import KafkaException, Producer

    if not broker:  # Quix would look for a cloud service instead.
        raise ValueError("broker must be an address such as localhost:9092")
    settings = {"bootstrap.servers": broker, "enable.metrics.push": False, **(config or {})}
    try:
        probe = Producer({**settings, "log_level": 0})
    except KafkaException as error:
        raise ValueError(f"the Kafka settings are refused: {error.args[0].str()}") from None
    try:
        probe.list_topics(timeout=float(settings.get("socket.timeout.ms", 1000 * _TIMEOUT / 3)) / 1000)
    except KafkaException as error:
        raise ConnectionError(f"no Kafka broker answers at {broker}: {error.args[0].str()}") from None
    return settings


def load_kafka(
    broker: str,
    topic: str,
    *,
    group: str = "ocmo",
    allow_pickle: bool = False,
    config: Mapping[str, Any] | None = None,
) -> PerKey:
    """The `LabelJoiner` of each key, as `consume_kafka` last wrote it. The consumers may be running."""
    records = _read_changelog(_check_broker(broker, config), f"changelog__{group}--{topic}--default")
    models: PerKey | None = None
    for store in records.values():
        for key in sorted(key for key in map(_records.key_of, store) if key is not None):
            joiner = _records.from_records(store.get, key, allow_pickle)
            models = PerKey(joiner.clone()) if models is None else models
            models[key] = joiner
    if models is None:
        raise ValueError(f"the group {group!r} has saved no models for the topic {topic!r}")
    return models


def _read_changelog(settings: dict[str, Any], name: str) -> dict[int, dict[bytes, bytes]]:
    """The latest records of each partition."""
    from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, TopicPartition

    reading = {"group.id": "ocmo-load", "enable.auto.commit": False, "enable.partition.eof": True}
    consumer = Consumer({**settings, **reading})
    try:
        found = consumer.list_topics(timeout=_TIMEOUT).topics.get(name)
        records: dict[int, dict[bytes, bytes]] = {
            number: {} for number in sorted(found.partitions if found else ())
        }
        consumer.assign([TopicPartition(name, number, OFFSET_BEGINNING) for number in records])
        unread = set(records)
        while unread:
            message: Any = consumer.poll(_TIMEOUT)
            if message is None or (message.error() and message.error().code() != KafkaError._PARTITION_EOF):
                raise ConnectionError(
                    f"cannot read {name}: {message.error().str() if message else 'timed out'}"
                )
            if message.error():
                unread.discard(message.partition())
            elif message.value() is None:
                records[message.partition()].pop(message.key(), None)
            else:
                records[message.partition()][message.key()] = message.value()
        return records
    finally:
        consumer.close()
