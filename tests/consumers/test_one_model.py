"""One instance that merges all partitions and a topic of labels, and its standby."""

import json
import logging

import pytest

import ocmo
from ocmo.consumers import LabelJoiner, consume_kafka, load_kafka
from ocmo.consumers.kafka.merged import _leader
from tests.consumers import traffic
from tests.consumers.broker import QUICK_FAILOVER
from tests.consumers.test_kafka import SENT, assert_undisturbed, consuming, start, topic
from tests.consumers.traffic import wait_until

__all__ = ["start", "topic"]

# No two have the same time, and the last is an event, so they can be merged in only one way.
IN_ORDER = [message if "x" in message else message | {"at": message["at"] + 0.5} for message in SENT]
IN_ORDER = [message for message in IN_ORDER if message["at"] <= 1499]


def models_of(topic):
    return load_kafka(topic.broker, topic.name, group=topic.group)


@pytest.mark.parametrize("one_model", [True, False])
def test_backlogs_of_events_and_labels_give_what_one_stream_does(topic, tmp_path, one_model):
    sent = [{k: v for k, v in one.items() if k != "key" or "x" in one or not one_model} for one in IN_ORDER]
    topic.send_apart(sent)
    with consuming(topic, tmp_path, checkpoint_every=0.2, one_model=one_model, labels_topic=topic.labels):
        wait_until(topic.is_committed)
    decisions, states = traffic.undisturbed(sent, one_model=one_model)
    wait_until(lambda: len(topic.output()) == len(decisions))
    assert (set(topic.output()), traffic.states(models_of(topic))) == (decisions, states)


def test_one_budget_covers_all_keys_and_idle_labels_stall_nothing(topic, tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(_leader, "QUIET_SECONDS", 0.3)
    caplog.set_level(logging.INFO)
    model = ocmo.ThresholdClassifier(ocmo.cpe.Precomputed("p"), metric="alerts=5/1d")
    options = {"joiner": LabelJoiner(model, 500, False), "one_model": True, "labels_topic": topic.labels}
    with consuming(topic, tmp_path, checkpoint_every=0.2, **options):
        wait_until(lambda: "ready" in caplog.text)
        sent = [
            {"id": n, "key": f"shop-{n % 30}", "at": 400 * n, "x": {"p": n * 0.618 % 1}} for n in range(200)
        ]
        topic.send(sent)
        wait_until(lambda: len(topic.output()) == 200)
        topic.send_apart([{"id": 199, "at": 80_000, "y": True}])
        wait_until(topic.is_committed)
    assert 0 < sum(json.loads(decision)["label"] for decision in topic.output()) <= 5
    assert "budget applies" not in caplog.text
    assert models_of(topic)[""].lookup("199").y is True
    for options in {"state_dir": tmp_path}, {"labels_topic": topic.labels, "config": QUICK_FAILOVER}:
        with pytest.raises(ValueError, match="name a new --group"):
            consume_kafka(traffic.joiner(), topic.broker, topic.name, group=topic.group, **options)


def test_mistakes_are_named(topic):
    for options, match in [
        ({"labels_topic": topic.name}, "both events and labels"),
        ({"labels_topic": f"{topic.name}-lables"}, "Did you mean"),
        ({"labels_topic": f"{topic.name}-decisions"}, "its own output"),
        ({"one_model": True, "commit_every": 3}, "commit_every= is for Quix"),
    ]:
        with pytest.raises((ValueError, TypeError), match=match):
            consume_kafka(traffic.joiner(), topic.broker, topic.name, **options)


@pytest.mark.slow
def test_a_standby_goes_on_where_the_leader_died(topic, start, tmp_path):
    options = ["--one-model", f"--labels-topic={topic.labels}"]
    half = next(place for place in range(700, 800) if "x" in IN_ORDER[place - 1])
    topic.send_apart(IN_ORDER[:half])
    processes = {name: start(name, *options) for name in "ab"}

    def standing_by():
        return [name for name in "ab" if "standing by" in (tmp_path / f"{name}.log").read_text()]

    wait_until(lambda: topic.is_committed() and standing_by(), *processes.values())
    standby = processes.pop(standing_by()[0])
    (leader,) = processes.values()
    leader.kill()
    topic.send_apart(IN_ORDER[half:])
    assert_undisturbed(topic, standby, IN_ORDER, one_model=True)
