"""All partitions of the events and the labels, each as a source of one merge."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable
from typing import Any

from confluent_kafka import Consumer, KafkaError, KafkaException, TopicPartition

from ocmo.consumers._merging import Merge, Source
from ocmo.consumers._messages import Message
from ocmo.consumers.kafka._client import TIMEOUT, offset_reset
from ocmo.consumers.kafka._job import Job
from ocmo.consumers.kafka._reading import Record

logger = logging.getLogger("ocmo.consumers")

_BATCH = 2000
# Read ahead, over all partitions. One that has more than its share is paused until half of it has gone.
_MOST_WAITING = 60_000
_SECONDS_BETWEEN_LOOKS = 30  # For partitions that were added.
_DEFAULTS = {"fetch.wait.max.ms": 50, "fetch.queue.backoff.ms": 20}

Partition = tuple[str, int]
# A record with its message, or with the reason for its dead letter.
Arrival = tuple[Message | ValueError, Record]


class Inputs:
    """`positions` has the next offset of each partition. It gains those that it lacks."""

    def __init__(self, job: Job, merge: Merge[Arrival], positions: dict[Partition, int]) -> None:
        self._job = job
        self._merge = merge
        self._positions = positions
        settings = job.settings_for("consumer")
        reset = job.quix.get("auto_offset_reset") or offset_reset(settings)
        own = {"group.id": job.group, "enable.auto.commit": False, "enable.partition.eof": True}
        self._consumer = Consumer(_DEFAULTS | settings | own | {"auto.offset.reset": "error"})
        self._sources: dict[Partition, Source[Arrival]] = {}
        self._paused: set[Partition] = set()
        self._look_for_partitions(from_end=reset == "latest" and not positions)

    def _look_for_partitions(self, *, from_end: bool) -> None:
        topics = self._job.topics
        found = self._consumer.list_topics(timeout=TIMEOUT).topics
        names = [name for name in (topics.events, topics.labels) if name in found]
        present = [(name, number) for name in names for number in sorted(found[name].partitions)]
        self._next_look = time.monotonic() + _SECONDS_BETWEEN_LOOKS
        if not (new := [TopicPartition(*one) for one in present if one not in self._sources]):
            return
        starts = []
        for committed in self._consumer.committed(new, TIMEOUT):
            partition = committed.topic, committed.partition
            self._positions[partition] = self._start_of(partition, committed.offset, from_end)
            self._sources[partition] = self._merge.new_source(has_events=committed.topic == topics.events)
            starts.append(TopicPartition(*partition, self._positions[partition]))
        self._consumer.incremental_assign(starts)

    def _start_of(self, partition: Partition, committed: int, from_end: bool) -> int:
        """The group's own offset serves for a partition that the state has not seen."""
        topic, number = partition
        first, end = self._consumer.get_watermark_offsets(TopicPartition(*partition), TIMEOUT)
        start = self._positions.get(partition, committed if committed >= 0 else end if from_end else first)
        if start > end:
            raise ValueError(
                f"the models have seen offset {start - 1:,} of partition {number}, which {topic!r} does not "
                "reach: it has been made anew. Save the result of load_kafka, and start a new group from that"
            )
        if start < first:
            lost = f"{first - start:,}"
            logger.error(
                "%s messages of %r, partition %d, expired before they were read", lost, topic, number
            )
        return max(start, first)

    def read(self, timeout: float, parse: Callable[[Record], Message]) -> None:
        """Add a batch to the sources. It waits this long for the first record."""
        if time.monotonic() >= self._next_look:
            self._look_for_partitions(from_end=False)
        self._balance()
        for count in range(_BATCH):
            if (polled := self._consumer.poll(0 if count else timeout)) is None:
                return
            if error := polled.error():
                self._note_end(polled, error)
                continue
            record = Record.of(polled)
            source = self._sources[record.topic, record.partition]
            source.is_idle = False
            try:
                message = parse(record)
            except ValueError as refusal:
                source.add((refusal, record), None)
            else:
                source.add((message, record), message.at)

    def _note_end(self, polled: Any, error: KafkaError) -> None:
        if error.code() != KafkaError._PARTITION_EOF:
            raise KafkaException(error)
        partition = polled.topic(), polled.partition()
        source = self._sources[partition]
        source.is_idle = True
        if not source.waiting:  # The marks of a producer's transactions take offsets too.
            self._positions[partition] = max(self._positions[partition], polled.offset())

    def _balance(self) -> None:
        share = _MOST_WAITING // len(self._sources) + 1
        for partition, source in self._sources.items():
            if partition not in self._paused and len(source.waiting) > share:
                self._paused.add(partition)
                self._consumer.pause([TopicPartition(*partition)])
                source.is_idle = False  # It would not tell of what comes now.
            elif partition in self._paused and len(source.waiting) <= share // 2:
                self._paused.remove(partition)
                self._consumer.resume([TopicPartition(*partition)])

    def awaited(self) -> list[Partition]:
        return [partition for partition, source in self._sources.items() if source.is_awaited]

    def lag(self) -> int:
        def end_of(partition: Partition) -> int:
            return self._consumer.get_watermark_offsets(TopicPartition(*partition), cached=True)[1]

        return sum(max(end_of(partition) - self._positions[partition], 0) for partition in self._sources)

    def close(self) -> None:
        self._consumer.close()
