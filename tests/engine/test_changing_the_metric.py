"""A live model takes any other objective, and keeps what it has learned."""

import copy
import functools
import itertools

import numpy as np
import pytest

import ocmo
from ocmo import metrics, thresholds
from ocmo.consumers import LabelJoiner
from ocmo.metrics.names import as_objective, name_of

GOAL = "recall@precision=0.8"
RATE = "alert_rate=0.3"
PRICES = "cost@fp=10,fn=amount"
BUDGET = "alerts=10/100"
OBJECTIVES = ["f1", GOAL, RATE, "cost@fp=1,fn=9", PRICES, BUDGET, f"{PRICES}+{BUDGET}"]
NESTS = {
    "plain": lambda metric: {"metric": metric},
    "Segmented": lambda metric: {"rule": thresholds.Segmented("shop", metric)},
    "Bands": lambda metric: {"rule": thresholds.Bands(metric, thresholds.Fixed(0.95))},
}
WINDOW = 40

_rng = np.random.default_rng(0)
Y = (_rng.random(3000) < 0.15).tolist()
SCORES = (1 / (1 + np.exp(4 - _rng.normal(2.5 * np.array(Y))))).tolist()  # Far too low for probabilities.
AMOUNTS = _rng.lognormal(4, 0.5, len(Y)).tolist()


def event(n):
    return {"p": SCORES[n], "shop": "ab"[n % 2], "amount": AMOUNTS[n]}


def classifier(metric, nest="plain"):
    return ocmo.ThresholdClassifier(ocmo.cpe.Precomputed("p"), **NESTS[nest](metric))


def play(model, start, stop):
    alerts = []
    for n in range(start, stop):
        served = model.serve_one(event(n), n)
        model.learn_one(event(n), Y[n], served=served)
        alerts.append(served.alert)
    return np.array(alerts)


def join(joiner, start, stop, event=event):
    alerts = []
    for n in range(start, stop):
        alerts.append(joiner.decide(n, event(n), n).label)
        if n >= 5 and Y[n - 5]:
            joiner.label(n - 5, True, n)
    return alerts


@functools.cache
def _trained(metric, nest):
    model = classifier(metric, nest)
    play(model, 0, 2000 if nest == "plain" else 200)
    return model


def trained(metric, nest="plain"):
    return copy.deepcopy(_trained(metric, nest))


@pytest.mark.parametrize("old", OBJECTIVES)
@pytest.mark.parametrize(
    ("nest", "wait"), [("plain", "auto"), ("plain", True), ("Segmented", True), ("Bands", "auto")]
)
def test_pending_decisions_are_learned_after_any_change(nest, wait, old):
    def earlier_event(n):
        """Its amount is absent or no number, unless the old objective needs one."""
        x = event(n)
        return x if "amount" in old else {"p": x["p"], "shop": x["shop"]} | ({"amount": "?"} if n % 2 else {})

    original = LabelJoiner(classifier(old, nest), WINDOW, missing=False, wait=wait)
    alerts = join(original, 0, 50, earlier_event)
    for new in OBJECTIVES:
        joiner = copy.deepcopy(original)
        joiner.mutate({"model": {"metric": new}})
        assert tuple(joiner.model.confusion) == tuple(original.model.confusion)
        loaded = ocmo.from_bytes(ocmo.to_bytes(joiner))
        later = join(joiner, 50, 60)
        assert join(loaded, 50, 60) == later
        assert ocmo.to_bytes(loaded) == ocmo.to_bytes(joiner)
        joiner.advance(1000)
        confusion = joiner.model.confusion
        assert (joiner.stats()["failed"], confusion.total) == (0, 60)
        assert confusion.tp + confusion.fp == sum(alerts + later)
        assert joiner.model.clone().stats()["metric"] == name_of(as_objective(new))


@pytest.mark.parametrize("new", ["f1", GOAL, "cost@fp=1,fn=9", PRICES])
def test_the_new_objective_is_served_at_once(new):
    """No label comes after the change, so all rests on what was taken over."""

    def decisions(model):
        return np.array([model.predict_one(event(n)) for n in range(2000, 2500)])

    expected = decisions(trained(new))
    assert (decisions(classifier(new)) != expected).mean() > 0.1
    for old in OBJECTIVES:
        model = trained(old)
        model.metric = new
        assert (decisions(model) != expected).mean() < 0.05, old


