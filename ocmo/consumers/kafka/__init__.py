"""The consumer on Kafka."""

from __future__ import annotations

import contextlib
import logging
import os
import threading
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from ocmo.common.checks import POSITIVE, integer
from ocmo.common.text import suggestion
from ocmo.consumers import _messages
from ocmo.consumers._stopping import on_termination
from ocmo.consumers.joiner import LabelJoiner
from ocmo.consumers.kafka import _records
from ocmo.consumers.kafka._client import LogReader, topics_at, with_environment
from ocmo.consumers.per_key import PerKey
from ocmo.consumers.service import Service
from ocmo.consumers.starts import require_restorable

if TYPE_CHECKING:
    from confluent_kafka import Message
    from quixstreams import Application

logger = logging.getLogger("ocmo.consumers")

_ATTEMPTS = 8  # In a row, without getting as far as a commit.
_WATCH_SECONDS = 0.1  # How soon a request to stop is passed on to Quix.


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
    exactly_once: bool = False,
    shared: bool = False,
    control: bool = False,
    explain: int = 0,
    time_format: str | None = None,
    time_unit: str | None = None,
    metrics_port: int | None = None,
    metrics_host: str = "127.0.0.1",
    **quix: Any,
) -> dict[str, int]:
    """As `consume`, on Quix Streams, until SIGTERM or Ctrl-C. Needs the `kafka` extra.

    A record's key picks its model. Instances in one `group` share the partitions, and take over each
    other's models. Returns this run's counts of events, alerts, labels, rejected and replayed messages.

    Parameters
    ----------
    joiner, checkpoint_every, start, positive, max_live, allow_pickle, explain, metrics_port, metrics_host
        As for `consume`.
    broker, topic
        The bootstrap servers, and the topic that holds both the events and the labels.
    output, dead_letters
        Topics. By default `topic` with "-decisions" and "-dead-letters" added. They are made like `topic`.
    group, state_dir
        The consumer group, and a folder of this instance's own. The folder is a cache of a changelog
        topic, so losing it loses nothing.
    config
        librdkafka settings for every client, such as "security.protocol". The environment can give
        more: OCMO_KAFKA_SASL_PASSWORD is "sasl.password".
    stop
        Setting this event ends the run too.
    exactly_once
        Commit decisions, models and offsets in one transaction. Readers see decisions at each commit.
    shared
        Keep one model for each partition, and give it each event's key as the feature "@key".
    control
        Obey the control messages in `topic` with "-control" added.
    quix
        Further arguments for `quixstreams.Application`.
    """
    service = Service(
        joiner, start, positive, shared, explain, control, time_format=time_format, time_unit=time_unit
    )
    max_live = integer(1).check("consume_kafka: max_live", max_live)
    quix["commit_interval"] = POSITIVE.check("consume_kafka: checkpoint_every", checkpoint_every)
    outputs = output or f"{topic}-decisions", dead_letters or f"{topic}-dead-letters"
    if topic in outputs:
        raise ValueError(f"the consumer would read its own output: {topic!r} is both its input and an output")
    require_restorable(joiner, allow_pickle)
    if exactly_once:
        quix["processing_guarantee"] = "exactly-once"
    stopping = stop or threading.Event()
    settings = with_environment(config)
    with on_termination(stopping.set), contextlib.ExitStack() as resources:
        found = topics_at(broker, settings)
        needed = [topic]
        if control:
            needed.append(f"{topic}-control")
        if not quix.get("auto_create_topics", True):
            needed += [*outputs, _changelog(group, topic)]
        if absent := next((name for name in needed if name not in found), None):
            raise ValueError(f"Kafka at {broker} has no topic {absent!r}.{suggestion(absent, found)}")
        from ocmo.consumers.kafka._quix_app import application, recover_everything
        from ocmo.consumers.kafka._quix_sink import JoinerSink

        reader = None
        if control:
            name = f"{topic}-control"
            client = {**settings, "bootstrap.servers": broker}
            reader = resources.enter_context(
                contextlib.closing(LogReader(client, group, name, found[name].partitions))
            )
        resources.enter_context(service.serving_metrics(metrics_host, metrics_port))
        service.start_up(shared_by="partition")
        origin = _origin(service)
        failures = 0
        while not stopping.is_set():
            sink = JoinerSink(service, origin, max_live, allow_pickle, lambda: _obey(reader, service))
            options = {**quix, "state_dir": state_dir, "on_message_processed": sink.take_backlog}
            try:
                app = application(broker, group, settings, **options)
                sink.attach(app, (topic, *outputs))
                recover_everything(app, _changelog(group, topic))
                _run_until(app, stopping)
            except Exception as error:
                failures = 1 if sink.has_flushed else failures + 1
                _raise_unless_passing(error, topic, failures)
                logger.warning("the work since the last commit is redone, after: %s", error)
                stopping.wait(failures - 1)
    service.log(final=True)
    return service.totals


