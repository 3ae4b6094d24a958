"""A decision is proposed, may be overruled, and is then committed: a rule counts what was really served."""

import collections
import itertools

import numpy as np
import pandas as pd
import pytest

import ocmo
from ocmo import base, cpe, thresholds
from ocmo.consumers import LabelJoiner
from ocmo.evaluate import progressive
from ocmo.thresholds import Bands, Budgeted, Fixed, Segmented
from tests.helpers import calibrated_scores, state_of

pytestmark = pytest.mark.filterwarnings("ignore:LabelJoiner")

DAY = 86_400.0
BUDGETS = {
    "alone": lambda: Budgeted("alerts=5/1d"),
    "in segments": lambda: Segmented("shop", "alerts=5/1d"),
    "for reviews": lambda: Bands("alerts=5/1d", Fixed(2.0)),
    "over bands": lambda: Budgeted("alerts=5/1d", Bands(Fixed(0.1), Fixed(0.85))),
    "over segments": lambda: Budgeted("alerts=5/1d", Segmented("shop", Fixed(0.1))),
    "over a budget": lambda: Budgeted("alerts=50/1d", "alerts=5/1d"),
}
every_budget = pytest.mark.parametrize("build", BUDGETS.values(), ids=BUDGETS)


def on_scores(rule):
    return ocmo.ThresholdClassifier(cpe.Precomputed("p"), rule=rule)


