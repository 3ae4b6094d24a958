"""Streams in which only positives are reported: each report is used as it comes, and none before."""

import copy
import logging
import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from river import naive_bayes

import ocmo
from ocmo import cpe, thresholds
from ocmo.cli import main
from ocmo.consumers import LabelJoiner
from ocmo.evaluate import progressive
from ocmo.thresholds import Bands, Fixed, Segmented
from tests.helpers import state_of

pytestmark = pytest.mark.filterwarnings("ignore:LabelJoiner")

WINDOW = 400
TIMING = {"time": "at", "label_time": "known", "window": WINDOW, "missing": False}


def stream(n, seed=0, positives=0.1, delay=30):
    rng = np.random.default_rng(seed)
    y, at = rng.random(n) < positives, np.arange(n, dtype=float)
    known = np.where(y, at + rng.exponential(delay, n), np.nan)
    risk, shop = rng.normal(3.0 * y), np.where(y & (rng.random(n) < 0.5), "s0", rng.choice(list("abc"), n))
    return pd.DataFrame(
        {"risk": risk, "shop": shop, "amount": rng.lognormal(2, 1, n), "at": at, "known": known, "y": y}
    )


def play(joiner, table, start=0, stop=None):
    """The decisions. Each report is given once its time has passed."""
    reports = table.dropna().sort_values("known")
    n_given = np.searchsorted(reports.known, np.append(-1, table["at"])).tolist()
    events, decisions = table[["risk", "shop", "amount"]].to_dict("records"), []
    reports = list(zip(reports.index, reports.known, strict=True))
    for row in range(start, len(table) if stop is None else stop):
        for id, at in reports[n_given[row] : n_given[row + 1]]:
            joiner.label(id, True, at)
        decisions.append(joiner.decide(row, events[row], float(row)))
    return decisions


def f1(decisions, y):
    alerts = np.array([decision.label for decision in decisions])
    return 2 * (alerts & y).sum() / (alerts.sum() + y.sum())


BUILDERS = {
    "default": ocmo.ThresholdClassifier,
    "boosted": lambda: ocmo.ThresholdClassifier(cpe.Boosted(hash_bits=8)),
    "history": lambda: ocmo.ThresholdClassifier(cpe.Calibrated(cpe.WithHistory(cpe.Logistic()))),
    "river": lambda: ocmo.ThresholdClassifier(
        naive_bayes.GaussianNB(), features=ocmo.features.Reader(drop="shop")
    ),
    "a goal": lambda: ocmo.ThresholdClassifier(cpe.Precomputed("risk"), "recall@precision=0.7"),
    "nested": lambda: ocmo.ThresholdClassifier(
        rule=Segmented("shop", Bands("cost@fp=3,fn=amount+alerts=20/100", "recall@precision=0.9"))
    ),
    "a paper's rule": lambda: ocmo.ThresholdClassifier(rule=thresholds.OFO()),
}
every_model = pytest.mark.parametrize("build", BUILDERS.values(), ids=BUILDERS)


@every_model
def test_progressive_equals_a_joiner_on_frames_chunks_and_events(build):
    table = stream(900)
    joiner = LabelJoiner(build(), WINDOW, missing=False)
    alerts = np.array([decision.label for decision in play(joiner, table)])
    X, y = table.drop(columns="y"), table.y.to_numpy()
    chunks = [(X[start : start + 130], y[start : start + 130]) for start in range(0, 900, 130)]
    for data in (X, y), chunks, list(zip(X.to_dict("records"), y.tolist(), strict=True)):
        model = build()
        report = progressive(model, data, **TIMING)
        assert (report.confusion.tp, report.confusion.fp) == ((alerts & y).sum(), (alerts & ~y).sum())
        assert (model.confusion, model.threshold) == (
            joiner.model.confusion,
            pytest.approx(joiner.model.threshold),
        )
    assert joiner.model.confusion.total == joiner.stats()["learned"] == 900 - WINDOW - 1


@every_model
def test_a_saved_joiner_resumes_exactly(build):
    table = stream(700)
    joiner = LabelJoiner(build(), WINDOW, missing=False)
    play(joiner, table, 0, 450)
    copies = pickle.loads(pickle.dumps(joiner)), ocmo.from_bytes(ocmo.to_bytes(joiner), allow_pickle=True)
    expected = play(joiner, table, 450)
    for other in copies:
        assert play(other, table, 450) == expected
        assert other.stats() == joiner.stats()