@pytest.mark.parametrize("old", ["f1", PRICES, BUDGET])
@pytest.mark.parametrize("new", ["f2", "cost@fp=20,fn=amount"])
def test_young_reports_are_taken_over_before_any_outcome_is_final(old, new):
    def alerts(first):
        joiner = LabelJoiner(classifier(first), 5000, missing=False)
        join(joiner, 0, 1000)
        joiner.model.metric = new
        return np.array([joiner.model.predict_one(event(n)) for n in range(1000, 1500)])

    expected = alerts(new)
    assert expected.mean() > 0.1
    assert (alerts(old) != expected).mean() < 0.05


@pytest.mark.parametrize("old", ["f1", PRICES, BUDGET])
def test_an_alert_rate_is_held_at_once_from_final_labels_or_from_young_events(old):
    joiner = LabelJoiner(classifier(old), 5000, missing=False)
    join(joiner, 0, 1000)
    for model in trained(old), joiner.model:
        model.metric = RATE
        assert np.mean(np.array(SCORES) > model.threshold) == pytest.approx(0.3, abs=0.05)


def test_a_new_goal_owes_nothing_for_the_decisions_that_were_pending():
    joiner = LabelJoiner(classifier("cost@fp=1,fn=50"), 500, missing=False, wait=True)
    assert np.mean(join(joiner, 0, 1500)[-500:]) > 0.25
    joiner.model.metric = "alert_rate=0.05"
    assert np.mean(join(joiner, 1500, 3000)) == pytest.approx(0.05, abs=0.01)


def test_scores_that_are_no_probabilities_are_labelled_by_rank_after_an_alert_rate():
    model = classifier(RATE)
    margins = 100 + np.log(SCORES)
    for margin, y in zip(margins.tolist(), Y, strict=True):
        model.learn_one({"p": margin}, y, served=model.serve_one({"p": margin}))
    model.metric = "f1"
    alerts = margins > model.threshold
    assert 2 * (alerts & Y).sum() / (alerts.sum() + sum(Y)) > 0.7


@pytest.mark.parametrize("new", [f"f2+{BUDGET}", "alerts=12/100", f"{PRICES}+{BUDGET}"])
def test_a_budget_remembers_what_it_has_spent(new):
    model = trained(BUDGET)
    spent = play(model, 2000, 2080).sum()
    model.metric = new
    assert spent > 5
    assert f"{spent} of this period's" in model.rule.status
    assert spent + play(model, 2080, 2100).sum() <= model.metric.n


def test_a_budget_keeps_its_forecast_unless_events_are_ranked_otherwise():
    model = trained(BUDGET)
    model.metric = f"alert_rate=0.9+{BUDGET}"
    assert play(model, 2000, 2100).tolist() == play(trained(BUDGET), 2000, 2100).tolist()
    model.metric = f"{PRICES}+{BUDGET}"
    assert not model.rule._periods


def test_a_budget_around_a_rule_leaves_that_rule_when_it_goes():
    inner = thresholds.Segmented("shop")
    model = ocmo.ThresholdClassifier(ocmo.cpe.Precomputed("p"), rule=thresholds.Budgeted(BUDGET, inner))
    model.metric = GOAL
    assert (model.rule, name_of(inner.metric)) == (inner, GOAL)


@pytest.mark.parametrize("nest", NESTS)
def test_the_mean_cost_is_over_the_events_since_the_change(nest):
    model = trained("f1", nest)
    model.metric = PRICES
    alerts = play(model, 2000, 2100)
    y = np.array(Y[2000:2100])
    costs = 10 * (alerts & ~y) + np.array(AMOUNTS[2000:2100]) * (~alerts & y)
    assert model.stats()["value"] == pytest.approx(costs.mean())


def test_a_misspelt_price_is_pointed_out():
    model = trained("f1")
    model.metric = "cost@fp=10,fn=amont"
    with pytest.warns(UserWarning, match="no event so far has had a price in the feature 'amont'"):
        play(model, 0, 100)


