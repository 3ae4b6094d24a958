"""What a fitted model does not tell, or tells in an odd way: the right score, or a refusal with the cause."""

import copy
import datetime
import json
import pickle
import warnings

import lightgbm
import numpy as np
import pandas as pd
import polars as pl
import pytest
import xgboost
from scipy.special import logit
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.ensemble import IsolationForest
from sklearn.feature_extraction import DictVectorizer, FeatureHasher
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import LocalOutlierFactor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from sklearn.svm import OneClassSVM
from sklearn.tree import DecisionTreeClassifier

import ocmo
from ocmo import cpe
from ocmo.base.scorer import NoReasons
from tests.cpe.test_fitted_matrix import (
    GAPS,
    NEW,
    RAW,
    ZEROS,
    Y,
    Z,
    assert_reasons_add_up,
    encoded,
    lgbm,
    reloaded,
    typed,
    without_gaps,
    xgb,
)

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

NUMBERS = pd.DataFrame(ZEROS, columns=["amount", "age", "hour"])
LOGISTIC = LogisticRegression().fit(NUMBERS, Z)


def assert_scores(scorer, rows, expected):
    """As events and as a frame."""
    expected = pytest.approx(expected[:, 1] if expected.ndim == 2 else expected, abs=1e-6)
    assert [scorer.score_one(without_gaps(x)) for x in rows.to_dict("records")] == expected
    assert list(scorer.score_many(rows)) == expected


def test_columns_rename_the_models_own_but_never_swap_them():
    rows = NUMBERS[:4]
    expected = LOGISTIC.predict_proba(rows)
    assert_scores(cpe.Fitted(LOGISTIC, columns=["hour", "amount", "age"]), rows, expected)
    renamed = cpe.Fitted(LOGISTIC, columns=["sum", "age", "time"])
    assert_scores(renamed, rows.set_axis(["sum", "age", "time"], axis=1), expected)
    assert renamed.score_many(ZEROS[:4]) == pytest.approx(expected[:, 1])


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"columns": ["age", "sum", "hour"]}, "'age' in place 0, and the model has it in place 1"),
        ({"columns": ["amount", "age"]}, "fitted on 3 columns, and columns= names 2"),
        ({"columns": ["a", "a", "b"]}, "a name twice"),
        ({"sample": NUMBERS[["amount", "age"]]}, "the sample has no column 'hour'"),
        ({"sample": ZEROS[:, :2]}, "fitted on 3 columns, and the sample has 2"),
        ({"sample": [1, 2, 3]}, "a data frame"),
    ],
)
def test_columns_and_samples_that_cannot_be_the_models_are_refused(options, cause):
    with pytest.raises(ValueError, match=cause):
        cpe.Fitted(LOGISTIC, **options)


def test_a_model_from_before_there_were_samples_opens_even_if_its_columns_conflict():
    def opened(columns):
        state = cpe.Fitted(LOGISTIC).__getstate__()
        state["settings"] = {"model": LOGISTIC, "columns": columns, "batched": False, "pos_label": None}
        scorer = cpe.Fitted.__new__(cpe.Fitted)
        scorer.__setstate__(state | {"format": 2})
        return scorer

    assert_scores(opened(["age", "amount", "hour"]), NUMBERS[:4], LOGISTIC.predict_proba(NUMBERS[:4]))
    scorer = opened(["age", "sum", "hour"])
    with pytest.raises(ValueError, match="'age' in place 0"):
        scorer.score_one({"age": 1, "sum": 2, "hour": 3})


def test_a_refusal_names_the_feature():
    scorer = cpe.Fitted(LOGISTIC)
    with pytest.raises(ValueError, match="refuses an event with no value for 'age'"):
        scorer.score_one({"amount": 1, "hour": 2})
    with pytest.raises(ValueError, match="refuses an event with no value for 'age'"):
        scorer.score_many(NUMBERS[:2].assign(age=[1, None]))
    with pytest.raises(ValueError, match="feature 'age' must be a number, got 'old'"):
        scorer.score_one({"amount": 1, "age": "old", "hour": 2})
    with pytest.raises(ValueError, match="feature 'city' must be a category"):
        cpe.Fitted(lgbm().fit(typed(RAW), Y)).score_one({"city": ["Rome"]})


