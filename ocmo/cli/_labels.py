"""The options that say how late labels are."""

from __future__ import annotations

import argparse
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ocmo.classifier import ThresholdClassifier


def duration(text: str) -> float:
    from ocmo.common.times import parse_duration

    try:
        return parse_duration(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def missing_label(options: argparse.Namespace, model: ThresholdClassifier, trained_on: Any) -> Any:
    """`--missing` as `model` takes it. `trained_on` is the positive label of its training, if known."""
    from ocmo.consumers.handler import label_reader

    if options.missing is None:
        return None
    given = {"true": True, "false": False}.get(options.missing.lower(), options.missing)
    try:
        positive = label_reader(options.positive, trained_on, model.labels.declared)(given)
    except ValueError as error:
        raise ValueError(f"--missing: {error}") from None
    return model.labels.pair[positive] if model.labels.declared in (False, True) else positive
