"""The Kafka consumer against two other Quix Streams applications, on a mock broker on loopback."""

import contextlib
import json
import multiprocessing
import pickle
import statistics
import tempfile
import threading
import time
import uuid
from concurrent.futures import ProcessPoolExecutor

from confluent_kafka import Producer
from river import linear_model, preprocessing

import ocmo
from benchmarks.common import parser, print_table
from ocmo.consumers import LabelJoiner, consume_kafka
from ocmo.consumers.handler import Handler
from ocmo.consumers.kafka._quix_app import application
from tests.consumers.broker import Topic, running_broker
from tests.helpers import linear_rows

KEYS, FEATURES, EVENTS, ROUNDS = 200, 10, 300_000, 3
WINDOW = 10 * KEYS


def fill(topic):
    """Every message is an event with its label, so each costs a decision and a step of learning."""
    X, y = linear_rows(EVENTS, width=FEATURES)
    # Compressed, since the mock keeps only 5 MB a partition.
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


def events_per_second(name, broker, topic, n_events):
    """By the clock and by CPU time, from the first message to the end of the run and its last commit."""
    seen, start, stop = 0, None, threading.Event()

    def counted(function):
        def call(*arguments):
            nonlocal seen, start
            start = start or (time.perf_counter(), time.process_time())
            if (seen := seen + 1) == n_events:
                stop.set() if name == "ocmo" else app.stop()
            return function(*arguments)

        return call

    group = uuid.uuid4().hex
    with tempfile.TemporaryDirectory() as folder:
        if name == "ocmo":
            Handler.apply = counted(Handler.apply)
            joiner = LabelJoiner(ocmo.ThresholdClassifier(), WINDOW)
            totals = consume_kafka(joiner, broker, topic, group=group, state_dir=folder, stop=stop)
            assert totals["events"] == totals["labels"] == seen
        else:
            app = application(broker, group, {}, state_dir=folder)
            frame = app.dataframe(app.topic(topic))
            if name == "count":
                frame.update(counted(count), stateful=True)
            else:
                frame.apply(counted(pickled_river), stateful=True).to_topic(app.topic(f"{topic}-decisions"))
            app.run(collect=False)
        return seen / (time.perf_counter() - start[0]), seen / (time.process_time() - start[1])


def in_new_process(*arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(events_per_second, *arguments).result()


if __name__ == "__main__":
    parser(__doc__).parse_args()
    lengths = {"ocmo": EVENTS, "count": EVENTS, "river": EVENTS // 4}
    with running_broker() as broker, contextlib.closing(Topic(broker)) as topic:
        fill(topic)
        rounds = [
            {name: in_new_process(name, broker, topic.name, n) for name, n in lengths.items()}
            for _ in range(ROUNDS)
        ]
    titles = {
        "ocmo": "ocmo",
        "count": "counts per key, no output",
        "river": "pickles a river model per event",
    }

    def row(name):
        for clock in 0, 1:
            yield f"{statistics.median(speeds[name][clock] for speeds in rounds):,.0f}"
            yield ", ".join(f"{speeds['ocmo'][clock] / speeds[name][clock]:.2f}" for speeds in rounds)

    header = ["application", "events a second", "ocmo over it, by round", "a CPU second", "ocmo over it"]
    print_table(
        f"{KEYS} keys, {FEATURES} features", header, [(title, *row(name)) for name, title in titles.items()]
    )