@pytest.mark.parametrize("new", [lgbm, xgb])
def test_a_booster_without_names_gets_them_from_a_sample_and_warns_of_a_bare_frame(new):
    model = new().fit(ZEROS, Z)
    expected = model.predict_proba(ZEROS[:4])
    assert_scores(cpe.Fitted(reloaded(model), sample=NUMBERS), NUMBERS[:4].iloc[:, ::-1], expected)
    with pytest.warns(UserWarning, match="the frame's columns in their order"):
        assert list(cpe.Fitted(reloaded(model)).score_many(NUMBERS[:4])) == pytest.approx(expected[:, 1])


@pytest.mark.parametrize(
    "detector",
    [
        IsolationForest(n_estimators=5, random_state=0),
        LocalOutlierFactor(novelty=True),
        make_pipeline(StandardScaler(), OneClassSVM()),
    ],
)
def test_outliers_score_high(detector):
    rows = np.array([[9.0, 9.0, 9.0], [0.0, 0.0, 0.0]])
    scores = cpe.Fitted(detector.fit(ZEROS)).score_many(rows)
    assert scores == pytest.approx(-detector.decision_function(rows))
    assert scores[0] > scores[1]


def test_the_classifier_around_it_may_name_the_positive_class():
    model = LogisticRegression().fit(NUMBERS, Z.astype(int))
    classifier = ocmo.ThresholdClassifier(cpe.Fitted(model), pos_label=0)
    for each in classifier, copy.deepcopy(classifier):
        assert_scores(each, NUMBERS[:4], model.predict_proba(NUMBERS[:4])[:, 0])


@pytest.mark.parametrize("library", ["LightGBM", "XGBoost"])
def test_early_stopping_holds_in_a_reloaded_booster(library):
    held_out = [(ZEROS[:60], Z[:60] ^ (ZEROS[:60, 2] > 0.5))]
    if library == "XGBoost":
        model = xgb(early_stopping_rounds=5).set_params(n_estimators=50)
        model.fit(ZEROS, Z, eval_set=held_out, verbose=False)
        assert model.best_iteration + 1 < model.get_booster().num_boosted_rounds()
    else:
        model = lgbm(early_stopping_round=5, learning_rate=0.5).set_params(n_estimators=50)
        model.fit(ZEROS, Z, eval_X=held_out[0][0], eval_y=held_out[0][1])
        assert model.best_iteration_ < 50
    for scorer in cpe.Fitted(model), cpe.Fitted(reloaded(model)):
        assert scorer.score_many(ZEROS) == pytest.approx(model.predict_proba(ZEROS)[:, 1])
        assert_reasons_add_up(scorer, dict(enumerate(ZEROS[0])))


@pytest.mark.parametrize(
    "model",
    [
        lgbm(sigmoid=2.0),
        lgbm(boosting_type="rf", subsample=0.7, subsample_freq=1),
        lgbm(objective="multiclass", num_class=2),
        lgbm(zero_as_missing=True),
        xgb(booster="dart"),
        xgb(missing=0.0),
        xgboost.XGBClassifier(booster="gblinear", n_estimators=4, n_jobs=1),
    ],
)
def test_the_boosters_options_hold_in_scores_and_reasons(model):
    warnings.filterwarnings("ignore", ".*`booster=(dart|gblinear)` is deprecated")
    expected = model.fit(NUMBERS, Z).predict_proba(NUMBERS[:6])
    # A model file does not keep XGBoost's `missing`.
    for one in [model] if getattr(model, "missing", None) == 0 else [model, reloaded(model)]:
        assert_scores(cpe.Fitted(one), NUMBERS[:6], expected)
        assert_reasons_add_up(cpe.Fitted(one), {"amount": 0.0, "age": 0.9, "hour": 0.5})


