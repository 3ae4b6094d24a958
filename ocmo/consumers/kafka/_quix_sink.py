"""The consumer as a part of a Quix Streams application.

Quix would serialise a key's state at every message. Here the joiners stay alive, and are written to
its store once per commit: it flushes its sinks just before it commits state and offsets together.
"""

from __future__ import annotations

import functools
import logging
from collections import OrderedDict, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from confluent_kafka import KafkaException
from quixstreams import Application
from quixstreams.sinks import BaseSink

from ocmo.consumers import _messages
from ocmo.consumers._messages import Message
from ocmo.consumers.handler import BadMessage, Handler
from ocmo.consumers.joiner import LabelJoiner
from ocmo.consumers.kafka import _records

logger = logging.getLogger("ocmo.consumers")

# Few enough that commits and a request to stop are not held up.
_BACKLOG = 2000

# Value, key, timestamp, partition and offset.
_Record = tuple[bytes | None, bytes | None, int, int, int]


class PartitionLost(Exception):
    """The group gave a partition to another instance before this one had committed."""


@dataclass(slots=True)
class _Live:
    """A joiner, the last offset that it has seen, and the last of Quix's commits that it was part of."""

    joiner: LabelJoiner
    offset: int
    checkpoint: Any = None


class JoinerSink(BaseSink):
    def __init__(self, handler: Handler, max_live: int, allow_pickle: bool) -> None:
        super().__init__(on_client_connect_success=lambda: None)
        self._handler, self._max_live, self._allow_pickle = handler, max_live, allow_pickle
        self._live: OrderedDict[tuple[int, str], _Live] = OrderedDict()
        self._waiting: list[_Record] = []
        # The store of each partition that the next commit covers.
        self._opened: dict[int, Any] = {}

    def attach(self, app: Application, topics: tuple[str, str, str]) -> None:
        """`topics` are the input, the decisions and the dead letters."""
        source, *outputs = (app.topic(name, value_deserializer="bytes") for name in topics)
        self._output, self._dead_letters = (topic.name for topic in outputs)
        self._needs_keys = source.broker_config.num_partitions != 1
        frame = app.dataframe(source)
        frame.register_store()
        frame.sink(self)
        self._context, self._stream = frame.processing_context, frame.stream_id
        self._produce = self._context.producer.produce
        self._store = self._context.state_manager.get_store(self._stream)

    def add(
        self, value: Any, key: Any, timestamp: int, headers: Any, topic: str, partition: int, offset: int
    ) -> None:
        self._opened.setdefault(partition, self._store.partitions.get(partition))
        self._waiting.append((value, key, timestamp, partition, offset))

    def take_backlog(self, *_: Any) -> None:
        """After each record that Quix brings, take those that are already here, and answer them all.

        Quix's way from the consumer to a sink costs as much as deciding and learning.
        """
        poll: Any = self._context.consumer.poll
        store_offset = self._context.store_offset
        while len(self._waiting) < _BACKLOG and (record := poll(0)) is not None:
            if record.error():
                raise KafkaException(record.error())
            topic, partition, offset = record.topic(), record.partition(), record.offset()
            self.add(record.value(), record.key(), record.timestamp()[1], None, topic, partition, offset)
            store_offset(topic, partition, offset)
        self._answer_waiting()

    def _answer_waiting(self) -> None:
        """A stage at a time and a key at a time, which keeps the code and the model in the CPU's cache."""
        for partition, store in self._opened.items():
            # Quix would go on to write our state over that of the partition's new owner.
            if self._store.partitions.get(partition) is not store:
                raise PartitionLost(f"partition {partition} went to another instance")
        records, self._waiting = self._waiting, []
        by_key: defaultdict[tuple[int, str], list[tuple[Message, _Record]]] = defaultdict(list)
        for record in records:
            value, key, timestamp, partition, _ = record
            try:
                message = _messages.parse(value, timestamp / 1000)
                by_key[partition, self._key(key, message)].append((message, record))
            except ValueError as error:
                self._reject(record, error)
        decisions = [answer for place, group in by_key.items() for answer in self._answer(*place, group)]
        for decision, key in decisions:
            self._produce(self._output, decision, key)

    def _answer(self, partition: int, key: str, group: list[tuple[Message, _Record]]) -> Iterator[Any]:
        live, handler = self._open(partition, key), self._handler
        for message, record in group:
            if (offset := record[-1]) <= live.offset:
                handler.totals["replayed"] += 1
                continue
            try:
                decision = handler.apply(live.joiner, key, message)
            except BadMessage as error:
                self._reject(record, error)
                continue
            live.offset = offset
            if decision:
                yield decision, record[1]

    def _key(self, key: bytes | None, message: Message) -> str:
        if not key:
            if self._needs_keys:
                raise ValueError(
                    "the record has no key, so an event and its label may be in different partitions"
                )
            return message.key or ""
        name = key.decode(errors="backslashreplace")
        if message.key not in (None, name):
            raise ValueError(f'"key" is {message.key!r}, but the record is keyed by {name!r}')
        return name

    def _reject(self, record: _Record, error: Exception) -> None:
        value, key, _, partition, offset = record
        letter = self._handler.dead_letter(value, error, partition=partition, offset=offset)
        self._produce(self._dead_letters, letter, key)

    def _open(self, partition: int, key: str) -> _Live:
        if (live := self._live.get((partition, key))) is not None:
            self._live.move_to_end((partition, key))
            if live.checkpoint is self._context.checkpoint:
                return live
        get = functools.partial(self._transaction(partition).get_bytes, prefix=b"")
        offset, pieces = _records.header(get, key)
        # The offsets differ if another instance has had the partition, or a commit did not go through.
        if live is None or live.offset != offset:
            if pieces:
                joiner = self._handler.resumed(_records.from_records(get, key, self._allow_pickle))
            else:
                joiner = self._handler.new_joiner(key)
            self._live.pop((partition, key), None)
            while len(self._live) >= self._max_live:
                place, oldest = self._live.popitem(last=False)
                self._write(*place, oldest)
            live = self._live[partition, key] = _Live(joiner, offset)
        live.checkpoint = self._context.checkpoint
        return live

    def _transaction(self, partition: int) -> Any:
        return self._context.checkpoint.get_store_transaction(self._stream, partition)

    def _write(self, partition: int, key: str, live: _Live) -> None:
        if live.checkpoint is not self._context.checkpoint:
            return
        transaction = self._transaction(partition)
        offset, pieces = _records.header(functools.partial(transaction.get_bytes, prefix=b""), key)
        if live.offset == offset:
            return
        records = _records.as_records(live.joiner, live.offset)
        for piece, record in enumerate(records):
            transaction.set_bytes(_records.record_name(key, piece), record, prefix=b"")
        for piece in range(len(records), pieces):
            transaction.delete(_records.record_name(key, piece), prefix=b"")
        if logger.isEnabledFor(logging.DEBUG):
            logger.debug("key %r: %s", key, live.joiner.stats())

    def flush(self) -> None:
        self._answer_waiting()  # A rebalance commits from within a poll.
        self._opened = {}
        for place, live in self._live.items():
            self._write(*place, live)
        self._handler.log()
