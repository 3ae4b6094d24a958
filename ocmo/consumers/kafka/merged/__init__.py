"""One instance reads all partitions and the labels, in order of time. The others stand by.

The group gives the changelog's only partition to one member, and that one leads. Quix has no such mode, so
this uses librdkafka's clients.
"""

from __future__ import annotations

import contextlib
import logging
import time
from typing import Any

from confluent_kafka import Consumer, KafkaException, TopicPartition

from ocmo.consumers.kafka._client import Interrupted
from ocmo.consumers.kafka._job import Job
from ocmo.consumers.kafka._joiners import Joiners
from ocmo.consumers.kafka.merged._changelog import Changelog
from ocmo.consumers.kafka.merged._leader import OF_ONE_MODEL, Leader

logger = logging.getLogger("ocmo.consumers")

_POLL_SECONDS = 0.05
_MOST_SHARE_OF_TIME = 0.5  # That a standby spends on loading the leader's model.
_MEMBER_DEFAULTS = {
    "session.timeout.ms": 10_000,  # How long a leader that has died is waited for.
    "heartbeat.interval.ms": 1000,
    "max.poll.interval.ms": 1_800_000,  # Loading millions of pending events takes minutes.
}


def run(job: Job) -> None:
    """One attempt. It ends when the job is asked to stop."""
    with contextlib.ExitStack() as resources:
        changelog = resources.enter_context(contextlib.closing(Changelog(job)))
        changelog.catch_up()  # Before it joins, so that no member leads that is not ready to.
        member = resources.enter_context(contextlib.closing(_Member(job)))
        joiners = Joiners(job.service, lambda _: changelog, job.max_live, job.allow_pickle)
        if not _stand_by(job, member, changelog, joiners):
            return
        changelog.take_over()
        leader = resources.enter_context(contextlib.closing(Leader(job, changelog, joiners, member.report)))
        job.say_ready()
        while not job.stopping.is_set():
            member.poll(0)
            leader.step()
        leader.commit()


def _stand_by(job: Job, member: _Member, changelog: Changelog, joiners: Joiners) -> bool:
    """Keep up with the leader's state. Returns whether this instance is to lead."""
    has_said = False
    is_behind = True
    next_load = 0.0
    while not (job.stopping.is_set() or member.leads):
        is_behind |= changelog.follow()
        if is_behind and (began := time.monotonic()) >= next_load:
            joiners.follow(OF_ONE_MODEL)
            is_behind = False
            next_load = began + (time.monotonic() - began) / _MOST_SHARE_OF_TIME
        member.poll(_POLL_SECONDS)
        if member.has_joined and not (member.leads or has_said):
            logger.info("ready: standing by, while another instance of the group %r leads", job.group)
            has_said = True
    return not job.stopping.is_set()


class _Member:
    """This instance in its group. It reads nothing."""

    def __init__(self, job: Job) -> None:
        own = {"group.id": job.group, "enable.auto.commit": False}
        own["partition.assignment.strategy"] = (
            "cooperative-sticky"  # So that a newcomer leaves the leader be.
        )
        self._consumer = Consumer(_MEMBER_DEFAULTS | job.settings_for("consumer") | own)
        self._consumer.subscribe([job.topics.changelog], self._assigned, self._revoked, self._revoked)
        self._was_deposed = False
        self.leads = False
        self.has_joined = False

    def _assigned(self, consumer: Any, partitions: list[TopicPartition]) -> None:
        consumer.incremental_assign(partitions)
        consumer.pause(partitions)
        self.leads |= any(one.partition == 0 for one in partitions)
        self.has_joined = True

    def _revoked(self, _consumer: Any, partitions: list[TopicPartition]) -> None:
        self._was_deposed |= any(one.partition == 0 for one in partitions)

    def poll(self, timeout: float) -> None:
        polled = self._consumer.poll(timeout)
        if polled is not None and polled.error():
            raise KafkaException(polled.error())
        if self._was_deposed:  # Even if it has the partition again, another may have written since.
            raise Interrupted("another instance has taken the lead")

    def report(self, positions: list[TopicPartition]) -> None:
        """Let Kafka's tools show the group's lag. The offsets that count are those in the changelog."""
        with contextlib.suppress(KafkaException):
            self._consumer.commit(offsets=positions, asynchronous=True)

    def close(self) -> None:
        self._consumer.close()
