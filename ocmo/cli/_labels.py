"""The options that say how late labels are."""

from __future__ import annotations

import argparse
from typing import Any


def duration(text: str) -> float:
    from ocmo.common.times import parse_duration

    try:
        return parse_duration(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def missing_label(options: argparse.Namespace, model: Any, trained_on: Any) -> Any:
    """`--missing` as `model` takes it. `trained_on` is the positive label of its training, if known."""
    from ocmo.consumers.spellings import spelling_for

    if options.missing is None:
        return None
    try:
        return spelling_for(model, options.positive, trained_on).missing(model.labels, options.missing)
    except ValueError as error:
        raise ValueError(f"--missing: {error}") from None
