"""`ocmo compile`: fill the cache of kernels, so that no later run waits for the compiler."""

from __future__ import annotations

import argparse
from typing import Any


def register(commands: Any) -> None:
    summary = "compile the kernels now, so that no later run waits for them"
    parser = commands.add_parser("compile", help=summary, description=summary)
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> None:
    from ocmo import ThresholdClassifier, cpe

    for model in cpe.Logistic(), cpe.Boosted():
        ThresholdClassifier(model).warm_up()
