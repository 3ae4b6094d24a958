"""A user's metric, rule or model works wherever a built-in one does, and an override is never skipped."""

import copy
import dataclasses
import json
import pickle

import numpy as np
import pytest
from river import ensemble, preprocessing
from river import metrics as river_metrics
from scipy.special import expit

import ocmo
from ocmo import base, cpe, metrics, thresholds
from ocmo.consumers import LabelJoiner, PerKey
from ocmo.evaluate import progressive
from tests.helpers import calibrated_scores, counts, linear_events, linear_rows, refused, state_of, train

X, Y = linear_rows(300)
EVENTS = [(dict(enumerate(row)), y) for row, y in zip(X.tolist(), Y.tolist(), strict=True)]


class Margin(base.Metric):
    def __init__(self, price=4):
        self.price = price

    def value(self, tp, fp, fn, tn):
        return (tp - self.price * fp) / (tp + fp + fn + tn)


class Stricter(metrics.F1):
    def value(self, tp, fp, fn, tn):
        return super().value(tp, 9 * fp, fn, tn)


class Nudged(base.Rule):
    def learn(self, score, positive, w, served):
        self.threshold += 0.01 * w * (served.alert - positive)


class Updating(base.Rule):
    def update(self, score, y):
        self.threshold += 0.01 * (0.2 - y)


class Cautious(thresholds.Adaptive):
    def decide(self, score):
        return super().decide(score) and score > 0.8


class Logging(thresholds.OFO):
    def __init__(self, name="log", **options):
        super().__init__(**options)
        self.name, self.seen = name, []

    def update(self, score, y, w=1.0):
        self.seen.append(score)
        super().update(score, y, w)


class Perceptron(base.Scorer):
    def __init__(self, rate=0.1):
        self.rate, self.weights = rate, {}

    def score_one(self, x):
        return expit(sum(self.weights.get(key, 0) * value for key, value in x.items()))

    def learn_one(self, x, y):
        error = y - self.score_one(x)
        for key, value in x.items():
            self.weights[key] = self.weights.get(key, 0) + self.rate * error * value


class Halved(cpe.Logistic):
    def score_one(self, x):
        return super().score_one(x) / 2


class Counting(cpe.Logistic):
    calls = 0

    def learn_one(self, x, y, w=1.0):
        self.calls += 1
        super().learn_one(x, y, w)


class Squared(cpe.Logistic):
    def predict_proba_one(self, x):
        share = super().predict_proba_one(x)[True] ** 2
        return {False: 1 - share, True: share}


class Vetoed(ocmo.ThresholdClassifier):
    def predict_one(self, x):
        return super().predict_one(x) and x[1] > 0


class Audited(ocmo.ThresholdClassifier):
    calls = 0

    def learn_one(self, x, y, **options):
        self.calls += 1
        super().learn_one(x, y, **options)


BUILDERS = {
    "metric": lambda: ocmo.ThresholdClassifier(metric=Margin(2)),
    "overridden metric": lambda: ocmo.ThresholdClassifier(rule=thresholds.OMMA(Stricter())),
    **{
        kind.__name__: lambda kind=kind: ocmo.ThresholdClassifier(rule=kind())
        for kind in (Nudged, Updating, Cautious)
    },
    "Logging": lambda: ocmo.ThresholdClassifier(rule=Logging("mine", prior=2)),
    **{
        k.__name__: lambda k=k: ocmo.ThresholdClassifier(k()) for k in (Perceptron, Halved, Counting, Squared)
    },
    "calibrated": lambda: ocmo.ThresholdClassifier(cpe.Calibrated(Perceptron())),
    "pipeline": lambda: ocmo.ThresholdClassifier(preprocessing.StandardScaler() | cpe.Logistic()),
    "Vetoed": Vetoed,
    "Audited": Audited,
    "built-in": ocmo.ThresholdClassifier,
    "built-in, calibrated": lambda: ocmo.ThresholdClassifier(
        cpe.Calibrated(cpe.Pegasos(0.01)), "alert_rate=0.2"
    ),
}
every_model = pytest.mark.parametrize("build", BUILDERS.values(), ids=BUILDERS)


