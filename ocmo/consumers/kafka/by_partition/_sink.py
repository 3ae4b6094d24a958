"""The consumer as a part of a Quix Streams application.

Quix would serialise a key's state at every message. Here the joiners stay alive, and are written to
its store once per commit: it flushes its sinks just before it commits state and offsets together.
"""

from __future__ import annotations

import logging
from collections import defaultdict
from typing import Any

from confluent_kafka import KafkaException, TopicPartition
from quixstreams.sinks import BaseSink

from ocmo.common.collecting import without_collections
from ocmo.consumers._messages import Message
from ocmo.consumers.kafka._answering import Answerer, Parsed
from ocmo.consumers.kafka._client import TIMEOUT, Interrupted
from ocmo.consumers.kafka._job import Job
from ocmo.consumers.kafka._joiners import Joiners, Place
from ocmo.consumers.kafka._reading import Record, key_as_bytes_spell_it
from ocmo.consumers.kafka._records import Stored
from ocmo.consumers.kafka.by_partition._partitioners import Partitioners
from ocmo.consumers.kafka.by_partition._quix import Insides

# Few enough that commits and a request to stop are not held up.
_BACKLOG = 4000


class _Commit:
    """One partition's share of a commit, as a `_records.Store`. Quix logs updates in order, then deletes."""

    def __init__(self, transaction: Any, first_offset: int) -> None:
        self._transaction = transaction
        self.first_offset = first_offset
        self._last: dict[bytes, bytes] = {}

    def get(self, name: bytes) -> bytes | None:
        return self._last.get(name) or self._transaction.get_bytes(name, prefix=b"")

    def put(self, name: bytes, value: bytes) -> None:
        self._transaction.set_bytes(name, value, prefix=b"")

    def put_last(self, name: bytes, value: bytes) -> None:
        self._last[name] = value

    def delete(self, name: bytes) -> None:
        self._transaction.delete(name, prefix=b"")

    def finish(self) -> None:
        for name, value in self._last.items():
            self.put(name, value)


