"""Rules that read the event: money, budgets, bands and segments."""

import collections
import io
import json
import math
import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, logit

import ocmo
from ocmo import cpe, metrics
from ocmo.cli import main
from ocmo.evaluate import progressive
from ocmo.metrics.names import as_objective, name_of
from ocmo.thresholds import Adaptive, Bands, Segmented
from tests.helpers import calibrated_scores, refused, state_of

MONEY = "cost@tp=5,fp=5,fn=Amount"
RULES = {
    "money": lambda: ocmo.thresholds.Priced(MONEY),
    "budget": lambda: ocmo.thresholds.Budgeted("recall@precision=0.3+alerts=20/1d"),
    "money within a budget": lambda: ocmo.thresholds.Budgeted(f"{MONEY}+alerts=20/1d"),
    "bands": lambda: Bands("alerts=20/1d", "recall@precision=0.5"),
    "all": lambda: Segmented("shop", Bands(MONEY, "alerts=5/6h")),
}


def table(n, seed=0):
    (p, y), rng = calibrated_scores(n, seed), np.random.default_rng(seed + 1)
    amounts, shops = rng.lognormal(3.5, 1.2, n).round(2), rng.choice(["a", "b", "c"], n)
    return pd.DataFrame({"p": p, "Amount": amounts, "shop": shops, "at": np.arange(n) * 300.0, "y": y})


def on_scores(metric=None, **options):
    return ocmo.ThresholdClassifier(cpe.Precomputed("p"), metric, **options)


@pytest.mark.parametrize(
    "name", [MONEY, "cost@fp=2,fn=Unit Price", "alerts=200/1d", "f2+alerts=5/6h", "cost@tp=1,fp=2,fn=9"]
)
def test_names_read_back(name):
    assert name_of(as_objective(name)) == name


def test_numbers_in_all_four_cells():
    cost, frame = metrics.Cost(fp=3, fn=11, tp=2, tn=1), table(50_000)
    assert cost.value(1, 1, 1, 1) == 17 / 4
    found = ocmo.batch.best_threshold(frame["p"], frame["y"], cost)
    assert (found.threshold, found.value) == (
        pytest.approx(2 / 11, abs=0.05),
        pytest.approx(cost.value(*found.confusion)),
    )


@pytest.mark.parametrize("delay", [0, 300])
@pytest.mark.parametrize("distort", [lambda p: p, lambda p: p**3, lambda p: 1000 * p - 7])
def test_money_matches_the_rule_that_knows_the_probabilities(distort, delay):
    frame = table(15_000)
    by_hand = np.where(frame["p"] * frame["Amount"] > 5, 5, frame["y"] * frame["Amount"]).sum()
    model = on_scores(MONEY)
    report = progressive(model, frame.assign(p=distort(frame["p"])), target="y", delay=delay)
    assert report.money["spent"] < (1.1 if delay else 1.05) * by_hand < report.best.value * report.n
    assert report.money["spent"] + report.money["saved"] == pytest.approx(frame["y"] @ frame["Amount"])
    assert (report.value, report.n) == (pytest.approx(model.stats()["value"]), model.stats()["events"])
    assert "which saves" in repr(report)


def test_any_model_can_be_judged_by_money():
    frame = table(5000)
    reports = progressive({"money": on_scores(MONEY), "f1": on_scores()}, frame, target="y", delay=50)
    assert reports["money"].money["spent"] < 0.8 * reports["f1"].money["spent"]


def test_the_other_cuts_are_priced_too():
    frame = table(3000)
    report = progressive(on_scores(MONEY), frame, target="y")

    def mean_cost(threshold):
        return np.where(frame["p"] > threshold, 5, frame["y"] * frame["Amount"]).mean()

    assert report.fixed.value == pytest.approx(mean_cost(0.5))
    assert (
        report.best.value
        == pytest.approx(min(map(mean_cost, frame["p"])))
        == mean_cost(report.best.threshold)
    )


@pytest.mark.parametrize("amount", [1e60, -math.inf, math.inf, "12"])
def test_a_bad_amount_is_named_and_changes_nothing(amount):
    model = ocmo.ThresholdClassifier(metric=MONEY)
    served = model.serve_one({"Amount": 3.0})
    for call in (
        lambda: model.serve_one({"Amount": amount}),
        lambda: model.learn_one({"Amount": amount}, True, served=served),
        lambda: model.learn_many(pd.DataFrame({"Amount": [1.0, amount]}, dtype=object), [True, False]),
    ):
        with refused(model, "price in feature 'Amount'"):
            call()


