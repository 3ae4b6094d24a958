"""One of everything, for the tests that must hold for all models, rules and metrics."""

import pytest

from ocmo import cpe, metrics, thresholds


def dice(tp, fp, fn, tn):
    return 2 * tp / (2 * tp + fp + fn)


F_MEASURES = [metrics.F1(), metrics.FBeta(2), metrics.FBeta(0.5), metrics.Jaccard()]
METRICS = [
    *F_MEASURES,
    metrics.GMean(),
    metrics.HMean(),
    metrics.QMean(),
    metrics.MinRate(),
    metrics.BalancedAccuracy(),
    metrics.Accuracy(),
    metrics.MCC(),
    metrics.Cost(fp=1, fn=4),
    metrics.Custom(dice),
]
GOALS = [
    metrics.RecallAtPrecision(0.5),
    metrics.PrecisionAtRecall(0.8),
    metrics.RecallAtFPR(0.02),
    metrics.AlertRate(0.05),
]
RULES = [
    thresholds.Adaptive(),
    thresholds.Adaptive("mcc", min_threshold=0.1, max_threshold=0.6),
    thresholds.Adaptive(metrics.Custom(dice)),
    *map(thresholds.Adaptive, GOALS),
    thresholds.OCMO("hmean", inner_steps=3),
    thresholds.OCMO(metrics.Custom(dice)),
    thresholds.FOFO("f2"),
    thresholds.FOFO(n=300),
    thresholds.OFO(),
    thresholds.OMMA("mcc"),
    thresholds.Fixed(0.3),
]
LEARNERS = [
    cpe.Logistic(),
    cpe.Logistic(hash_bits=10),
    cpe.Network(),
    cpe.Network(seed=3, hash_bits=10),
    cpe.Pegasos(0.01),
    cpe.Pegasos(0.01, loss="hinge"),
    cpe.AveragedSGD(l2=0.01, average_after=5),
    cpe.Calibrated(cpe.Pegasos(0.01)),
    cpe.Boosted(hash_bits=10),
    cpe.WithHistory(cpe.Logistic()),
]


def each(name, things):
    """Parametrise a test. It gets the shared template, so it clones before it trains."""
    return pytest.mark.parametrize(name, things, ids=[thing.describe() for thing in things])
