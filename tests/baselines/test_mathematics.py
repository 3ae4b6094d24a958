"""The online baselines against slow dense twins, brute force and known optima."""

import numpy as np
import pytest
from scipy import optimize, special, stats

from ocmo import metrics
from ocmo.baselines import OMCSL, SPADE, STAMP
from ocmo.baselines._duals import nearest_dual
from tests.catalogue import F_MEASURES, each
from tests.helpers import counts, linear_rows

MEANS = [metrics.HMean(), metrics.QMean(), metrics.GMean(), metrics.MinRate()]


def with_ones(X):
    return np.column_stack([X, np.ones(len(X))])


def served_scores(model, X, y):
    scores = []
    for row, label in zip(X.tolist(), y.tolist(), strict=True):
        scores.append(model.score_one(dict(enumerate(row))))
        model.learn_one(dict(enumerate(row)), label)
    return scores


def two_gaussians(n, seed=0):
    """One feature: N(2, 1) for the fifth of the rows that are positive, else N(0, 1)."""
    rng = np.random.default_rng(seed)
    y = rng.random(n) < 0.2
    return (rng.normal(size=n) + 2 * y)[:, None], y


def population_value(metric, cut):
    tpr, tnr = stats.norm.sf(cut - 2), stats.norm.cdf(cut)
    return metric.value(0.2 * tpr, 0.8 * (1 - tnr), 0.2 * (1 - tpr), 0.8 * tnr)


def line_of(model):
    """The slope and the intercept of a model of one feature."""
    at_zero, at_one = special.logit(model.score_many(np.array([[0.0], [1.0]])))
    return at_one - at_zero, at_zero


@each("metric", F_MEASURES)
def test_stamp_equals_its_twin(metric):
    X, y = linear_rows(620)
    rows, w, level, steps, margins = with_ones(X), np.zeros(7), 0.0, 0, []
    for stage in (10, 20, 40, 80, 160):
        # Beating the level means: tp - level * (tp + fp + fn) > 0, or the same for F-beta.
        share = level / (1 + getattr(metric, "beta", 1) ** 2)
        miss, false_alarm = (1, level) if isinstance(metric, metrics.Jaccard) else (1 - share, share)
        for row in range(len(margins), len(margins) + stage):
            steps += 1
            margins.append(rows[row] @ w)
            if margins[-1] * (1 if y[row] else -1) < 1:
                w += 0.7 / steps**0.5 * (miss if y[row] else -false_alarm) * rows[row]
        held = slice(len(margins), len(margins) + stage)
        margins.extend(rows[held] @ w)
        level = metric.value(*counts(y[held], rows[held] @ w > 0)) if y[held].any() else level
    model = STAMP(metric, learning_rate=0.7, first_stage=10)
    assert served_scores(model, X, y) == pytest.approx(special.expit(margins))


@each("metric", F_MEASURES)
@pytest.mark.parametrize("template", [STAMP(), OMCSL(gamma=None)], ids=["STAMP", "OMCSL"])
def test_f_measures_end_near_the_bayes_optimum(template, metric):
    model = type(template)(**{**template.settings(), "metric": metric})
    model.learn_many(*two_gaussians(200_000))
    slope, intercept = line_of(model)
    best = max(population_value(metric, cut) for cut in np.linspace(0, 3, 61))
    assert population_value(metric, -intercept / slope) > best - 0.01  # The hinge is a surrogate.


def dual_boundary(metric):
    """A metric's dual set ends at its gradients; those of H-mean and Q-mean are closed by a disc."""
    share = np.linspace(1e-6, 1 - 1e-6, 20_001)
    arc = np.column_stack([np.cos(share * np.pi / 2), np.sin(share * np.pi / 2)])
    if isinstance(metric, metrics.HMean):
        return np.vstack([2 * np.column_stack([share, 1 - share]) ** 2, 2 * arc])
    if isinstance(metric, metrics.QMean):
        return np.vstack([arc, np.outer(share, [1, 0]), np.outer(share, [0, 1])]) / 2**0.5
    if isinstance(metric, metrics.GMean):
        return np.sqrt(np.column_stack([share / (1 - share), (1 - share) / share])) / 2
    return np.column_stack([share, 1 - share])


def is_dual(metric, a, b):
    return (
        min(a, b) >= 0
        and {
            "HMean": lambda: a**0.5 + b**0.5 >= 2**0.5 and a * a + b * b <= 4,
            "QMean": lambda: a * a + b * b <= 0.5,
            "GMean": lambda: a * b >= 0.25,
            "MinRate": lambda: a + b == 1,
        }[type(metric).__name__]()
    )


