import math

import numpy as np
import pytest
from river import preprocessing

import ocmo
from ocmo import cpe, features
from tests.catalogue import each
from tests.features.test_history import payments
from tests.helpers import state_of

MODELS = [cpe.Logistic(), cpe.Logistic(hash_bits=12), cpe.Network(), cpe.Boosted(hash_bits=12)]


def events(n):
    rng = np.random.default_rng(0)
    for row in range(n):
        x = {
            "amount": rng.normal(),
            "age": rng.normal(),
            "stamp": 1.7e9 + row,
            "shop": "abc"[row % 3],
            "gone": None,
        }
        x["note"] = "pay now" if rng.random() < 0.1 else "thanks"
        yield x, 3 * x["amount"] + x["amount"] * x["age"] + 4 * ("pay" in x["note"]) + rng.logistic() > 4


@each("template", MODELS)
def test_reasons_add_up_by_the_events_own_names_and_change_nothing(template):
    model = ocmo.ThresholdClassifier(template.clone(), features=features.Reader(text="note"))
    assert model.explain_one({"amount": 1.0}).contributions == {"amount": 0.0}
    stream = list(events(3100))
    for x, y in stream[:3000]:
        model.learn_one(x, y)
    before, tops = state_of(model), []
    for x, _ in [*stream[3000:], ({"amount": 1e9, "new": "x"}, True), ({}, False)]:
        why, score = model.explain_one(x), model.score_one(x)
        assert why.contributions.keys() == x.keys()
        assert 1 / (1 + math.exp(-why.baseline - sum(why.contributions.values()))) == pytest.approx(
            score, rel=1e-4
        )
        tops += why.top(1) if score > model.threshold else []
    assert {name for name, _ in tops} == {"amount", "note"}
    assert state_of(model) == before


def test_a_served_decision_is_explained_with_the_history_that_it_had():
    frame, model = payments(6000), ocmo.ThresholdClassifier(cpe.Boosted())
    X = frame.drop(columns=["at", "known_at", "label"])
    model.learn_many(X, frame["label"], at=frame["at"])
    x, at = {"card": "new", "amount": 0.0, "shop": "a"}, frame["at"].iloc[-1].ceil("D").timestamp() + 43_200
    first, second = model.serve_one(x, at), model.serve_one(x, at + 60)
    for served in first, second:
        why = model.explain_one(x, served=served)
        assert why.baseline + sum(why.contributions.values()) == pytest.approx(
            math.log(served.score / (1 - served.score)), abs=1e-4
        )
    assert why.top(1)[0][0] == "card"


def test_rivers_debug_one_prints_them():
    pipeline = preprocessing.StandardScaler() | ocmo.ThresholdClassifier()
    for n in range(50):
        pipeline.learn_one({"amount": n % 7}, n % 7 > 4)
    assert "(a typical event)" in pipeline.debug_one({"amount": 6})


def test_a_model_that_has_none_says_so():
    with pytest.raises(ValueError, match="cannot give reasons"):
        ocmo.ThresholdClassifier(cpe.Pegasos()).explain_one({"a": 1})


def test_any_model_names_its_figures_by_their_names_alone():
    class Own(ocmo.base.Scorer):
        def contributions(self, x, memo):
            parts = {"card: reports this week": 0.5, "card: days since its last reported event": -1.0}
            return 0.0, parts | {"card": 2.0, "card: events this day": 0.0, "shop: events this day": 3.0}

        def history_figures(self, x, memo):
            return {"card: reports this week": 3.0}

    why = ocmo.ThresholdClassifier(ocmo.base.ScorerWrapper(Own())).explain_one({"card": "a"})
    assert (why.baseline, why.contributions) == (3.0, {"card": 1.5})
    assert why.figures == [
        ("card: days since its last reported event", None, -1.0),
        ("card: reports this week", 3.0, 0.5),
    ]
