"""The work of the instance that leads: merge, answer and commit."""

from __future__ import annotations

import json
import math
import time
from collections import defaultdict
from collections.abc import Callable

from confluent_kafka import KafkaError, KafkaException, Producer, TopicPartition

from ocmo.common.collecting import without_collections
from ocmo.consumers._merging import QUIET_SECONDS, Merge
from ocmo.consumers._messages import Message
from ocmo.consumers.kafka._answering import Answerer, Parsed
from ocmo.consumers.kafka._client import PRODUCING, TIMEOUT, Interrupted
from ocmo.consumers.kafka._job import Job
from ocmo.consumers.kafka._joiners import Joiners, Place
from ocmo.consumers.kafka._reading import Record
from ocmo.consumers.kafka.merged._changelog import Changelog
from ocmo.consumers.kafka.merged._inputs import Arrival, Inputs

_PROGRESS = b"progress"  # The record that says how far the inputs have been read.
OF_ONE_MODEL = Place(0, "")
_BATCH = 2000  # Few enough that commits and a request to stop are not held up.
_POLL_SECONDS = 0.1


class Leader:
    """`report` is told the positions that have been committed."""

    def __init__(
        self, job: Job, changelog: Changelog, joiners: Joiners, report: Callable[[list[TopicPartition]], None]
    ) -> None:
        self._job = job
        self._service = job.service
        self._changelog = changelog
        self._report = report
        self._failures: list[KafkaError] = []
        self._producer = changelog.producer if job.is_exactly_once else self._plain_producer()
        self._answerer = Answerer(job, self._producer)
        self._joiners = joiners
        self._has_one_model = job.service.one_model or job.service.shared
        self._saved_progress = changelog.get(_PROGRESS)
        progress = json.loads(self._saved_progress or "{}")
        self._sharing = (
            "--shared" if job.service.shared else "--one-model" if self._has_one_model else "neither"
        )
        if (before := progress.get("sharing", self._sharing)) != self._sharing:
            raise ValueError(
                f"of --one-model and --shared, the group {job.group!r} has run with {before}, so its models "
                "or their pending events would be left behind: name a new --group"
            )
        if self._has_one_model:
            self._joiners.open(OF_ONE_MODEL)  # Now, so that "ready" is true.
        self._count = progress.get("count", 0)
        self._positions = {(topic, number): offset for topic, number, offset in progress.get("offsets", ())}
        self._merge = Merge[Arrival](job.service.template.window, progress.get("event_time", -math.inf))
        self._inputs = Inputs(job, self._merge, self._positions)
        self._has_more = False
        self._last_event = self._last_message = time.monotonic()
        self._next_commit = time.monotonic() + job.commit_interval

    def _plain_producer(self) -> Producer:
        """Its decisions can be read at once, whereas those in a transaction wait for its commit."""
        note = self._failures.append
        own = {"delivery.report.only.error": True, "on_delivery": lambda error, _record: note(error)}
        return Producer(PRODUCING | self._job.settings_for("producer") | own)

    def _parsed(self, record: Record) -> Message:
        reading = self._job.reading
        message = reading.message_of(record, is_label=record.topic == self._job.topics.labels)
        key = reading.key_of(record)
        if message.key is None and key is not None:
            return Message(message.id, key, message.at, message.x, message.y)
        return message

    def step(self) -> None:
        with without_collections():  # A batch's objects would outlive the young collections.
            if not self._has_more:
                self._inputs.read(_POLL_SECONDS, self._parsed)
            have_stopped = time.monotonic() - self._last_event > QUIET_SECONDS
            arrivals = self._merge.take(_BATCH, events_have_stopped=have_stopped)
            self._has_more = len(arrivals) == _BATCH
            if arrivals:
                self._answer(arrivals)
        if time.monotonic() >= self._next_commit:
            self.commit()

    def _answer(self, arrivals: list[Arrival]) -> None:
        self._job.obey_controls()
        if self._job.is_exactly_once:
            self._changelog.begin()
        groups: dict[Place, list[Parsed]] = defaultdict(list)
        for message, record in arrivals:
            record.position = self._count
            self._count += 1
            self._positions[record.topic, record.partition] = record.offset + 1
            if isinstance(message, Message):
                place = OF_ONE_MODEL if self._has_one_model else Place(0, message.key or "")
                groups[place].append((message, record))
            else:
                self._answerer.reject(record, message)
        for place, group in groups.items():
            self._answerer.answer(place, self._joiners.open(place), group)
        self._answerer.send()
        self._producer.poll(0)
        self._joiners.note_messages(len(arrivals))
        self._last_message = time.monotonic()
        if any(record.topic == self._job.topics.events for _, record in arrivals):
            self._last_event = self._last_message

    def commit(self) -> None:
        offsets = [[*partition, offset] for partition, offset in self._positions.items()]
        progress = {"count": self._count, "event_time": self._merge.event_time, "offsets": offsets}
        progress["sharing"] = self._sharing
        if (text := json.dumps(progress, separators=(",", ":")).encode()) != self._saved_progress:
            self._deliver_decisions()
            self._joiners.save()
            self._job.save_origin(self._changelog)
            self._changelog.put(_PROGRESS, text)
            self._changelog.commit()
            self._saved_progress = text
            self._job.note_commit()
        self._report([TopicPartition(*position) for position in offsets])
        self._review()
        self._next_commit = time.monotonic() + self._job.commit_interval

    def _deliver_decisions(self) -> None:
        """A message that the state covers is never answered again, so its answer must be out first."""
        if unsent := self._producer.flush(TIMEOUT):
            raise Interrupted(f"{unsent:,} decisions could not be delivered")
        if self._failures:
            raise KafkaException(self._failures[0])

    def _review(self) -> None:
        if trouble := self._merge.trouble():
            self._service.report("labels ahead", trouble)
        if time.monotonic() - self._last_message > TIMEOUT and (awaited := self._inputs.awaited()):
            topic, number = awaited[0]
            self._service.report("stalled", f"decisions wait for partition {number} of {topic!r} to answer")
        if metrics := self._service.metrics:
            metrics.lags = {0: self._inputs.lag()}

    def close(self) -> None:
        self._inputs.close()
        self._joiners.keep_only(())
        if metrics := self._service.metrics:
            metrics.lags = {}
