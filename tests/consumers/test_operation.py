"""Watching a consumer, and overruling it."""

import datetime
import io
import json
import pickle
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import ocmo
from ocmo import cpe
from ocmo.consumers import LabelJoiner, backfill, consume
from scripts.kafka import free_ports
from tests.consumers import traffic
from tests.helpers import linear_events, refused

EVENTS = linear_events(8_000)


def feed(joiner, events, start=0, delay=20):
    for at, (x, _) in enumerate(events, start):
        joiner.decide(at, x, at)
        if at - delay >= start and events[at - delay - start][1]:
            joiner.label(at - delay, True, at)


def decisions(messages, joiner=None, **options):
    output, letters = io.BytesIO(), io.BytesIO()
    consume(joiner or traffic.joiner(), messages, output, dead_letters=letters, **options)
    return [[json.loads(line) for line in file.getvalue().splitlines()] for file in (output, letters)]


def test_a_calm_stream_has_recent_figures_and_no_trouble(caplog):
    joiner = traffic.joiner()
    feed(joiner, EVENTS)
    stats = joiner.stats()
    assert not caplog.records
    assert stats["status"] == joiner.model.stats()["status"]
    assert (stats["label_delay"], stats["unknown_features"]) == (20, 0)
    assert stats["recent_precision"] == pytest.approx(stats["precision"], abs=0.05)
    feed(joiner, [(x, not y) for x, y in EVENTS[:1500]], 8_000)
    assert abs(joiner.stats()["recent_precision"] - joiner.stats()["precision"]) > 0.02


@pytest.mark.parametrize("model", [cpe.Logistic(), cpe.Boosted(hash_bits=12)], ids=str)
@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda x: {name.upper(): value for name, value in x.items()}, "the input has shifted"),
        (lambda x: x | {"a": x["a"] + 6}, "the scores have shifted"),
    ],
)
def test_a_shift_is_in_the_status_and_is_logged_once(model, change, words, caplog, recwarn):
    joiner = LabelJoiner(ocmo.ThresholdClassifier(model.clone()), 1000, False, wait=True)
    feed(joiner, EVENTS[:6000])
    feed(joiner, [(change(x), y) for x, y in EVENTS[6000:6700]], 6000)
    assert words in pickle.loads(pickle.dumps(joiner)).stats()["status"]
    assert sum(words in message for message in caplog.messages) == 1


def test_times_in_milliseconds_are_named_and_so_are_the_lost_labels(caplog):
    decisions([message | {"at": 1.7e12 + 1000 * message["at"]} for message in traffic.messages(600, keys=1)])
    assert "looks like milliseconds" in caplog.messages[0]
    assert any(text.startswith("key 'shop-0'") and "labels are lost" in text for text in caplog.messages)


def test_a_joiner_is_pinned_clamped_and_released():
    joiner, day = traffic.joiner(), lambda number: datetime.datetime(2025, 1, number)
    joiner.pin(0.2, until=day(3))
    joiner = ocmo.from_bytes(ocmo.to_bytes(joiner))
    assert joiner.decide(1, {"a": 1}, day(1))[:3] == (True, 0.5, 0.2)
    assert joiner.stats()["status"].startswith("the threshold is pinned at 0.2 until")
    assert joiner.decide(2, {"a": 1}, day(3)).threshold == joiner.model.threshold
    assert joiner.model.confusion.fp == 1
    joiner.clamp(low=0.8)
    assert joiner.decide(3, {"a": 1}, day(3)).threshold == joiner.stats()["threshold"] == 0.8
    with refused(joiner, "must not exceed"):
        joiner.clamp(0.9, 0.1)
    joiner.release()
    assert joiner.decide(4, {"a": 1}, day(3)).threshold == joiner.model.threshold


def event(id, key="a"):
    return {"id": id, "key": key, "at": id, "x": {"a": 1}}


def test_control_messages_are_off_until_enabled_and_outlive_a_restart(tmp_path):
    pin = {"control": "pin", "threshold": 0.9, "key": "a", "at": 0, "for": 5}
    out, letters = decisions([pin, event(1)])
    assert (out[0]["threshold"], "are off" in letters[0]["reason"]) == (0.5, True)
    options = {"control": True, "checkpoint": tmp_path / "state"}
    decisions([{"control": "clamp", "max": 0.3}, pin], **options)
    out, _ = decisions([event(1), event(2, "b"), event(5), {"control": "release"}, event(6)], **options)
    assert [decision["threshold"] for decision in out] == [0.9, 0.3, 0.3, 0.5]


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"control": "stop"}, "must be"),
        ({"control": "pin"}, "must be given"),
        ({"control": "pin", "threshold": "high"}, "bound on the threshold"),
        ({"control": "pin", "threshold": 0.9, "untill": 5}, "no field 'untill'"),
        ({"control": "pin", "threshold": 0.9, "for": 5}, "needs a time"),
        ({"control": "clamp", "min": 0.9, "until": "soon"}, "a time must be"),
    ],
)
def test_a_bad_control_changes_nothing(fields, reason):
    out, letters = decisions([fields, event(1)], control=True)
    assert reason in letters[0]["reason"]
    assert out[0]["threshold"] == 0.5


