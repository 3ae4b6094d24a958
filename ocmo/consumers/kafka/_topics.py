"""The topics that a consumer reads and writes. It makes those that it writes."""

from __future__ import annotations

import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ocmo.common.text import suggestion
from ocmo.consumers.kafka._client import SILENT, TIMEOUT

# The segment that is being written is never compacted, and recovery must read it. Kafka's default is 1 GiB.
CHANGELOG_CONFIG = {
    "cleanup.policy": "compact",
    "segment.bytes": str(2**23),
    "min.cleanable.dirty.ratio": "0.1",
}
_PAUSE_SECONDS = 0.05


def changelog_of(group: str, topic: str, *, is_merged: bool) -> str:
    """The name for instances that share the partitions is Quix's."""
    return f"changelog__{group}--{topic}--{'merged' if is_merged else 'default'}"


@dataclass
class Topics:
    """`is_merged` says that one instance reads all partitions, so that the changelog has just one."""

    group: str
    events: str
    labels: str | None
    control: str | None
    decisions: str
    dead_letters: str
    is_merged: bool
    n_partitions: int = 0  # Of the events.
    n_mirrored: int = 0  # A decision goes to its event's partition, if the two topics have equally many.

    def __post_init__(self) -> None:
        self.changelog = changelog_of(self.group, self.events, is_merged=self.is_merged)
        if self.labels == self.events:
            raise ValueError(f"{self.events!r} is given for both events and labels: leave out --labels-topic")
        for name in self.events, self.labels:
            if name in (self.decisions, self.dead_letters):
                raise ValueError(
                    f"the consumer would read its own output: {name!r} is both its input and an output"
                )

    def prepare(self, found: Mapping[str, Any], settings: Mapping[str, Any], *, may_create: bool) -> None:
        """`found` are the broker's topics, and `settings` say how to reach it."""
        written = [self.decisions, self.dead_letters, self.changelog]
        for name in filter(None, [self.events, self.labels, self.control, *([] if may_create else written)]):
            if name not in found:
                broker = settings["bootstrap.servers"]
                raise ValueError(f"Kafka at {broker} has no topic {name!r}.{suggestion(name, found)}")
        if changelog_of(self.group, self.events, is_merged=not self.is_merged) in found:
            raise ValueError(
                f"the group {self.group!r} has kept its models {'without' if self.is_merged else 'with'} "
                "--one-model or --labels-topic, so they would be left behind: name a new --group. To take "
                "them along, save the result of load_kafka, and give that as --start"
            )
        partitions = found[self.events].partitions
        self.n_partitions = len(partitions)
        counts = {name: len(topic.partitions) for name, topic in found.items()}
        for name in dict.fromkeys(written):
            if name not in found:
                counts[name] = self._create(name, len(partitions[0].replicas), settings)
        self.n_mirrored = self.n_partitions if counts[self.decisions] == self.n_partitions else 0

    def _create(self, name: str, n_replicas: int, settings: Mapping[str, Any]) -> int:
        """Returns its number of partitions, since another instance may have made it first."""
        from confluent_kafka import KafkaError, KafkaException
        from confluent_kafka.admin import AdminClient, NewTopic

        is_changelog = name == self.changelog
        count = 1 if is_changelog and self.is_merged else self.n_partitions
        topic = NewTopic(name, count, n_replicas, config=CHANGELOG_CONFIG if is_changelog else {})
        admin = AdminClient({**settings, "logger": SILENT})
        cluster = admin.list_topics(timeout=TIMEOUT)
        try:
            if cluster.controller_id in cluster.brokers:
                admin.create_topics([topic], request_timeout=TIMEOUT)[name].result()
            else:  # With no controller to ask, a broker can only make a topic on its first use.
                admin.list_topics(name, timeout=TIMEOUT)
        except KafkaException as error:
            if error.args[0].code() != KafkaError.TOPIC_ALREADY_EXISTS:
                raise ConnectionError(f"cannot make the topic {name!r}: {error.args[0].str()}") from None
        deadline = time.monotonic() + TIMEOUT
        while (made := admin.list_topics(timeout=TIMEOUT).topics.get(name)) is None:
            if time.monotonic() > deadline:
                raise ConnectionError(f"cannot make the topic {name!r}: the broker does not list it")
            time.sleep(_PAUSE_SECONDS)
        return len(made.partitions)
