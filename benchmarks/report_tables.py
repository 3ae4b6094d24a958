"""Tables in which only positives are ever reported: how they are read, served and scored."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.metrics import f1_score

from benchmarks import datasets

DAY = 86_400.0
WINDOW_DAYS = {"cards": 60, "returns": 60, "fines": 240, "lapses": 1_096, "incidents": 60}
DEFECTS = ("brackets", "broadleaf", "camel", "fabric", "jgroups", "nova")
DEFECT_WINDOW_DAYS = 365
DEFECTS_LABELLED = 500  # The protocol of Song et al. starts from this many commits with their true labels.
RECALL_FADING = 0.99  # Theirs too.
CHUNK_ROWS = 10_000  # Rows are made dicts this many at a time, so that they add little to the memory.


class Table(NamedTuple):
    """Events in time order. Times are in seconds, and categories and ids are strings."""

    name: str
    features: pd.DataFrame
    times: np.ndarray
    labels: np.ndarray
    report_times: np.ndarray  # Infinite for a negative.
    window: float
    n_labelled: int = 0  # The first rows, whose true labels are given at once.


class Served(NamedTuple):
    alerts: np.ndarray
    scores: np.ndarray


def seconds_of(datetimes):
    return (datetimes - pd.Timestamp(0)).dt.total_seconds().to_numpy()


def load(folder, name):
    """One of `WINDOW_DAYS` or of `DEFECTS`."""
    if name in DEFECTS:
        return _read(folder, "reports/defects", name, DEFECT_WINDOW_DAYS, DEFECTS_LABELLED)
    return _read(folder, "reports", name, WINDOW_DAYS[name], n_labelled=0)


def _read(folder, subfolder, name, window_days, n_labelled):
    frame = pd.read_csv(datasets.read(folder, f"{subfolder}/{name}.csv"), parse_dates=["at", "known_at"])
    times = seconds_of(frame.pop("at"))
    labels = frame.pop("label").to_numpy(bool)
    report_times = np.where(labels, seconds_of(frame.pop("known_at")), np.inf)
    return Table(name, frame, times, labels, report_times, window_days * DAY, n_labelled)


def category_columns(table):
    return list(table.features.select_dtypes(exclude=["number", "bool"]))


def with_more_negatives(table, copies):
    """The table with copies of each negative. Each set of copies has ids of its own."""
    negatives = np.flatnonzero(~table.labels)
    frames = [table.features]
    for copy in range(copies):
        frame = table.features.iloc[negatives]
        frames.append(frame.assign(**{name: frame[name] + f"/{copy}" for name in category_columns(table)}))
    originals = np.concatenate([np.arange(len(table.labels)), np.tile(negatives, copies)])
    by_time = np.argsort(originals, kind="stable")
    rows = originals[by_time]
    return table._replace(
        features=pd.concat(frames, ignore_index=True).iloc[by_time],
        times=table.times[rows],
        labels=table.labels[rows],
        report_times=table.report_times[rows],
    )


def reports_in_order(table):
    """The positives in the order of their reports, and how many of those have come before each event."""
    positives = np.flatnonzero(table.labels)
    reported = positives[np.argsort(table.report_times[positives], kind="stable")]
    return reported, np.searchsorted(table.report_times[reported], table.times)


def records(frame):
    for start in range(0, len(frame), CHUNK_ROWS):
        yield from datasets.as_dicts(frame.iloc[start : start + CHUNK_ROWS])


def served_by_joiner(joiner, table):
    """Have a joiner decide each event, after the reports that have come by then. It gets no other label."""
    alerts = np.zeros(len(table.labels), bool)
    scores = np.zeros(len(table.labels))
    reported, n_reported = reports_in_order(table)
    n_given = 0
    for row, x in enumerate(records(table.features)):
        now = float(table.times[row])
        if row < table.n_labelled:
            served = joiner.model.serve_one(x, at=now)
            joiner.model.learn_one(x, bool(table.labels[row]), served=served)
            continue
        for positive in reported[n_given : n_reported[row]].tolist():
            if positive >= table.n_labelled:
                joiner.label(positive, True, float(table.report_times[positive]))
        n_given = n_reported[row]
        decision = joiner.decide(row, x, now)
        alerts[row] = decision.label
        scores[row] = decision.score
    return Served(alerts, scores)


def last_two_thirds(table, alerts):
    """The labels and the alerts that count. The first third is left for reports to start coming."""
    first = len(alerts) // 3
    return table.labels[first:], alerts[first:]


def f1_of_last_two_thirds(table, alerts):
    return float(f1_score(*last_two_thirds(table, alerts)))


def faded_gmean(table, alerts):
    """The G-mean of the two faded recalls, averaged over the rows after the labelled ones."""
    labels = pd.Series(table.labels[table.n_labelled :])
    is_right = (labels == alerts[table.n_labelled :]).astype(float)

    def recall(side):
        faded = is_right[labels == side].ewm(alpha=1 - RECALL_FADING).mean()
        return faded.reindex(labels.index).ffill().fillna(0.0)

    return float(np.sqrt(recall(True) * recall(False)).mean())
