"""What a rule knows of outcomes that are not final yet, where only positives are ever reported.

Above a cut each report is one true positive, and each event is as much of an alert as it is mature. That
estimates the confusion matrix of every cut with no wait and no calibration.
"""

from __future__ import annotations

import copy
import dataclasses
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ocmo._kernels.records import checked_array
from ocmo.base.confusion import ratio
from ocmo.base.maturity import DelayCurve, Maturity, Report
from ocmo.thresholds._cohorts import (
    ALERTED,
    BY_SCORE,
    EVENTS,
    N_BINS,
    N_EDGES,
    REPORTS,
    REST,
    Cohorts,
    edges_for,
)
from ocmo.thresholds._delays import DelaysByDecision

# A cohort counts half once the newer ones should have brought this many reports.
HALF_LIFE = 150.0
LONG_HALF_LIFE = 600.0
# Nor sooner than this share of the reports still to come, or all would rest on the very foot of the curve.
_HALF_LIFE_IN_FLIGHT = 0.25
# A cohort closes once it should bring this many reports, and spans this share of the usual wait for one.
_COHORT_REPORTS = 12.0
_COHORT_SPAN = 1 / 24
_USUAL_WAIT = 0.8  # The share of the reports that come within it.
# In a young stream it closes sooner, at this share of all events, since the scores move fastest then.
_COHORT_GROWTH = 1 / 8
_SMALLEST_COHORT = 32  # In events.
_MOST_COHORTS = 192  # They hold several long half-lives, and eight usual waits.
# Ranks are among enough recent scores to bring this many reports, within bounds.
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
# The delay curve may still be growing while this share of its reports takes over half of the stream's age.
_NEARLY_ALL = 0.9
_SETTLED_AGE = 0.5
# With this many reports, the share of positives is known well enough to act on.
ENOUGH_REPORTS = 30

# An event that is not filed yet is its score, time, weight and decision, in a flat list.
_EVENT_SIZE = 4
_TIME = 1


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
    shares_above: np.ndarray  # The share of the latest scores that each cut alerts on.
    rate: float  # The share of positives.
    served: np.ndarray  # The confusion matrix of the real decisions, as far as they have matured.
    in_flight: float  # The events that have yet to mature.
    unit: float  # The weight that all of these are counted in.

    def by_bin(self) -> tuple[np.ndarray, np.ndarray]:
        """The distinct edges, and the negatives and the positives by score below, between and above them."""
        edges, places = np.unique(self.edges, return_index=True)
        cuts = np.concatenate([[0], places + 1, [N_BINS]])
        above = np.column_stack([self.fp[BY_SCORE, cuts], self.tp[BY_SCORE, cuts]])
        return edges, np.maximum(above[:-1] - above[1:], 0.0)


class _Weights(NamedTuple):
    """What the events of each cohort count for, and its reports by decision."""

    events: np.ndarray
    reports: np.ndarray


@dataclasses.dataclass
class _Tally:
    n_events: float = 0.0
    n_reports: float = 0.0
    reported: float = 0.0  # By weight.
    reported_squares: float = 0.0
    rate: float = 0.0  # The share of positives, as last estimated.
    known_rate: float = 0.0  # The same, as it was known before this stream.
    earliest: float = math.inf  # This and the next are times of events.
    latest: float = -math.inf
    cohort_opened: float = 0.0  # This and the next are numbers of events.
    next_reading: float = 0.0
    next_measure: float = 0.0  # A number of reports.
    account_start: float = -math.inf  # Cohorts that opened earlier are not in the account.


