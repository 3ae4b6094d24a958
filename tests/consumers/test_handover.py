"""A backfill with a window, and a consumer that carries on from it."""

import contextlib
import datetime
import io
import json
import logging
import sys

import numpy as np
import pandas as pd
import pytest

import ocmo
from ocmo.cli import main
from ocmo.consumers import LabelJoiner, backfill, consume
from ocmo.consumers.backfill import _replay, _shards
from ocmo.features import Reader
from ocmo.io import ReadError, ReadWarning
from tests.cli.commands import complaint
from tests.helpers import state_of

WINDOW = 40
COLUMNS = {"target": "fraud", "id": "payment", "time": "at", "label_time": "known_at"}
REPORTS = {**COLUMNS, "window": WINDOW, "missing": False}
FEATURES = ["amount", "zone", "note"]
HEADER = "payment,at,known_at,fraud,amount\n"
pytestmark = pytest.mark.filterwarnings("error::ocmo.io.ReadWarning")


@pytest.fixture(autouse=True)
def in_process(monkeypatch):
    monkeypatch.setattr(
        sys.modules["ocmo.consumers.backfill"], "local_runner", lambda workers: contextlib.nullcontext(map)
    )


def payments(n=900, negatives_are_heard=False):
    """About three events a second, so that many events and labels share a time."""
    rng = np.random.default_rng(0)
    amount = rng.normal(size=n).round(2)
    fraud = amount + rng.normal(size=n) > 1.2
    at = 1_700_000_000 + np.sort(rng.integers(n // 3, size=n))
    return pd.DataFrame(
        {
            "payment": [f"{row:03}" for row in range(n)],
            "shop": rng.choice(["01", "b", "c"], n),
            "at": at,
            "known_at": np.where(fraud | negatives_are_heard, at + rng.integers(WINDOW + 1, size=n), np.nan),
            "fraud": fraud,
            "amount": np.where(rng.random(n) < 0.05, np.nan, amount),
            "zone": rng.integers(4, size=n),
            "note": np.where(fraud & (rng.random(n) < 0.5), "Urgent: pay NOW", "see you"),
        }
    )


def as_iso(frame):
    def spelt(name):
        return pd.to_datetime(frame[name], unit="s").dt.strftime("%Y-%m-%dT%H:%M:%SZ")

    return frame.assign(at=spelt("at"), known_at=spelt("known_at"))


def messages_of(frame, key=None):
    """What a producer would have sent. At one time, events come before labels."""
    events = []
    labels = []
    for row in frame.sort_values("at", kind="stable").to_dict("records"):
        names = {"id": row["payment"], "key": row.get(key)}
        events.append({**names, "at": row["at"], "x": {name: row[name] for name in FEATURES}})
        if not pd.isna(row["known_at"]):
            labels.append({**names, "at": row["known_at"], "y": row["fraud"]})
    return sorted(events + labels, key=lambda message: message["at"])


def decisions(joiner, messages, start=None):
    output = io.StringIO()
    dead_letters = io.StringIO()
    consume(joiner, messages, output, dead_letters=dead_letters, start=start)
    assert not dead_letters.getvalue()
    return list(map(json.loads, output.getvalue().splitlines()))


def from_frame(tmp_path, frame, **options):
    frame.to_csv(tmp_path / "history.csv", index=False)
    options = {"text": "note", "categorical": "zone", "drop": "shop", **REPORTS, **options}
    backfill(ocmo.ThresholdClassifier(), tmp_path / "history.csv", tmp_path / "out", **options)
    return ocmo.load(tmp_path / "out")


def from_rows(tmp_path, rows, model=None, **options):
    (tmp_path / "history.csv").write_text(HEADER + rows)
    model = model or ocmo.ThresholdClassifier()
    return backfill(model, tmp_path / "history.csv", tmp_path / "out", **REPORTS | options)


def counts(joiner, *names):
    stats = joiner.stats()
    return [stats[name] for name in names]


@pytest.mark.parametrize(
    ("key", "spelt", "settings"),
    [
        (None, as_iso, {"missing": False}),
        (None, pd.DataFrame.copy, {"missing": False}),
        ("shop", as_iso, {"missing": False}),
        ("shop", pd.DataFrame.copy, {"missing": False}),
        (None, as_iso, {"missing": False, "wait": True}),
        ("shop", as_iso, {"missing": None}),
        (None, as_iso, {"missing": None, "wait": False}),
    ],
)
def test_a_consumer_carries_on_as_if_it_had_met_the_history(tmp_path, key, spelt, settings):
    frame = spelt(payments(negatives_are_heard=settings["missing"] is None)).sample(frac=1, random_state=0)
    as_of = frame["at"][len(frame) // 2]
    start = from_frame(tmp_path, frame, key=key, as_of=as_of, **settings)
    assert list(start) == (["01", "b", "c"] if key else [""])
    messages = messages_of(frame, key)
    model = ocmo.ThresholdClassifier(features=Reader(text="note", categorical="zone"))
    unbroken = decisions(LabelJoiner(model, WINDOW, **settings), messages)
    rest = decisions(start.template, [message for message in messages if message["at"] > as_of], start)
    assert len(rest) == (frame["at"] > as_of).sum()
    assert {decision["label"] for decision in rest} == {False, True}
    assert rest == unbroken[-len(rest) :]


def test_the_command_saves_young_events_that_take_their_labels(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "h.csv").write_text(
        HEADER + "16,2025-01-01,2025-01-03,bad,9\n17,2025-03-01,2025-03-09,bad,8\n18,2025-04-01,,fine,1\n"
    )
    command = "backfill h.csv --target fraud --positive bad --id payment --time at --label-time known_at"
    assert main(f"{command} --window 30d --missing fine --wait --as-of 2025-03-05 --save out".split()) == 0
    out, err = capsys.readouterr()
    assert out == "saved the model in out\n"
    assert "as of 2025-03-05T00:00:00: events 2, labels 1, pending 1, later events 1" in err
    start = ocmo.load("out")
    template = start.template
    assert (template.window, template.missing, template.wait) == (30 * 86_400, False, True)
    assert counts(template, "events") == [0]
    assert start.reading["id"] == "payment"
    joiner = consume(template, [{"id": 17, "at": "2025-03-09", "y": "bad"}], io.StringIO(), start=start)[""]
    joiner.flush()
    assert joiner.model.confusion.tp + joiner.model.confusion.fn == joiner.model.confusion.total == 2


def test_by_default_history_ends_at_the_latest_event_of_any_key(tmp_path):
    models = from_rows(tmp_path, "1,0,10,1,7\n2,1,11,1,7\n3,10,,0,8\n", key="amount")
    assert counts(models["7"], "events", "labels", "pending", "learned") == [2, 1, 2, 0]


def test_spaces_around_a_key_are_no_part_of_it(tmp_path):
    assert list(from_rows(tmp_path, "1,0,,0, berlin\n2,1,,0,berlin \n", key="amount")) == ["berlin"]


def test_no_column_of_the_join_is_a_feature(tmp_path):
    model = from_frame(tmp_path, payments(300), key="shop", drop=())["b"].model
    assert model.read({"payment": 1, "shop": "b", "at": 5, "known_at": 6, "fraud": 1, "amount": 2.0}) == {
        "amount": 2.0
    }
    names = {name[0] if isinstance(name, tuple) else name for name in model.classifier.weights}
    assert {name.partition(":")[0] for name in names} == set(FEATURES)


def test_a_model_that_reads_the_label_time_is_refused(tmp_path):
    model = ocmo.ThresholdClassifier(features=Reader(numeric="known_at"))
    with pytest.raises(ValueError, match="would leak"):
        from_rows(tmp_path, "1,0,1,1,5\n", model)


@pytest.mark.parametrize(
    ("suffix", "written", "sent"),
    [
        ("csv", ["17.0", "007", " 8 ", "1.10", "1e5", "NA"], ["17", "007", "8", "1.10", "1e5", "NA"]),
        ("parquet", [17.0, 123456789012345.0, 1e15], ["17", "123456789012345", "1000000000000000"]),
        ("parquet", [2**62 + 1, -3], [str(2**62 + 1), "-3"]),
        ("jsonl", [17, 18.0, "007", 2**62 + 1], ["17", "18", "007", str(2**62 + 1)]),
    ],
)
def test_ids_are_as_a_producer_sends_them(tmp_path, suffix, written, sent):
    rows = [{"payment": id, "at": 0, "known_at": None, "fraud": 0, "amount": 1} for id in written]
    path = tmp_path / f"history.{suffix}"
    if suffix == "jsonl":
        path.write_text("\n".join(map(json.dumps, rows)))
    else:
        getattr(pd.DataFrame(rows), f"to_{suffix}")(path, index=False)
    joiner = backfill(ocmo.ThresholdClassifier(), path, tmp_path / "out", **REPORTS)[""]
    assert [joiner.label(id, True, 1) for id in sent] == ["joined"] * len(sent)


def test_a_blank_label_or_label_time_is_no_label(tmp_path):
    joiner = from_rows(tmp_path, "1,0,,0,5\n2,0,NULL,0,5\n3,0,1,,5\n4,0,1,0,5\n5,0,1,1,5\n6,50,,,5\n")[""]
    assert counts(joiner, "labels", "unlabelled", "learned", "pending") == [2, 3, 5, 1]


def test_without_label_times_each_label_comes_with_its_event(tmp_path):
    options = {"label_time": None, "drop": "known_at", "wait": True, "window": datetime.timedelta(seconds=40)}
    joiner = from_rows(tmp_path, "1,0,,1,5\n2,50,,1,5\n", **options)[""]
    assert counts(joiner, "labels", "learned", "pending") == [2, 1, 1]


def test_weights_are_learned(tmp_path):
    joiner = from_rows(tmp_path, "1,0,1,1,5\n2,0,,0,2\n3,50,,0,1\n", weight="amount")[""]
    assert joiner.model.confusion.total == 7


@pytest.mark.parametrize(
    ("rows", "options", "warning", "name", "count"),
    [
        ("1,0,,0,5\n1,1,,0,5\n1,2,,0,5\n", {}, "repeat the id of a recent event: 2", "events", 1),
        ("1,5,4,1,5\n2,6,6,1,5\n", {}, "before that of their event: 1", "early_labels", 1),
        ("1,0,41,1,5\n2,0,40,1,5\n3,50,,0,5\n", {}, "after their window had passed: 1", "late_labels", 1),
        ("1,0,,1,5\n2,1,,0,5\n", {}, "positive rows with no label time: 1", "labels", 0),
        ("1,0,1,1,5\n2,1,,0,5\n3,50,,0,5\n", {"missing": None}, "little but positives", "learned", 1),
        ("1,659.4,,0,5\n2,744.4,,0,5\n", {"window": 5_184_000}, "span 85 .* may be days", "pending", 2),
        ('15,0,,0,5\n"1,017",1,,0,5\n', {}, "'1,017' seem to have thousands separators", "events", 2),
        ("1,1700000000000,,0,5\n", {}, "looks like milliseconds", "events", 1),
    ],
)
def test_odd_rows_are_met_as_a_joiner_meets_them_and_counted(tmp_path, rows, options, warning, name, count):
    with pytest.warns(ReadWarning, match=warning):
        joiner = from_rows(tmp_path, rows, **options)[""]
    assert counts(joiner, name) == [count]


def test_a_joiners_trouble_is_logged_once_with_its_key(tmp_path, caplog):
    with caplog.at_level(logging.WARNING):
        from_rows(tmp_path, "1,0,,0,7\n2,1,,0,7\n3,1e9,,0,7\n", key="amount")
    (message,) = caplog.messages
    assert message.startswith("in the history: key '7': a time is 1e+09 ahead of the clock")


@pytest.mark.parametrize(
    ("rows", "options", "match"),
    [
        ("1,0,,0,5\n,1,,0,5\n", {}, "history.csv, row 2: the id 'payment' is missing"),
        ("1.23457E+11,0,,0,5\n", {}, "row 1: the id '1.23457E\\+11' may have lost digits"),
        ("1e+17,0,,0,5\n", {}, "may have lost digits"),
        ("1,0,,0,5\n2,1,soon,1,5\n", {}, "row 2: in column 'known_at' a time must be"),
        ("1,0,,0,5\n2,1,2025-01-01,1,5\n", {}, "row 2: column 'known_at' holds dates, but"),
        ("1,0,,0,5\n", {"id": "paymnt"}, "Did you mean 'payment'"),
        ("1,0,,0,5\n", {"as_of": "2025-01-01"}, "holds numbers in .*, so the as-of time must be one too"),
        ("1,2025-01-01,,0,5\n", {"as_of": 20250102}, "holds dates in .*, and not 20250102"),
        (
            "1,2025-01-01,,0,5\n",
            {"as_of": datetime.date(2024, 1, 1)},
            "before the first event, at 2025-01-01",
        ),
        ("1,0,,0,5\n", {"as_of": "01/02/2025"}, "the as-of time: .* day or its month"),
        ("1,0,,0,5\n", {"as_of": ""}, "the as-of time is blank"),
        ("1,0,,0,5\n", {"window": -1}, "window"),
    ],
)
def test_a_fault_is_named(tmp_path, rows, options, match):
    with pytest.raises(ValueError, match=match):
        from_rows(tmp_path, rows, **options)
    assert not (tmp_path / "out").exists()


def test_files_must_agree_on_the_kind_of_time(tmp_path):
    (tmp_path / "a.csv").write_text(HEADER + "1,5,,0,5\n")
    (tmp_path / "b.csv").write_text(HEADER + "2,2025-01-01,,0,5\n")
    with pytest.raises(ReadError, match=r"holds numbers in .*a.csv, but dates in .*b.csv"):
        backfill(ocmo.ThresholdClassifier(), tmp_path, tmp_path / "out", **REPORTS)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--time at --label-time known_at", "--label-time is for late labels, so it needs --window"),
        ("--missing 0", "--missing is for late labels"),
        ("--id payment", "an id column is for late labels"),
        ("--as-of 5", "an as-of time is for late labels"),
        ("--wait", "a way to wait is for late labels"),
        ("--window 9 --id payment --label-time known_at", "--window needs --time"),
        ("--window 9 --time at", "--window needs the column of ids (--id)"),
        ("--window 9 --time at --id payment --missing 0", "without --label-time the joiner would learn"),
    ],
)
def test_options_that_need_another(tmp_path, monkeypatch, capsys, options, cause):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "h.csv").write_text(HEADER + "1,0,,0,5\n")
    assert cause in complaint(capsys, f"backfill h.csv --target fraud --save out {options}")


