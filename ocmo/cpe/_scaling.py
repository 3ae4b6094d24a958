"""Standardises each feature on the fly, in its own row of the table.

A feature that varies is centred if it is nearly always there, or if its variation would otherwise be lost
in its offset. Any other is only scaled, so that its zeros cost nothing and its presence still counts.
Spread is the mean absolute deviation, which cannot overflow and gives less to a heavy tail than a variance.
"""

from __future__ import annotations

import math

import numpy as np

from ocmo._kernels import Record, step
from ocmo._kernels.records import Fields, doubles

SCALING: Fields = [
    *doubles("mean", "spread"),
    ("count", "f4"),
    ("first_event", "f4"),  # Negative once a zero has been spelt out.
    ("last_deviation", "f4"),  # In units.
    ("sweeps", "i1"),  # Above 0 if centred: 1, and 1 more each time that its values cross their mean.
    ("restarted_at", "i1"),  # The count at which the statistics were started again.
    ("tiny_steps", "i1"),  # How many values in a row have differed by a sliver of the unit.
    ("changes", "i1"),  # How many more values have differed from the last than have repeated it.
]

# In units.
_MAX_STANDARDISED = 8.0  # A value further out is an outlier, and is clipped.
_SENTINEL_DISTANCE = 16.0  # A value further out may be a code for a missing one.
_OUTLIER_PULL = 2.0  # An outlier moves the statistics as a value this far out would.
_SHIFT_PULL = 32.0  # Likewise one that follows another, unlike it, which suggests a new level.
_MAX_DEVIATION = 1e30  # Fits single precision.
_SPREAD_TO_UNIT = 1.25  # Makes the unit of a Gaussian its standard deviation.

# In values.
_MEMORY = 10_000.0  # The statistics are means over about this many.
_MIN_EVIDENCE = 10.0  # Fewer do not show how dense a feature is, or how large its offset.
_PROBATION = 50  # A feature that is centred after this many stays so.

# When a feature is centred. Shares are of all events, and offsets are in spreads.
_DENSE_SHARE = 0.9  # It is nearly always there.
_DENSE_SHARE_WITH_ZEROS = 0.25  # Its zeros are spelt out, so that leaving them alone saves nothing.
_OFFSET = 4.0  # It is a measurement with gaps, this far from zero.
_MEASURED_SHARE = 0.1  # A measurement beyond ±1 is there this often.
_SMALL_MEASURED_SHARE = 0.5  # A smaller one could be a word's weight, and must be there more often.
_LARGE_OFFSET = 100.0  # It is anything else, this far from zero.
# In raw units. A smaller value that hardly varies is a flag in a normalised row, whose presence is its news.
_LEAST_OFFSET = 10.0

# A number that drifts slowly would stand in for the intercept. It counts in full after so many sweeps.
_FULL_SWEEPS = 32

# The signs that an early outlier has set the scale.
_TINY_STEP = 0.02  # In units: a difference between two values that is too small to learn from.
_TINY_VALUE = 1e-6  # In units: a value so small that its differences are lost in rounding.
_TINY_RUN = 3  # After this many in a row the statistics start again.

# Codes for a missing value.
_LEAST_SENTINEL = 99  # A single 9 is too often meant.
_SENTINEL_LIMIT = 1e15  # From about here a double cannot tell a row of nines from a power of ten.
_LEAST_BINARY_SENTINEL = 2**15  # The end of a 16-bit integer. 255 is too often meant.


@step
def _unit(row: Record) -> float:
    return _SPREAD_TO_UNIT * row.spread if row.sweeps > 0 else abs(row.mean) + row.spread


@step
def is_informative(row: Record, value: float) -> bool:
    """Whether a value says anything: it is not missing, nor the zero of an uncentred feature."""
    return abs(value) > 0 or (value == 0 and row.sweeps > 0)


@step
def _is_sentinel(value: float) -> bool:
    """Whether a value is spelt like the -999, 9999.9 or 65535 that stand for a missing one."""
    size = abs(value)
    if not _LEAST_SENTINEL <= size < _SENTINEL_LIMIT:
        return False
    ten = 10.0 ** math.ceil(math.log10(size))
    two = 2.0 ** math.ceil(math.log2(size))
    return ten - 1 <= size < ten or (size >= two - 1 and two >= _LEAST_BINARY_SENTINEL)


@step
def standardised(row: Record, value: float) -> float:
    unit = _unit(row)
    if not unit > 0:
        return 0.0
    deviation = value - row.mean if row.sweeps > 0 else value
    z = deviation / unit
    if abs(z) > _MAX_STANDARDISED:
        is_missing = abs(z) > _SENTINEL_DISTANCE and _is_sentinel(value)
        z = 0.0 if is_missing else math.copysign(_MAX_STANDARDISED, z)
    if 0 < row.sweeps < _FULL_SWEEPS and row.count > _PROBATION:
        return z * row.sweeps / _FULL_SWEEPS
    return z


