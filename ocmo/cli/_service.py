"""The options that `consume` and `serve` share, and the joiner that they describe."""

from __future__ import annotations

import argparse
import itertools
from typing import TYPE_CHECKING, Any

from ocmo.cli._labels import add_wait_option, duration, missing_label
from ocmo.cli._models import add_model_options, check_brings_model, new_model
from ocmo.cli._saved import add_pickle_option, load_per_key
from ocmo.cli._times import Seconds, add_time_options, default_unit

if TYPE_CHECKING:
    from ocmo.consumers import LabelJoiner, PerKey

_NEEDS_WINDOW = "--window is required: how long a label may take"
_LABEL_DEFAULTS = {"wait": "auto", "explore": 0.0, "holdout": 0.0, "seed": 0}


def add_service_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("labels").add_argument
    add(
        "--window",
        metavar="TIME",
        type=duration,
        help="how long a label may take: 90, 2h, 7d (default: that of a --start that has one)",
    )
    add("--missing", metavar="LABEL", help="the label of an event that got none; by default it is dropped")
    add("--positive", metavar="LABEL", help="the positive label; the usual pairs need none")
    add_wait_option(add)
    add("--no-wait", dest="wait", action="store_false", help="as --wait false: if both classes are reported")
    add("--explore", metavar="SHARE", type=float, default=0.0, help="if only alerts get labels: share to add")
    add(
        "--holdout",
        metavar="SHARE",
        type=float,
        default=0.0,
        help="if blocks get no labels: share to let through",
    )
    add("--seed", metavar="N", type=int, default=0, help="for --explore and --holdout (default: 0)")
    add(
        "--max-pending",
        metavar="N",
        type=int,
        help="most events to remember per key (default: a million in memory, a billion on disk)",
    )
    add_time_options(parser)
    model = add_model_options(parser)
    model.add_argument("--start", metavar="FILE", help="start from a saved model, or from a backfill")
    model.add_argument(
        "--score", metavar="NAME", help="take the scores from a feature; learn only the threshold"
    )
    model.add_argument(
        "--shared",
        action="store_true",
        help="one model for all keys (on Kafka, for each partition), with the key as a feature",
    )
    add_pickle_option(model)
    add = model.add_argument
    add("--max-live", metavar="N", type=int, default=1000, help="models to keep in memory (default: 1000)")
    add("--explain", metavar="N", type=int, default=0, help="give each alert its N strongest reasons")
    parser.set_defaults(refuse=parser.error)


def check_service_options(options: argparse.Namespace) -> None:
    if options.start:
        check_brings_model(options, "--start")
    elif options.window is None:
        options.refuse(_NEEDS_WINDOW)


def start_of(options: argparse.Namespace) -> PerKey | None:
    if options.start is None:
        return None
    start = load_per_key(options.start, options.allow_pickle)
    if options.metric is not None:
        for model in itertools.chain([start.template], (start[key] for key in start)):
            getattr(model, "model", model).metric = options.metric
    return start


def joiner_of(options: argparse.Namespace, start: PerKey | None, *, is_on_disk: bool) -> LabelJoiner:
    """Label options that are not given come from a backfill, or with no `--window` from any joiners."""
    from ocmo.consumers import LabelJoiner
    from ocmo.consumers.joiner import MOST_ON_DISK
    from ocmo.consumers.starts import classifier_of, is_history

    model = new_model(options) if start is None else classifier_of(start.template)
    settings = {name: getattr(options, name) for name in ("window", "max_pending", *_LABEL_DEFAULTS)}
    reading = {} if start is None else start.reading
    settings["missing"] = missing_label(options, model, reading.get("positive"))
    saved = None if start is None else start.template
    if isinstance(saved, LabelJoiner) and (options.window is None or is_history(start)):
        for name in ("window", "missing", *_LABEL_DEFAULTS):
            if settings[name] == _LABEL_DEFAULTS.get(name):
                settings[name] = getattr(saved, name)
        settings["max_pending"] = saved.max_pending if options.max_pending is None else options.max_pending
    if settings["window"] is None:
        options.refuse(_NEEDS_WINDOW)
    if options.max_pending is None and is_on_disk:
        settings["max_pending"] = MOST_ON_DISK
    return LabelJoiner(model, **settings)


def time_options(options: argparse.Namespace, joiner: LabelJoiner, start: PerKey | None) -> dict[str, Any]:
    """For a `Service`. Live times need not be spelt as those of a backfill were, but are counted alike."""
    unit = default_unit(options, joiner.model.active_rule.needs_time)
    if start is not None and (
        options.window is None or (unit is None and isinstance(options.window, Seconds))
    ):
        unit = "auto" if "time_unit" in start.reading else None
    return {"time_format": options.time_format, "time_unit": options.time_unit or unit}
