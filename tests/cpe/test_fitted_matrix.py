"""Each library, wrapper and form of input: an event gets the score that the model gives the same row."""

import functools
import itertools
import pickle

import lightgbm
import numpy as np
import pandas as pd
import polars as pl
import pytest
import xgboost
from scipy import sparse
from scipy.special import expit
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier, VotingClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler, OneHotEncoder

import ocmo
from ocmo import cpe

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

ROWS = 240
PROBES = 8
rng = np.random.default_rng(0)
RAW = pd.DataFrame(
    {
        "sum paid": np.where(rng.random(ROWS) < 0.2, np.nan, rng.normal(size=ROWS)),
        "city": rng.choice(["Oslo", "Rome", "Bern", None], ROWS),
        "shop": rng.choice([30, 10, 20], ROWS),
    }
)
Y = ((RAW["sum paid"].fillna(1) > 0.5) * 1 + RAW.city.isin(["Rome"]) + RAW.city.isna() + (RAW.shop == 20)) > 1
TYPES = {"city": pd.CategoricalDtype(["Rome", "Oslo", "Bern"]), "shop": pd.CategoricalDtype([30, 10, 20])}
NEW = pd.DataFrame(
    {
        "sum paid": [1.0, np.nan, -1.0, 1.0, 1.0, 0.0, 2.0, -1.0],
        "city": ["Rome", "Oslo", None, "Lima", "Bern", "Rome", None, "Oslo"],
        "shop": [10, 20, 20, 20, 99, None, 30, 30],
    }
)
ZEROS = rng.random((ROWS, 3)) * (rng.random((ROWS, 3)) < 0.6)
GAPS = np.where(ZEROS == 0, np.nan, ZEROS - 0.5)
Z = (ZEROS[:, 0] < 0.1) | (ZEROS[:, 1] > 0.7)


def typed(frame):
    """As a team prepares a frame: with the categories of training, so that any other value is missing."""
    known = {name: frame[name].where(frame[name].isin(dtype.categories)) for name, dtype in TYPES.items()}
    return frame.assign(**known).astype(TYPES)


def lgbm(**options):
    return lightgbm.LGBMClassifier(n_estimators=4, min_child_samples=5, verbose=-1, n_jobs=1, **options)


def xgb(**options):
    return xgboost.XGBClassifier(n_estimators=4, enable_categorical=True, n_jobs=1, **options)


def encoded(model):
    one_hot = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    steps = (one_hot, ["city", "shop"]), (SimpleImputer(add_indicator=True), ["sum paid"])
    return make_pipeline(make_column_transformer(*steps), model)


def passed_through(model):
    """Which renames and reorders the columns."""
    steps = ("passthrough", ["shop", "city"]), (MaxAbsScaler(), ["sum paid"])
    return make_pipeline(make_column_transformer(*steps).set_output(transform="pandas"), model)


def reloaded(model):
    """From the library's own model file."""
    if isinstance(model, lightgbm.LGBMModel):
        return lightgbm.Booster(model_str=model.booster_.model_to_string())
    if isinstance(model, xgboost.XGBModel):
        return xgboost.Booster(model_file=model.get_booster().save_raw())
    return pickle.loads(pickle.dumps(model))


WRAPPERS = {
    "bare": lambda model: model,
    "reloaded": lambda model: model,
    "pipeline": make_pipeline,
    "search": lambda model: GridSearchCV(model, {}, cv=[(np.arange(99), np.arange(99))]),
    "calibrator": lambda model: CalibratedClassifierCV(model, cv=2),
}
ON_FRAMES = {
    "LightGBM": (lgbm, typed),
    "XGBoost": (xgb, typed),
    "histograms": (lambda: HistGradientBoostingClassifier(max_iter=3, min_samples_leaf=5), typed),
    "encoded logistic": (lambda: encoded(LogisticRegression()), pd.DataFrame),
    "encoded LightGBM": (lambda: encoded(lgbm()), pd.DataFrame),
    "passed to LightGBM": (lambda: passed_through(lgbm()), typed),
    "passed to XGBoost": (lambda: passed_through(xgb()), typed),
}
ON_ARRAYS = {
    "LightGBM": lgbm,
    "XGBoost": xgb,
    "forest": lambda: RandomForestClassifier(3, random_state=0),
    "imputed logistic": lambda: make_pipeline(SimpleImputer(), LogisticRegression()),
}
ON_SPARSE_ROWS = ON_ARRAYS | {
    "logistic": LogisticRegression,
    "scaled XGBoost": lambda: make_pipeline(MaxAbsScaler(), xgb()),
}
del ON_SPARSE_ROWS["imputed logistic"]  # Which looks like one that was trained on gaps, and needs sample=.


def trained(new, wrapper, X, y, probes):
    """The model to wrap, and its own scores."""
    model = WRAPPERS[wrapper](new()).fit(X, y)
    expected = model.predict_proba(probes)[:, 1]
    assert len(set(expected.round(5))) > 1
    return reloaded(model) if wrapper == "reloaded" else model, pytest.approx(expected, abs=1e-6)


