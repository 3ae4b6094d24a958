"""Commits that hold only the messages since the last, and pending events that wait on disk."""

import types

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ocmo
from ocmo.consumers import LabelJoiner
from ocmo.consumers._messages import Message
from ocmo.consumers.kafka import _joiners, _journal
from ocmo.consumers.kafka._answering import Answerer
from ocmo.consumers.kafka._joiners import Joiners, Place
from ocmo.consumers.kafka._reading import Record
from ocmo.consumers.kafka._records import Stored
from ocmo.consumers.service import Service
from tests.consumers import traffic
from tests.consumers.test_records import Log
from tests.helpers import state_of

PLACE = Place(0, "k")


class Consumer:
    """One key's share of a consumer, with no broker."""

    def __init__(self, template, log, **options):
        self.service = Service(template, None, None, **options)
        self.log = log
        self.joiners = Joiners(self.service, lambda _: log, 10, False)
        self.stored = self.joiners.open(PLACE)
        job = types.SimpleNamespace(service=self.service, topics=types.SimpleNamespace(dead_letters=""))
        self._answerer = Answerer(job, types.SimpleNamespace(produce=lambda *_, **__: None))

    def take(self, id, at, x=None, y=None, key="k"):
        record = Record(None, None, None, 0, "", 0, 0, self.stored.offset + 1)
        self._answerer.answer(PLACE, self.stored, [(Message(id, key, at, x, y), record)])
        self.joiners.note_messages(1)

    def commit(self):
        return self.log.finish(self.joiners.save)

    def bytes_of_a_commit(self):
        list(self.commit())
        return sum(len(name) + len(value or b"") for name, value in self.log.written)


def state(joiner):
    return state_of(traffic.in_memory(ocmo.from_bytes(ocmo.to_bytes(joiner))))


def scored_by_p(window):
    return LabelJoiner(ocmo.ThresholdClassifier(ocmo.cpe.Precomputed("p")), window, False)


CONTROLS = [
    {"control": "pin", "threshold": 0.2, "until": 15},
    {"control": "clamp", "min": 0.7, "key": "b"},
    {"control": "release"},
    {"control": "metric", "metric": "f2"},
]
STEPS = st.tuples(
    st.sampled_from(["event"] * 4 + ["label"] * 2 + ["commit"] * 2 + ["refused", "control", "restart"]),
    st.integers(0, 11),
    st.sampled_from([0, 1, 1, 4]),
)


@given(st.lists(STEPS, min_size=20, max_size=50), st.booleans(), st.sampled_from([3, 1000]))
@settings(max_examples=15)
def test_every_prefix_of_a_log_with_journals_holds_a_commit(steps, shared, most):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_joiners, "MOST_IN_HEAP", most)
        patch.setattr(_journal, "MOST_MESSAGES", 3 * most)
        log, now = Log(), 0
        consumer = Consumer(scored_by_p(5), log, shared=shared)
        consumer.take("first", 0, {"p": 0.5})
        list(consumer.commit())
        before = state(consumer.stored.joiner)
        for action, id, gap in steps:
            now, key = now + gap, "ab"[id % 2]
            if action in ("event", "refused"):
                consumer.take(id, now, {"p": id / 12 if action == "event" else "high"}, key=key)
            elif action == "label":
                consumer.take(id, now, y="yes" if gap else 0, key=key)
            elif action == "control":
                consumer.service.controls.apply(CONTROLS[id % 4])
            else:
                after = state(consumer.stored.joiner) if consumer.stored.has_changed else before
                assert all(log.state() in (before, after) for _ in consumer.commit())
                assert log.state() == after
                before = after
                consumer = Consumer(scored_by_p(5), log, shared=shared) if action == "restart" else consumer


def test_a_commit_of_boosted_costs_its_messages_and_gives_the_same_model():
    consumer = Consumer(LabelJoiner(ocmo.ThresholdClassifier(ocmo.cpe.Boosted()), 40, False), Log())
    sizes = []
    for count, message in enumerate(traffic.messages(600), 1):
        x = message.get("x") and message["x"] | {
            "card": f"c{count % 97}",
            "gap": float("nan") if count % 7 else 1,
        }
        consumer.take(message["id"], message["at"], x, message.get("y"))
        if count >= 400 and count % 10 == 0:
            sizes.append(consumer.bytes_of_a_commit())
    assert max(sizes[1:]) < 2000 < sizes[0] / 10
    list(consumer.commit())
    loaded = Stored.load(consumer.log.get, "k", False).joiner
    assert state_of(loaded.model) == state_of(consumer.stored.joiner.model)


def test_a_standby_follows_the_journals_and_loads_only_each_snapshot(monkeypatch):
    leader = Consumer(scored_by_p(30), log := Log())
    standby = Joiners(Service(scored_by_p(30), None, None), lambda _: log, 10, False)
    loads, load, snapshots = [], Stored.load, set()
    monkeypatch.setattr(Stored, "load", lambda *arguments: loads.append(1) or load(*arguments))
    monkeypatch.setattr(_journal, "MOST_MESSAGES", 12)
    for at in range(50):
        leader.take(at, at, {"p": at * 0.618 % 1}, at % 3 == 0 or None)
        list(leader.commit())
        snapshots.add(leader.stored.spans[-1])
        if at % 2:
            standby.follow(PLACE)
    successor = standby.open(PLACE)
    assert len(loads) == len(snapshots) == 4
    assert (successor.journal_ends, successor.offset) == (leader.stored.journal_ends, leader.stored.offset)
    assert state(successor.joiner) == state(leader.stored.joiner)


def test_the_heap_holds_few_of_the_pending_events_and_the_log_no_old_journals(monkeypatch):
    monkeypatch.setattr(_joiners, "MOST_IN_HEAP", 100)
    consumer = Consumer(scored_by_p(300), log := Log())
    for at in range(1500):
        consumer.take(at, at, {"p": at * 0.618 % 1})
        assert _joiners._n_in_heap(consumer.stored.joiner._ledger) <= 110
        if at % 10 == 9:
            list(consumer.commit())
    assert 0 < sum(name.startswith(b"j") for name in log.latest) < 75  # Of 150 commits.
    restarted = Consumer(scored_by_p(300), log).stored.joiner
    assert (restarted.stats()["pending"], _joiners._n_in_heap(restarted._ledger)) == (301, 0)
    assert state(restarted) == state(consumer.stored.joiner)
