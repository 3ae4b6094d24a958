"""How a model decides just after its objective has changed, beside one that has had it from the start.

python benchmarks/changing.py [instant|late|reports]
"""

from __future__ import annotations

import argparse
import copy
import heapq

import numpy as np

import ocmo
from ocmo.consumers import LabelJoiner

OBJECTIVES = [
    "f1",
    "recall@precision=0.8",
    "alert_rate=0.15",
    "cost@fp=1,fn=9",
    "cost@fp=10,fn=amount",
    "alerts=20/500",
    "f2+alerts=30/500",
]
BEFORE = 10_000
AFTER = 2_000
WINDOWS = {"instant": 1, "late": 3_000, "reports": 3_000}


class Stream:
    """An event a second, of which 5% are positive. The scores rank well and are not calibrated."""

    def __init__(self, labels: str) -> None:
        rng = np.random.default_rng(0)
        count = BEFORE + AFTER
        self.labels = labels
        self.y = rng.random(count) < 0.05
        self.scores = 1 / (1 + np.exp(2 - rng.normal(2.5 * self.y)))
        self.amounts = rng.lognormal(4, 1, count)
        delays = np.minimum(rng.exponential(600, count), 2_900) * (labels != "instant")
        self.label_times = np.arange(count) + delays

    def joiner(self, objective: str) -> LabelJoiner:
        model = ocmo.ThresholdClassifier(ocmo.cpe.Precomputed("p"), objective)
        wait = "auto" if self.labels == "reports" else True
        return LabelJoiner(model, WINDOWS[self.labels], missing=False, wait=wait)

    def play(self, joiner: LabelJoiner, start: int, stop: int) -> np.ndarray:
        """The decisions on these events."""
        due = [(self.label_times[n], n) for n in np.flatnonzero(self.y).tolist()]
        due = sorted((at, n) for at, n in due if at >= start - 1)
        alerts = []
        for n in range(start, stop):
            while due and due[0][0] < n:
                at, reported = heapq.heappop(due)
                joiner.label(reported, True, at)
            alerts.append(joiner.decide(n, {"p": self.scores[n], "amount": self.amounts[n]}, n).label)
        return np.array(alerts)

    def summary(self, objective: str, alerts: np.ndarray) -> str:
        """The number of alerts, and the figure that the objective is about."""
        y = self.y[BEFORE:]
        cells = [(alerts & y).sum(), (alerts & ~y).sum(), (~alerts & y).sum(), (~alerts & ~y).sum()]
        if "amount" in objective:
            value = (10 * cells[1] + self.amounts[BEFORE:][~alerts & y].sum()) / AFTER
        elif "precision" in objective:
            value = cells[0] / max(alerts.sum(), 1)
        else:
            value = ocmo.ThresholdClassifier(metric=objective).metric.at(*cells)
        return f"{alerts.sum():4} {value:.3f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("labels", nargs="?", choices=WINDOWS, default="instant")
    stream = Stream(parser.parse_args().labels)
    trained = [stream.joiner(objective) for objective in OBJECTIVES]
    for joiner in trained:
        stream.play(joiner, 0, BEFORE)
    print("A row for each new objective and a column for each old one; * had it from the start.")
    for new in OBJECTIVES:
        cells = []
        for old, original in zip(OBJECTIVES, trained, strict=True):
            joiner = copy.deepcopy(original)
            joiner.model.metric = new
            alerts = stream.play(joiner, BEFORE, BEFORE + AFTER)
            cells.append(stream.summary(new, alerts) + ("*" if old == new else " "))
        print(f"{new:22}", *cells)


if __name__ == "__main__":
    main()
