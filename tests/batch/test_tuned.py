import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, LinearSVC
from sklearn.utils.estimator_checks import parametrize_with_checks
from xgboost import XGBClassifier

import ocmo
from ocmo import batch, cpe, metrics, thresholds
from ocmo.batch import TunedThreshold
from tests.helpers import linear_rows

X, Y = linear_rows(1500)


def boosted():
    return XGBClassifier(n_estimators=15, max_depth=3, n_jobs=1)


@parametrize_with_checks([TunedThreshold(LogisticRegression()), TunedThreshold(LinearSVC(), "hmean", cv=0.5)])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_cross_validation_searches_out_of_fold_scores():
    groups, w = np.arange(len(Y)) % 7, 1 + np.arange(len(Y)) % 3
    splitter = GroupKFold(3)
    model = TunedThreshold(LogisticRegression(), "mcc", cv=splitter).fit(X, Y, groups=groups, sample_weight=w)
    options = {"cv": splitter, "groups": groups, "method": "predict_proba", "params": {"sample_weight": w}}
    scores = cross_val_predict(LogisticRegression(), X, Y, **options)[:, 1]
    assert model.threshold_ == pytest.approx(batch.best_threshold(scores, Y, "mcc", w=w).threshold)
    assert model.estimator_.coef_ == pytest.approx(LogisticRegression().fit(X, Y, sample_weight=w).coef_)


def test_the_papers_split_fits_on_one_part_only():
    model = TunedThreshold(
        make_pipeline(StandardScaler(), LogisticRegression()), cv=0.4, method="ngd", random_state=0
    )
    assert model.fit(X, Y).estimator_[0].n_samples_seen_ == 900
    assert model.threshold_ == clone(model).fit(X, Y).threshold_


def test_a_fitted_model_is_left_alone():
    fitted = LogisticRegression().fit(X[:500], Y[:500])
    coefficients = fitted.coef_.copy()
    model = TunedThreshold(fitted, metrics.RecallAtPrecision(0.9), cv="prefit", proba="raw").fit(
        X[500:], Y[500:]
    )
    assert (fitted.coef_ == coefficients).all()
    assert Y[500:][model.predict(X[500:])].mean() >= 0.9
    assert model.predict_proba(X) == pytest.approx(fitted.predict_proba(X))


@pytest.mark.parametrize("estimator", [LogisticRegression(), LinearSVC()])
def test_the_positive_label_may_be_the_lesser(estimator):
    model = TunedThreshold(estimator, pos_label="fraud").fit(X, np.where(Y, "fraud", "legit"))
    expected = TunedThreshold(estimator).fit(X, Y).predict(X)
    assert np.mean((model.predict(X) == "fraud") == expected) > 0.99


@pytest.mark.parametrize("estimator", [LogisticRegression(), boosted()], ids=["logistic", "xgboost"])
def test_in_a_pipeline_and_a_grid_search(estimator):
    pipeline = make_pipeline(StandardScaler(), TunedThreshold(estimator, cv=3))
    grid = {"tunedthreshold__metric": ["f1", metrics.Cost(fp=1, fn=100)]}
    search = GridSearchCV(pipeline, grid, scoring="f1", cv=2, error_score="raise").fit(pd.DataFrame(X), Y)
    assert search.best_params_ == {"tunedthreshold__metric": "f1"}
    assert (search.predict_proba(X).argmax(axis=1) == search.predict(X)).all()


@pytest.mark.parametrize(
    ("rows", "y", "message"),
    [
        (X[:0], Y[:0], "empty"),
        (X, Y & False, "one class only"),
        (X, Y[1:], "inconsistent numbers of samples"),
    ],
)
def test_bad_input_leaves_the_fit_as_it_was(rows, y, message):
    model = TunedThreshold(LogisticRegression()).fit(X, Y)
    before = model.predict(X)
    with pytest.raises(ValueError, match=message):
        model.fit(rows, y)
    assert (model.predict(X) == before).all()


@pytest.mark.parametrize("estimator", [LogisticRegression(), boosted()], ids=["logistic", "xgboost"])
def test_a_warmed_rule_carries_on_beside_a_frozen_model(estimator):
    rows, y = linear_rows(9000, seed=1)
    scores = estimator.fit(X, Y).predict_proba(rows)[:, 1]
    rule = thresholds.Adaptive("f1")
    rule.decide_update_many(scores[:3000], y[:3000])
    at_rest = batch.best_threshold(scores[:3000], y[:3000]).threshold
    live, y = scores[3000:], y[3000:]
    assert f1_score(y, live > rule.threshold) > f1_score(y, live > at_rest) - 0.03
    drifted = live**4
    model = ocmo.ThresholdClassifier(cpe.Precomputed("score"), rule=rule)
    decisions = model.predict_learn_many(pd.DataFrame({"score": drifted}), y)
    assert f1_score(y, decisions) > f1_score(y, drifted > at_rest) + 0.1


@pytest.mark.parametrize(
    ("settings", "params", "message"),
    [
        ({"cv": 1.5}, {}, "cv, as a share to hold out, must be"),
        ({"cv": []}, {}, "cv gave no splits"),
        ({"cv": [(np.flatnonzero(Y), np.arange(50))]}, {}, "leaves one class only to fit on"),
        ({"cv": "prefit"}, {"sample_weights": Y + 1}, "no use for sample_weights"),
        ({"metric": metrics.F1(pos_val=False), "pos_label": True}, {}, "disagree: True and False"),
    ],
)
def test_bad_settings_are_named(settings, params, message):
    with pytest.raises(ValueError, match=message):
        TunedThreshold(LogisticRegression().fit(X, Y), **settings).fit(X, Y, **params)


def test_a_precomputed_kernel_equals_the_linear_one():
    rows, y, new = X[:300], Y[:300], X[300:400]
    linear = TunedThreshold(SVC(kernel="linear")).fit(rows, y)
    precomputed = TunedThreshold(SVC(kernel="precomputed")).fit(rows @ rows.T, y)
    assert precomputed.decision_function(new @ rows.T) == pytest.approx(
        linear.decision_function(new), abs=0.01
    )
    with pytest.raises(ValueError, match="precomputed kernel or distances, give cv as folds"):
        precomputed.set_params(cv=0.5).fit(rows @ rows.T, y)


def test_without_scikit_learn_the_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "sklearn", None)
    with pytest.raises(ModuleNotFoundError, match=r"TunedThreshold needs sklearn.*\[sklearn\]"):
        _ = batch.TunedThreshold


def test_with_metadata_routing_weights_and_groups_go_where_they_are_requested():
    from sklearn import config_context
    from sklearn.model_selection import GroupKFold, cross_validate

    X, y = linear_rows(300)
    params = {"sample_weight": 1 + 9.0 * y, "groups": np.arange(300) % 6}
    expected = TunedThreshold(LogisticRegression(), cv=GroupKFold(3)).fit(X, y, **params)
    with config_context(enable_metadata_routing=True):
        tuned = TunedThreshold(LogisticRegression().set_fit_request(sample_weight=True), cv=GroupKFold(3))
        folds = [(np.arange(300), np.arange(300))]
        runs = cross_validate(
            tuned, X, y, cv=folds, params=params, scoring=lambda *_: 0, return_estimator=True
        )
    assert runs["estimator"][0].threshold_ == expected.threshold_
    assert (runs["estimator"][0].estimator_.coef_ == expected.estimator_.coef_).all()
