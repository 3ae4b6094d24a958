"""A budget's forecast, against a slow twin."""

import math

import numpy as np
import pytest

from ocmo.thresholds import _pacing
from ocmo.thresholds._pacing import SLOTS, Forecast, record


def values_to_come(past, slot):
    """The slow twin: each of the best values, less its period's level, with how often it is expected."""
    found = []
    for period in past:
        level = sum(entry[1] for entry in period) / sum(entry[0] for entry in period)
        for later in range(slot, SLOTS):
            found += [
                (value - level, (0.5 if later == slot else 1) / len(past)) for value in period[later][2]
            ]
    return sorted(found, reverse=True)


def test_it_ranks_the_same_hours_of_past_periods():
    rng = np.random.default_rng(0)
    periods = {}
    for number, slot in rng.integers([3, SLOTS], size=(600, 2)).tolist():
        record(periods, number, slot, rng.normal(number), cap=3)
    values, weights = _pacing._Past(list(periods.values())).from_slot(40)
    assert np.column_stack([values, weights]) == pytest.approx(np.array(values_to_come(periods.values(), 40)))


def test_an_earlier_forecast_changes_nothing_even_if_its_periods_have_changed():
    """So a budget that was restored, and has no earlier forecast, decides as one that ran on."""
    rng = np.random.default_rng(1)
    periods = {}
    forecast = None
    cuts = []
    for step in range(300):
        number, slot = divmod(2 * step, SLOTS)
        forecast = Forecast(periods, number, slot, forecast)
        cuts.append(forecast.cut(2, [0, 0.0, []]))
        assert cuts[-1] == Forecast(periods, number, slot).cut(2, [0, 0.0, []])
        record(periods, number - (step % 7 == 6), slot, rng.normal(), cap=3)
    assert sum(map(math.isfinite, cuts)) > 200