@every_model
def test_arrays_equal_a_loop(build):
    one, many = build(), build()
    expected = train(one, EVENTS)
    assert many.predict_learn_many(X, Y).tolist() == expected
    assert tuple(many.confusion) == counts(Y, expected)
    assert many.score_many(X) == pytest.approx([one.score_one(x) for x, _ in EVENTS])
    assert many.predict_many(X).tolist() == [one.predict_one(x) for x, _ in EVENTS]


@every_model
def test_late_labels_take_one_path_by_hand_in_progressive_and_in_a_joiner(build):
    by_hand, served = build(), []
    for row, (x, _) in enumerate(EVENTS):
        if row >= 20:
            by_hand.learn_one(*EVENTS[row - 20], served=served[row - 20])
        served.append(by_hand.serve_one(x))
    for (x, y), kept in zip(EVENTS[-20:], served[-20:], strict=True):
        by_hand.learn_one(x, y, served=kept)
    labels = [kept.label for kept in served]
    assert tuple(by_hand.confusion) == counts(Y, labels)

    joiner = LabelJoiner(build(), 19, missing=False, wait=True)
    for row, (x, y) in enumerate(EVENTS):
        assert joiner.decide(row, x, row).label == labels[row]
        joiner.label(row, y, row)
        joiner = pickle.loads(pickle.dumps(joiner)) if row == 150 else joiner
    joiner.flush()
    models = [joiner.model]
    for data in EVENTS, (X, Y), [(X[at : at + 7], Y[at : at + 7]) for at in range(0, 300, 7)]:
        models.append(build())
        assert progressive(models[-1], data, delay=20).confusion == by_hand.confusion
    for model in models:
        assert (model.confusion, model.threshold) == (by_hand.confusion, pytest.approx(by_hand.threshold))


@every_model
@pytest.mark.parametrize(
    "through",
    [copy.deepcopy, lambda model: ocmo.from_bytes(ocmo.to_bytes(model), allow_pickle=True)],
    ids=["copy", "save"],
)
def test_a_copy_carries_on_and_a_clone_starts_again(build, through):
    model = build()
    first = train(model, EVENTS[:150])
    assert train(through(model), EVENTS[150:]) == train(model, EVENTS[150:])
    assert train(model.clone(), EVENTS[:150]) == first
    assert json.loads(json.dumps(model.stats()))["events"] == 300


def test_overrides_are_called_and_their_attributes_survive():
    model = Audited(Counting(), rule=Logging("mine", prior=2))
    model.note = "kept"
    model.learn_many(X, Y)
    models = PerKey(model, max_live=1)
    for key in "aba":
        progressive(models[key], (X, Y), delay=5)
    back = models["a"]
    assert (back.calls, back.classifier.calls, len(back.rule.seen)) == (900, 900, 900)
    assert (back.note, back.rule.name, back.rule.prior) == ("kept", "mine", 2)


@pytest.mark.parametrize(("kind", "change"), [(Halved, lambda p: p / 2), (Squared, np.square)])
def test_an_overridden_score_is_the_one_that_is_cut(kind, change):
    plain, changed = ocmo.ThresholdClassifier(), ocmo.ThresholdClassifier(kind())
    for model in plain, changed:
        model.learn_many(X, Y)
    assert changed.score_many(X) == pytest.approx(change(plain.score_many(X)))


@pytest.mark.parametrize("rule", [thresholds.Adaptive, thresholds.OMMA, thresholds.OCMO])
def test_a_metric_of_ones_own_sets_the_threshold(rule):
    scores, y = calibrated_scores(20_000, positives=0.5)
    learned = rule(Margin(4))
    learned.decide_update_many(scores, y)
    assert learned.threshold == pytest.approx(0.8, abs=0.04)
    assert ocmo.batch.best_threshold(scores, y, Margin(4)).threshold == pytest.approx(0.8, abs=0.04)


def test_an_overridden_formula_is_used_or_refused():
    scores, y = calibrated_scores(5000)
    same = metrics.FBeta(1 / 3)  # Nine times the price of a false alarm ranks cuts much as this does.
    stricter, plain, near = (
        ocmo.batch.best_threshold(scores, y, m).threshold for m in (Stricter(), "f1", same)
    )
    assert abs(stricter - near) < 0.1 < stricter - plain
    with pytest.raises(ValueError, match="not Stricter"):
        thresholds.OFO(Stricter())

    class Lenient(metrics.RecallAtPrecision):
        def slack(self, *cells):
            return 1.0

    assert ocmo.batch.best_threshold(scores, y, Lenient(0.9)).value == 1
    with pytest.raises(ValueError, match="built-in goals"):
        thresholds.Adaptive(Lenient(0.9))


