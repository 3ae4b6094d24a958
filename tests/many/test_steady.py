"""The frozen copy of a classifier of many classes or labels."""

import pickle

import numpy as np
import pytest
from river import naive_bayes
from sklearn.metrics import f1_score

import ocmo
from ocmo import MultiClassClassifier, MultiLabelClassifier, cpe, metrics, thresholds
from ocmo.cpe.heads import _steady
from ocmo.evaluate import progressive
from tests.many.streams import as_events, class_rows, label_rows, rows_for, served_late

SHARES = [0.6, 0.3, 0.1]


def rows_of(y, rng):
    return rng.normal(size=(len(y), 3)) + 2 * np.eye(3)[y]


def macro_f1(model, X, y):
    return f1_score(y, model.predict_many(X), average="macro")


@pytest.mark.parametrize("inner", [cpe.Logistic(), cpe.Network(), cpe.Boosted(hash_bits=8)], ids=str)
@pytest.mark.parametrize("kind", [MultiClassClassifier, MultiLabelClassifier])
def test_it_does_not_follow_the_last_run_of_labels(kind, inner):
    rng = np.random.default_rng(0)
    y = np.repeat([*rng.choice(3, 59, p=SHARES), 0], 100)
    later = rng.choice(3, 2000, p=SHARES)
    X = rows_of(y, rng)
    Z = rows_of(later, rng)
    if kind is MultiLabelClassifier:
        y = np.eye(3, dtype=bool)[y]
        later = np.eye(3, dtype=bool)[later]
    model = kind(inner)
    model.learn_many(X, y)
    assert macro_f1(model, Z, later) < 0.7
    assert macro_f1(model.steady(), Z, later) > 0.78  # The best possible is about 0.85.


@pytest.mark.parametrize(
    "model",
    [
        MultiClassClassifier(),
        MultiClassClassifier(metric="hmean", rule=thresholds.OMMA()),
        MultiLabelClassifier(),
        MultiLabelClassifier(metric="micro_f1", k=2),
    ],
    ids=str,
)
def test_on_shuffled_labels_it_is_as_good_as_the_live_model(model):
    model = model.clone()
    model.learn_many(*rows_for(model, 12_000))
    later = rows_for(model, 6000, seed=1)
    steady = progressive(model.steady(), later).value
    assert steady == pytest.approx(progressive(model, later).value, abs=0.02)


MODELS = [
    MultiClassClassifier(),
    MultiClassClassifier(cpe.WithHistory(cpe.Logistic()), "cost@phish>ham=9"),
    MultiClassClassifier(cpe.AveragedSGD(), rule=thresholds.OMMA()),
    MultiClassClassifier(naive_bayes.GaussianNB()),
    MultiLabelClassifier(metric="macro_hmean"),
    MultiLabelClassifier(metric="micro_f1", rule=thresholds.OMMA()),
]


@pytest.mark.parametrize("n_events", [50, 1100])
@pytest.mark.parametrize("model", MODELS, ids=range(len(MODELS)))
def test_it_counts_labels_and_no_longer_moves(model, n_events, tmp_path):
    model = model.clone()
    X, y = rows_for(model, n_events)
    model.learn_many(X, y)
    X = X[:50]
    live = model.predict_proba_many(X)
    ocmo.save(model.steady(), tmp_path / "model")
    steady = ocmo.load(tmp_path / "model", allow_pickle=True)
    assert np.array_equal(model.predict_proba_many(X), live)
    before = steady.predict_proba_many(X)
    decisions = steady.predict_many(X).tolist()

    wrong = y[:50][::-1]
    assert steady.predict_learn_many(X, wrong, np.full(50, 3.0)).tolist() == decisions
    served_late(steady, as_events(X, wrong), 5)
    progressive(steady, (X, wrong), delay=5)
    steady.learn_one({0: 1.0}, "new" if y.ndim == 1 else ["new"])

    assert np.array_equal(steady.steady().predict_proba_many(X)[:, :-1], before)
    assert steady.stats()["events"] == n_events + 251
    assert tuple(pickle.loads(pickle.dumps(steady)).confusion["new"])[:3] == (0, 0, 1)
    assert (steady.frozen, model.frozen, steady.clone().frozen) == (True, False, False)


def test_a_custom_metric_has_a_steady_form():
    custom = metrics.Macro(metrics.Custom(lambda tp, fp, fn, tn: 2 * tp / (2 * tp + fp + fn)))
    X, y, _ = label_rows(1000)
    model = MultiLabelClassifier()
    model.learn_many(X, y)
    expected = model.steady().predict_many(X[:100])
    model.metric = custom
    assert np.mean(model.steady().predict_many(X[:100]) == expected) > 0.99


def test_the_sample_stands_for_the_stream_with_later_events_counting_more():
    X, y, _ = class_rows(10 * _steady.SLOTS)
    y[: len(y) // 2][y[: len(y) // 2] == "spam"] = "ham"
    model = MultiClassClassifier()
    model.learn_many(X, y)
    scores, weights = model.active_scorer.settle_down()
    ages = np.arange(1, len(y) + 1)
    expected = [ages[y == name].sum() / ages.sum() for name in model.classes]
    assert weights[:, :, 1].sum(axis=0) / len(weights) == pytest.approx(expected, rel=0.1)
    assert scores.sum(axis=1) == pytest.approx(1, abs=0.01)
    assert np.mean(weights[:, model.classes.index("phish"), 1] > 0) > 2 * np.mean(y == "phish")
