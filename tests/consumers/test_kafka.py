"""The Kafka consumer as real processes, which are killed."""

import contextlib
import itertools
import json
import shutil
import signal
import subprocess
import sys
import threading

import pytest
from confluent_kafka import Producer

import ocmo
from ocmo.consumers import LabelJoiner, PerKey, consume_kafka, load_kafka
from ocmo.consumers.kafka._client import Interrupted
from ocmo.consumers.kafka.by_partition import _quix
from scripts.kafka import free_ports
from tests.consumers import traffic
from tests.consumers.broker import QUICK_FAILOVER, QUIET, Topic, running_broker
from tests.consumers.traffic import wait_until
from tests.helpers import train

SENT = traffic.messages(1500)


@pytest.fixture
def topic():
    with running_broker() as broker, contextlib.closing(Topic(broker)) as topic:
        yield topic


@pytest.fixture
def start(topic, tmp_path):
    processes = []

    def start(name, *options, window=traffic.WINDOW, checkpoint_every=1):
        command = [sys.executable, "-m", "ocmo", "consume", "--broker", topic.broker]
        command += [f"--window={window}", "--missing=false", f"--checkpoint-every={checkpoint_every}"]
        command += ["--topic", topic.name, "--group", topic.group, "--state-dir", tmp_path / name]
        command += [f"--config={name}={value}" for name, value in QUICK_FAILOVER.items()]
        with open(tmp_path / f"{name}.log", "a") as log:
            processes.append(subprocess.Popen([*command, *options], stderr=log))
        return processes[-1]

    yield start
    for process in processes:
        process.kill()
        process.wait()
    for log in tmp_path.glob("*.log"):
        print(log.name, log.read_text())


def kill_with_work_in_hand(topic, process, messages):
    """Kill as soon as decisions on `messages` come out, which is nearly always before their commit."""
    before = len(topic.output())
    topic.send(messages)
    wait_until(lambda: len(topic.output()) > before, process)
    process.kill()
    process.wait()


def assert_undisturbed(topic, process, sent=SENT, **options):
    wait_until(topic.is_committed, process)
    process.terminate()
    assert process.wait(100) == 0
    decisions, states = traffic.undisturbed(sent, **options)
    wait_until(lambda: len(set(topic.output())) >= len(decisions), seconds=20)
    assert set(topic.output()) == decisions
    assert traffic.states(load_kafka(topic.broker, topic.name, group=topic.group)) == states


@pytest.mark.slow
def test_sigkill_and_then_the_loss_of_the_state_folder(topic, start, tmp_path):
    for part, lose_folder in (SENT[:600], False), (SENT[600:1200], True):
        process = start("a", "--max-live=5")
        topic.send(part[:300])
        wait_until(topic.is_committed, process)
        kill_with_work_in_hand(topic, process, part[300:])
        if lose_folder:
            shutil.rmtree(tmp_path / "a")
    topic.send(SENT[1200:])
    assert_undisturbed(topic, start("a"))


@pytest.mark.slow
def test_one_of_two_instances_dies(topic, start, tmp_path):
    topic.send(SENT[:500])
    first = start("a")
    wait_until(topic.is_committed, first)
    second = start("b")
    wait_until(lambda: any((tmp_path / "b").rglob("CURRENT")), first, second)
    topic.send(SENT[500:1000])
    wait_until(topic.is_committed, first, second)
    kill_with_work_in_hand(topic, second, SENT[1000:1400])
    topic.send(SENT[1400:])
    assert_undisturbed(topic, first)


@pytest.mark.slow
def test_an_instance_that_freezes_past_its_session_redoes_its_work(topic, start, tmp_path):
    topic.send(SENT[:500])
    frozen = start("a", checkpoint_every=3)
    wait_until(topic.output, frozen)
    frozen.send_signal(signal.SIGSTOP)
    topic.send(SENT[500:1000])
    successor = start("b")
    wait_until(topic.is_committed, successor)
    frozen.send_signal(signal.SIGCONT)
    topic.send(SENT[1000:])
    wait_until(lambda: "is redone" in (tmp_path / "a.log").read_text(), frozen)
    frozen.terminate()
    assert frozen.wait(100) == 0
    assert_undisturbed(topic, successor)


