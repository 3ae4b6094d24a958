"""The default rule and model with labels that come late, each figure beside its anchor."""

import functools

import numpy as np
import pandas as pd

import ocmo
from benchmarks import datasets, rules
from benchmarks.common import best_of, print_table, run_parts
from ocmo import cpe, metrics, thresholds
from ocmo.evaluate import progressive

# F1 of the first release, commit c1e99ce, and of a prototype of `benchmarks.batch_job`.
ANCHORS = {
    "bank": (0.346, 0.248),
    "inspections": (0.371, 0.351),
    "clicks": (0.139, 0.071),
    "hotel": (0.576, 0.593),
    "flights": (0.263, 0.222),
}
FLOORS = [
    ("flights.trial", 0.3),
    ("flights.trial", 0.4),
    ("inspections.trial", 0.35),
    ("hotel.lightgbm", 0.6),
    ("bank.lightgbm", 0.45),
]


@functools.cache
def score_streams(folder):
    """By name, a table of served scores and the arguments that replay it."""
    stored, streams = np.load(datasets.read(folder, "events/scores.npz")), {}
    for table in datasets.TABLES:
        frame, timing = datasets.event_table(folder, table)
        for name in f"{table}.lightgbm", f"{table}.trial":
            streams[name] = frame[list(timing.values())].assign(score=stored[name].astype(float)), timing
    return streams


def replayed(stream, metric="f1"):
    frame, timing = stream
    return progressive(ocmo.ThresholdClassifier(cpe.Precomputed("score"), metric), frame, **timing)


def with_mean(rows):
    rows = list(rows)
    return [*rows, ("mean", *np.mean([row[1:] for row in rows], axis=0))]


def scores(folder):
    reports = {name: replayed(stream) for name, stream in score_streams(folder).items()}
    rows = ((name, r.value, r.retuned.value, r.best.value) for name, r in reports.items())
    header = ["scores", "Adaptive", "re-tuned cut", "best fixed, in hindsight"]
    print_table("F1 on late score streams", header, with_mean(rows))


def floors(folder):
    def row(name, floor):
        report = replayed(score_streams(folder)[name], metrics.RecallAtPrecision(floor))
        ours, retuned = report.confusion, report.retuned.confusion
        return name, f"{floor:g}", ours.precision, ours.recall, retuned.precision, retuned.recall

    header = ["scores", "floor", "precision", "recall", "re-tuned cut: precision", "recall"]
    print_table("RecallAtPrecision on late score streams", header, (row(*case) for case in FLOORS))


def goals(folder):
    def row(goal):
        slack = [goal.slack(*replayed(stream, goal).confusion) for stream in score_streams(folder).values()]
        return goal.describe(), *(f"{figure(slack):+.4f}" for figure in (min, np.median, max))

    cases = metrics.PrecisionAtRecall(0.8), metrics.RecallAtFPR(0.05), metrics.AlertRate(0.05)
    print_table("Slack on late score streams", ["goal", "least", "median", "most"], map(row, cases))


def tables(folder):
    def row(name):
        frame, timing = datasets.event_table(folder, name)
        late = progressive(ocmo.ThresholdClassifier(), frame, **timing)
        instant = progressive(
            ocmo.ThresholdClassifier(), frame.drop(columns=["at", "known_at"]), target="label"
        )
        return name, late.value, *ANCHORS[name], instant.value

    header = ["table", "defaults", "first release", "batch job", "defaults, instant labels"]
    print_table("F1 on event tables with their true delays", header, with_mean(map(row, datasets.TABLES)))


def short(folder):
    def row(length):
        streams = [(s[:length], y[:length]) for s, y in rules.score_streams(folder).values()]
        f1 = metrics.F1()
        gaps = [rules.online(thresholds.Adaptive(), *pair) - rules.best_fixed(f1, *pair) for pair in streams]
        return f"{length:,}", *(f"{figure(gaps):+.3f}" for figure in (np.mean, np.median, min))

    title = "F1 minus hindsight at the start of the 36 score streams, with instant labels"
    print_table(title, ["events", "mean", "median", "worst"], map(row, (2_000, 5_000)))


def rare(_folder):
    def f1s(rate, seed):
        scores, y = rules.shifting_stream(np.full(1_000_000, rate), 4.0, "calibrated", seed)
        return [
            rules.online(rule(), scores, y)
            for rule in (thresholds.Adaptive, thresholds.OFO, thresholds.Fixed)
        ]

    rows = ((f"{rate:g}", *np.mean([f1s(rate, seed) for seed in range(10)], axis=0)) for rate in (1e-3, 1e-4))
    header = ["share of positives", "Adaptive", "OFO", "Fixed(0.5)"]
    print_table("F1 on a million calibrated scores, mean of 10 seeds", header, rows)


def cost(_folder):
    def row(columns):
        rng = np.random.default_rng(0)
        X = rng.normal(size=(400_000, columns))
        y = X[:, 0] + rng.logistic(size=len(X)) > 3
        frame = pd.DataFrame(X).assign(at=np.arange(len(X), dtype=float))
        frame["known_at"] = frame["at"] + rng.exponential(1000, len(X))
        plain = frame.drop(columns=["at", "known_at"])

        def run(data, **timing):
            return lambda: progressive(ocmo.ThresholdClassifier(), (data, y), **timing)

        times = best_of(
            7,
            array=run(X),
            delayed=run(X, delay=1000),
            frame=run(plain),
            timed=run(frame, time="at", label_time="known_at"),
        )
        return columns, f"{times['delayed'] / times['array']:.2f}", f"{times['timed'] / times['frame']:.2f}"

    header = ["columns", "an array, delay=1000", "a frame, by timestamps"]
    print_table("Time of a delayed run over that of an instant one", header, map(row, (10, 50)))


if __name__ == "__main__":
    parts = scores, floors, goals, tables, short, rare, cost
    run_parts(__doc__, {part.__name__: part for part in parts})
