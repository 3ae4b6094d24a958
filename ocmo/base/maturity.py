"""How soon positives are reported, where silence is all that is ever heard of a negative."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

# Ages are in so many bins, which grow with the cube of their number: a generous window still has fine ones.
_BINS = 64
# The curve rests on about this many reports of mature events, and on all of young ones.
_MEMORY = 3000
# Added to the reports at risk in a bin, so that one early report cannot rule out all earlier ages.
_PRIOR_REPORTS = 0.5
# A feed has stopped once so many reports are overdue, and so many times the most that ever were.
_OVERDUE = 15.0
_OVERDUE_FACTOR = 3.0
_FEWEST_FOR_A_STOP = 30


class Report(NamedTuple):
    """News that an event which came at `since` was positive. A negative `weight` takes that back."""

    since: float
    at: float
    weight: float


class Maturity(NamedTuple):
    """The share of positives that are reported by each age, as it is known at one moment.

    `now` is the time up to which silence counts. It stands still while the feed of reports has stopped. In a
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
    """Estimates `Maturity` as a chain ladder (Mack, 1993), so that young events do not shorten it.

    The chance of a report in a bin of age, among those that come by the end of that bin, is measured only on
    events that have lived through it. It keeps about `size` groups each of reports and of events.
    """

    def __init__(self, window: float, size: int = 1024) -> None:
        self.window = window
        self._size = size
        self._ages = max(window, 1e-290) * np.linspace(0, 1, _BINS + 1) ** 3
        self._mature = np.zeros(_BINS)  # The reports of events whose window has passed, by bin.
        self._young = np.empty((0, 3))  # Of the others: since, age, and how many it stands for.
        self._new: list[tuple[float, float, float]] = []
        # For each cohort of events: the sum of their times by weight, and their weight.
        self._cohorts = np.empty((0, 2))
        self._open_cohort = [0.0, 0.0]
        self.reported = 0.0  # By weight.
        self._n_reported = 0.0
        self._retired = 0.0  # The weight of events that are in no cohort any more.
        self._last_report = -np.inf
        self._most_overdue = 0.0
        self.overdue = 0.0  # How many reports should have come since the last one, as of `update`.
        self._measured_at = -np.inf
        self.has_stopped = False

    def add_event(self, since: float, weight: float) -> None:
        self._open_cohort[0] += weight * since
        self._open_cohort[1] += weight

    def add_report(self, report: Report) -> None:
        self.reported = max(self.reported + report.weight, 0.0)
        if report.weight < 0:
            return self._take_back(report.since)
        self._new.append((report.since, min(max(report.at - report.since, 0.0), self.window), 1.0))
        self._last_report = report.at
        self._n_reported += 1
        self._most_overdue = max(self._most_overdue, self.overdue)
        self.overdue = 0.0
        if len(self._new) >= self._size:
            self._file_reports(report.at)

    def _take_back(self, since: float) -> None:
        self._young = self._all_young()
        self._new = []
        matches = np.flatnonzero((self._young[:, 0] == since) & (self._young[:, 2] == 1))
        self._young = np.delete(self._young, matches[-1:], axis=0)

    def _all_young(self) -> np.ndarray:
        return np.concatenate([self._young, self._new]) if self._new else self._young

    def _bins_of(self, ages: np.ndarray) -> np.ndarray:
        return np.minimum(np.searchsorted(self._ages[1:], ages), _BINS - 1)

    def _file_reports(self, now: float) -> None:
        young = self._all_young()
        self._new = []
        is_mature = young[:, 0] < now - self.window
        if is_mature.any():
            self._mature += np.bincount(self._bins_of(young[is_mature, 1]), young[is_mature, 2], _BINS)
            self._mature *= min(_MEMORY / self._mature.sum(), 1.0)
            young = young[~is_mature]
        if len(young) > self._size:
            young = _thinned(young, self._bins_of(young[:, 1]))
        self._young = young

    def _file_events(self, now: float) -> None:
        if self._open_cohort[1] > 0:
            self._cohorts = np.concatenate([self._cohorts, [self._open_cohort]])
            self._open_cohort = [0.0, 0.0]
        if len(self._cohorts) > self._size:
            times, weights = self._cohort_times(), self._cohorts[:, 1]
            is_retired = times < now - 2 * self.window
            self._retired += weights[is_retired].sum()
            # Neighbours merge where that blurs their age least.
            places = np.floor(np.cbrt(np.clip((now - times) / self._ages[-1], 0, 2)) * self._size / 2)
            groups = np.unique(-places[~is_retired], return_inverse=True)[1]
            self._cohorts = np.column_stack(
                [np.bincount(groups, part) for part in self._cohorts[~is_retired].T]
            )

    def _cohort_times(self) -> np.ndarray:
        return self._cohorts[:, 0] / self._cohorts[:, 1]

    def maturity(self, now: float) -> Maturity:
        """The curve from the reports so far. Changes nothing."""
        since, ages, counts = self._all_young().T
        own = self._bins_of(ages)
        lived = np.searchsorted(self._ages[1:], now - since, side="right")  # How many whole bins.
        counts = np.where(own < lived, counts, 0.0)
        in_bin = self._mature + np.bincount(own, counts, _BINS)
        outgrown = np.bincount(lived, counts, _BINS + 1)[:_BINS]
        at_risk = np.cumsum(in_bin - outgrown)
        earlier = 1 - in_bin / (np.maximum(at_risk, in_bin) + _PRIOR_REPORTS)
        shares = np.concatenate([[0.0], np.cumprod(earlier[:0:-1])[::-1], [1.0]])
        return Maturity(now, self._ages, shares, float(in_bin.sum()))

    def matured(self, maturity: Maturity) -> float:
        """The weight of all events, each counted by how mature it is."""
        cohorts = (
            np.concatenate([self._cohorts, [self._open_cohort]]) if self._open_cohort[1] else self._cohorts
        )
        return self._retired + float(cohorts[:, 1] @ maturity.of(cohorts[:, 0] / cohorts[:, 1]))

    def rate(self, maturity: Maturity) -> float:
        """The share of events that will be reported in the end."""
        matured = self.matured(maturity)
        return min(self.reported / matured, 1.0) if matured > 0 else 0.0

    @property
    def n_events(self) -> float:
        return self._retired + float(self._cohorts[:, 1].sum()) + self._open_cohort[1]

    def tidy(self, now: float) -> None:
        """Close the cohort of the latest events, and bound the memory. Call it every so many events."""
        self._file_events(now)
        self._file_reports(now)

    def update(self, now: float) -> Maturity:
        """As `tidy`, and see whether the feed has stopped."""
        self.tidy(now)
        if now > self._measured_at:  # A long silence is forgotten within a few windows.
            self._most_overdue *= 0.5 ** min((now - self._measured_at) / self._ages[-1], 1.0)
        self._measured_at = now
        if not -np.inf < self._last_report < now:
            self.has_stopped = False
            return self.maturity(now)
        then = self.maturity(self._last_report)
        matured = self.matured(then)
        self.overdue = (
            self._n_reported * (self.matured(then._replace(now=now)) / matured - 1) if matured else 0.0
        )
        limit = max(_OVERDUE, _OVERDUE_FACTOR * self._most_overdue)
        self.has_stopped = then.n_reports >= _FEWEST_FOR_A_STOP and self.overdue > limit
        return then if self.has_stopped else self.maturity(now)

    def export(self) -> dict[str, Any]:
        return {
            "mature": self._mature.copy(),
            "young": self._all_young().copy(),
            "n_new": len(self._new),
            "cohorts": self._cohorts.copy(),
            "open_cohort": list(self._open_cohort),
            **{name: float(getattr(self, name)) for name in _SCALARS},
            "has_stopped": self.has_stopped,
        }

    def restore(self, exported: Mapping[str, Any]) -> None:
        self._mature = _checked("mature", exported["mature"], _BINS).ravel()
        young = _checked("young", exported["young"], 3)
        n_filed = len(young) - int(exported["n_new"])
        self._young = young[:n_filed]
        self._new = [(since, age, count) for since, age, count in young[n_filed:].tolist()]
        self._cohorts = _checked("cohorts", exported["cohorts"], 2)
        self._open_cohort = _checked("open_cohort", exported["open_cohort"], 2).ravel().tolist()
        for name in _SCALARS:
            setattr(self, name, float(exported[name]))
        self.has_stopped = bool(exported["has_stopped"])


_SCALARS = ("reported", "overdue", "_n_reported", "_retired", "_last_report", "_most_overdue", "_measured_at")


def _checked(name: str, saved: Any, width: int) -> np.ndarray:
    array = np.array(saved, dtype=np.float64)
    if array.shape[-1:] != (width,) or array.ndim > 2 or not np.isfinite(array).all():
        raise ValueError(f"the saved state is damaged: {name} must be finite, in rows of {width}")
    return array.reshape(-1, width)


def _thinned(reports: np.ndarray, bins: np.ndarray) -> np.ndarray:
    """About half as many: neighbours in time within a bin of age pair up, at their mean time and age."""
    order = np.lexsort([reports[:, 0], bins])
    since, ages, counts = reports[order].T
    ranks = np.arange(len(order)) - np.searchsorted(bins[order], bins[order])
    pairs = np.cumsum(ranks % 2 == 0) - 1
    totals = np.bincount(pairs, counts)
    return np.column_stack(
        [np.bincount(pairs, since * counts) / totals, np.bincount(pairs, ages * counts) / totals, totals]
    )
