"""Logistic and Network: what they compute, and what they promise not to care about."""

import copy
import math

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.special import expit, logit
from sklearn.metrics import log_loss

from ocmo import cpe
from ocmo.base.steps import INSTANT, Steps
from tests.catalogue import each
from tests.cpe import twins
from tests.helpers import linear_events, linear_rows, state_of, train

MODELS = [cpe.Logistic(), cpe.Network()]


def mixed_events(n):
    """Dense, sparse, late, missing, constant, heavy-tailed and far-off features, with weights."""
    rng = np.random.default_rng(0)
    for t, (x, y) in enumerate(linear_events(n)):
        x |= {"tail": rng.standard_cauchy() ** 3, "gaps": rng.choice([math.nan, 1e6 + rng.normal()]), 3: 7.0}
        x[f"word {rng.integers(12) + y}"] = float(rng.integers(1, 3))
        x |= {
            "coded": -999.0 if t % 9 == 5 else rng.normal(),
            "slow": t / 7,
            "spoilt": rng.normal() + 1e9 * (t == 0),
        }
        if t > n // 3:
            x["late"] = rng.normal(5 + y)
        yield x, y, rng.choice([0.5, 1.0, 3.0])


def scores_on_the_way(model, events):
    scores = []
    for x, *label_and_weight in events:
        scores.append(model.score_one(x))
        model.learn_one(x, *label_and_weight)
    return np.array(scores)


def frozen_loss(template, X, y):
    """The log loss on the last quarter of the rows, after one pass over the others."""
    model, cut = template.clone(), len(y) * 3 // 4
    model.learn_many(X[:cut], y[:cut])
    return log_loss(y[cut:], model.score_many(X[cut:]))


@pytest.mark.parametrize(
    ("model", "twin"),
    [(cpe.Logistic(), twins.Logistic()), (cpe.Network(seed=5), twins.Network(5))],
    ids=["Logistic", "Network"],
)
@pytest.mark.parametrize("delay", [0, 7])
def test_the_kernels_match_their_twins(model, twin, delay):
    model, twin, waiting = model.clone(), copy.deepcopy(twin), []
    for x, y, w in mixed_events(300):
        score, memo = model.serve(x, None, {})
        assert score == pytest.approx(expit(twin.margin(x)), abs=1e-4)
        waiting.append(((x, y, w), memo, twin.margins(x)))
        if len(waiting) > delay:
            event, memo, served = waiting.pop(0)
            model.teach(*event, memo if delay else None, {})
            twin.learn(*event, served)


@each("template", MODELS)
@pytest.mark.parametrize("scale", [1e-200, 1e-3, 1e40])
def test_the_scale_of_features_and_of_weights_does_not_matter(template, scale):
    events = list(mixed_events(300))
    # The exceptions: a small feature with gaps may be taken for a flag, and a sentinel goes by its spelling.
    scaled = [
        ({key: v * scale for key, v in x.items()} | {key: x[key] for key in ("gaps", "coded")}, y, w * scale)
        for x, y, w in events
    ]
    expected = scores_on_the_way(template.clone(), events)
    assert scores_on_the_way(template.clone(), scaled) == pytest.approx(expected, abs=1e-4)


@each("template", MODELS)
def test_the_order_of_keys_does_not_matter(template):
    events = list(mixed_events(300))
    backwards = [(dict(reversed(x.items())), y, w) for x, y, w in events]
    expected = scores_on_the_way(template.clone(), events)
    assert scores_on_the_way(template.clone(), backwards) == pytest.approx(expected, rel=1e-6)


@each("template", MODELS)
def test_offsets_gaps_and_outliers_cost_little(template):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(8000, 3))
    y = X @ [2, -2, 1] + rng.logistic(size=len(X)) > 1
    X[rng.random(len(X)) < 0.4, 0] = math.nan
    raw = X * [60, 1e-6, 1] + [1.7e9, 1, 0]
    raw[100::1000, 2] = 1e30
    assert frozen_loss(template, raw, y) < frozen_loss(template, X, y) + 0.02 < 0.45


@each("template", MODELS)
def test_a_rare_repeat_does_not_erase_a_word(template):
    model = template.clone()
    for t in range(3000):
        spam = t % 5 == 4
        model.learn_one({"prize": 2 if t == 1999 else 1} if spam else {}, spam)
    assert model.score_one({"prize": 1}) > 0.9 > 0.1 > model.score_one({})


@each("template", MODELS)
def test_flags_that_vary_slightly_in_normalised_rows_still_count(template):
    model, rng = template.clone(), np.random.default_rng(0)
    for t in range(3000):
        spam = t % 5 == 4
        model.learn_one({"prize": rng.normal(0.27, 0.001)} if spam else {}, spam)
    assert model.score_one({"prize": 0.27}) > 0.9 > 0.1 > model.score_one({})


