"""A scorer that was trained elsewhere, and swapping it for another."""

import functools

import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from scipy import sparse
from scipy.special import logit
from sklearn import compose, ensemble, linear_model, pipeline, preprocessing, svm

import ocmo
from ocmo import cpe
from ocmo.consumers import LabelJoiner
from ocmo.evaluate import progressive
from tests.helpers import calibrated_scores, linear_rows, refused

X, Y = linear_rows(400)
FRAME = pd.DataFrame(X).add_prefix("x ").assign(shop=np.where(Y ^ (X[:, 1] > 1), "a", "b"))


def fitted_on_frames():
    typed = FRAME.astype({"shop": "category"})
    encoder = compose.make_column_transformer(
        (preprocessing.OneHotEncoder(), ["shop"]), remainder="passthrough"
    )
    booster = xgboost.XGBClassifier(n_estimators=5, enable_categorical=True, n_jobs=1).fit(typed, Y)
    for model in (
        pipeline.make_pipeline(encoder, linear_model.LogisticRegression()).fit(FRAME, Y),
        ensemble.HistGradientBoostingClassifier(max_iter=5).fit(typed, Y),
        lightgbm.LGBMClassifier(n_estimators=5, verbose=-1, n_jobs=1).fit(typed, Y),
        booster,
    ):
        yield model, model.predict_proba(typed)[:, 1]
    yield booster.get_booster(), booster.predict_proba(typed)[:, 1]


def test_a_model_with_names_gets_its_own_columns_from_frames_and_events():
    shuffled = FRAME.assign(extra=1.0).iloc[:, ::-1]
    for model, expected in fitted_on_frames():
        scorer = ocmo.from_bytes(ocmo.to_bytes(cpe.Fitted(model)), allow_pickle=True)
        assert scorer.score_many(shuffled).to_numpy() == pytest.approx(expected)
        assert [scorer.score_one(x) for x in shuffled[:10].to_dict("records")] == pytest.approx(expected[:10])
        with pytest.raises(ValueError, match="none of the features"):
            scorer.score_one({"X0": 1.0})
        with pytest.raises(ValueError, match="no column 'shop'"):
            scorer.score_many(FRAME.drop(columns="shop"))
        if not isinstance(model, pipeline.Pipeline):  # Which takes no missing values.
            gaps = FRAME.assign(shop=FRAME["shop"].where(FRAME.index > 0))
            alone = FRAME.drop(columns="shop").iloc[0].to_dict()
            assert scorer.score_one(alone) == pytest.approx(scorer.score_many(gaps)[0])


def test_arrays_and_the_side_of_the_positive_class():
    model = svm.LinearSVC().fit(X, np.where(Y, "fraud", "ok"))
    scorer, expected = cpe.Fitted(model, pos_label="fraud"), -model.decision_function(X)
    for rows in X, sparse.csr_array(X):
        assert scorer.score_many(rows) == pytest.approx(expected)
    assert scorer.score_one(dict(enumerate(X[0]))) == pytest.approx(expected[0])
    assert set(ocmo.ThresholdClassifier(scorer, neg_label="ok").predict_many(X)) == {"fraud", "ok"}


def test_a_function_of_an_event_or_of_all_rows():
    calls = []
    batched = cpe.Fitted(lambda rows: calls.append(len(rows)) or rows[:, 0], batched=True)
    reports = [
        progressive(ocmo.ThresholdClassifier(one), (X, Y), delay=9)
        for one in (batched, cpe.Fitted(lambda x: x[0]))
    ]
    assert calls == [len(Y)]
    assert reports[0].confusion == reports[1].confusion
    with pytest.raises(ValueError, match="one finite score"):
        cpe.Fitted(lambda x: float("nan")).score_one({})
    with pytest.raises(ValueError, match="has not been fitted"):
        cpe.Fitted(linear_model.LogisticRegression())


P, LABELS = calibrated_scores(14_000)
SWAPPED_AT = 10_000


def alerts_among(rows, joiner, new_scores):
    count = 0
    for at in rows:
        event = {"old": float(P[at]), "new": float(new_scores[at]), "amount": 4}
        count += joiner.decide(at, event, at).label
        joiner.label(at, bool(LABELS[at]), at)
    return count


@functools.cache
def without_a_swap(metric):
    """The joiner as it is where the swap would come, and its alerts from there on."""
    joiner = LabelJoiner(ocmo.ThresholdClassifier(cpe.Precomputed("old"), metric), 500)
    alerts_among(range(SWAPPED_AT), joiner, P)
    return ocmo.to_bytes(joiner), alerts_among(range(SWAPPED_AT, len(P)), joiner, P)


@pytest.mark.parametrize(
    "metric", ["f1", "recall@precision=0.3", "f1+alerts=900/5000", "cost@fp=1,fn=amount"]
)
@pytest.mark.parametrize("distort", [lambda p: 1000 * p, logit], ids=["times 1,000", "logits"])
@pytest.mark.parametrize("warming", ["y", "old_scores"])
def test_a_warmed_swap_keeps_the_alerts_although_old_decisions_are_pending(metric, distort, warming):
    saved, usual_alerts = without_a_swap(metric)
    joiner, scores = ocmo.from_bytes(saved), distort(P)
    given = {warming: (LABELS if warming == "y" else P)[3000:9500]}
    joiner.model.swap(cpe.Precomputed("new"), scores[3000:9500], **given)
    joiner = ocmo.from_bytes(ocmo.to_bytes(joiner))
    alerts = alerts_among(range(SWAPPED_AT, len(P)), joiner, scores)
    assert joiner.model.confusion.total == pytest.approx(len(P) - 501)
    assert alerts == pytest.approx(usual_alerts, rel=0.25 if warming == "y" else 0.02)


def test_a_refused_swap_changes_nothing():
    model = ocmo.ThresholdClassifier()
    model.learn_many(X, Y)
    for scores, more, cause in (
        ([np.nan], {"y": [1]}, "finite"),
        ([1, 2], {}, "2"),
        ([1, 1], {"old_scores": [1, 2]}, "same"),
    ):
        with refused(model, cause):
            model.swap(cpe.Precomputed(0), scores, **more)
