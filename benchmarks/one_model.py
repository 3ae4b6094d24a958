"""One model on Apache Kafka: its quality on a backlog, the state that it writes, and its standby."""

import contextlib
import functools
import json
import random
import statistics
import subprocess
import sys
import tempfile
import time
import zlib
from pathlib import Path

import numpy as np
import pandas as pd

import ocmo
from benchmarks import datasets
from benchmarks.common import print_table, run_parts
from benchmarks.handover import first_rows, messages
from benchmarks.kills import kill_soon, trickle
from benchmarks.report_tables import Table, f1_of_last_two_thirds, load, records, seconds_of, served_by_joiner
from ocmo.consumers import LabelJoiner, load_kafka
from ocmo.consumers.kafka._client import LogReader
from ocmo.consumers.kafka._topics import changelog_of
from scripts import kafka
from tests.consumers import traffic
from tests.consumers.broker import PARTITIONS, QUICK_FAILOVER, QUIET, Topic
from tests.consumers.test_kafka import consuming
from tests.consumers.traffic import wait_until

MODELS = {"Logistic": ocmo.cpe.Logistic, "Boosted": ocmo.cpe.Boosted}
MANY_PARTITIONS = 12
EVENTS_A_DAY = 864_000
EVENTS_A_COMMIT = 50  # At 10 a second, with a commit every 5 seconds.
EVENTS_FOR_STATE = 120_000
KILLS = 50


def joiner_for(table, model):
    return LabelJoiner(ocmo.ThresholdClassifier(MODELS[model]()), table.window, missing=False)


def backlog(folder):
    """Flat events keyed by customer, and reports with no key, all sent before the consumer starts."""

    def row(model):
        topic.group = f"group-{model}"
        options = {"one_model": True, "labels_topic": topic.labels, "fields": {"time": "at"}}
        before = len(topic.output())
        with consuming(topic, scratch, joiner=joiner_for(table, model), **options):
            wait_until(lambda: len(topic.records()) > before)
            began = time.perf_counter()
            wait_until(
                lambda: time.sleep(0.5) or len(topic.records()) == before + len(table.times), seconds=3000
            )
            speed = len(table.times) / (time.perf_counter() - began)
        decisions = pd.DataFrame(map(json.loads, topic.output()[before:])).sort_values("id")
        stats = load_kafka(topic.broker, topic.name, group=topic.group)[""].stats()
        alone = served_by_joiner(joiner_for(table, model), table).alerts
        scores = (f1_of_last_two_thirds(table, alerts) for alerts in (decisions["label"].to_numpy(), alone))
        return model, *scores, stats["labels"], stats["unmatched_labels"], f"{speed:,.0f}"

    table = load(folder, "cards")
    with on_apache_kafka(MANY_PARTITIONS) as (topic, scratch):
        events = enumerate(zip(table.times.tolist(), records(table.features), strict=True))
        topic.send_raw((x["customer"], json.dumps(x | {"id": id, "at": at})) for id, (at, x) in events)
        reports = sorted((at, id) for id, at in enumerate(table.report_times.tolist()) if np.isfinite(at))
        topic.send_raw(((None, json.dumps({"id": id, "at": at})) for at, id in reports), "-labels")
        header = ["model", "F1 on Kafka", "in one process", "labels taken", "unmatched", "events a second"]
        print_table(f"A backlog of cards on {MANY_PARTITIONS} partitions", header, map(row, MODELS))


@contextlib.contextmanager
def on_apache_kafka(n_partitions=PARTITIONS):
    with (
        tempfile.TemporaryDirectory() as scratch,
        kafka.running() as broker,
        contextlib.closing(Topic(broker.address, partitions=n_partitions)) as topic,
    ):
        yield topic, Path(scratch)


