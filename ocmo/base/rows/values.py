"""What a feature's value may be."""

from __future__ import annotations

import datetime
import math
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from ocmo._kernels.events import MAX_VALUE
from ocmo.common.checks import is_missing
from ocmo.common.times import read_time

# Where a feature is a key and a category, this category marks a datetime. Its value is in Unix seconds.
DATED = "\0datetime"


class Moment(float):
    """A datetime in Unix seconds."""


def out_of_range(key: Hashable, value: Any, row: int | None = None) -> ValueError:
    where = "" if row is None else f" in row {row}"
    return ValueError(
        f"feature {key!r} is {value}{where}: a value must be finite and within ±{MAX_VALUE:g} "
        "(None or NaN marks a missing one)"
    )


def plain_value(key: Hashable, value: Any, row: int | None = None) -> float | str:
    """A feature's value as a category, a `Moment`, or a number that is NaN if it is missing."""
    if isinstance(value, str):
        return str.__str__(value)
    if is_missing(value):
        return math.nan
    if isinstance(value, datetime.date | np.datetime64):
        return Moment(read_time(value)[0]) if value == value else math.nan
    if isinstance(value, datetime.timedelta | np.timedelta64):
        return float(
            value / np.timedelta64(1, "s") if isinstance(value, np.timedelta64) else value.total_seconds()
        )
    try:
        number = math.ldexp(value, 0)  # Unlike float(), refuses bytes.
    except OverflowError:
        raise out_of_range(key, "too large", row) from None
    except (TypeError, ValueError):
        raise TypeError(
            f"feature {key!r} is a {type(value).__name__}: "
            "a value must be a number, a string, a datetime or None"
        ) from None
    if abs(number) > MAX_VALUE:
        raise out_of_range(key, number, row)
    return number


def entry_of(key: Hashable, cell: Any, row: int) -> tuple[str | None, float]:
    """A feature's value as a batch keeps it: a category or None, and a number."""
    value = plain_value(key, cell, row)
    return (value, 1.0) if isinstance(value, str) else (DATED if type(value) is Moment else None, value)


def as_mapping(x: Any) -> Mapping[Any, Any]:
    if not hasattr(x, "items"):
        raise TypeError(f"an event must be a dict of features, got {type(x).__name__}")
    return x
