"""`Adaptive` finds the best cut of scores that say little or nothing, and is not carried away by one miss."""

import numpy as np
import pytest

import ocmo
from ocmo import cpe, metrics, thresholds
from ocmo.evaluate import progressive
from ocmo.thresholds import _gains, _sketch

METRICS = [metrics.F1(), metrics.FBeta(2), metrics.Jaccard()]


def stream(length, share, separation, seed=0):
    rng = np.random.default_rng(seed)
    y = rng.random(length) < share
    return 1 / (1 + np.exp(-rng.normal(separation * y))), y


def value_of(metric, alerts, y):
    cells = y & alerts, ~y & alerts, y & ~alerts, ~y & ~alerts
    return metric.value(*(float(cell.sum()) for cell in cells))


def best_fixed(metric, scores, y):
    return max(value_of(metric, scores >= cut, y) for cut in np.quantile(scores, np.arange(50) / 50))


@pytest.mark.parametrize("metric", METRICS, ids=str)
@pytest.mark.parametrize("separation", [0, 0.4])
@pytest.mark.parametrize(("length", "share"), [(10_000, 0.4), (40_000, 0.1), (400_000, 0.05)])
def test_it_is_near_the_best_cut_with_instant_labels(metric, separation, length, share):
    scores, y = stream(length, share, separation)
    alerts = thresholds.Adaptive(metric).decide_update_many(scores, y)
    assert value_of(metric, alerts, y) > 0.85 * best_fixed(metric, scores, y)


@pytest.mark.parametrize("metric", METRICS, ids=str)
@pytest.mark.parametrize("separation", [0, 0.4])
@pytest.mark.parametrize(("length", "share"), [(10_000, 0.4), (40_000, 0.1)])
def test_it_is_near_the_best_cut_with_late_labels(metric, separation, length, share):
    scores, y = stream(length, share, separation)
    model = ocmo.ThresholdClassifier(cpe.Precomputed(0), metric)
    assert progressive(model, (scores[:, None], y), delay=500).value > 0.85 * best_fixed(metric, scores, y)


@pytest.mark.parametrize("delay", [0, 500])
def test_a_long_start_without_skill_does_not_spoil_the_run(delay):
    noise = stream(30_000, 0.04, 0)
    skilled = stream(10_000, 0.3, 2, seed=1)
    scores, y = np.concatenate([noise, skilled], axis=1)
    model = ocmo.ThresholdClassifier(cpe.Precomputed(0))
    report = progressive(model, (scores[:, None], y.astype(bool)), delay=delay)
    assert report.value > 0.5  # Alerting on all of the noise would leave less than 0.25.


def test_the_correlation_of_a_weak_model_is_near_its_best():
    scores, y = stream(100_000, 0.02, 0.5)
    metric = metrics.MCC()
    alerts = thresholds.Adaptive(metric).decide_update_many(scores, y)
    assert value_of(metric, alerts, y) > 0.75 * best_fixed(metric, scores, y)


@pytest.mark.parametrize("metric", [metrics.HMean(), metrics.QMean()], ids=str)
def test_one_missed_positive_does_not_start_a_flood(metric):
    scores = np.random.default_rng(0).uniform(1e-4, 3e-4, 5000)
    y = np.arange(len(scores)) == 2000
    scores[y] = 1e-4
    assert thresholds.Adaptive(metric).decide_update_many(scores, y).mean() < 0.25


def test_the_positives_among_the_highest_scores_are_those_of_a_sorted_list():
    scores, y = stream(100, 0.3, 1)
    rule = thresholds.Adaptive()
    rule.decide_update_many(scores, y)
    state = rule._states.view(np.recarray)[0]
    found = np.cumsum(np.append(0, y[np.argsort(-scores)]))
    for weight in 0, 0.5, 7, 30.25, 100, 150:
        expected = np.interp(weight, np.arange(len(found)), found)
        assert _gains.positives_among_highest(state, _sketch.MEMORIES - 1, weight) == pytest.approx(expected)


def test_a_silent_start_does_not_keep_the_correlation_silent():
    scores, y = stream(40_000, 0.02, 1.2)
    margins = np.log(scores / (1 - scores)) - 40  # Their own cut, 0, never alerts.
    margins[:2000] = np.random.default_rng(1).permutation(margins[:2000])
    metric = metrics.MCC()
    alerts = thresholds.Adaptive(metric).decide_update_many(margins, y)
    assert value_of(metric, alerts, y) > 0.75 * best_fixed(metric, margins, y)
