"""A Quix Streams application, set up for the consumer."""

from __future__ import annotations

import functools
import logging
import time
from typing import Any

from confluent_kafka import IsolationLevel, TopicPartition
from confluent_kafka.admin import AdminClient, OffsetSpec
from quixstreams import Application
from quixstreams.models.topics import TopicAdmin, TopicConfig, TopicManager

from ocmo.consumers.kafka._client import TIMEOUT

logger = logging.getLogger("ocmo.consumers")

_POLL_SECONDS = 0.2  # Short, so that the consumer soon notices a change or a request to stop.
_LAST_OFFSET = 2**63 - 1  # No state is ahead of it.
_QUIX_COMMIT_SECONDS = 5  # Quix's default interval.
_LONGEST_TRANSACTION = 900  # In seconds: the most that a broker allows by default.

# The consumer cannot work with other values of these.
_OURS = ("group.id", "enable.auto.commit", "enable.auto.offset.store", "bootstrap.servers", "isolation.level")
_RESETS = {"smallest": "earliest", "beginning": "earliest", "largest": "latest", "end": "latest"}


class _StoppableApplication(Application):
    def _setup_signal_handlers(self) -> None:
        """Leave signals to the caller. Quix's own handlers outlive the run, and fail off the main thread."""


class _MockAwareAdmin(TopicAdmin):
    """Also works with librdkafka's mock cluster, which has no admin API and makes topics on first use."""

    def inspect_topics(
        self, topic_names: list[str], timeout: float = TIMEOUT
    ) -> dict[str, TopicConfig | None]:
        metadata = functools.partial(self.admin_client.list_topics, timeout=timeout)
        if not (metadata().cluster_id or "").startswith("mockCluster"):
            return super().inspect_topics(topic_names, timeout)
        return {
            name: TopicConfig(len(metadata(name).topics[name].partitions), 1, {"retention.ms": "-1"})
            for name in topic_names
        }


def _await_transactions(admin: AdminClient, changelog: str, partition: int) -> None:
    """A dead instance's open transaction hides all that was committed after it, until it times out."""

    def end(level: IsolationLevel) -> int:
        asked = {TopicPartition(changelog, partition): OffsetSpec.latest()}
        (answer,) = admin.list_offsets(asked, isolation_level=level, request_timeout=TIMEOUT).values()
        return answer.result().offset

    written = end(IsolationLevel.READ_UNCOMMITTED)
    if end(IsolationLevel.READ_COMMITTED) < written:
        logger.info("partition %d waits for another instance's transaction to end", partition)
        while end(IsolationLevel.READ_COMMITTED) < written:
            time.sleep(_POLL_SECONDS)


def recover_everything(app: Application, changelog: str) -> None:
    """Quix skips the state that is ahead of the group's offsets, which is all of it once those have expired.

    Each key's state has its own offset, so here the latest is always right.
    """
    manager: Any = app._state_manager
    assign = manager.on_partition_assign
    admin = app._topic_manager._admin.admin_client

    def on_partition_assign(stream_id: str, partition: int, committed_offsets: dict[str, int]) -> Any:
        _await_transactions(admin, changelog, partition)
        return assign(stream_id, partition, dict.fromkeys(committed_offsets, _LAST_OFFSET))

    manager.on_partition_assign = on_partition_assign


def application(broker: str, group: str, config: dict[str, Any], **options: Any) -> Application:
    config = {"enable.metrics.push": False, **config}
    for name in config.keys() & _OURS:
        logger.warning("the Kafka setting %s is ignored: the consumer sets it itself", name)
        del config[name]
    reset = str(config.pop("auto.offset.reset", "earliest")).lower()
    creates = options.get("auto_create_topics", True)
    defaults: dict[str, Any] = {
        "auto_offset_reset": _RESETS.get(reset, reset),
        # Quix would delete every model of a partition whose next message has expired.
        "auto_recover_from_source_offset_out_of_range": False,
        "consumer_poll_timeout": _POLL_SECONDS,
        "loglevel": None,
        "topic_manager": TopicManager(
            _MockAwareAdmin(broker, extra_config=config), group, auto_create_topics=creates
        ),
    }
    interval = options.get("commit_interval", _QUIX_COMMIT_SECONDS)
    producing = {
        "enable.idempotence": True,  # A key's head must not overtake its blobs.
        "transaction.timeout.ms": int(1000 * min(interval + TIMEOUT, _LONGEST_TRANSACTION)),
    }
    for client, own in ("consumer_extra_config", {}), ("producer_extra_config", producing):
        options[client] = own | config | options.get(client, {})
    return _StoppableApplication(broker, consumer_group=group, **defaults | options)
