"""A Quix Streams application, set up for the consumer."""

from __future__ import annotations

import functools
from typing import Any

from quixstreams import Application
from quixstreams.models.topics import TopicAdmin, TopicConfig, TopicManager


class _StoppableApplication(Application):
    def _setup_signal_handlers(self) -> None:
        """Leave signals to the caller. Quix's own handlers outlive the run, and fail off the main thread."""


class _MockAwareAdmin(TopicAdmin):
    """Also works with librdkafka's mock cluster, which has no admin API and makes topics on first use."""

    def inspect_topics(self, topic_names: list[str], timeout: float = 30) -> dict[str, TopicConfig | None]:
        metadata = functools.partial(self.admin_client.list_topics, timeout=timeout)
        if not (metadata().cluster_id or "").startswith("mockCluster"):
            return super().inspect_topics(topic_names, timeout)
        return {
            name: TopicConfig(len(metadata(name).topics[name].partitions), 1, {"retention.ms": "-1"})
            for name in topic_names
        }


def application(broker: str, group: str, config: dict[str, Any], **options: Any) -> Application:
    config = {"enable.metrics.push": False, **config}
    defaults: dict[str, Any] = {
        "auto_offset_reset": "earliest",
        # Quix would delete every model of a partition whose next message has expired.
        "auto_recover_from_source_offset_out_of_range": False,
        "consumer_poll_timeout": 0.2,
        "loglevel": None,
        "topic_manager": TopicManager(_MockAwareAdmin(broker, extra_config=config), group),
    }
    for client in "consumer_extra_config", "producer_extra_config":
        options[client] = config | options.get(client, {})
    return _StoppableApplication(broker, consumer_group=group, **defaults | options)
