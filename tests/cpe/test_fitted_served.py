"""A fitted model at work: in a joiner and behind the commands."""

import io
import json

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

import ocmo
from ocmo import cpe, thresholds
from ocmo.consumers import LabelJoiner
from tests.cli.commands import complaint, output
from tests.cpe.test_fitted_matrix import RAW, Y, encoded, lgbm, typed, without_gaps, xgb

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

EVENTS = RAW.to_dict("records")
BOOSTER = lgbm().fit(typed(RAW), Y)


def classifier(model):
    return ocmo.ThresholdClassifier(cpe.Fitted(model), rule=thresholds.Fixed(0.45))


def test_a_column_that_stops_coming_is_noticed_once():
    joiner = LabelJoiner(classifier(BOOSTER), 10**6)
    for at, x in enumerate(EVENTS * 2):
        joiner.decide(at, x | {"id": at}, at)
    assert joiner.stats()["unknown_features"] == 0
    with pytest.warns(UserWarning, match="the last 100 events have had no value for 'city'") as said:
        [joiner.decide(at, {"shop": x["shop"], "sum paid": 1.0}, at) for at, x in enumerate(EVENTS, 1000)]
    assert len(said) == 1
    assert joiner.stats()["unknown_features"] > 0.25


def test_a_missing_column_shows_with_many_classes_too():
    model = ocmo.MultiClassClassifier(cpe.Fitted(lgbm().fit(typed(RAW), RAW.shop)))
    joiner = LabelJoiner(model, 10**6)
    for at in range(40):
        joiner.decide(at, {"shop": 10, "sum paid": 1.0}, at)
    assert joiner.stats()["unknown_features"] == pytest.approx(1 / 3)


def test_a_column_under_another_spelling_is_noticed_at_once_and_a_gap_is_not():
    scorer = cpe.Fitted(BOOSTER)
    for x in EVENTS:
        scorer.score_one(without_gaps(x))
    scorer.score_one(EVENTS[0] | {"city": "Rome"})
    with pytest.warns(UserWarning, match="an event has 'City' and not 'city'"):
        scorer.score_one({"City": "Rome", "shop": 10, "sum paid": 1.0})


def test_a_column_of_a_frame_that_has_gone_empty_is_noticed():
    with pytest.warns(UserWarning, match="no value for 'shop'"):
        cpe.Fitted(BOOSTER).score_many(RAW.assign(shop=RAW.shop.where(RAW.index < 100)))


def test_a_joiner_keeps_the_reasons_of_a_pipeline_that_refuses_an_empty_event():
    model = encoded(xgb())
    model.set_params(columntransformer__onehotencoder__handle_unknown="error").fit(RAW, RAW.shop == 20)
    joiner = ocmo.from_bytes(ocmo.to_bytes(LabelJoiner(classifier(model), 9, explain=1)), allow_pickle=True)
    joiner.decide("a", {"sum paid": 0.0, "city": "Oslo", "shop": 20}, 0)
    assert list(joiner.lookup("a").reasons) == ["shop"]


def as_written(frame):
    """Categories that a reader of files would take for numbers."""
    return frame.assign(city=frame.city.map({"Oslo": "007", "Rome": "7", "Bern": "1.50"}))


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
@pytest.mark.parametrize("new", [lgbm, xgb, lambda: encoded(LogisticRegression())])
def test_the_commands_read_a_file_as_the_model_was_trained(new, suffix, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    rows = as_written(RAW)
    X = rows.astype({"city": "category", "shop": "category"})
    model = new().fit(X, Y)
    expected = model.predict_proba(X)[:, 1]
    ocmo.save(classifier(model), "model")
    rows = rows.assign(fraud=Y).iloc[:, ::-1]
    {
        "csv": lambda name: rows.to_csv(name, index=False),
        "jsonl": lambda name: rows.to_json(name, orient="records", lines=True, double_precision=15),
        "parquet": rows.to_parquet,
    }[suffix](f"rows.{suffix}")
    found = pd.read_csv(io.StringIO(output(capsys, f"predict model rows.{suffix} --allow-pickle")))
    assert list(found.score) == pytest.approx(expected, abs=1e-5)
    command = f"evaluate rows.{suffix} --target fraud --resume model --allow-pickle --json"
    assert json.loads(output(capsys, command))["confusion"]["tp"] == np.sum(Y & (expected > 0.45))


def test_predict_gives_reasons_and_refuses_a_file_that_lacks_a_column(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    ocmo.save(classifier(lgbm(learning_rate=1).fit(typed(RAW), RAW.shop == 20)), "model")
    RAW.to_csv("rows.csv", index=False)
    found = pd.read_csv(io.StringIO(output(capsys, "predict model rows.csv --allow-pickle --explain 1")))
    assert list(found.reasons.fillna("").str.startswith("shop +")) == list(RAW.shop == 20)
    RAW.drop(columns="city").to_csv("short.csv", index=False)
    assert "lacks 'city'" in complaint(capsys, "predict model short.csv --allow-pickle")
