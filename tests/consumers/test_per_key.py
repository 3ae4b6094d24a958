import collections
import gc
import json
import pickle
import zlib

import pytest
from hypothesis import given
from hypothesis import strategies as st
from river import base, linear_model

import ocmo
from ocmo import metrics, thresholds
from ocmo.consumers import LabelJoiner, PerKey
from tests.catalogue import dice
from tests.helpers import linear_events, refused, state_of, train
from tests.io import specimens

EVENTS = linear_events(40)


def states(models):
    return {key: state_of(model) for key, model in models.items()}


@given(
    st.lists(st.sampled_from(["a", "b", 3, ("d", 4), None]), max_size=40),
    st.integers(1, 3),
    st.integers(0, 40),
)
def test_putting_aside_and_saving_lose_nothing(keys, max_live, save_at):
    models, twins = PerKey(ocmo.ThresholdClassifier(), max_live=max_live), {}
    for position, (key, event) in enumerate(zip(keys, EVENTS, strict=False)):
        if position == save_at:
            models = ocmo.from_bytes(ocmo.to_bytes(models))
        assert train(models[key], [event]) == train(twins.setdefault(key, models.template.clone()), [event])
        assert models.stats() == {"keys": len(twins), "live": min(max_live, models.stats()["live"])}
    assert list(models) == list(twins)
    assert states(models) == states(twins)


@pytest.mark.parametrize(
    "template",
    [
        thresholds.Adaptive(metrics.Custom(dice)),
        LabelJoiner(ocmo.ThresholdClassifier(linear_model.LogisticRegression()), 5),
        linear_model.LogisticRegression(),
    ],
    ids=lambda template: type(template).__name__,
)
def test_a_template_that_needs_pickle(template):
    models = PerKey(template, max_live=1)
    assert [type(models[key]) for key in "aba"] == [type(template)] * 3
    assert models.stats() == {"keys": 2, "live": 1}
    with pytest.raises(ValueError, match="allow_pickle=True"):
        ocmo.from_bytes(ocmo.to_bytes(models))
    assert type(ocmo.from_bytes(ocmo.to_bytes(models), allow_pickle=True)["b"]) is type(template)


def test_a_model_put_aside_cannot_smuggle_a_pickle_into_a_plain_file():
    hidden = zlib.compress(ocmo.to_bytes(ocmo.ThresholdClassifier(linear_model.LogisticRegression())))
    models = PerKey(ocmo.ThresholdClassifier())
    models._adopt("a", hidden)
    with pytest.raises(ValueError, match="the model for 'a' holds a LogisticRegression as a pickle"):
        ocmo.from_bytes(ocmo.to_bytes(models))["a"]


def test_a_model_that_is_held_is_not_put_aside():
    models = PerKey(ocmo.ThresholdClassifier(), max_live=1)
    held = models["a"]
    collections.deque(map(models.__getitem__, "bcd"), maxlen=0)
    train(held, EVENTS)
    del held
    assert [models[key].confusion.total for key in "bea"] == [0, 0, 40]
    assert models.stats()["live"] == 1


@pytest.mark.parametrize("name", [name for name in specimens.untrained() if name != "PerKey"])
def test_a_model_that_has_worked_is_put_aside(name):
    models = PerKey(specimens.untrained()[name], max_live=1)
    for key in "abc":
        specimens.play(models[key], 0, 40)
    assert models.stats() == {"keys": 3, "live": 1}


class Circular(base.Base):
    def __init__(self):
        self.parts = []


def test_a_model_that_refers_to_itself_stays_whole():
    models = PerKey(Circular(), max_live=1)
    for key in "ab":
        models[key] = Circular()
        models[key].parts.append(models[key])
    gc.collect()
    assert models["a"].parts == [models["a"]]


def test_keys_start_from_the_template_as_it_was():
    template = ocmo.ThresholdClassifier()
    train(template, EVENTS[:10])
    models = PerKey(template)
    train(template, EVENTS[:5])
    train(models["a"], EVENTS[:1])
    assert [model.confusion.total for model in (models["a"], models["b"], template)] == [11, 10, 15]


def test_setting_and_deleting():
    models = PerKey(thresholds.Fixed(0.1), max_live=1)
    for key in "abc":
        models[key] = thresholds.Fixed(0.2)
    models["a"] = thresholds.Fixed(0.3)
    del models["b"]
    assert "b" not in models
    assert {key: rule.threshold for key, rule in pickle.loads(pickle.dumps(models)).items()} == {
        "a": 0.3,
        "c": 0.2,
    }
    with pytest.raises(KeyError):
        del models["b"]


@pytest.mark.parametrize(("key", "match"), [([1], "unhashable"), (float("nan"), "equal itself")])
def test_a_bad_key(key, match):
    models = PerKey(thresholds.Fixed())
    with refused(models, match, (TypeError, ValueError)):
        models[key]


def test_a_model_that_cannot_be_put_aside_stays():
    models = PerKey(thresholds.Adaptive(metrics.Custom(lambda tp, fp, fn, tn: tp)), max_live=1)
    models["a"].update(0.9, True)
    with pytest.raises(ValueError, match="top level of a module"):
        models["b"]
    assert list(models) == ["a"]
    assert models["a"].confusion.tp == 1


def test_stats_are_plain_data():
    models = PerKey(LabelJoiner(ocmo.ThresholdClassifier(metric="recall@precision=0.5"), 3, False))
    for at, (x, _) in enumerate(EVENTS):
        models["a"].decide(at, x, at)
    stats = json.loads(json.dumps(models["a"].stats(), allow_nan=False))
    assert [stats[name] for name in ("events", "pending", "rejected")] == [40, 4, 0]
    assert (stats["metric"], stats["threshold"]) == ("recall@precision=0.5", models["a"].model.threshold)
    assert stats["status"].startswith("learning")
