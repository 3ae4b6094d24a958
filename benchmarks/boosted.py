"""`cpe.Boosted` beside a LightGBM job that is retrained on a schedule, and river's adaptive random forest."""

import gc
import mmap
import multiprocessing
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from river import forest, linear_model, preprocessing

import ocmo
from benchmarks import datasets
from benchmarks.batch_job import batch_job
from benchmarks.common import best_of, print_table, run_parts
from benchmarks.late import with_mean
from ocmo import cpe
from ocmo.evaluate import progressive

DELAY = 1_000
JOB_COLUMNS = "batch job", "its scores under our rule"


def f1_of(model, data, **timing):
    return progressive(ocmo.ThresholdClassifier(model), data, **timing).value


def f1(y, alerts):
    return 2 * (y & alerts).sum() / (y.sum() + alerts.sum())


def f1_under_our_rule(scores, data, **timing):
    """The F1 of another model's scores when our rule sets their threshold. `data` has labels and times."""
    return f1_of(cpe.Precomputed("score"), data.assign(score=scores), **timing)


def timed(call):
    start = time.process_time()
    return call(), time.process_time() - start


def warm():
    ocmo.ThresholdClassifier(cpe.Boosted()).warm_up()


def late(folder):
    def row(name, load):
        X, y = load(folder)
        job, job_time = timed(lambda: batch_job(X, y, np.arange(len(y)), np.arange(len(y)) + DELAY))
        ours, our_time = timed(lambda: f1_of(cpe.Boosted(), (X, y), delay=DELAY))
        others = (f1_of(model(), (X, y), delay=DELAY) for model in (cpe.Network, cpe.Logistic))
        ruled = f1_under_our_rule(job.scores, pd.DataFrame({"label": y}), target="label", delay=DELAY)
        return name, ours, f1(y, job.alerts), ruled, *others, our_time / job_time

    warm()
    header = ["stream", "Boosted", *JOB_COLUMNS, "Network", "Logistic", "CPU time, Boosted / batch job"]
    print_table(
        "F1 with labels 1,000 rows late",
        header,
        with_mean(row(*item) for item in datasets.EIGHT_STREAMS.items()),
    )


def river_forest(folder):
    def row(name, load):
        X, y = load(folder)
        events = zip(datasets.as_dicts(X), y.tolist(), strict=True)
        report = progressive(ocmo.ThresholdClassifier(forest.ARFClassifier(seed=0)), events, delay=DELAY)
        return name, report.fixed.value, report.value

    header = ["stream", "ARFClassifier", "with ocmo's threshold"]
    print_table(
        "F1 with labels 1,000 rows late",
        header,
        with_mean(row(*item) for item in datasets.EIGHT_STREAMS.items()),
    )


def tables(folder):
    def row(name):
        frame, timing = datasets.event_table(folder, name)
        X, y = frame.drop(columns=list(timing.values())), frame["label"].to_numpy(bool)
        X = X.astype(dict.fromkeys(X.select_dtypes(exclude=["number", "bool"]), "category"))
        X = X.assign(hour=frame["at"].dt.hour, weekday=frame["at"].dt.day_of_week)
        job = batch_job(X, y, frame["at"].to_numpy(), frame["known_at"].to_numpy())
        ours, *others = (
            f1_of(model(), frame, **timing) for model in (cpe.Boosted, cpe.Network, cpe.Logistic)
        )
        ruled = f1_under_our_rule(job.scores, frame[list(timing.values())], **timing)
        return name, ours, f1(y, job.alerts), ruled, *others

    header = ["table", "Boosted", *JOB_COLUMNS, "Network", "Logistic"]
    print_table("F1 on event tables with their true delays", header, with_mean(map(row, datasets.TABLES)))


def instant(folder):
    def row(name, load):
        whole = load(folder)
        start = datasets.take(*whole, slice(3_000))
        return name, *(
            f1_of(model(), data) for data in (whole, start) for model in (cpe.Boosted, cpe.Network)
        )

    header = ["stream", "Boosted", "Network", "first 3,000 rows: Boosted", "Network"]
    print_table(
        "F1 with instant labels", header, with_mean(row(*item) for item in datasets.NINE_STREAMS.items())
    )


