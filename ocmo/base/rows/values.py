"""What a feature's value may be."""

from __future__ import annotations

import math
from collections.abc import Hashable, Mapping
from typing import Any

from ocmo._kernels.events import MAX_VALUE
from ocmo.common.checks import is_missing


def out_of_range(key: Hashable, value: Any, row: int | None = None) -> ValueError:
    where = "" if row is None else f" in row {row}"
    return ValueError(
        f"feature {key!r} is {value}{where}: a value must be finite and within ±{MAX_VALUE:g} "
        "(None or NaN marks a missing one)"
    )


def plain_value(key: Hashable, value: Any, row: int | None = None) -> float | str:
    """A feature's value as a category, or a number that is NaN if it is missing."""
    if isinstance(value, str):
        return str.__str__(value)
    if is_missing(value):
        return math.nan
    try:
        number = math.ldexp(value, 0)  # Unlike float(), refuses bytes.
    except OverflowError:
        raise out_of_range(key, "too large", row) from None
    except (TypeError, ValueError):
        raise TypeError(
            f"feature {key!r} is a {type(value).__name__}: a value must be a number, a string or None"
        ) from None
    if abs(number) > MAX_VALUE:
        raise out_of_range(key, number, row)
    return number


def as_mapping(x: Any) -> Mapping[Any, Any]:
    if not hasattr(x, "items"):
        raise TypeError(f"an event must be a dict of features, got {type(x).__name__}")
    return x
