import contextlib
import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.metrics import roc_auc_score

import ocmo
from ocmo import cpe
from ocmo._kernels.hashing import hash_feature
from ocmo.consumers import LabelJoiner
from ocmo.cpe.boosted import _forgetting
from ocmo.evaluate import progressive
from tests.helpers import state_of


def squares(n, seed=0):
    """A chequered board, which no line separates."""
    X = np.random.default_rng(seed).uniform(0, 4, (n, 2))
    return X, X.astype(int).sum(axis=1) % 2 == 1


def auc(model, X, y):
    return roc_auc_score(y, model.score_many(X))


def trained(X, y, w=None, **settings):
    model = cpe.Boosted(**settings)
    model.learn_many(X, y, w)
    return model


@pytest.mark.parametrize("delay", [0, 500])
def test_it_beats_the_network_where_trees_should(delay):
    models = [ocmo.ThresholdClassifier(model) for model in (cpe.Boosted(), cpe.Network())]
    boosted, network = (progressive(model, squares(8_000), delay=delay).value for model in models)
    assert boosted > network + 0.08


def test_the_seed_fixes_everything_and_the_order_of_features_nothing():
    X, y = squares(3_000)
    frame = pd.DataFrame(X, columns=["a", "b"]).assign(twin=X[:, 0])
    first = trained(frame, y).score_many(frame).to_numpy()
    assert trained(frame[["twin", "b", "a"]], y).score_many(frame).to_numpy() == pytest.approx(
        first, abs=1e-6
    )
    assert abs(trained(frame, y, seed=1).score_many(frame).to_numpy() - first).max() > 0.01


def test_it_resumes_exactly_after_its_buffer_has_wrapped():
    X, y = squares(40_000)
    model = trained(X[:35_000], y[:35_000])
    resumed = pickle.loads(pickle.dumps(model))
    for one in model, resumed:
        one.learn_many(X[35_000:], y[35_000:])
    assert state_of(resumed) == state_of(model)


def test_a_failed_call_leaves_no_rows_behind():
    X, y = squares(2_000)
    model, untouched = trained(X[:300, :1], y[:300]), trained(X[:300, :1], y[:300])
    with contextlib.suppress(KeyboardInterrupt), model.undone_on_error():
        model.learn_many(X, y)
        raise KeyboardInterrupt
    for one in model, untouched:
        one.learn_many(X[300:], y[300:])
    assert state_of(model) == state_of(untouched)


@pytest.mark.parametrize("missing_is_positive", [False, True])
def test_a_missing_value_takes_the_side_that_it_belongs_on(missing_is_positive):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(4_000, 2))
    y = abs(X[:, 0]) > 1
    X[::5, 0], y[::5] = np.nan, missing_is_positive
    assert trained(X, y).score_one({1: 0.0}) == pytest.approx(float(missing_is_positive), abs=0.1)


def test_weights_count():
    X, y = np.random.default_rng(0).normal(size=(6_000, 2)), np.arange(6_000) % 2 == 0
    assert trained(X, y, np.where(y, 9.0, 1.0)).score_many(X).mean() == pytest.approx(0.9, abs=0.03)


def test_it_follows_a_concept_that_flips():
    X, y = squares(32_000)
    y[20_000:] ^= True
    assert auc(trained(X[:28_000], y[:28_000]), X[28_000:], y[28_000:]) > 0.95


def test_new_features_take_the_columns_of_those_that_vanished():
    rng, (X, y) = np.random.default_rng(0), squares(16_000)
    model = trained(pd.DataFrame(rng.normal(size=(600, 300))).add_prefix("old"), y[:600])
    assert len(model.strengths()) == 255
    frame = pd.DataFrame(X, columns=["a", "b"])
    with warnings.catch_warnings(action="ignore"):
        model.learn_many(frame[:14_000], y[:14_000])
    assert set(model.strengths()) == {"a", "b"}
    assert auc(model, frame[14_000:], y[14_000:]) > 0.95


def test_features_with_one_home_are_told_apart():
    other = next(f"b{n}" for n in range(10**4) if (hash_feature(f"b{n}") - hash_feature("a")) % 2**8 == 0)
    X, y = squares(8_000)
    frame = pd.DataFrame(X, columns=["a", other])
    assert auc(trained(frame[:7_000], y[:7_000], hash_bits=8), frame[7_000:], y[7_000:]) > 0.95


def test_text_is_left_to_the_network():
    rng = np.random.default_rng(0)
    X = sparse.random_array((3_000, 5_000), density=0.02, rng=rng, format="csr")
    y = X @ rng.normal(size=5_000) > 0
    model = trained(X, y)
    assert not model.strengths()
    assert auc(model, X, y) > 0.8


def test_strengths_put_the_features_that_matter_first():
    X, y = squares(6_000)
    frame = pd.DataFrame({"noise": np.random.default_rng(1).normal(size=len(y)), "a": X[:, 0], "b": X[:, 1]})
    strengths = trained(frame, y).strengths()
    assert min(strengths["a"], strengths["b"]) > 2 * strengths["noise"] > 0


def test_ever_new_ids_stop_adding_to_the_state():
    model, sizes = cpe.Boosted(hash_bits=8), []
    for part in range(3):
        ids = [f"order {n}" for n in range(part * 300_000, (part + 1) * 300_000)]
        model.learn_many(pd.DataFrame({"id": ids}), np.arange(len(ids)) % 7 == 0)
        sizes.append(len(pickle.dumps(model)))
    assert sizes[2] < 1.05 * sizes[1] < 25e6


def test_renamed_features_are_noticed_although_the_time_is_known():
    X, y = squares(600)
    model = ocmo.ThresholdClassifier(cpe.Boosted())
    frame = pd.DataFrame(np.tile(X, 5)).add_prefix("x")
    model.learn_many(frame, y, at=np.arange(600) * 3600.0)
    with pytest.warns(UserWarning, match="knows 0 of this event's 10 features"):
        model.serve_one(frame.add_prefix("new").iloc[0].to_dict(), at=3e6)


def test_a_steady_copy_keeps_its_skill():
    X, y = squares(9_000)
    model = ocmo.ThresholdClassifier(cpe.Boosted())
    model.learn_many(X[:8_000], y[:8_000])
    assert (model.steady().predict_many(X[8_000:]) == y[8_000:]).mean() > 0.9


@pytest.mark.parametrize("value", [float("inf"), -1e101, 10**400, b"bytes", [1.0]])
def test_a_refused_event_brings_nothing_due_although_plain_ones_are_not_scored_twice(value):
    joiner = LabelJoiner(ocmo.ThresholdClassifier(cpe.Boosted()), 10, False, wait=True)
    plain = {"shop": "\ud800", "amount": 1e100, "items": 2, "abroad": True, "age": None, "rate": float("nan")}
    assert joiner.model.classifier.surely_takes(plain)
    joiner.decide("first", plain, 0)
    with pytest.raises((TypeError, ValueError), match="amount"):
        joiner.decide("second", plain | {"amount": value}, 20)
    assert joiner.model.confusion.total == 0
    joiner.decide("second", plain, 20)
    assert joiner.model.confusion.total == 1


def test_warming_up_loads_the_kernel_for_forgetting(monkeypatch):
    types = []
    monkeypatch.setattr(
        _forgetting, "_release_column", lambda *given: types.append([one.dtype for one in given[:3]])
    )
    model = cpe.Boosted()
    model.warm_up(arrays=False)
    for number in range(40):
        model.learn_one({"shop": "ab"[number % 2]}, number % 2 == 0)
    model.forget("shop", "a")
    when_warming, when_forgetting = types
    assert when_warming == when_forgetting
