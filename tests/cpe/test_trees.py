"""The forests inside `Boosted`, against plain numpy."""

import numpy as np
import pytest
from scipy.special import expit

from ocmo import cpe
from ocmo.cpe.boosted import _layout as layout
from ocmo.cpe.boosted._growing import _LEAST_CURVATURE, _LEAST_GAIN, _MAX_STEP


def rows(n, seed=0):
    rng = np.random.default_rng(seed)
    X = np.column_stack([rng.normal(size=(n, 3)), rng.integers(4, size=n), rng.lognormal(size=n)])
    y = 3 * X[:, 0] * X[:, 1] + (X[:, 3] == 2) + rng.logistic(size=n) > 1
    X[rng.random(n) < np.where(y, 0.4, 0.1), 2] = np.nan
    return X, y


def inside(model):
    return model._inner._states[0]


def stored_bins(state):
    return state["bins"].transpose(0, 2, 1).reshape(layout.ROWS, -1)[: state["n_rows"]].astype(int)


def slow_walk(state, forest, tree, bins):
    place = np.ones(len(bins), int)
    for _ in range(layout.DEPTHS[forest]):
        node = state["nodes"][forest, tree, place].astype(int)
        byte, cut, missing_is_high = bins[np.arange(len(bins)), node & 255], node >> 9, node >> 8 & 1
        is_low = np.where(byte == 0, (missing_is_high == 0) & (cut > 0), byte - missing_is_high < cut)
        place = 2 * place + is_low
    return state["leaves"][forest, tree, place - 2 ** layout.DEPTHS[forest]].astype(float)


def slow_margins(state, forest, bins):
    return sum(slow_walk(state, forest, tree, bins) for tree in range(layout.TREES))


def slow_tree(bins, errors, curvatures, depth, penalty):
    """Each row's Newton step, after trying every cut of every column with missing values on either side."""

    def worth(side):
        return errors[side].sum() ** 2 / (curvatures[side].sum() + penalty)

    whole = np.ones(len(bins), bool)
    best, split = worth(whole) + _LEAST_GAIN, None
    for column in bins.T if depth else ():
        for missing_is_low in False, True:
            for last in np.unique(column[column > 0]):
                low = np.where(column == 0, missing_is_low, column <= last)
                is_allowed = min(curvatures[low].sum(), curvatures[~low].sum()) > _LEAST_CURVATURE
                if is_allowed and worth(low) + worth(~low) > best * 1.00001:
                    best, split = worth(low) + worth(~low), low
    steps = np.full(len(bins), np.clip(errors.sum() / (curvatures.sum() + penalty), -_MAX_STEP, _MAX_STEP))
    for side in () if split is None else (split, ~split):
        steps[side] = slow_tree(bins[side], errors[side], curvatures[side], depth - 1, penalty)
    return steps


@pytest.mark.parametrize("forest", range(layout.FORESTS))
@pytest.mark.parametrize("n", [150, 900])
def test_a_refit_is_the_greedy_tree_on_what_the_others_leave(forest, n):
    (X, y), model = rows(2 * n), cpe.Boosted()
    w = np.where(y, 2.0, 1.0)
    model.learn_many(X[:n], y[:n], w[:n])
    state = inside(model)
    fits = int(state["fits"][forest])
    while state["fits"][forest] == fits:
        model.learn_many(X[n : n + 1], y[n : n + 1], w[n : n + 1])
        n += 1
    bins, weights = stored_bins(state), w[:n] / (np.cumsum(w) / np.arange(1, len(w) + 1))[:n]
    weights *= 0.5 ** (
        ((n - 1) // layout.BLOCK - np.arange(n) // layout.BLOCK) * layout.BLOCK / layout.HALF_LIVES[forest]
    )
    base = np.log((0.5 + weights @ y[:n]) / (0.5 + weights @ ~y[:n]))
    newest = slow_walk(state, forest, fits % layout.TREES, bins)
    p = expit(base + slow_margins(state, forest, bins) - newest)
    errors, curvatures, penalty = weights * (y[:n] - p), weights * p * (1 - p), layout.PENALTIES[forest]
    chosen = bins[:, state["chosen"][state["chosen"] > 0]]
    expected = layout.RATES[forest] * slow_tree(chosen, errors, curvatures, layout.DEPTHS[forest], penalty)
    assert state["bases"][forest] == pytest.approx(base, abs=1e-4)
    assert len(np.unique(newest)) > 4
    assert newest == pytest.approx(expected, abs=1e-3)


def test_stored_margins_and_served_ones_are_the_sum_of_the_trees_after_the_buffer_has_wrapped():
    (X, y), model = rows(layout.ROWS + 3_000), cpe.Boosted()
    X[:, 4] *= np.exp(np.linspace(0, 20, len(y)))  # Its bins are renewed all along.
    model.learn_many(X, y)
    state = inside(model)
    bins, is_fresh = stored_bins(state), np.repeat(state["staleness"][0] == 0, layout.BLOCK)
    assert is_fresh.mean() > 0.1
    assert state["margins"][0, is_fresh] == pytest.approx(slow_margins(state, 0, bins[is_fresh]), abs=1e-3)
    model.score_many(X[-1:])
    last = bins[None, (len(y) - 1) % layout.ROWS]
    expected = [
        state["bases"][forest] + slow_margins(state, forest, last)[0] for forest in range(layout.FORESTS)
    ]
    assert state["served_margins"][1:] == pytest.approx(expected, abs=1e-3)


def test_bins_keep_the_order_of_values_and_follow_a_column_that_moves():
    (X, y), model = rows(14_000), cpe.Boosted()
    X[7_000:, 0] += 100
    model.learn_many(X, y)
    state = inside(model)
    column = next(
        c for c, owner in enumerate(state["owners"]) if model._inner._names.get(~owner) == (0, None)
    )
    recent = stored_bins(state)[-layout.RAW_ROWS :, column]
    assert (np.diff(recent[np.argsort(X[-layout.RAW_ROWS :, 0])]) >= 0).all()
    assert len(np.unique(recent)) > 20


def test_a_sample_weighted_back_has_the_sums_of_all_rows():
    (X, y), model = rows(20_000), cpe.Boosted()
    model.learn_many(X, y)
    state = inside(model)
    state["sample_pairs"][:] = 0
    while state["fitted_at"][0] != state["n_rows"]:
        state["sample_pairs"][:] = 0
        model.learn_many(X[:1], y[:1])
    sampled, errors = state["sample_pairs"][:, 0], state["gradients"]
    assert 200 < np.count_nonzero(sampled) <= layout.SAMPLES[0]
    for sign in -1, 1:
        assert sampled[sampled * sign > 0].sum() == pytest.approx(errors[errors * sign > 0].sum(), rel=0.08)