class JoinerSink(BaseSink):
    def __init__(self, job: Job) -> None:
        super().__init__(on_client_connect_success=lambda: None)
        self._job = job
        self._service = job.service
        self._input = job.topics.events
        self._joiners = Joiners(
            job.service, lambda number: self._commits[number], job.max_live, job.allow_pickle
        )
        self._partitioners = Partitioners(job.topics.n_partitions)
        self._waiting: list[Record] = []
        # For each partition that the next commit covers: its store, its share, and an offset to tell Quix.
        self._opened: dict[int, Any] = {}
        self._commits: dict[int, _Commit] = {}
        self._untold: dict[int, int] = {}
        self._known_stores: dict[int, Any] = {}
        self._checked_ends: set[int] = set()

    def attach(self, insides: Insides) -> None:
        self._insides = insides
        self._context = insides.context
        self._store = insides.store
        self._answerer = Answerer(self._job, insides.producer, insides.on_delivery)

    def add(
        self, value: Any, key: Any, timestamp: int, headers: Any, topic: str, partition: int, offset: int
    ) -> None:
        self._opened.setdefault(partition, self._store.partitions.get(partition))
        self._waiting.append(Record(value, key, headers, timestamp, topic, partition, offset))

    def take_backlog(self, *_: Any) -> None:
        """After each record that Quix brings, take those that are already here, and answer them all."""
        with without_collections():  # A batch's objects would outlive the young collections.
            self._poll_backlog()
            self._answer_waiting()

    def _poll_backlog(self) -> None:
        poll = self._insides.consumer.poll
        for _count in range(_BACKLOG):
            if (polled := poll(0)) is None:
                break
            if polled.error():
                raise KafkaException(polled.error())
            record = Record.of(polled)
            if self._insides.escaped_its_pause(record.topic, record.partition):
                continue
            if record.partition not in self._opened:
                self._opened[record.partition] = self._store.partitions.get(record.partition)
            self._untold[record.partition] = record.offset
            self._waiting.append(record)

    def _answer_waiting(self) -> None:
        """A stage at a time and a key at a time, which keeps the code and the model in the CPU's cache."""
        for partition, store in self._opened.items():
            # Quix would go on to write our state over that of the partition's new owner.
            if self._store.partitions.get(partition) is not store:
                raise Interrupted(f"partition {partition} went to another instance")
        while self._untold:
            self._context.store_offset(self._input, *self._untold.popitem())
        self._job.obey_controls()
        records = self._waiting
        self._waiting = []
        for place, group in self._by_model(records).items():
            stored = self._joiners.open(place)
            self._answerer.answer(place, stored, self._admitted(stored, group))
        self._answerer.send()
        self._joiners.note_messages(len(records))
        if metrics := self._service.metrics:
            for partition, offset in {record.partition: record.offset for record in records}.items():
                metrics.lags[partition] = max(self._end_of(partition, cached=True) - offset - 1, 0)

    def _end_of(self, partition: int, cached: bool) -> int:
        place = TopicPartition(self._input, partition)
        _, end = self._context.consumer.get_watermark_offsets(place, TIMEOUT, cached)
        return end

    def _by_model(self, records: list[Record]) -> dict[Place, list[Parsed]]:
        groups = defaultdict(list)
        known: dict[tuple[int, bytes | None, str | None], tuple[Place, str]] = {}
        for record in records:
            record.position = record.offset
            if record.partition not in self._commits:
                self._begin_commit(record)
            try:
                message = self._job.reading.message_of(record)
                if (spelling := (record.partition, record.key, message.key)) not in known:
                    known[spelling] = self._place_and_key(record, message.key)
            except ValueError as error:
                self._answerer.reject(record, error)
                continue
            place, key = known[spelling]
            if record.key and message.x is not None:
                self._partitioners.add_event(record.key, record.partition)
            groups[place].append((Message(message.id, key, message.at, message.x, message.y), record))
        return groups

    def _begin_commit(self, first: Record) -> None:
        self._forget_other_partitions()
        transaction = self._context.checkpoint.get_store_transaction(self._insides.stream, first.partition)
        self._commits[first.partition] = _Commit(transaction, first.offset)

    def _place_and_key(self, record: Record, named: str | None) -> tuple[Place, str]:
        """`named` is the key that the message itself gives."""
        key = self._job.reading.key_of(record)
        if key is None and self._job.topics.n_partitions > 1:
            raise ValueError(
                "the record has no key, so an event and its label may be in different partitions: give both "
                "one key, or use --one-model"
            )
        if record.key and (spelt := key_as_bytes_spell_it(record.key)) != key:
            is_in_use = named == spelt or (named is None and Place(record.partition, spelt) in self._joiners)
            key = spelt if is_in_use else key
        if key is not None and named not in (None, key):
            raise ValueError(f'"key" is {named!r}, but the record is keyed by {key!r}')
        key = key or named or ""
        return Place(record.partition, f"partition {record.partition}" if self._service.shared else key), key

    def _admitted(self, stored: Stored, group: list[Parsed]) -> list[Parsed]:
        """Those that the model has not seen, and that are not labels which can never meet their event."""
        admitted = []
        may_be_astray = self._service.shared or not stored.joiner._health.counts["events"]
        for parsed in group:
            message, record = parsed
            if record.offset <= stored.offset:
                self._note_replay(record.partition, stored.offset)
            elif may_be_astray and message.x is None and (cause := self._why_astray(record)):
                self._service.report("partitioners", cause, logging.ERROR)
                self._answerer.reject(record, ValueError(cause))
            else:
                admitted.append(parsed)
        return admitted

    def _why_astray(self, label: Record) -> str | None:
        return self._partitioners.against_label(label.key, label.partition) if label.key else None

    def _note_replay(self, partition: int, applied: int) -> None:
        self._service.totals["replayed"] += 1
        if partition not in self._checked_ends and applied >= self._end_of(partition, cached=False):
            raise ValueError(
                f"the models have seen offset {applied:,} of partition {partition}, which {self._input!r} "
                "does not reach: it has been made anew. Save the result of load_kafka, and start a new group "
                "from that"
            )
        self._checked_ends.add(partition)

    def flush(self) -> None:
        self._answer_waiting()  # A rebalance commits from within a poll.
        self._joiners.save()
        for commit in self._commits.values():
            self._job.save_origin(commit)
            commit.finish()
        if not self._context.exactly_once and self._commits:
            # A message that the state covers is never answered again, so its answer must be out first.
            if unsent := self._context.producer.flush():
                raise ConnectionError(f"{unsent:,} decisions could not be delivered")
            # Only a member may commit, so an instance that froze stops here, before it writes stale state.
            firsts = [
                TopicPartition(self._input, n, commit.first_offset) for n, commit in self._commits.items()
            ]
            self._context.consumer.commit(offsets=firsts, asynchronous=False)
        self._opened = {}
        self._commits = {}
        self._forget_other_partitions()
        self._job.note_commit()

    def _forget_other_partitions(self) -> None:
        """Also those that have been away and come back, since another instance may have moved them on."""
        owned = {n for n, store in self._store.partitions.items() if self._known_stores.get(n) is store}
        self._known_stores = dict(self._store.partitions)
        self._joiners.keep_only(owned)
        if metrics := self._service.metrics:
            metrics.lags = {partition: lag for partition, lag in metrics.lags.items() if partition in owned}
