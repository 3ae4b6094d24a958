"""Threshold rules on recorded score streams, against the best fixed threshold in hindsight."""

import functools

import numpy as np
from scipy.special import expit, logit

from benchmarks import datasets
from benchmarks.common import print_table, run_parts
from ocmo import cpe, metrics, thresholds
from ocmo.base.rows.frames import as_batch
from ocmo.base.served import Replay

METRICS = {"F1": metrics.F1(), "H-mean": metrics.HMean(), "Q-mean": metrics.QMean(), "MCC": metrics.MCC()}


def score_streams(folder):
    """(scores, labels) by name."""
    stored = np.load(datasets.read(folder, "scores.npz"))
    names = [name for name in stored if not name.endswith(".y")]
    return {
        name: (stored[name].astype(float), stored[f"{name.split('.')[0]}.y"].astype(bool)) for name in names
    }


def cells(y, decisions):
    return [float(cell.sum()) for cell in (y & decisions, ~y & decisions, y & ~decisions, ~y & ~decisions)]


def fixed_thresholds(scores, y):
    """tp, fp, fn and tn of every distinct fixed threshold."""
    order = np.argsort(-scores)
    ends = np.append(np.diff(scores[order]) < 0, True)
    tp, fp = (np.append(0.0, np.cumsum(side[order])[ends]) for side in (y, ~y))
    return tp, fp, y.sum() - tp, (~y).sum() - fp


def best_fixed(metric, scores, y):
    tp, fp, fn, tn = fixed_thresholds(scores, y)
    corners = np.append(np.diff(fp) > 0, True) & np.append(True, np.diff(tp) > 0)  # The rest are dominated.
    return max(
        metric.value(*matrix) for matrix in zip(*(cell[corners] for cell in (tp, fp, fn, tn)), strict=True)
    )


def online(rule, scores, y):
    return rule.metric.value(*cells(y, rule.decide_update_many(scores, y)))


def as_logits(scores, _y):
    return logit(np.clip(scores, 5e-324, 1 - 2**-53))


def scores_before_learning(model, X, y):
    replay = Replay(as_batch(X), y, np.ones(len(y)))
    model.replay(replay)
    return replay.scores


def after_platt(scores, y):
    return scores_before_learning(cpe.Calibrated(cpe.Precomputed(0)), scores[:, None], y)


def regret(folder):
    streams = list(score_streams(folder).values())
    best = {
        name: np.array([best_fixed(metric, *stream) for stream in streams])
        for name, metric in METRICS.items()
    }

    def row(title, build, transform=lambda scores, y: scores, names=tuple(METRICS)):
        inputs = [(transform(scores, y), y) for scores, y in streams]
        gaps = [[online(build(METRICS[name]), *stream) for stream in inputs] - best[name] for name in names]
        return title, *(f"{gap.mean():+.3f} ({np.median(gap):+.3f}, {gap.min():+.3f})" for gap in gaps)

    rows = [
        row("Adaptive", thresholds.Adaptive),
        row("Adaptive on the logits", thresholds.Adaptive, as_logits),
        row("Fixed(0.5)", lambda metric: thresholds.Fixed(metric=metric)),
        row("OCMO", thresholds.OCMO),
        row("OMMA", thresholds.OMMA),
        row("OMMA after Calibrated", thresholds.OMMA, after_platt),
        row("FOFO", thresholds.FOFO, names=["F1"]),
        row("OFO", thresholds.OFO, names=["F1"]),
    ]
    print_table(
        f"Online minus best fixed, {len(streams)} streams: mean (median, worst)", ["rule", *METRICS], rows
    )
    rules = [thresholds.Adaptive(), thresholds.Fixed()]
    means = [np.mean([online(rule.clone(), s[:2000], y[:2000]) for s, y in streams]) for rule in rules]
    print_table("Mean F1 of the first 2,000 events", ["Adaptive", "Fixed(0.5)"], [means])


