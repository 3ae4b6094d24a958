"""The default model and rule when labels come late, columns are dirty, or a model is deployed."""

import math

import numpy as np
import pytest
from scipy.special import expit, logit
from sklearn.metrics import average_precision_score

import ocmo
from ocmo import cpe, metrics, thresholds
from ocmo.evaluate import progressive
from tests.catalogue import GOALS, each
from tests.helpers import best_value, calibrated_scores, counts, linear_rows, state_of

F1 = metrics.F1()
MODELS = [cpe.Logistic(), cpe.Network()]


def served(model, X, y, delay):
    """The scores and the alerts."""
    decisions, events = [], [dict(enumerate(row)) for row in X.tolist()]
    for row, x in enumerate(events):
        if row >= delay:
            model.learn_one(events[row - delay], y[row - delay], served=decisions[row - delay])
        decisions.append(model.serve_one(x))
    return np.array([each.score for each in decisions]), np.array([each.alert for each in decisions])


def alerts_on(scores, y, delay, metric="f1"):
    return served(ocmo.ThresholdClassifier(cpe.Precomputed(0), metric), scores[:, None], y, delay)[1]


def gaussians(n, seed=0):
    rng = np.random.default_rng(seed)
    y = rng.random(n) < 0.05
    return rng.normal(size=(n, 3)) + np.outer(y, [2.5, 0, 0]), y, rng


def late_f1(template, X, y, start):
    decisions = ocmo.ThresholdClassifier(template.clone()).predict_learn_many(X, y)
    return F1.value(*counts(y[start:], decisions[start:]))


@pytest.mark.parametrize("delay", [100, 3000, 20_000])
@pytest.mark.parametrize("untrained", [0.0, 0.5])
def test_an_untrained_first_window_pins_no_threshold(delay, untrained):
    scores, y = calibrated_scores(2 * delay + 12_000)
    scores[:delay] = untrained
    later = slice(2 * delay + 2000, None)
    alerts = alerts_on(scores, y, delay)[later]
    assert F1.value(*counts(y[later], alerts)) > best_value(F1, scores[later], y[later]) - 0.02


def test_a_short_memory_earns_nothing_from_runs_that_are_over_when_their_labels_come():
    rng = np.random.default_rng(0)
    evidence = rng.normal(size=40_000)
    y = rng.random(len(evidence)) < expit(evidence - 3 + np.repeat(rng.normal(0, 1.5, 200), 200))
    scores = expit(evidence - 2)
    best = best_value(F1, scores, y)
    assert F1.value(*counts(y, alerts_on(scores, y, 1))) > best + 0.05
    assert F1.value(*counts(y, alerts_on(scores, y, 2000))) > best - 0.025


@each("goal", GOALS)
@pytest.mark.parametrize("delay", [300, 5000])
def test_a_goal_holds_and_does_not_swing(goal, delay):
    scores, y = calibrated_scores(60_000)
    scores[:delay] = 0.5
    alerts = alerts_on(scores, y, delay, goal)
    assert goal.slack(*counts(y[4 * delay :], alerts[4 * delay :])) == pytest.approx(0.01, abs=0.05)
    rates = alerts[30_000:].reshape(6, -1).mean(axis=1)
    assert 0 < rates.max() < 1.6 * rates.min()


def test_rare_positives_get_the_papers_cut():
    rng, n = np.random.default_rng(0), 1_000_000
    y = rng.random(n) < 1e-4
    scores = expit(4 * (rng.normal(4.0 * y) - 2) + logit(1e-4))
    ours, theirs = (
        F1.value(*counts(y, rule().decide_update_many(scores, y)))
        for rule in (thresholds.Adaptive, thresholds.OFO)
    )
    assert ours > theirs - 0.02


def test_a_lifted_bound_frees_the_threshold_at_once():
    rule = thresholds.Adaptive()
    rule.decide_update_many(*calibrated_scores(3000))
    free = rule.threshold
    rule.min_threshold = 0.99
    rule.min_threshold = None
    assert rule.threshold == free