def _changelog(group: str, topic: str) -> str:
    return f"changelog__{group}--{topic}--default"


def _origin(service: Service) -> PerKey:
    """What a key without a state of its own starts as."""
    origin = PerKey(service.template)
    origin.reading = service.starts.reading
    for key in service.starts.keys:
        origin[key] = service.starts.new_joiner(key)
    return origin


def _seconds_of(record: Message) -> float:
    _, milliseconds = record.timestamp()
    return milliseconds / 1000


def _obey(reader: LogReader | None, service: Service) -> None:
    records = [] if reader is None else reader.records()
    for record in sorted(records, key=_seconds_of):
        try:
            service.controls.apply(_messages.fields_of(record.value()), _seconds_of(record))
        except ValueError as error:
            logger.error("the control message at offset %d is ignored: %s", record.offset(), error)


def _raise_unless_passing(error: Exception, topic: str, failures: int) -> None:
    """A rebalance or a broker's restart passes. All else is an error, and in plain words if it is Kafka's."""
    from confluent_kafka import KafkaException
    from quixstreams.exceptions import QuixException
    from quixstreams.models.topics.exceptions import TopicConfigurationMismatch
    from quixstreams.state.exceptions import StateRecoveryOffsetOutOfRange

    from ocmo.consumers.kafka._quix_sink import PartitionLost

    causes: list[BaseException] = [error]
    while cause := causes[-1].__cause__ or causes[-1].__context__:
        causes.append(cause)
    if any(isinstance(cause, StateRecoveryOffsetOutOfRange) for cause in causes):
        raise ValueError(
            f"messages of {topic!r} expired before they were read. The models are safe: to go on from "
            "the oldest message that is left, delete the group's offsets (kafka-consumer-groups --delete)"
        ) from None
    if isinstance(error, TopicConfigurationMismatch):
        raise ValueError(
            f"the partitions of {topic!r} have changed, so keys have moved away from their models: save "
            "the result of load_kafka, and start a new group from that"
        ) from None
    if not isinstance(error, KafkaException | QuixException | PartitionLost):
        raise error
    if failures >= _ATTEMPTS:
        raise ConnectionError(f"Kafka failed {failures} times in a row, lastly with: {causes[-1]}") from error


def _run_until(app: Application, stopping: threading.Event) -> None:
    ended = threading.Event()

    def watch() -> None:
        # Again and again, since Quix forgets a request that comes while it starts.
        while not ended.wait(_WATCH_SECONDS):
            if stopping.is_set():
                app.stop()

    threading.Thread(target=watch, daemon=True).start()
    try:
        app.run()
    finally:
        ended.set()


def load_kafka(
    broker: str,
    topic: str,
    *,
    group: str = "ocmo",
    allow_pickle: bool = False,
    config: Mapping[str, Any] | None = None,
) -> PerKey:
    """The `LabelJoiner` of each key, as `consume_kafka` last wrote it. The consumers may be running.

    New keys of the result start as the consumer's did. It reads as a member of no group, under the name of
    `group`, or of "group.id" in `config`.
    """
    settings = {**with_environment(config), "bootstrap.servers": broker}
    name = _changelog(group, topic)
    found = topics_at(broker, settings).get(name)
    stores: dict[int, dict[bytes, bytes]] = {
        number: {} for number in sorted(found.partitions if found else ())
    }
    with contextlib.closing(LogReader(settings, group, name, stores)) as reader:
        for record in reader.records() if stores else ():
            if record.value() is None:
                stores[record.partition()].pop(record.key(), None)
            else:
                stores[record.partition()][record.key()] = record.value()
    starts = (_records.load_start(store.get, allow_pickle) for store in stores.values())
    models = next((start for start in starts if start is not None), None)
    events: dict[str, int] = {}
    for store in stores.values():
        for key in sorted(key for key in map(_records.key_of, store) if key is not None):
            stored = _records.Stored.load(store.get, key, allow_pickle)
            assert stored is not None
            models = PerKey(stored.joiner.clone()) if models is None else models
            # A key that is on two partitions is taken from the one that had its events.
            if (count := stored.joiner._health.counts["events"]) >= events.get(key, 0):
                models[key] = stored.joiner
                events[key] = count
    if models is None:
        raise ValueError(f"the group {group!r} has saved no models for the topic {topic!r}")
    return models