class YoungOutcomes:
    """`known_rate` is the share of positives in earlier labels, or 0."""

    def __init__(self, known_rate: float = 0.0) -> None:
        self._start(DelayCurve(1.0).maturity(-math.inf), known_rate)

    def _start(self, maturity: Maturity, known_rate: float) -> None:
        self.maturity = maturity
        self._cohorts = Cohorts()
        self._delays = DelaysByDecision(self.maturity.window)
        self._tally = _Tally(known_rate=known_rate)
        self._unfiled: list[float] = []
        self._recent = np.zeros((2, 0))  # Scores and their weights.
        self._shares_above = np.eye(N_BINS + 1)[0]  # Of those, at the newest cohort's cuts.
        self._retired = np.zeros(4)  # The confusion matrix of the cohorts that were dropped.

    @property
    def n_events(self) -> int:
        return int(self._tally.n_events)

    @property
    def n_reports(self) -> int:
        return int(self._tally.n_reports)

    @property
    def has_known_rate(self) -> bool:
        return self._tally.known_rate > 0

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
        if report.since >= self._tally.earliest:
            tally = self._tally
            tally.n_reports += math.copysign(1, report.weight)
            tally.reported += report.weight
            tally.reported_squares += report.weight * abs(report.weight)

    def expect_rate(self, rate: float) -> None:
        self._tally.known_rate = rate

    def recent_scores(self) -> list[list[float]]:
        """Each with its weight, the oldest first."""
        return self._recent.T.tolist()

    def recent_mean(self) -> float:
        scores, weights = self._recent
        return ratio(float(scores @ weights), float(weights.sum()))

    def read_again(self) -> None:
        """Have the next `follow` give an estimate."""
        self._tally.next_reading = 0.0

    def _is_another_stream(self, maturity: Maturity) -> bool:
        """Whether the rule has moved to another joiner, to which the pending events will not be reported."""
        has_gone_back = bool(self._unfiled) and self._unfiled[_TIME - _EVENT_SIZE] < self._tally.latest
        has_forgotten = maturity.n_reports == 0 and self.maturity.n_reports >= ENOUGH_REPORTS
        return has_gone_back or has_forgotten or maturity.window != self.maturity.window

    def follow(self, maturity: Maturity, half_life: float = HALF_LIFE) -> Estimate | None:
        """Take the present from `maturity`. Returns a new estimate, if enough has changed for one."""
        if self.maturity.now == -math.inf:
            self._delays = DelaysByDecision(maturity.window)
        elif self._is_another_stream(maturity):
            self._start(
                maturity, self._tally.rate if self.n_reports >= ENOUGH_REPORTS else self._tally.known_rate
            )
        self.maturity = maturity
        tally = self._tally
        if not self._unfiled or tally.n_events + len(self._unfiled) // _EVENT_SIZE < tally.next_reading:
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
        estimate = self._estimate(half_life)
        tally.rate = estimate.rate
        return estimate

    def _file_events(self) -> None:
        if not self._unfiled:
            return
        scores, times, weights, alerts = np.array(self._unfiled, np.float64).reshape(-1, _EVENT_SIZE).T
        self._unfiled = []
        if not self._cohorts:
            self._cohorts.open(times[0], np.full(N_EDGES, scores[0]))
            self._tally.earliest = float(times[0])
        self._cohorts.add_events(scores, times, weights, alerts.astype(np.intp))
        self._tally.n_events += len(scores)
        self._tally.latest = float(times.max())
        recent = np.concatenate([self._recent, [scores, weights]], axis=1)
        if not self._cohorts.are_ranked()[-1]:  # An untrained model's one score says nothing of later ranks.
            first_other = int((recent[0] != recent[0, 0]).argmax())
            if first_other >= _SMALLEST_COHORT:
                recent = recent[:, first_other:]
                self._tally.cohort_opened = -math.inf
        reports_per_event = self._tally.rate * recent[1].mean() / self._unit
        ranked = _RANKED_POSITIVES / max(reports_per_event, _RANKED_POSITIVES / _MOST_RANKED)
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
            for_span = size * _COHORT_SPAN * self._delays.slowest(self.maturity).age_at(_USUAL_WAIT) / span
            wanted = min(wanted, max(_COHORT_REPORTS / tally.rate, for_span))
        return max(max(wanted, _SMALLEST_COHORT) - size, _SMALLEST_COHORT - self._recent.shape[1])

    def _open_cohort(self) -> None:
        scores, weights = self._recent[:, self._recent[0].argsort()]
        below = weights.cumsum() / weights.sum()
        edges = edges_for(scores, below)
        self._shares_above = np.concatenate(
            [[1.0], 1 - below[scores.searchsorted(edges, "right") - 1], [0.0]]
        )
        if len(self._cohorts) >= _MOST_COHORTS:
            self._retired += self._served_by_cohort(self._weights())[0]
            self._cohorts.drop_oldest(1)
        self._cohorts.open(math.nextafter(self._tally.latest, math.inf), edges)
        self._tally.cohort_opened = self._tally.n_events

    def _weights(self) -> _Weights:
        """Where alerts are reported sooner, their reports count for less.

        Otherwise they would seem to be all the positives there are, and the cut would climb.
        """
        cohorts = self._cohorts
        by_decision = self._delays.maturities(self.maturity, cohorts.mean_times())
        slowest = by_decision.min(axis=1, keepdims=True)
        of_reports = np.divide(slowest, by_decision, np.ones_like(by_decision), where=by_decision > 0)
        of_events = slowest[:, 0]
        if doubt := self._doubt_of_curve():
            reported = (of_reports * cohorts.reports.sum(axis=2)).sum()
            expected = self._tally.known_rate * (of_events @ cohorts.served.sum(axis=1))
            if 0 < reported < expected:
                of_events = of_events * (1 - doubt * (1 - reported / expected))
        return _Weights(of_events, of_reports)

    def _doubt_of_curve(self) -> float:
        """From 0 to 1: how far too few reports are put down to a stream that is younger than its delays."""
        age = self.maturity.now - self._tally.earliest
        if not (self._tally.known_rate and 0 < age < self.maturity.window):
            return 0.0
        lateness = self.maturity.age_at(_NEARLY_ALL) / age
        return min(max(2 * (lateness / _SETTLED_AGE - 1), 0.0), 1.0)

    def estimate(self, half_life: float = HALF_LIFE) -> Estimate:
        """As of now, once there are `n_events`. Changes nothing."""
        filed = copy.deepcopy(self)
        filed._file_events()
        return filed._estimate(half_life)

    def _estimate(self, half_life: float) -> Estimate:
        cohorts = self._cohorts
        unit = self._unit
        weights = self._weights()
        sizes = cohorts.served.sum(axis=1) / unit
        events = weights.events * sizes
        reports = (weights.reports * cohorts.reports.sum(axis=2)).sum(axis=1) / unit
        in_flight = float(sizes.sum() - events.sum())
        # By the reports expected, since fading by those that came would favour the cohorts before a lull.
        overall_rate = min(ratio(reports.sum(), events.sum()), 1.0)
        half_life = max(half_life, _HALF_LIFE_IN_FLIGHT * overall_rate * in_flight)
        kept = 0.5 ** ((events.sum() - events.cumsum()) * overall_rate / half_life)
        rate = min(ratio(kept @ reports, kept @ events), 1.0) or 1 / (self._tally.n_events + 1)
        kept *= cohorts.are_ranked()
        above = cohorts.above(kept * weights.events / unit, kept[:, None] * weights.reports / unit)
        prior = _PRIOR_REPORTS**2 / (_PRIOR_REPORTS + kept @ reports)
        tp = above[:, REPORTS] + prior * self._shares_above
        fp = above[:, EVENTS] + prior / rate * self._shares_above - tp
        # Young cells can hold more reports than mature events, but a lower cut has no fewer false alerts.
        fp = np.maximum.accumulate(fp[:, ::-1], axis=1)[:, ::-1]
        served = np.maximum(self._retired + self._served_by_cohort(weights).sum(axis=0), 0.0) / unit
        lowest = float(cohorts.lowest.min())
        highest = float(cohorts.highest.max())
        edges = cohorts.edges[-1]
        return Estimate(
            edges, lowest, highest, tp, fp, self._shares_above, float(rate), served, in_flight, unit
        )

    def _served_by_cohort(self, weights: _Weights) -> np.ndarray:
        cohorts = self._cohorts
        positives = weights.reports * cohorts.reports.sum(axis=2)
        negatives = weights.events[:, None] * cohorts.served - positives
        cells = [positives[:, ALERTED], negatives[:, ALERTED], positives[:, REST], negatives[:, REST]]
        return np.column_stack(cells) * (cohorts.start >= self._tally.account_start)[:, None]

    def clear_account(self) -> None:
        self._retired[:] = 0.0
        if self._cohorts:
            self._tally.account_start = math.nextafter(self._cohorts.start[-1], math.inf)

    def export(self) -> dict[str, Any]:
        return {
            "now": float(self.maturity.now),
            "ages": self.maturity.ages.copy(),
            "shares": self.maturity.shares.copy(),
            "n_reports": float(self.maturity.n_reports),
            "cohorts": self._cohorts.export(),
            "delays": self._delays.export(),
            "tally": {name: float(value) for name, value in vars(self._tally).items()},
            "unfiled": np.array(self._unfiled, np.float64).reshape(-1, _EVENT_SIZE),
            "recent": self._recent.copy(),
            "shares_above": self._shares_above.copy(),
            "retired": self._retired.copy(),
        }

    @classmethod
    def restored(cls, exported: Mapping[str, Any]) -> YoungOutcomes:
        def array(name: str, *shape: int) -> np.ndarray:
            return np.array(checked_array(name, exported[name], shape, np.dtype(np.float64)), np.float64)

        young = cls()
        shape = young.maturity.ages.shape
        young.maturity = Maturity(
            float(exported["now"]),
            array("ages", *shape),
            array("shares", *shape),
            float(exported["n_reports"]),
        )
        young._cohorts = Cohorts.restored(exported["cohorts"])
        young._delays = DelaysByDecision.restored(exported["delays"])
        young._tally = _Tally(**{name: float(value) for name, value in exported["tally"].items()})
        young._unfiled = array("unfiled", len(exported["unfiled"]), _EVENT_SIZE).ravel().tolist()
        young._recent = array("recent", 2, np.shape(exported["recent"])[-1])
        young._shares_above = array("shares_above", N_BINS + 1)
        young._retired = array("retired", 4)
        if (young.n_events > 0) != (len(young._cohorts) > 0):
            raise ValueError("the saved state is damaged: its young events have no cohorts")
        return young
