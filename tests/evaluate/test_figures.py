"""Each figure of a report against a slow and obvious way to get it."""

import datetime
import json
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from river import linear_model
from sklearn.metrics import average_precision_score

import ocmo
from ocmo import cpe, thresholds
from ocmo.evaluate import chunks, progressive
from tests.evaluate.streams import LATE, TIMES, on_scores, payments, tickets, with_outage
from tests.helpers import counts, linear_events, linear_rows, refused, state_of

FRAME = payments(3000, days=20)
TIMED = FRAME.drop(columns="known")
PLAIN = FRAME[["risk", "fraud"]]


@pytest.fixture(params=[2**16, 170], ids=["whole", "in chunks"])
def _chunked(request, monkeypatch):
    monkeypatch.setattr(chunks, "_ROWS_PER_CHUNK", request.param)


def at_a_fixed_cut():
    return on_scores(rule=thresholds.Fixed(0.3))


@pytest.mark.usefixtures("_chunked")
@pytest.mark.parametrize(
    "start",
    [
        "2025-01-06",
        datetime.date(2025, 1, 6),
        np.datetime64("2025-01-06"),
        "5d",
        pd.Timedelta("5D"),
        1000,
        "1000",
    ],
)
def test_early_events_are_learned_but_not_counted(start):
    model, twin = on_scores(), on_scores()
    report = progressive(model, FRAME, **LATE, score_from=start)
    whole = progressive(twin, FRAME, **LATE)
    if start in (1000, "1000"):
        skipped = 1000
    elif start in ("5d", pd.Timedelta("5D")):
        skipped = (FRAME["at"] < FRAME["at"][0] + pd.Timedelta("5D")).sum()
    else:
        skipped = (FRAME["at"] < "2025-01-06").sum()
    early = progressive(on_scores(), FRAME[:skipped], **LATE)
    assert (report.skipped, report.n, sum(report.daily["events"])) == (skipped, *[3000 - skipped] * 2)
    assert state_of(model) == state_of(twin)
    for part in lambda one: one, lambda one: one.retuned:
        assert part(report).confusion.get() == tuple(
            np.subtract(*(part(r).confusion.get() for r in (whole, early)))
        )
    rest = FRAME[skipped:]
    assert report.average_precision == pytest.approx(average_precision_score(rest["fraud"], rest["risk"]))
    assert f"{skipped:,} events before" in str(report)


@pytest.mark.parametrize(
    ("times", "options", "start"),
    [
        (np.arange(3000) * 2.0, {}, 200),
        (1.7e9 + np.arange(3000), {}, 1.7e9 + 100),
        (1.7e9 + np.arange(3000), {}, 100),
        (1.7e12 + 1000 * np.arange(3000), {"time_unit": "ms"}, "1700000100000"),
        (pd.date_range("1950-01-01", periods=3000), {}, 100),
        (pd.date_range("2025-01-01", periods=3000).strftime("%d/%m/%Y"), {}, "11/04/2025"),
        (pd.date_range("2025-01-01", periods=3000).strftime("%d/%m/%Y"), {}, "2025-04-11T00:00:00"),
    ],
)
def test_the_start_is_read_as_the_times_are(times, options, start):
    assert (
        progressive(on_scores(), PLAIN.assign(at=times), **TIMES, **options, score_from=start).skipped == 100
    )


@pytest.mark.parametrize(
    ("options", "match"),
    [
        ({"score_from": "2025-01-05"}, "needs time="),
        ({"score_from": -1}, "a number of rows"),
        ({"score_from": 0.5}, "a number of rows"),
        ({"score_from": True}, "a number of rows"),
        ({"score_from": "soon", "time": "at"}, "a date such as"),
        ({"score_from": [1], "time": "at"}, "a date such as"),
        ({"score_from": "2025-01-05", "time": "number"}, "a number, as the times are"),
    ],
)
def test_a_bad_start_is_refused_before_anything_is_learned(options, match):
    with refused(model := on_scores(), match):
        progressive(model, TIMED.assign(number=range(3000)), target="fraud", **options)


def test_a_start_past_the_end_is_an_error():
    with pytest.raises(ValueError, match="past all 3,000 events"):
        progressive(on_scores(), TIMED, **TIMES, score_from="2026-01-01")


