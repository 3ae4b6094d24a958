"""The features that a team builds for each entity, as they stood when each event was decided."""

import numba
import numpy as np
import pandas as pd

from benchmarks.report_tables import DAY, category_columns, reports_in_order

HOUR = 3_600.0
HALF_LIVES = {"hour": HOUR, "day": DAY, "week": 7 * DAY, "month": 30 * DAY, "year": 365 * DAY}
PRIOR_REPORTS = 0.5  # Added to the reports seen and to those expected, so that a new entity is typical.
FEWEST_AMOUNTS = 50  # A column with fewer distinct values is a code or a small count.


@numba.njit
def faded_totals(entities, times, added_rows, n_added, half_life):
    """For each event, how many of its entity's rows had been added by then, each faded by its own age.

    The first `n_added[row]` of `added_rows` have been added when `row` is decided.
    """
    totals = np.zeros(entities.max() + 1)
    as_of = np.full(len(totals), times[0])
    found = np.empty(len(times))
    done = 0
    for row, now in enumerate(times):
        for added in added_rows[done : n_added[row]]:
            entity = entities[added]
            totals[entity] *= 0.5 ** ((now - as_of[entity]) / half_life)
            totals[entity] += 0.5 ** ((now - times[added]) / half_life)
            as_of[entity] = now
        done = n_added[row]
        found[row] = totals[entities[row]] * 0.5 ** ((now - as_of[entities[row]]) / half_life)
    return found


@numba.njit
def time_since_latest(entities, times, added_rows, n_added):
    """For each event, the age of its entity's newest row among those added by then, or NaN."""
    latest = np.full(entities.max() + 1, -np.inf)
    found = np.full(len(times), np.nan)
    done = 0
    for row, now in enumerate(times):
        for added in added_rows[done : n_added[row]]:
            latest[entities[added]] = max(latest[entities[added]], times[added])
        done = n_added[row]
        if latest[entities[row]] > -np.inf:
            found[row] = now - latest[entities[row]]
    return found


def against_usual(entities, amounts):
    """Each log amount less the mean of its entity's earlier ones, or NaN for its first."""
    logs = pd.Series(np.log1p(amounts))
    by_entity = logs.groupby(entities)
    n_earlier = by_entity.cumcount()
    return (logs - (by_entity.cumsum() - logs) / n_earlier.where(n_earlier > 0)).to_numpy()


def team_features(table):
    """The numbers, the hour and weekday, and the history of each category and id."""
    times = table.times
    numbers = table.features.select_dtypes(["number", "bool"])
    amounts = [name for name, own in numbers.items() if own.min() >= 0 and own.nunique() >= FEWEST_AMOUNTS]
    clock = pd.to_datetime(times, unit="s")
    columns = {name: own.to_numpy() for name, own in numbers.items()}
    columns["hour"] = clock.hour.to_numpy()
    columns["weekday"] = clock.day_of_week.to_numpy()

    rows = np.arange(len(times))
    events = rows, rows
    reports = reports_in_order(table)
    whole_stream = np.zeros_like(rows)
    stream_rates = {}
    for span, half_life in HALF_LIVES.items():
        n_events = faded_totals(whole_stream, times, *events, half_life)
        stream_rates[span] = faded_totals(whole_stream, times, *reports, half_life) / (n_events + 1)

    for name in category_columns(table):
        entities = pd.factorize(table.features[name], use_na_sentinel=False)[0]
        for span, half_life in HALF_LIVES.items():
            n_events = faded_totals(entities, times, *events, half_life)
            n_reports = faded_totals(entities, times, *reports, half_life)
            # The stream's rate lacks the same share of its reports as the entity's, so the lack cancels.
            expected = n_events * stream_rates[span]
            columns[f"{name}: events this {span}"] = n_events
            columns[f"{name}: lift this {span}"] = (n_reports + PRIOR_REPORTS) / (expected + PRIOR_REPORTS)
        columns[f"{name}: since its last event"] = time_since_latest(entities, times, *events)
        columns[f"{name}: since its last reported event"] = time_since_latest(entities, times, *reports)
        for amount in amounts:
            columns[f"{name}: {amount} against usual"] = against_usual(entities, columns[amount])
    return pd.DataFrame(columns, dtype=np.float32)
