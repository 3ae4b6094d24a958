"""`ocmo inspect`: what is in a saved model."""

from __future__ import annotations

import argparse
import heapq
import itertools
import json
from collections.abc import Hashable, Iterator, Mapping
from typing import Any

from ocmo.cli._files import check_input
from ocmo.cli._saved import add_pickle_option, learner_of
from ocmo.cli._startup import load_library
from ocmo.common.text import aligned_columns, count, printable, short_number


def register(commands: Any) -> None:
    parser = commands.add_parser(
        "inspect",
        help="show a saved model's settings, threshold, counts and strongest features",
        description="Show a saved model's settings, threshold, counts and strongest features. A feature's "
        "strength is the change in log odds for one standardised unit of it; for boosted trees, "
        "its typical size either way.",
    )
    parser.add_argument("model", metavar="MODEL", help="a file from `ocmo evaluate --save` or ocmo.save")
    parser.add_argument(
        "--top", metavar="N", type=int, default=10, help="how many features or keys (default: 10)"
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    add_pickle_option(parser)
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> None:
    if options.top < 0:
        raise ValueError(f"--top must be at least 0, got {options.top}")
    check_input(options.model)
    load_library()

    from ocmo.persist import saved

    model, notes = saved.read(options.model, options.allow_pickle)
    facts = _facts(model, options.top)
    if notes.get("reading"):
        facts["reading"] = notes["reading"]
    print(json.dumps(facts, default=str) if options.json else "\n".join(_lines(facts)))


def _facts(thing: Any, top: int) -> dict[str, Any]:
    from ocmo import ThresholdClassifier, consumers, thresholds
    from ocmo.evaluate.figures import class_figures
    from ocmo.many import ManyClassifier
    from ocmo.metrics.names import as_objective, name_of

    facts: dict[str, Any] = {"settings": repr(thing)}
    if callable(getattr(thing, "stats", None)):
        facts["stats"] = dict(thing.stats())
    if isinstance(thing, ThresholdClassifier | thresholds.Rule):
        cells = thing.confusion
        metric = as_objective(thing.metric or "f1")
        rule = thing.rule if isinstance(thing, ThresholdClassifier) else thing
        facts |= {
            "threshold": thing.threshold,
            "n": cells.total,
            "metric": name_of(metric),
            "value": rule.metric_so_far(metric),
            "precision": cells.precision,
            "recall": cells.recall,
            "confusion": dict(zip(("tp", "fp", "fn", "tn"), cells, strict=True)),
        }
    if isinstance(inner := getattr(thing, "model", thing), ManyClassifier):
        facts["classes"] = {str(name): class_figures(cells) for name, cells in inner.confusion.items()}
    if isinstance(thing, consumers.PerKey) and hasattr(thing.template, "stats"):
        facts["models"] = {str(key): thing[key].stats() for key in itertools.islice(thing, top)}
    learner = learner_of(thing)
    if hasattr(learner, "strengths"):
        strengths = learner.strengths()
        is_hashed = learner.hash_bits is not None and not learner.reads_times
        strongest = heapq.nlargest(top, strengths, key=lambda feature: abs(strengths[feature]))
        facts["n_features"] = len(strengths)
        facts["features"] = [
            {"name": f"slot {feature}" if is_hashed else _name(feature), "strength": strengths[feature]}
            for feature in strongest
        ]
    return facts


def _name(feature: Hashable) -> str:
    return "=".join(map(str, feature)) if isinstance(feature, tuple) else str(feature)


def _lines(facts: Mapping[str, Any]) -> Iterator[str]:
    yield from map(printable, facts["settings"].split("\n"))
    fields = list(_fields(facts))
    width = max((len(name) for name, _ in fields), default=0)
    if fields:
        yield ""
    yield from (printable(f"{name:<{width}}  {value}") for name, value in fields)
    if facts.get("models"):
        first = next(iter(facts["models"].values()))
        names = [name for name in ("events", "threshold", "value", "alert_rate") if name in first]
        by_key = [
            [printable(key), count(stats["events"]), *(short_number(stats[name]) for name in names[1:])]
            for key, stats in facts["models"].items()
        ]
        yield ""
        yield aligned_columns([["key", *names], *by_key])
    if facts.get("classes"):
        from ocmo.evaluate.figures import class_rows

        yield ""
        yield aligned_columns(class_rows(facts["classes"]))
    if facts.get("features"):
        rows = [[printable(feature["name"]), f"{feature['strength']:+.3f}"] for feature in facts["features"]]
        yield ""
        yield aligned_columns([[f"strongest of {facts['n_features']:,} features", "log odds"], *rows])


def _fields(facts: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    if "threshold" in facts:
        yield "threshold", short_number(facts["threshold"])
        yield "events", count(facts["n"])
        yield "confusion", ", ".join(f"{name} {count(cell)}" for name, cell in facts["confusion"].items())
        yield facts["metric"], f"{facts['value']:.4f}"
        yield from ((name, f"{facts[name]:.4f}") for name in ("precision", "recall"))
    for name, value in facts.get("stats", {}).items():
        if "threshold" not in facts or name not in (*facts, "events"):
            yield str(name).replace("_", " "), short_number(value) if isinstance(value, float) else str(value)
    reading = facts.get("reading", {})
    if "labels" in reading:
        yield "labels", "{1} is positive, {0} is negative".format(*reading["labels"])
    roles = reading | (
        {"target": ", ".join(reading["label_columns"])} if reading.get("label_columns") else {}
    )
    yield from ((role, roles[role]) for role in ("target", "weight", "score", "time") if roles.get(role))
    kinds = reading.get("columns", {})
    for kind in dict.fromkeys(kinds.values()):
        names = [name for name in kinds if kinds[name] == kind]
        more = f" and {len(names) - 8:,} more" if len(names) > 8 else ""
        yield f"{kind} columns", ", ".join(names[:8]) + more