def test_there_is_room_for_the_fullest_window(tmp_path, monkeypatch):
    def cramped(joining, model):
        return LabelJoiner(model, joining.window, joining.missing, max_pending=5)

    monkeypatch.setattr(_replay.Joining, "joiner", cramped)
    frame = payments(300)
    models = from_frame(tmp_path, frame, key="shop")
    fullest = max(
        times.between(at - WINDOW, at).sum() for _, times in frame.groupby("shop")["at"] for at in times
    )
    assert models.template.max_pending == 2 * fullest
    assert [joiner.stats()["overflow"] for _, joiner in models.items()] == [0, 0, 0]


def test_a_replay_resumes_where_it_crashed_unless_it_is_to_end_elsewhere(tmp_path, monkeypatch):
    frame = payments(300)
    frame.loc[1, "payment"] = "000"

    def run(**options):
        with pytest.warns(ReadWarning, match="recent event: 1"):
            return state_of(from_frame(tmp_path, frame, **options)[""])

    def crashing(models, messages):
        steps.append(len(messages))
        if len(steps) in (3, 8):
            raise MemoryError
        return replay(models, messages)

    early_end = frame["at"][100]
    whole = run()
    part = run(as_of=early_end)
    steps = []
    replay = _shards._replay
    monkeypatch.setattr(pd.DataFrame, "to_csv", lambda *_, **__: None)  # The file is to stay as it is.
    monkeypatch.setattr(_replay, "_MESSAGES_PER_STEP", 100)
    monkeypatch.setattr(_replay, "_MESSAGES_PER_BATCH", 7)
    monkeypatch.setattr(_shards, "_replay", crashing)
    with pytest.raises(MemoryError):
        from_frame(tmp_path, frame)
    assert run() == whole
    assert len(steps) == 5
    with pytest.raises(MemoryError):
        from_frame(tmp_path, frame)
    assert run(as_of=early_end) == part


def test_with_no_key_and_no_window_one_model_learns_each_label_at_once(tmp_path):
    frame = payments(300)[["amount", "fraud"]]
    frame.to_csv(tmp_path / "history.csv", index=False)
    models = backfill(ocmo.ThresholdClassifier(), tmp_path / "history.csv", tmp_path / "out", target="fraud")
    twin = ocmo.ThresholdClassifier()
    twin.learn_many(frame[["amount"]], frame["fraud"])
    assert list(models) == [""]
    assert state_of(models[""].classifier) == state_of(twin.classifier)
