"""A joiner as the records of a compacted log."""

import base64
import json
import os
import pickle
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import ocmo
from ocmo.consumers import LabelJoiner
from ocmo.consumers.kafka._records import Stored, key_of
from ocmo.consumers.kafka.by_partition._partitioners import murmur2
from tests.helpers import state_of

FIXTURES = Path(__file__).parent.parent / "io" / "fixtures"


class Log:
    """Keeps a commit's records in the order in which they would reach a changelog."""

    def __init__(self):
        self.latest, self._last, self._deleted, self.written = {}, {}, [], []

    def get(self, name):
        return self.latest.get(name)

    def put(self, name, value):
        self.written.append((name, value))

    def put_last(self, name, value):
        self._last[name] = value

    def delete(self, name):
        self._deleted.append((name, None))

    def commit(self, stored, key="k"):
        """Yields after each record."""
        stored.offset += 1
        return self.finish(lambda: stored.save(self, key))

    def finish(self, save):
        self.written, self._last, self._deleted = [], {}, []
        save()
        self.written += [*self._last.items(), *self._deleted]
        for name, value in self.written:
            self.latest.pop(name) if value is None else self.latest.update({name: value})
            yield

    def state(self):
        stored = Stored.load(self.get, "k", False)
        return stored and state_of(stored.joiner)


STEPS = st.tuples(
    st.sampled_from(["event"] * 3 + ["label"] * 2 + ["commit", "restart"]),
    st.integers(0, 12),
    st.sampled_from([0, 0, 1, 1, 4, -3, 1e9]),
    st.booleans(),
)


@given(st.lists(STEPS, min_size=20, max_size=70), st.booleans(), st.sampled_from([3, 100]))
@pytest.mark.slow
def test_every_prefix_of_the_log_holds_the_last_commit_or_this_one(steps, wait, cap):
    twin = LabelJoiner(
        ocmo.ThresholdClassifier(rule=ocmo.thresholds.OFO()), 5, False, wait=wait, max_pending=cap
    )
    log, stored, now, before = Log(), Stored(pickle.loads(pickle.dumps(twin))), 0, None
    for action, id, gap, y in steps:
        at, now = now + gap, now + (gap if abs(gap) < 9 else 0)
        if action in ("event", "label"):
            for joiner in twin, stored.joiner:
                joiner.decide(id, {"a": id}, at) if action == "event" else joiner.label(id, y, at)
            continue
        after = state_of(twin)
        assert all(log.state() in (before, after) for _ in log.commit(stored))
        assert log.state() == (before := after)
        stored = Stored.load(log.get, "k", False) if action == "restart" else stored


def test_a_commit_costs_what_changed_and_the_log_what_is_pending():
    def sizes(window):
        log, stored = Log(), Stored(LabelJoiner(ocmo.ThresholdClassifier(cpe_score), window, False))
        for at in range(6000):
            stored.joiner.decide(at, {"p": at * 0.618 % 1}, at)
            if at % 100 == 99:
                stored.joiner.label(at - window // 2, True, at)
                list(log.commit(stored))
        assert log.state() == state_of(stored.joiner)
        return sum(len(value or b"") for _, value in log.written), len(log.latest)

    cpe_score = ocmo.cpe.Precomputed("p")
    (few, few_records), (many, _) = sizes(200), sizes(4000)
    assert many < 1.2 * few
    assert few_records < 10


def test_a_large_state_is_split_into_records_that_a_broker_takes():
    log, stored = Log(), Stored(LabelJoiner(ocmo.ThresholdClassifier(), 1))
    for id in range(30):
        stored.joiner.decide(id, {"noise": os.urandom(40_000).hex()}, 0)
    list(log.commit(stored, "a:1"))
    assert sum(map(len, log.latest.values())) > 1e6 > max(map(len, log.latest.values()))
    assert list(filter(None, map(key_of, log.latest))) == ["a:1"]
    assert state_of(Stored.load(log.get, "a:1", False).joiner) == state_of(stored.joiner)


@pytest.mark.parametrize("version", [1, 2])
def test_records_of_earlier_releases_open_and_are_replaced(version):
    fixture, log = json.loads((FIXTURES / f"changelog-format-{version}.json").read_text()), Log()
    log.latest = {name.encode(): base64.b64decode(value) for name, value in fixture["records"].items()}
    stored = Stored.load(log.get, "k", False)
    assert len(log.latest) > 1
    assert (stored.offset, stored.joiner.stats()["pending"]) == (fixture["offset"], fixture["pending"])
    assert stored.joiner.model.score_one(fixture["x"]) == pytest.approx(fixture["score"])
    assert all(stored.joiner.lookup(id).y for id in fixture.get("reported", ()))
    assert stored.joiner.stats()["waiting_labels"] == fixture.get("waiting_labels", 0)
    stored.joiner.decide("new", fixture["x"], 100)
    list(log.commit(stored))
    assert log.state() == state_of(stored.joiner)
    assert b"1:k" not in log.latest


def test_murmur2_gives_the_values_in_kafkas_own_tests():
    expected = {
        b"21": -973932308,
        b"foobar": -790332482,
        b"a-little-bit-long-string": -985981536,
        b"abc": 479470107,
    }
    assert {key: murmur2(key) for key in expected} == {key: bits % 2**32 for key, bits in expected.items()}