def clicks(folder):
    frame = pd.read_csv(datasets.read(folder, "events/clicks.csv"), parse_dates=["at", "known_at"])
    times, labels = seconds_of(frame.pop("at")), frame.pop("label").to_numpy(bool)
    report_times = np.where(labels, seconds_of(frame.pop("known_at")), np.inf)
    return Table("clicks", frame, times, labels, report_times, window=13 * 3600)


def shared(folder):
    """With no broker: a joiner for each partition gets the rows that librdkafka would send there."""

    def row(table, key, model):
        partitions = np.array([zlib.crc32(own.encode()) % MANY_PARTITIONS for own in table.features[key]])
        alerts = np.zeros(len(table.times), bool)
        for rows in (partitions == number for number in range(MANY_PARTITIONS)):
            columns = {
                name: getattr(table, name)[rows] for name in ("features", "times", "labels", "report_times")
            }
            alerts[rows] = served_by_joiner(joiner_for(table, model), table._replace(**columns)).alerts
        alone = served_by_joiner(joiner_for(table, model), table).alerts
        return table.name, model, f1_of_last_two_thirds(table, alone), f1_of_last_two_thirds(table, alerts)

    cases = (clicks(folder), "ip"), (load(folder, "cards"), "customer")
    rows = (row(*case, model) for case in cases for model in MODELS)
    print_table("F1", ["table", "model", "one model", f"one for each of {MANY_PARTITIONS} partitions"], rows)


def changelog_reader(topic, one_model):
    name = changelog_of(topic.group, topic.name, is_merged=one_model)
    settings = {"bootstrap.servers": topic.broker, "fetch.wait.max.ms": 10, **QUIET}
    return contextlib.closing(LogReader(settings, "reader", name, [0]))


def size_of(record):
    return len(record.key()) + len(record.value() or b"")


def bytes_by_commit(topic, table, one_model):
    """Sends what 5 seconds bring, and waits for its commit. So hours of traffic take minutes."""
    last_record = b"progress" if one_model else b"0:"

    def is_committed():
        arrived = list(log.records())
        sizes[-1] += sum(map(size_of, arrived))
        return any(record.key() == last_record for record in arrived)

    sizes, lines, n_events = [], [], 0
    with changelog_reader(topic, one_model) as log:
        for _, line in messages(table):
            lines.append((None, line))
            n_events += b'"x"' in line
            if n_events == EVENTS_A_COMMIT:
                topic.send_raw(lines)
                sizes.append(0)
                wait_until(is_committed)
                lines, n_events = [], 0
        wait_until(topic.is_committed)
        is_committed()
    return sizes


