"""Round numbers and dates to mark along a chart's edge."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ocmo.common.times import DAY, as_datetime, parse_time

Ticks = list[tuple[float, str]]
Axis = Callable[[float, float], Ticks]

_MOST_TICKS = 6
_LARGE = [(1e12, "T"), (1e9, "G"), (1e6, "M")]
_LONG_LABEL = 12  # In characters. Only half as many of these fit.
# numpy's unit, about how many seconds it has, the round multiples of it, and how to write one.
_DATE_STEPS = [
    ("s", 1, (1, 5, 15, 30), "%H:%M:%S"),
    ("m", 60, (1, 5, 15, 30), "%H:%M"),
    ("h", 3600, (1, 3, 6, 12), "%d %b %H:%M"),
    ("D", DAY, (1, 2, 4, 7, 14), "%d %b"),
    ("M", 30.44 * DAY, (1, 2, 3, 6), "%b %Y"),
    ("Y", 365.25 * DAY, (1, 2, 5, 10, 20, 50, 100, 500, 2000), "%Y"),
]


def _round_numbers(low: float, high: float) -> list[float]:
    power = 10.0 ** math.floor(math.log10((high - low) / _MOST_TICKS))
    step = next(size * power for size in (1, 2, 5, 10, 20) if (high - low) / (size * power) < _MOST_TICKS)
    return [count * step for count in range(math.ceil(low / step), math.floor(high / step + 1e-9) + 1)]


def numbers(low: float, high: float) -> Ticks:
    size, suffix = next((unit for unit in _LARGE if high - low >= unit[0]), (1, ""))
    marks = _round_numbers(low, high)
    labels = [f"{mark / size:,.12g}{suffix}" if mark else "0" for mark in marks]
    stride = 2 if max(map(len, labels), default=0) >= _LONG_LABEL else 1
    return list(zip(marks, labels, strict=True))[::stride]


def shares(low: float, high: float) -> Ticks:
    return [(mark, f"{100 * mark:.6g}%") for mark in _round_numbers(low, high)]


def dates(low: float, high: float) -> Ticks:
    unit, step, form = next(
        (unit, step, form)
        for unit, seconds, steps, form in _DATE_STEPS
        for step in steps
        if (high - low) / (step * seconds) < _MOST_TICKS
    )
    first, last = np.array([low, high]).astype("datetime64[s]").astype(f"datetime64[{unit}]").astype(int)
    starts = np.arange(first - first % step, last + 1, step).astype(f"datetime64[{unit}]")
    marks = starts.astype("datetime64[s]").astype(float).tolist()
    return [
        (mark, as_datetime(mark).strftime(form).removeprefix("0" * form.startswith("%d")))
        for mark in marks
        if low <= mark <= high
    ]


def along(values: list[Any]) -> tuple[list[float], Axis]:
    """A report's times, days or counts of events as numbers, and the axis that suits them."""
    return list(map(parse_time, values)), dates if isinstance(values[0], str) else numbers
