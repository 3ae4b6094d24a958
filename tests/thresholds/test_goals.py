import numpy as np
import pytest

from ocmo import metrics, thresholds
from tests.catalogue import GOALS, each
from tests.helpers import calibrated_scores, counts, refused
from tests.thresholds.test_adaptive import margins


@pytest.mark.parametrize(
    ("spelling", "value", "slack"),
    [
        ("recall@precision=0.7", 0.6, 0.05),
        ("precision@recall=0.7", 0.75, -0.1),
        ("recall@fpr=0.25", 0.6, 0.05),
        ("alert_rate=1e-1", 0.4, -0.3),
    ],
)
def test_value_and_slack(spelling, value, slack):
    goal = thresholds.Adaptive(spelling).metric
    assert (goal.value(30, 10, 20, 40), goal.slack(30, 10, 20, 40)) == pytest.approx((value, slack))


def test_limits_are_shares_and_other_rules_point_to_adaptive():
    with pytest.raises(ValueError, match=r"precision must be a number in \(0, 1\), got 90"):
        metrics.RecallAtPrecision(90)
    for build in (thresholds.OCMO, thresholds.OMMA, thresholds.OFO, thresholds.FOFO):
        with pytest.raises(ValueError, match="Adaptive takes"):
            build(metrics.RecallAtFPR(0.1))


@each("goal", GOALS)
def test_a_steady_stream_gets_about_the_best_that_the_constraint_allows(goal):
    scores, y = calibrated_scores(60_000)
    rule = thresholds.Adaptive(goal)
    rule.decide_update_many(scores, y)
    fixed = [counts(y, scores > cut) for cut in np.linspace(0, 1, 500)]
    best = max(goal.value(*cells) for cells in fixed if goal.slack(*cells) >= 0)
    assert goal.slack(*rule.confusion) > -0.002
    assert goal.value(*rule.confusion) > 0.92 * best


@each("goal", GOALS)
@pytest.mark.parametrize("trouble", ["rising", "falling", "jumping", "ties", "class ratio"])
def test_the_constraint_holds_on_the_decisions_made(goal, trouble):
    n = 40_000
    z, y = margins(np.repeat([0.2, 0.02], n // 2) if trouble == "class ratio" else np.full(n, 0.1), 2.5)
    trend = np.linspace(0, 10, n)
    scores = {"rising": z + trend, "falling": z - trend, "jumping": z + 3 * (trend // 2 % 2), "ties": z // 2}
    rule = thresholds.Adaptive(goal)
    rule.decide_update_many(scores.get(trouble, z), y)
    assert goal.slack(*rule.confusion) > -min(0.01, goal.parameters[0] / 10)
    assert rule.confusion.recall > 0.25


def test_an_unreachable_floor_is_reported_and_the_rule_recovers():
    rule = thresholds.Adaptive(metrics.RecallAtPrecision(0.8))
    assert rule.status.startswith("learning")
    useless, y = margins(np.full(30_000, 0.1), separation=0)
    assert rule.decide_update_many(useless, y).sum() < 100
    assert rule.status == "unreachable: no threshold holds precision to a floor of 0.8 now"
    useful, y = margins(np.full(20_000, 0.1), separation=3, seed=1)
    decisions = rule.decide_update_many(useful, y)
    assert decisions[y].mean() > 0.7
    assert rule.status.startswith("met: precision is 0.8")


def test_recovery_from_a_spell_of_confident_mistakes_is_quick():
    rule = thresholds.Adaptive(metrics.RecallAtPrecision(0.8))
    for seed, (n, separation, offset) in enumerate(
        [(20_000, 2.5, 0), (20_000, 0, 2), (5000, 2.5, 0), (3000, 2.5, 0)]
    ):
        scores, y = margins(np.full(n, 0.1), separation, seed)
        decisions = rule.decide_update_many(scores + offset, y)
    assert decisions[y].mean() > 0.5
    assert rule.confusion.precision > 0.79


def test_bounds_that_rule_out_a_goal_are_reported():
    rule = thresholds.Adaptive(metrics.PrecisionAtRecall(0.9), min_threshold=0.5)
    rule.decide_update_many(*calibrated_scores(3000))
    assert rule.status.startswith("unreachable: no threshold within the bounds holds recall")
    rule.mutate({"min_threshold": None})
    rule.decide_update_many(*calibrated_scores(60_000, seed=1))
    assert rule.confusion.recall > 0.89


def test_a_new_goal_starts_with_a_clean_account():
    rule = thresholds.Adaptive(metrics.AlertRate(0.5))
    rule.decide_update_many(*calibrated_scores(5000))
    rule.mutate({"metric": "alert_rate=0.1"})
    assert rule.decide_update_many(*calibrated_scores(5000, seed=1)).mean() == pytest.approx(0.1, abs=0.005)


def test_an_alert_rate_needs_no_labels():
    scores, y = calibrated_scores(10_000)
    rule, decisions = thresholds.Adaptive(metrics.AlertRate(0.02)), []
    for score in scores:
        decisions.append(rule.decide(score))
        rule.observe(score)
    assert np.mean(decisions) == pytest.approx(0.02, abs=0.002)
    assert decisions == rule.clone().decide_update_many(scores, np.zeros_like(y)).tolist()
    assert rule.confusion.total == 0
    assert "alert rate is 0.0" in rule.status
    assert np.isnan(rule.curve().precision).all()
    with refused(rule, "finite number"):
        rule.observe(float("nan"))
    with pytest.raises(ValueError, match="F1 needs labels"):
        thresholds.Adaptive().observe(0.3)
