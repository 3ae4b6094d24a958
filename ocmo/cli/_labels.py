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
    from ocmo.consumers.handler import label_reader, read_classes
    from ocmo.many import ManyClassifier

    if options.missing is None:
        return None
    if isinstance(model, ManyClassifier):
        is_none = not model.labels.exclusive and options.missing.lower() == "false"
        truth = () if is_none else read_classes(model.labels, options.missing)[1]
        return truth[0] if model.labels.exclusive else truth
    given = {"true": True, "false": False}.get(options.missing.lower(), options.missing)
    try:
        positive = label_reader(options.positive, trained_on, model.labels.declared)(given)
    except ValueError as error:
        raise ValueError(f"--missing: {error}") from None
    return model.labels.pair[positive] if model.labels.declared in (False, True) else positive
