"""The models of a consumer, read from its changelog."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from typing import Any

from ocmo.consumers.kafka import _records
from ocmo.consumers.kafka._client import LogReader, topics_at, with_environment
from ocmo.consumers.kafka._topics import changelog_of
from ocmo.consumers.per_key import PerKey


def load_kafka(
    broker: str,
    topic: str,
    *,
    group: str = "ocmo",
    allow_pickle: bool = False,
    config: Mapping[str, Any] | None = None,
) -> PerKey:
    """The `LabelJoiner` of each key, as `consume_kafka` last wrote it. The consumers may be running.

    New keys of the result start as the consumer's did. It reads as a member of no group, under the name of
    `group`, or of "group.id" in `config`.
    """
    settings, _ = with_environment(config)
    settings["bootstrap.servers"] = broker
    topics = topics_at(broker, settings)
    name = changelog_of(group, topic, is_merged=changelog_of(group, topic, is_merged=True) in topics)
    found = topics.get(name)
    stores: dict[int, dict[bytes, bytes]] = {
        number: {} for number in sorted(found.partitions if found else ())
    }
    with contextlib.closing(LogReader(settings, group, name, stores)) as reader:
        for record in reader.records() if stores else ():
            if record.value() is None:
                stores[record.partition()].pop(record.key(), None)
            else:
                stores[record.partition()][record.key()] = record.value()
    starts = (_records.load_start(store.get, allow_pickle) for store in stores.values())
    models = next((start for start in starts if start is not None), None)
    events: dict[str, int] = {}
    for store in stores.values():
        for key in sorted(key for key in map(_records.key_of, store) if key is not None):
            stored = _records.Stored.load(store.get, key, allow_pickle)
            assert stored is not None
            models = PerKey(stored.joiner.clone()) if models is None else models
            # A key that is on two partitions is taken from the one that had its events.
            if (count := stored.joiner._health.counts["events"]) >= events.get(key, 0):
                models[key] = stored.joiner
                events[key] = count
    if models is None:
        raise ValueError(f"the group {group!r} has saved no models for the topic {topic!r}")
    return models