@pytest.mark.usefixtures("_chunked")
def test_an_untrained_start_gets_a_note_whose_advice_ends_it():
    X, y = linear_rows(2000)
    model = ocmo.ThresholdClassifier()
    report = progressive(model, (X, y), delay=500)
    assert report.untrained == 500 + max(np.flatnonzero(side)[9] for side in (y, ~y))
    assert f"--score-from {report.untrained} " in report.note
    assert progressive(model.clone(), (X, y), delay=500, score_from=report.untrained).untrained == 0
    assert progressive(model, (X, y), delay=500).note is None  # It is trained by now.
    assert "Every event" in progressive(model.clone(), (X, y), delay=5000).note
    assert progressive(at_a_fixed_cut(), PLAIN, target="fraud", delay=1000).note is None


@pytest.mark.usefixtures("_chunked")
def test_the_ranking_and_the_calibration():
    scores, y, w = FRAME["risk"].round(3), FRAME["fraud"], np.arange(3000) % 3
    report = progressive(on_scores(), (TIMED.drop(columns="fraud").assign(risk=scores), y, w), time="at")
    assert report.average_precision == pytest.approx(average_precision_score(y, scores, sample_weight=w))

    report = progressive(on_scores(metric="alerts=25/1d"), TIMED, **TIMES)
    by_day = FRAME.sort_values("risk", ascending=False).groupby(FRAME["at"].dt.date)
    tops = [1, 10, 25, 100]
    precisions = [by_day.head(size)["fraud"].mean() for size in tops]
    assert report.top_of_day == {"top": tops, "precision": pytest.approx(precisions)}
    deciles = FRAME.groupby(pd.qcut(FRAME["risk"], 10), observed=True)
    assert report.calibration == {
        "events": [300] * 10,
        "score": pytest.approx(list(deciles["risk"].mean())),
        "positive": pytest.approx(list(deciles["fraud"].mean())),
    }
    assert progressive(on_scores("signal"), TIMED, **TIMES).calibration is None


@pytest.mark.usefixtures("_chunked")
def test_events_with_no_label_and_their_alerts_are_counted():
    is_blank = FRAME.index % 3 == 0
    report = progressive(
        at_a_fixed_cut(), FRAME.assign(fraud=FRAME["fraud"].astype(float).mask(is_blank)), **LATE
    )
    alerts = FRAME["risk"] > 0.3
    assert report.unlabelled == {"events": 1000, "alerts": alerts[is_blank].sum()}
    assert tuple(report.confusion) == counts(FRAME["fraud"][~is_blank], alerts[~is_blank])
    assert (sum(report.daily["alerts"]), sum(report.daily["unlabelled"])) == (alerts.sum(), 1000)
    for cut in report, report.fixed, report.best:
        assert cut.alerts == (FRAME["risk"] > cut.threshold).sum()
    assert f" {alerts.sum() / 20:.1f} " in str(report).splitlines()[2]
    assert "1,000 events (33%) have no label" in str(report)


@pytest.mark.usefixtures("_chunked")
def test_money_by_day():
    report = progressive(at_a_fixed_cut(), FRAME, "cost@tp=5,fp=5,fn=amount", **LATE, champion="blocked")
    losses = FRAME["amount"] * FRAME["fraud"]
    for prefix, alerts, whole in (
        ("", FRAME["risk"] > 0.3, report),
        ("champion_", FRAME["blocked"], report.champion),
    ):
        spent = losses.mask(alerts, 5)
        for name, column in {
            "spent": spent,
            "saved": losses - spent,
            "caught": alerts & FRAME["fraud"],
        }.items():
            assert report.daily[prefix + name] == pytest.approx(
                list(column.groupby(FRAME["at"].dt.date).sum())
            )
        assert whole.money == pytest.approx({"spent": spent.sum(), "saved": (losses - spent).sum()})


