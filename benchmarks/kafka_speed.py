"""The Kafka consumer on Apache Kafka: its speed beside two other Quix applications, and its commits."""

import collections
import contextlib
import json
import multiprocessing
import pickle
import statistics
import tempfile
import threading
import time
import uuid

from confluent_kafka import Producer
from river import linear_model, preprocessing

import ocmo
from benchmarks.common import print_table, run_parts
from ocmo.consumers import LabelJoiner, consume_kafka
from ocmo.consumers.kafka._client import LogReader
from ocmo.consumers.kafka.by_partition import run_until
from ocmo.consumers.kafka.by_partition._quix import application
from ocmo.consumers.service import Service
from scripts import kafka
from tests.consumers.broker import PARTITIONS, Topic
from tests.consumers.traffic import wait_until
from tests.helpers import linear_rows

KEYS, FEATURES, EVENTS, ROUNDS = 200, 10, 300_000, 3
WINDOW = 10 * KEYS
COMMITS, EVENTS_A_COMMIT = 50, 100


def fill(topic):
    """Every message is an event with its label, so each costs a decision and a step of learning."""
    X, y = linear_rows(EVENTS, width=FEATURES)
    settings = {"compression.type": "gzip", "linger.ms": 200, "enable.metrics.push": False}
    producer = Producer({"bootstrap.servers": topic.broker, **settings})
    for at, (row, label) in enumerate(zip(X.round(2).tolist(), y.tolist(), strict=True)):
        message = {"id": at, "at": at, "x": {f"f{j}": value for j, value in enumerate(row)}, "y": label}
        producer.produce(topic.name, json.dumps(message), f"shop-{at % KEYS}")
        if at % 20_000 == 0:
            producer.flush()
    producer.flush()


def count(message, state):
    state.set("count", state.get("count", 0) + 1)


def pickled_river(message, state):
    stored = state.get_bytes("model")
    model = (
        pickle.loads(stored) if stored else preprocessing.StandardScaler() | linear_model.LogisticRegression()
    )
    score = model.predict_proba_one(message["x"])[True]
    model.learn_one(message["x"], message["y"])
    state.set_bytes("model", pickle.dumps(model))
    return {"id": message["id"], "label": score > 0.5, "score": score}


def instance(name, broker, topic, group, number, counts, times, ready, stop):
    """Notes each message in `counts`, and in `times` when the first came and the last commit ended."""

    def counted(function):
        def call(*arguments):
            if not counts[number]:
                times[2 * number] = time.monotonic()
            counts[number] += 1
            return function(*arguments)

        return call

    stopping = threading.Event()
    threading.Thread(target=lambda: (stop.wait(), stopping.set()), daemon=True).start()
    with tempfile.TemporaryDirectory() as folder:
        if name == "ocmo":
            Service.apply = counted(Service.apply)
            joiner = LabelJoiner(ocmo.ThresholdClassifier(), WINDOW)
            joiner.warm_up()
            ready.wait()
            totals = consume_kafka(joiner, broker, topic, group=group, state_dir=folder, stop=stopping)
            assert totals["events"] == totals["labels"] == counts[number]
        else:
            ready.wait()
            app = application(broker, group, {}, state_dir=folder)
            frame = app.dataframe(app.topic(topic))
            if name == "count":
                frame.update(counted(count), stateful=True)
            else:
                frame.apply(counted(pickled_river), stateful=True).to_topic(app.topic(f"{topic}-decisions"))
            run_until(app, stopping)
        times[2 * number + 1] = time.monotonic()


def events_per_second(name, topic, n_events, n_instances):
    context, group = multiprocessing.get_context("spawn"), uuid.uuid4().hex
    counts, times = context.RawArray("q", n_instances), context.RawArray("d", 2 * n_instances)
    shared = counts, times, context.Barrier(n_instances), context.Event()
    processes = [
        context.Process(target=instance, args=(name, topic.broker, topic.name, group, number, *shared))
        for number in range(n_instances)
    ]
    for process in processes:
        process.start()
    wait_until(lambda: sum(counts) >= n_events, seconds=600)
    shared[-1].set()
    for process in processes:
        process.join()
    assert all(counts)
    assert not any(process.exitcode for process in processes)
    return sum(counts) / (max(times[1::2]) - min(times[::2]))


def speed(_folder):
    def row(name, n_instances):
        rounds = [
            [
                events_per_second(one, topic, EVENTS // (4 if one == "river" else 1), n_instances)
                for one in ("ocmo", name)
            ]
            for _ in range(ROUNDS if name == "count" else 1)
        ]
        medians = (f"{statistics.median(speeds):,.0f}" for speeds in zip(*rounds, strict=True))
        return name, n_instances, *medians, ", ".join(f"{ours / theirs:.2f}" for ours, theirs in rounds)

    with kafka.running() as broker, contextlib.closing(Topic(broker.address)) as topic:
        fill(topic)
        header = ["peer", "instances", "ocmo, events a second", "the peer", "ocmo over it, by round"]
        rows = (row(*case) for case in [("count", 1), ("count", 2), ("river", 1)])
        print_table(f"{KEYS} keys, {FEATURES} features", header, rows)


def commits(_folder):
    def row(pending):
        n_first = pending + 1000
        X = linear_rows(n_first + COMMITS * EVENTS_A_COMMIT)[0].round(3).tolist()
        sent = [
            {"id": at, "key": "a", "at": at, "x": dict(zip("abcdef", x, strict=True))}
            for at, x in enumerate(X)
        ]
        joiner, stop = LabelJoiner(ocmo.ThresholdClassifier(), pending - 1, False), threading.Event()
        with contextlib.closing(Topic(broker.address)) as topic, tempfile.TemporaryDirectory() as folder:
            options = {"group": topic.group, "state_dir": folder, "stop": stop, "checkpoint_every": 0.2}
            thread = threading.Thread(
                target=consume_kafka, args=(joiner, topic.broker, topic.name), kwargs=options
            )
            thread.start()
            topic.send(sent[:n_first])
            wait_until(topic.is_committed)
            name = f"changelog__{topic.group}--{topic.name}--default"
            settings = {"bootstrap.servers": topic.broker, "fetch.wait.max.ms": 10}
            sizes = []
            with contextlib.closing(LogReader(settings, "reader", name, range(PARTITIONS))) as log:
                collections.deque(log.records(), maxlen=0)
                for first in range(n_first, len(sent), EVENTS_A_COMMIT):
                    topic.send(sent[first : first + EVENTS_A_COMMIT])
                    wait_until(topic.is_committed)
                    time.sleep(0.1)  # For the reader's fetch.
                    sizes.append(sum(map(len, log.records())))
            stop.set()
            thread.join()
        return f"{pending:,}", *(
            f"{figure(sizes):,.0f}" for figure in (statistics.median, statistics.mean, max)
        )

    with kafka.running() as broker:
        print_table(
            f"Bytes written by {COMMITS} commits, each of {EVENTS_A_COMMIT} more events",
            ["pending events", "median", "mean", "most"],
            map(row, (1_000, 50_000, 500_000)),
        )


if __name__ == "__main__":
    run_parts(__doc__, {"speed": speed, "commits": commits})
