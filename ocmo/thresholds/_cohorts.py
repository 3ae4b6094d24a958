"""Events and their reports by score, in cohorts of events that came at about the same time.

A cohort's bins are fixed when it opens, at quantiles of the scores just before it. So a report finds the very
cell of its event however late it comes, and the table can be read by score or by rank.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from ocmo._kernels import kernel
from ocmo._kernels.records import checked_array

# The share of recent scores below every other edge. Even steps in log odds give detail where alerts are rare.
_LEVELS = 1 / (1 + np.exp(-np.linspace(-4.0, 10.0, 64)))
N_EDGES = 2 * len(_LEVELS) - 1
N_BINS = N_EDGES + 1

# The decisions.
REST = 0
ALERTED = 1
# The first and the second axis of what `Cohorts.above` returns.
BY_SCORE = 0
BY_RANK = 1
EVENTS = 0
REPORTS = 1


def edges_for(ascending: np.ndarray, shares_below: np.ndarray) -> np.ndarray:
    """Quantiles of these scores, and the points halfway between, so that a gap has a cut too."""
    quantiles = ascending[np.minimum(shares_below.searchsorted(_LEVELS), len(ascending) - 1)]
    edges = np.repeat(quantiles, 2)[:-1]
    edges[1::2] = np.clip(quantiles[:-1] / 2 + quantiles[1:] / 2, quantiles[:-1], quantiles[1:])
    return edges


class Cohorts:
    """A row for each cohort, oldest first. Events and reports are counted by weight."""

    def __init__(self) -> None:
        self.start = np.zeros(0)
        self.edges = np.zeros((0, N_EDGES))  # A score on an edge is in the bin below it.
        self.lowest = np.zeros(0)
        self.highest = np.zeros(0)
        self.total_delay = np.zeros(0)  # Of its events after `start`, which gives their mean time.
        self.events = np.zeros((0, N_BINS))
        self.served = np.zeros((0, 2))  # The events again, by decision.
        self.reports = np.zeros((0, 2, N_BINS))  # By decision and bin.

    def __len__(self) -> int:
        return len(self.start)

    def open(self, start: float, edges: np.ndarray) -> None:
        for name, column in vars(self).items():
            setattr(self, name, np.concatenate([column, np.zeros((1, *column.shape[1:]))]))
        self.start[-1] = start
        self.edges[-1] = edges
        self.lowest[-1] = edges[0]
        self.highest[-1] = edges[-1]

    def drop_oldest(self, count: int) -> None:
        for name, column in vars(self).items():
            setattr(self, name, column[count:])

    def add_events(
        self, scores: np.ndarray, times: np.ndarray, weights: np.ndarray, alerts: np.ndarray
    ) -> None:
        cohorts = np.maximum(self.start.searchsorted(times, "right") - 1, 0)
        for cohort in range(cohorts.min(), cohorts.max() + 1):
            own = cohorts == cohort
            own_scores = scores[own]
            own_weights = weights[own]
            self.events[cohort] += np.bincount(
                self.edges[cohort].searchsorted(own_scores), own_weights, N_BINS
            )
            self.served[cohort] += np.bincount(alerts[own], own_weights, 2)
            self.total_delay[cohort] += own_weights @ (times[own] - self.start[cohort])
            self.lowest[cohort] = own_scores.min(initial=self.lowest[cohort])
            self.highest[cohort] = own_scores.max(initial=self.highest[cohort])

    def add_report(self, score: float, since: float, weight: float, alert: bool) -> None:
        cohort = self.start.searchsorted(since, "right") - 1
        if cohort >= 0:  # Or else its event has been forgotten too.
            cell = cohort, int(alert), self.edges[cohort].searchsorted(score)
            self.reports[cell] = max(self.reports[cell] + weight, 0.0)

    def mean_times(self) -> np.ndarray:
        weights = self.served.sum(axis=1)
        return self.start + self.total_delay / np.where(weights > 0, weights, 1.0)

    def are_ranked(self) -> np.ndarray:
        """False for those that opened on one constant score, as an untrained model gives."""
        return self.edges[:, 0] < self.edges[:, -1]

    def above(self, event_weights: np.ndarray, report_weights: np.ndarray) -> np.ndarray:
        """The events and the reports from each bin of the newest cohort up: by score, and then by rank.

        The weights are for each cohort, and those of reports for each decision too.
        """
        totals = np.zeros((2, 2, N_BINS + 1))
        _sum_above(
            self.edges,
            self.lowest,
            self.highest,
            self.events,
            self.reports,
            event_weights,
            report_weights,
            totals,
        )
        return totals

    def export(self) -> dict[str, np.ndarray]:
        return {name: column.copy() for name, column in vars(self).items()}

    @classmethod
    def restored(cls, exported: Mapping[str, Any]) -> Cohorts:
        cohorts = cls()
        count = len(exported["start"])
        for name, empty in vars(cohorts).items():
            column = checked_array(name, exported[name], (count, *empty.shape[1:]), empty.dtype)
            setattr(cohorts, name, np.array(column, np.float64, order="C"))
        return cohorts


@kernel
def _sum_above(
    edges: np.ndarray,
    lowest: np.ndarray,
    highest: np.ndarray,
    events: np.ndarray,
    reports: np.ndarray,
    event_weights: np.ndarray,
    report_weights: np.ndarray,
    totals: np.ndarray,
) -> None:
    """A cut that falls inside a bin of an older cohort takes its share of that bin's width."""
    count = min(len(edges), len(lowest), len(highest), len(events), len(reports))
    count = min(count, len(event_weights), len(report_weights))
    for cohort in range(count):
        if event_weights[cohort] == 0:
            continue
        events_above = 0.0
        reports_above = 0.0
        cut = N_BINS - 1
        top = highest[cohort]
        for k in range(N_BINS - 1, -1, -1):
            bottom = edges[cohort, k - 1] if k > 0 else lowest[cohort]
            in_bin = event_weights[cohort] * events[cohort, k]
            reported = report_weights[cohort, REST] * reports[cohort, REST, k]
            reported += report_weights[cohort, ALERTED] * reports[cohort, ALERTED, k]
            while cut > 0 and edges[count - 1, cut - 1] >= bottom:
                threshold = edges[count - 1, cut - 1]
                width = top / 2 - bottom / 2
                share = max(top / 2 - threshold / 2, 0.0) / width if width > 0 else 0.0
                totals[BY_SCORE, EVENTS, cut] += events_above + share * in_bin
                totals[BY_SCORE, REPORTS, cut] += reports_above + share * reported
                cut -= 1
            events_above += in_bin
            reports_above += reported
            totals[BY_RANK, EVENTS, k] += events_above
            totals[BY_RANK, REPORTS, k] += reports_above
            top = bottom
        for lower in range(cut + 1):
            totals[BY_SCORE, EVENTS, lower] += events_above
            totals[BY_SCORE, REPORTS, lower] += reports_above
