"""The library's log, on standard error."""

from __future__ import annotations

import argparse
import contextlib
import logging
import warnings
from collections.abc import Iterator


def add_log_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--log-level",
        metavar="LEVEL",
        type=str.lower,
        choices=["debug", "info", "warning", "error"],
        default="info",
        help="debug, info (the default), warning or error",
    )


@contextlib.contextmanager
def logging_to_stderr(level: str) -> Iterator[None]:
    handler = logging.StreamHandler()
    logger = logging.getLogger("ocmo")
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(name)s: %(message)s"))
    # Every Kafka client gets the same settings, and warns of those that are meant for another kind.
    handler.addFilter(lambda record: "CONFWARN" not in record.getMessage())
    warnings.filterwarnings("ignore", "LabelJoiner: ")  # It is logged too.
    previous = logger.level
    logger.setLevel(level.upper())
    logging.root.addHandler(handler)
    try:
        yield
    finally:
        logging.root.removeHandler(handler)
        logger.setLevel(previous)
