"""How soon alerts are reported, which someone may review, and how soon the other positives are."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from ocmo._kernels.records import checked_array
from ocmo.base.maturity import DelayCurve, Maturity, Report

# Two samples of one curve seldom differ by more than this over the root of their size (Kolmogorov's test).
_CHANCE_GAP = 1.6
# A curve never rests on more reports than about this many, so more are no further evidence.
_MOST_EVIDENCE = 1000.0


class DelaysByDecision:
    """A delay curve for the rest and one for alerts, pooled towards the common one while few or alike."""

    def __init__(self, window: float) -> None:
        self._curves = [DelayCurve(window), DelayCurve(window)]
        self._n_reports = np.zeros(2)
        self._total_since = np.zeros(2)
        # What each decision's curve adds to the common one, at that one's ages.
        self._departures = np.zeros((2, len(self._curves[0].maturity(0.0).ages)))

    @property
    def window(self) -> float:
        return self._curves[0].window

    def add_report(self, report: Report, alert: bool) -> None:
        sign = 1 if report.weight > 0 else -1
        self._curves[alert].add_report(report)
        self._n_reports[int(alert)] += sign
        self._total_since[int(alert)] += sign * report.since

    def measure(self, common: Maturity) -> None:
        self._departures[:] = 0.0
        if self._n_reports.min() < 1:
            return
        for curve in self._curves:
            curve.tidy(common.now)
        own = [curve.maturity(common.now) for curve in self._curves]
        # A curve ends at the age that its events have reached, so the two are compared only up to there.
        reached = common.now - (self._total_since / self._n_reports).max()
        last = min(int(common.ages.searchsorted(reached)), len(common.ages) - 1)
        rest, alerted = (one.shares[: last + 1] / max(one.shares[last], 1e-9) for one in own)
        sizes = np.clip([one.n_reports * one.shares[last] for one in own], 1e-9, _MOST_EVIDENCE)
        chance_gap = _CHANCE_GAP * np.sqrt((1 / sizes).sum())
        gap = np.abs(rest - alerted).max()
        if gap > chance_gap:
            trust = 1 - (chance_gap / gap) ** 2
            self._departures[:] = [trust * (one.shares - common.shares) for one in own]

    def slowest(self, common: Maturity) -> Maturity:
        return common._replace(shares=self._shares(common).min(axis=0))

    def maturities(self, common: Maturity, times: np.ndarray) -> np.ndarray:
        """For events that came at these times, a column for each decision."""
        ages = common.now - times
        return np.column_stack([np.interp(ages, common.ages, shares) for shares in self._shares(common)])

    def _shares(self, common: Maturity) -> np.ndarray:
        return np.maximum.accumulate(np.clip(common.shares + self._departures, 0.0, 1.0), axis=1)

    def export(self) -> dict[str, Any]:
        return {
            "window": self.window,
            "curves": [curve.export() for curve in self._curves],
            **{name: getattr(self, name).copy() for name in _ARRAYS},
        }

    @classmethod
    def restored(cls, exported: Mapping[str, Any]) -> DelaysByDecision:
        delays = cls(float(exported["window"]))
        for curve, saved in zip(delays._curves, exported["curves"], strict=True):
            curve.restore(saved)
        for name in _ARRAYS:
            array = getattr(delays, name)
            array[:] = checked_array(name, exported[name], array.shape, array.dtype)
        return delays


_ARRAYS = ("_n_reports", "_total_since", "_departures")
