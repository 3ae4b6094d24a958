"""What one call of `consume_kafka` was asked to do."""

from __future__ import annotations

import logging
import threading
import time
from dataclasses import dataclass, field
from typing import Any

from ocmo.consumers import _messages
from ocmo.consumers.kafka import _records
from ocmo.consumers.kafka._client import CLIENT_LOG, LogReader
from ocmo.consumers.kafka._reading import Reading
from ocmo.consumers.kafka._topics import Topics
from ocmo.consumers.per_key import PerKey
from ocmo.consumers.service import Service

logger = logging.getLogger("ocmo.consumers")

_CONTROL_SECONDS = 0.1  # How often the control topic is read.


@dataclass
class Job:
    """It outlives each attempt to run it. `quix` are the arguments for Quix's `Application`."""

    service: Service
    reading: Reading
    topics: Topics
    broker: str
    group: str
    settings: dict[str, Any]
    quix: dict[str, Any]
    max_live: int
    allow_pickle: bool
    stopping: threading.Event
    control_log: LogReader | None
    n_commits: int = 0
    _next_controls: float = field(default=0.0, init=False)

    def __post_init__(self) -> None:
        starts = self.service.starts
        self._origin = PerKey(self.service.template)
        self._origin.reading = starts.reading
        for key in starts.keys:
            self._origin[key] = starts.new_joiner(key)
        self._origin_name = _records.start_name(self._origin)

    def settings_for(self, kind: str) -> dict[str, Any]:
        """For a "consumer" or a "producer" of our own, with what Quix would give to its."""
        extra = self.quix.get(f"{kind}_extra_config", {})
        return {**self.settings, **extra, "bootstrap.servers": self.broker, "logger": CLIENT_LOG}

    @property
    def commit_interval(self) -> float:
        return self.quix["commit_interval"]

    @property
    def is_exactly_once(self) -> bool:
        return self.quix.get("processing_guarantee") == "exactly-once"

    def save_origin(self, store: _records.Store) -> None:
        """Keep what a key without a state of its own starts as, for `load_kafka`."""
        _records.save_start(store, self._origin, self._origin_name)

    def obey_controls(self) -> None:
        if self.control_log is None or time.monotonic() < self._next_controls:
            return
        self._next_controls = time.monotonic() + _CONTROL_SECONDS
        for record in sorted(self.control_log.records(), key=_seconds_of):
            try:
                self.service.controls.apply(_messages.fields_of(record.value()), _seconds_of(record))
            except ValueError as error:
                logger.error("the control message at offset %d is ignored: %s", record.offset(), error)

    def note_commit(self) -> None:
        self.n_commits += 1
        self.service.log()

    def say_ready(self) -> None:
        logger.info(
            "ready: the events of %r get their decisions on %r", self.topics.events, self.topics.decisions
        )


def _seconds_of(record: Any) -> float:
    _, milliseconds = record.timestamp()
    return milliseconds / 1000
