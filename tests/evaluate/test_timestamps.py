"""A replay by timestamps is what a consumer would have done."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from river import naive_bayes

import ocmo
from ocmo import batch, cpe
from ocmo.consumers import LabelJoiner
from ocmo.evaluate import chunks, progressive
from tests.cli.commands import complaint, output
from tests.helpers import calibrated_scores, counts, linear_rows, state_of

TIMING = {"target": "y", "time": "at", "label_time": "known"}
MODELS = [cpe.Logistic(), cpe.Network(), cpe.Precomputed("a"), naive_bayes.GaussianNB()]


def table(n=900):
    (X, y), rng = linear_rows(n), np.random.default_rng(0)
    frame = pd.DataFrame(X, columns=list("abcdef")).assign(y=y)
    frame["at"] = pd.Timestamp("2025-03-01") + pd.to_timedelta(rng.integers(0, 3, n).cumsum(), "h")
    frame["known"] = frame["at"] + pd.to_timedelta(rng.integers(0, np.where(y, 30, 90)), "h")
    return frame


def calls(frame):
    """(time, whether it is a label, row, event, label). A label is learned only once its time has passed."""
    events = frame[list("abcdef")].to_dict("records")
    columns = (False, frame["at"]), (True, frame["known"])
    return sorted(
        (at, is_label, row, events[row], frame["y"][row])
        for is_label, times in columns
        for row, at in enumerate(times)
    )


@pytest.fixture(params=[2**16, 50], ids=["whole", "in chunks"])
def _chunked(request, monkeypatch):
    monkeypatch.setattr(chunks, "_ROWS_PER_CHUNK", request.param)


@pytest.mark.usefixtures("_chunked")
@pytest.mark.parametrize("metric", ["f1", "recall@precision=0.6", "alert_rate=0.1"])
@pytest.mark.parametrize("template", MODELS, ids=str)
def test_it_equals_a_replay_by_hand(template, metric):
    frame, served = table(), {}
    model, twin = (ocmo.ThresholdClassifier(template.clone(), metric) for _ in range(2))
    for at, is_label, row, x, y in calls(frame):
        if is_label:
            twin.learn_one(x, y, served=served[row])
        else:
            served[row] = twin.serve_one(x, at=at)
    report = progressive(model, frame, **TIMING)
    assert tuple(report.confusion) == counts(frame["y"], [each.alert for each in served.values()])
    assert state_of(model.rule) == state_of(twin.rule)


@pytest.mark.usefixtures("_chunked")
@pytest.mark.parametrize("missing", [None, False])
def test_with_a_window_it_equals_a_joiner(missing):
    frame, window, model = table(), pd.Timedelta("40h"), ocmo.ThresholdClassifier()
    joiner, alerts = LabelJoiner(model.clone(), window, missing, wait=True), []
    for at, is_label, row, x, y in calls(frame):
        if is_label:
            joiner.label(row, y, at)
        else:
            alerts.append(joiner.decide(row, x, at).label)
    joiner.flush()
    report = progressive(model, frame, **TIMING, window=window, missing=missing, wait=True)
    assert tuple(report.confusion) == counts(frame["y"], alerts)
    assert state_of(model.rule) == state_of(joiner.model.rule)


def test_every_form_of_a_table_gives_one_result(tmp_path, capsys):
    frame = table()
    frame.to_csv(path := tmp_path / "events.csv", index=False)
    expected = progressive(ocmo.ThresholdClassifier(), frame, **TIMING)
    pairs = list(zip(frame.drop(columns="y").to_dict("records"), frame["y"], strict=True))
    for data in pairs, ocmo.io.read_batches(path, "y"), (pl.from_pandas(frame).drop("y"), frame["y"]):
        assert (
            progressive(ocmo.ThresholdClassifier(), data, time="at", label_time="known").confusion
            == expected.confusion
        )
    assert str(expected) in output(capsys, f"evaluate {path} --target y --time at --label-time known")
    assert "need" in complaint(capsys, f"evaluate {path} --target y --window 2h")


def test_the_report_has_days_and_rolling_figures():
    frame = table()
    report = progressive(ocmo.ThresholdClassifier(), frame, **TIMING)
    by_day = frame.groupby(frame["at"].dt.strftime("%Y-%m-%d")).size()
    assert (report.daily["day"], report.daily["events"]) == (list(by_day.index), list(by_day))
    assert sum(report.daily["alerts"]) == report.confusion.tp + report.confusion.fp
    assert report.history["time"][-1] == frame["at"].iloc[-1].isoformat()
    assert report.history["rolling_value"][-1] > report.history["value"][-1]


def test_the_retuned_cut_is_the_best_threshold_of_the_labels_so_far():
    scores, y = calibrated_scores(3000)
    scores[:200], alerts = 0.0, scores > 0.5
    alerts[:200] = False
    for start in range(500, 3000, 500):
        known = slice(200, start - 199)
        alerts[start:] = scores[start:] > batch.best_threshold(scores[known], y[known]).threshold
    report = progressive(ocmo.ThresholdClassifier(cpe.Precomputed(0)), (scores[:, None], y), delay=200)
    assert tuple(report.retuned.confusion) == counts(y, alerts)


def test_labels_in_runs_get_a_note_unless_they_are_late():
    X, y = linear_rows(2000)
    runs = np.repeat(y[:200], 10)
    notes = [
        progressive(ocmo.ThresholdClassifier(), (X, labels), delay=delay).note
        for labels, delay in [(runs, 0), (runs, 50), (y, 0)]
    ]
    assert "--delay" in notes[0]
    assert notes[1:] == [None, None]


@pytest.mark.parametrize(
    ("change", "options", "match"),
    [
        ({}, {"time": None}, "need time="),
        ({}, {"time": "when"}, "no column 'when'"),
        ({}, {"delay": 5}, "counts rows"),
        ({}, {"missing": False}, "window="),
        ({"at": "soon"}, {}, "row 1, column 'at'"),
        ({"at": pd.NaT}, {}, "row 1: the time .* is missing"),
        ({"known": pd.Timestamp("2020-01-01")}, {}, "would leak"),
        ({"known": 2e9}, {}, "dates, and the other numbers"),
    ],
)
def test_bad_times_are_refused_before_anything_is_learned(change, options, match):
    model = ocmo.ThresholdClassifier()
    with pytest.raises(ValueError, match=match):
        progressive(model, table(50).assign(**change), **TIMING | options)
    assert state_of(model) == state_of(model.clone())