@contextlib.contextmanager
def consuming(topic, folder, **options):
    stop, totals = threading.Event(), {}
    options = {"group": topic.group, "state_dir": folder, "config": QUICK_FAILOVER, "stop": stop} | options
    joiner = options.pop("joiner", None) or traffic.joiner()

    def run():
        try:
            totals.update(consume_kafka(joiner, topic.broker, topic.name, **options))
        except Exception as error:
            traffic.thread_errors.append(error)

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    try:
        yield totals
    finally:
        stop.set()
        thread.join(200)
    assert not thread.is_alive(), "the consumer does not stop"
    wait_until(lambda: not traffic.thread_errors)


@pytest.mark.slow
def test_dead_letters_a_clean_stop_and_a_replay(topic, tmp_path):
    event = json.dumps({"id": 1, "key": "a", "x": {"a": 1}})
    topic.send_raw(
        [("a", "{oops"), ("a", None), (None, event), ("b", event), ("c", '{"id":1,"x":{"a":1e999}}')]
    )
    topic.send(SENT[:200])
    decisions, _ = traffic.undisturbed(SENT[:200])
    with consuming(topic, tmp_path, checkpoint_every=1000) as totals:
        wait_until(lambda: len(topic.output()) == len(decisions) and len(topic.output("dead-letters")) == 5)
    assert (totals["events"], totals["rejected"]) == (len(decisions), 5)
    reasons = " ".join(json.loads(letter)["reason"] for letter in topic.output("dead-letters"))
    assert all(word in reasons for word in ["not JSON", "empty", "no key", "keyed by 'b'", "feature 'a'"])

    assert topic.is_committed()

    topic.send(SENT[200:400])
    with consuming(topic, tmp_path, checkpoint_every=0.2):
        wait_until(topic.is_committed)
    topic.rewind()
    with consuming(topic, tmp_path, checkpoint_every=0.2) as totals:
        wait_until(topic.is_committed)
    assert (totals["events"], totals["replayed"]) == (0, 400)
    models = load_kafka(topic.broker, topic.name, group=topic.group)
    assert traffic.states(models) == traffic.undisturbed(SENT[:400])[1]


def test_mistakes_are_named(topic):
    for broker, options, match in [
        ("", {}, "broker must be"),
        (topic.broker, {"output": topic.name}, "its own output"),
        (topic.broker, {"config": {"no.such.setting": 1}}, "no.such.setting"),
    ]:
        with pytest.raises(ValueError, match=match):
            consume_kafka(traffic.joiner(), broker, topic.name, **options)
    with pytest.raises(ValueError, match="no models"):
        load_kafka(topic.broker, topic.name)


def test_a_huge_key_is_a_dead_letter(topic, tmp_path):
    topic.send_raw([("k" * 600_000, json.dumps({"id": 1, "x": {"a": 1}}))])
    with consuming(topic, tmp_path, checkpoint_every=0.2):
        wait_until(topic.is_committed)
    wait_until(lambda: topic.output("dead-letters"))
    assert "key is longer" in json.loads(topic.output("dead-letters")[0])["reason"]


def test_labels_from_a_producer_with_another_partitioner_are_a_loud_error(topic, tmp_path, caplog):
    topic.send(message for message in SENT[:300] if "x" in message)
    with consuming(topic, tmp_path, checkpoint_every=0.2) as totals:
        wait_until(topic.is_committed)
        like_java = Producer({"bootstrap.servers": topic.broker, "partitioner": "murmur2_random", **QUIET})
        for shop in range(100, 120):
            like_java.produce(topic.name, json.dumps({"id": 1, "y": True}), f"shop-{shop}")
        like_java.flush()
        wait_until(topic.is_committed)
    assert totals["rejected"] > 10
    (error,) = [record.getMessage() for record in caplog.records if record.levelname == "ERROR"]
    assert "events are placed by CRC32" in error