@each("metric", MEANS)
def test_the_dual_projection_is_the_nearest_point(metric):
    boundary = dual_boundary(metric)
    for point in np.random.default_rng(0).normal(0.5, 1.5, size=(150, 2)):
        nearest = boundary[((boundary - point) ** 2).sum(axis=1).argmin()]
        expected = point if is_dual(metric, *point) else nearest
        assert nearest_dual(metric.code, *point) == pytest.approx(expected, abs=0.02)


@each("metric", MEANS)
@pytest.mark.parametrize("radius", [0.2, 1000])
def test_spade_equals_its_dense_twin(metric, radius):
    X, y = linear_rows(400)
    w, duals, iterates, margins = np.zeros(7), np.array([0.5, 0.5]), [], []
    for t, (x, positive) in enumerate(zip(with_ones(X), y, strict=True), 1):
        margins.append(np.mean(iterates, axis=0) @ x if iterates else 0.0)
        side, sign = (0, 1) if positive else (1, -1)
        share = (np.sum(y[:t] == positive) + 1) / (t + 2)
        rewards = np.zeros(2)
        rewards[side] = min(1, sign * w @ x) / share
        w = w + (sign * w @ x < 1) * duals[side] * sign * x / share / t**0.5
        w *= min(1, radius / np.linalg.norm(w))
        iterates.append(w)
        rewards += isinstance(metric, metrics.GMean) * t**-0.25 - isinstance(metric, metrics.QMean)
        duals = np.array(nearest_dual(metric.code, *(duals - 0.1 * rewards / t**0.5)))
    assert served_scores(SPADE(metric, radius=radius), X, y) == pytest.approx(special.expit(margins))


@each("metric", MEANS)
def test_spade_maximises_the_metric_of_its_rewards(metric):
    X, y = two_gaussians(200_000)
    X[y] = 2 * X[y] - 1  # Unequal spreads, so that each metric has an optimum of its own.
    positives, negatives = X[y, 0][:20_000], X[~y, 0][:20_000]

    def surrogate(line):
        tpr = np.clip(np.minimum(1, line[0] * positives + line[1]).mean(), 0, 1)
        tnr = np.clip(np.minimum(1, -line[0] * negatives - line[1]).mean(), 0, 1)
        return metric.value(tpr, 1 - tnr, 1 - tpr, tnr)

    best = -optimize.minimize(lambda line: -surrogate(line), [1, -1], method="Nelder-Mead").fun
    model = SPADE(metric)
    model.learn_many(X, y)
    assert surrogate(line_of(model)) == pytest.approx(best, abs=0.005)


def omcsl_twin(metric, X, y):
    """The margins of all ten models before each row and after the last, and their metrics by then."""
    false_alarm = np.arange(1, 11) / 11 / (1 + getattr(metric, "beta", 1) ** 2)
    W, margins, merits = np.zeros((10, X.shape[1] + 1)), np.zeros((len(y), 10)), []
    for t, (x, positive) in enumerate(zip(with_ones(X), y, strict=True)):
        merits.append([metric.value(*counts(y[:t], past > 0)) for past in margins[:t].T])
        margins[t] = W @ x
        pulls = (1 - false_alarm) * (margins[t] < 1) if positive else -false_alarm * (margins[t] > -1)
        W += np.outer(pulls, x) / (t + 1) ** 0.5
    return margins, np.array(merits)


@each("metric", F_MEASURES)
def test_omcsl_without_gamma_follows_its_best_model(metric):
    X, y = linear_rows(200)
    margins, merits = omcsl_twin(metric, X, y)
    expected = margins[np.arange(len(y)), merits.argmax(axis=1)]
    assert served_scores(OMCSL(metric, gamma=None), X, y) == pytest.approx(special.expit(expected))


def test_omcsl_draws_by_exponential_weights():
    X, y = linear_rows(60)
    margins, merits = omcsl_twin(metrics.F1(), X, y)
    draws = np.zeros(10)
    for seed in range(1000):
        model = OMCSL(gamma=10, seed=seed)
        model.learn_many(X[:-1], y[:-1])
        draws[np.abs(special.expit(margins[-1]) - model.score_many(X[-1:])).argmin()] += 1
    assert stats.chisquare(draws, 1000 * special.softmax(10 * merits[-1])).pvalue > 0.01
    assert stats.chisquare(draws).pvalue < 1e-6
