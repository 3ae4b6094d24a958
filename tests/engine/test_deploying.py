"""`steady()` and `swap` through wrappers and nested rules."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import logit

import ocmo
from ocmo import base, cpe
from ocmo.thresholds import Bands, Fixed, Segmented
from tests.helpers import calibrated_scores, linear_rows


class Squared(base.ScorerWrapper):
    def convert(self, scores):
        return scores**2


WRAPPERS = {
    "Calibrated": cpe.Calibrated,
    "WithHistory": cpe.WithHistory,
    "Rescaled": lambda model: cpe.Rescaled(model, [0, 0.5, 1], [0, 0.2, 1]),
    "a user's": Squared,
}
every_wrapper = pytest.mark.parametrize("wrap", WRAPPERS.values(), ids=WRAPPERS)


def in_runs(n, seed, ends_in_a_run):
    rng = np.random.default_rng(seed)
    y = np.repeat(rng.random(n // 20) < 0.1, 20)
    y[-20:] = ends_in_a_run
    return pd.DataFrame({"a": rng.normal(2.0 * y), "shop": rng.choice(["de", "fr"], n), "price": 4.0}), y


@pytest.mark.parametrize("ends_in_a_run", [False, True])
@pytest.mark.parametrize(
    "build",
    [
        lambda: ocmo.ThresholdClassifier(rule=Bands("f1", "recall@precision=0.9")),
        lambda: ocmo.ThresholdClassifier(rule=Segmented("shop")),
        lambda: ocmo.ThresholdClassifier(metric="cost@fp=1,fn=price"),
        *(lambda wrap=wrap: ocmo.ThresholdClassifier(wrap(cpe.Logistic())) for wrap in WRAPPERS.values()),
    ],
    ids=["bands", "segments", "prices", *WRAPPERS],
)
def test_a_steady_copy_forgets_the_last_run_of_labels(build, ends_in_a_run):
    model = build()
    model.learn_many(*in_runs(3000, 0, ends_in_a_run))
    steady, (rows, y) = model.steady(), in_runs(2000, 9, False)
    alerts = steady.predict_many(rows).to_numpy()
    assert 2 * (alerts & y).sum() / (alerts.sum() + y.sum()) > 0.5
    other = model.steady()
    steady.learn_many(rows[:200], np.ones(200, bool))
    other.learn_many(rows[:200], np.zeros(200, bool))
    assert steady.predict_many(rows).tolist() == other.predict_many(rows).tolist()


@every_wrapper
def test_reasons_add_up_through_a_wrapper(wrap):
    model, (X, y) = ocmo.ThresholdClassifier(wrap(cpe.Logistic())), linear_rows(500)
    model.learn_many(X, y)
    x = dict(enumerate(X[3].tolist()))
    why = model.explain_one(x, served=model.serve_one(x))
    assert why.baseline + sum(why.contributions.values()) == pytest.approx(
        logit(model.score_one(x)), abs=1e-4
    )


@every_wrapper
def test_a_wrapper_forwards_what_the_model_knows(wrap):
    shops = np.arange(600) % 5
    model = ocmo.ThresholdClassifier(wrap(cpe.Logistic()))
    model.learn_many(pd.DataFrame({"shop": pd.Categorical(shops)}), np.isin(shops, [1, 3]))
    assert [model.predict_one({"shop": shop}) for shop in range(5)] == [False, True, False, True, False]
    assert model.active_scorer.unknown_share({"Shop": 1.0}) == 1


def test_a_steady_model_finds_its_threshold_again_after_a_swap():
    p, y = calibrated_scores(4000)
    X = np.column_stack([p, 1000 * p])
    model = ocmo.ThresholdClassifier(cpe.Precomputed(0))
    model.learn_many(X, y)
    model = ocmo.from_bytes(ocmo.to_bytes(model.steady()))
    before = model.predict_many(X).mean()
    model.swap(cpe.Precomputed(1), X[:, 1], y)
    assert model.predict_many(X).mean() == pytest.approx(before, rel=0.3)


def test_a_threshold_set_by_hand_stays_and_says_so():
    p, y = calibrated_scores(500)
    model = ocmo.ThresholdClassifier(cpe.Precomputed(0), rule=Fixed(0.3))
    with pytest.warns(UserWarning, match="the threshold stays at 0.3"):
        model.swap(cpe.Precomputed(1), 1 + 1000 * p, y)
    assert model.threshold == 0.3


def test_rescaled_scores_reach_a_threshold_above_the_sample():
    model = ocmo.ThresholdClassifier(cpe.Precomputed("p"), rule=Fixed(0.8))
    sample = np.linspace(0, 0.5, 200)
    with pytest.warns(UserWarning, match="lies outside these old scores"):
        model.swap(cpe.Precomputed("q"), 1000 * sample, old_scores=sample)
    assert [model.score_one({"q": q}) for q in (-5, 900, 5000)] == pytest.approx([0, 0.9, 1])
