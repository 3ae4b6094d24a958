"""`ocmo consume`: events and labels in, decisions out."""

from __future__ import annotations

import argparse
import contextlib
import itertools
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ocmo.cli._files import check_output
from ocmo.cli._labels import add_wait_option, duration, missing_label
from ocmo.cli._logging import add_log_option, logging_to_stderr
from ocmo.cli._models import add_model_options, check_brings_model, new_model
from ocmo.cli._saved import add_pickle_option
from ocmo.cli._startup import load_library

if TYPE_CHECKING:
    from ocmo.consumers import LabelJoiner, PerKey

_DESCRIPTION = """\
Answer JSON events and learn from JSON labels, with a model per key: from
standard input to standard output, or with --broker on Kafka.

  event     {"id": 7, "key": "shop", "at": 1700000000, "x": {"amount": 9.5}}
  label     {"id": 7, "key": "shop", "at": "2023-11-14T23:00:00Z", "y": true}
  decision  {"id": 7, "key": "shop", "label": false, "score": 0.1, ...}"""
_EXAMPLES = """\
examples:
  ocmo consume --window 2h --missing false --checkpoint state.ocmo < in.jsonl
  ocmo consume --window 3d --broker localhost:9092 --topic payments --start shops.ocmo"""
_KAFKA_ONLY = ["topic", "group", "state_dir", "config", "exactly_once"]


def _setting(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError("a setting has the form NAME=VALUE")
    return name, value


def register(commands: Any) -> None:
    parser = commands.add_parser(
        "consume",
        help="decide on a live stream and learn from its late labels, on standard input or Kafka",
        usage="%(prog)s --window TIME [options]",
        description=_DESCRIPTION,
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument_group("labels").add_argument
    add(
        "--window",
        metavar="TIME",
        type=duration,
        required=True,
        help="how long a label may take: 90, 2h, 7d",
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
        default=10**6,
        help="most events to remember per key (default: 1000000)",
    )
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
    add = parser.add_argument_group("state and output").add_argument
    add("--checkpoint", metavar="FILE", help="without Kafka: save the models here, and resume from here")
    add(
        "--checkpoint-every",
        metavar="TIME",
        type=duration,
        default=5.0,
        help="time between saves (default: 5s)",
    )
    add("--keep-checkpoints", metavar="N", type=int, default=3, help="earlier ones to keep (default: 3)")
    add("--max-live", metavar="N", type=int, default=1000, help="models to keep in memory (default: 1000)")
    add("--output", metavar="NAME", help="a file to add decisions to; on Kafka, in place of TOPIC-decisions")
    add(
        "--dead-letters",
        metavar="NAME",
        help="the same for bad messages (standard error, TOPIC-dead-letters)",
    )
    add = parser.add_argument_group("operation").add_argument
    add("--metrics-port", metavar="N", type=int, help="serve Prometheus metrics; needs the metrics extra")
    add("--metrics-host", metavar="HOST", default="127.0.0.1", help="where to listen (default: 127.0.0.1)")
    add("--explain", metavar="N", type=int, default=0, help="give each alert its N strongest reasons")
    add("--control", action="store_true", help="obey control messages; on Kafka, those in TOPIC-control")
    add = parser.add_argument_group("Kafka", "Needs the kafka extra.").add_argument
    add("--broker", metavar="HOST:PORT", help="the bootstrap servers")
    add("--topic", metavar="NAME", help="the topic of both events and labels; a record's key picks its model")
    add("--group", metavar="NAME", help="instances in a group share the partitions (default: ocmo)")
    add("--state-dir", metavar="FOLDER", help="this instance's own folder (default: ocmo-state)")
    add(
        "--config",
        metavar="NAME=VALUE",
        type=_setting,
        action="append",
        help="a librdkafka setting; repeatable",
    )
    add(
        "--config-file",
        metavar="FILE",
        help="such settings, one a line; OCMO_KAFKA_SASL_PASSWORD and the like work too",
    )
    add("--exactly-once", action="store_true", help="commit decisions, models and offsets in one transaction")
    add_log_option(parser)
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> None:
    _check(options)
    load_library()
    from ocmo import consumers

    start = _start(options)
    names = (
        "checkpoint_every",
        "positive",
        "max_live",
        "allow_pickle",
        "shared",
        "control",
        "explain",
        "metrics_port",
        "metrics_host",
    )
    shared = {"start": start, **{name: getattr(options, name) for name in names}}
    with logging_to_stderr(options.log_level), contextlib.ExitStack() as files:
        joiner = _joiner(options, start)
        if options.broker is None:
            output, dead_letters = (
                None if name is None else files.enter_context(_appending(name))
                for name in (options.output, options.dead_letters)
            )
            consumers.consume(
                joiner,
                None,
                output,
                dead_letters=dead_letters,
                checkpoint=options.checkpoint,
                keep_checkpoints=options.keep_checkpoints,
                **shared,
            )
            return
        options.config = _settings_in(options.config_file) | dict(options.config or ())
        given = {name: getattr(options, name) for name in [*_KAFKA_ONLY, "output", "dead_letters"]}
        consumers.consume_kafka(
            joiner, options.broker, **{name: value for name, value in given.items() if value}, **shared
        )


def _check(options: argparse.Namespace) -> None:
    if options.start:
        check_brings_model(options, "--start")
    if options.broker is not None:
        if not options.topic:
            raise ValueError("--broker needs --topic, the topic of the events and labels")
        if options.checkpoint:
            raise ValueError("--checkpoint is for standard input: on Kafka the state is kept in a topic")
        return
    if stray := next((name for name in [*_KAFKA_ONLY, "config_file"] if getattr(options, name)), None):
        raise ValueError(f"--{stray.replace('_', '-')} is for Kafka, so it needs --broker")
    if sys.stdin is None:
        raise ValueError("standard input is closed")
    check_output("--checkpoint", options.checkpoint, options.output, options.dead_letters, options.start)


def _settings_in(path: str | None) -> dict[str, str]:
    lines = Path(path).read_text("utf-8-sig").splitlines() if path else []
    settings = {}
    for number, line in enumerate(map(str.strip, lines), 1):
        name, equals, value = line.partition("=")
        if line and not line.startswith("#"):
            if not equals:  # The line is not shown, since it may be a secret.
                raise ValueError(f"{path}, line {number}: a setting has the form NAME=VALUE")
            settings[name.strip()] = value.strip()
    return settings


def _appending(name: str) -> Any:
    file = open(name, "ab")  # noqa: SIM115
    if file.seekable() and file.tell():
        with open(name, "rb") as written:
            written.seek(-1, 2)
            file.write(b"" if written.read() == b"\n" else b"\n")  # A kill may have cut the last line short.
    return file


def _start(options: argparse.Namespace) -> PerKey | None:
    from ocmo.cli._saved import load_per_key

    if options.start is None:
        return None
    start = load_per_key(options.start, options.allow_pickle)
    if options.metric is not None:
        for model in itertools.chain([start.template], (start[key] for key in start)):
            getattr(model, "model", model).metric = options.metric
    return start


def _joiner(options: argparse.Namespace, start: PerKey | None) -> LabelJoiner:
    from ocmo.consumers import LabelJoiner
    from ocmo.consumers.handler import classifier_of

    model = new_model(options) if start is None else classifier_of(start.template)
    missing = missing_label(options, model, None if start is None else start.reading.get("positive"))
    settings = {
        name: getattr(options, name) for name in ("wait", "explore", "holdout", "seed", "max_pending")
    }
    return LabelJoiner(model, options.window, missing, **settings)