@pytest.mark.parametrize("name", ["default", "boosted", "history"])
@settings(max_examples=5)
@given(st.integers(0, 100), st.integers(60, 499))
def test_a_report_that_has_not_come_cannot_change_a_decision(name, seed, row):
    class Noting(thresholds.Adaptive):
        def commit(self, request, served):
            noted.append((served.score, served.threshold))

    def decisions(table):
        model = BUILDERS[name]()
        model.rule = Noting()
        progressive(model, table, target="y", **TIMING)
        return [noted.pop(0) for _ in table.index][: row + 1]

    noted, table = [], stream(500, seed)
    is_open = ~(table.known < row)
    other = table.assign(
        y=table.y ^ is_open, known=table.known.mask(is_open, np.maximum(table["at"], row) + 1)
    )
    assert decisions(table) == decisions(other)


def test_the_first_window_is_no_longer_blind_and_a_generous_one_costs_little():
    table = stream(3000)
    found = {
        (window, wait): f1(
            play(LabelJoiner(ocmo.ThresholdClassifier(), window, False, wait=wait), table)[600:],
            table.y[600:],
        )
        for window, wait in [(300, "auto"), (30_000, "auto"), (30_000, True)]
    }
    assert found[30_000, True] == 0
    assert found[30_000, "auto"] > found[300, "auto"] - 0.03 > 0.72


@pytest.mark.parametrize("name", ["default", "boosted", "history"])
def test_a_corrected_report_is_undone(name):
    table = stream(800)
    plain = LabelJoiner(BUILDERS[name](), WINDOW, missing=False)
    play(plain, table, 0, 500)
    corrected = copy.deepcopy(plain)
    for row in table.index[480:500][~table.y[480:500]]:
        assert (corrected.label(row, True, 499), corrected.label(row, False, 499)) == ("joined", "corrected")
    expected, found = ([one.score for one in play(joiner, table, 500)] for joiner in (plain, corrected))
    assert found == pytest.approx(expected, abs=0.02)
    assert corrected.stats()["early_precision"] == pytest.approx(plain.stats()["early_precision"], abs=0.01)


@pytest.mark.parametrize("options", [{"missing": None}, {"missing": True}])
def test_other_streams_wait(options):
    table = stream(600)
    auto, waiting = (
        LabelJoiner(ocmo.ThresholdClassifier(), 100, wait=wait, **options) for wait in ("auto", True)
    )
    assert play(auto, table) == play(waiting, table)


def test_a_change_of_wait_teaches_each_event_once():
    joiner, table = LabelJoiner(ocmo.ThresholdClassifier(), WINDOW, missing=False), stream(900)
    for start, wait in [(0, "auto"), (300, True), (600, "auto")]:
        joiner.wait = wait
        play(joiner, table, start, start + 300)
    joiner.flush()
    assert joiner.model.classifier.export_state()["seen"] == joiner.model.confusion.total == 900


def test_early_estimates_allow_for_the_reports_to_come():
    table = stream(6000, delay=1500)
    table.loc[table.risk > 2, "known"] = (
        table["at"] + (table.known - table["at"]) / 100
    )  # Alerts are reviewed.
    table["known"] = np.minimum(table.known, table["at"] + 3000)
    joiner = LabelJoiner(ocmo.ThresholdClassifier(cpe.Precomputed("risk"), rule=Fixed(2.0)), 3000, False)
    play(joiner, table)
    stats, alerts = joiner.stats(), table.risk > 2
    assert stats["early_precision"] == pytest.approx(table.y[alerts].mean(), abs=0.02)
    assert stats["early_recall"] == pytest.approx(alerts[table.y].mean(), abs=0.025)
    ages, shares = np.transpose(stats["delay_curve"])
    assert ages[shares == 0.5] == pytest.approx(np.nanmedian(table.known - table["at"]), rel=0.3)


@pytest.mark.parametrize("wait", ["auto", True])
def test_a_feed_that_stops_is_logged_before_its_silence_is_learned(wait, caplog):
    table = stream(4000, delay=10)
    table.loc[2500:, "known"] = np.nan
    joiner = LabelJoiner(ocmo.ThresholdClassifier(), 1500, missing=False, wait=wait)
    with caplog.at_level(logging.WARNING, "ocmo.consumers"):
        play(joiner, table, 0, 2500)
        assert "stopped" not in caplog.text
        decisions = play(joiner, table, 2500)
    assert caplog.text.count("the labels have stopped") == 1
    assert "the labels have stopped" in joiner.stats()["status"]
    assert f1(decisions[-800:], table.y[-800:]) > 0.7


