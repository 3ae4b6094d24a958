"""Speed and memory, as ratios to peers timed in the same run."""

import math
import tempfile
import tracemalloc
from pathlib import Path

import numba
import numpy as np
from river import linear_model, preprocessing
from sklearn.linear_model import SGDClassifier

import ocmo
from benchmarks import datasets
from benchmarks.common import best_of, print_table, run_parts
from ocmo import cpe, thresholds

EVENTS = 20_000


def river_pipeline():
    return preprocessing.StandardScaler() | linear_model.LogisticRegression()


def papers_model():
    return ocmo.ThresholdClassifier(cpe.Pegasos(), rule=thresholds.OCMO("f1"))


def event_streams(folder):
    def a9a():
        X, y = datasets.libsvm(folder, "a9a")
        return X[:EVENTS], y[:EVENTS] > 0

    def covtype():
        X, y = datasets.csv(folder, "covtype", "Cover_Type")
        return datasets.shuffled(X, y == 5, EVENTS)

    def rcv1():
        return datasets.shaped("rcv1", EVENTS)

    def as_events(load, names=None):
        X, y = load()
        rows = datasets.as_dicts(X)
        if names:
            rows = [{names[column]: value for column, value in x.items()} for x in rows]
        return list(zip(rows, y.tolist(), strict=True))

    words = [f"word{column}" for column in range(datasets.SHAPES["rcv1"][0])]
    return {
        "a9a": lambda: as_events(a9a),
        "covtype": lambda: as_events(covtype),
        "rcv1-shaped": lambda: as_events(rcv1),
        "rcv1-shaped, string keys": lambda: as_events(rcv1, words),
    }


def one_pass(build, events):
    """A call that trains a new model on the events, predicting each one first."""

    def call():
        model = build()
        for x, y in events:
            model.predict_one(x)
            model.learn_one(x, y)

    return call


def per_event(folder):
    models = {
        "pipeline": river_pipeline,
        "bare": linear_model.LogisticRegression,
        "default": ocmo.ThresholdClassifier,
        "network": lambda: ocmo.ThresholdClassifier(cpe.Network()),
        "wrapped": lambda: ocmo.ThresholdClassifier(river_pipeline()),
    }

    def rows():
        for name, load in event_streams(folder).items():
            try:
                events = load()
            except datasets.NoData as missing:
                yield name, missing
                continue
            time = best_of(5, **{model: one_pass(build, events) for model, build in models.items()})
            yield (
                name,
                f"{time['default'] / len(events) * 1e6:.1f}",
                f"{time['pipeline'] / time['default']:.1f}",
                f"{time['bare'] / time['default']:.1f}",
                f"{time['network'] / len(events) * 1e6:.1f}",
                f"{time['pipeline'] / time['network']:.1f}",
                f"{time['wrapped'] / time['pipeline']:.2f}",
            )

    header = [
        "rows",
        "default, µs",
        "speed-up on scaler + LR",
        "speed-up on bare LR",
        "Network, µs",
        "its speed-up on scaler + LR",
        "cost of wrapping",
    ]
    print_table("predict_one plus learn_one", header, rows())


def traced(call):
    """The bytes that the result of a call keeps, and the most that were allocated on the way."""
    tracemalloc.start()
    result = call()
    kept, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    del result
    return kept, peak


def trained(X, y):
    model = papers_model()
    model.predict_learn_many(X, y)
    return model


@numba.njit
def bare_loop(starts, columns, values, labels, n_features):
    """A dot product and an update for each row, with no check, no threshold and no count."""
    sums = np.zeros(n_features)
    for row in range(len(labels)):
        entries = range(starts[row], starts[row + 1])
        dot = 0.0
        for entry in entries:
            dot += sums[columns[entry]] * values[entry]
        update = labels[row] - 1 / (1 + math.exp(-dot / (1e-4 * (row + 1))))
        for entry in entries:
            sums[columns[entry]] += update * values[entry]
    return sums


