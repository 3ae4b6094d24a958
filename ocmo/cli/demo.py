"""`ocmo demo`: plain river beside ocmo, on data that river bundles."""

from __future__ import annotations

import argparse
import time
from collections.abc import Iterator
from typing import Any

Events = list[tuple[dict[str, Any], bool]]


def register(commands: Any) -> None:
    summary = "compare plain river with ocmo on real data; needs no download"
    parser = commands.add_parser("demo", help=summary, description=summary)
    parser.add_argument(
        "--metric", default="f1", help="what to optimise, such as f2, hmean or mcc (default: f1)"
    )
    parser.set_defaults(run=run)


def _streams() -> Iterator[tuple[str, Events]]:
    from river import datasets

    yield "Image segments: is it cement?", [(x, y == "cement") for x, y in datasets.ImageSegments()]
    yield "Yeast genes: function class 8?", [(x, y["Class8"]) for x, y in datasets.Yeast()]
    yield "Shuttle sensors: an anomaly?", [(x, bool(y)) for x, y in datasets.Shuttle()]


def run(options: argparse.Namespace) -> None:
    from river import linear_model, preprocessing

    from ocmo import ThresholdClassifier, cpe

    def river_model() -> Any:
        return preprocessing.StandardScaler() | linear_model.LogisticRegression()

    default = ThresholdClassifier(metric=options.metric)
    print("Progressive validation: each event is predicted, then learned.", flush=True)
    boosted = ThresholdClassifier(cpe.Boosted(), options.metric)
    for model in default, boosted:
        model.warm_up(arrays=False)  # Compiling is not part of the timing.
    for title, events in _streams():
        print(f"\n{title} {len(events):,} events, {sum(y for _, y in events) / len(events):.1%} positive")
        print(f"  {'':<44}{type(default.metric).__name__:>16}{'threshold':>11}{'events/s':>11}")
        models = {
            "ocmo: cpe.Boosted()": boosted.clone(),
            "ocmo: defaults": default.clone(),
            "river: StandardScaler | LogisticRegression": river_model(),
            "ocmo: the same, with a learned threshold": ThresholdClassifier(river_model(), options.metric),
        }
        for name, model in models.items():
            predictions = []
            start = time.perf_counter()
            for x, y in events:
                predictions.append(model.predict_one(x))
                model.learn_one(x, y)
            speed = len(events) / (time.perf_counter() - start)
            metric = default.metric.clone()
            for (_, y), prediction in zip(events, predictions, strict=True):
                metric.update(y, prediction)
            print(
                f"  {name:<44}{metric.get():>16.3f}{getattr(model, 'threshold', 0.5):>11.3f}{speed:>11,.0f}"
            )