def test_the_recipe_for_repartitioning_keeps_every_score(topic, tmp_path):
    start = PerKey(ocmo.ThresholdClassifier(features=ocmo.features.Reader(text="note")))
    for model in start.template, start["idle"], start["idle"]:
        train(model, [({"note": "pay now"}, True), ({"note": "thanks"}, False)] * 20)
    x, joiner = {"note": "Pay NOW"}, LabelJoiner(start.template, 100)
    topic.send([{"id": 1, "key": "busy", "x": x}])
    with consuming(topic, tmp_path, checkpoint_every=0.2, start=start, joiner=joiner):
        wait_until(topic.is_committed)
    loaded = load_kafka(topic.broker, topic.name, group=topic.group)
    for key in "busy", "idle", "new":
        assert loaded[key].model.score_one(x) == start[key].score_one(x) > 0.9


def test_control_comes_only_from_its_own_topic_and_outlives_a_restart(topic, tmp_path):
    def last_threshold(id):
        topic.send([{"id": id, "key": "a", "x": {"a": 1}}])
        wait_until(lambda: len(topic.output()) == id)
        return json.loads(topic.output()[-1])["threshold"]

    topic.send_raw([("a", '{"control": "pin", "threshold": 0.1}')])
    topic.send_raw([(None, '{"control": "pin", "threshold": 0.9, "key": "a", "for": 3600}')], "-control")
    ids = itertools.count(1)
    with consuming(topic, tmp_path) as totals:
        assert last_threshold(next(ids)) == 0.5
    assert totals["rejected"] == 1
    with consuming(topic, tmp_path, control=True):
        assert last_threshold(next(ids)) == 0.9
        topic.send_raw([(None, '{"control": "release"}')], "-control")
        wait_until(lambda: last_threshold(next(ids)) == 0.5, seconds=20)


def test_a_shared_model_for_each_partition_and_its_metrics(topic, tmp_path):
    (port,) = free_ports(1)
    topic.send(SENT)
    with consuming(topic, tmp_path, checkpoint_every=0.2, shared=True, metrics_port=port):
        wait_until(topic.is_committed)
        figures = traffic.scraped(port)
    models = load_kafka(topic.broker, topic.name, group=topic.group)
    assert all(key.startswith("partition ") for key in models)
    assert sum(joiner.stats()["pending"] for _, joiner in models.items()) == figures["ocmo_pending_labels"]
    assert (figures["ocmo_events_total"], figures["ocmo_consumer_lag"]) == (1500, 0)


def test_a_changelog_that_escapes_its_pause_is_not_taken_for_input(topic, tmp_path, monkeypatch):
    monkeypatch.setattr("quixstreams.kafka.consumer.BaseConsumer.pause", lambda *_: None)
    with consuming(topic, tmp_path, checkpoint_every=0.2) as totals:
        for part in SENT[:50], SENT[50:100]:
            topic.send(part)
            wait_until(topic.is_committed)
    assert (totals["events"] + totals["labels"], totals["rejected"]) == (100, 0)


def test_the_latest_offset_is_honoured(topic, tmp_path):
    topic.send(SENT[:100])
    ids = itertools.count(10_000)
    with consuming(topic, tmp_path, config=QUICK_FAILOVER | {"auto.offset.reset": "latest"}):
        wait_until(lambda: topic.send([{"id": next(ids), "key": "a", "x": {"a": 1}}]) or topic.output())
    assert min(json.loads(decision)["id"] for decision in topic.output()) >= 10_000


def test_offsets_that_are_never_sent_interrupt_the_commit(monkeypatch):
    monkeypatch.setattr(_quix, "TIMEOUT", 0.05)
    answer = threading.Event()
    with pytest.raises(Interrupted, match="coordinator has not answered"):
        _quix._with_deadline(answer.wait)()
    answer.set()
    monkeypatch.undo()
    sent = []
    _quix._with_deadline(sent.append)("offsets")
    assert sent == ["offsets"]
    with pytest.raises(ValueError, match="refused"):
        _quix._with_deadline(int)("refused")