def against_bare_loop(_folder):
    X, y = datasets.shaped("rcv1", 400_000)
    unsigned = (
        X.indptr.view(np.uint32),
        X.indices.view(np.uint32),
    )  # They spare it a test for negative places.
    time = best_of(
        9,
        bare=lambda: bare_loop(*unsigned, X.data, y, X.shape[1]),
        in_order=lambda: SGDClassifier(loss="log_loss", max_iter=1, tol=None, shuffle=False).fit(X, y),
        ours=lambda: trained(X, y),
    )
    per_row = [f"{time[name] / len(y) * 1e6:.3f}" for name in ("ours", "bare", "in_order")]
    header = [
        "µs a row",
        "a bare numba loop",
        "SGDClassifier without its shuffle",
        "time over the bare loop's",
    ]
    row = *per_row, f"{time['ours'] / time['bare']:.2f}"
    print_table("predict_learn_many, Pegasos and OCMO, 400,000 rcv1-shaped rows", header, [row])


def arrays(_folder):
    def row(shape, n_rows):
        X, y = datasets.shaped(shape, n_rows)

        def epoch(**options):
            return lambda: SGDClassifier(loss="log_loss", max_iter=1, tol=None, **options).fit(X, y)

        time = best_of(7, stock=epoch(), in_order=epoch(shuffle=False), ours=lambda: trained(X, y))
        _, peak = traced(lambda: trained(X, y))
        speed_ups = [f"{time[peer] / time['ours']:.1f}" for peer in ("stock", "in_order")]
        return f"{shape}-shaped", f"{n_rows:,}", f"{time['ours'] / n_rows * 1e6:.2f}", *speed_ups, peak >> 20

    sizes = {"rcv1": 400_000, "epsilon": 50_000, "kddb": 2_000_000}
    header = ["rows", "count", "µs a row", "speed-up on SGDClassifier", "with its shuffle off", "peak MiB"]
    print_table("predict_learn_many, Pegasos and OCMO", header, (row(*size) for size in sizes.items()))


def against_vowpal_wabbit(folder):
    from vowpalwabbit import Workspace

    def rows(scratch):
        try:
            X, y = datasets.libsvm(folder, "a9a")
        except datasets.NoData as missing:
            yield "a9a", missing
            return
        y = y > 0

        def cached(name, lines):
            """A call that makes one pass over a cache file of the lines."""
            text = Path(scratch, name)
            text.write_text("\n".join(lines) + "\n")
            options = ["--loss_function", "logistic", "--quiet", "--cache_file", f"{text}.cache"]
            Workspace(arg_list=[*options, "--data", str(text)]).finish()
            return lambda: Workspace(arg_list=[*options, "--passes", "1", "--data", str(text)]).finish()

        lines = datasets.vowpal_lines(X, y)
        time = best_of(
            9,
            whole=cached("whole", lines),
            start=cached("start", lines[:1]),
            ours=lambda: ocmo.ThresholdClassifier().predict_learn_many(X, y),
        )
        theirs = time["whole"] - time["start"]
        per_row = [f"{taken / len(y) * 1e6:.2f}" for taken in (time["ours"], theirs)]
        yield "a9a", *per_row, f"{theirs / time['ours']:.1f}"

    header = ["rows", "default, µs a row", "Vowpal Wabbit, less its start-up", "speed-up"]
    with tempfile.TemporaryDirectory() as scratch:
        print_table("predict_learn_many against Vowpal Wabbit's cache file", header, rows(scratch))


def scaling(_folder):
    X, y = datasets.shaped("rcv1", 2_000_000)
    tenth = X[:200_000], y[:200_000]
    time = best_of(7, tenth=lambda: trained(*tenth), whole=lambda: trained(X, y))
    kept = [traced(lambda rows=rows: trained(*rows))[0] for rows in (tenth, (X, y))]
    row = f"{time['whole'] / time['tenth']:.1f}", f"{kept[1] / kept[0]:.2f}"
    print_table("2,000,000 rcv1-shaped rows against 200,000", ["time", "memory of the model"], [row])


if __name__ == "__main__":
    run_parts(
        __doc__,
        {
            "events": per_event,
            "arrays": arrays,
            "bare": against_bare_loop,
            "vw": against_vowpal_wabbit,
            "scaling": scaling,
        },
    )
