"""What only a real broker can show. These run with OCMO_TEST_BROKER=apache, as .ci/run sets it."""

import contextlib
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from confluent_kafka import Producer, TopicPartition
from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource, NewPartitions

from ocmo.cli import main
from ocmo.consumers import consume_kafka, load_kafka
from ocmo.consumers.kafka._client import LogReader
from scripts.kafka import PASSWORD, USER, cluster, free_ports
from tests.consumers import traffic
from tests.consumers.broker import PARTITIONS, QUIET, REAL_BROKER, Topic, apache_kafka
from tests.consumers.test_kafka import SENT, assert_undisturbed, consuming, start, topic
from tests.consumers.test_one_model import IN_ORDER
from tests.consumers.traffic import wait_until

__all__ = ["start", "topic"]
pytestmark = pytest.mark.skipif(REAL_BROKER != "apache", reason="needs OCMO_TEST_BROKER=apache")
EXACTLY_ONCE = ["--exactly-once", "--config=transaction.timeout.ms=8000"]


@pytest.fixture
def admin():
    return apache_kafka().admin()


def run(topic, folder, sent, **options):
    topic.send(sent)
    with consuming(topic, folder, checkpoint_every=0.2, **options) as totals:
        wait_until(topic.is_committed, seconds=60)
    return totals


def stored(topic):
    return traffic.states(load_kafka(topic.broker, topic.name, group=topic.group))


def changelog_of(topic):
    name = f"changelog__{topic.group}--{topic.name}--default"
    with contextlib.closing(
        LogReader({"bootstrap.servers": topic.broker, **QUIET}, "reader", name, range(PARTITIONS))
    ) as log:
        return name, list(log.records())


def expire(admin, topic):
    ends = [TopicPartition(topic.name, number, -1) for number in range(PARTITIONS)]
    for answer in admin.delete_records(ends).values():
        answer.result()


def test_the_models_come_back_when_offsets_input_and_folder_are_all_gone(topic, admin, tmp_path):
    run(topic, tmp_path / "a", SENT[:1000])
    admin.delete_consumer_groups([topic.group])[topic.group].result()
    expire(admin, topic)
    run(topic, tmp_path / "b", SENT[1000:])
    assert stored(topic) == traffic.undisturbed(SENT)[1]


def test_a_state_ahead_of_its_offsets_survives_compaction(topic, admin, tmp_path):
    run(topic, tmp_path / "a", SENT[:600])
    offsets = topic.committed()
    run(topic, tmp_path / "a", SENT[600:1200])
    topic.rewind(offsets)  # As if the offsets' commit had never come.
    name, records = changelog_of(topic)
    eager = {"segment.ms": "100", "min.cleanable.dirty.ratio": "0.01", "delete.retention.ms": "100"}
    entries = [ConfigEntry(*item, incremental_operation=AlterConfigOpType.SET) for item in eager.items()]
    (answer,) = admin.incremental_alter_configs(
        [ConfigResource("topic", name, incremental_configs=entries)]
    ).values()
    answer.result()
    producer = Producer({"bootstrap.servers": topic.broker, **QUIET})

    def is_compacted():
        for number in range(PARTITIONS):  # Only a write closes a segment.
            producer.produce(name, None, b"unused", number, headers=records[0].headers())
        producer.flush()
        heads = [record.key() for record in changelog_of(topic)[1] if record.key().startswith(b"0:")]
        return len(heads) == len(set(heads))

    assert sum(record.key().startswith(b"0:") for record in records) > 8  # Each key has several heads.
    wait_until(is_compacted, seconds=90)
    assert run(topic, tmp_path / "b", SENT[1200:])["replayed"] == 600
    assert stored(topic) == traffic.undisturbed(SENT)[1]


def test_expired_input_gets_a_plain_message_whose_advice_works(topic, admin, tmp_path):
    run(topic, tmp_path, SENT[:500])
    topic.send(SENT[500:600])
    expire(admin, topic)
    with pytest.raises(ValueError, match="expired before they were read"):
        consume_kafka(traffic.joiner(), topic.broker, topic.name, group=topic.group, state_dir=tmp_path)
    admin.delete_consumer_groups([topic.group])[topic.group].result()
    run(topic, tmp_path, SENT[600:])
    assert stored(topic) == traffic.undisturbed(SENT[:500] + SENT[600:])[1]


