"""The consumer as a part of a Quix Streams application.

Quix would serialise a key's state at every message. Here the joiners stay alive, and are written to
its store once per commit: it flushes its sinks just before it commits state and offsets together.
"""

from __future__ import annotations

import gc
import logging
import time
from collections import OrderedDict, defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from confluent_kafka import KafkaException, TopicPartition
from quixstreams import Application
from quixstreams.models.topics import TopicConfig
from quixstreams.sinks import BaseSink

from ocmo.consumers import _messages
from ocmo.consumers._messages import Message
from ocmo.consumers.kafka import _records
from ocmo.consumers.kafka._client import TIMEOUT
from ocmo.consumers.kafka._partitioners import Partitioners
from ocmo.consumers.kafka._records import Stored
from ocmo.consumers.per_key import PerKey
from ocmo.consumers.service import BadMessage, Service

logger = logging.getLogger("ocmo.consumers")

# Few enough that commits and a request to stop are not held up.
_BACKLOG = 4000
_MAX_KEY_BYTES = 2**14  # A key is repeated in its decisions, which a broker must still take.
_CONTROL_SECONDS = 0.1  # How often the control topic is read.


@dataclass(slots=True)
class _Record:
    value: bytes | None
    key: bytes | None
    timestamp: int  # In milliseconds.
    partition: int
    offset: int


# A message, the name of its key, and the record that brought it.
_Parsed = tuple[Message, str, _Record]
# A decision, and the key to send it under.
_Decision = tuple[bytes, bytes | None]


class PartitionLost(Exception):
    """The group gave a partition to another instance before this one had committed."""


