import pickle

import pytest
from river import datasets, evaluate, linear_model, utils
from river import metrics as river_metrics

from ocmo import metrics, thresholds
from tests.catalogue import METRICS, each
from tests.helpers import refused

PAIRS = [(True, True), (True, False), (False, True), (True, True), (False, False), (False, False)]


@pytest.mark.parametrize(
    ("negative", "positive", "pos_val"),
    [("ham", "spam", "spam"), (-1, 1, None), ("0", "1", None), ("No", "Yes", None), (1, 0, 0)],
)
def test_labels_of_any_kind(negative, positive, pos_val):
    f1 = metrics.F1(pos_val=pos_val)
    for truth, prediction in PAIRS:
        f1.update(positive if truth else negative, positive if prediction else negative)
    assert tuple(f1.cm) == (2, 1, 1, 2)


def test_bad_updates_change_nothing():
    f1 = metrics.F1()
    with refused(f1, "pos_val="):
        f1.update("fraud", "fraud")
    with refused(f1, "not probabilities"):
        f1.update(True, 0.7)
    with refused(f1, "weight"):
        f1.update(True, True, -1)


@each("metric", METRICS)
def test_rolling_equals_the_last_events(metric):
    settings = {name: value for name, value in metric.settings().items() if name != "cm"}
    rolling, last = utils.Rolling(type(metric), window_size=4, **settings), metric.clone()
    for number, pair in enumerate(PAIRS):
        rolling.update(*pair, 0.1 + number)
        if number >= 2:
            last.update(*pair, 0.1 + number)
    assert rolling.get() == pytest.approx(last.get())
    assert pickle.loads(pickle.dumps(last)).get() == last.get()


def test_sums_with_river_metrics_in_either_order():
    both = metrics.F1() + river_metrics.ROCAUC() + river_metrics.F1() + metrics.MCC() + river_metrics.MCC()
    evaluate.progressive_val_score(datasets.Phishing(), linear_model.LogisticRegression(), both)
    our_f1, _, f1, our_mcc, mcc = both.get()
    assert (our_f1, our_mcc) == pytest.approx((f1, mcc))
    assert len(river_metrics.F1() + metrics.HMean()) == 2


def test_a_lower_cost_is_better():
    right, wrong = metrics.Cost(), metrics.Cost()
    right.update(True, True)
    wrong.update(True, False)
    assert right.is_better_than(wrong)


def test_forgetting():
    f1 = metrics.F1(cm=metrics.ConfusionMatrix(half_life=10))
    f1.update(True, True, 8)
    for _ in range(20):
        f1.update(False, False)
    assert f1.cm.tp == pytest.approx(2)
    assert f1.clone().cm.half_life == 10
    with refused(f1, "cannot revert"):
        f1.revert(False, False)


@pytest.mark.parametrize(
    ("spelling", "expected"),
    [
        ("F1", "F1()"),
        ("f0.5", "FBeta(beta=0.5)"),
        ("H-mean", "HMean()"),
        ("balanced_accuracy", "BalancedAccuracy()"),
        ("cost@fp=1e-2,fn=4", "Cost(fp=0.01, fn=4.0)"),
        (river_metrics.FBeta(2), "FBeta(beta=2.0)"),
        (river_metrics.F1(pos_val="spam"), "F1(pos_val='spam')"),
        (river_metrics.GeometricMean(), "GMean()"),
        (river_metrics.MCC(), "MCC()"),
    ],
)
def test_names_and_river_metrics_stand_for_ours(spelling, expected):
    assert thresholds.OMMA(spelling).metric.describe() == expected


@pytest.mark.parametrize(
    ("objective", "message"),
    [
        (river_metrics.ROCAUC(), "ROCAUC.*Supported: 'f1'"),
        (river_metrics.CohenKappa(), "CohenKappa.*Supported"),
        (river_metrics.Recall(), "RecallAtPrecision"),
        ("recall", "RecallAtPrecision"),
        ("precision", "PrecisionAtRecall"),
        ("hmeen", "Did you mean 'hmean'"),
    ],
)
def test_unsupported_objectives_say_what_to_use(objective, message):
    with pytest.raises(ValueError, match=message):
        thresholds.OMMA(objective)


def test_no_prediction_is_no_alert():
    f1 = metrics.F1()
    for truth in True, False:
        f1.update(truth, None)
    assert tuple(f1.cm) == (0, 0, 1, 1)


@pytest.mark.parametrize(("spelling", "costs"), [("cost@fn=4,fp=2", (2, 4)), ("Cost @ FN=4", (1, 4))])
def test_costs_come_in_any_order(spelling, costs):
    assert thresholds.OMMA(spelling).metric.parameters == costs
    with pytest.raises(ValueError, match="no threshold can be learned"):
        thresholds.OMMA("cost@fn=4,fn=1")