@pytest.mark.parametrize(
    "options", [{}, {"window": 86_400, "missing": False}, {"window": 86_400, "wait": False}]
)
def test_the_delay_curve_is_that_of_the_positives(options):
    frame = FRAME.assign(known=FRAME["known"].mask(FRAME.index % 5 == 0))
    curve = progressive(at_a_fixed_cut(), frame, **LATE, **options).delays
    delays = (frame["known"] - frame["at"])[frame["fraud"]].dt.total_seconds()
    assert curve["share"] == pytest.approx([(delays <= delay).mean() for delay in curve["delay"]])
    assert curve["delay"][-1] == delays.max()
    assert progressive(at_a_fixed_cut(), TIMED, **TIMES, window=86_400).delays is None


def test_the_strongest_features_are_found_inside_wrappers():
    X, _ = linear_rows(700)
    model = ocmo.ThresholdClassifier(cpe.Calibrated(inner := cpe.Logistic()))
    features = progressive(model, (X, X[:, 3] < -1)).features
    assert features[0] == {"name": "3", "strength": inner.strengths()[3]}
    assert progressive(linear_model.LogisticRegression(), linear_events(50)).features is None


@pytest.mark.usefixtures("_chunked")
@pytest.mark.parametrize("form", ["frame", "events", "array"])
def test_a_drop_is_found_with_the_features_that_moved(form):
    frame = with_outage(payments(12_800))[["risk", "amount", "signal", "country", "fraud"]]
    frame.loc[frame["country"] == "unknown", "amount"] *= 3
    y = frame.pop("fraud")
    data = {
        "frame": lambda: (frame, y),
        "events": lambda: zip(frame.assign(odd=[{"a"}] * len(y)).to_dict("records"), y, strict=True),
        "array": lambda: (frame.drop(columns="country").to_numpy(), y),
    }[form]()
    model = on_scores(0 if form == "array" else "risk", rule=thresholds.Fixed(0.3))
    drop = progressive(model, data).drop
    assert (drop["since"], drop["start"], drop["stop"]) == (5120, 7680, 8960)
    assert drop["during"] == ocmo.metrics.F1().value(*counts(y[7680:8960], frame["risk"][7680:8960] > 0.3))
    moved = {move.pop("name"): move for move in drop["moved"]}
    if form == "array":
        assert list(moved) == ["1"]
    else:
        assert set(moved) == {"amount", *(f"country={name}" for name in ("unknown", "FR", "DE", "NL"))}
        assert moved["country=unknown"] == {"distance": 1, "measure": "share", "before": 0, "during": 1}
        assert moved["amount"]["during"] == pytest.approx(3 * moved["amount"]["before"], rel=0.3)


def test_a_steady_stream_seldom_has_a_drop():
    frames = (payments(1000, seed=seed)[["risk", "fraud"]] for seed in range(20))
    assert sum(progressive(at_a_fixed_cut(), frame, target="fraud").drop is not None for frame in frames) <= 1


@pytest.mark.usefixtures("_chunked")
def test_many_classes_have_a_start_days_and_mistakes():
    frame = tickets(600, classes=4)
    report = progressive(ocmo.MultiClassClassifier(), frame, target="team", time="at", score_from=120)
    twin = ocmo.MultiClassClassifier()
    decided = frame.assign(decided=twin.predict_learn_many(frame[list("abcd")], frame["team"]))[120:]
    wrong = decided[decided["team"] != decided["decided"]]
    pairs = wrong.value_counts(["team", "decided"])
    assert [one["events"] for one in report.mistakes] == list(pairs[:10])
    assert all(one["events"] == pairs[one["class"], one["decided"]] for one in report.mistakes)
    assert (report.n, sum(report.daily["mistakes"]), report.daily["day"][0]) == (
        480,
        len(wrong),
        "2025-01-06",
    )
    assert report.history["rolling_value"][2] == report.history["value"][2]
    assert json.loads(json.dumps(report.to_dict(), allow_nan=False))["skipped"] == 120


@pytest.mark.slow
def test_memory_is_bounded_with_times_and_a_champion():
    frame = payments(20_000, days=1).drop(columns="country")
    y = frame.pop("fraud")

    def peak(days):
        shifts = (pd.Timedelta(days=day) for day in range(days))
        parts = ((frame.assign(at=frame["at"] + by, known=frame["known"] + by), y) for by in shifts)
        tracemalloc.start()
        progressive(at_a_fixed_cut(), parts, time="at", label_time="known", champion="old")
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return most

    peak(1)
    assert peak(100) < 1.1 * peak(25)
