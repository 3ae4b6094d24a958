"""What a good team runs when only positives are reported: LightGBM on entity history, retrained often.

It hears of the same reports at the same times as a joiner. One thing is taken from the whole table, which
helps it a little: the age by which three quarters of the reports have come.
"""

import hashlib
import itertools
import pickle
from pathlib import Path

import lightgbm
import numpy as np

from benchmarks import team_features
from benchmarks.report_tables import Served
from ocmo.batch import best_threshold

N_PERIODS = 40  # It retrains at the start of each, and they hold equally many events.
MATURE_SHARE = 0.75  # A row is trained on once it is as old as this share of the reports' delays.
FEWEST_POSITIVES = 5
N_TREES = 100
SETTINGS = {
    "objective": "binary",
    "num_leaves": 15,
    "learning_rate": 0.07,
    "lambda_l2": 5,
    "feature_fraction": 0.6,
    "force_col_wise": True,
    "num_threads": 1,
    "verbose": -1,
}


def fitted(X, y):
    return lightgbm.train(SETTINGS, lightgbm.Dataset(X, y), N_TREES)


def mature_labels(table, now, mature_age):
    """The labels, as reported by `now`, of the rows that are old enough to train on."""
    n_mature = max(np.searchsorted(table.times, now - mature_age), table.n_labelled)
    labels = table.report_times[:n_mature] < now
    labels[: table.n_labelled] = table.labels[: table.n_labelled]
    return labels


def tuned_cut(held_out_scores, labels, metric):
    """The best cut on the newer half of the mature rows, of which those never held out have no score."""
    rows = np.arange(len(labels) // 2, len(labels))
    rows = rows[~np.isnan(held_out_scores[rows])]
    return best_threshold(held_out_scores[rows], labels[rows], metric).threshold


def team_job(table, metric="f1"):
    """Decide each row. Until there are reports to train on, it alerts on all.

    Each retraining fits one model without the newest fifth of the mature rows, which it then scores, and
    one on all of them. Their mean score is served. Held-out scores are kept for later cuts too.
    """
    X = team_features.team_features(table).to_numpy()
    mature_age = np.quantile((table.report_times - table.times)[table.labels], MATURE_SHARE)
    alerts = np.ones(len(X), bool)
    scores = np.ones(len(X))
    held_out_scores = np.full(len(X), np.nan)
    models = []
    for start, stop in itertools.pairwise(np.linspace(table.n_labelled, len(X), N_PERIODS + 1, dtype=int)):
        labels = mature_labels(table, table.times[start], mature_age)
        older = slice(len(labels) * 4 // 5)
        newest = slice(older.stop, len(labels))
        if labels[older].sum() >= FEWEST_POSITIVES and labels[newest].any():
            without_newest = fitted(X[older], labels[older])
            held_out_scores[newest] = without_newest.predict(X[newest], num_threads=1)
            cut = tuned_cut(held_out_scores, labels, metric)
            models = [without_newest, fitted(X[: len(labels)], labels)]
        if models:
            period = slice(start, stop)
            scores[period] = np.mean([model.predict(X[period], num_threads=1) for model in models], axis=0)
            alerts[period] = scores[period] > cut
    return Served(alerts, scores)


def fingerprint(table, metric):
    """It changes with the table, the metric and the job's code."""
    digest = hashlib.sha256(pickle.dumps((metric, table.n_labelled)))
    for code in __file__, team_features.__file__:
        digest.update(Path(code).read_bytes())
    digest.update(table.features.to_csv(index=False).encode())
    digest.update(table.times.tobytes())
    digest.update(table.report_times.tobytes())
    return digest.hexdigest()[:16]


def cached_team_job(table, metric="f1", folder=None):
    """`team_job`, run only once if there is a folder to keep what it served."""
    if folder is None:
        return team_job(table, metric)
    path = Path(folder) / f"{table.name}-{fingerprint(table, metric)}.npz"
    if not path.exists():
        served = team_job(table, metric)
        path.parent.mkdir(parents=True, exist_ok=True)
        np.savez_compressed(path, **served._asdict())
    with np.load(path) as stored:
        return Served(**stored)