def blocking(n=5000, **options):
    """The share of frauds that are blocked, once it has settled. A blocked event gets no report."""
    table = stream(n).assign(risk=lambda table: table.risk + 2 * table.y)
    joiner = LabelJoiner(
        ocmo.ThresholdClassifier(rule=Bands("f1", "recall@precision=0.9")), 300, False, **options
    )
    decisions, statuses = [], set()
    for row, (risk, y) in enumerate(zip(table.risk.tolist(), table.y.tolist(), strict=True)):
        decisions.append(joiner.decide(row, {"risk": risk}, row))
        if y and decisions[-1].band != "block":
            joiner.label(row, True, row)
        if row % 256 == 0:
            statuses.add(joiner.stats()["status"])
    return joiner, decisions, table.y.to_numpy(), any("holdout=" in status for status in statuses)


def test_a_holdout_keeps_blocking_alive():
    joiner, decisions, y, is_told = blocking(holdout=0.2)
    let_through = [decision for decision in decisions if decision.explored]
    assert {(decision.label, decision.band) for decision in let_through} == {(False, "allow")}
    assert joiner.stats()["held_out"] == len(let_through)
    assert joiner.stats()["alerts"] == sum(decision.label for decision in decisions)
    assert np.mean([decision.band == "block" for decision in decisions[2000:]], where=y[2000:]) > 0.65
    assert joiner.model.confusion.tp + joiner.model.confusion.fn == pytest.approx(y[:-300].sum(), rel=0.25)
    assert not is_told


def test_without_one_the_status_says_that_blocks_get_no_reports():
    joiner = LabelJoiner(
        ocmo.ThresholdClassifier(cpe.Precomputed("risk"), rule=Bands("f1", Fixed(3.0))), 300, False
    )
    table = stream(1100)
    play(joiner, table.assign(known=table.known.mask(table.risk > 3)))
    assert "holdout=" in joiner.stats()["status"]


def test_a_holdout_is_refused_where_it_has_no_meaning():
    for model, options, cause in [
        (ocmo.MultiClassClassifier(), {"holdout": 0.1}, "two classes"),
        (ocmo.ThresholdClassifier(), {"holdout": 0.1, "explore": 0.1}, "give one of them"),
        (ocmo.ThresholdClassifier(), {"holdout": 2}, "a share"),
        (ocmo.ThresholdClassifier(), {"wait": "soon"}, "'auto', True or False"),
    ]:
        with pytest.raises((ValueError, TypeError), match=cause):
            LabelJoiner(model, 10, **options)


def test_a_refused_event_leaves_early_learning_as_it_was():
    joiner = LabelJoiner(ocmo.ThresholdClassifier(), WINDOW, missing=False)
    play(joiner, stream(200))
    before = state_of(joiner)
    with pytest.raises(ValueError, match="must be finite"):
        joiner.decide("bad", {"risk": np.inf}, 5000)
    assert state_of(joiner) == before


def test_rows_that_are_young_at_the_end_are_not_taken_for_negatives():
    table = stream(3000, delay=500)
    table["known"] = np.minimum(table.known, table["at"] + 1500).mask(lambda known: known > 3000)
    model = ocmo.ThresholdClassifier()
    progressive(model, table.assign(y=table.known.notna()), target="y", **TIMING | {"window": 1500})
    assert model.confusion.total == 1499
    frauds = pd.DataFrame(
        {"risk": np.random.default_rng(0).normal(3.0, size=500), "shop": "s0", "amount": 9.0}
    )
    assert min(one.predict_many(frauds).mean() for one in (model, model.steady())) > 0.85


def test_label_times_for_positives_alone_get_a_hint(tmp_path, capsys):
    stream(500).to_csv(path := tmp_path / "events.csv", index=False)
    command = f"evaluate {path} --target y --time at --label-time known".split()
    assert main(command) == 0
    assert "--window and --missing" in capsys.readouterr().err
    reports = set()
    for wait in "auto", "true", "false":
        assert main([*command, "--window", "200", "--missing", "false", "--wait", wait]) == 0
        out, err = capsys.readouterr()
        reports.add(out)
        assert not err
    assert len(reports) == 3