@each("template", MODELS)
def test_it_recovers_when_the_concept_flips_late(template):
    X, y = linear_rows(60_000)
    X[50_000:] *= -1
    model = template.clone()
    model.learn_many(X[:52_000], y[:52_000])
    assert (
        log_loss(y[52_000:], model.score_many(X[52_000:])) < frozen_loss(template, X[:8000], y[:8000]) + 0.03
    )


@each("template", MODELS)
def test_weights_shift_the_odds(template):
    y = np.random.default_rng(0).random(5000) < 0.2
    model = template.clone()
    model.learn_many(np.ones((len(y), 1)), y, np.where(y, 4.0, 1.0))
    assert model.score_one({0: 1.0}) == pytest.approx(0.5, abs=0.05)


def test_weights_are_in_raw_units_and_give_the_score():
    rng = np.random.default_rng(0)
    n = 20_000
    frame = pd.DataFrame(
        {
            "cents": rng.normal(5000, 1000, n),
            "flag": rng.random(n) < 0.1,
            "city": rng.choice(["Oslo", "Rome"], n),
        }
    )
    margin = 0.001 * frame["cents"] - 2 * frame["flag"] + (frame["city"] == "Oslo") - 6
    model = cpe.Logistic()
    assert (model.weights, model.intercept) == ({}, 0)
    model.learn_many(frame, margin + rng.logistic(size=n) > 0)
    weights = model.weights
    found = [weights["cents"], weights["flag"], weights["city", "Oslo"] - weights["city", "Rome"]]
    assert found == pytest.approx([0.001, -2, 1], rel=0.15)
    assert logit(model.score_one({"cents": 4200, "flag": True, "city": "Oslo"})) == pytest.approx(
        model.intercept + 4200 * weights["cents"] + weights["flag"] + weights["city", "Oslo"]
    )


@each("template", MODELS)
def test_strengths_ignore_units(template):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(10_000, 3))
    model = template.clone()
    model.learn_many(X * [1e3, 1e-3, 1], X @ [2, -1, 0] + rng.logistic(size=len(X)) > 0)
    assert model.strengths() == pytest.approx({0: 2, 1: -1, 2: 0}, abs=0.3)


def test_the_network_passes_linear_models_and_does_not_trail_them():
    X, y = linear_rows(8000)
    assert frozen_loss(cpe.Network(), X, y) < frozen_loss(cpe.Logistic(), X, y) + 0.005
    crossed = X[:, 0] * X[:, 1] > 0
    assert frozen_loss(cpe.Network(), X, crossed) < frozen_loss(cpe.Logistic(), X, crossed) / 3


def test_the_seed_fixes_the_network():
    events = linear_events(100)
    first, again, other = (scores_on_the_way(cpe.Network(seed=seed), events) for seed in (1, 1, 2))
    assert first.tolist() == again.tolist() != other.tolist()


def test_a_column_starts_from_the_same_weights_wherever_it_lives():
    X, y = linear_rows(50)
    X = sparse.hstack([sparse.csr_matrix((len(y), 500)), sparse.csr_matrix(X)], format="csr")
    direct, named = cpe.Network(), cpe.Network()
    direct.learn_many(X, y)
    for row, label in zip(X, y, strict=True):
        named.learn_one(dict(zip(row.indices.tolist(), row.data, strict=True)), label)
    assert state_of(named) == state_of(direct)


@each("template", MODELS)
def test_a_feature_that_was_never_learned_leaves_no_trace(template):
    plain, noisy = template.clone(), template.clone()
    events = linear_events(50)
    train(plain, events)
    train(noisy, [({"always zero": 0.0, **x}, y) for x, y in events])
    assert state_of(noisy) == state_of(plain)


@each("template", MODELS)
def test_a_slot_outside_the_table_changes_no_row(template):
    model = template.clone()
    train(model, linear_events(20))
    before = model._table.rows.tobytes()
    rows = np.array([0, 2]), np.array([-1, 10**9]), np.ones(2)
    steps = Steps(np.array([0, 5, -1]), np.full(3, INSTANT), np.ones(3, bool), np.ones(3)).for_kernel
    outputs = np.zeros(1), np.empty((0, 0), "f4"), model._memo, np.empty(0, int)
    model._kernels.sparse(model._states, model._table.rows, rows, steps, outputs)
    assert model._table.rows.tobytes() == before


@each("template", MODELS)
def test_a_saved_state_of_wrong_numbers_still_gives_probabilities(template):
    model = template.clone()
    train(model, linear_events(20))
    learned = model.export_state()
    for field in learned["features"]["rows"].values():
        field[:] = -7
    model.restore_state(learned)
    scores = scores_on_the_way(model, linear_events(20))
    assert ((scores >= 0) & (scores <= 1)).all()


def test_memory_per_feature_is_as_documented():
    assert [model._table.rows.itemsize for model in MODELS] == [128, 648]
