"""The changelog with a copy on this machine. A standby keeps the copy fresh, and the leader writes both."""

from __future__ import annotations

import sqlite3
import time

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, KafkaException, Producer, TopicPartition

from ocmo.consumers.kafka._client import PRODUCING, TIMEOUT, Interrupted, produce, transaction_timeout
from ocmo.consumers.kafka._job import Job

_POLL_SECONDS = 0.1


class Changelog:
    """A `_records.Store`, whose commits are transactions.

    Each leader writes under the same transactional id. So Kafka drops what the last leader left unfinished,
    and refuses all that it may still write.
    """

    def __init__(self, job: Job) -> None:
        self._job = job
        self._name = job.topics.changelog
        # With no name, SQLite deletes the file itself, even after a crash.
        self._copy = sqlite3.connect("", isolation_level=None)
        self._copy.execute("CREATE TABLE records (name BLOB PRIMARY KEY, value BLOB)")
        own = {"group.id": job.group, "enable.auto.commit": False, "enable.partition.eof": True}
        own |= {"auto.offset.reset": "earliest", "fetch.wait.max.ms": 100}
        self._reader = Consumer(job.settings_for("consumer") | own)
        self._reader.assign([TopicPartition(self._name, 0, OFFSET_BEGINNING)])
        self._read_to = -1
        self._is_in_transaction = False

    def follow(self, timeout: float = 0) -> bool:
        """Copy the records that have come, and say whether there were any."""
        has_moved = False
        while (record := self._reader.poll(0 if has_moved else timeout)) is not None:
            has_moved = True
            if not (error := record.error()):
                self._keep(record.key(), record.value())
            elif error.code() == KafkaError._PARTITION_EOF:
                self._read_to = record.offset()
            else:
                raise KafkaException(error)
        return has_moved

    def catch_up(self) -> None:
        _, end = self._reader.get_watermark_offsets(TopicPartition(self._name, 0), TIMEOUT)
        deadline = time.monotonic() + TIMEOUT
        while self._read_to < end:
            if self.follow(_POLL_SECONDS):
                deadline = time.monotonic() + TIMEOUT
            elif time.monotonic() > deadline:
                raise Interrupted(f"cannot read {self._name}: timed out")

    def take_over(self) -> None:
        job = self._job
        defaults = PRODUCING | {"transaction.timeout.ms": transaction_timeout(job.commit_interval)}
        self.producer = Producer(defaults | job.settings_for("producer") | {"transactional.id": self._name})
        try:
            self.producer.init_transactions(TIMEOUT)
        except KafkaException as error:
            raise Interrupted(f"cannot begin transactions as {self._name!r}: {error.args[0].str()}") from None
        self.catch_up()
        self._reader.unassign()

    def _keep(self, name: bytes, value: bytes | None) -> None:
        try:
            if value is None:
                self._copy.execute("DELETE FROM records WHERE name = ?", (name,))
            else:
                self._copy.execute("REPLACE INTO records VALUES (?, ?)", (name, value))
        except sqlite3.OperationalError as error:
            raise OSError(f"cannot copy {self._name} to the temporary folder: {error}") from None

    def get(self, name: bytes) -> bytes | None:
        row = self._copy.execute("SELECT value FROM records WHERE name = ?", (name,)).fetchone()
        return row and row[0]

    def put(self, name: bytes, value: bytes | None) -> None:
        self.begin()
        produce(self.producer, self._name, value, name, 0)
        self._keep(name, value)

    put_last = put

    def delete(self, name: bytes) -> None:
        self.put(name, None)

    def begin(self) -> None:
        if not self._is_in_transaction:
            self.producer.begin_transaction()
            self._is_in_transaction = True

    def commit(self) -> None:
        self.producer.commit_transaction(TIMEOUT)
        self._is_in_transaction = False

    def close(self) -> None:
        self._reader.close()
        self._copy.close()
