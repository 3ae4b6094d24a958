import numpy as np
import pytest
from river import evaluate, linear_model, naive_bayes

import ocmo
from ocmo import cpe, metrics
from tests.helpers import linear_events, linear_rows, refused, train

EVENTS = [({"a": 0.0}, False), ({"a": 0.0}, True), *linear_events(150)]
PAIRS = [
    (0, 1, None),
    (-1, 1, None),
    (-1.0, 1.0, None),
    (np.int8(-1), np.int8(1), None),
    (np.False_, np.True_, None),
    ("0", "1", None),
    ("-1", "+1", None),
    ("False", "True", None),
    ("NO", "YES", None),
    ("ham", "spam", "spam"),
    (1, 2, 2),
    (1, 0, 0),
    (1, -1, -1),
]


def relabelled(negative, positive):
    return [(x, positive if y else negative) for x, y in EVENTS]


@pytest.mark.parametrize(("negative", "positive", "pos_label"), PAIRS)
@pytest.mark.parametrize("inner", [cpe.Logistic(), linear_model.LogisticRegression()], ids=str)
def test_any_pair_learns_like_booleans_and_answers_in_kind(inner, negative, positive, pos_label):
    expected = train(ocmo.ThresholdClassifier(inner.clone()), EVENTS)
    model = ocmo.ThresholdClassifier(inner.clone(), pos_label=pos_label)
    found = train(model, relabelled(negative, positive))
    assert found[2:] == [positive if decision else negative for decision in expected[2:]]
    assert list(model.predict_proba_one({})) == [negative, positive]


@pytest.mark.parametrize(("negative", "positive", "pos_label"), PAIRS)
def test_any_pair_in_arrays(negative, positive, pos_label):
    X, y = linear_rows(100)
    expected = ocmo.ThresholdClassifier().predict_learn_many(X, y)
    for labels in (np.where(y, positive, negative), [positive if label else negative for label in y]):
        found = ocmo.ThresholdClassifier(pos_label=pos_label).predict_learn_many(X, labels)
        assert found.tolist() == np.where(expected, positive, negative).tolist()


@pytest.mark.parametrize(
    ("seen", "label", "message"),
    [
        ([], "fraud", "pos_label="),
        ([1], 2, "pos_label="),
        ([0], -1, "pos_label="),
        ([0, 1], -1, "-1 is a third label after 0 and 1"),
        ([0, 1], "1", "third label"),
        ([], None, "missing"),
        ([], float("nan"), "missing"),
        ([], [1], "a label must be"),
    ],
)
def test_unclear_labels_are_refused(seen, label, message):
    model = ocmo.ThresholdClassifier()
    train(model, [({"a": 1}, y) for y in seen])
    with refused(model, message):
        model.learn_one({"a": 1}, label)


def test_a_failed_call_does_not_claim_a_label():
    model = ocmo.ThresholdClassifier(pos_label="spam")
    with refused(model, "inf"):
        model.learn_one({"a": float("inf")}, "typo")
    model.learn_one({"a": 1}, "ham")


def test_progressive_validation_with_strings():
    model = ocmo.ThresholdClassifier(metric=metrics.F1(pos_val="spam"))
    f1 = evaluate.progressive_val_score(relabelled("ham", "spam"), model, metrics.F1(pos_val="spam"))
    assert f1.cm == model.confusion


@pytest.mark.parametrize(("negative", "positive", "pos_label"), [("ham", "spam", "spam"), (-1, 1, None)])
def test_a_model_trained_on_its_own_labels_keeps_them(negative, positive, pos_label):
    inner, events = naive_bayes.GaussianNB(), relabelled(negative, positive)[2:]
    train(inner, events)
    model = ocmo.ThresholdClassifier(inner, pos_label=pos_label)
    train(model, events)
    probabilities = inner.predict_proba_one(events[0][0])
    assert set(probabilities) == {negative, positive}
    assert model.score_one(events[0][0]) == probabilities[positive]
