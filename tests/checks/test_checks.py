"""Each check fails for a class that is broken in its way, and a sound class of a user's passes them all."""

import copy
import math

import lightgbm
import pytest
from river import linear_model
from sklearn.linear_model import LogisticRegression

import ocmo
from ocmo import base, cpe, thresholds
from ocmo.checks import check, checks_for
from tests.checks.running import NEW_PROCESS, faults_in_this_process
from tests.helpers import linear_events, linear_rows, state_of, train


class Centroids(base.Scorer):
    """It takes only numbers, and its scores are no probabilities."""

    def __init__(self):
        self.means = {False: {}, True: {}}
        self.counts = {False: 0, True: 0}

    def score_one(self, x):
        far = [math.dist(x.values(), [mean.get(key, 0) for key in x]) for mean in self.means.values()]
        return far[False] - far[True]

    def learn_one(self, x, y):
        self.counts[y] += 1
        mean = self.means[y]
        for key, value in x.items():
            mean[key] = mean.get(key, 0) + (value - mean.get(key, 0)) / self.counts[y]


class FalseAlarmCap(base.Rule):
    def learn(self, score, positive, w, served):
        if not positive:
            self.threshold += 0.02 * w * (served.alert - 0.05)


class Profit(base.Metric):
    def value(self, tp, fp, fn, tn):
        return (tp - 2 * fp) / (tp + fp + fn + tn)


class Squared(base.ScorerWrapper):
    def convert(self, scores):
        return scores**2


class OtherOnRows(Centroids):
    def score_rows(self, batch):
        return super().score_rows(batch) + 1


class CountsAnew(ocmo.ThresholdClassifier):
    def learn_one(self, x, y, w=1.0, *, served=None, **kwargs):
        super().learn_one(x, y, w)


class ForgetsOnLoading(Centroids):
    transient = ("counts",)


class CountsBeforeRefusing(ocmo.ThresholdClassifier):
    def learn_many(self, X, y, w=None, **kwargs):
        self.rule.update(0.9, True)
        super().learn_many(X, y, w, **kwargs)


class TakesAnyWeight(ocmo.ThresholdClassifier):
    def learn_one(self, x, y, w=1.0, **kwargs):
        super().learn_one(x, y, abs(w), **kwargs)


class TiresOfLooking(Centroids):
    looks = 0

    def score_one(self, x):
        self.looks += 1
        return super().score_one(x) + self.looks * 1e-6


class LearnsWhenSteady(ocmo.ThresholdClassifier):
    def steady(self):
        return copy.deepcopy(self)


class FollowsTheLastLabel(base.Rule):
    def learn(self, score, positive, w, served):
        self.threshold = 0.05 if positive else 0.9


class KeepsItsOldScale(ocmo.ThresholdClassifier):
    def swap(self, classifier, scores=(), y=(), *, old_scores=None):
        super().swap(classifier, scores, old_scores=scores)


class HidesReasons(cpe.Calibrated):
    contributions = base.Scorer.contributions


class MisstatesReasons(cpe.Logistic):
    def contributions(self, x, memo):
        baseline, parts = super().contributions(x, memo)
        return baseline + 1, parts


class CountsItsOwnWishes(thresholds.Budgeted):
    def commit(self, request, served):
        super().commit(request, self.propose(request))


class HasNoCap(base.Rule):
    metric = ocmo.metrics.AlertBudget(5)

    def learn(self, score, positive, w, served):
        pass


class NeverWarm(ocmo.ThresholdClassifier):
    def warm_up(self, *, arrays=True):
        pass


class WarmForEventsAlone(ocmo.ThresholdClassifier):
    def warm_up(self, *, arrays=True):
        super().warm_up(arrays=False)


class NeverForgets(thresholds.Segmented):
    def forget(self, feature, value):
        pass


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


