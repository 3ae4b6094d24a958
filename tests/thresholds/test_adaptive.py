import math
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, logit

from ocmo import metrics, thresholds
from ocmo.thresholds import _odds, _sketch
from tests.catalogue import GOALS, each
from tests.helpers import best_value, calibrated_scores, counts, refused

F1 = metrics.F1()


def margins(rates, separation=2.0, seed=0):
    rng = np.random.default_rng(seed)
    y = rng.random(len(rates)) < rates
    return rng.normal(separation * y), y


def fields(rule):
    return rule._states.copy().view(np.recarray)[0]


@pytest.mark.parametrize(
    "rescale",
    [
        lambda z: expit(3 * z + 5),
        lambda z: expit(20 * z - 550),
        lambda z: z - 50,
        lambda z: 1e9 + z,
        lambda z: 1e-30 * z,
        lambda z: 1e300 * z,
        lambda z: np.exp(5 * z),
        lambda z: np.round(2 * z),
    ],
)
def test_any_scale_of_scores_will_do(rescale):
    z, y = margins(np.full(20_000, 0.1))
    decisions = thresholds.Adaptive().decide_update_many(rescale(z), y)
    assert F1.value(*counts(y, decisions)) > best_value(F1, rescale(z), y) - 0.02


@pytest.mark.parametrize("seed", [None, 0, 1, 2])
def test_a_narrow_gap_among_tiny_scores_is_found(seed):
    scores = np.concatenate([np.linspace(0, 1e-4, 990), np.linspace(2e-4, 4e-4, 9), [0.99]])
    order = np.arange(1000) if seed is None else np.random.default_rng(seed).permutation(1000)
    rule = thresholds.Adaptive()
    rule.decide_update_many(scores[order], order >= 990)
    assert F1.value(*counts(np.arange(1000) >= 990, scores > rule.threshold)) == 1


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("calibrated", [False, True])
def test_each_phase_of_a_shifting_class_ratio_gets_its_own_threshold(calibrated, seed):
    rates = np.repeat([0.2, 0.02, 0.2], 20_000)
    z, y = margins(rates, seed=seed)
    p = expit(2 * z - 2 + logit(rates if calibrated else 0.2))
    decisions = thresholds.Adaptive().decide_update_many(p, y)
    for scores, labels, made in zip(*(np.split(column, 3) for column in (p, y, decisions)), strict=True):
        assert F1.value(*counts(labels, made)) > best_value(F1, scores, labels) - 0.03


@pytest.mark.parametrize("move", [lambda z: z + 100, lambda z: z - 100, lambda z: 0.3 + z / 1e6])
def test_it_follows_scores_that_move(move):
    z, y = margins(np.full(40_000, 0.1))
    decisions = thresholds.Adaptive().decide_update_many(np.append(z[:20_000], move(z[20_000:])), y)
    late = slice(23_000, None)
    assert F1.value(*counts(y[late], decisions[late])) > best_value(F1, z[late], y[late]) - 0.03


@pytest.mark.parametrize("offset", [0, 1000])
def test_one_low_positive_starts_no_flood(offset):
    scores = offset + np.random.default_rng(0).uniform(0, 0.4, 3000)
    y = np.arange(3000) == 10
    scores[10] = scores.min()
    rule = thresholds.Adaptive()
    assert rule.decide_update_many(scores, y).sum() <= 5
    assert rule.status == "learning: 1 positives in 3,000 events so far"


def test_the_scale_of_the_weights_does_not_matter():
    scores, y = calibrated_scores(5000)
    w = np.random.default_rng(0).integers(1, 4, 5000)
    for metric in [F1, *GOALS]:
        expected = thresholds.Adaptive(metric).decide_update_many(scores, y, w)
        assert (thresholds.Adaptive(metric).decide_update_many(scores, y, w * 2.0**-40) == expected).all()


def test_bounds_hold_from_the_start_and_after_a_change():
    rule = thresholds.Adaptive("hmean", min_threshold=0.6, max_threshold=0.7)
    for score, y in zip(*calibrated_scores(500), strict=True):
        assert 0.6 <= rule.threshold <= 0.7
        rule.update(score, y)
    with refused(rule, "min_threshold must not exceed max_threshold"):
        rule.mutate({"min_threshold": 0.8})
    rule.mutate({"min_threshold": None, "max_threshold": 0.01})
    assert rule.threshold == 0.01


def test_the_curve_matches_the_scores():
    scores, y = calibrated_scores(30_000)
    rule = thresholds.Adaptive()
    assert len(rule.curve().threshold) == 1
    rule.decide_update_many(scores, y)
    curve = rule.curve()
    assert (np.diff(curve.threshold) > 0).all()
    assert (curve.recall[0], curve.recall[-1]) == (1, 0)
    for threshold, value, precision, recall in list(zip(*curve, strict=True))[:-40]:
        exact = metrics.ConfusionMatrix.of(*counts(y, scores > threshold))
        expected = F1.value(*exact), exact.precision, exact.recall
        assert (value, precision, recall) == pytest.approx(expected, abs=0.05)