def alerts_by_day(joiner, scores, start=0):
    days = collections.Counter()
    for row, score in enumerate(scores, start):
        days[row // 200] += joiner.decide(row, {"p": score, "shop": "a"}, row * DAY / 200).label
    return list(days.values())


@every_budget
def test_no_clamp_reopens_a_spent_budget(build):
    joiner = LabelJoiner(on_scores(build()), 60)
    joiner.clamp(0.2, 0.8)
    assert alerts_by_day(joiner, [0.9] * 600) == [5, 5, 5]


@every_budget
def test_a_pin_that_silences_all_alerts_spends_nothing(build):
    scores = calibrated_scores(800, positives=0.4)[0].tolist()
    joiner = LabelJoiner(on_scores(build()), 60)
    alerts_by_day(joiner, scores[:600])
    joiner.pin(1.0)
    assert alerts_by_day(joiner, scores[600:740], 600) == [0]
    assert "0 of this period's 5 " in joiner.model.rule.status
    joiner.release()
    assert alerts_by_day(joiner, scores[740:], 740)[0] >= 4


@pytest.mark.parametrize("how", ["pin", "explore"])
def test_a_budget_counts_the_alerts_that_an_operator_adds(how):
    joiner = LabelJoiner(on_scores(Budgeted("alerts=5/1d")), 60, explore=0.2 * (how == "explore"))
    if how == "pin":
        joiner.pin(0.3)
    (served,) = alerts_by_day(joiner, calibrated_scores(200)[0].tolist())
    assert served > 5
    assert f"met: {served} of" in joiner.model.rule.status


class OnePerShop(base.Rule):
    """Alerts on a shop's high scores until one alert has been served, and again once that was true."""

    def __init__(self):
        self.open = set()

    def propose(self, request):
        served = super().propose(request)
        served.alert = served.alert and request.x["shop"] not in self.open
        return served

    def commit(self, request, served):
        if served.alert:
            self.open.add(request.x["shop"])

    def learn(self, score, positive, w, served, x):
        if positive and served.alert:
            self.open.discard(x["shop"])


@pytest.mark.parametrize("wrap", [lambda rule: rule, lambda rule: Bands(rule, Fixed(2.0))])
def test_a_users_rule_reads_the_event_on_every_path(wrap):
    p, y = calibrated_scores(300, positives=0.4)
    table = pd.DataFrame({"p": p, "shop": np.arange(300) % 40})
    expected, open_shops = [], set()
    for score, shop, positive in zip(p, table.shop, y, strict=True):
        expected.append(bool(score > 0.5 and shop not in open_shops))
        if expected[-1] and not positive:
            open_shops.add(shop)
    one, many, validated = (on_scores(wrap(OnePerShop())) for _ in range(3))
    answers = []
    for x, positive in zip(table.to_dict("records"), y, strict=True):
        answers.append(one.predict_one(x))
        one.learn_one(x, positive)
    assert answers == expected == many.predict_learn_many(table, y).tolist()
    assert progressive(validated, (table, y)).confusion == one.confusion == many.confusion


@pytest.mark.parametrize("kind", [Segmented, Bands, Budgeted, thresholds.Priced, thresholds.Adaptive])
def test_an_overridden_decide_has_the_last_word_in_any_rule(kind):
    class Contrary(kind):
        def decide(self, score):
            return not super().decide(score)

    arguments = {
        Segmented: ["shop"],
        Bands: ["f1", Fixed(0.9)],
        Budgeted: ["alerts=5/1d"],
        thresholds.Priced: ["cost@fp=1,fn=amount"],
    }.get(kind, [])
    plain, contrary = on_scores(kind(*arguments)), on_scores(Contrary(*arguments))
    table = pd.DataFrame({"p": [0.1, 0.7, 0.95], "shop": "a", "amount": 1.0})
    assert contrary.predict_many(table).tolist() == (~plain.predict_many(table)).tolist()
    x = table.to_dict("records")[1]
    assert contrary.serve_one(x, 0).alert is not plain.serve_one(x, 0).alert


def test_a_rule_with_its_own_serve_and_settle_is_still_called():
    class Curfew(thresholds.Adaptive):
        settled = 0

        def serve(self, score, w=1.0, at=None):
            served = super().serve(score, w, at)
            served.alert = served.alert and at < 10
            return served

        def settle(self, score, positive, w, served):
            self.settled += 1
            super().settle(score, positive, w, served)

    model = on_scores(Curfew())
    decisions = [model.serve_one({"p": 0.9}, at) for at in (9, 11)]
    for served in decisions:
        model.learn_one({"p": 0.9}, True, served=served)
    assert [served.label for served in decisions] == [True, False]
    assert (model.rule.settled, tuple(model.confusion)) == (2, (1, 0, 1, 0))


def test_proposing_changes_nothing_in_any_order_of_nesting():
    layers = [
        lambda rule: Segmented("shop", rule),
        lambda rule: Bands(rule, "recall@precision=0.9"),
        lambda rule: Budgeted("alerts=5/1d", rule),
    ]
    for order in itertools.permutations(layers):
        rule = thresholds.Priced("cost@fp=1,fn=amount")
        for layer in order:
            rule = layer(rule)
        request = base.Request(0.8, {"shop": "a", "amount": 9.0}, 5.0)
        before = state_of(rule)
        served = rule.propose(request)
        assert served.band in ("allow", "review", "block")
        assert state_of(rule) == before
        rule.commit(request, served)
        assert state_of(rule) != before


def test_one_rule_in_two_places_is_refused():
    shared = thresholds.Adaptive()
    with pytest.raises(ValueError, match="two places"):
        Bands(Segmented("shop", shared), shared)
    with pytest.raises(ValueError, match="not both"):
        Budgeted("f1+alerts=5/1d", "f2")


class Fragile(base.Rule):
    def learn(self, score, positive, w, served):
        self.threshold = np.nan if self.confusion.total > 50 else 0.4


def test_a_failure_on_arrays_undoes_the_parts_too():
    p, y = calibrated_scores(100)
    model = on_scores(Bands("f1", Fragile()))
    with pytest.raises(ValueError, match="moved its threshold"):
        model.learn_many(pd.DataFrame({"p": p}), y)
    assert [(rule.threshold, rule.confusion.total) for rule in (model.rule, *model.rule.parts)] == [
        (0.5, 0)
    ] * 3
