"""ThresholdClassifier among river's checks, wrappers, ensembles and evaluators."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from river import anomaly, base, checks, ensemble, evaluate, linear_model, naive_bayes, preprocessing, tree
from river import metrics as river_metrics

import ocmo
from ocmo import cpe, thresholds
from tests.catalogue import LEARNERS
from tests.helpers import counts, linear_events, refused, state_of, train

EVENTS = linear_events(400)


def pipeline():
    return preprocessing.StandardScaler() | linear_model.LogisticRegression()


def all_estimators():
    classes = [getattr(cpe, name) for name in cpe.__all__]
    yield from (build(**params) for build in classes for params in build._unit_test_params())
    yield from (learner for learner in LEARNERS if getattr(learner, "loss", None) == "hinge")
    yield cpe.Logistic(hash_bits=12)
    yield ocmo.ThresholdClassifier()
    yield ocmo.ThresholdClassifier(pipeline(), rule=thresholds.FOFO())


@pytest.mark.parametrize("model", list(all_estimators()), ids=repr)
def test_rivers_checks(model):
    checks.check_estimator(model)


def test_evaluators_that_take_the_argmax_see_the_threshold():
    model = ocmo.ThresholdClassifier(metric="hmean")
    both = evaluate.progressive_val_score(EVENTS, model, river_metrics.F1() + river_metrics.ROCAUC())
    decisions = train(model.clone(), EVENTS)
    assert tuple(model.confusion) == counts([y for _, y in EVENTS], decisions)
    assert both[0].get() == pytest.approx(ocmo.metrics.F1(cm=model.confusion).get())


def test_soft_voting_sees_the_threshold():
    members = [
        ocmo.ThresholdClassifier(cpe.Precomputed("s"), rule=thresholds.Fixed(cut)) for cut in (0.1, 0.2)
    ]
    assert ensemble.VotingClassifier(members).predict_one({"s": 0.3}) is True


@given(
    threshold=st.sampled_from([0.0, 1.0, 0.5, 1e-300, -3.0, 1e300]) | st.floats(0, 1), ulps=st.integers(-1, 1)
)
def test_the_aligned_probability_is_on_the_decisions_side(threshold, ulps):
    model = ocmo.ThresholdClassifier(cpe.Precomputed("s"), rule=thresholds.Fixed(threshold))
    near = math.nextafter(threshold, ulps * math.inf) if ulps else threshold
    for score in (near, 0.0, 1.0, -1e308):
        probabilities = model.predict_proba_one({"s": score})
        decision = model.predict_one({"s": score})
        assert decision == (score > threshold)
        assert 1 >= probabilities[decision] > probabilities[not decision] >= 0


def test_aligned_shifts_the_odds_and_raw_does_not():
    model = ocmo.ThresholdClassifier(cpe.Precomputed("s"), rule=thresholds.Fixed(0.2))
    assert model.predict_proba_one({"s": 0.5})[True] == pytest.approx(0.8)
    model.mutate({"proba": "raw"})
    assert model.predict_proba_one({"s": 0.3})[True] == 0.3
    with pytest.raises(ValueError, match="Calibrated"):
        model.predict_proba_one({"s": 28})


@pytest.mark.parametrize("piped", [False, True])
def test_around_a_detector_every_label_arrives(piped):
    detector = anomaly.HalfSpaceTrees(n_trees=3, height=3, window_size=30, seed=0)
    inner = preprocessing.MinMaxScaler() | detector if piped else detector
    model = ocmo.ThresholdClassifier(inner)
    evaluate.progressive_val_score(EVENTS, model, river_metrics.F1())
    x = EVENTS[0][0]
    assert model.confusion.tp + model.confusion.fn == sum(y for _, y in EVENTS)
    assert model.score_one(x) == inner.score_one(x) > 0
    assert set(model.predict_proba_one(x)) == {False, True}
    assert not model._multiclass


def test_unbounded_scores_need_calibrating_for_the_papers_rules():
    def detector():
        return anomaly.LocalOutlierFactor(n_neighbors=5)

    model = ocmo.ThresholdClassifier(detector(), rule=thresholds.OCMO())
    with pytest.raises(ValueError, match="Calibrated"):
        train(model, EVENTS[:100])
    adaptive = ocmo.ThresholdClassifier(detector())
    assert len(train(adaptive, EVENTS[:100])) == adaptive.confusion.total
    calibrated = ocmo.ThresholdClassifier(cpe.Calibrated(detector()), rule=thresholds.OCMO())
    assert len(train(calibrated, EVENTS[:100])) == calibrated.confusion.total


@pytest.mark.parametrize(
    "inner",
    [
        naive_bayes.GaussianNB(),
        preprocessing.StandardScaler() | naive_bayes.GaussianNB(),
        ensemble.BaggingClassifier(naive_bayes.GaussianNB(), n_models=2, seed=0),
        preprocessing.StandardScaler()
        | ensemble.BaggingClassifier(naive_bayes.GaussianNB(), n_models=2, seed=0),
    ],
    ids=str,
)
def test_a_model_that_takes_no_weight_gets_none(inner):
    model = ocmo.ThresholdClassifier(inner)
    for x, y in EVENTS[:20]:
        model.learn_one(x, y, w=2.5)
    assert model.confusion.total == 50


@pytest.mark.parametrize("build", [linear_model.LogisticRegression, pipeline, cpe.Logistic])
def test_a_model_that_takes_a_weight_gets_it(build):
    model, alone = ocmo.ThresholdClassifier(build()), build()
    for number, (x, y) in enumerate(EVENTS[:20]):
        model.learn_one(x, y, w=1 + number)
        alone.learn_one(x, y, w=1 + number)
    assert model.score_one(x) == alone.predict_proba_one(x)[True]


def test_untrained_trees_score_zero():
    model = ocmo.ThresholdClassifier(tree.HoeffdingTreeClassifier())
    for _ in range(2):
        assert model.score_one({"a": 1}) == 0
        assert model.predict_one({"a": 1}) is False
        assert model.predict_proba_one({"a": 1}) == {False: 1, True: 0}
        model.learn_one({"a": 1}, False)


def test_the_rule_sees_the_score_from_before_learning():
    class Memoriser(base.Classifier):
        def __init__(self):
            self.positives = set()

        def learn_one(self, x, y):
            if y:
                self.positives.add(x["id"])

        def predict_proba_one(self, x):
            return {True: 1.0 if x["id"] in self.positives else 0.1}

    model = ocmo.ThresholdClassifier(Memoriser(), rule=thresholds.Fixed(0.5))
    model.learn_one({"id": 1}, True)
    assert tuple(model.confusion) == (0, 0, 1, 0)
    model.learn_one({"id": 2}, True, score=0.9)
    assert tuple(model.confusion) == (1, 0, 1, 0)
    assert model.classifier.positives == {1, 2}


@pytest.mark.parametrize("build", [pipeline, cpe.Logistic])
def test_predicting_changes_nothing(build):
    model = ocmo.ThresholdClassifier(build())
    train(model, EVENTS)
    x, before = EVENTS[0][0], state_of(model)
    assert len({(model.predict_one(x), model.predict_proba_one(x)[True]) for _ in range(50)}) == 1
    assert state_of(model) == before


@pytest.mark.parametrize("build", [pipeline, cpe.Logistic])
def test_bad_events_change_nothing(build):
    model = ocmo.ThresholdClassifier(build())
    train(model, EVENTS[:50])
    x = EVENTS[0][0]
    for score in (None, 0.3):
        with refused(model, "feature 'b' is inf"):
            model.learn_one({**x, "b": math.inf}, True, score=score)
    with refused(model, "score must be a finite number"):
        model.learn_one(x, True, score=math.nan)
    with refused(model, "weight must be"):
        model.learn_one(x, True, w=-1.0)


def test_frozen_trains_the_threshold_alone():
    inner = cpe.Logistic()
    train(inner, EVENTS)
    model, before = ocmo.ThresholdClassifier(inner, frozen=True), state_of(inner)
    train(model, EVENTS)
    model.learn_many(np.ones((5, 2)), [True] * 5)
    assert model.confusion.total == 405
    assert state_of(inner) == state_of(model.clone().classifier) == before


def test_a_clone_is_untrained():
    model = ocmo.ThresholdClassifier(cpe.Pegasos(0.1), rule=thresholds.OCMO("hmean", step=0.02))
    untrained = state_of(model)
    train(model, EVENTS)
    assert state_of(model.clone()) == untrained
    assert state_of(model.clone(include_attributes=True)) == state_of(model)
    assert repr(model.clone({"metric": "mcc"}).rule) == "OCMO(metric=MCC(), step=0.02)"


def test_a_mutated_value_is_checked_and_takes_effect():
    model = ocmo.ThresholdClassifier(cpe.Pegasos(0.1), rule=thresholds.OCMO(inner_steps=1))
    train(model, EVENTS)
    with refused(model, r"OCMO: step must be a number in \(0, 1\], got -1"):
        model.mutate({"proba": "raw", "rule": {"step": -1}})
    with refused(model, "'pos_label' is not a mutable attribute"):
        model.mutate({"pos_label": 1})
    x, threshold = EVENTS[0][0], model.threshold
    odds = model.score_one(x) / (1 - model.score_one(x))
    model.mutate({"metric": ocmo.metrics.Cost(9, 1), "rule": {"step": 0.25}, "classifier": {"l2": 0.2}})
    assert model.score_one(x) == pytest.approx(odds**0.5 / (1 + odds**0.5))
    model.learn_one(x, True)
    assert model.threshold == pytest.approx(threshold + 0.25)
    model.mutate({"rule": thresholds.Fixed(0.9)})
    assert model.threshold == 0.9


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"metric": "f1", "rule": thresholds.OFO()}, "metric or rule, not both"),
        ({"classifier": linear_model.LinearRegression()}, "classifier must be a river classifier"),
        ({"rule": "ocmo"}, "rule must be one of ocmo.thresholds"),
        ({"proba": "soft"}, "proba must be 'aligned' or 'raw', got 'soft'"),
        ({"pos_label": "a", "metric": ocmo.metrics.F1(pos_val="b")}, "disagree"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(ValueError, match=message):
        ocmo.ThresholdClassifier(**arguments)
