"""Late labels: when an event is learned, and what becomes of each odd case."""

import datetime
import logging
import pickle
import threading

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from river import linear_model, naive_bayes

import ocmo
from ocmo import cpe, thresholds
from ocmo.consumers import LabelJoiner
from tests.helpers import linear_events, refused, state_of

HOUR = datetime.timedelta(hours=1)
NOON = datetime.datetime(2025, 3, 30, 12)
HIGH, LOW = {"s": 0.9}, {"s": 0.1}


def joiner_of(window=10, missing=None, pos_label=None, **options):
    model = ocmo.ThresholdClassifier(cpe.Precomputed("s"), rule=thresholds.Fixed(0.5), pos_label=pos_label)
    return LabelJoiner(model, window, missing, **options)


def figures(joiner, *names):
    return [joiner.stats()[name] for name in names]


@given(
    st.lists(st.tuples(st.integers(0, 3), st.integers(0, 12)), max_size=60), st.sampled_from([None, False])
)
def test_it_equals_learning_each_event_after_its_window_as_it_was_served(steps, missing):
    window, times = 8, np.cumsum([gap for gap, _ in steps]).tolist()
    events = linear_events(len(steps))
    calls = [(at, False, id) for id, at in enumerate(times)]
    calls += [(at + delay, True, id) for id, (at, (_, delay)) in enumerate(zip(times, steps, strict=True))]
    joiner, twin = LabelJoiner(ocmo.ThresholdClassifier(), window, missing), []
    model = joiner.model.clone()
    for now, is_label, id in sorted(calls):
        while twin and now > times[twin[0][0]] + window:
            due, served = twin.pop(0)
            if (y := events[due][1] if steps[due][1] <= window else missing) is not None:
                model.learn_one(events[due][0], y, served=served)
        if is_label:
            joiner.label(id, events[id][1], now)
        else:
            twin.append((id, model.serve_one(events[id][0])))
            assert joiner.decide(id, events[id][0], now).score == twin[-1][1].score
    assert joiner.model.confusion == model.confusion
    assert figures(joiner, "pending") == [len(twin)]


def test_the_rule_counts_the_decision_that_was_served():
    joiner = LabelJoiner(ocmo.ThresholdClassifier(cpe.Precomputed("s")), 100, False, wait=True)
    alerts = [joiner.decide(at, {"s": 0.6 + at % 7 / 20}, at).label for at in range(400)]
    joiner.flush()
    assert 100 < sum(alerts) < 400
    assert joiner.model.confusion.fp == sum(alerts)


@pytest.mark.parametrize(
    ("window", "start", "step"),
    [
        (1, 0, 1),
        (HOUR, NOON, HOUR),
        (3600, NOON.replace(tzinfo=datetime.UTC), HOUR),
        (pd.Timedelta("1h"), pd.Timestamp(NOON), pd.Timedelta("1h")),
        (np.timedelta64(1, "h"), np.datetime64(NOON, "ns"), np.timedelta64(1, "h")),
        (HOUR, np.int64(1_700_000_000), 3600),
    ],
)
def test_a_label_counts_up_to_the_end_of_the_window(window, start, step):
    joiner = joiner_of(window)
    joiner.decide("in time", HIGH, start)
    joiner.decide("too late", HIGH, start)
    assert joiner.label("in time", True, start + step) == "joined"
    assert joiner.model.confusion.total == 0
    assert joiner.label("too late", True, start + 2 * step) == "late"
    assert figures(joiner, "learned", "unlabelled", "late_labels", "pending") == [1, 1, 1, 0]


@pytest.mark.parametrize(
    ("missing", "pos_label", "y", "cells"),
    [
        (None, None, True, (1, 0, 0, 0)),
        (False, None, "yes", (1, 1, 0, 0)),
        (True, None, -1, (1, 1, 0, 0)),
        ("ham", "spam", "spam", (1, 1, 0, 0)),
        (False, "spam", "ham", (0, 2, 0, 0)),
        (False, 0, 0, (2, 0, 0, 0)),
    ],
)
def test_an_event_with_no_label_counts_as_missing(missing, pos_label, y, cells):
    joiner = joiner_of(10, missing, pos_label)
    joiner.decide(1, HIGH, 0)
    joiner.decide(2, HIGH, 0)
    joiner.label(1, y, 1)
    joiner.advance(11)
    assert tuple(joiner.model.confusion) == cells


def test_answers_come_in_the_users_labels():
    joiner = joiner_of(10, "ham", "spam")
    assert [joiner.decide(id, x, 0).label for id, x in enumerate([HIGH, LOW])] == ["spam", "ham"]