def test_one_shared_model_serves_small_keys_better_and_keeps_their_ids_apart():
    sent = [
        {"id": at // 300, "key": at % 300, "at": at, "x": x, "y": y}
        for at, (x, y) in enumerate(EVENTS[:3000])
    ]
    y = np.array([message["y"] for message in sent])

    def f1(**options):
        alerts = np.array([decision["label"] for decision in decisions(sent, **options)[0]])
        return 2 * (alerts & y).sum() / (alerts.sum() + y.sum())

    assert f1(shared=True) > f1() + 0.2
    (joiner,) = dict(consume(traffic.joiner(), sent, io.BytesIO(), shared=True).items()).values()
    assert joiner.stats()["repeated_ids"] == 0
    assert ("@key", "17") in joiner.model.classifier.weights


def test_metrics_count_what_happened_in_as_many_series_for_any_number_of_keys():
    def scraped(keys):
        def messages():
            yield from [
                *traffic.messages(800, keys),
                "{oops",
                {"id": "x", "key": "shop-0", "at": 800, "y": True},
            ]
            yield {"id": "last", "key": "shop-0", "at": 900, "x": {"a": 1}}
            figures.update(traffic.scraped(port))

        (port,), figures = free_ports(1), {}
        return figures, decisions(messages(), metrics_port=port)[0]

    (figures, out), (of_many, _) = scraped(2), scraped(50)
    assert figures.keys() == of_many.keys()
    assert figures["ocmo_events_total"] == figures["ocmo_decision_seconds_count"] == len(out)
    assert figures["ocmo_alerts_total"] == sum(decision["label"] for decision in out)
    assert figures["ocmo_dead_letters_total"] == figures["ocmo_unmatched_labels_total"] == 1
    assert (figures["ocmo_label_delay_seconds"], figures["ocmo_pending_labels"]) == (30, 22)
    assert 0.4 < figures["ocmo_recent_precision"] < 1


def test_the_last_checkpoints_are_kept_and_one_can_be_gone_back_to(tmp_path):
    state, sent = tmp_path / "state", traffic.messages(500)
    for stop in range(100, 600, 100):
        decisions(sent[:stop], checkpoint=state)
    assert sorted(path.name for path in tmp_path.glob("state*")) == ["state", "state.1", "state.2", "state.3"]
    shutil.copy(tmp_path / "state.2", state)
    assert len(decisions(sent, checkpoint=state)[0]) == sum("x" in message for message in sent[300:])
    assert traffic.states(ocmo.load(state)) == traffic.undisturbed(sent)[1]


def test_a_shorter_input_that_starts_alike_is_not_skipped_in_silence(tmp_path):
    decisions(map(event, range(10)), checkpoint=tmp_path / "state")
    with pytest.raises(ValueError, match="ends after 3 of its 10 messages"):
        decisions(map(event, [0, 50, 51]), checkpoint=tmp_path / "state")


def test_a_write_that_stops_short_is_carried_on(tmp_path, monkeypatch):
    write = ocmo.consumers.lines._pipes.os.write
    monkeypatch.setattr("os.write", lambda descriptor, data: write(descriptor, data[:7]))
    with io.TextIOWrapper(io.FileIO(tmp_path / "out", "w"), write_through=True) as output:
        consume(traffic.joiner(), map(event, range(3)), output)
    assert [json.loads(line)["id"] for line in (tmp_path / "out").read_text().splitlines()] == [0, 1, 2]


def test_standard_input_is_utf_8_whatever_the_platform_says(monkeypatch):
    line = json.dumps(event(1, "Zürich"), ensure_ascii=False).encode()
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(line), "cp1252"))
    assert decisions(None)[0][0]["key"] == "Zürich"


def test_scores_from_a_feature_a_full_disk_and_a_closed_output():
    def run(before, *options):
        command = [
            "sh",
            "-c",
            f'{before}; exec "$@"',
            "sh",
            sys.executable,
            "-m",
            "ocmo",
            "consume",
            "--window=9",
        ]
        lines = traffic.as_lines(
            {"id": n, "key": n, "at": n, "x": {"p": 0.75}} for n in range(3000 if options else 3)
        )
        return subprocess.run([*command, "--score=p", *options], input=lines, capture_output=True)

    full = run("ulimit -f 100", "--max-live=10")
    assert json.loads(run(":").stdout.splitlines()[0])["score"] == 0.75
    for result, cause in (full, b"cannot put a model aside"), (run("exec >&-"), b"standard output is closed"):
        assert (result.returncode, cause in result.stderr, b"Traceback" in result.stderr) == (1, True, False)


@pytest.mark.parametrize("suffix", ["parquet", "csv", "jsonl"])
def test_backfill_reads_the_columns_in_the_names_of_folders(suffix, tmp_path):
    frame = pd.DataFrame([x | {"y": y} for x, y in EVENTS[:50]])
    for shop in "new%20york", "paris":
        (folder := tmp_path / "in" / "year=2025" / f"shop={shop}").mkdir(parents=True)
        options = {"orient": "records", "lines": True} if suffix == "jsonl" else {"index": False}
        getattr(frame, f"to_{suffix.rstrip('l')}")(folder / f"part.{suffix}", **options)
    models = backfill(
        ocmo.ThresholdClassifier(), tmp_path / "in", tmp_path / "out", key="shop", target="y", workers=1
    )
    assert {key: model.confusion.total for key, model in models.items()} == {"new york": 50, "paris": 50}
    assert "year" in models["paris"].classifier.weights
