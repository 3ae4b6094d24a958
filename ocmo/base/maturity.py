"""How soon positives are reported, where silence is all that is ever heard of a negative."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ocmo._kernels import event_kernel
from ocmo._kernels.records import checked_array

# Ages are in so many bins, which grow with the cube of their number: a generous window still has fine ones.
_BINS = 64
# The curve rests on about this many reports of mature events, and on all of young ones.
_MEMORY = 3000
# Added to the reports at risk in a bin, so that one early report cannot rule out all earlier ages.
_PRIOR_REPORTS = 0.5
_MOST_UNFILED = 1024
# Silence stops counting while so many reports are overdue. That happens by chance too, and only delays
# learning.
_DOUBTFUL = 3.0
# A feed has stopped once so many are overdue, and so many times the most that have been of late.
_OVERDUE = 15.0
_OVERDUE_FACTOR = 3.0
# With fewer reports than this, there is no telling how many to expect.
_FEWEST_TO_EXPECT = 30

# A cohort is a row: the time of its last event, its weight, the sum of its times by weight, and its reports
# by bin.
_END, _WEIGHT, _TIMES, _REPORTS = range(4)
_WIDTH = _REPORTS + _BINS
_SCALARS = (
    *("reported", "overdue", "_n_reported", "_retired", "_last_report", "_most_overdue", "_measured_at"),
    *("_open_weight", "_open_times", "_silent_weight"),
)


class Report(NamedTuple):
    """News that an event which came at `since` was positive. A negative `weight` takes that back."""

    since: float
    at: float
    weight: float


class Maturity(NamedTuple):
    """The share of positives that are reported by each age, as it is known at one moment.

    `now` is the time up to which silence counts. It stands still while reports are overdue. In a
    stream that is younger than its delays, the shares are of the reports that come within the ages seen so
    far.
    """

    now: float
    ages: np.ndarray
    shares: np.ndarray
    n_reports: float

    @property
    def window(self) -> float:
        return float(self.ages[-1])

    def of(self, since: Any) -> Any:
        """For events that came at these times: the chance that one would be reported by now, if positive."""
        return np.interp(self.now - since, self.ages, self.shares)

    def age_at(self, share: float) -> float:
        """The age by which this share of the reports has come."""
        return float(np.interp(share, self.shares, self.ages))


class DelayCurve:
    """Estimates `Maturity` as a chain ladder, so that young events do not shorten it.

    The chance of a report in a bin of age, among those that come by the end of that bin, is measured only on
    cohorts of events that have lived through it. There are at most about `size` cohorts.

    Attributes
    ----------
    reported
        The weight of all reports.
    overdue, is_doubtful, has_stopped
        As of `update`: how many reports should have come since the last one, whether that is enough to put
        the silence in doubt, and whether it is enough to say that the feed has stopped.
    """

    def __init__(self, window: float, size: int = 128) -> None:
        self.window = window
        self.reported = 0.0
        self.overdue = 0.0
        self.is_doubtful = False
        self.has_stopped = False
        self._size = size
        self._ages = max(window, 1e-290) * np.linspace(0, 1, _BINS + 1) ** 3
        self._keep(np.empty((0, _WIDTH)))
        # Events whose window has passed: their weight, and their reports by bin.
        self._retired = 0.0
        self._mature = np.zeros(_BINS)
        # Since the last `tidy`: the events' weight and the sum of their times by it, and each report's since
        # and age.
        self._open_weight = 0.0
        self._open_times = 0.0
        self._unfiled: list[tuple[float, float]] = []
        self._n_reported = 0.0
        self._last_report = -np.inf
        self._silent_weight = 0.0  # Of the events since then.
        self._most_overdue = 0.0
        self._measured_at = -np.inf

    def _keep(self, cohorts: np.ndarray) -> None:
        self._cohorts = cohorts
        self._cohorts_weight = float(cohorts[:, _WEIGHT].sum())

    def add_event(self, since: float, weight: float) -> None:
        self._open_weight += weight
        self._open_times += weight * since
        self._silent_weight += weight

    def add_report(self, report: Report) -> None:
        self.reported = max(self.reported + report.weight, 0.0)
        if report.weight < 0:
            return self._take_back(report.since)
        self._unfiled.append((report.since, min(max(report.at - report.since, 0.0), self.window)))
        self._n_reported += 1
        self._last_report = report.at
        self._silent_weight = 0.0
        self._most_overdue = max(self._most_overdue, self.overdue)
        self.overdue = 0.0
        if len(self._unfiled) >= _MOST_UNFILED:
            self.tidy(report.at)

    def _take_back(self, since: float) -> None:
        """Once it is filed its age is not known, and the latest of its cohort's goes in its place."""
        self._n_reported = max(self._n_reported - 1, 0.0)
        for place in reversed(range(len(self._unfiled))):
            if self._unfiled[place][0] == since:
                del self._unfiled[place]
                return
        for cohort in self._cohorts[np.searchsorted(self._cohorts[:, _END], since) :][:1]:
            cohort[_REPORTS + np.flatnonzero(cohort[_REPORTS:] >= 1)[-1:]] -= 1

    def _filed(self, now: float) -> np.ndarray:
        """The cohorts, with a new one for the latest events, and with every report in its place."""
        last = self._cohorts.item(-1, _END) if len(self._cohorts) else -np.inf
        ends = sorted({since for since, _ in self._unfiled if since > last} | {max(now, last)})
        cohorts = np.concatenate([self._cohorts, np.zeros((len(ends), _WIDTH))])
        cohorts[-len(ends) :, _END] = ends
        cohorts[-1, _WEIGHT] = self._open_weight
        cohorts[-1, _TIMES] = self._open_times
        if self._unfiled:
            since, ages = np.array(self._unfiled).T
            bins = self._ages[1:-1].searchsorted(ages)
            np.add.at(cohorts, (cohorts[:, _END].searchsorted(since), _REPORTS + bins), 1.0)
        return cohorts

    def tidy(self, now: float) -> None:
        """Close the cohort of the latest events, and bound the memory. Call it every so many events."""
        cohorts = self._filed(now)
        self._unfiled = []
        self._open_weight = 0.0
        self._open_times = 0.0
        if cohorts[-1, _END] > now + self.window:  # The clock has been set back.
            cohorts[:, _END] = np.minimum(cohorts[:, _END], now)
            cohorts[:, _TIMES] = np.minimum(cohorts[:, _TIMES], now * cohorts[:, _WEIGHT])
            self._last_report = min(self._last_report, now)
        if n_mature := int(cohorts[:, _END].searchsorted(now - self.window)):
            self._retired += float(cohorts[:n_mature, _WEIGHT].sum())
            self._mature += cohorts[:n_mature, _REPORTS:].sum(axis=0)
            self._mature *= _MEMORY / max(self._mature.sum(), _MEMORY)
            cohorts = cohorts[n_mature:]
        self._keep(_merged(cohorts, self._size // 2) if len(cohorts) > self._size else cohorts)

    def maturity(self, now: float) -> Maturity:
        """The curve from the reports so far. Changes nothing."""
        cohorts = self._filed(now) if self._unfiled else self._cohorts
        in_bin = np.zeros(_BINS)
        shares = np.zeros(_BINS + 1)
        _ladder_kernel()(cohorts.ravel(), self._mature, self._ages, float(now), in_bin, shares)
        return Maturity(now, self._ages, shares, float(in_bin.sum()))

    def matured(self, maturity: Maturity) -> float:
        """The weight of all events, each counted by how mature it is."""
        return self._matured(maturity, *self._weights_and_times())

    def _weights_and_times(self) -> tuple[np.ndarray, np.ndarray]:
        """Of each cohort that has events, the open one included: their weight, and their mean time."""
        weights = np.concatenate([self._cohorts[:, _WEIGHT], [self._open_weight]])
        times = np.concatenate([self._cohorts[:, _TIMES], [self._open_times]])
        has_events = weights > 0
        weights = weights[has_events]
        return weights, times[has_events] / weights

    def _matured(self, maturity: Maturity, weights: np.ndarray, times: np.ndarray) -> float:
        return self._retired + float(weights @ maturity.of(times))

    def rate(self, maturity: Maturity) -> float:
        """The share of events that will be reported in the end."""
        matured = self.matured(maturity)
        return min(self.reported / matured, 1.0) if matured > 0 else 0.0

    @property
    def n_events(self) -> float:
        return self._retired + self._cohorts_weight + self._open_weight

    @property
    def seems_quiet(self) -> bool:
        """A quick guess at whether `update` would now find the silence doubtful."""
        expected = self._silent_weight * self._n_reported
        return self._n_reported >= _FEWEST_TO_EXPECT and expected > _DOUBTFUL * self.n_events

    def update(self, now: float) -> Maturity:
        """As `tidy`, and see whether reports are overdue. If so, the result is as of the last one."""
        self.tidy(now)
        if now > self._measured_at:  # A long silence is forgotten within a few windows.
            self._most_overdue *= 0.5 ** min((now - self._measured_at) / self._ages[-1], 1.0)
        self._measured_at = now
        self.is_doubtful = False
        self.has_stopped = False
        if self._n_reported < _FEWEST_TO_EXPECT or self._last_report >= now:
            return self.maturity(now)
        then = self.maturity(self._last_report)
        events = self._weights_and_times()
        if matured := self._matured(then, *events):
            self.overdue = self._n_reported * (self._matured(then._replace(now=now), *events) / matured - 1)
        self.is_doubtful = self.overdue > _DOUBTFUL
        self.has_stopped = bool(self.overdue > max(_OVERDUE, _OVERDUE_FACTOR * self._most_overdue))
        return then if self.is_doubtful else self.maturity(now)

    def export(self) -> dict[str, Any]:
        cells = np.flatnonzero(self._cohorts)  # Most are zero.
        return {
            "n_cohorts": len(self._cohorts),
            "cells": cells.astype(np.int32),
            "values": self._cohorts.ravel()[cells],
            "mature": self._mature.copy(),
            "unfiled": np.reshape(self._unfiled, (-1, 2)),
            "flags": [bool(self.is_doubtful), self.has_stopped],
            **{name: float(getattr(self, name)) for name in _SCALARS},
        }

    def restore(self, exported: Mapping[str, Any]) -> None:
        n_cohorts, cells, unfiled = int(exported["n_cohorts"]), exported["cells"], exported["unfiled"]
        cohorts = np.zeros((min(max(n_cohorts, 0), self._size + _MOST_UNFILED), _WIDTH))
        if len(cells) and not 0 <= cells.min() <= cells.max() < cohorts.size:
            raise ValueError("the saved state is damaged: a cohort lies outside its table")
        cohorts.ravel()[cells] = checked_array("cohorts", exported["values"], cells.shape, cohorts.dtype)
        self._keep(cohorts)
        self._mature = checked_array("mature", exported["mature"], (_BINS,), cohorts.dtype).astype(float)
        rows = checked_array("unfiled", unfiled, (len(unfiled), 2), cohorts.dtype).tolist()
        self._unfiled = [(since, age) for since, age in rows]
        self.is_doubtful, self.has_stopped = map(bool, exported["flags"])
        for name in _SCALARS:
            setattr(self, name, float(exported[name]))


def _ladder(
    cohorts: np.ndarray,
    mature: np.ndarray,
    ages: np.ndarray,
    now: float,
    in_bin: np.ndarray,
    shares: np.ndarray,
) -> None:
    """Fill in each bin's reports, of the cohorts that have lived through it, and the share by each age.

    `cohorts` are end to end. `in_bin` and `shares` come as zeros.
    """
    at_risk = shares  # Until the last loop overwrites it.
    for first in range(0, len(cohorts) - _WIDTH + 1, _WIDTH):
        age = now - cohorts[first + _END]
        so_far = 0.0
        for k in range(_BINS):
            if not age >= ages[k + 1]:
                break
            reports = cohorts[first + _REPORTS + k]
            so_far += reports
            in_bin[k] += reports
            at_risk[k] += so_far
    so_far = 0.0
    for k in range(_BINS):
        so_far += mature[k]
        in_bin[k] += mature[k]
        at_risk[k] += so_far
    shares[_BINS] = 1.0
    for k in range(_BINS - 1, 0, -1):
        shares[k] = shares[k + 1] * (1 - in_bin[k] / (at_risk[k] + _PRIOR_REPORTS))
    shares[0] = 0.0


@functools.cache
def _ladder_kernel() -> Any:
    doubles = np.dtype("f8")
    return event_kernel(_ladder, doubles, doubles, doubles, float, doubles, doubles)


def warm_up_delays() -> None:
    """Load the kernel that a `DelayCurve` calls."""
    _ladder_kernel()


def _merged(cohorts: np.ndarray, count: int) -> np.ndarray:
    """At most about so many. As with the bins, old ones may be far wider than young ones."""
    ages = cohorts[-1, _END] - cohorts[:, _END]
    places = np.ceil(np.cbrt(ages / max(ages[0], 1e-300)) * count)
    starts = np.flatnonzero(np.diff(places, prepend=np.inf))
    merged = np.add.reduceat(cohorts, starts)
    merged[:, _END] = np.maximum.reduceat(cohorts[:, _END], starts)
    return merged
