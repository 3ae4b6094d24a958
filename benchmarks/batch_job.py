"""What teams run today: LightGBM, retrained on a schedule, with its threshold tuned again each time."""

from typing import NamedTuple

import lightgbm
import numpy as np

from benchmarks.datasets import take
from ocmo.batch import best_threshold

FEWEST_LABELS, GROWTH, LONGEST_WAIT = 200, 1.25, 10_000
SETTINGS = {"objective": "binary", "learning_rate": 0.05, "lambda_l2": 5, "num_threads": 1, "verbose": -1}


class Served(NamedTuple):
    """Each row's decision and score. A score is 0 until the first model is trained."""

    alerts: np.ndarray
    scores: np.ndarray


def fitted(X, y):
    return lightgbm.train(SETTINGS, lightgbm.Dataset(X, y), num_boost_round=200)


def batch_job(X, y, at, known_at):
    """Decide each row. It retrains when the labels have grown by a quarter, or after 10,000 events."""
    by_arrival = np.argsort(known_at, kind="stable")
    n_known = np.searchsorted(known_at[by_arrival], at)
    alerts = np.zeros(len(y), bool)
    scores = np.zeros(len(y))
    start = np.searchsorted(n_known, FEWEST_LABELS)
    threshold = 0.5
    while start < len(y):
        known = np.sort(by_arrival[: n_known[start]])
        stop = min(np.searchsorted(n_known, GROWTH * len(known)), start + LONGEST_WAIT)
        older, newest = np.split(known, [len(known) * 4 // 5])
        held_out = fitted(*take(X, y, older)).predict(take(X, y, newest)[0], num_threads=1)
        if 0 < y[newest].sum() < len(newest):
            threshold = best_threshold(held_out, y[newest], "f1").threshold
        rows = slice(start, stop)
        scores[rows] = fitted(*take(X, y, known)).predict(take(X, y, rows)[0], num_threads=1)
        alerts[rows] = scores[rows] > threshold
        start = stop
    return Served(alerts, scores)