def test_a_repeated_id_gets_its_first_answer_and_is_learned_once():
    joiner = joiner_of(missing=False)
    first = joiner.decide("a", HIGH, 0)
    assert joiner.decide("a", LOW, 1) == first
    assert joiner.decide("a", LOW, 11).score == 0.1
    assert figures(joiner, "events", "learned", "repeated_ids") == [1, 1, 2]
    joiner.decide("a", LOW, 22)
    assert figures(joiner, "events", "pending") == [2, 1]


def test_the_last_label_counts():
    joiner = joiner_of()
    joiner.decide("a", HIGH, 0)
    assert [joiner.label("a", y, 1) for y in (1, 1, 0)] == ["joined", "repeated", "corrected"]
    joiner.flush()
    assert joiner.model.confusion.fp == 1
    assert figures(joiner, "repeated_labels", "corrected_labels") == [1, 1]


def test_a_label_waits_one_window_for_its_event():
    joiner = joiner_of()
    assert [joiner.label(id, True, 0) for id in "ab"] == ["waiting"] * 2
    joiner.decide("a", HIGH, 10)
    joiner.decide("b", HIGH, 11)
    joiner.flush()
    assert figures(joiner, "early_labels", "unmatched_labels", "learned", "waiting_labels") == [1, 1, 1, 0]


def test_an_event_out_of_order_gets_a_whole_window_from_the_clock():
    joiner = joiner_of()
    joiner.advance(100)
    joiner.decide("a", HIGH, 3)
    joiner.advance(110)
    assert joiner.label("a", True, 5) == "joined"
    assert figures(joiner, "out_of_order") == [2]


def test_one_time_far_in_the_future_does_not_stop_learning(caplog):
    joiner = joiner_of(missing=False)
    joiner.decide("in milliseconds", LOW, 1.7e12)
    for at in range(200):
        joiner.decide(at, LOW, 1.7e9 + at)
    assert figures(joiner, "clock_resets", "pending") == [1, 11]
    assert "set back" in caplog.text


def busy_joiner():
    joiner = joiner_of(500, missing=False)
    for at in range(1000):
        joiner.decide(at, HIGH, 1.7e9 + at)
    return joiner


@pytest.mark.parametrize("stray", [1.7e12, 1.7e9 + 5000])
@pytest.mark.parametrize(
    "call", [lambda j, at: j.label("x", True, at), lambda j, at: j.decide(("x", at), LOW, at)]
)
def test_stray_times_in_the_future_close_no_window(call, stray):
    joiner = busy_joiner()
    for more in range(5):
        call(joiner, stray + more)
    joiner = ocmo.from_bytes(ocmo.to_bytes(joiner))
    assert {joiner.label(id, True, 1.7e9 + 1000) for id in range(500, 1000)} == {"joined"}
    joiner.advance(1.7e9 + 1501)
    assert figures(joiner, "stray_times", "pending", "waiting_labels") == [5, 0, 0]


def test_a_leap_that_lasts_is_taken_and_its_first_events_keep_their_window():
    joiner = busy_joiner()
    for at in range(30):
        joiner.decide(("after", at), HIGH, 1.8e9 + at)
    assert figures(joiner, "learned", "pending") == [1000, 30]
    assert joiner.label(("after", 0), True, 1.8e9 + 500) == "joined"


def test_a_batch_of_old_events_closes_no_window():
    joiner = busy_joiner()
    for at in range(2000):
        joiner.decide(("old", at), LOW, 1.6e9 + at)
    assert {joiner.label(id, True, 1.7e9 + 1000) for id in range(500, 1000)} == {"joined"}
    assert figures(joiner, "clock_resets", "out_of_order") == [0, 2000]


def test_without_waiting_a_label_is_learned_as_it_comes():
    joiner = joiner_of(missing=False, wait=False)
    joiner.label("early", True, 0)
    for id in "early", "a", "silent":
        joiner.decide(id, HIGH, 0)
    assert [joiner.label("a", y, 1) for y in (True, True, False)] == ["joined", "repeated", "late"]
    assert (joiner.model.confusion.tp, *figures(joiner, "learned", "pending")) == (2, 2, 1)
    joiner.advance(11)
    assert tuple(joiner.model.confusion) == (2, 1, 0, 0)


def test_past_the_cap_new_events_are_answered_and_old_ones_keep_their_window(caplog):
    joiner = joiner_of(max_pending=3)
    assert all(joiner.decide(id, HIGH, 0).label for id in range(5))
    assert [joiner.label(id, True, 9) for id in (0, 4)] == ["joined", "unsampled"]
    for id in range(100, 110):
        joiner.label(id, True, 9)
    assert figures(joiner, "pending", "overflow", "waiting_labels", "unmatched_labels") == [3, 2, 3, 7]
    assert [record.levelno for record in caplog.records] == [logging.WARNING]


