"""The options that say how late labels are."""

from __future__ import annotations

import argparse
from collections.abc import Callable
from typing import Any

from ocmo.cli._times import Seconds


def duration(text: str) -> float:
    from ocmo.common.times import parse_duration

    try:
        seconds = parse_duration(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None
    return Seconds(seconds) if text.strip()[-1].isalpha() else seconds


def _wait(text: str) -> bool | str:
    words: dict[str, bool | str] = {"auto": "auto", "true": True, "yes": True, "false": False, "no": False}
    if text.lower() not in words:
        raise argparse.ArgumentTypeError(f"must be auto, true or false, got {text!r}")
    return words[text.lower()]


def add_wait_option(add: Callable[..., Any]) -> None:
    add(
        "--wait",
        metavar="HOW",
        type=_wait,
        nargs="?",
        const=True,
        default="auto",
        help="auto (the default) uses each report at once if --missing is the negative label; true waits out "
        "the window; false learns a label as it comes",
    )


def missing_label(options: argparse.Namespace, model: Any, trained_on: Any) -> Any:
    """`--missing` as `model` takes it. `trained_on` is the positive label of its training, if known."""
    from ocmo.consumers.spellings import spelling_for

    if options.missing is None:
        return None
    try:
        return spelling_for(model, options.positive, trained_on).missing(model.labels, options.missing)
    except ValueError as error:
        raise ValueError(f"--missing: {error}") from None
