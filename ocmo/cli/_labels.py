"""The options that say how late labels are."""

from __future__ import annotations

import argparse
import re
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ocmo.classifier import ThresholdClassifier

_SECONDS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}


def duration(text: str) -> float:
    if not (match := re.fullmatch(r"(\d*\.?\d+(?:e\+?\d+)?)\s*([smhd]?)", text.strip().lower())):
        raise argparse.ArgumentTypeError(f"{text!r} is no duration, such as 90, 30s, 15m, 2h or 7d")
    return float(match[1]) * _SECONDS[match[2]]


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