def test_outputs_are_made_like_the_input_and_nothing_is_made_by_mistake(admin, tmp_path):
    with contextlib.closing(Topic(apache_kafka().address, [""])) as topic:
        before = set(admin.list_topics().topics)
        with pytest.raises(ValueError, match=f"no topic '{topic.name}s'. Did you mean '{topic.name}'"):
            consume_kafka(traffic.joiner(), topic.broker, f"{topic.name}s")
        with pytest.raises(ValueError, match=f"no topic '{topic.name}-decisions'"):
            consume_kafka(traffic.joiner(), topic.broker, topic.name, auto_create_topics=False)
        assert set(admin.list_topics().topics) == before
        run(topic, tmp_path, SENT[:10])
        topics = admin.list_topics().topics
        assert [len(topics[name].partitions) for name in topics.keys() - before] == [PARTITIONS] * 3


def test_more_partitions_are_refused(topic, admin, tmp_path):
    run(topic, tmp_path, SENT[:10])
    admin.create_partitions([NewPartitions(topic.name, 2 * PARTITIONS)])[topic.name].result()
    wait_until(lambda: len(admin.list_topics().topics[topic.name].partitions) > PARTITIONS)
    with pytest.raises(ValueError, match="keys have moved away from their models"):
        consume_kafka(traffic.joiner(), topic.broker, topic.name, group=topic.group, state_dir=tmp_path)


def test_a_failed_login_names_its_cause_and_secrets_need_no_command_line(tmp_path, monkeypatch, capsys):
    settings = tmp_path / "client.properties"
    settings.write_text(f"# Ours\nsecurity.protocol = SASL_SSL\nsasl.mechanism=PLAIN\nsasl.username={USER}\n")
    command = ["consume", "--window=1", f"--broker={apache_kafka().sasl_address}", "--topic=absent"]
    command += [f"--config-file={settings}", "--config=socket.timeout.ms=3000"]
    trusting = [f"--config=ssl.ca.location={apache_kafka().certificate}"]
    for password, more, cause in [
        ("wrong", trusting, "Invalid username or password"),
        (PASSWORD, [], "certificate verify failed"),
        (PASSWORD, trusting, "has no topic 'absent'"),
    ]:
        monkeypatch.setenv("OCMO_KAFKA_SASL_PASSWORD", password)
        assert main([*command, *more]) == 1
        assert cause in capsys.readouterr().err


@pytest.mark.parametrize("one_model", [False, True])
def test_sasl_over_tls(topic, tmp_path, monkeypatch, one_model):
    kafka = apache_kafka()
    monkeypatch.setenv("OCMO_KAFKA_SASL_PASSWORD", PASSWORD)
    config = {"security.protocol": "SASL_SSL", "sasl.mechanism": "PLAIN", "sasl.username": USER}
    config["ssl.ca.location"] = str(kafka.certificate)
    topic.broker = kafka.sasl_address
    run(topic, tmp_path, IN_ORDER[:300], config=config, one_model=one_model)
    models = load_kafka(topic.broker, topic.name, group=topic.group, config=config)
    assert traffic.states(models) == traffic.undisturbed(IN_ORDER[:300], one_model=one_model)[1]


@pytest.mark.parametrize("fate", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "frozen"])
def test_a_standby_takes_over_in_a_transaction_and_each_decision_is_seen_once(topic, start, tmp_path, fate):
    options = ["--one-model", f"--labels-topic={topic.labels}", "--exactly-once"]
    topic.send_apart(IN_ORDER)
    victim = start("a", *options, checkpoint_every=600)
    uncommitted = {"bootstrap.servers": topic.broker, "isolation.level": "read_uncommitted", **QUIET}
    with contextlib.closing(
        LogReader(uncommitted, "reader", f"{topic.name}-decisions", range(PARTITIONS))
    ) as log:
        wait_until(lambda: list(log.records()), victim)
    standby = start("b", *options)
    wait_until(lambda: "standing by" in (tmp_path / "b.log").read_text(), victim, standby)
    assert not topic.output()
    victim.send_signal(fate)
    wait_until(topic.is_committed, standby)
    victim.send_signal(signal.SIGCONT)
    victim.terminate()
    assert victim.wait(100) == (0 if fate == signal.SIGSTOP else -fate)
    assert_undisturbed(topic, standby, IN_ORDER, one_model=True)
    assert len(topic.output()) == len(set(topic.output()))


def test_one_model_reads_partitions_that_are_added_and_goes_on_after_expired_input(
    topic, admin, tmp_path, caplog
):
    events = [message for message in SENT if "x" in message]
    run(topic, tmp_path, events[:100], one_model=True)
    topic.send(events[100:150])
    expire(admin, topic)
    admin.create_partitions([NewPartitions(topic.name, PARTITIONS + 1)])[topic.name].result()
    wait_until(lambda: len(admin.list_topics().topics[topic.name].partitions) > PARTITIONS)
    producer = Producer({"bootstrap.servers": topic.broker, **QUIET})
    producer.produce(topic.name, json.dumps(events[150]), partition=PARTITIONS)
    producer.flush()
    assert run(topic, tmp_path, events[151:200], one_model=True)["events"] == 50
    assert "expired before they were read" in caplog.text


