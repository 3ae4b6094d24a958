"""Events and labels from several sources, in order of time."""

import io
import json
import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

import ocmo
from ocmo.consumers import LabelJoiner, consume
from ocmo.consumers._merging import Merge
from tests.consumers import traffic

SENT = traffic.messages(400)
EVENTS = [message for message in SENT if "x" in message]
LABELS = [message for message in SENT if "y" in message]


@given(
    st.lists(st.tuples(st.booleans(), st.lists(st.integers(0, 30))), min_size=1, max_size=5),
    st.randoms(use_true_random=False),
)
def test_a_backlog_passes_in_order_of_time_however_it_is_read(backlogs, random):
    merge = Merge(window=100)
    unread = {}
    for number, (has_events, times) in enumerate([(True, [0]), *backlogs]):
        items = [(at, not has_events, number, place) for place, at in enumerate(sorted(times))]
        unread[merge.new_source(has_events=has_events)] = items
    expected = sorted(item for items in unread.values() for item in items)
    taken = []
    while unread:
        source = random.choice(list(unread))
        if unread[source]:
            item = unread[source].pop(0)
            source.add(item, item[0])
        else:
            source.is_idle = True
            del unread[source]
        taken += merge.take(random.choice([1, 2, 100]))
    assert taken + merge.take(1000, events_have_stopped=True) == expected


def merge_of(event_times, label_times):
    merge = Merge(window=10)
    for has_events, times in (True, event_times), (False, label_times):
        source = merge.new_source(has_events=has_events)
        source.is_idle = True
        for at in times:
            source.add(("event" if has_events else "label", at), at)
    return merge


def test_labels_wait_for_a_later_event_and_never_run_more_than_a_window_ahead():
    merge = merge_of([5], [4, 5, 15, 16])
    assert merge.take(100) == [("label", 4), ("event", 5)]
    assert merge.take(100, events_have_stopped=True) == [("label", 5), ("label", 15)]
    assert "more than a window" in merge.trouble()
    assert merge_of([], [1]).take(100, events_have_stopped=True) == []


def test_neither_a_stray_time_nor_a_bad_message_holds_up_its_source():
    merge = merge_of([1, 3, 5], [1e12, None, 2, 2, 2, 4])
    assert [at for kind, at in merge.take(100) if kind == "label" and at != 1e12] == [None, 2, 2, 2, 4]
    assert (merge.event_time, merge.trouble()) == (5, None)
    assert merge_of([None], []).take(100) == [("event", None)]


def run(messages, **options):
    output = io.BytesIO()
    models = consume(traffic.joiner(), messages, output, **options)
    return output.getvalue().splitlines(), traffic.states(models)


@pytest.mark.parametrize("one_model", [False, True])
def test_a_file_of_labels_gives_what_one_stream_does(tmp_path, one_model):
    (tmp_path / "labels").write_bytes(traffic.as_lines(LABELS).rstrip())
    expected = run(SENT, one_model=one_model)
    assert len(expected[1]) == (1 if one_model else 8)
    assert run(EVENTS, labels=LABELS, one_model=one_model) == expected
    assert run(EVENTS, labels=tmp_path / "labels", one_model=one_model) == expected


def test_a_run_goes_on_in_a_file_of_labels_that_has_grown(tmp_path):
    options = {"labels": tmp_path / "labels", "checkpoint": tmp_path / "state", "one_model": True}
    (tmp_path / "labels").write_bytes(traffic.as_lines(label for label in LABELS if label["at"] < 200))
    first, _ = run(EVENTS[:200], **options)
    (tmp_path / "labels").write_bytes(traffic.as_lines(LABELS))
    second, states = run(EVENTS[200:], **options)
    assert (first + second, states) == run(SENT, one_model=True)


def test_labels_that_are_added_during_a_run_are_read_and_a_quiet_pipe_stalls_nothing(tmp_path):
    os.mkfifo(pipe := tmp_path / "labels")
    writer = os.open(pipe, os.O_RDWR)
    os.write(writer, b"\n")

    def events():
        yield {"id": 1, "at": 0, "x": {"p": 0.5}}
        os.write(writer, b'{"id": 1, "at": 1, "y": true}\n')
        yield {"id": 2, "at": 2, "x": {"p": 0.5}}

    joiner = LabelJoiner(ocmo.ThresholdClassifier(ocmo.cpe.Precomputed("p")), 10)
    models = consume(joiner, events(), io.StringIO(), labels=pipe)
    os.close(writer)
    assert models[""].lookup("1").y is True


def test_mistakes_among_the_labels_are_named(caplog):
    refused = io.StringIO()
    labels = ["{oops", EVENTS[0], {"id": 1, "at": 1e9, "y": True}]
    run(EVENTS[:3], labels=labels, dead_letters=refused)
    letters = [json.loads(line) for line in refused.getvalue().splitlines()]
    assert [letter["line_of_labels"] for letter in letters] == [1, 2]
    assert "came among the labels" in letters[1]["reason"]
    assert "labels wait for later events" in caplog.text


def test_one_model_refuses_to_leave_the_models_of_keys_behind(tmp_path):
    start = consume(traffic.joiner(), SENT[:20], io.StringIO(), checkpoint=tmp_path / "state")
    for options in {"start": start}, {"checkpoint": tmp_path / "state"}:
        with pytest.raises(ValueError, match="a model for each key"):
            run([], one_model=True, **options)
