"""Instances share the partitions, each with the models of its own keys. Quix Streams runs this."""

from __future__ import annotations

import threading
from collections.abc import Callable
from pathlib import Path

from quixstreams import Application
from quixstreams.exceptions import QuixException
from quixstreams.models.topics.exceptions import TopicConfigurationMismatch
from quixstreams.state.exceptions import StateRecoveryOffsetOutOfRange

from ocmo.consumers.kafka._client import Interrupted, causes_of
from ocmo.consumers.kafka._job import Job
from ocmo.consumers.kafka.by_partition._quix import Insides, application
from ocmo.consumers.kafka.by_partition._sink import JoinerSink

_WATCH_SECONDS = 0.1  # How soon a request to stop is passed on to Quix.


def run(job: Job) -> None:
    """One attempt. It ends when the job is asked to stop."""
    _make_state_folder(Path(job.quix["state_dir"]))
    sink = JoinerSink(job)
    try:
        options = job.quix | {"on_message_processed": sink.take_backlog}
        app = application(job.broker, job.group, job.settings, **options)
        frame = app.dataframe(app.topic(job.topics.events, value_deserializer="bytes"))
        frame.register_store()
        frame.sink(sink)
        insides = Insides(app, frame, job.topics.changelog)
        sink.attach(insides)
        run_until(app, job.stopping, lambda: job.say_ready() if insides.has_just_recovered() else None)
    except Exception as error:
        _raise_in_plain_words(error, job.topics.events)
        raise


def _make_state_folder(folder: Path) -> None:
    if not folder.exists():
        folder.mkdir(parents=True, exist_ok=True)
        (folder / ".gitignore").write_text("*\n")


def _raise_in_plain_words(error: Exception, topic: str) -> None:
    if any(isinstance(cause, StateRecoveryOffsetOutOfRange) for cause in causes_of(error)):
        raise ValueError(
            f"messages of {topic!r} expired before they were read. The models are safe: to go on from "
            "the oldest message that is left, delete the group's offsets (kafka-consumer-groups --delete)"
        ) from None
    if isinstance(error, TopicConfigurationMismatch):
        raise ValueError(
            f"the partitions of {topic!r} have changed, so keys have moved away from their models: save "
            "the result of load_kafka, and start a new group from that"
        ) from None
    if isinstance(error, QuixException):
        raise Interrupted(str(error)) from error


def run_until(
    app: Application, stopping: threading.Event, meanwhile: Callable[[], None] = lambda: None
) -> None:
    ended = threading.Event()

    def watch() -> None:
        # Again and again, since Quix forgets a request that comes while it starts.
        while not ended.wait(_WATCH_SECONDS):
            meanwhile()
            if stopping.is_set():
                app.stop()

    threading.Thread(target=watch, daemon=True).start()
    try:
        app.run()
    finally:
        ended.set()