def test_the_changelog_has_small_segments(topic, admin, tmp_path):
    run(topic, tmp_path, SENT[:10])
    (answer,) = admin.describe_configs([ConfigResource("topic", changelog_of(topic)[0])]).values()
    settings = {name: entry.value for name, entry in answer.result().items()}
    assert (settings["cleanup.policy"], settings["segment.bytes"]) == ("compact", str(8 * 2**20))


def test_a_cluster_of_three_loses_the_leader_of_the_changelog(tmp_path):
    with contextlib.ExitStack() as resources:
        brokers = resources.enter_context(cluster(3))
        addresses = ",".join(broker.address for broker in brokers)
        streams = [resources.enter_context(contextlib.closing(Topic(addresses, replicas=3))) for _ in "ab"]
        by_key, merged = streams
        for stream in streams:
            stream.send(SENT[:500])
            options = {"one_model": stream is merged, "exactly_once": True, "checkpoint_every": 0.5}
            resources.enter_context(consuming(stream, tmp_path / stream.name, **options))
            wait_until(stream.is_committed)
        changelog = f"changelog__{merged.group}--{merged.name}--merged"
        partition = brokers[0].admin().list_topics(timeout=30).topics[changelog].partitions[0]
        assert len(partition.replicas) == 3
        for stream in streams:
            stream.send(SENT[500:1000])
        brokers[partition.leader - 1].kill()
        for stream in streams:
            stream.send(SENT[1000:])
        for stream in streams:
            wait_until(stream.is_committed, seconds=400)  # That broker may have been a coordinator too.
            wait_until(lambda stream=stream: len(stream.output()) >= 1500)
            assert sorted(json.loads(decision)["id"] for decision in stream.output()) == list(range(1500))
        assert stored(by_key) == traffic.undisturbed(SENT)[1]
        stats = load_kafka(addresses, merged.name, group=merged.group)[""].stats()
        assert (stats["events"], stats["labels"]) == (1500, len(SENT) - 1500)


@pytest.mark.parametrize("options", [[], EXACTLY_ONCE], ids=["at least once", "exactly once"])
def test_a_broker_restart(topic, start, options):
    process = start("a", *options)
    topic.send(SENT[:500])
    wait_until(topic.output, process)
    topic.send(SENT[500:1000])
    apache_kafka().stop()
    apache_kafka().start()
    topic.send(SENT[1000:])
    assert_undisturbed(topic, process)
    assert not options or len(topic.output()) == len(set(topic.output()))


@pytest.mark.parametrize("fate", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "frozen"])
def test_each_decision_is_seen_once_when_an_instance_stops_in_a_transaction(topic, start, fate):
    topic.send(SENT[:800])
    victim = start("a", *EXACTLY_ONCE, checkpoint_every=6)
    uncommitted = {"bootstrap.servers": topic.broker, "isolation.level": "read_uncommitted", **QUIET}
    with contextlib.closing(
        LogReader(uncommitted, "reader", f"{topic.name}-decisions", range(PARTITIONS))
    ) as log:
        wait_until(lambda: list(log.records()), victim)
    victim.send_signal(fate)
    successor = start("b", *EXACTLY_ONCE)
    wait_until(topic.is_committed, successor)
    victim.send_signal(signal.SIGCONT)
    topic.send(SENT[800:])
    wait_until(topic.is_committed, successor)
    victim.terminate()
    assert victim.wait(100) == (0 if fate == signal.SIGSTOP else -fate)
    assert_undisturbed(topic, successor)
    assert len(topic.output()) == len(set(topic.output()))


def test_a_state_over_the_brokers_limit_on_a_record(topic, tmp_path):
    sent = [{"id": id, "key": "a", "at": 0, "x": {"noise": os.urandom(40_000).hex()}} for id in range(40)]
    assert len(json.dumps(sent)) > 3e6
    run(topic, tmp_path, sent)
    assert stored(topic) == traffic.undisturbed(sent)[1]


def test_the_example_in_the_manual_gives_decisions_and_metrics(topic, start):
    (port,) = free_ports(1)
    start("a", f"--metrics-port={port}", "--control", window=60)
    command = [sys.executable, "-m", "scripts.payments", f"--broker={topic.broker}", f"--topic={topic.name}"]
    assert len(subprocess.check_output(command, cwd=Path(__file__).parents[2]).splitlines()) == 5
    assert traffic.scraped(port)["ocmo_recent_precision"] > 0.1
