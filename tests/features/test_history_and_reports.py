import copy
import io
import json
import math

import numpy as np
import pandas as pd
import pytest

import ocmo
from ocmo import cpe
from ocmo.base.rows.frames import as_batch
from ocmo.consumers import LabelJoiner, consume
from tests.features.test_history import Spy
from tests.helpers import state_of

WEEK = "terminal: reports this week"


def payment(rng):
    return {"terminal": f"t{rng.integers(100)}", "amount": float(rng.exponential(50))}


def is_fraud(x):
    return int(x["terminal"][1:]) < 4


def joined(model, n, window=2000, **options):
    rng = np.random.default_rng(0)
    joiner = LabelJoiner(ocmo.ThresholdClassifier(model), window=window, missing=False, **options)
    for row in range(n):
        x = payment(rng)
        joiner.decide(row, x, at=row)
        if is_fraud(x):
            joiner.label(row, True, at=row)
    return joiner


@pytest.fixture(scope="module")
def trained():
    return joined(cpe.WithHistory(cpe.Logistic()), 3000)


@pytest.mark.parametrize("is_frozen", [False, True])
def test_confirmed_frauds_raise_the_next_score_at_their_terminal(trained, is_frozen):
    told = copy.deepcopy(trained)
    if is_frozen:  # Its weights stay as they are, so the reports can act only through history.
        told = LabelJoiner(told.model.steady(), window=2000, missing=False)
    untold = copy.deepcopy(told)
    for row in range(3000, 3020):
        for joiner in told, untold:
            joiner.decide(row, {"terminal": "t50"}, at=row)
        told.label(row, True, at=row)
    with_reports, without = (one.decide("next", {"terminal": "t50"}, at=3020).score for one in (told, untold))
    assert with_reports > 5 * without


def test_confirmed_frauds_still_count_once_they_have_been_taught():
    told = joined(cpe.WithHistory(cpe.Logistic()), 6000)
    untold = copy.deepcopy(told)
    for row in range(6000, 6020):
        for joiner in told, untold:
            joiner.decide(row, {"terminal": "t50"}, at=row)
        told.label(row, True, at=row)
    with_reports, without = (one.decide("next", {"terminal": "t50"}, at=7500).score for one in (told, untold))
    assert with_reports > 100 * without


def test_an_event_is_learned_with_the_figures_that_it_was_served():
    spy = Spy()
    joined(cpe.WithHistory(spy), 600, window=100)
    assert len(spy.learned) > 400
    assert "amount: against the usual for terminal" in spy.learned[-1] | spy.learned[-2]
    assert any(x.get(WEEK) for x in spy.learned)
    assert set(map(repr, spy.learned)) <= set(map(repr, spy.scored))


def test_there_are_no_figures_from_reports_in_any_other_stream():
    spy = Spy()
    joined(cpe.WithHistory(spy, ids=["terminal"]), 200, window=50, wait=True)
    assert not any(WEEK in x for x in spy.scored + spy.learned)


def test_a_positive_counts_once_whether_it_is_reported_or_learned():
    joiner = LabelJoiner(ocmo.ThresholdClassifier(cpe.WithHistory(Spy())), window=10, missing=False)
    model, x, start = joiner.model, {"terminal": "t"}, 1.7e9
    for row in range(50):
        joiner.decide(row, x, at=start + row)
        if row < 5:
            joiner.label(row, True, at=start + row)
    model.learn_one(x, True)
    model.learn_one(x, True, served=model.serve_one(x))
    assert model.classifier.history_figures(x, None)[WEEK] == pytest.approx(7, rel=1e-3)


def test_an_inner_model_hears_of_reports_with_its_own_events_and_memos():
    class Listener(Spy):
        hears_reports = True

        def serve(self, x, at, kwargs):
            return self.score_one(x), [len(self.scored) - 1]

        def await_report(self, x, memo, since, w):
            memo.append("awaited")

        def hear_report(self, x, memo, report):
            self.heard.append(repr(x) == repr(self.scored[memo[0]]) and memo[1] == "awaited")

    listener = Listener()
    listener.heard = []
    joined(cpe.WithHistory(listener), 200)
    assert set(listener.heard) == {True}


