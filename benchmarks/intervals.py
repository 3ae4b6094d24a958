"""How often a report's 95% interval holds the true difference from a champion, and how often it sees a drop.

    python -m benchmarks.intervals [--runs 500]

The streams never change, so any drop is a false one. The truth is the difference over all runs together.
"""

from __future__ import annotations

import argparse
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

import ocmo
from ocmo import cpe, thresholds
from ocmo.evaluate import progressive

CUT = 2.0


class Case(NamedTuple):
    """`run` is the mean length of a run of positives, and `lead` how much higher the model scores them."""

    events: int = 10_000
    positive: float = 0.05
    run: float = 1
    lead: float = 0.3
    metric: str = "f1"
    learns: bool = False


CASES = {
    "independent labels": Case(),
    "two equal systems": Case(lead=0),
    "1,000 events": Case(events=1000),
    "20,000 events, 0.3% positive": Case(events=20_000, positive=0.003),
    "runs of 10 positives": Case(run=10),
    "runs of 50 positives": Case(run=50),
    "runs of 10, MCC": Case(run=10, metric="mcc"),
    "runs of 10, money, 5,000 events": Case(run=10, metric="cost@tp=5,fp=5,fn=amount", events=5000),
    "runs of 10, a learned threshold": Case(run=10, learns=True),
}


def stream(case: Case, rng: np.random.Generator) -> pa.Table:
    """Half of the noise in a positive's score is shared by its run, so a system tends to miss runs whole."""
    n_runs = 4 * int(case.events * case.positive / case.run) + 20
    gap = case.run * (1 - case.positive) / case.positive
    lengths = np.column_stack([rng.geometric(1 / gap, n_runs), rng.geometric(1 / case.run, n_runs)])
    spell = np.repeat(np.arange(2 * n_runs), lengths.ravel())[: case.events]
    y = spell % 2 == 1
    columns = {"y": y, "amount": rng.lognormal(4, 1, case.events)}
    for name, lift in ("ours", 2.0 + case.lead), ("theirs", 2.0):
        own = rng.normal(size=case.events)
        shared = rng.normal(size=2 * n_runs)[spell]
        columns[name] = np.where(y, lift + (own + shared) / np.sqrt(2), own)
    return pa.table(columns)


def report_on(case: Case, rng: np.random.Generator) -> Any:
    rule = thresholds.Adaptive(case.metric) if case.learns else thresholds.Fixed(CUT)
    model = ocmo.ThresholdClassifier(cpe.Precomputed("ours"), rule=rule)
    table = stream(case, rng)
    return progressive(model, table, case.metric, target="y", champion="theirs", champion_threshold=CUT)


def pooled(metric: Any, outcomes: list[Any]) -> float:
    if outcomes[0].money:
        return float(np.mean([outcome.value for outcome in outcomes]))
    return metric.value(*np.sum([tuple(outcome.confusion) for outcome in outcomes], axis=0))


def measure(case: Case, runs: int, seed: int) -> dict[str, float]:
    rng = np.random.default_rng(seed)
    reports = [report_on(case, rng) for _ in range(runs)]
    champions = [report.champion for report in reports]
    truth = pooled(reports[0].metric, reports) - pooled(reports[0].metric, champions)
    lows, highs = np.array([one.difference[1:] for one in champions if one.difference.low is not None]).T
    return {
        "truth": truth,
        "intervals": len(lows),
        "held": np.mean((lows <= truth) & (truth <= highs)),
        "width": np.mean(highs - lows),
        "drops": np.mean([report.drop is not None for report in reports]),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=500)
    runs = parser.parse_args().runs
    print("| Stream | True difference | Intervals | Their mean width | Held it | False drops |")
    print("|---|--:|--:|--:|--:|--:|")
    for seed, (name, case) in enumerate(CASES.items()):
        row = "| {} | {truth:+.3f} | {intervals} | {width:.3f} | {held:.1%} | {drops:.1%} |"
        print(row.format(name, **measure(case, runs, seed)), flush=True)


if __name__ == "__main__":
    main()
