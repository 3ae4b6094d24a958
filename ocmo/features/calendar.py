"""What times say, as numbers. Each function takes Unix seconds, as floats or as arrays of them."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Mapping
from typing import Any

from ocmo._kernels.hashing import stable_text
from ocmo.common.times import DAY

_HOUR = 3600.0
_THURSDAY = 3  # Of 1 January 1970, with Monday as 0.
_MOST_COMPARED = 8  # Pairs grow with the square of the number of times.


def name_of(key: Hashable) -> str:
    return key if type(key) is str else stable_text(key).lstrip("\0")


def hour_and_weekday(seconds: Any) -> tuple[Any, Any]:
    days, since_midnight = divmod(seconds, DAY)
    return since_midnight / _HOUR, (days + _THURSDAY) % 7


def calendar_features(at: Any, moments: Mapping[Hashable, Any]) -> dict[str, Any]:
    """The hour and weekday of each time in UTC, and the days from each to each other. `at` may be None."""
    times = sorted(((name_of(key), value) for key, value in moments.items()), key=lambda pair: pair[0])
    if at is not None:
        times.insert(0, ("@at", at))
    features = {}
    for name, seconds in times:
        features[f"{name}:hour"], features[f"{name}:weekday"] = hour_and_weekday(seconds)
    for (name, seconds), (other, others) in itertools.combinations(times[:_MOST_COMPARED], 2):
        features[f"{other}:days to {name}"] = (seconds - others) / DAY
    return features