def test_nothing_outlives_its_two_windows():
    joiner = joiner_of(missing=False)

    def size_after(times):
        for at in times:
            joiner.decide(at, HIGH, at)
            joiner.label(at, True, at)
            joiner.label(-at, True, at)
            joiner.label(at - 20, True, at)
        return len(pickle.dumps(joiner))

    assert size_after(range(1000, 1300)) == pytest.approx(size_after(range(1300, 1300 + 8 * 256)), abs=500)


def test_the_event_is_copied():
    joiner, x = LabelJoiner(ocmo.ThresholdClassifier(), 1, True), {"a": 1.0}
    joiner.decide(0, x, 0)
    x["b"] = x.pop("a")
    joiner.flush()
    assert list(joiner.model.classifier.weights) == ["a"]


@pytest.mark.parametrize(
    ("call", "match"),
    [
        (lambda j: j.decide("b", {"a": float("inf")}, 50), "feature 'a'"),
        (lambda j: j.decide("a", [1.0], 50), "dict"),
        (lambda j: j.decide(["b"], {}, 50), "id must be hashable"),
        (lambda j: j.decide(float("nan"), {}, 50), "NaN"),
        (lambda j: j.decide("b", {}, float("nan")), "a time must be"),
        (lambda j: j.decide("b", {}, 10**400), "a time must be"),
        (lambda j: j.decide("b", {}, pd.NaT), "a time must be"),
        (lambda j: j.decide("b", {}, "today"), "a time must be"),
        (lambda j: j.decide("b", {}, NOON), "each time so far was a number"),
        (lambda j: j.decide("b", {}, 50, w=-1), "weight"),
        (lambda j: j.label("a", "maybe", 50), "label 'maybe'"),
        (lambda j: j.label("a", None, 50), "label is missing"),
        (lambda j: j.label("a", "yes", None), "a time must be"),
    ],
)
def test_bad_input_changes_nothing(call, match):
    joiner = LabelJoiner(ocmo.ThresholdClassifier(), 10, False)
    joiner.decide("a", {"a": 1.0}, 0)
    with refused(joiner, match, (ValueError, TypeError)):
        call(joiner)
    assert figures(joiner, "rejected") == [1]


@pytest.mark.parametrize(
    ("options", "match"),
    [
        ({"model": linear_model.LogisticRegression()}, "ThresholdClassifier"),
        ({"window": -HOUR}, "window must be"),
        ({"window": "1h"}, "window must be"),
        ({"missing": "fine"}, "pos_label"),
        ({"explore": 2}, "explore must be"),
        ({"max_pending": 0}, "max_pending must be"),
    ],
)
def test_bad_settings(options, match):
    with pytest.raises(ValueError, match=match):
        LabelJoiner(**{"model": ocmo.ThresholdClassifier(), "window": 1, **options})


def test_an_event_that_the_model_cannot_learn_does_not_block_the_others(caplog):
    joiner = LabelJoiner(ocmo.ThresholdClassifier(naive_bayes.GaussianNB()), 5, False)
    for id, value in enumerate([1.0, "text", 2.0]):
        joiner.decide(id, {"a": value}, 0)
    joiner.flush()
    assert figures(joiner, "learned", "failed") == [2, 1]
    assert "could not learn" in caplog.text


@pytest.mark.parametrize("through", [pickle.dumps, ocmo.to_bytes])
def test_pending_events_are_saved_with_the_model(through):
    events = [({**x, "shop": f"s{id % 3}", (1, 2): None}, y) for id, (x, y) in enumerate(linear_events(90))]

    def play(joiner, ids):
        for id in ids:
            yield joiner.decide(("order", id), events[id][0], NOON + id * HOUR)
            yield joiner.label(("order", id + 3 - id % 2 * 9), events[id][1], NOON + id * HOUR)

    joiner = LabelJoiner(ocmo.ThresholdClassifier(), 8 * HOUR, False, explore=0.5)
    list(play(joiner, range(40)))
    resumed = (pickle.loads if through is pickle.dumps else ocmo.from_bytes)(through(joiner))
    assert list(play(resumed, range(40, 90))) == list(play(joiner, range(40, 90)))
    assert state_of(resumed) == state_of(joiner)


def test_threads_may_share_a_joiner_and_save_it():
    joiner, snapshots = LabelJoiner(ocmo.ThresholdClassifier(), 5, False), []

    def work(name):
        for at, (x, y) in enumerate(linear_events(1000)):
            joiner.decide((name, at), x, at)
            joiner.label((name, at), y, at)
            if at % 100 == 0:
                snapshots.append(ocmo.to_bytes(joiner))

    threads = [threading.Thread(target=work, args=[name]) for name in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    joiner.flush()
    assert joiner.model.confusion.total == 4000
    for snapshot in map(ocmo.from_bytes, snapshots):
        assert snapshot.model.confusion.total == snapshot.stats()["learned"]