def floors(folder):
    streams = score_streams(folder).values()

    def row(floor):
        precisions, recalls = [], []
        for scores, y in streams:
            tp, fp, _, _ = fixed_thresholds(scores, y)
            if (most := tp[tp >= floor * (tp + fp)].max()) >= 500:
                rule = thresholds.Adaptive(metrics.RecallAtPrecision(floor))
                rule.decide_update_many(scores, y)
                precisions.append(rule.confusion.precision)
                recalls.append(rule.confusion.tp / most)
        return f"{floor:g}", len(recalls), min(precisions), np.median(recalls), min(recalls)

    header = ["floor", "streams", "lowest precision", "median recall over the fixed one's", "lowest"]
    print_table(
        "RecallAtPrecision, where a fixed threshold finds 500 positives", header, map(row, (0.5, 0.7, 0.9))
    )


def other_goals(folder):
    streams = score_streams(folder).values()

    def row(goal):
        rules = [thresholds.Adaptive(goal) for _ in streams]
        for rule, (scores, y) in zip(rules, streams, strict=True):
            rule.decide_update_many(scores, y)
        slack = [goal.slack(*rule.confusion) for rule in rules]
        return goal.describe(), *(f"{figure(slack):+.5f}" for figure in (min, np.median, max))

    goals = [metrics.PrecisionAtRecall(recall) for recall in (0.5, 0.8, 0.95)]
    goals += [goal(rate) for goal in (metrics.RecallAtFPR, metrics.AlertRate) for rate in (0.001, 0.01, 0.1)]
    print_table(
        "Slack of the constraint on all streams", ["goal", "least", "median", "most"], map(row, goals)
    )


def shifting_stream(rates, separation, scores, seed):
    """Two Gaussian classes, scored by their true odds, by those at a rate of 20%, or by a learner."""
    rng = np.random.default_rng(seed)
    y = rng.random(len(rates)) < rates
    if scores == "from Logistic":
        X = rng.normal(size=(len(y), 5)) + y[:, None] * separation / 5**0.5
        return scores_before_learning(cpe.Logistic(), X, y), y
    evidence = separation * (rng.normal(separation * y) - separation / 2)
    return expit(evidence + logit(rates if scores == "calibrated" else 0.2)), y


def drift(_folder):
    f1 = metrics.F1()

    @functools.cache
    def ideal_threshold(*shape):
        """For the rare phase, from so large a sample that it is the distribution's own."""
        scores, y = shifting_stream(np.full(1_000_000, 0.02), *shape, seed=99)
        tp, fp, fn, _ = fixed_thresholds(scores, y)
        return np.unique(scores)[::-1][np.argmax(tp / (2 * tp + fp + fn))]

    def gaps(length, shape, seed):
        scores, y = shifting_stream(np.repeat([0.2, 0.02, 0.2], length), *shape, seed)
        decisions = thresholds.Adaptive().decide_update_many(scores, y)
        phases = list(zip(*(np.split(column, 3) for column in (scores, y, decisions)), strict=True))
        phases.append((*phases[1][:2], phases[1][0] > ideal_threshold(*shape)))
        return [f1.value(*cells(y, decisions)) - best_fixed(f1, scores, y) for scores, y, decisions in phases]

    def row(length, scores):
        runs = np.array([gaps(length, (apart, scores), seed) for apart in (1.5, 2.5) for seed in range(10)])
        figures = (f"{phase.mean():+.3f} ({phase.min():+.3f})" for phase in runs.T)
        return f"{length:,}", scores, *figures

    kinds = "assume 20%", "calibrated", "from Logistic"
    rows = (row(length, scores) for length in (5_000, 20_000, 50_000) for scores in kinds)
    title = "F1 minus the phase's best fixed threshold: mean (worst) of 20 streams"
    print_table(
        title, ["events a phase", "scores", "20% positive", "2%", "20% again", "an oracle at 2%"], rows
    )


if __name__ == "__main__":
    run_parts(__doc__, {"regret": regret, "floors": floors, "goals": other_goals, "drift": drift})
