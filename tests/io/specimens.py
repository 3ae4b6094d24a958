"""A trained object of every class that can be saved.

`python -m tests.io.specimens` writes them as the fixtures of a new format. Those of a released format
are never written again: later releases must open them as they are.
"""

import json
import pickle
from pathlib import Path

import ocmo
from ocmo import baselines, consumers, cpe, features, metrics, thresholds
from ocmo.base.state import FORMAT_VERSION
from tests.catalogue import GOALS, METRICS
from tests.helpers import calibrated_scores, linear_events, linear_rows
from tests.io import stores

FIXTURES = Path(__file__).parent / "fixtures"
EVENTS = [({**x, "shop": f"s{row % 3}", 7: 1.0}, y) for row, (x, y) in enumerate(linear_events(80))]
SCORES = [
    (score, y) for score, y in zip(*(part.tolist() for part in calibrated_scores(80, 0, 0.3)), strict=True)
]


def untrained():
    joiner = consumers.LabelJoiner(ocmo.ThresholdClassifier(rule=thresholds.OMMA()), 5, False, explore=0.5)
    things = [
        ocmo.ThresholdClassifier(metric="recall@precision=0.5"),
        *(cpe.Logistic(), cpe.Network(), cpe.AveragedSGD(hash_bits=6), cpe.Pegasos(0.01, loss="hinge")),
        *(cpe.Calibrated(cpe.Pegasos(0.01)), cpe.Precomputed("a")),
        *(cpe.Boosted(hash_bits=8), cpe.WithHistory(cpe.Logistic())),
        *(cpe.Rescaled(cpe.Logistic(), [0, 1], [0.2, 0.6]), cpe.Fitted(len), metrics.AlertBudget(3, 10)),
        *(thresholds.Priced("cost@fp=1,fn=4"), thresholds.Budgeted("alerts=3/10")),
        *(thresholds.Bands("f2", "f0.5"), thresholds.Segmented("shop")),
        *(thresholds.Adaptive(), thresholds.OCMO(), thresholds.FOFO(), thresholds.OFO(), thresholds.OMMA()),
        *(
            thresholds.Fixed(0.3),
            metrics.ConfusionMatrix(half_life=20),
            *(m.clone() for m in METRICS + GOALS),
        ),
        *(baselines.STAMP(first_stage=10), baselines.SPADE(), baselines.OMCSL(), baselines.SVMPerf()),
        *(ocmo.MultiClassClassifier(), ocmo.MultiLabelClassifier(cpe.Network(), "micro_f1", k=1)),
        *(metrics.Macro("f2"), metrics.Micro(), metrics.CostMatrix({True: {False: 4}})),
        features.Reader(categorical="shop", drop=7),
        *(joiner, consumers.PerKey(joiner, max_live=1)),
    ]
    return {type(thing).__name__: thing for thing in things}


def play(thing, start, stop, learn=True):
    """Use `thing` on some events, whatever it is. Returns the numbers that it gave."""
    if isinstance(thing, baselines.SVMPerf):
        X, y = linear_rows(80)
        return (thing if start else thing.fit(X, y)).decision_function(X[start:stop]).tolist()
    if isinstance(thing, features.Reader):
        return [len(thing.transform_one(x)) for x, _ in EVENTS[start:stop]]
    return [_step(thing, row, learn) for row in range(start, stop)]


def _step(thing, row, learn):
    (x, y), (score, label) = EVENTS[row], SCORES[row]
    if isinstance(thing, consumers.PerKey):
        thing = thing[x["shop"]]
    if isinstance(thing, consumers.LabelJoiner):
        if not learn:
            return thing.model.score_one(x) + thing.stats()["pending"]
        thing.label(row + 1 - row % 2 * 4, y, row)
        return thing.decide(row, x, row).score
    if isinstance(thing, thresholds.Budgeted):
        answer, update = (
            thing.threshold + thing.confusion.tp,
            lambda: thing.settle(score, label, 1.0, thing.serve(score, 1.0, row)),
        )
    elif isinstance(thing, thresholds.Rule):
        answer, update = thing.threshold + thing.confusion.tp, lambda: thing.update(score, label)
    elif hasattr(thing, "classes"):
        truth = x["shop"] if isinstance(thing, ocmo.MultiClassClassifier) else [x["shop"], *["odd"] * y]
        answer = sum(p * p for p in thing.score_one(x).values()) + thing.stats()["value"]
        update = lambda: thing.learn_one(x, truth)  # noqa: E731
    elif hasattr(thing, "score_one"):
        answer, update = thing.score_one(x) + getattr(thing, "threshold", 0), lambda: thing.learn_one(x, y)
    else:
        answer = thing.get() if isinstance(thing, metrics.Metric) else thing.tp
        update = lambda: thing.update(label, score > 0.3)  # noqa: E731
    if learn:
        update()
    return answer


def trained():
    things = untrained()
    for thing in things.values():
        play(thing, 0, 40)
    return things


def answers(thing):
    """What shows that a saved object came back whole, however a later release goes on to learn."""
    return play(thing, 40, 46, learn=False)


if __name__ == "__main__":
    folder, things = FIXTURES / f"format-{FORMAT_VERSION}", trained()
    folder.mkdir(parents=True, exist_ok=True)
    for name, thing in things.items():
        ocmo.save(thing, folder / f"{name}.ocmo")
    stores.write(folder / "stores")
    (folder / "all.pickle").write_bytes(pickle.dumps(things, 5))
    lines = (f"{json.dumps(name)}: {json.dumps(answers(thing))}" for name, thing in things.items())
    (folder / "answers.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
