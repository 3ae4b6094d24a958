"""A column that a rule names is found in any spelling or refused by name, and may be blank."""

import json

import numpy as np
import pandas as pd
import pytest

import ocmo
from ocmo import cpe
from ocmo.cli import main
from ocmo.evaluate import progressive
from ocmo.thresholds import Segmented
from tests.helpers import calibrated_scores, refused

MONEY = "cost@tp=5,fp=5,fn=unit price"


def table(n=400):
    p, y = calibrated_scores(n, positives=0.3)
    prices = np.random.default_rng(1).lognormal(3, 1, n).round(2)
    times = 1_735_689_600 + 864 * np.arange(n)
    return pd.DataFrame(
        {"p": p, "Unit_Price": prices, "Shop": np.tile(["a", "b"], n // 2), "at": times, "y": y}
    )


def on_scores(metric=None, **options):
    return ocmo.ThresholdClassifier(cpe.Precomputed("p"), metric, **options)


def test_letter_case_and_spacing_do_not_matter():
    exact = on_scores(rule=Segmented("Shop", "cost@tp=5,fp=5,fn=Unit_Price"))
    loose = on_scores(rule=Segmented("shop", MONEY))
    assert progressive(loose, table(), target="y").money == progressive(exact, table(), target="y").money
    assert loose.rule.threshold_of("a") == exact.rule.threshold_of("a")
    assert loose.predict_one({"p": 0.9, "UNIT PRICE": 500.0})


@pytest.mark.parametrize(
    ("rule", "near"), [(Segmented("shops"), "Shop"), ("cost@fp=1,fn=unitprise", "Unit_Price")]
)
def test_a_table_without_the_column_is_refused_by_name(rule, near):
    model, rows = on_scores(rule=Segmented("Shop", rule)), table()
    for call in lambda: model.learn_many(rows, rows.y), lambda: model.predict_many(rows):
        with refused(model, f"the rule reads the column .* Did you mean '{near}'"):
            call()


def test_an_event_without_a_price_is_refused_only_until_one_has_had_it():
    model = on_scores(MONEY)
    with refused(model, "no such feature. Did you mean 'unit prize'"):
        model.serve_one({"p": 0.5, "unit prize": 100.0})
    model.serve_one({"p": 0.5, "unit price": 100.0})
    assert model.serve_one({"p": 0.5}).alert  # As one of the usual price.


def test_refunds_and_blanks_are_decided_and_counted():
    rows = table()
    rows.loc[[0, 7], "Unit_Price"] = np.nan
    rows.loc[9, ["p", "Unit_Price"]] = 0.99, -20
    model = on_scores(MONEY)
    alerts = model.predict_learn_many(rows.drop(columns="y"), rows.y).to_numpy()
    at_stake = rows.Unit_Price.fillna(0).clip(0)
    assert model.rule.spent == pytest.approx(5 * alerts.sum() + at_stake[rows.y & ~alerts].sum())
    assert (model.confusion.total, alerts[9]) == (400, False)
    assert model.rule.status.endswith("3 events had a blank or negative price")
    assert progressive(on_scores(MONEY), rows, target="y").money["spent"] == pytest.approx(model.rule.spent)


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    table().to_csv("rows.csv", index=False)

    def run(*words):
        code = main([word for part in words for word in ([part] if "@" in part else part.split())])
        return code, *capsys.readouterr()

    return run


@pytest.mark.parametrize("scores", ["--score p", "--drop at"])
def test_the_commands_find_the_column_or_name_it(run, scores):
    code, out, _ = run(
        f"evaluate rows.csv --target y {scores} --segment shop --json --save m.ocmo --metric", MONEY
    )
    assert (code, json.loads(out)["money"]["saved"] > 0) == (0, True)
    assert "unsegmented" not in ocmo.load("m.ocmo").rule.status
    assert run("predict m.ocmo rows.csv --keep shop")[1].count("\n") == 401
    for more, cause in [
        ("--segment shopp", "no column 'shopp'"),
        ("--segment shop --drop shop", "--drop cannot"),
    ]:
        code, _, err = run(f"evaluate rows.csv --target y {scores} {more}")
        assert (code != 0, cause in err) == (True, True)


def test_a_saved_budget_remembers_its_time_column_and_serves_old_days_afresh(run):
    assert run("evaluate rows.csv --target y --score p --time at --metric alerts=10/1d --save m.ocmo")[0] == 0
    assert run("evaluate rows.csv --resume m.ocmo")[0] == 0
    _, out, err = run("predict m.ocmo rows.csv")
    assert 35 <= out.count("True") <= 40
    assert "a budget of their own" in err
