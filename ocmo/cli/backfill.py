"""`ocmo backfill`: a model per key from history files."""

from __future__ import annotations

import argparse
import os
from typing import Any

from ocmo.cli._files import add_reading_options, check_output, reading_options
from ocmo.cli._logging import add_log_option, logging_to_stderr
from ocmo.cli._models import add_model_options, new_model
from ocmo.cli._startup import load_library

_DESCRIPTION = """\
Train a model for each key in a folder of tables, and save them in one file for
`ocmo consume --start`. After a crash, the same command carries on."""
_EXAMPLES = """\
examples:
  ocmo backfill history/ --key shop --target fraud --drop id --save shops.ocmo
  ocmo backfill /mnt/history --key shop --target fraud --time at \\
      --scheduler tcp://localhost:8786 --save /mnt/shops.ocmo"""


def register(commands: Any) -> None:
    parser = commands.add_parser(
        "backfill",
        help="train a model per key from a folder of history files, on processes or Dask",
        usage="%(prog)s FOLDER --key COL --target COL --save FILE [options]",
        description=_DESCRIPTION,
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("folder", metavar="FOLDER", help="CSV, TSV, JSON Lines or Parquet files, learned in order of name")
    add("--save", metavar="FILE", required=True, help="where the models go")
    add("--key", metavar="COL", required=True, help="the column that picks a row's model")
    add("--time", metavar="COL", help="order each key's rows by this column of numbers or ISO 8601 times")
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

    others = {name: getattr(options, name) for name in ("key", "time", "workers", "scheduler")}
    with logging_to_stderr(options.log_level):
        models = backfill(
            new_model(options), options.folder, options.save, **others, **reading_options(options)
        )
    print(f"saved the models of {len(models):,} keys in {options.save}")
