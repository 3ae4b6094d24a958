"""Money, budgets, swaps and segments, each beside what a team would write by hand."""

import itertools

import numpy as np
import pandas as pd
from scipy.special import expit, logit

import ocmo
from benchmarks import datasets
from benchmarks.common import print_table, run_parts
from benchmarks.late import replayed, score_streams
from ocmo import cpe, thresholds
from ocmo.evaluate import progressive

REVIEW, BUDGET = 5, 100
DISTORTIONS = {
    "as they are": lambda p: p,
    "cubed": lambda p: p**3,
    "square root": np.sqrt,
    "tenth root": lambda p: p**0.1,
    "times 1,000": lambda p: 1000 * p,
    "logits": lambda p: logit(np.clip(p, 1e-15, 1 - 1e-15)),
}


def served_scores(X, y):
    model, scores = cpe.Logistic(), []
    for x, label in zip(datasets.as_dicts(X), y.tolist(), strict=True):
        scores.append(model.score_one(x))
        model.learn_one(x, label)
    return np.array(scores)


def money(folder):
    X, y = datasets.csv(folder, "creditcard_fraud_sample", "Class")
    p, amount, metric = served_scores(X, y), X["Amount"].to_numpy(), f"cost@tp={REVIEW},fp={REVIEW},fn=Amount"
    by_hand = np.where(p * amount > REVIEW, REVIEW, y * amount).sum()

    def row(name, distort):
        frame = pd.DataFrame({"p": distort(p), "Amount": amount})
        reports = (
            progressive(ocmo.ThresholdClassifier(cpe.Precomputed("p"), metric), (frame, y), delay=delay)
            for delay in (0, 200)
        )
        return name, *(report.money["spent"] / by_hand for report in reports)

    title = f"Cost on the credit card sample, over the {by_hand:,.0f} of `p * Amount > {REVIEW}`"
    print_table(
        title, ["scores", "instant labels", "200 rows late"], (row(*item) for item in DISTORTIONS.items())
    )


def budget(folder):
    def row(name, n):
        frame, _ = stream = score_streams(folder)[name]
        report, days = replayed(stream, f"alerts={n}/1d"), frame["at"].dt.date
        best = frame["label"][frame.groupby(days)["score"].rank(method="first", ascending=False) <= n].sum()
        over = frame["score"] > frame["score"].nlargest(n * days.nunique()).min()
        capped = frame["label"][over & (over.groupby(days).cumsum() <= n)].sum()
        return name, n, max(report.daily["alerts"]), report.confusion.tp / best, capped / best

    cases = (
        ("flights.trial", BUDGET),
        ("flights.lightgbm", BUDGET),
        ("flights.trial", 20),
        ("clicks.trial", 100),
        ("hotel.trial", 20),
    )
    header = ["scores", "budget", "most in a day", "AlertBudget", "the best fixed cut, with a cap"]
    print_table(
        "Positives caught, over those in each day's top scores", header, (row(*case) for case in cases)
    )


def swap(folder):
    def next_days_alerts(frame, start, distort, warming):
        model, day = ocmo.ThresholdClassifier(cpe.Precomputed("score")), pd.Timedelta("1D")
        before, after = frame[frame["at"] < start], frame[frame["at"].between(start, start + day)]
        known = before[before["known_at"] < start]
        progressive(model, known, **timing)
        if distort:
            recent = known[-20_000:]
            given = {warming: recent["label" if warming == "y" else "score"]}
            model.swap(cpe.Precomputed("score"), distort(recent["score"].to_numpy()), **given)
            after = after.assign(score=distort(after["score"].to_numpy()))
        cells = progressive(model, after, **timing).confusion
        return cells.tp + cells.fp

    def row(name, distortion, warming):
        frame = score_streams(folder)[name][0]
        starts = frame["at"].quantile(np.linspace(0.3, 0.9, 7))
        counts = np.array(
            [
                [
                    next_days_alerts(frame, start, distort, warming)
                    for distort in (DISTORTIONS[distortion], None)
                ]
                for start in starts
            ]
        )
        ratios = (counts[:, 0] + 1) / (counts[:, 1] + 1)
        return name, distortion, warming, *np.quantile(ratios, [0, 0.5, 1])

    timing = score_streams(folder)["flights.trial"][1]
    cases = itertools.product(
        ["flights.trial", "hotel.trial"], ["times 1,000", "logits"], ["old_scores", "y"]
    )
    rows = itertools.starmap(row, cases)
    print_table(
        "The next day's alerts after a warmed swap, over an unswapped run's, on 7 days",
        ["scores", "swapped to", "warmed by", "least", "median", "most"],
        rows,
    )


def segments(folder):
    X, y = datasets.NINE_STREAMS["default"](folder)
    p, rng = served_scores(X, y), np.random.default_rng(0)

    def f1(scores, segment, rule, delay):
        model = ocmo.ThresholdClassifier(cpe.Precomputed("p"), rule=rule)
        return progressive(model, (pd.DataFrame({"p": scores, "s": segment}), y), delay=delay).value

    def row(count, spread, delay):
        segment = rng.integers(count, size=len(y))
        biased = expit(logit(p) + spread * rng.normal(size=count)[segment])
        cases = (
            (biased, thresholds.Segmented("s")),
            (biased, thresholds.Adaptive()),
            (p, thresholds.Adaptive()),
        )
        return count, f"{spread:g}", delay, *(f1(scores, segment, rule, delay) for scores, rule in cases)

    rows = (row(*case, delay) for case in [(500, 0), (10, 1.5), (500, 1.5)] for delay in (0, 1000))
    header = ["segments", "spread of their bias", "delay", "Segmented", "one threshold", "with no bias"]
    print_table("F1 on default.csv", header, rows)


if __name__ == "__main__":
    run_parts(__doc__, {part.__name__: part for part in (money, budget, swap, segments)})