def test_a_call_on_arrays_that_fails_is_undone():
    class Fragile(Nudged):
        def learn(self, score, positive, w, served):
            self.threshold = np.nan if self.confusion.total > 100 else 0.4

    def fragile(*cells):
        return None if 200 < sum(cells) < 250 else cells[0] - cells[1]

    model = ocmo.ThresholdClassifier(Perceptron(), rule=Fragile())
    with pytest.raises(ValueError, match="Fragile moved its threshold to nan"):
        model.learn_many(X, Y)
    assert (model.classifier.weights, model.threshold, model.confusion.total) == ({}, 0.5, 0)
    model = ocmo.ThresholdClassifier(rule=thresholds.OMMA(metrics.Custom(fragile)))
    with refused(model, "must return a number", TypeError):
        progressive(model, (X, Y))


class Second(cpe.Logistic):
    state_version = 2

    @staticmethod
    def upgrade_state(state, version):
        state["attributes"]["new"] = state["attributes"].pop("old")


def test_each_class_upgrades_its_own_state():
    model = Second()
    model.old = 7
    train(model, linear_events(30))
    state = model.__getstate__()
    assert state["versions"] == {"CompiledLearner": 2, "SelfTuning": 2, "Second": 2}
    del state["learned"]["seen"]
    (older := object.__new__(Second)).__setstate__(state | {"versions": {"SelfTuning": 2}})
    assert (older.new, older.export_state()["seen"], older.weights) == (7, 30, model.weights)
    with pytest.raises(ValueError, match="newer code"):
        older.__setstate__(state | {"versions": {"Second": 3}})


def test_a_served_decision_can_be_saved_and_is_checked():
    model = ocmo.ThresholdClassifier(pos_label="fraud", neg_label="fine")
    served = model.serve_one({"a": 1}, at="1970-01-01T00:01:00")
    assert (served.label, served.at) == ("fine", 60)
    as_json = base.Served(**json.loads(json.dumps(dataclasses.asdict(served))))
    assert pickle.loads(pickle.dumps(served)) == ocmo.from_bytes(ocmo.to_bytes(served)) == as_json == served
    for options in {"served": 0.5}, {"served": served, "score": 0.5}:
        with refused(model, "result of serve_one", TypeError):
            model.learn_one({"a": 1}, "fraud", **options)
    with refused(model, "feature 'a' is inf"):
        model.learn_one({"a": np.inf}, "fraud", served=served)
    with refused(model, "a time must be"):
        model.serve_one({"a": 1}, at="noon")


def test_a_frozen_model_stays_trained_in_a_clone_of_whatever_holds_it():
    inner = cpe.Logistic()
    inner.learn_many(X, Y)
    frozen = ocmo.ThresholdClassifier(inner, frozen=True)
    clones = [
        LabelJoiner(frozen, 1).clone().model,
        PerKey(frozen).clone().template,
        (preprocessing.StandardScaler() | frozen).clone()[1],
        ensemble.BaggingClassifier(frozen, 2).clone()[0],
    ]
    assert [state_of(clone.classifier) for clone in clones] == [state_of(inner)] * 4
    assert frozen.clone({"frozen": False}).classifier.weights == {}


def test_a_pipeline_that_ends_in_a_classifier_of_ours_can_be_evaluated():
    def pipeline():
        return preprocessing.StandardScaler() | ocmo.ThresholdClassifier()

    assert tuple(progressive(pipeline(), EVENTS).confusion) == counts(Y, train(pipeline(), EVENTS))


def test_with_neg_label_no_answer_is_a_third_class():
    model, macro = ocmo.ThresholdClassifier(pos_label="fraud", neg_label="fine"), river_metrics.MacroF1()
    for x, y in EVENTS:
        macro.update(label := "fraud" if y else "fine", model.predict_one(x))
        model.learn_one(x, label)
    assert set(macro.cm.classes) == {"fraud", "fine"}
    with pytest.raises(ValueError, match="neg_label is 1, the positive label"):
        ocmo.ThresholdClassifier(neg_label=1)