def test_impossible_combinations_are_refused():
    for call, cause in [
        (lambda: metrics.Cost(fp=1, fn=4, tp=5), "must cost more"),
        (lambda: Adaptive(MONEY), "needs more of each event"),
        (lambda: ocmo.thresholds.OCMO("alerts=5/1d"), "needs more of each event"),
        (lambda: ocmo.batch.best_threshold([0.1, 0.9], [0, 1], MONEY), "depends on the feature"),
        (lambda: metrics.AlertBudget(5, per="soon"), "no duration"),
        (lambda: Bands(Bands("f1", "f2"), "f1"), "no bands of their own"),
        (lambda: on_scores("alerts=5/1d").serve_one({"p": 0.5}), "needs each event's time"),
        (lambda: progressive(on_scores("alerts=5/1d"), table(9), target="y"), "needs each event's time"),
    ]:
        with pytest.raises(ValueError, match=cause):
            call()


def test_a_metric_with_a_hard_constraint_is_refused():
    def capped(tp, fp, fn, tn):
        return tp / (tp + fn) if tp / (tp + fp) >= 0.8 else 0.0

    with pytest.raises(ValueError, match="capped jumps"):
        on_scores(metrics.Custom(capped))


@given(
    st.lists(st.tuples(st.floats(-3, 3), st.floats(0, 500) | st.just(1e12), st.floats(0.1, 9)), max_size=150)
)
def test_no_period_goes_over_whatever_the_scores_and_the_order_of_times(events):
    model, alerts = on_scores(metrics.AlertBudget(3, per=100)), collections.Counter()
    for score, at, w in events:
        looked = model.predict_one({"p": score}, at=at)
        served = model.serve_one({"p": score}, at=at, w=w)
        assert looked == served.alert == (score > served.threshold)
        assert math.isfinite(served.threshold)
        alerts[at // 100] += served.alert
    assert max(alerts.values(), default=0) <= 3


def test_a_budget_waits_for_the_best_hours_and_follows_the_days_level():
    rng, at = np.random.default_rng(0), np.arange(30 * 1440) * 60
    day = at // 86_400
    p = expit(rng.normal(size=len(at)) + 3 * (at % 86_400 / 86_400) + rng.normal(size=30)[day] - 6)
    model = on_scores("alerts=30/1d")
    alerts = [
        model.serve_one({"p": score}, at=time).alert
        for score, time in zip(p.tolist(), at.tolist(), strict=True)
    ]
    assert np.bincount(day, alerts).max() == 30
    assert p @ alerts > 0.9 * np.sort(p.reshape(30, -1))[:, -30:].sum()


def test_an_id_that_comes_again_after_its_window_cannot_break_the_cap():
    joiner = ocmo.consumers.LabelJoiner(on_scores("alerts=2/1000"), 10, False)
    for at in range(1000):
        joiner.decide(at, {"p": 0.1}, at)
    joiner.decide("again", {"p": 0.0}, 1500)
    assert sum(joiner.decide("again", {"p": 0.9}, 1515).label for _ in range(5)) == 2


@pytest.mark.slow
def test_a_budget_with_a_floor_leaves_alerts_unspent():
    report = progressive(on_scores("recall@precision=0.5+alerts=60/1d"), table(30_000), target="y", time="at")
    assert report.confusion.precision > 0.47
    assert 0 < np.mean(report.daily["alerts"]) < 30


@pytest.mark.slow
def test_each_band_holds_its_own_goal_under_late_labels():
    model = on_scores(rule=Bands(review="alerts=20/1d", block="recall@precision=0.5"))
    report = progressive(model, table(40_000), target="y", time="at", window=86_400)
    review, block = report.bands["review"], report.bands["block"]
    assert block["positives"] / block["events"] == pytest.approx(model.rule.block.confusion.precision)
    assert block["positives"] / block["events"] > 0.48 > review["positives"] / review["events"]
    assert 18 < review["events"] / len(report.daily["day"]) <= 20


@pytest.mark.parametrize(("count", "spread"), [(300, 0), (300, 1.5), (5, 1.5)])
def test_segments_cost_nothing_if_alike_and_recover_most_of_a_bias(count, spread):
    frame, rng = table(20_000), np.random.default_rng(0)
    segment = rng.integers(count, size=len(frame))
    biased = frame.assign(shop=segment, p=expit(logit(frame["p"]) + spread * rng.normal(size=count)[segment]))
    ours, shared, ideal = (
        progressive(on_scores(rule=rule), data, target="y", delay=200).value
        for rule, data in [(Segmented("shop"), biased), (Adaptive(), biased), (Adaptive(), frame)]
    )
    assert ours > shared + 0.5 * (ideal - shared) - 0.005


@pytest.mark.parametrize(
    ("rows", "distort"),
    [(slice(3000), lambda p: 0.5), (slice(4500, None), lambda p: expit(logit(p) - 3))],
    ids=["an untrained first window", "scores that drop"],
)
def test_what_befalls_all_segments_shifts_none(rows, distort):
    p, y = calibrated_scores(8000)
    p[rows] = distort(p[rows])
    frame = pd.DataFrame({"p": p, "shop": np.arange(len(p)) % 2, "y": y})
    model = on_scores(rule=Segmented("shop"))
    progressive(model, frame, target="y", delay=2000)
    common = model.rule.threshold
    assert [model.rule.threshold_of(shop) for shop in (0, 1)] == pytest.approx([common] * 2, rel=0.15)


@pytest.mark.parametrize("make", RULES.values(), ids=RULES)
def test_chunks_with_restarts_events_and_a_joiner_all_agree(make):
    frame, timing = table(1500), {"time": "at", "window": 3000}
    X, y = frame.drop(columns="y"), frame["y"]
    by_chunk, by_event = (ocmo.ThresholdClassifier(rule=make()) for _ in range(2))
    progressive(by_chunk, ((X[at : at + 99], y[at : at + 99]) for at in range(0, len(y), 99)), **timing)
    progressive(by_event, zip(X.to_dict("records"), y, strict=True), **timing)
    joiner = ocmo.consumers.LabelJoiner(ocmo.ThresholdClassifier(rule=make()), 3000)
    for id, x in enumerate(frame.to_dict("records")):
        at, label = x.pop("at"), x.pop("y")
        joiner.decide(id, x, at)
        joiner.label(id, label, at)
        if id % 400 == 399:
            joiner = ocmo.from_bytes(ocmo.to_bytes(pickle.loads(pickle.dumps(joiner))))
    joiner.flush()
    assert by_chunk.confusion == by_event.confusion == joiner.model.confusion
    assert state_of(by_chunk.rule) == state_of(by_event.rule)
    assert by_chunk.confusion.tp > 0


@pytest.mark.parametrize("source", [["--score", "p"], []])
def test_the_commands(source, tmp_path, capsys, monkeypatch):
    frame, file, saved = table(3000), str(tmp_path / "in.csv"), str(tmp_path / "model.ocmo")
    frame.to_csv(file, index=False)
    policy = [
        *source,
        "--metric",
        f"{MONEY}+alerts=20/1d",
        "--block",
        "recall@precision=0.5",
        "--segment",
        "shop",
    ]
    assert (
        main(["evaluate", file, "--target=y", "--time=at", "--window=1h", *policy, "--json", "--save", saved])
        == 0
    )
    report = json.loads(capsys.readouterr().out)
    assert report["money"]["saved"] > 0 < report["bands"]["review"]["events"] <= 20 * 11
    assert main(["inspect", saved, "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["value"] == pytest.approx(report["value"])

    frame.assign(at=frame["at"] + 86_400 * 11).to_csv(file, index=False)
    reasons = [] if source else ["--explain=2"]
    assert main(["predict", saved, file, *reasons]) == 0
    written = pd.read_csv(io.StringIO(capsys.readouterr().out))
    assert ((written["band"] != "allow") == written["decision"]).all()
    assert 100 < (written["band"] == "review").sum() <= 20 * 11
    assert source or written["reasons"][written["decision"]].str.contains(r"p \+").mean() > 0.8

    lines = (
        json.dumps({"id": id, "at": x.pop("at"), "y": x.pop("y"), "x": x})
        for id, x in enumerate(frame.to_dict("records"))
    )
    monkeypatch.setattr("sys.stdin", io.StringIO("\n".join(lines)))
    assert main(["consume", "--window=1h", *policy, *reasons]) == 0
    decisions = list(map(json.loads, capsys.readouterr().out.splitlines()))
    assert {decision["band"] for decision in decisions} >= {"allow", "review"}
    assert all(("reasons" in decision) == (decision["label"] and not source) for decision in decisions)
