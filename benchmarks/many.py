"""Many classes and many labels, beside river, OMMA and a retrained LightGBM."""

import functools
import warnings

import lightgbm
import numpy as np
import pandas as pd
from river import forest, linear_model, multiclass, multioutput, preprocessing
from sklearn.datasets import load_svmlight_file
from sklearn.metrics import f1_score
from sklearn.preprocessing import MultiLabelBinarizer

from benchmarks import datasets
from benchmarks.batch_job import FEWEST_LABELS, GROWTH, LONGEST_WAIT
from benchmarks.common import best_of, print_table, run_parts
from benchmarks.late import with_mean
from ocmo import MultiClassClassifier, MultiLabelClassifier, ThresholdClassifier, cpe, thresholds
from ocmo.evaluate import progressive

CLASS_SETS = {"covtype": "covtype", "shuttle": "many/shuttle", "sensorless": "sensorless_2200"}
LABEL_SETS = "yeast", "enron", "bibtex", "tmc2007_500"
DELAY = 200


def class_set(folder, name, seed=0):
    frame = pd.read_csv(datasets.read(folder, f"{CLASS_SETS[name]}.csv"))
    y = pd.factorize(frame.pop(frame.columns[-1]))[0]
    return datasets.shuffled(frame.astype(float), y, 40_000, seed)


def label_set(folder, name):
    X, y = load_svmlight_file(datasets.read(folder, f"many/{name}"), multilabel=True)
    return datasets.shuffled(X, MultiLabelBinarizer().fit_transform(y).astype(bool))


def events_of(X, y):
    labels = y.tolist() if y.ndim == 1 else [dict(enumerate(row)) for row in y.tolist()]
    return list(zip(datasets.as_dicts(X), labels, strict=True))


def one_by_one(model, events):
    decisions = []
    for x, y in events:
        decisions.append(model.predict_one(x))
        model.learn_one(x, y)
    return decisions


def one_vs_rest():
    return preprocessing.StandardScaler() | multiclass.OneVsRestClassifier(linear_model.LogisticRegression())


def per_output():
    return multioutput.PerOutputClassifier(linear_model.LogisticRegression())


def retrained(X, y):
    """LightGBM's likeliest class, or its labels above 0.5, on the schedule of `batch_job`."""

    def predict(targets, start, stop, **objective):
        settings = {"learning_rate": 0.1, "lambda_l2": 5, "num_threads": 1, "verbose": -1, **objective}
        booster = lightgbm.train(settings, lightgbm.Dataset(X[:start], targets[:start]), 100)
        return booster.predict(X[start:stop], num_threads=1)

    decisions, start = np.zeros_like(y), FEWEST_LABELS
    while start < len(y):
        stop = min(int(GROWTH * start), start + LONGEST_WAIT)
        if y.ndim == 1:
            found = predict(y, start, stop, objective="multiclass", num_class=y.max() + 1).argmax(axis=1)
        else:
            found = np.transpose([predict(own, start, stop, objective="binary") > 0.5 for own in y.T])
        decisions[start:stop], start = found, stop
    return decisions


def print_columns(title, header, rows, columns):
    """Print a table again, with only its first column and these."""
    kept = [0, *map(header.index, columns)]
    print_table(title, [header[i] for i in kept], ([row[i] for i in kept] for row in rows))