def without_gaps(x):
    return {key: value for key, value in reversed(x.items()) if pd.notna(value)}


def assert_reasons_add_up(scorer, x):
    why = scorer.explain_one(x)
    assert why.contributions.keys() == x.keys()
    assert any(why.contributions.values())
    total = why.baseline + sum(why.contributions.values())
    assert expit(total) == pytest.approx(scorer.score_one(x), abs=1e-5)


@pytest.mark.parametrize(
    ("name", "wrapper"),
    [
        *itertools.product(["LightGBM", "XGBoost", "histograms", "encoded logistic"], WRAPPERS),
        ("encoded LightGBM", "calibrator"),
        ("passed to LightGBM", "bare"),
        ("passed to XGBoost", "search"),
    ],
)
def test_trained_on_a_frame(name, wrapper):
    new, prepare = ON_FRAMES[name]
    model, expected = trained(new, wrapper, prepare(RAW), Y, prepare(NEW))
    scorer = ocmo.from_bytes(ocmo.to_bytes(cpe.Fitted(model)), allow_pickle=True)
    events = NEW.to_dict("records")
    assert [scorer.score_one(without_gaps(x) | {"id": "a7"}) for x in events] == expected
    assert list(scorer.score_many(NEW.assign(id="a7").iloc[:, ::-1].set_axis(range(9, 1, -1)))) == expected
    assert list(scorer.score_many(pl.from_pandas(NEW))) == expected
    assert list(scorer.score_many(NEW.astype({"city": "category"}))) == expected
    assert scorer.score_one(events[1] | {"shop": "20", "sum paid": None}) == scorer.score_one(events[1])
    if "Boost" in name or "GBM" in name:
        assert_reasons_add_up(scorer, events[0])


@pytest.mark.parametrize("wrapper", WRAPPERS)
@pytest.mark.parametrize("name", ON_ARRAYS)
def test_trained_on_an_array_with_gaps(name, wrapper):
    probes = GAPS[:PROBES]
    model, expected = trained(ON_ARRAYS[name], wrapper, GAPS, Z, probes)
    numbered, named = cpe.Fitted(model), cpe.Fitted(model, columns=["a", "b", "c"])
    assert numbered.score_many(probes) == expected
    assert [numbered.score_one(without_gaps(dict(enumerate(row)))) for row in probes] == expected
    frame = pd.DataFrame(probes, columns=["a", "b", "c"])
    assert [named.score_one(without_gaps(x)) for x in frame.to_dict("records")] == expected
    assert list(named.score_many(frame.iloc[:, ::-1])) == expected
    with pytest.raises(ValueError, match="columns="):
        numbered.score_one({"a": 1.0, "b": 2.0, "c": 3.0})


@pytest.mark.parametrize("wrapper", WRAPPERS)
@pytest.mark.parametrize("name", ON_SPARSE_ROWS)
def test_trained_on_sparse_rows(name, wrapper):
    X = sparse.csr_matrix(ZEROS)
    model, expected = trained(ON_SPARSE_ROWS[name], wrapper, X, Z, X[:PROBES])
    events = [dict(zip(row.indices.tolist(), row.data, strict=True)) for row in X[:PROBES]]
    scorer = cpe.Fitted(model)
    assert scorer.score_many(X[:PROBES]) == expected
    assert list(map(scorer.score_one, events)) == expected
    # With a sample, names and stored zeros change nothing either.
    named = pickle.loads(pickle.dumps(cpe.Fitted(model, columns=["a", "b", "c"], sample=X)))
    assert [named.score_one({"abc"[key]: value for key, value in x.items()}) for x in events] == expected
    assert [named.score_one(dict(zip("abc", row, strict=True))) for row in ZEROS[:PROBES]] == expected
    assert named.score_many(ZEROS[:PROBES]) == expected
    if "Boost" in name or "GBM" in name:
        assert_reasons_add_up(scorer, events[0])


@pytest.mark.parametrize("name", ON_ARRAYS)
def test_a_dense_sample_makes_a_sparse_matrix_dense(name):
    model, expected = trained(ON_ARRAYS[name], "bare", ZEROS, Z, ZEROS[:PROBES])
    assert cpe.Fitted(model, sample=ZEROS).score_many(sparse.csr_array(ZEROS[:PROBES])) == expected


@pytest.mark.parametrize("new", [lgbm, xgb])
def test_in_an_ensemble_and_frozen_in_a_calibrator(new):
    rename = functools.partial(pd.DataFrame.rename, columns={"sum paid": "sum"})
    X = rename(typed(RAW))
    for model in (
        VotingClassifier([("one", new()), ("other", new(max_depth=1))], voting="soft"),
        CalibratedClassifierCV(FrozenEstimator(new().fit(X, Y))),
    ):
        expected = model.fit(X, Y).predict_proba(rename(typed(NEW)))[:, 1]
        scorer = cpe.Fitted(model)
        assert [scorer.score_one(x) for x in rename(NEW).to_dict("records")] == pytest.approx(expected)
