"""The counts behind a report, kept in bounded memory."""

from __future__ import annotations

import collections
import datetime
import math
from typing import Any, NamedTuple

import numpy as np

from ocmo.base.confusion import cell_of, ratio
from ocmo.classifier import ThresholdClassifier
from ocmo.common.times import DAY
from ocmo.evaluate._hindsight import ScoreSummary
from ocmo.evaluate._money import MISTAKES, Money, cut_at
from ocmo.evaluate._player import Player, Scored
from ocmo.evaluate._retuned import RetunedCut
from ocmo.evaluate.report import Outcome, Report
from ocmo.evaluate.timetable import Timetable
from ocmo.metrics import F1, AlertBudget, ConfusionMatrix, Cost, Metric
from ocmo.metrics.names import priced_by, within_budget

_MOST_POINTS = 200
_FIRST_SPACING = 8
# A rolling figure covers this share of the run.
_ROLLING_SHARE = 0.1
# Labels come in runs if each correlates with the last by this much, and by so many standard errors.
_RUN_CORRELATION = 0.05
_RUN_ERRORS = 4.0
_FLATTERS = (
    "Labels come in runs, so learning each at once flatters this figure. Say how late yours are: with "
    "--delay, or --time and --label-time or --window (in Python delay=, time=, label_time=, window=)."
)


class _Point(NamedTuple):
    threshold: float
    time: float | None


