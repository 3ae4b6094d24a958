"""A decision is counted for what it named: also another model's, or one that a subclass has changed."""

import copy
import dataclasses

import numpy as np
import pytest

from ocmo import MultiClassClassifier, MultiLabelClassifier, thresholds
from ocmo.evaluate import progressive
from tests.helpers import refused, state_of
from tests.many.streams import as_events, class_rows, label_rows

kinds = pytest.mark.parametrize("kind", [MultiClassClassifier, MultiLabelClassifier])


def truth(model, name):
    return name if isinstance(model, MultiClassClassifier) else [name]


def trained(kind, order):
    model = kind()
    for name in order * 40:
        model.learn_one({"x": name}, truth(model, name))
    return model


def without_digest(served):
    """As release 0.1 wrote it."""
    scores, age, _, *codes = served.rule_memo
    return dataclasses.replace(served, rule_memo=[scores, age, *codes], model_memo=served.model_memo[:-8])


def newly_counted(model, served, name):
    before = {own: np.array(tuple(cells)) for own, cells in model.confusion.items()}
    model.learn_one({"x": name}, truth(model, name), served=served)
    return {own: (tuple(model.confusion[own]) - cells).tolist() for own, cells in before.items()}


@kinds
@pytest.mark.parametrize("written", [copy.copy, without_digest])
@pytest.mark.parametrize("order", ["ab", "ba", "cba"])
def test_another_models_decision_is_counted_for_the_class_that_it_named(kind, written, order):
    served = written(trained(kind, order).serve_one({"x": "a"}))
    assert newly_counted(trained(kind, "ab"), served, "a") == {"a": [1, 0, 0, 0], "b": [0, 0, 0, 1]}
    assert newly_counted(trained(kind, "ab"), served, "b") == {"a": [0, 1, 0, 0], "b": [0, 0, 1, 0]}


@kinds
def test_another_models_scores_teach_nothing(kind):
    model = trained(kind, "ab")
    twin = copy.deepcopy(model)
    calibration = model.export_state()["rule"]["shift"]
    model.learn_one({"x": "a"}, truth(model, "b"), served=trained(kind, "ba").serve_one({"x": "a"}))
    twin.learn_one({"x": "a"}, truth(model, "b"))
    assert model.export_state()["rule"]["shift"] == calibration
    assert model.score_one({"x": "a"}) == twin.score_one({"x": "a"})


@kinds
def test_without_its_label_another_models_decision_is_refused(kind):
    model = trained(kind, "ab")
    served = dataclasses.replace(trained(kind, "ba").serve_one({"x": "a"}), label=None)
    with refused(model, "another order", TypeError):
        model.learn_one({"x": "a"}, truth(model, "a"), served=served)


@kinds
@pytest.mark.parametrize("keeps_label", [True, False])
def test_a_memo_without_a_digest_is_learned_as_one_with_it(kind, keeps_label):
    model = trained(kind, "ab")
    served = model.serve_one({"x": "a"})
    model.learn_one({"x": "b"}, truth(model, "a"))
    twin = copy.deepcopy(model)
    old = dataclasses.replace(without_digest(served), label=served.label if keeps_label else None)
    assert model.answer_to(old) == served.label
    model.learn_one({"x": "a"}, truth(model, "b"), served=old)
    twin.learn_one({"x": "a"}, truth(model, "b"), served=served)
    assert state_of(model) == state_of(twin)


class AlwaysSpam(MultiClassClassifier):
    def predict_one(self, x):
        return "spam"


class SureOfSpam(MultiClassClassifier):
    def score_one(self, x):
        return {name: float(name == "spam") for name in super().score_one(x)}


class AlwaysLabelTwo(MultiLabelClassifier):
    def predict_one(self, x):
        return {label: label == 2 for label in super().predict_one(x)}


@pytest.mark.parametrize("kind", [AlwaysSpam, SureOfSpam, AlwaysLabelTwo])
def test_an_override_decides_on_every_path(kind):
    model = kind(rule=thresholds.Fixed())  # Another would learn to doubt the overridden scores.
    has_labels = kind is AlwaysLabelTwo
    X, y, _ = (label_rows if has_labels else class_rows)(60)
    name = 2 if has_labels else "spam"
    row = [False, False, True, False] if has_labels else "spam"
    model.learn_many(X, y)
    before = {own: cells.tp + cells.fp for own, cells in model.confusion.items()}
    X = X[:5]
    y = y[:5]
    x, label = as_events(X, y)[0]

    assert model.predict_many(X).tolist() == [row] * 5
    assert model.predict_learn_many(X, y).tolist() == [row] * 5
    served = model.serve_one(x)
    assert served.label == (dict(enumerate(row)) if has_labels else row)
    model.learn_one(x, label, served=served)
    model.learn_one(x, label)
    for delay in 0, 2:
        assert progressive(model, (X, y), delay=delay).classes[name].alert_rate == 1

    alerts = {own: cells.tp + cells.fp - before[own] for own, cells in model.confusion.items()}
    assert alerts == dict.fromkeys(before, 0) | {name: 17}


def test_an_overridden_score_is_the_one_in_tables():
    X, y, _ = class_rows(60)
    model = SureOfSpam()
    model.learn_many(X, y)
    assert model.score_many(X[:1]).tolist() == [[float(name == "spam") for name in model.classes]]
    assert model.classes[model.predict_proba_many(X[:1]).argmax()] == "spam"


def test_an_override_may_name_a_class_before_its_first_event():
    model = AlwaysSpam()
    assert model.predict_many(np.ones((1, 1))).tolist() == ["spam"]
    model.learn_one({0: 1.0}, "spam")
    assert tuple(model.confusion["spam"]) == (1, 0, 0, 0)
