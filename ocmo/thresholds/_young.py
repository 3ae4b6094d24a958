"""What a rule knows of outcomes that are not final yet, where only positives are ever reported.

Above a cut each report is one true positive, and each event is as much of an alert as it is mature. That
estimates the confusion matrix of every cut with no wait and no calibration.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ocmo._kernels.records import checked_array
from ocmo.base.confusion import ratio
from ocmo.base.maturity import DelayCurve, Maturity, Report
from ocmo.thresholds._cohorts import ALERTED, EVENTS, LEVELS, N_BINS, REPORTS, REST, Cohorts
from ocmo.thresholds._delays import DelaysByDecision

# A cohort counts half once the newer ones should have brought this many reports.
HALF_LIFE = 300.0
# A cohort closes once it should bring this many reports, and spans this share of the usual wait for one.
_COHORT_REPORTS = 12.0
_COHORT_SPAN = 1 / 24
_USUAL_WAIT = 0.8  # The share of the reports that come within it.
# In a young stream it closes sooner, at this share of all events, since the scores move fastest then.
_COHORT_GROWTH = 1 / 8
_SMALLEST_COHORT = 32  # In events.
_MOST_COHORTS = 192  # They hold over seven half-lives, and eight usual waits.
# Ranks are among enough recent scores to hold this many positives, within bounds.
_RANKED_POSITIVES = 60.0
_FEWEST_RANKED = 128
_MOST_RANKED = 16384
# Between cohorts the table is read again once the events have grown by this share, or by so many.
_READING_GROWTH = 1 / 32
_LONGEST_PAUSE = 512
# The delay curves are measured again once the reports have grown by this share, or by so many.
_MEASURING_GROWTH = 1 / 8
_MOST_UNMEASURED = 64
# So many reports of a model with no skill are added, which decide while no real scores have matured.
_PRIOR_REPORTS = 5.0


class Estimate(NamedTuple):
    """What each cut would have served, from the one that alerts on all to the one that alerts on none.

    `tp` and `fp` have a row for a cut that had stayed at its score, and one for a cut that had kept its rank.
    They are in units of one report's evidence.
    """

    edges: np.ndarray  # The thresholds of all cuts but the first and the last.
    lowest: float
    highest: float
    tp: np.ndarray
    fp: np.ndarray
    rate: float  # The share of positives.


@dataclasses.dataclass
class _Tally:
    n_events: float = 0.0
    n_reports: float = 0.0
    reported: float = 0.0  # By weight.
    reported_squares: float = 0.0
    rate: float = 0.0  # The share of positives, as last estimated.
    latest: float = 0.0  # The time of the latest event.
    cohort_opened: float = 0.0  # This and the next are numbers of events.
    next_reading: float = 0.0
    next_measure: float = 0.0  # A number of reports.
    account_start: float = -math.inf  # Cohorts that opened earlier are not in the account.


class YoungOutcomes:
    def __init__(self) -> None:
        self.maturity = DelayCurve(1.0).maturity(-math.inf)  # Until the first is given.
        self._cohorts = Cohorts()
        self._delays = DelaysByDecision(self.maturity.window)
        self._tally = _Tally()
        self._unfiled: list[float] = []  # Of each event in turn: its score, time, weight and decision.
        self._recent = np.zeros((2, 0))  # Scores and their weights.
        self._shares_above = np.zeros(N_BINS + 1)  # Of those, at the newest cohort's cuts.
        self._retired = np.zeros(4)  # The confusion matrix of the cohorts that were dropped.

    @property
    def n_events(self) -> int:
        return int(self._tally.n_events)

    @property
    def n_reports(self) -> int:
        return int(self._tally.n_reports)

    @property
    def _unit(self) -> float:
        """What one report's worth of evidence weighs."""
        tally = self._tally
        return (
            tally.reported_squares / tally.reported
            if min(tally.reported, tally.reported_squares) > 0
            else 1.0
        )

    def add_event(self, score: float, since: float, weight: float, alert: bool) -> None:
        self._unfiled += score, since, weight, alert

    def add_report(self, score: float, report: Report, alert: bool) -> None:
        if not self._cohorts:
            self._file_events()
        if not self._cohorts or report.weight == 0:
            return
        self._cohorts.add_report(score, report.since, report.weight, alert)
        self._delays.add_report(report, alert)
        if report.since >= self._cohorts.start[0]:
            tally = self._tally
            tally.n_reports += math.copysign(1, report.weight)
            tally.reported += report.weight
            tally.reported_squares += report.weight * abs(report.weight)

    def follow(self, maturity: Maturity) -> Estimate | None:
        """Take the present from `maturity`. Returns a new estimate, if enough has changed for one."""
        tally = self._tally
        self.maturity = maturity
        if maturity.window != self._delays.window:  # The first, or that of another joiner.
            self._delays = DelaysByDecision(maturity.window)
        if not self._unfiled or tally.n_events + len(self._unfiled) // 4 < tally.next_reading:
            return None
        self._file_events()
        if tally.n_reports >= tally.next_measure:
            self._delays.measure(maturity)
            tally.next_measure = tally.n_reports + min(_MEASURING_GROWTH * tally.n_reports, _MOST_UNMEASURED)
        missing = self._missing_from_cohort()
        if missing <= 0:
            self._open_cohort()
            missing = self._missing_from_cohort()
        tally.next_reading = tally.n_events + min(_READING_GROWTH * tally.n_events, _LONGEST_PAUSE, missing)
        estimate = self.estimate()
        if estimate is not None:
            tally.rate = estimate.rate
        return estimate

    def _file_events(self) -> None:
        if not self._unfiled:
            return
        scores, times, weights, alerts = np.array(self._unfiled, np.float64).reshape(-1, 4).T
        self._unfiled = []
        if not self._cohorts:
            self._cohorts.open(times[0], np.full(len(LEVELS), scores[0]))
        self._cohorts.add_events(scores, times, weights, alerts.astype(np.intp))
        self._tally.n_events += len(scores)
        self._tally.latest = float(times.max())
        recent = np.concatenate([self._recent, [scores, weights]], axis=1)
        if not self._cohorts.are_ranked()[-1]:  # An untrained model's one score says nothing of later ranks.
            first_other = int((recent[0] != recent[0, 0]).argmax())
            if first_other >= _SMALLEST_COHORT:
                recent = recent[:, first_other:]
                self._tally.cohort_opened = -math.inf
        ranked = _RANKED_POSITIVES / max(self._tally.rate, _RANKED_POSITIVES / _MOST_RANKED)
        self._recent = recent[:, -max(int(ranked), _FEWEST_RANKED) :]

    def _missing_from_cohort(self) -> float:
        """About how many more events the newest cohort needs."""
        tally = self._tally
        span = tally.latest - self._cohorts.start[-1]
        if span < 0:  # Events at one time share a cohort, or their reports could not tell which.
            return _LONGEST_PAUSE
        size = tally.n_events - tally.cohort_opened
        wanted = _COHORT_GROWTH * tally.n_events
        if tally.rate > 0 and span > 0:
            for_span = size * _COHORT_SPAN * self.maturity.age_at(_USUAL_WAIT) / span
            wanted = min(wanted, max(_COHORT_REPORTS / tally.rate, for_span))
        return max(max(wanted, _SMALLEST_COHORT) - size, _SMALLEST_COHORT - self._recent.shape[1])

    def _open_cohort(self) -> None:
        scores, weights = self._recent[:, self._recent[0].argsort()]
        below = weights.cumsum() / weights.sum()
        edges = scores[np.minimum(below.searchsorted(LEVELS), len(scores) - 1)]
        self._shares_above = np.concatenate(
            [[1.0], 1 - below[scores.searchsorted(edges, "right") - 1], [0.0]]
        )
        if len(self._cohorts) >= _MOST_COHORTS:
            self._retired += self._served_by_cohort()[0]
            self._cohorts.drop_oldest(1)
        self._cohorts.open(math.nextafter(self._tally.latest, math.inf), edges)
        self._tally.cohort_opened = self._tally.n_events

    def _weights(self) -> tuple[np.ndarray, np.ndarray]:
        """What the events of each cohort count for, and its reports by decision.

        Where alerts are reported sooner their reports count for less, or they would seem to be all the
        positives there are, and the cut would climb.
        """
        by_decision = self._delays.maturities(self.maturity, self._cohorts.mean_times())
        slowest = by_decision.min(axis=1, keepdims=True)
        return slowest[:, 0], np.divide(
            slowest, by_decision, np.ones_like(by_decision), where=by_decision > 0
        )

    def estimate(self, half_life: float = HALF_LIFE) -> Estimate | None:
        """None until there is a report to go by. Changes nothing."""
        cohorts = self._cohorts
        if not cohorts:
            return None
        event_weights, report_weights = self._weights()
        events = event_weights * cohorts.served.sum(axis=1)
        reports = (report_weights * cohorts.reports.sum(axis=2)).sum(axis=1)
        if not (reports.sum() > 0 and events.sum() > 0):
            return None
        # By the reports expected, since fading by those that came would favour the cohorts before a lull.
        newer = events.sum() - events.cumsum()
        kept = 0.5 ** (newer * (reports.sum() / events.sum() / self._unit / half_life))
        rate = min(ratio(kept @ reports, kept @ events), 1.0)
        if rate == 0:
            return None
        kept *= cohorts.are_ranked() / self._unit
        above = cohorts.above(kept * event_weights, kept[:, None] * report_weights)
        tp = above[:, REPORTS] + _PRIOR_REPORTS * self._shares_above
        fp = above[:, EVENTS] + _PRIOR_REPORTS / rate * self._shares_above - tp
        # Young cells can hold more reports than mature events, but a lower cut has no fewer false alerts.
        fp = np.maximum.accumulate(fp[:, ::-1], axis=1)[:, ::-1]
        return Estimate(cohorts.edges[-1], cohorts.lowest.min(), cohorts.highest.max(), tp, fp, rate)

    def _served_by_cohort(self) -> np.ndarray:
        cohorts = self._cohorts
        event_weights, report_weights = self._weights()
        positives = report_weights * cohorts.reports.sum(axis=2)
        negatives = event_weights[:, None] * cohorts.served - positives
        cells = [positives[:, ALERTED], negatives[:, ALERTED], positives[:, REST], negatives[:, REST]]
        return np.column_stack(cells) * (cohorts.start >= self._tally.account_start)[:, None]

    def account(self) -> np.ndarray:
        """The confusion matrix of what was really served, as far as it has matured. In reports."""
        return np.maximum(self._retired + self._served_by_cohort().sum(axis=0), 0.0) / self._unit

    def clear_account(self) -> None:
        self._retired[:] = 0.0
        if self._cohorts:
            self._tally.account_start = math.nextafter(self._cohorts.start[-1], math.inf)

    def export(self) -> dict[str, Any]:
        return {
            "maturity": [np.copy(one) if np.ndim(one) else one for one in self.maturity],
            "cohorts": self._cohorts.export(),
            "delays": self._delays.export(),
            "tally": {name: float(value) for name, value in vars(self._tally).items()},
            "unfiled": np.array(self._unfiled, np.float64).reshape(-1, 4),
            "recent": self._recent.copy(),
            "shares_above": self._shares_above.copy(),
            "retired": self._retired.copy(),
        }

    @classmethod
    def restored(cls, exported: Mapping[str, Any]) -> YoungOutcomes:
        def array(name: str, *shape: int) -> np.ndarray:
            return np.array(checked_array(name, exported[name], shape, np.dtype(np.float64)), np.float64)

        young = cls()
        young.maturity = Maturity(*exported["maturity"])
        young._cohorts = Cohorts.restored(exported["cohorts"])
        young._delays = DelaysByDecision.restored(exported["delays"])
        young._tally = _Tally(**{name: float(value) for name, value in exported["tally"].items()})
        young._unfiled = array("unfiled", len(exported["unfiled"]), 4).ravel().tolist()
        young._recent = array("recent", 2, np.shape(exported["recent"])[-1])
        young._shares_above = array("shares_above", N_BINS + 1)
        young._retired = array("retired", 4)
        return young