class Recorder:
    """Runs one model over the chunks, and notes its figures at evenly spaced events."""

    def __init__(self, model: ThresholdClassifier, metric: Metric, timetable: Timetable) -> None:
        self._model = model
        self._metric = metric
        self._timetable = timetable
        self.player = Player(model, timetable, priced_by(metric))
        cost = priced_by(metric)
        self._objective = within_budget(metric)
        self._money = None if cost is None else Money()
        # Other cuts know no budget, so for one alone they seek F1.
        self._sought = (
            MISTAKES if cost else F1() if isinstance(self._objective, AlertBudget) else self._objective
        )
        self._summary = ScoreSummary()
        self._retuned = RetunedCut(self._sought)
        self._bands: dict[str, list[float]] = {}
        self._n = 0
        self._spacing = _FIRST_SPACING
        self._points: dict[int, _Point] = {}
        # The matrices and costs of the model, of 0.5 and of the re-tuned cut: now, and at each point.
        self._cells = np.zeros((3, 5))
        self._cells_at: dict[int, np.ndarray] = {}
        self._pairs = np.zeros(4)
        self._last = np.empty(0, bool)
        self._days: dict[str, collections.Counter[int]] = collections.defaultdict(collections.Counter)

    def add(self, scored: Scored) -> None:
        first = self._n
        count = len(scored.positives)
        if count == 0:
            return
        while first + count > _MOST_POINTS * self._spacing:
            self._spacing *= 2
        # The last row so far is a point too, until more rows come.
        self._points = {n: point for n, point in self._points.items() if n % self._spacing == 0}
        self._cells_at = {n: self._cells_at[n] for n in self._points}
        stops = [*range(self._spacing - first % self._spacing, count, self._spacing), count]
        for rows in self.player.play(scored, stops):
            time = None if scored.times is None else float(scored.times[rows.stop - 1])
            self._points[first + rows.stop] = _Point(self._model.threshold, time)
        scores = scored.replay.scores[scored.first :]
        alerts = scored.replay.alerts[scored.first :]
        spans = 4 * np.repeat(np.arange(len(stops)), np.diff([0, *stops]))
        prices, for_retuning = self._money.add(scored) if self._money else (None, scored)
        by_span = np.zeros((3, len(stops), 5))
        for tally, made in zip(
            by_span, (alerts, scores > 0.5, self._retuned.decide(for_retuning)), strict=True
        ):
            cell = _cell(made, scored.positives)
            tally[:, :4] = np.bincount(spans + cell, scored.weights, 4 * len(stops)).reshape(-1, 4)
            if prices is not None:
                tally[:, 4] = np.bincount(spans // 4, prices[cell, np.arange(count)], len(stops))
        self._count_bands(scored)
        if scored.is_lost is not None:
            self._timetable.note_untimed(scored.is_lost, scored.positives)
        for stop, cells in zip(stops, by_span.swapaxes(0, 1), strict=True):
            self._cells = self._cells_at[first + stop] = self._cells + cells
        self._summary.add(scores, scored.positives, scored.weights)
        labels = np.append(self._last, scored.positives)
        self._pairs += np.bincount(_cell(labels[:-1], labels[1:]), minlength=4)
        self._n = first + count
        self._last = labels[-1:]
        if scored.times is not None:
            days = scored.times // DAY
            for name, chosen in ("events", days), ("alerts", days[alerts]):
                self._days[name].update(
                    dict(zip(*(part.tolist() for part in np.unique_counts(chosen)), strict=True))
                )

    def _count_bands(self, scored: Scored) -> None:
        if self._model.rule.has_bands:
            decisions = scored.replay.memos["rule"][scored.first :]
            for served, positive in zip(decisions, scored.positives.tolist(), strict=True):
                self._bands.setdefault(served.band, [0, 0])[positive] += 1

    def _value(self, cells: Any) -> float:
        return float(ratio(cells[4], sum(cells[:4]))) if self._money else self._metric.at(*cells[:4])

    def finish(self, name: str) -> Report:
        if self._n == 0:
            raise ValueError("the data is empty: there is nothing to evaluate")
        self.player.finish()
        self._timetable.warn_of_one_class()
        self._points[self._n] = self._points[self._n]._replace(threshold=self._model.threshold)
        learned, fixed, retuned = self._cells
        best, curve = self._hindsight()
        return Report(
            **vars(self._outcome(self._model.threshold, learned)),
            name=name,
            n=self._n,
            metric=self._metric,
            fixed=self._outcome(0.5, fixed),
            best=best,
            history=self._history(),
            curve=curve,
            retuned=self._outcome(self._retuned.threshold, retuned),
            daily=self._daily(),
            money=None
            if self._money is None
            else {"spent": float(learned[4]), "saved": self._money.without_alerts - float(learned[4])},
            bands={
                band: {"events": sum(self._bands[band]), "positives": self._bands[band][1]}
                for band in ("allow", "review", "block")
                if band in self._bands
            }
            or None,
            note=_FLATTERS if not self._timetable.is_late and self._has_runs() else None,
        )

    def _has_runs(self) -> bool:
        both, first, second, neither = self._pairs.tolist()
        spread = math.sqrt((both + first) * (second + neither) * (both + second) * (first + neither))
        correlation = ratio(both * neither - first * second, spread)
        return both >= 10 and correlation > max(_RUN_CORRELATION, _RUN_ERRORS / math.sqrt(self._n))

    def _history(self) -> dict[str, list[Any]]:
        so_far = np.array(list(self._cells_at.values()))
        rolling = so_far.copy()
        reach = math.ceil(_ROLLING_SHARE * len(so_far))
        rolling[reach:] = np.maximum(so_far[reach:] - so_far[:-reach], [0, 0, 0, 0, -np.inf])
        history: dict[str, list[Any]] = {
            "n": list(self._points),
            "threshold": [point.threshold for point in self._points.values()],
        }
        for prefix, cells in ("", so_far), ("rolling_", rolling):
            for column, name in enumerate(["value", "fixed_value", "retuned_value"]):
                history[prefix + name] = list(map(self._value, cells[:, column].tolist()))
            matrices = [ConfusionMatrix.of(*matrix) for matrix in cells[:, 0, :4]]
            for rate in "precision", "recall", "fpr", "alert_rate":
                history[prefix + rate] = [getattr(matrix, rate) for matrix in matrices]
        if self._days:
            history["time"] = [self._shown(point.time or 0.0) for point in self._points.values()]
        return history

    def _shown(self, seconds: float) -> float | str:
        if not self._timetable.has_dates:
            return seconds
        return (datetime.datetime(1970, 1, 1) + datetime.timedelta(seconds=seconds)).isoformat()

    def _daily(self) -> dict[str, list[Any]] | None:
        if not self._days:
            return None
        days = sorted(self._days["events"])
        starts = [self._shown(day * DAY) for day in days]
        return {
            "day": [start[:10] if isinstance(start, str) else start for start in starts],
            **{name: [self._days[name][day] for day in days] for name in ("events", "alerts")},
        }

    def _hindsight(self) -> tuple[Outcome, dict[str, list[float]]]:
        """The best fixed threshold, and the metric at a spread of others."""
        _, tp, fp, values, best = search = self._summary.search(self._sought)
        if self._money:
            best = cut_at(search, self._money.best_threshold())

        def cells_at(cut: int) -> list[float]:
            spent = self._money.spent_at(search.threshold(cut)) if self._money else 0.0
            return [tp[cut], fp[cut], max(tp[-1] - tp[cut], 0), max(fp[-1] - fp[cut], 0), spent]

        # Evenly through each class, which puts points where the metric moves.
        shares = np.linspace(0, 1, _MOST_POINTS // 2)
        spread = [np.searchsorted(side, shares * side[-1]) for side in (tp, fp)]
        cuts = np.unique(np.concatenate([*spread, [best]]))[::-1]
        curve = {
            "threshold": [search.threshold(cut) for cut in cuts],
            "value": values[cuts].tolist()
            if self._sought is self._metric and not isinstance(self._metric, Cost)
            else [self._value(cells_at(cut)) for cut in cuts],
            "precision": [float(ratio(tp[cut], tp[cut] + fp[cut])) for cut in cuts],
            "recall": [float(ratio(tp[cut], tp[-1])) for cut in cuts],
        }
        return self._outcome(search.threshold(best), cells_at(best)), curve

    def _outcome(self, threshold: float, cells: Any) -> Outcome:
        return Outcome(threshold, self._value(cells), ConfusionMatrix.of(*cells[:4]))


def _cell(alerts: np.ndarray, positives: np.ndarray) -> np.ndarray:
    return cell_of(alerts.view(np.int8), positives.view(np.int8))