def test_rows_equal_events(trained):
    rng = np.random.default_rng(1)
    events = [payment(rng) for _ in range(50)]
    frame, times = pd.DataFrame(events), 3000.0 + np.arange(50)
    by_row, by_event = copy.deepcopy(trained.model), copy.deepcopy(trained.model)
    assert list(by_row.score_many(frame)) == [by_event.score_one(x) for x in events]
    assert list(by_row.predict_many(frame)) == [by_event.predict_one(x) for x in events]
    served = [by_event.classifier.serve(x, at, {})[0] for x, at in zip(events, times.tolist(), strict=True)]
    assert by_row.classifier.serve_rows(as_batch(frame), times).tolist() == served
    by_row.learn_many(frame, list(map(is_fraud, events)), at=times + 50)
    for x, at in zip(events, times.tolist(), strict=True):
        by_event.learn_one(x, is_fraud(x), served=by_event.serve_one(x, at + 50))
    assert state_of(by_row.classifier) == state_of(by_event.classifier)


def test_a_saved_joiner_goes_on_as_the_original(tmp_path):
    joiner = joined(cpe.WithHistory(cpe.Logistic(), ids=["terminal"]), 400, window=300)
    ocmo.save(joiner, tmp_path / "joiner")
    twin = ocmo.load(tmp_path / "joiner")
    for row in range(400, 800):
        x = {"terminal": f"t{row % 9}", "amount": 1.0 + row}
        assert twin.decide(row, x, at=row).score == joiner.decide(row, x, at=row).score


@pytest.mark.parametrize("wrap", [lambda model: model, cpe.Calibrated])
def test_reasons_name_a_figure_and_give_its_value_as_served(wrap):
    joiner = joined(wrap(cpe.WithHistory(cpe.Logistic())), 1500)
    model, x = joiner.model, {"terminal": "new", "amount": 9.0}
    for row in range(3):
        joiner.decide(f"new {row}", x, at=1500)
        joiner.label(f"new {row}", True, at=1500)
    x = {"terminal": "new", "amount": 39.0}
    served = model.serve_one(x, 1500)
    model.serve_one(x, 1550)
    why = model.explain_one(x, served=served)
    figures = {figure.name: figure for figure in why.figures}
    assert figures[WEEK].value == 3
    assert figures[WEEK].contribution > 0
    assert figures["amount: against the usual for terminal"].value == pytest.approx(4)
    assert figures["terminal: rough count this day"].value == pytest.approx(3, rel=0.65)
    assert why.contributions.keys() == {"terminal", "amount", "@at"}
    assert why.baseline + sum(why.contributions.values()) == pytest.approx(
        math.log(served.score / (1 - served.score)), abs=1e-3
    )
    assert [*WEEK.split(), "3", f"{figures[WEEK].contribution:+.2f}"] in map(
        str.split, why.table(2).split("\n")
    )


def test_a_consumer_adds_the_figures_to_its_reasons():
    messages = []
    for row in range(1000):
        messages.append({"id": row, "at": row, "x": {"terminal": f"t{row % 50}"}})
        if row % 50 < 2:
            messages.append({"id": row, "at": row, "y": True})
    model = ocmo.ThresholdClassifier(cpe.WithHistory(cpe.Logistic()))
    output = io.StringIO()
    consume(LabelJoiner(model, window=2000, missing=False), messages, output, explain=2)
    alert = json.loads(output.getvalue().splitlines()[950])
    assert "terminal" in alert["reasons"]
    assert len(alert["figures"]) == 2
    assert alert["figures"][0]["name"].startswith("terminal: report")
    assert all(figure["value"] > 0 < figure["contribution"] for figure in alert["figures"])
