import functools

import numpy as np
import pytest

from ocmo import metrics, thresholds
from tests.catalogue import F_MEASURES, METRICS
from tests.helpers import best_value, calibrated_scores, counts

N = 100_000
ANY_METRIC = [thresholds.Adaptive, thresholds.OCMO, thresholds.OMMA]
F_ONLY = [thresholds.OFO, thresholds.FOFO, functools.partial(thresholds.FOFO, n=N)]
CASES = [build(metric) for build in ANY_METRIC for metric in METRICS]
CASES += [build(metric) for build in F_ONLY for metric in F_MEASURES]
SCORES, Y = calibrated_scores(N)


@pytest.mark.parametrize("template", CASES, ids=repr)
def test_ends_within_a_hundredth_of_the_best(template):
    rule = template.clone()
    rule.decide_update_many(SCORES, Y)
    best = best_value(rule.metric, SCORES, Y)
    assert rule.metric.value(*counts(Y, np.greater(SCORES, rule.threshold))) == pytest.approx(best, abs=0.01)
    assert rule.metric.value(*rule.confusion) == pytest.approx(best, abs=0.01)


@pytest.mark.parametrize("build", ANY_METRIC)
@pytest.mark.parametrize(
    "cost",
    [metrics.Cost(fp=1, fn=4), metrics.Custom(lambda tp, fp, fn, tn: fp + 4 * fn, bigger_is_better=False)],
)
def test_costs_give_their_known_threshold(build, cost):
    rule = build(cost)
    rule.decide_update_many(*calibrated_scores(30_000))
    assert rule.threshold == pytest.approx(0.2, abs=0.03 if build is thresholds.Adaptive else 0.003)