@pytest.mark.parametrize(("nest", "metric"), list(itertools.product(NESTS, OBJECTIVES)))
def test_the_same_objective_or_a_refused_change_leaves_every_bit(nest, metric):
    joiner = LabelJoiner(classifier(metric, nest), WINDOW, missing=False)
    join(joiner, 0, 45)
    before = ocmo.to_bytes(joiner)
    rule = joiner.model.rule
    joiner.model.metric = metric
    joiner.model.mutate({"metric": as_objective(metric)})
    other = "f2" if "alerts" in metric else BUDGET
    for changes in [
        {"model": {"metric": "f0.5 please"}},
        {"model": {"metric": "cost@a>b=1,b>a=2"}},
        {"model": {"metric": metrics.F1(pos_val=False)}},
        {"model": {"metric": other, "proba": "neither"}},
        {"model": {"metric": other}, "explore": -1},
        {"model": {"proba": "raw", "metric": metrics.AlertBudget(5, 100, metrics.Custom(jumpy))}},
    ]:
        with pytest.raises(ValueError, match=r"threshold can be|matrix|pos_val|must be|jumps"):
            joiner.mutate(changes)
    assert joiner.model.rule is rule
    assert ocmo.to_bytes(joiner) == before


def jumpy(tp, fp, fn, tn):
    return tp / (tp + fn) if tp > fp else 0.0


class OwnAdaptive(thresholds.Adaptive):
    pass


@pytest.mark.parametrize(
    ("rule", "metric", "reason"),
    [
        (thresholds.OCMO(), GOAL, "Adaptive takes"),
        (thresholds.FOFO(), BUDGET, "sees only scores"),
        (OwnAdaptive(), PRICES, "sees only scores"),
        (thresholds.Segmented("shop", thresholds.OCMO()), BUDGET, "sees only scores"),
        (thresholds.Adaptive(min_threshold=0.1), BUDGET, "cannot keep min_threshold"),
        (thresholds.Budgeted(BUDGET, "f2"), f"f1+{BUDGET}", "not both"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_rule_that_cannot_take_an_objective_says_why(rule, metric, reason):
    model = ocmo.ThresholdClassifier(ocmo.cpe.Precomputed("p"), rule=rule.clone())
    play(model, 0, 50)
    before = ocmo.to_bytes(model)
    with pytest.raises(ValueError, match=reason):
        model.metric = metric
    assert ocmo.to_bytes(model) == before


def test_a_rule_that_can_take_it_stays_with_its_bounds():
    rule = thresholds.Adaptive(min_threshold=0.4)
    model = ocmo.ThresholdClassifier(ocmo.cpe.Precomputed("p"), rule=rule)
    play(model, 0, 300)
    model.metric = "f2"
    assert (model.rule, model.threshold) == (rule, 0.4)


def test_the_positive_label_outlives_the_metric_that_named_it():
    model = ocmo.ThresholdClassifier(ocmo.cpe.Precomputed("p"), metrics.F1(pos_val="fraud"))
    model.metric = PRICES
    for one in model.clone(), ocmo.from_bytes(ocmo.to_bytes(model)):
        one.learn_one(event(0), "fine")
        assert one.predict_one({"p": 0.99, "amount": 500}) == "fraud"


def test_the_scorer_gets_its_memos_and_a_swap_still_voids_them():
    def scorer_after(change):
        model = ocmo.ThresholdClassifier()
        pending = [model.serve_one(event(n), n) for n in range(100)]
        change(model)
        for n, served in enumerate(pending):
            model.learn_one(event(n), Y[n], served=served)
        return ocmo.to_bytes(model.classifier)

    def swap_and_change(model):
        model.swap(ocmo.cpe.Logistic())
        model.metric = BUDGET

    unchanged = scorer_after(lambda model: None)
    assert scorer_after(lambda model: model.mutate({"metric": BUDGET})) == unchanged
    assert scorer_after(swap_and_change) != unchanged


@pytest.mark.parametrize("kind", [ocmo.MultiClassClassifier, ocmo.MultiLabelClassifier])
def test_many_classes_change_their_metric_and_refuse_what_needs_a_threshold(kind):
    model = kind()
    for n in range(50):
        label = "abc"[n % 3]
        model.learn_one(event(n), label if kind is ocmo.MultiClassClassifier else {label: True})
    before = ocmo.to_bytes(model)
    model.metric = "macro_f1"
    for metric in GOAL, RATE, PRICES, BUDGET:
        with pytest.raises(ValueError, match="no goal, budget or price in a feature"):
            model.mutate({"metric": metric})
    assert ocmo.to_bytes(model) == before
    model.mutate({"metric": "micro_f2"})
    assert (model.stats()["metric"], model.stats()["events"]) == ("micro_f2", 50)
