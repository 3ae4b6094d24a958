"""Streams in which only positives are ever reported: ocmo beside the job that a good team runs."""

import multiprocessing
import threading
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil
from sklearn.metrics import precision_score, recall_score

import ocmo
from benchmarks import report_tables
from benchmarks.common import parser, print_table
from benchmarks.report_tables import (
    DAY,
    DEFECTS,
    WINDOW_DAYS,
    f1_of_last_two_thirds,
    faded_gmean,
    last_two_thirds,
    load,
    served_by_joiner,
)
from benchmarks.team_job import cached_team_job
from ocmo.consumers import LabelJoiner

MODELS = {"Logistic": ocmo.cpe.Logistic, "Boosted": ocmo.cpe.Boosted}
DEFECT_WINDOWS = {"a year": report_tables.DEFECT_WINDOW_DAYS * DAY, "15 days": 15 * DAY}
FLOOR = "recall@precision=0.8"
NEGATIVE_COPIES = 10
MEMORY_SAMPLE_SECONDS = 0.1


class Contender(NamedTuple):
    """One of our models in a joiner, with defaults unless it is told to wait."""

    model: str
    waits: bool = False

    def __str__(self):
        return f"{self.model}, wait=True" if self.waits else self.model

    def joiner(self, table, metric="f1"):
        classifier = ocmo.ThresholdClassifier(MODELS[self.model](), metric)
        settings = {"wait": True} if self.waits else {}
        return LabelJoiner(classifier, table.window, missing=False, **settings)

    def alerts(self, table, metric="f1"):
        return served_by_joiner(self.joiner(table, metric), table).alerts


def then_mean(rows):
    """Each row as soon as it is ready, and then their mean."""
    figures = []
    for name, *own in rows:
        figures.append(own)
        yield name, *own
    yield "mean", *np.mean(figures, axis=0)


def tables(options, contenders, names):
    def row(name):
        table = load(options.data, name)
        on_all = np.ones_like(table.labels)
        job = cached_team_job(table, "f1", options.cache)
        ours = (contender.alerts(table) for contender in contenders)
        return name, *(f1_of_last_two_thirds(table, alerts) for alerts in (on_all, job.alerts, *ours))

    header = ["table", "alert on all", "team's job", *map(str, contenders)]
    print_table("F1 on the last two thirds", header, then_mean(map(row, names)))


def defects(options, contenders):
    def row(name):
        table = load(options.data, name)
        lines_added = table.features["la"]
        is_large = (lines_added > lines_added.expanding().median()).to_numpy()
        job = cached_team_job(table, "gmean", options.cache)
        ours = (
            contender.alerts(table._replace(window=window), "gmean")
            for contender in contenders
            for window in DEFECT_WINDOWS.values()
        )
        return name, *(faded_gmean(table, alerts) for alerts in (is_large, job.alerts, *ours))

    ours = [f"{contender}, {window}" for contender in contenders for window in DEFECT_WINDOWS]
    header = ["project", "more lines added than the median so far", "team's job", *ours]
    print_table("Faded G-mean on defects", header, then_mean(map(row, DEFECTS)))


def floor(options, contenders):
    table = load(options.data, "cards")

    def row(name, alerts):
        counted = last_two_thirds(table, alerts)
        return name, precision_score(*counted, zero_division=0), recall_score(*counted)

    def rows():
        yield row("team's job", cached_team_job(table, FLOOR, options.cache).alerts)
        for contender in contenders:
            yield row(contender, contender.alerts(table, FLOOR))

    print_table(f"{FLOOR} on the last two thirds of cards", ["model", "precision", "recall"], rows())


def resident_mib():
    return psutil.Process().memory_info().rss >> 20


def with_peak_mib(call):
    """What `call` returns, and the most memory that the process was seen to hold meanwhile."""
    samples = [resident_mib()]
    is_done = threading.Event()

    def watch():
        while not is_done.wait(MEMORY_SAMPLE_SECONDS):
            samples.append(resident_mib())

    threading.Thread(target=watch, daemon=True).start()
    try:
        return call(), max(*samples, resident_mib())
    finally:
        is_done.set()


def busy_row(folder, contender):
    table = report_tables.with_more_negatives(load(folder, "cards"), NEGATIVE_COPIES)
    joiner = contender.joiner(table)
    joiner.max_pending = 10**7  # A window of this stream holds over a million events.
    joiner.warm_up()
    before = resident_mib()
    served, peak = with_peak_mib(lambda: served_by_joiner(joiner, table))
    return contender, f1_of_last_two_thirds(table, served.alerts), before, peak, joiner.stats()["overflow"]


def busy(options, contenders):
    def row(contender):
        with multiprocessing.get_context("spawn").Pool(1) as fresh:
            return fresh.apply(busy_row, (options.data, contender))

    title = f"Cards with {NEGATIVE_COPIES} copies of each negative added"
    header = ["model", "F1", "the process's MiB at the start", "at its peak", "events past max_pending"]
    print_table(title, header, map(row, contenders))


def main():
    parts = {"defects": defects, "floor": floor, "busy": busy}
    arguments = parser(__doc__)
    arguments.add_argument(
        "--only",
        nargs="+",
        choices=[*WINDOW_DAYS, *parts],
        default=[*WINDOW_DAYS, "defects"],
        help="floor (a precision floor) and busy (more negatives) are on cards, and run only if named",
    )
    arguments.add_argument("--models", nargs="*", choices=list(MODELS), default=list(MODELS))
    arguments.add_argument("--wait", action="store_true", help="run each model with wait=True as well")
    arguments.add_argument("--cache", type=Path, help="a folder that keeps the job's decisions between runs")
    options = arguments.parse_args()

    contenders = [Contender(model) for model in options.models]
    if options.wait:
        contenders += [Contender(model, waits=True) for model in options.models]
    if names := [name for name in options.only if name in WINDOW_DAYS]:
        tables(options, contenders, names)
    for name in options.only:
        if name in parts:
            parts[name](options, contenders)


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "feature .* keeps bringing new strings")
    main()
