"""A Quix Streams application, set up for the consumer.

Only this file uses what Quix keeps private, which is why pyproject.toml allows just one minor version.
"""

from __future__ import annotations

import logging
import queue
import threading
import time
from collections.abc import Callable
from typing import Any

from confluent_kafka import IsolationLevel, TopicPartition
from confluent_kafka.admin import OffsetSpec
from quixstreams import Application
from quixstreams.models.topics import TopicAdmin, TopicConfig, TopicManager

from ocmo.consumers.kafka._client import TIMEOUT, Interrupted, offset_reset, transaction_timeout

logger = logging.getLogger("ocmo.consumers")

_POLL_SECONDS = 0.2  # Short, so that the consumer soon notices a change or a request to stop.
_LAST_OFFSET = 2**63 - 1  # No state is ahead of it.
_QUIX_COMMIT_SECONDS = 5  # Quix's default interval.


class _StoppableApplication(Application):
    def _setup_signal_handlers(self) -> None:
        """Leave signals to the caller. Quix's own handlers outlive the run, and fail off the main thread."""


class _Admin(TopicAdmin):
    """The topics are made before Quix starts, so it needs no right to read their settings."""

    def inspect_topics(
        self, topic_names: list[str], timeout: float = TIMEOUT
    ) -> dict[str, TopicConfig | None]:
        shapes = {
            name: TopicConfig(
                len(topic.partitions), len(topic.partitions[0].replicas), {"retention.ms": "-1"}
            )
            for name, topic in self.list_topics(timeout).items()
            if name in topic_names
        }
        return {name: shapes.get(name) for name in topic_names}


def application(broker: str, group: str, config: dict[str, Any], **options: Any) -> Application:
    creates = options.get("auto_create_topics", True)
    reset = offset_reset(config)
    config = {name: value for name, value in config.items() if name != "auto.offset.reset"}
    defaults: dict[str, Any] = {
        "auto_offset_reset": reset,
        # Quix would delete every model of a partition whose next message has expired.
        "auto_recover_from_source_offset_out_of_range": False,
        "consumer_poll_timeout": _POLL_SECONDS,
        "loglevel": None,
        "topic_manager": TopicManager(_Admin(broker, extra_config=config), group, auto_create_topics=creates),
    }
    producing = {
        "enable.idempotence": True,  # A key's head must not overtake its blobs.
        "transaction.timeout.ms": transaction_timeout(options.get("commit_interval", _QUIX_COMMIT_SECONDS)),
    }
    for client, own in ("consumer_extra_config", {}), ("producer_extra_config", producing):
        options[client] = own | config | options.get(client, {})
    return _StoppableApplication(broker, consumer_group=group, **defaults | options)


def _with_deadline(send_offsets: Callable[..., None]) -> Callable[..., None]:
    """librdkafka's call ignores its timeout, and may never return once the group's coordinator has died.

    So it gets a thread that can be left behind. Its transaction is then never committed.
    """

    def call(*arguments: Any) -> None:
        outcome: queue.SimpleQueue[Exception | None] = queue.SimpleQueue()

        def send() -> None:
            try:
                send_offsets(*arguments)
            except Exception as error:
                outcome.put(error)
            else:
                outcome.put(None)

        threading.Thread(target=send, daemon=True).start()
        try:
            failure = outcome.get(timeout=TIMEOUT)
        except queue.Empty:
            raise Interrupted(f"the group's coordinator has not answered for {TIMEOUT} seconds") from None
        if failure is not None:
            raise failure

    return call


class Insides:
    """What the sink needs of a running application."""

    def __init__(self, app: Application, frame: Any, changelog: str) -> None:
        self.context = frame.processing_context
        self.stream = frame.stream_id
        self.store = self.context.state_manager.get_store(self.stream)
        self._changelog = changelog
        self._admin = app._topic_manager._admin.admin_client
        self._is_newly_assigned = False
        manager = self.context.state_manager
        self._assign = manager.on_partition_assign
        manager.on_partition_assign = self._recover_everything
        self._poll_row = self.context.consumer.poll_row
        self.context.consumer.poll_row = self._poll_input
        producer = self.context.producer._producer
        producer.send_offsets_to_transaction = _with_deadline(producer.send_offsets_to_transaction)

    @property
    def consumer(self) -> Any:
        """librdkafka's. Quix's way from it to a sink costs as much as deciding and learning."""
        return self.context.consumer._consumer

    @property
    def producer(self) -> Any:
        """librdkafka's. Quix's polls at every record."""
        return self.context.producer._producer._producer

    @property
    def on_delivery(self) -> Any:
        """Through it, a record that is not delivered fails Quix's commit."""
        return self.context.producer._on_delivery

    def escaped_its_pause(self, topic: str, partition: int) -> bool:
        """Whether a record is of the changelog, whose partition is then paused again.

        Quix pauses those as they are assigned, and on a busy machine librdkafka may drop that request.
        """
        if topic == self._changelog:
            self.consumer.pause([TopicPartition(topic, partition)])
        return topic == self._changelog

    def _poll_input(self, *arguments: Any, **options: Any) -> Any:
        row = self._poll_row(*arguments, **options)
        return None if row is None or self.escaped_its_pause(row.topic, row.partition) else row

    def has_just_recovered(self) -> bool:
        if not self._is_newly_assigned or self.context.state_manager.recovery_required:
            return False
        self._is_newly_assigned = False
        return True

    def _recover_everything(self, stream_id: str, partition: int, committed_offsets: dict[str, int]) -> Any:
        """Quix skips the state that is ahead of the group's offsets, which is all once those have expired.

        Each key's state has its own offset, so here the latest is always right.
        """
        self._is_newly_assigned = False
        self._await_transactions(partition)
        stores = self._assign(stream_id, partition, dict.fromkeys(committed_offsets, _LAST_OFFSET))
        self._is_newly_assigned = True
        return stores

    def _await_transactions(self, partition: int) -> None:
        """A dead instance's open transaction hides all that was committed after it, until it times out."""

        def end(level: IsolationLevel) -> int:
            asked = {TopicPartition(self._changelog, partition): OffsetSpec.latest()}
            (answer,) = self._admin.list_offsets(
                asked, isolation_level=level, request_timeout=TIMEOUT
            ).values()
            return answer.result().offset

        written = end(IsolationLevel.READ_UNCOMMITTED)
        if end(IsolationLevel.READ_COMMITTED) < written:
            logger.info("partition %d waits for another instance's transaction to end", partition)
            while end(IsolationLevel.READ_COMMITTED) < written:
                time.sleep(_POLL_SECONDS)
