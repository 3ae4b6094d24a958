"""The history of strings, where there are many classes or labels."""

import collections
import copy
import math
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import ocmo
from ocmo import MultiClassClassifier, MultiLabelClassifier, cpe
from ocmo.evaluate import progressive
from ocmo.features import _class_rates
from ocmo.features.class_history import ClassHistory
from tests.helpers import state_of, train
from tests.many.streams import served_late


def shops(n, n_shops, n_classes=5, seed=0):
    """Each shop has a class of its own nine times in ten."""
    rng = np.random.default_rng(seed)
    ids = rng.integers(n_shops, size=n)
    y = np.where(rng.random(n) < 0.9, ids % n_classes, rng.integers(n_classes, size=n))
    return pd.DataFrame({"shop": [f"s{shop}" for shop in ids], "noise": rng.normal(size=n)}), y


def hashed(kind=MultiClassClassifier):
    """Too few weights to learn each shop by itself, so only its history can tell."""
    return kind(cpe.WithHistory(cpe.Logistic(hash_bits=10)))


def rates_of(history, x):
    return {name: value for name, value in history.look(x, None).event.items() if "for class" in name}


def test_the_kernel_agrees_with_its_twin():
    rng = np.random.default_rng(0)
    history = ClassHistory()
    half_lives = np.array([1e6, 3000, 100])
    weights = collections.defaultdict(lambda: np.zeros(3))  # By shop and class, with None for any.
    numbers = {}
    given = []
    for _ in range(400):
        shop = f"s{rng.integers(6)}"
        expected = {}
        for name in (name for name in numbers if (shop, name) in weights):
            usual = (weights[None, name] + 0.5) / (weights[None, None] + 1)
            positives = weights[shop, name]
            negatives = weights[shop, None] - positives
            odds = (1 + positives / 5 / usual) / (1 + negatives / 5 / (1 - usual))
            for figure, value in zip(_class_rates.FIGURES, odds, strict=True):
                expected[f"shop:{figure} for class {numbers[name]}"] = round(2 * math.log(value)) / 2
        assert rates_of(history, {"shop": shop}) == expected

        truth = tuple(
            name for name in "abcd" if rng.random() < (0.7 if name == "abcdab"[int(shop[1])] else 0.1)
        )
        given.append(rng.choice([1.0, 3.0]))
        history.hear(history.look({"shop": shop}, None), truth, given[-1])
        for key in weights:
            weights[key] *= 0.5 ** (1 / half_lives)
        for name in truth:
            numbers.setdefault(name, len(numbers) + 1)
        for name in (None, *truth):
            weights[shop, name] += given[-1] / np.mean(given)
            weights[None, name] += given[-1] / np.mean(given)


def test_a_string_keeps_its_commonest_classes_among_any_number():
    history = ClassHistory()
    for n in range(600):
        truth = "usual" if n % 3 == 2 else f"once {n}"
        history.hear(history.look({"shop": "a"}, None), (truth,), 1.0)
    rates = rates_of(history, {"shop": "a"})
    assert len(rates) == _class_rates.PLACES * len(_class_rates.FIGURES)
    assert "shop:rate for class 3" in rates


def test_renaming_the_classes_changes_nothing():
    X, y = shops(1500, 100)
    names = np.array(["e", "a", "d", "b", "c"])
    numbered = hashed().predict_learn_many(X, y)[1:].astype(int)
    assert hashed().predict_learn_many(X, names[y])[1:].tolist() == names[numbered].tolist()


@pytest.mark.parametrize("inner", [cpe.WithHistory(cpe.Logistic()), cpe.Boosted(hash_bits=10)], ids=str)
def test_ids_predict_every_class_alike_whichever_comes_first(inner):
    X, y = shops(4000, 600)
    values = []
    for first in 0, 4:
        y[0] = first
        decisions = MultiClassClassifier(inner).predict_learn_many(X, y).to_numpy()
        recalls = [np.mean(decisions[3000:][y[3000:] == name] == name) for name in range(5)]
        assert min(recalls) > 0.8
        values.append(np.mean(recalls))
    assert values[0] == pytest.approx(values[1], abs=0.02)


@pytest.mark.parametrize("kind", [MultiClassClassifier, MultiLabelClassifier])
def test_ids_that_predict_a_late_class_are_learned(kind):
    X, y = shops(9000, 1500)
    y[:2000][y[:2000] == 4] = 0
    truth = y if kind is MultiClassClassifier else np.eye(5, dtype=bool)[y]
    scores = []
    for model in hashed(kind), kind(cpe.Logistic(hash_bits=10)):
        decisions = model.predict_learn_many(X, truth)
        found = (decisions == 4 if truth.ndim == 1 else decisions[4]).to_numpy()[7500:]
        scores.append(2 * np.sum(found & (y[7500:] == 4)) / (found.sum() + np.sum(y[7500:] == 4)))
    assert scores[0] > max(0.75, scores[1] + 0.1)


@pytest.mark.parametrize("delay", [0, 20])
@pytest.mark.parametrize("kind", [MultiClassClassifier, MultiLabelClassifier])
def test_rows_are_learned_as_events_are_and_it_resumes(kind, delay, tmp_path):
    X, y = shops(400, 12, n_classes=11)
    X["till"] = np.where(X["noise"] > 0, "left", None)
    X.loc[::7, "shop"] = None
    labels = y.tolist() if kind is MultiClassClassifier else [[f"l{n}", f"m{n % 2}"] for n in y]
    rows = [{key: value for key, value in x.items() if pd.notna(value)} for x in X.to_dict("records")]
    events = list(zip(rows, labels, strict=True))
    model = hashed(kind)
    twin = model.clone()
    if delay:
        progressive(model, (X, labels), delay=delay)
        served_late(twin, events, delay)
    else:
        model.learn_many(X, labels)
        train(twin, events)
    assert model.confusion == twin.confusion
    assert state_of(model.export_state()["histories"]) == state_of(twin.export_state()["histories"])
    assert model.score_one(rows[1]) == pytest.approx(twin.score_one(rows[1]), abs=1e-5)

    ocmo.save(model, tmp_path / "model")
    resumed = ocmo.load(tmp_path / "model")
    assert served_late(resumed, events[:50], 5) == served_late(model, events[:50], 5)
    assert resumed.score_one(rows[1]) == model.score_one(rows[1])


def test_a_model_saved_with_the_first_class_history_keeps_its_scores():
    """The file and the scores are from release 0.1."""
    events = [({"shop": f"s{n * 7 % 9}", "x": n % 5 / 5}, "abc"[n * 7 % 9 % 3]) for n in range(160)]
    model = ocmo.load(Path(__file__).parent / "fixtures" / "first_class_history.ocmo")
    expected = {"a": 0.9999763369560242, "b": 1.583031735208351e-05, "c": 7.813473530404735e-06}
    assert model.score_one(events[120][0]) == pytest.approx(expected, rel=1e-4)

    by_event = pickle.loads(pickle.dumps(model))
    by_row = copy.deepcopy(model)
    train(by_event, events[120:])
    by_row.learn_many(pd.DataFrame([x for x, _ in events[120:]]), [y for _, y in events[120:]])
    expected = {"a": 0.9999999403953552, "b": 4.517746887700014e-08, "c": 3.520239388876689e-08}
    assert by_event.score_one(events[0][0]) == pytest.approx(expected, rel=1e-4)
    assert by_row.score_one(events[0][0]) == pytest.approx(expected, rel=1e-4)
