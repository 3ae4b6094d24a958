"""The consumer on Kafka."""

from __future__ import annotations

import contextlib
import logging
import os
import threading
import time
from collections.abc import Mapping
from typing import Any

from ocmo.common.checks import POSITIVE, integer
from ocmo.consumers._stopping import on_termination
from ocmo.consumers.fields import Fields
from ocmo.consumers.joiner import LabelJoiner
from ocmo.consumers.kafka._client import (
    Interrupted,
    LogReader,
    causes_of,
    topics_at,
    with_environment,
    without_ours,
)
from ocmo.consumers.kafka._job import Job
from ocmo.consumers.kafka._loading import load_kafka
from ocmo.consumers.kafka._reading import Reading
from ocmo.consumers.kafka._topics import Topics
from ocmo.consumers.per_key import PerKey
from ocmo.consumers.service import Service
from ocmo.consumers.starts import require_restorable

__all__ = ["consume_kafka", "load_kafka"]

logger = logging.getLogger("ocmo.consumers")

_ATTEMPTS = 8  # In a row, without getting as far as a commit.
_HEALTHY_SECONDS = 600  # An attempt that lasts so long counts as a commit does, since a standby makes none.
# What else Quix takes has no meaning where one instance merges all partitions.
_QUIX_WHEN_MERGED = {
    *("auto_create_topics", "auto_offset_reset", "consumer_extra_config", "producer_extra_config"),
    *("commit_interval", "processing_guarantee", "state_dir"),
}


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
    one_model: bool = False,
    labels_topic: str | None = None,
    fields: Mapping[str, str] | None = None,
    schema_registry: str | None = None,
    **quix: Any,
) -> dict[str, int]:
    """As `consume`, on Kafka, until SIGTERM or Ctrl-C. Needs the `kafka` extra.

    A record's key picks its model. Instances in one `group` share the partitions, and take over each
    other's models. With `one_model` or `labels_topic`, one instance reads all partitions in order of time,
    and the others stand by. Returns this run's counts of events, alerts, labels, rejected and replayed
    messages.

    Parameters
    ----------
    joiner, checkpoint_every, start, positive, max_live, allow_pickle, explain, one_model, fields
        As for `consume`.
    time_format, time_unit
        How times are written, as in `progressive`.
    metrics_port, metrics_host
        Where to serve Prometheus metrics. Needs the `metrics` extra.
    broker, topic
        The bootstrap servers, and the topic of the events. It may hold labels too.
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
    labels_topic
        A topic of labels, partitioned in any way. With `one_model` they need no key.
    schema_registry
        The address of a Schema Registry, for records in Avro, JSON Schema or Protobuf. Its other settings
        go in `config`, as in "schema.registry.basic.auth.user.info".
    quix
        Further arguments for `quixstreams.Application`.
    """
    service = Service(joiner, start, positive, shared, explain, control, one_model, time_format, time_unit)
    max_live = integer(1).check("consume_kafka: max_live", max_live)
    quix["commit_interval"] = POSITIVE.check("consume_kafka: checkpoint_every", checkpoint_every)
    quix["state_dir"] = state_dir
    if exactly_once:
        quix["processing_guarantee"] = "exactly-once"
    topics = Topics(
        group,
        topic,
        labels_topic,
        f"{topic}-control" if control else None,
        output or f"{topic}-decisions",
        dead_letters or f"{topic}-dead-letters",
        is_merged=bool(one_model or labels_topic),
    )
    if topics.is_merged and (strays := quix.keys() - _QUIX_WHEN_MERGED):
        raise TypeError(
            f"{min(strays)}= is for Quix's application, which one_model and labels_topic do not use"
        )
    flat = Fields(service, fields, has_label_source=bool(labels_topic))
    require_restorable(joiner, allow_pickle)
    stopping = stop or threading.Event()
    settings, of_registry = with_environment(config)
    settings = without_ours(settings)
    with on_termination(stopping.set), contextlib.ExitStack() as resources:
        found = topics_at(broker, settings)
        reading = Reading(flat, _registry_at(schema_registry, of_registry))
        client = {**settings, "bootstrap.servers": broker}
        topics.prepare(found, client, may_create=quix.get("auto_create_topics", True))
        controls = None
        if topics.control:
            controls = LogReader(client, group, topics.control, found[topics.control].partitions)
            resources.callback(controls.close)
        resources.enter_context(service.serving_metrics(metrics_host, metrics_port))
        service.start_up(shared_by="" if topics.is_merged else "partition")
        _run(
            Job(
                service,
                reading,
                topics,
                broker,
                group,
                settings,
                quix,
                max_live,
                allow_pickle,
                stopping,
                controls,
            )
        )
    service.log(final=True)
    return service.totals


def _registry_at(url: str | None, settings: dict[str, Any]) -> Any:
    if url is None and not settings:
        return None
    from ocmo.consumers.kafka._registry import Registry

    return Registry(settings if url is None else settings | {"url": url})


def _run(job: Job) -> None:
    """A rebalance or a broker's restart passes, so the job is tried again from its last commit."""
    from confluent_kafka import KafkaException

    if job.topics.is_merged:
        from ocmo.consumers.kafka.merged import run
    else:
        from ocmo.consumers.kafka.by_partition import run
    failures = 0
    while not job.stopping.is_set():
        n_commits = job.n_commits
        began = time.monotonic()
        try:
            run(job)
        except (KafkaException, Interrupted) as error:
            was_healthy = job.n_commits > n_commits or time.monotonic() - began > _HEALTHY_SECONDS
            failures = 1 if was_healthy else failures + 1
            if failures >= _ATTEMPTS:
                last = causes_of(error)[-1]
                raise ConnectionError(
                    f"Kafka failed {failures} times in a row, lastly with: {last}"
                ) from error
            # Cleaning up after an interruption may fail too, which says less.
            cause = next((one for one in causes_of(error) if isinstance(one, Interrupted)), error)
            logger.warning("the work since the last commit is redone, after: %s", cause)
            job.stopping.wait(failures - 1)