def state(folder):
    def row(one_model):
        with on_apache_kafka(1) as (topic, scratch):
            options = {"joiner": joiner_for(table, "Boosted"), "one_model": one_model}
            with consuming(topic, scratch, checkpoint_every=0.01, **options):
                topic.send_raw([(None, "Not JSON, but its dead letter shows that the consumer is up.")])
                wait_until(topic.is_committed)
                sizes = bytes_by_commit(topic, table, one_model)
            time.sleep(30)  # Kafka's cleaner looks every 15 seconds.
            with changelog_reader(topic, one_model) as log:
                read = list(log.records())
            live = {record.key(): record for record in read}
            megabytes = [sum(map(size_of, own)) / 1e6 for own in (read, filter(len, live.values()))]
            takeovers = seconds_to_take_over(topic, scratch, table) if one_model else ()
        a_day = [
            np.mean(own) * EVENTS_A_DAY / EVENTS_A_COMMIT / 1e9 for own in (sizes, sizes[len(sizes) // 2 :])
        ]
        way = "--one-model" if one_model else "a model for each key"
        return (
            way,
            f"{np.median(sizes):,.0f}",
            *a_day,
            *(f"{figure:.1f}" for figure in (*megabytes, *takeovers)),
        )

    table = first_rows(load(folder, "cards"), EVENTS_FOR_STATE)
    header = [
        "way",
        "median commit, bytes",
        "GB a day",
        "in the second half",
        "recovery reads, MB",
        "live, MB",
    ]
    header += ["takeover after SIGKILL, s", "after SIGTERM, s"]
    print_table("Boosted at 10 events a second", header, map(row, (True, False)))


class Instance:
    def __init__(self, topic, scratch, options):
        command = [sys.executable, "-m", "ocmo", "consume", "--one-model", f"--broker={topic.broker}"]
        command += [f"--topic={topic.name}", f"--group={topic.group}", *options]
        with tempfile.NamedTemporaryFile(dir=scratch, delete=False) as log:
            self._log = Path(log.name)
            self.process = subprocess.Popen(command, stderr=log)

    def wait_for(self, words):
        wait_until(lambda: words in self._log.read_text(), self.process)
        return self


@contextlib.contextmanager
def instances(topic, scratch, options):
    """Gives a function that starts one."""

    def start():
        instance = Instance(topic, scratch, options)
        processes.enter_context(instance.process)
        processes.callback(instance.process.kill)
        return instance

    with contextlib.ExitStack() as processes:
        yield start


def seconds_until_it_leads(standby):
    began = time.perf_counter()
    standby.wait_for("ready: the events")
    return time.perf_counter() - began


def seconds_to_take_over(topic, scratch, table):
    """With the default settings."""
    seconds = []
    with instances(
        topic, scratch, [f"--window={table.window}", "--missing=false", "--model=boosted"]
    ) as start:
        leader = start().wait_for("ready: the events")
        for end in subprocess.Popen.kill, subprocess.Popen.terminate:
            standby = start().wait_for("standing by")
            end(leader.process)
            seconds.append(seconds_until_it_leads(standby))
            leader = standby
    return seconds


def kills(_folder, options=()):
    """The leader is killed at work, over and over, and each time a new standby is started."""
    sent, seconds = traffic.messages(KILLS * 500), []
    with on_apache_kafka(MANY_PARTITIONS) as (topic, scratch):
        arguments = [*traffic.OPTIONS, f"--labels-topic={topic.labels}", "--checkpoint-every=0.2", *options]
        arguments += [f"--config={name}={value}" for name, value in QUICK_FAILOVER.items()]
        with instances(topic, scratch, arguments) as start:
            leader, size = start().wait_for("ready: the events"), len(sent) // KILLS + 1
            for life in range(KILLS):
                standby = start().wait_for("standing by")
                sender = trickle(topic.send_apart, sent[life * size :][:size])
                kill_soon(leader.process)
                seconds.append(seconds_until_it_leads(standby))
                sender.join()
                leader = standby
            wait_until(topic.is_committed, leader.process)
        for _ in range(100):
            topic.records()
        stats = load_kafka(topic.broker, topic.name, group=topic.group)[""].stats()
        ids = [json.loads(decision)["id"] for decision in topic.output()]
    n_events = sum("x" in message for message in sent)
    lost = stats["late_labels"] + stats["unmatched_labels"] + stats["waiting_labels"]
    figures = {
        "events in the model": f"{stats['events']:,} of {n_events:,}",
        "labels": f"{stats['labels']:,} of {len(sent) - n_events:,}",
        "that missed their event": lost,
        "taken twice": stats["repeated_ids"] + stats["repeated_labels"],
        "decisions missing": n_events - len(set(ids)),
        "sent again": len(ids) - len(set(ids)),
        "takeover, median s": f"{statistics.median(seconds):.1f}",
        "longest": f"{max(seconds):.1f}",
    }
    print_table(f"{KILLS} kills {' '.join(options)}", list(figures), [figures.values()])


if __name__ == "__main__":
    random.seed(0)
    once = functools.partial(kills, options=["--exactly-once"])
    parts = {"backlog": backlog, "shared": shared, "state": state, "kills": kills, "exactly_once": once}
    run_parts(__doc__, parts)
