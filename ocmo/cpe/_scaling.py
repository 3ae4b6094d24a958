"""Standardises each feature on the fly, in its own row of the table.

A feature that varies is centred if it is nearly always there, or far from zero. Any other is only
scaled, so that its zeros cost nothing and its presence still counts. Spread is the mean absolute
deviation, which cannot overflow and gives less to a heavy tail than a variance does.
"""

from __future__ import annotations

import numpy as np

from ocmo._kernels import Record, step
from ocmo._kernels.records import Fields, doubles

SCALING: Fields = [
    *doubles("mean", "spread", "first_event"),
    ("count", "f4"),
    ("centred", "i2"),
    ("has_zeros", "i2"),
]

_MAX_STANDARDISED = 8.0
_MAX_DEVIATION = 32.0  # In units: the most by which one value can pull on the statistics.
_MEMORY = 10_000.0  # In values.
_SPREAD_TO_UNIT = 1.25  # Makes the unit of a Gaussian its standard deviation.
_MIN_EVIDENCE = 10.0  # In values.
_PROBATION = 50  # A feature that is centred after this many values stays so.
_DENSE_SHARE, _DENSE_SHARE_WITH_ZEROS = 0.9, 0.25
_LARGE_OFFSET = 100.0  # In spreads.
# A smaller value that hardly varies is a flag in a normalised row, whose presence is what it says.
_LEAST_OFFSET = 10.0


@step
def _unit(row: Record) -> float:
    return _SPREAD_TO_UNIT * row.spread if row.centred else abs(row.mean) + row.spread


@step
def is_informative(row: Record, value: float) -> bool:
    """Whether a value says anything: it is not missing, nor the zero of an uncentred feature."""
    return abs(value) > 0 or (value == 0 and row.centred != 0)


@step
def standardised(row: Record, value: float) -> float:
    unit = _unit(row)
    if not unit > 0:
        return 0.0
    deviation = value - row.mean if row.centred else value
    return min(max(deviation / unit, -_MAX_STANDARDISED), _MAX_STANDARDISED)


@step
def _should_centre(row: Record, events: float) -> bool:
    # A latecomer must prove itself over a few events, or every word would start out dense.
    chances = events - row.first_event + min(row.first_event, _MIN_EVIDENCE)
    if row.count >= chances * (_DENSE_SHARE_WITH_ZEROS if row.has_zeros else _DENSE_SHARE):
        return True
    # Judged early: in a long run of word counts, a rare 2 among the 1s would pass for an offset.
    is_far = abs(row.mean) > max(_LARGE_OFFSET * row.spread, _LEAST_OFFSET)
    return is_far and _MIN_EVIDENCE <= row.count <= _PROBATION


@step
def observe(row: Record, value: float, events: float) -> bool:
    """Add a value of the event numbered `events`, from 1. Returns whether it `is_informative`."""
    if not is_informative(row, value):
        if value == 0 and row.count > 0:
            row.has_zeros = 1
        return False
    row.count += np.float32(1)
    if row.count == 1:
        row.mean, row.first_event = value, events - 1
    elif value != row.mean or row.spread > 0:
        limit = _MAX_DEVIATION * _unit(row)
        deviation = min(max(value - row.mean, -limit), limit) if limit > 0 else value - row.mean
        rate = 1 / min(row.count, _MEMORY)
        row.mean += rate * deviation
        row.spread += rate * (abs(deviation) - row.spread)
        if row.count <= _PROBATION or not row.centred:
            row.centred = _should_centre(row, events)
    return True


def centres_and_units(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """What `standardised` subtracts and divides by. A unit is infinite where it gives 0."""
    centred = rows["centred"] != 0
    units = np.where(centred, _SPREAD_TO_UNIT * rows["spread"], np.abs(rows["mean"]) + rows["spread"])
    return np.where(centred, rows["mean"], 0.0), np.where(units > 0, units, np.inf)