@pytest.mark.parametrize("model", [lgbm(), xgb(), xgb(objective="multi:softmax")])
def test_many_classes(model):
    model.fit(typed(RAW), (RAW.shop // 10 - 1) * Y)
    expected = model.predict_proba(typed(NEW))[1]
    for one in model, reloaded(model):
        scorer = cpe.Fitted(one)
        assert scorer.class_scores(NEW.iloc[1].to_dict(), range(3)) == pytest.approx(expected, abs=1e-6)
        with pytest.raises(NoReasons, match="two classes"):
            scorer.explain_one({})


class Halved(lightgbm.LGBMClassifier):
    def predict_proba(self, X, **options):
        return super().predict_proba(X, **options) / 2


def test_a_subclass_scores_in_its_own_way():
    model = Halved(n_estimators=3, verbose=-1, n_jobs=1).fit(typed(RAW), Y)
    assert_scores(cpe.Fitted(model), NEW, model.predict_proba(typed(NEW)))


def test_an_ordered_category_needs_a_sample_only_where_another_column_could_be_it():
    def ordered(frame):
        return typed(frame).assign(shop=lambda own: own.shop.cat.as_ordered())

    model = lgbm().fit(ordered(RAW), Y)
    assert_scores(cpe.Fitted(reloaded(model)), NEW, model.predict_proba(ordered(NEW)))

    X, rows = ordered(RAW).assign(flag=Y * 1), NEW.assign(flag=1)
    model = lgbm().fit(X, Y ^ (RAW.shop == 10))
    expected = model.predict_proba(ordered(rows))
    with pytest.raises(ValueError, match="sample="):
        cpe.Fitted(model).score_one(rows.iloc[0].to_dict())
    assert list(cpe.Fitted(model).score_many(ordered(rows))) == pytest.approx(expected[:, 1])
    assert_scores(cpe.Fitted(model, sample=X), rows, expected)
    assert_scores(cpe.Fitted(make_pipeline(model), sample=X), rows, expected)


def test_whole_numbers_that_lightgbm_was_told_are_categories():
    def prepared(frame):
        return frame.assign(city=typed(frame).city)

    model = lgbm().fit(prepared(RAW), Y, categorical_feature=["city", "shop"])
    assert_scores(cpe.Fitted(reloaded(model)), NEW, model.predict_proba(prepared(NEW)))


@pytest.mark.parametrize("wrapped", [lambda model: model, make_pipeline])
def test_xgboost_garbles_names_that_are_not_ascii_so_they_come_from_a_sample(wrapped):
    def prepared(frame):
        return typed(frame).assign(city=lambda own: own.city.cat.rename_categories({"Rome": "Zürich"}))

    model = wrapped(xgb()).fit(prepared(RAW), Y)
    rows, expected = NEW.replace("Rome", "Zürich"), model.predict_proba(prepared(NEW))
    with pytest.raises(ValueError, match=r"'city' is a category .* sample="):
        cpe.Fitted(model).score_one(rows.iloc[0].to_dict())
    assert list(cpe.Fitted(model).score_many(prepared(NEW))) == pytest.approx(expected[:, 1])
    assert_scores(cpe.Fitted(model, sample=prepared(RAW)), rows, expected)


def test_an_xgboost_file_without_its_categories_needs_a_sample():
    """As XGBoost wrote them before 3.1."""
    model = xgb().fit(typed(RAW), Y)
    saved = json.loads(model.get_booster().save_raw("json"))
    del saved["learner"]["gradient_booster"]["model"]["cats"]
    booster = xgboost.Booster(model_file=bytearray(json.dumps(saved).encode()))
    expected = model.predict_proba(typed(NEW))
    with pytest.raises(ValueError, match=r"has not kept: pass sample="):
        cpe.Fitted(booster).score_one({"shop": 10})
    assert list(cpe.Fitted(booster).score_many(typed(NEW))) == pytest.approx(expected[:, 1])
    assert_scores(cpe.Fitted(booster, sample=typed(RAW)), NEW, expected)

    codes = NUMBERS.assign(hour=RAW.shop // 10)
    model = xgb(feature_types=["q", "q", "c"]).fit(codes, Y)
    assert_scores(cpe.Fitted(model, sample=codes), codes[:6], model.predict_proba(codes[:6]))


@pytest.mark.parametrize("model", [IsolationForest(), encoded(OneClassSVM()), lightgbm.LGBMRegressor()])
def test_a_model_that_has_not_been_fitted_is_refused(model):
    with pytest.raises(ValueError, match="fit"):
        cpe.Fitted(model)


def test_xgboost_in_a_pipeline_gets_the_width_of_its_integer_categories():
    X = RAW[["shop"]].astype("int8").astype("category")
    model = make_pipeline(xgb()).fit(X, Y)
    assert_scores(cpe.Fitted(model), RAW[["shop"]][:5], model.predict_proba(X[:5]))


def test_a_model_that_was_trained_on_polars():
    X = pl.from_pandas(RAW).with_columns(pl.col("city").cast(pl.Enum(["Rome", "Oslo", "Bern"])))
    model = xgb().fit(X, Y)
    for scorer in cpe.Fitted(model), cpe.Fitted(model, sample=X):
        assert_scores(scorer, RAW[:6], model.predict_proba(X[:6]))


def test_none_is_the_missing_value_of_an_encoder_that_was_fitted_on_it():
    X = RAW.assign(city=RAW.city.astype(object).where(RAW.city.notna(), None))
    model = encoded(LogisticRegression()).fit(X, Y)
    assert_scores(cpe.Fitted(model), RAW[:12], model.predict_proba(X[:12]))


def test_an_imputer_before_an_encoder_and_columns_that_are_dropped():
    strings = make_pipeline(SimpleImputer(strategy="most_frequent"), OneHotEncoder())
    model = make_pipeline(make_column_transformer((strings, ["city"])), LogisticRegression()).fit(RAW, Y)
    scorer = cpe.Fitted(model)
    assert list(scorer.score_many(RAW[["city"]])) == pytest.approx(model.predict_proba(RAW)[:, 1])
    assert_scores(scorer, RAW[:12], model.predict_proba(RAW[:12]))
    assert scorer.unknown_share({"city": "Rome"}) == 0
    with pytest.raises(ValueError, match="Lima"):
        scorer.score_one({"city": "Lima"})


def test_strings_in_an_array():
    X = RAW[["city", "shop"]].fillna("none").to_numpy(object)
    model = make_pipeline(OneHotEncoder(), LogisticRegression()).fit(X, Y)
    rows = pd.DataFrame(X[:6], columns=["city", "shop"])
    assert_scores(cpe.Fitted(model, columns=["city", "shop"]), rows, model.predict_proba(X[:6]))


@pytest.mark.parametrize("vectoriser", [DictVectorizer(), FeatureHasher(16)])
def test_a_pipeline_of_dicts(vectoriser):
    events = [without_gaps(x) for x in RAW.to_dict("records")]
    model = make_pipeline(vectoriser, LogisticRegression()).fit(events, Y)
    scorer = cpe.Fitted(model)
    expected = model.predict_proba(events[:12])[:, 1]
    assert [scorer.score_one(x | {"@key": "a"}) for x in events[:12]] == pytest.approx(expected)
    whole = RAW[:12].dropna()
    assert list(scorer.score_many(whole)) == pytest.approx(expected[whole.index])


def test_a_pipeline_of_text():
    X = pd.DataFrame({"note": np.where(Y, "pay now", "see you"), "shop": RAW.shop})
    alone = make_pipeline(TfidfVectorizer(), LogisticRegression()).fit(X.note, Y)
    assert_scores(cpe.Fitted(alone, columns=["note"]), X[:6], alone.predict_proba(X.note[:6]))
    with pytest.raises(ValueError, match="one text"):
        cpe.Fitted(alone)
    words = make_column_transformer((TfidfVectorizer(), "note"), remainder="passthrough")
    beside = make_pipeline(words, LogisticRegression()).fit(X, Y)
    assert_scores(cpe.Fitted(beside), X[:6], beside.predict_proba(X[:6]))


def with_double(frame):
    return frame.assign(twice=2 * frame["sum paid"])


@pytest.mark.parametrize("new", [lgbm, xgb])
def test_categories_pass_through_a_function_of_the_users(new):
    model = make_pipeline(FunctionTransformer(with_double), new()).fit(typed(RAW), Y)
    assert_scores(cpe.Fitted(model), RAW[:12], model.predict_proba(typed(RAW)[:12]))
    assert_scores(cpe.Fitted(model, sample=typed(RAW)), NEW, model.predict_proba(typed(NEW)))


class ByType(TransformerMixin, BaseEstimator):
    """It keeps no names, and needs each column in its own type."""

    def fit(self, X, y):
        return self

    def transform(self, X):
        return np.column_stack([X.city.cat.codes, X.shop.astype(str).str.len(), X.when.dt.hour])


@pytest.mark.parametrize("zone", [None, "Europe/Oslo"])
def test_a_sample_gives_names_and_types_and_none_of_its_rows_are_kept(zone):
    when = pd.date_range("2025-01-01", periods=len(RAW), freq="h", tz=zone)
    X = RAW.assign(city=typed(RAW).city, when=when, card="4111-secret")
    model = make_pipeline(ByType(), LogisticRegression()).fit(X, Y)
    with pytest.raises(ValueError, match="sample="):
        cpe.Fitted(model).score_one(X.iloc[0].to_dict())
    scorer = cpe.Fitted(model, sample=X)
    assert b"secret" not in pickle.dumps(scorer) + ocmo.to_bytes(scorer)
    assert repr(scorer).endswith("sample=...)")
    expected = model.predict_proba(X[:5])
    assert_scores(scorer.clone(), X[:5], expected)
    assert_scores(
        scorer, X[:5].assign(shop=X.shop * 1.0, when=X.when.map(datetime.datetime.isoformat)), expected
    )


def test_reasons_are_the_boosters_own_and_speak_for_the_positive_class():
    model = lgbm().fit(typed(RAW), np.where(Y, "fraud", "ok"))
    *own, baseline = -model.predict(typed(NEW)[:1], pred_contrib=True)[0]
    why = cpe.Fitted(model, pos_label="fraud").explain_one(NEW.iloc[0].to_dict() | {"id": 7})
    assert why.contributions == pytest.approx(dict(zip(NEW, own, strict=True)) | {"id": 0})
    assert why.baseline == pytest.approx(baseline)


@pytest.mark.parametrize("first", [encoded, lambda model: make_pipeline(DictVectorizer(), model)])
def test_an_encoded_feature_is_credited_to_its_column(first):
    rows = RAW if first is encoded else [without_gaps(x) for x in RAW.to_dict("records")]
    model = first(xgb()).fit(rows, RAW.city == "Rome")
    scorer, x = cpe.Fitted(model), NEW.iloc[0].to_dict()
    why = scorer.explain_one(x)
    assert why.contributions["city"] == pytest.approx(logit(scorer.score_one(x)) - why.baseline, abs=1e-4)
    assert why.contributions["city"] > 1


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (LogisticRegression(), "LogisticRegression has none"),
        (make_pipeline(PCA(2), lgbm()), "'pca0' cannot be credited"),
        (make_pipeline(FunctionTransformer(np.asarray), lgbm()), "does not name its output"),
        (lgbm(linear_tree=True), "linear trees"),
    ],
)
def test_a_model_without_reasons_says_why(model, cause):
    with pytest.raises(NoReasons, match=cause):
        cpe.Fitted(model.fit(NUMBERS, Z)).explain_one({})


def test_a_gap_under_names_is_missing_and_warned_of_if_it_could_be_a_zero():
    model = DecisionTreeClassifier(random_state=0).fit(ZEROS, Z)
    with pytest.warns(UserWarning, match="sparse rows"):
        score = cpe.Fitted(model, columns=["a", "b", "c"]).score_one({"b": 0.5, "c": 0.5})
    assert score == model.predict_proba([[np.nan, 0.5, 0.5]])[0, 1]
    assert cpe.Fitted(model.fit(GAPS, Z), columns=["a", "b", "c"]).score_one({"b": 0.5}) in (0, 1)