def classes(folder):
    def figures(name, seed):
        X, y = class_set(folder, name, seed)

        def ours(model, rule=None, delay=0):
            return progressive(MultiClassClassifier(model(), rule=rule), (X, y), delay=delay).value

        rules = None, thresholds.OMMA(), thresholds.Fixed()
        own = [
            v
            for m in (cpe.Logistic, cpe.Boosted)
            for v in (*(ours(m, r) for r in rules), ours(m, None, DELAY))
        ]
        peers = [one_by_one(peer, events_of(X, y)) for peer in (one_vs_rest(), forest.ARFClassifier(seed=0))]
        peers = [[decision or 0 for decision in decisions] for decisions in peers]
        return *own, *(f1_score(y, found, average="macro") for found in (*peers, retrained(X, y)))

    def row(name):
        """Shuttle has classes of a dozen rows, so one shuffle says little."""
        return name, *np.mean([figures(name, seed) for seed in range(3)], axis=0)

    ways = "", ", OMMA", ", argmax", f", {DELAY} rows late"
    own = [model + way for model in ("Logistic", "Boosted") for way in ways]
    header = ["set", *own, "river one-vs-rest", "river forest", "LightGBM"]
    rows = with_mean(map(row, CLASS_SETS))
    print_table("Many classes: macro F1", header, rows)
    alike = "Logistic, argmax", "Boosted, argmax", "LightGBM"
    print_columns("Like for like, each takes the likeliest class: macro F1", header, rows, alike)


def labels(folder):
    @functools.cache
    def decisions_of_peers(name):
        X, y = label_set(folder, name)
        answers = one_by_one(per_output(), events_of(X, y))
        return [[bool(own.get(label)) for label in range(y.shape[1])] for own in answers], retrained(X, y)

    def row(name, average):
        X, y = label_set(folder, name)
        ways = (None, 0), (thresholds.OMMA(), 0), (thresholds.Fixed(), 0), (None, DELAY)
        own = (
            progressive(MultiLabelClassifier(metric=f"{average}_f1", rule=rule), (X, y), delay=delay).value
            for rule, delay in ways
        )
        return name, *own, *(f1_score(y, found, average=average) for found in decisions_of_peers(name))

    header = ["set", "Logistic", "OMMA", "cut at 0.5", f"{DELAY} rows late", "river", "LightGBM"]
    for average in "macro", "micro":
        rows = with_mean(row(name, average) for name in LABEL_SETS)
        print_table(f"Many labels: {average} F1", header, rows)
        alike = "cut at 0.5", "river", "LightGBM"
        print_columns(f"Like for like, each cuts at 0.5: {average} F1", header, rows, alike)


def two(folder):
    def row(name, load):
        X, y = load(folder)
        pairs = [
            (ThresholdClassifier(), y),
            (MultiLabelClassifier(), y[:, None]),
            (ThresholdClassifier(metric="hmean"), y),
            (MultiClassClassifier(metric="hmean"), y),
        ]
        return name, *(progressive(model, (X, labels)).value for model, labels in pairs)

    header = ["stream", "F1, binary", "one label", "H-mean, binary", "two classes"]
    print_table("Two classes", header, with_mean(row(*item) for item in datasets.NINE_STREAMS.items()))


def speed(folder):
    def row(name, ours, peer, events):
        ours().warm_up(arrays=False)
        times = best_of(3, ours=lambda: one_by_one(ours(), events), peer=lambda: one_by_one(peer(), events))
        return name, 1e6 * times["ours"] / len(events), times["peer"] / times["ours"]

    def scaling(count):
        own = events_of(X[:3000], y[:3000, np.random.default_rng(0).permutation(y.shape[1])[:count]])
        time = 1e6 * best_of(3, ours=lambda: one_by_one(MultiLabelClassifier(), own))["ours"] / len(own)
        return count, time, time / count

    rows = [
        row("covtype", MultiClassClassifier, one_vs_rest, events_of(*class_set(folder, "covtype"))[:10_000]),
        row("bibtex", MultiLabelClassifier, per_output, events_of(*label_set(folder, "bibtex"))[:3_000]),
    ]
    print_table("predict_one and learn_one", ["set", "µs an event", "times as fast as river"], rows)
    X, y = label_set(folder, "delicious")
    print_table("delicious", ["labels", "µs an event", "µs a label"], map(scaling, (61, 246, 983)))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    run_parts(__doc__, {"classes": classes, "labels": labels, "two": two, "speed": speed})
