"""The options that say how times are written."""

from __future__ import annotations

import argparse
import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ocmo.common.times import TimeReader

_PERIOD_WITH_UNIT = re.compile(r"/\s*[\d.]*\s*[smhd]\b", re.IGNORECASE)


class Seconds(float):
    """A duration that was typed with a unit. A bare number is in the unit of the times."""


def add_time_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group(
        "times", "Needed only where a time could be read in two ways."
    ).add_argument
    add("--time-format", metavar="FORMAT", help="dmy, mdy, ymd, or a pattern such as '%%d/%%m/%%Y %%H:%%M'")
    add("--time-unit", metavar="UNIT", help="of times that are numbers: s, ms, us, ns or excel (days)")


def time_reader(
    options: argparse.Namespace, has_budget: bool, earlier: Mapping[str, Any] | None = None
) -> TimeReader:
    """`earlier` is the reading of a saved model that has met times, whose settings are the defaults."""
    from ocmo.common.times import TimeReader

    if earlier is None:
        return TimeReader(options.time_format, options.time_unit or default_unit(options, has_budget))
    if options.time_format or options.time_unit:
        return TimeReader(options.time_format, options.time_unit or (earlier.get("time_unit") and "auto"))
    return TimeReader(earlier.get("time_format"), earlier.get("time_unit"))


def default_unit(options: argparse.Namespace, has_budget: bool) -> str | None:
    """Numbers stay as they are unless each duration was typed with its unit."""
    metrics = f"{options.metric} {options.block}"
    is_bare_window = options.window is not None and not isinstance(options.window, Seconds)
    is_bare_period = has_budget and not _PERIOD_WITH_UNIT.search(metrics)
    return None if is_bare_window or is_bare_period else "auto"
