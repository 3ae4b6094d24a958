"""The speed of the served path: events with ids and a time, through a joiner, beside river's pipeline."""

import functools
import gc

from river import compose, linear_model, preprocessing

import ocmo
from benchmarks import datasets, report_tables
from benchmarks.common import print_table, run_parts
from benchmarks.cpu_time import timed
from ocmo import cpe
from ocmo.consumers import LabelJoiner

EVENTS = 40_000
EVENTS_TO_WARM_UP = 4_000
ROUNDS = 3
PRICED_BUDGET = "cost@tp=5,fp=5,fn=amount+alerts=20/1d"
MODELS = {
    "Logistic": lambda: ocmo.ThresholdClassifier(),
    "Boosted": lambda: ocmo.ThresholdClassifier(cpe.Boosted()),
    "Boosted with a priced budget": lambda: ocmo.ThresholdClassifier(cpe.Boosted(), PRICED_BUDGET),
}


def cards(folder):
    """The first events, each with its time and label."""
    table = report_tables.load(folder, "cards")
    rows = datasets.as_dicts(table.features.iloc[:EVENTS])
    return list(zip(rows, table.times[:EVENTS].tolist(), table.labels[:EVENTS].tolist(), strict=True))


def through_pipeline(events):
    """The encoder drops its zeros, or else it would give thousands for each event and be far slower."""
    categories = compose.SelectType(str) | preprocessing.OneHotEncoder(drop_zeros=True)
    numbers = compose.SelectType(float) | preprocessing.StandardScaler()
    model = (categories + numbers) | linear_model.LogisticRegression()
    for x, _, y in events:
        model.predict_one(x)
        model.learn_one(x, y)


def through_joiner(build, wait, events):
    """Each positive is reported at once, and every event is learned by the end."""
    joiner = LabelJoiner(build(), window=report_tables.DAY, missing=False, wait=wait)
    for id, (x, at, y) in enumerate(events):
        joiner.decide(id, x, at)
        if y:
            joiner.label(id, True, at)
    joiner.flush()


def microseconds(run, events):
    gc.collect()
    return timed(lambda: run(events))[1] / len(events) * 1e6


def compare(folder, wait):
    events = cards(folder)
    gc.freeze()  # The collector need not walk the events.

    def row(name):
        runs = functools.partial(through_joiner, MODELS[name], wait), through_pipeline
        for run in runs:
            run(events[:EVENTS_TO_WARM_UP])
        # They take turns, so that a noisy spell hits both.
        rounds = [[microseconds(run, events) for run in runs] for _ in range(ROUNDS)]
        ours, theirs = map(min, zip(*rounds, strict=True))
        return name, f"{ours:.1f}", f"{theirs:.1f}", f"{theirs / ours:.2f}"

    header = ["model", "µs an event", "the pipeline, µs", "speed against the pipeline"]
    print_table(f"{EVENTS:,} events of cards, with wait={wait!r}", header, map(row, MODELS))


if __name__ == "__main__":
    run_parts(
        __doc__,
        {"early": functools.partial(compare, wait="auto"), "waiting": functools.partial(compare, wait=True)},
    )