def per_event(folder):
    X, y = datasets.NINE_STREAMS["default"](folder)
    events = list(zip(datasets.as_dicts(X), y.tolist(), strict=True))

    def loop(make):
        def run():
            model = make()
            for x, label in events:
                model.predict_one(x)
                model.learn_one(x, label)

        return run

    warm()
    times = best_of(
        5,
        ours=loop(lambda: ocmo.ThresholdClassifier(cpe.Boosted())),
        pipeline=loop(lambda: preprocessing.StandardScaler() | linear_model.LogisticRegression()),
    ) | best_of(1, forest=loop(lambda: forest.ARFClassifier(seed=0)))
    rows = (
        (name, f"{1e6 * spent / len(y):.1f}", f"{spent / times['ours']:.2f}") for name, spent in times.items()
    )
    print_table("predict_one and learn_one on default.csv", ["model", "µs an event", "times Boosted's"], rows)


def stalls(folder):
    def row(name, events):
        runs = np.empty((2, len(events)))
        for spent in runs:
            model = ocmo.ThresholdClassifier(cpe.Boosted())
            gc.collect()
            gc.freeze()  # Or the collector's walk through the stored events would be timed.
            for position, (x, y) in enumerate(events):
                start = time.perf_counter()
                model.learn_one(x, y)
                spent[position] = 1e3 * (time.perf_counter() - start)
        return name, *np.quantile(runs[0], [0.5, 0.999, 1]), runs.min(axis=0).max()

    def streams():
        for name in "default", "a9a":
            X, y = datasets.NINE_STREAMS[name](folder)
            yield name, list(zip(datasets.as_dicts(X), y.tolist(), strict=True))
        frame = datasets.event_table(folder, "hotel")[0].drop(columns=["at", "known_at"])
        labels = frame.pop("label").tolist()
        yield "hotel", list(zip(datasets.as_dicts(frame), labels, strict=True))

    warm()
    header = ["stream", "median", "99.9th percentile", "worst", "worst, of the quicker of two runs"]
    print_table("Milliseconds in learn_one", header, (row(*stream) for stream in streams()))


def wide(folder):
    def row(name, data):
        times = best_of(
            3, **{model.__name__: lambda m=model: f1_of(m(), data) for model in (cpe.Boosted, cpe.Network)}
        )
        return name, f"{times['Boosted'] / times['Network']:.2f}"

    sets = {
        "spam_corpus": datasets.NINE_STREAMS["spam_corpus"](folder),
        "rcv1's shape": datasets.shaped("rcv1", 50_000),
    }
    print_table(
        "Time on wide sparse rows", ["stream", "Boosted / Network"], (row(*item) for item in sets.items())
    )


def resident_mb():
    """Not the peak, which a new process inherits from its parent."""
    return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE // 2**20


def _ever_new_ids():
    rng, model, size, rows = np.random.default_rng(0), ocmo.ThresholdClassifier(cpe.Boosted()), 20_000, []
    for million in range(10):
        spent = 0.0
        for start in range(million * 10**6, (million + 1) * 10**6, size):
            numbers, amount = np.arange(start, start + size), rng.normal(size=size)
            ids = {"order": numbers, "card": numbers // 50 + rng.integers(2_000, size=size)}
            X = pd.DataFrame(
                {name: [f"id{i}" for i in column.tolist()] for name, column in ids.items()}
            ).assign(amount=amount)
            y = amount + rng.logistic(size=size) > 4
            spent += timed(lambda X=X, y=y, at=numbers: model.learn_many(X, y, at=at))[1]
        rows.append((f"{million + 1}", f"{spent:.1f}", resident_mb()))
    return [rows[million - 1] for million in (1, 2, 5, 10)]


def flat(_folder):
    with multiprocessing.get_context("spawn").Pool(1) as fresh:
        rows = fresh.apply(_ever_new_ids)
    print_table("Ever new ids", ["million events", "µs an event", "the process's MiB"], rows)


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "feature .* keeps bringing new strings")
    parts = late, tables, instant, per_event, stalls, wide, flat, river_forest
    run_parts(__doc__, {part.__name__: part for part in parts})
