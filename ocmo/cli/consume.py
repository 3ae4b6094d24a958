"""`ocmo consume`: events and labels in, decisions out."""

from __future__ import annotations

import argparse
import contextlib
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ocmo.cli._files import check_output
from ocmo.cli._labels import duration
from ocmo.cli._logging import add_log_option, logging_to_stderr
from ocmo.cli._service import add_service_options, check_service_options, joiner_of, start_of, time_options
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
  ocmo consume --window 3d --broker localhost:9092 --topic payments --start shops.ocmo
  ocmo consume --window 30d --missing false --broker localhost:9092 --topic payments \\
      --one-model --labels-topic chargebacks --id-field payment_id"""
_FOR_BOTH = [
    *("checkpoint_every", "positive", "max_live", "allow_pickle", "shared"),
    *("control", "explain", "metrics_port", "metrics_host", "one_model"),
]
_KAFKA_ONLY = ["topic", "group", "state_dir", "config", "exactly_once", "labels_topic", "schema_registry"]
_FIELDS = {
    "id": "the id that an event and its label share (default: id)",
    "time": "the time of an event or a label (default: that of the Kafka record)",
    "key": "the key that picks the model (default: that of the Kafka record)",
    "label": "the label; reports of positives that come apart from the events need none",
    "label_time": "the time of a label, if it has another name",
}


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
    add_service_options(parser)
    _add_input_options(parser)
    add = parser.add_argument_group("state and output").add_argument
    add("--checkpoint", metavar="FILE", help="without Kafka: keep the models and pending events here")
    add(
        "--checkpoint-every",
        metavar="TIME",
        type=duration,
        default=5.0,
        help="time between saves (default: 5s)",
    )
    add("--keep-checkpoints", metavar="N", type=int, default=3, help="earlier ones to keep (default: 3)")
    add("--output", metavar="NAME", help="a file to add decisions to; on Kafka, in place of TOPIC-decisions")
    add(
        "--dead-letters",
        metavar="NAME",
        help="the same for bad messages (standard error, TOPIC-dead-letters)",
    )
    add = parser.add_argument_group("operation").add_argument
    add("--metrics-port", metavar="N", type=int, help="serve Prometheus metrics; needs the metrics extra")
    add("--metrics-host", metavar="HOST", default="127.0.0.1", help="where to listen (default: 127.0.0.1)")
    add("--control", action="store_true", help="obey control messages; on Kafka, those in TOPIC-control")
    add = parser.add_argument_group("Kafka", "Needs the kafka extra.").add_argument
    add("--broker", metavar="HOST:PORT", help="the bootstrap servers")
    add("--topic", metavar="NAME", help="the events, and any labels; a record's key picks its model")
    add("--labels-topic", metavar="NAME", help="labels to merge with the events by time, in any partitions")
    add("--schema-registry", metavar="URL", help="for records in Avro, JSON Schema or Protobuf")
    add("--group", metavar="NAME", help="instances in a group share the work, or stand by (default: ocmo)")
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


def _add_input_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("input").add_argument
    add("--one-model", action="store_true", help="one model, history and budget for all keys and partitions")
    add("--labels-file", metavar="FILE", help="without Kafka: labels to merge with the events by time")
    add = parser.add_argument_group("flat records", "All fields but these are features.").add_argument
    for role, meaning in _FIELDS.items():
        add(f"--{role.replace('_', '-')}-field", metavar="NAME", help=meaning)


def _fields_of(options: argparse.Namespace) -> dict[str, str]:
    return {role: name for role in _FIELDS if (name := getattr(options, f"{role}_field")) is not None}


def run(options: argparse.Namespace) -> None:
    _check(options)
    load_library()
    start = start_of(options)
    with logging_to_stderr(options.log_level):
        joiner = joiner_of(options, start, is_on_disk=bool(options.checkpoint))
        (_run_on_lines if options.broker is None else _run_on_kafka)(options, joiner, start)


def _run_on_lines(options: argparse.Namespace, joiner: LabelJoiner, start: PerKey | None) -> None:
    from ocmo.consumers import PerKey
    from ocmo.consumers.lines import running
    from ocmo.consumers.service import Service

    service = Service(
        joiner,
        start,
        options.positive,
        options.shared,
        options.explain,
        options.control,
        options.one_model,
        **time_options(options, joiner, start),
    )
    service.use(PerKey(service.template, max_live=options.max_live))
    state = None
    if options.checkpoint:
        state = running.State(
            Path(options.checkpoint),
            options.checkpoint_every,
            options.keep_checkpoints,
            options.max_live,
            options.allow_pickle,
        )
    with service.serving_metrics(options.metrics_host, options.metrics_port), contextlib.ExitStack() as files:
        output, dead_letters = (
            None if name is None else files.enter_context(_appending(name))
            for name in (options.output, options.dead_letters)
        )
        running.run(service, None, output, dead_letters, state, options.labels_file, _fields_of(options))


def _run_on_kafka(options: argparse.Namespace, joiner: LabelJoiner, start: PerKey | None) -> None:
    from ocmo.consumers import consume_kafka

    options.config = _settings_in(options.config_file) | dict(options.config or ())
    always = {name: getattr(options, name) for name in _FOR_BOTH}
    always["fields"] = _fields_of(options)
    given = {
        name: value for name in [*_KAFKA_ONLY, "output", "dead_letters"] if (value := getattr(options, name))
    }
    consume_kafka(
        joiner, options.broker, start=start, **given, **always, **time_options(options, joiner, start)
    )


def _check(options: argparse.Namespace) -> None:
    check_service_options(options)
    if options.broker is not None:
        if not options.topic:
            raise ValueError("--broker needs --topic, the topic of the events and labels")
        if options.checkpoint:
            raise ValueError("--checkpoint is for standard input: on Kafka the state is kept in a topic")
        if options.labels_file:
            raise ValueError("--labels-file is for standard input: on Kafka, give --labels-topic")
        return
    if stray := next((name for name in [*_KAFKA_ONLY, "config_file"] if getattr(options, name)), None):
        raise ValueError(f"--{stray.replace('_', '-')} is for Kafka, so it needs --broker")
    if sys.stdin is None:
        raise ValueError("standard input is closed")
    others = options.output, options.dead_letters, options.start, options.labels_file
    check_output("--checkpoint", options.checkpoint, *others)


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