@step
def _should_centre(row: Record, events: float) -> bool:
    # A latecomer must prove itself over a few events, or every word would start out dense.
    before = abs(row.first_event) - 1.0
    share = row.count / (max(events - before, 1.0) + min(before, _MIN_EVIDENCE))
    if share >= (_DENSE_SHARE_WITH_ZEROS if row.first_event < 0 else _DENSE_SHARE):
        return True
    # Judged early: in a long run of word counts, a rare 2 among the 1s would pass for an offset.
    if not _MIN_EVIDENCE <= row.count <= _PROBATION:
        return False
    offset = abs(row.mean)
    is_measured = row.changes > 0 and share >= (_MEASURED_SHARE if offset > 1 else _SMALL_MEASURED_SHARE)
    if is_measured:
        return offset > _OFFSET * row.spread
    return offset > max(_LARGE_OFFSET * row.spread, _LEAST_OFFSET)


@step
def _deviation(row: Record, value: float) -> np.float32:
    unit = _unit(row)
    return np.float32(
        min(max((value - row.mean) / unit, -_MAX_DEVIATION), _MAX_DEVIATION) if unit > 0 else 0.0
    )


@step
def _is_dwarfed(row: Record, value: float, change: float) -> bool:
    """Whether an early outlier has set a scale on which all the other values look alike."""
    row.changes += 1 if change > 0 else -1
    is_tiny = row.sweeps > 0 and (0 < change < _TINY_STEP or 0 < abs(value) < _TINY_VALUE * _unit(row))
    row.tiny_steps = row.tiny_steps + 1 if is_tiny else 0
    return row.tiny_steps >= _TINY_RUN


@step
def _update_statistics(row: Record, value: float, events: float) -> None:
    now = _deviation(row, value)
    last = row.last_deviation
    if row.count <= _PROBATION and _is_dwarfed(row, value, abs(now - last)):
        row.mean = value
        row.spread = 0.0
        row.last_deviation = 0.0
        row.restarted_at = row.count - 1
        row.tiny_steps = 0
        return
    deviation = value - row.mean
    if abs(now) > _MAX_STANDARDISED:  # A stray value comes alone or repeats itself, and a new level does not.
        pull = _SHIFT_PULL if abs(last) > _MAX_STANDARDISED and now != last else _OUTLIER_PULL
        deviation *= min(pull / abs(now), 1.0)
    rate = 1 / min(max(row.count - row.restarted_at, 1.0), _MEMORY)
    row.mean += rate * deviation
    row.spread += rate * (abs(deviation) - row.spread)
    if 0 < row.sweeps < _FULL_SWEEPS:
        row.sweeps += now * last < 0
    if row.count <= _PROBATION or row.sweeps <= 0:
        row.sweeps = max(row.sweeps, 1) if _should_centre(row, events) else 0
    row.last_deviation = _deviation(row, value)


@step
def observe(row: Record, value: float, events: float) -> bool:
    """Add a value of the event numbered `events`, from 1. Returns whether it `is_informative`."""
    if not is_informative(row, value):
        if value == 0 and row.count > 0:
            row.first_event = -abs(row.first_event)
        return False
    if abs(value - row.mean) > _SENTINEL_DISTANCE * _unit(row) and _is_sentinel(value):
        return False
    row.count += np.float32(1)
    if row.count == 1:
        row.mean = value
        row.first_event = events
    elif value != row.mean or row.spread > 0:
        _update_statistics(row, value, events)
    elif row.count <= _PROBATION:
        row.changes -= 1
    return True


def centres_and_units(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """What `standardised` subtracts and divides by. A unit is infinite where it gives 0."""
    centred = rows["sweeps"] > 0
    slowness = np.where(
        centred & (rows["count"] > _PROBATION), _FULL_SWEEPS / np.clip(rows["sweeps"], 1, _FULL_SWEEPS), 1
    )
    units = np.where(centred, _SPREAD_TO_UNIT * rows["spread"], np.abs(rows["mean"]) + rows["spread"])
    return np.where(centred, rows["mean"], 0.0), np.where(units > 0, units * slowness, np.inf)


def upgraded_rows(rows: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """From version 1, which had two flags, and trusted every centred feature in full."""
    sweeps = np.where(rows["centred"] != 0, _FULL_SWEEPS, 0)
    first_event = (rows["first_event"] + 1) * np.where(rows["has_zeros"] != 0, -1, 1)
    blank = {name: np.zeros(len(sweeps), dtype) for name, dtype in SCALING}
    return blank | rows | {"sweeps": sweeps.astype("i1"), "first_event": first_event.astype("f4")}
