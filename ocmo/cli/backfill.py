"""`ocmo backfill`: a model per key from history files."""

from __future__ import annotations

import argparse
import os
from typing import Any

from ocmo.cli._files import add_reading_options, check_output, reading_options
from ocmo.cli._labels import add_wait_option, duration, missing_label
from ocmo.cli._logging import add_log_option, logging_to_stderr
from ocmo.cli._models import add_model_options, new_model
from ocmo.cli._startup import load_library
from ocmo.cli._times import add_time_options, time_reader

_DESCRIPTION = """\
Train a model from history, or one for each key, and save a file for
`ocmo consume --start`. With --window, events and labels are replayed in order of
time, and young events still wait for their labels in that file. After a crash,
the same command carries on."""
_EXAMPLES = """\
examples:
  ocmo backfill payments.csv --target fraud --id payment --time at \\
      --label-time reported_at --window 60d --missing false --save start.ocmo
  ocmo backfill history/ --key shop --target fraud --drop id --save shops.ocmo
  ocmo backfill /mnt/history --key shop --target fraud --time at \\
      --scheduler tcp://localhost:8786 --save /mnt/shops.ocmo"""
_PASSED_ON = ("key", "time", "id", "label_time", "window", "wait", "as_of", "workers", "scheduler")


def register(commands: Any) -> None:
    parser = commands.add_parser(
        "backfill",
        help="train a model, or one per key, from history files, on processes or Dask",
        usage="%(prog)s HISTORY --target COL --save FILE [options]",
        description=_DESCRIPTION,
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add(
        "folder",
        metavar="HISTORY",
        help="a CSV, TSV, JSON Lines or Parquet file, or a folder of them, read in order of name",
    )
    add("--save", metavar="FILE", required=True, help="where the models go")
    add("--key", metavar="COL", help="the column that picks a row's model; by default there is one model")
    add("--time", metavar="COL", help="order each key's rows by this column of numbers or dates")
    add = parser.add_argument_group(
        "late labels", "Without --window, each label is learned at once."
    ).add_argument
    add(
        "--window",
        metavar="TIME",
        type=duration,
        help="how long a label may take: 90, 2h, 7d; needs --id and --time",
    )
    add("--id", metavar="COL", help="each event's id, as its later label will give it")
    add("--label-time", metavar="COL", help="when its label came; a row with a blank one gets no label")
    add("--missing", metavar="LABEL", help="the label of an event that got none; by default it is dropped")
    add_wait_option(add)
    add(
        "--as-of",
        metavar="TIME",
        help="leave out later events and labels (default: the time of the latest event)",
    )
    add_time_options(parser)
    add_reading_options(parser)
    add_model_options(parser, many=False)
    add = parser.add_argument_group("workers").add_mutually_exclusive_group().add_argument
    add("--workers", metavar="N", type=int, help="how many local processes (default: one per core)")
    add("--scheduler", metavar="ADDRESS", help="use this Dask cluster, which must see the same paths")
    add_log_option(parser)
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> None:
    os.stat(options.folder)
    check_output("--save", options.save, options.folder)
    load_library()
    from ocmo.consumers import backfill

    model = new_model(options)
    others = {name: getattr(options, name) for name in _PASSED_ON}
    others |= time_reader(options, model.active_rule.needs_time).notes
    missing = missing_label(options, model, None)
    with logging_to_stderr(options.log_level):
        models = backfill(
            model, options.folder, options.save, missing=missing, **others, **reading_options(options)
        )
    what = "the model" if options.key is None else f"the models of {len(models):,} keys"
    print(f"saved {what} in {options.save}")
