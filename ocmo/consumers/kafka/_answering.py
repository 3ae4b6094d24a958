"""Records in, decisions and dead letters out: what both ways of running on Kafka share."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ocmo.consumers import _messages
from ocmo.consumers._messages import Message
from ocmo.consumers.kafka._client import produce
from ocmo.consumers.kafka._job import Job
from ocmo.consumers.kafka._joiners import Place
from ocmo.consumers.kafka._journal import circumstances
from ocmo.consumers.kafka._reading import MAX_KEY_BYTES, Record
from ocmo.consumers.kafka._records import Stored
from ocmo.consumers.service import BadMessage

_BY_KEY = -1  # As a partition, it leaves the choice to the producer.

Parsed = tuple[Message, Record]


class Answerer:
    """`producer` is librdkafka's, and `on_delivery` hears what became of each record."""

    def __init__(self, job: Job, producer: Any, on_delivery: Callable[..., None] | None = None) -> None:
        self._service = job.service
        self._topics = job.topics
        self._producer = producer
        self._on_delivery = on_delivery
        self._decisions: list[tuple[bytes, Record]] = []

    def answer(self, place: Place, stored: Stored, group: list[Parsed]) -> None:
        """Give one model its messages. The decisions wait for `send`."""
        service = self._service
        joiner = stored.joiner
        before = circumstances(service, joiner)
        taken = []
        with service.watching(place, joiner):
            for message, record in group:
                try:
                    answer = service.apply(joiner, message.key or "", message)
                except BadMessage as error:
                    self.reject(record, error)
                    continue
                taken.append(message)
                stored.offset = record.position
                if message.x is not None:
                    self._decisions.append((_messages.encoded(answer), record))
        stored.journal.add(before, taken)

    def send(self) -> None:
        topics = self._topics
        for decision, record in self._decisions:
            partition = record.partition if record.partition < topics.n_mirrored else _BY_KEY
            self._produce(topics.decisions, decision, record, partition)
        self._decisions = []

    def reject(self, record: Record, error: Exception) -> None:
        self._service.note_rejection(error, "going to the dead letters")
        letter = _messages.dead_letter(
            record.value, str(error), topic=record.topic, partition=record.partition, offset=record.offset
        )
        record.key = record.key and record.key[:MAX_KEY_BYTES]
        self._produce(self._topics.dead_letters, letter, record, _BY_KEY)

    def _produce(self, topic: str, value: bytes, record: Record, partition: int) -> None:
        headers = record.headers and record.trace_headers()
        produce(self._producer, topic, value, record.key, partition, self._on_delivery, headers)