BROKEN = [
    (OtherOnRows(), "arrays_equal_events", "score_many and score_one differ"),
    (CountsAnew(), "late_labels_work", "but what it served"),
    (ForgetsOnLoading(), "saving_resumes_exactly", "after loading"),
    (CountsBeforeRefusing(), "refusals_change_nothing", "after refusing rows with a negative weight"),
    (TakesAnyWeight(), "refusals_change_nothing", "it takes a negative weight"),
    (TiresOfLooking(), "looking_changes_nothing", "after score_one"),
    (LearnsWhenSteady(), "steady_is_steady", "after more labels"),
    (FollowsTheLastLabel(), "steady_is_steady", "depending on the last 20"),
    (KeepsItsOldScale(), "swap_keeps_the_alert_rate", "after swap"),
    (HidesReasons(cpe.Logistic()), "reasons_add_up", "though the Logistic in it does"),
    (MisstatesReasons(), "reasons_add_up", "add up to a score of"),
    (NeverForgets("shop"), "forgetting_erases_the_name", "still saves a forgotten value of 'shop'"),
    (HasNoCap(), "budgets_count_what_was_served", "left alone, it serves alert number 6"),
    (CountsItsOwnWishes("alerts=10/1d"), "budgets_count_what_was_served", "of a period that has 10"),
    (NeverWarm(), NEW_PROCESS, r"after warm_up\(arrays=False\), events load \w"),
    slow(WarmForEventsAlone(), NEW_PROCESS, r"calls on many events load \w"),
]


@pytest.mark.parametrize(
    ("thing", "name", "cause"),
    BROKEN,
    ids=lambda value: "" if isinstance(value, str) else type(value).__name__,
)
def test_a_broken_class_fails_its_check(thing, name, cause):
    with pytest.raises(AssertionError, match=f"^{name} fails for .*{type(thing).__name__}.*{cause}"):
        dict(checks_for(thing))[name]()


def test_each_check_has_a_broken_class():
    names = {name for name, _ in checks_for(thresholds.Budgeted("alerts=10/1d"))}
    assert names == {getattr(case, "values", case)[1] for case in BROKEN}


def test_check_reports_an_exception_as_the_cause():
    with pytest.raises(
        AssertionError, match=r"arrays_equal_events fails .* NotImplementedError: .*score_one"
    ):
        check(base.Scorer())


def test_what_is_no_model_is_refused():
    with pytest.raises(TypeError, match="a model, a rule, a metric or a classifier"):
        check("f1")


class AlertsAbroad(FalseAlarmCap):
    """It reads a feature that must be text."""

    reads = ("country",)

    def propose(self, request):
        is_abroad = request.x["country"].startswith("w")
        served = super().propose(request)
        served.alert = served.alert and is_abroad
        return served


def named_booster():
    X, y = linear_rows(2000)
    rows = lightgbm.Dataset(X, y, feature_name=[f"column{place}" for place in range(X.shape[1])])
    return cpe.Fitted(lightgbm.train({"objective": "binary", "verbose": -1, "num_leaves": 4}, rows, 40))


SOUND = {
    "a model": Centroids,
    "a wrapper": lambda: Squared(cpe.Logistic()),
    "a rule": FalseAlarmCap,
    "a rule that reads text": AlertsAbroad,
    "a metric": Profit,
    "a river model of numbers": linear_model.LogisticRegression,
    "labels of its own": lambda: ocmo.ThresholdClassifier(pos_label="fraud"),
    "a score in an array": lambda: cpe.Precomputed(7),
    "a fitted model": lambda: cpe.Fitted(LogisticRegression().fit(*linear_rows(200))),
    "a booster that knows its columns": named_booster,
    "a budget of a short period": lambda: ocmo.metrics.AlertBudget(3, per="1m"),
}


@pytest.mark.parametrize("build", SOUND.values(), ids=SOUND)
def test_a_sound_thing_passes(build):
    assert faults_in_this_process(build()) == []


@pytest.mark.parametrize("frozen", [False, True])
def test_the_checks_leave_a_trained_classifier_as_it_was(frozen):
    model = ocmo.ThresholdClassifier()
    train(model, linear_events(100))
    model.mutate({"frozen": frozen})
    before = state_of(model)
    assert faults_in_this_process(model) == []
    assert state_of(model) == before


@pytest.mark.slow
def test_check_runs_them_all():
    check(Centroids())
    with pytest.raises(AssertionError, match=NEW_PROCESS):
        check(NeverWarm())