@given(
    st.lists(
        st.tuples(st.integers(-20, 20), st.booleans(), st.sampled_from([0.5, 1, 2])), min_size=1, max_size=150
    )
)
def test_the_sketch_and_its_cuts_match_a_plain_twin(events):
    # With so few scores every one has its own bin, and the twin can be a table of all events.
    rule = thresholds.Adaptive()
    scores, y, w = np.array(events).T
    rule.decide_update_many(scores, y > 0, w)
    state, distinct, n = fields(rule), np.unique(scores), len(events)
    assert state.low[: state.bins].tolist() == state.high[: state.bins].tolist() == distinct.tolist()
    for memory, (half_life, period) in enumerate(zip(_sketch.HALF_LIVES, _sketch._PERIODS, strict=True)):
        faded = w * 0.5 ** (period * (n // period - np.arange(n) // period) / half_life)
        expected = [[faded[(scores == score) & (y == side)].sum() for side in (0, 1)] for score in distinct]
        if memory == _odds.TRACKED and y.sum() >= 5:
            continue  # Its odds may have been corrected.
        assert state.mass[memory, : state.bins] == pytest.approx(np.array(expected))
        gains = faded * (y - state.price)
        by_cut = np.array([gains[scores > cut].sum() for cut in (-math.inf, *distinct)])
        allowed = [by_cut.max()]
        is_parted = scores[y > 0].min(initial=99) > scores[y == 0].max(initial=-99)
        if memory >= _odds.TRACKED and by_cut.max() > 0 and not is_parted:
            alerts = faded[scores >= np.append(distinct, math.inf)[::-1][by_cut[::-1].argmax()]].sum()
            unit = np.average(w, weights=w)
            noise = 2 * math.sqrt(state.price * (1 - state.price)) * unit * np.cbrt(alerts / unit)
            heights = np.maximum(by_cut - by_cut.max() + min(noise, by_cut.max() / 2), 0)
            mean = np.average(np.arange(len(heights)), weights=heights)
            nearest = [int(mean + 0.5 + rounding) for rounding in (-1e-9, 1e-9)]
            allowed = [by_cut[cut] if heights[cut] > 0 else by_cut.max() for cut in nearest]
        assert pytest.approx(gains[scores > state.cuts[memory]].sum()) in allowed


def test_the_belief_in_a_change_of_odds_matches_a_plain_twin():
    rng = np.random.default_rng(0)
    y = rng.random(900) < np.repeat([0.4, 0.02, 0.6], 300)
    scores, w = rng.integers(12, size=900) + 3.0 * y, rng.integers(1, 4, size=900)
    rule, rungs, shifts = thresholds.Adaptive(), np.arange(16) - 8, set()
    for score, label, weight in zip(scores, y, w, strict=True):
        before = fields(rule)
        rule.update(score, label, weight)
        if before.positives < 5 or score not in before.low[: before.bins]:
            continue
        k, usual = before.low.tolist().index(score), (before.slow_positives + 0.5) / (before.slow_events + 1)
        near = before.mass[_odds.TRACKED, max(k - 4, 0) : min(k + 5, before.bins)].sum(axis=0)
        near += np.array([1 - usual, usual]) * before.typical_weight
        chances = expit(math.log(near[1] / near[0]) + rungs / 2)
        likelihood = (chances if label else 1 - chances) ** (weight / before.typical_weight)
        belief = (before.belief + 5e-4 * usual / 16) * likelihood
        belief /= belief.sum()
        after, mean = fields(rule), belief @ rungs
        shift = int(np.sign(mean) * math.ceil(abs(mean) - 0.75)) if after.events % 16 == 0 else 0
        assert after.belief == pytest.approx(np.pad(belief, 8)[8 + shift : 24 + shift])
        before.mass[_odds.TRACKED, k, int(label)] += weight
        old, new = (state.mass[_odds.TRACKED].sum(axis=0) for state in (before, after))
        assert new[1] / new[0] == pytest.approx(old[1] / old[0] * math.exp(shift / 2))
        shifts.add(shift)
    assert min(shifts) < 0 < max(shifts)


def test_scores_that_only_rise_cannot_inflate_the_memory():
    rule, n = thresholds.Adaptive(), 300_000
    rule.decide_update_many(np.arange(n, dtype=float), np.arange(n) % 7 == 0)
    assert fields(rule).mass[_odds.TRACKED].sum() < 30_000


@pytest.mark.parametrize("trend", [0, 1e-3, -1e-3])
def test_merging_and_splitting_keep_order_and_weight(trend):
    z, y = margins(np.full(5120, 0.2))
    scores, rule = z + trend * np.arange(len(z)), thresholds.Adaptive()
    rule.decide_update_many(scores, y)
    state = fields(rule)
    edges = np.column_stack([state.low, state.high])[: state.bins].ravel()
    assert (np.diff(edges)[::2] >= 0).all()
    assert (np.diff(edges)[1::2] > 0).all()
    assert (edges[0], edges[-1]) == (scores.min(), scores.max())
    mass = state.mass[-1, : state.bins]
    assert mass.sum(axis=0) == pytest.approx([(~y).sum(), y.sum()], rel=0.005)
    below = [(scores <= top).sum() for top in state.high[: state.bins]]
    assert mass.sum(axis=1).cumsum() == pytest.approx(below, abs=0.03 * len(y))


@each("metric", [F1, metrics.MCC(), *GOALS])
@given(
    st.lists(
        st.tuples(
            st.floats(allow_nan=False, allow_infinity=False),
            st.booleans(),
            st.sampled_from([1e-300, 1, 1e50]),
        )
    )
)
def test_extreme_scores_and_weights_leave_a_sound_rule(metric, events):
    rule = thresholds.Adaptive(metric)
    for event in events:
        rule.update(*event)
        assert math.isfinite(rule.threshold)
    assert pickle.loads(pickle.dumps(rule)).status == rule.status
    assert np.isfinite(rule.curve().threshold).all()


def test_logits_give_the_result_of_their_probabilities():
    scores, y = calibrated_scores(20_000)
    values = [
        F1.value(*counts(y, thresholds.Adaptive().decide_update_many(s, y))) for s in (scores, logit(scores))
    ]
    assert values[0] == pytest.approx(values[1], abs=0.01)  # Only probabilities get the papers' cut.