class _Commit:
    """One partition's share of a commit, as a `_records.Store`. Quix logs updates in order, then deletes."""

    def __init__(self, transaction: Any, first_offset: int) -> None:
        self._transaction = transaction
        self.first_offset = first_offset
        self._last: dict[bytes, bytes] = {}
        self.keys: set[str] = set()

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
    """`start` is kept with the models, for `load_kafka`. `read_controls` is called between batches."""

    def __init__(
        self,
        service: Service,
        start: PerKey,
        max_live: int,
        allow_pickle: bool,
        read_controls: Callable[[], None],
    ) -> None:
        super().__init__(on_client_connect_success=lambda: None)
        self._service = service
        self._max_live = max_live
        self._allow_pickle = allow_pickle
        self._start = start
        self._start_name = _records.start_name(start)
        self._read_controls = read_controls
        self._next_controls = 0.0
        self._live: OrderedDict[tuple[int, str], Stored] = OrderedDict()
        self._waiting: list[_Record] = []
        # For each partition that the next commit covers: its store, its share, and an offset to tell Quix.
        self._opened: dict[int, Any] = {}
        self._commits: dict[int, _Commit] = {}
        self._untold: dict[int, int] = {}
        self._known_stores: dict[int, Any] = {}
        self._checked_ends: set[int] = set()
        self.has_flushed = False

    def attach(self, app: Application, topics: tuple[str, str, str]) -> None:
        """`topics` are the input, the decisions and the dead letters."""
        events, decisions, dead_letters = topics
        source = app.topic(events, value_deserializer="bytes")
        shape = source.broker_config
        like_input = TopicConfig(shape.num_partitions, shape.replication_factor)
        self._input = source.name
        self._output = app.topic(decisions, config=like_input).name
        self._dead_letters = app.topic(dead_letters, config=like_input).name
        self._needs_keys = shape.num_partitions != 1
        self._partitioners = Partitioners(shape.num_partitions or 1)
        frame = app.dataframe(source)
        frame.register_store()
        frame.sink(self)
        self._context = frame.processing_context
        self._stream = frame.stream_id
        self._store = self._context.state_manager.get_store(self._stream)

    def add(
        self, value: Any, key: Any, timestamp: int, headers: Any, topic: str, partition: int, offset: int
    ) -> None:
        self._opened.setdefault(partition, self._store.partitions.get(partition))
        self._waiting.append(_Record(value, key, timestamp, partition, offset))

    def take_backlog(self, *_: Any) -> None:
        """After each record that Quix brings, take those that are already here, and answer them all.

        Quix's way from the consumer to a sink costs as much as deciding and learning.
        """
        # A batch's objects would outlive the young collections, and so set off full ones.
        collects = gc.isenabled()
        gc.disable()
        try:
            self._poll_backlog()
            self._answer_waiting()
        finally:
            if collects:
                gc.enable()

    def _poll_backlog(self) -> None:
        poll: Any = self._context.consumer._consumer.poll
        for _count in range(_BACKLOG):
            if (record := poll(0)) is None:
                break
            if record.error():
                raise KafkaException(record.error())
            partition = record.partition()
            if partition not in self._opened:
                self._opened[partition] = self._store.partitions.get(partition)
            offset = record.offset()
            _, timestamp = record.timestamp()
            self._untold[partition] = offset
            self._waiting.append(_Record(record.value(), record.key(), timestamp, partition, offset))

    def _answer_waiting(self) -> None:
        """A stage at a time and a key at a time, which keeps the code and the model in the CPU's cache."""
        for partition, store in self._opened.items():
            # Quix would go on to write our state over that of the partition's new owner.
            if self._store.partitions.get(partition) is not store:
                raise PartitionLost(f"partition {partition} went to another instance")
        while self._untold:
            self._context.store_offset(self._input, *self._untold.popitem())
        if time.monotonic() >= self._next_controls:
            self._read_controls()
            self._next_controls = time.monotonic() + _CONTROL_SECONDS
        records = self._waiting
        self._waiting = []
        decisions: list[_Decision] = []
        for place, group in self._by_model(records).items():
            self._answer(*place, group, decisions)
        self._send(decisions)
        if metrics := self._service.metrics:
            for partition, offset in {record.partition: record.offset for record in records}.items():
                metrics.lags[partition] = max(self._end_of(partition, cached=True) - offset - 1, 0)

    def _end_of(self, partition: int, cached: bool) -> int:
        place = TopicPartition(self._input, partition)
        _, end = self._context.consumer.get_watermark_offsets(place, TIMEOUT, cached)
        return end

    def _by_model(self, records: list[_Record]) -> dict[tuple[int, str], list[_Parsed]]:
        groups = defaultdict(list)
        is_shared = self._service.shared
        for record in records:
            partition = record.partition
            if partition not in self._commits:
                self._forget_other_partitions()
                transaction = self._context.checkpoint.get_store_transaction(self._stream, partition)
                self._commits[partition] = _Commit(transaction, record.offset)
            try:
                message = self._service.parse(record.value, record.timestamp / 1000)
                name = self._key(record.key, message, partition)
            except ValueError as error:
                self._reject(record, error)
            else:
                model = f"partition {partition}" if is_shared else name
                groups[partition, model].append((message, name, record))
        return groups

    def _key(self, key: bytes | None, message: Message, partition: int) -> str:
        if not key:
            if self._needs_keys:
                raise ValueError(
                    "the record has no key, so an event and its label may be in different partitions"
                )
            return message.key or ""
        if len(key) > _MAX_KEY_BYTES:
            raise ValueError(f"the record's key is longer than {_MAX_KEY_BYTES:,} bytes")
        name = key.decode(errors="backslashreplace")
        if message.key not in (None, name):
            raise ValueError(f'"key" is {message.key!r}, but the record is keyed by {name!r}')
        if message.x is not None:
            self._partitioners.add_event(key, partition)
        return name

    def _answer(self, partition: int, model: str, group: list[_Parsed], decisions: list[_Decision]) -> None:
        live = self._open(partition, model)
        service = self._service
        with service.watching((partition, model), live.joiner):
            for message, key, record in group:
                if record.offset <= live.offset:
                    self._note_replay(partition, live.offset)
                    continue
                try:
                    if (
                        message.x is None
                        and record.key
                        and (service.shared or not live.joiner._health.counts["events"])
                    ):
                        self._check_partitioner(record.key, partition)
                    answer = service.apply(live.joiner, key, message)
                except BadMessage as error:
                    self._reject(record, error)
                    continue
                live.offset = record.offset
                if message.x is not None:
                    decisions.append((_messages.encoded(answer), record.key))

    def _check_partitioner(self, key: bytes, partition: int) -> None:
        if cause := self._partitioners.against_label(key, partition):
            self._service.report("partitioners", cause, logging.ERROR)
            raise BadMessage(cause)

    def _note_replay(self, partition: int, applied: int) -> None:
        self._service.totals["replayed"] += 1
        if partition not in self._checked_ends and applied >= self._end_of(partition, cached=False):
            raise ValueError(
                f"the models have seen offset {applied:,} of partition {partition}, which {self._input!r} "
                "does not reach: it has been made anew. Save the result of load_kafka, and start a new group "
                "from that"
            )
        self._checked_ends.add(partition)

    def _send(self, decisions: list[_Decision]) -> None:
        producer: Any = self._context.producer
        produce = producer._producer._producer.produce
        on_delivery = producer._on_delivery
        for decision, key in decisions:
            try:  # Quix's own call polls at every record.
                produce(self._output, decision, key, on_delivery=on_delivery)
            except BufferError:
                producer.produce(self._output, decision, key)

    def _reject(self, record: _Record, error: Exception) -> None:
        self._service.note_rejection(error, "going to the dead letters")
        letter = _messages.dead_letter(
            record.value, str(error), partition=record.partition, offset=record.offset
        )
        key = record.key and record.key[:_MAX_KEY_BYTES]
        self._context.producer.produce(self._dead_letters, letter, key)

    def _open(self, partition: int, key: str) -> Stored:
        commit = self._commits[partition]
        live = self._live.pop((partition, key), None)
        if live is None:
            if (live := Stored.load(commit.get, key, self._allow_pickle)) is None:
                live = Stored.new(self._service.starts.new_joiner(key))
            else:
                self._service.starts.resumed(live.joiner)
            self._service.adopt(live.joiner, key)
        while len(self._live) >= self._max_live:
            self._write(*self._live.popitem(last=False))
        self._live[partition, key] = live
        commit.keys.add(key)
        return live

    def _write(self, place: tuple[int, str], live: Stored) -> None:
        partition, key = place
        if partition in self._commits and key in self._commits[partition].keys:
            live.save(self._commits[partition], key)
            if logger.isEnabledFor(logging.DEBUG):
                logger.debug("key %r: %s", key, live.joiner.stats())

    def flush(self) -> None:
        self._answer_waiting()  # A rebalance commits from within a poll.
        for place, live in self._live.items():
            self._write(place, live)
        for commit in self._commits.values():
            _records.save_start(commit, self._start, self._start_name)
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
        self.has_flushed = True
        self._forget_other_partitions()
        self._service.log()

    def _forget_other_partitions(self) -> None:
        """Also those that have been away and come back, since another instance may have moved them on."""
        owned = {n for n, store in self._store.partitions.items() if self._known_stores.get(n) is store}
        self._known_stores = dict(self._store.partitions)
        for partition, key in list(self._live):
            if partition not in owned:
                del self._live[partition, key]
        if metrics := self._service.metrics:
            figures: Any = metrics.figures
            metrics.figures = {(n, key): own for (n, key), own in figures.items() if n in owned}
            metrics.lags = {partition: lag for partition, lag in metrics.lags.items() if partition in owned}