@each("template", MODELS)
def test_a_slowly_moving_number_is_no_intercept(template):
    X, y, _ = gaussians(20_000)
    with_hour = np.column_stack([X, np.arange(len(y)) // 400 % 24])
    plain, timed = (
        average_precision_score(
            y[10_000:], served(ocmo.ThresholdClassifier(template.clone()), rows, y, 5000)[0][10_000:]
        )
        for rows in (X, with_hour)
    )
    assert timed > plain - 0.02


@each("template", MODELS)
@pytest.mark.parametrize(("offset", "blank"), [(50, math.nan), (0, -999), (40, 9999.9), (0, 65535)])
@pytest.mark.parametrize("share", [0.02, 0.3])
def test_gaps_and_sentinels_cost_no_more_than_the_values_they_hide(template, offset, blank, share):
    X, y, rng = gaussians(20_000)
    is_blank, dirty = rng.random(len(y)) < share, X + np.array([offset, 0, 0])
    X[is_blank, 0], dirty[is_blank, 0] = math.nan, blank
    assert late_f1(template, dirty, y, 5000) > late_f1(template, X, y, 5000) - 0.02


@each("template", MODELS)
@pytest.mark.parametrize("row", [0, 1, 5])
def test_an_early_outlier_is_forgotten(template, row):
    X, y, _ = gaussians(10_000)
    spoilt = X.copy()
    spoilt[row, 0] = 1e9
    assert late_f1(template, spoilt, y, 2000) > late_f1(template, X, y, 2000) - 0.02


def test_drift_is_followed_after_a_long_calm():
    X, y, _ = gaussians(2_030_000)
    X[2_000_000:] = X[2_000_000:, ::-1]
    afresh = late_f1(cpe.Logistic(), X[2_000_000:], y[2_000_000:], 10_000)
    assert late_f1(cpe.Logistic(), X, y, 2_010_000) > afresh - 0.03


@pytest.mark.parametrize("template", [*MODELS, cpe.Precomputed(0)], ids=repr)
@pytest.mark.parametrize("mood", [False, True])
def test_a_steady_copy_has_no_passing_mood(template, mood):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(30_000, 2))
    shifts = np.repeat([*rng.normal(0, 1.5, 299), 8 if mood else -8], 100)
    y = rng.random(len(X)) < expit(X[:, 0] - 3 + shifts)
    model = ocmo.ThresholdClassifier(template.clone())
    model.learn_many(X, y)
    before, steady = state_of(model), model.steady()
    assert F1.value(*counts(y, steady.predict_many(X))) > best_value(F1, X[:, 0], y) - 0.02
    assert state_of(model) == before
    restored = ocmo.from_bytes(ocmo.to_bytes(steady))
    restored.learn_many(X[:500], ~y[:500])
    assert (restored.predict_many(X) == steady.predict_many(X)).all()


@each("goal", GOALS)
def test_a_steady_copy_meets_the_goal(goal):
    X, y = linear_rows(30_000)
    model = ocmo.ThresholdClassifier(metric=goal)
    progressive(model, (X, y), delay=500)
    assert goal.slack(*counts(y, model.steady().predict_many(X))) == pytest.approx(0, abs=0.02)


def test_a_steady_copy_keeps_bounds_other_rules_and_a_young_model():
    X, y = linear_rows(5000)
    for rule, rows, expected in [
        (thresholds.Adaptive(min_threshold=0.9), 5000, 0.9),
        (thresholds.Fixed(0.2), 5000, 0.2),
    ]:
        model = ocmo.ThresholdClassifier(rule=rule)
        model.learn_many(X[:rows], y[:rows])
        assert model.steady().threshold == expected
    young = ocmo.ThresholdClassifier()
    young.learn_many(X[:200], y[:200])
    assert (young.steady().threshold, *young.steady().score_many(X)) == (
        young.threshold,
        *young.score_many(X),
    )
