"""The counts behind a report, kept in bounded memory."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ocmo.base.confusion import cell_of, ratio
from ocmo.classifier import ThresholdClassifier
from ocmo.common.times import DAY
from ocmo.evaluate._champion import BLANK, ChampionColumn
from ocmo.evaluate._days import Days
from ocmo.evaluate._features import strongest
from ocmo.evaluate._hindsight import Groups, ScoreSummary, search_in
from ocmo.evaluate._labels import Delays, Runs, Untrained, untrained_note
from ocmo.evaluate._money import MISTAKES, Money, cut_at, with_regrets
from ocmo.evaluate._player import CHAMPION, Player, Scored
from ocmo.evaluate._ranking import TopOfDay, average_precision, calibration
from ocmo.evaluate._retuned import RetunedCut
from ocmo.evaluate._spans import Spans, rolling
from ocmo.evaluate.figures import Champion, Outcome, sign_of
from ocmo.evaluate.report import Report
from ocmo.evaluate.run import Run
from ocmo.metrics import F1, AlertBudget, AlertRate, ConfusionMatrix, Cost, Metric
from ocmo.metrics.names import priced_by, within_budget

_MOST_POINTS = 200
_FIRST_SPACING = 8
# With fewer positives or negatives than this, a bootstrap says too little of how a difference varies.
_FEWEST_FOR_INTERVAL = 20
# A tally is tp, fp, fn and tn by weight; then the money spent, and the number of alerts.
_SPENT = 4
_ALERTS = 5
# Whose decisions are tallied.
_MODEL, _FIXED, _RETUNED, _CHAMPION = range(4)


class _Point(NamedTuple):
    threshold: float
    time: float | None


class _Ranking:
    """The scores of the model, or of the champion."""

    def __init__(self, metric: Metric) -> None:
        self.summary = ScoreSummary()
        self.top = TopOfDay(metric.n if isinstance(metric, AlertBudget) and metric.per == DAY else None)

    def add(self, scores: np.ndarray, scored: Scored) -> None:
        self.summary.add(scores, scored.positives, scored.weights)
        if scored.times is not None:
            self.top.add(scored.times // DAY, scores, scored.positives, scored.weights)


class Recorder:
    """Runs one model over the chunks, and notes its figures at evenly spaced events."""

    def __init__(self, model: ThresholdClassifier, metric: Metric, run: Run) -> None:
        self._model = model
        self._metric = metric
        self._run = run
        cost = priced_by(metric)
        self.player = Player(model, run.timetable, cost)
        self._objective = within_budget(metric)
        self._money = None if cost is None else Money()
        # Other cuts know no budget, so for one alone they seek F1.
        self._sought = (
            MISTAKES if cost else F1() if isinstance(self._objective, AlertBudget) else self._objective
        )
        self._ranking = _Ranking(metric)
        self._retuned = RetunedCut(self._sought)
        self._champion_ranking = _Ranking(metric)
        self._champion_cut = RetunedCut(self._sought, starts_silent=True)
        self._bands: dict[str, list[float]] = {}
        self._n = 0
        self._spacing = _FIRST_SPACING
        self._points: dict[int, _Point] = {}
        self._tallies = np.zeros((3 if run.champion is None else 4, 6))
        self._tallies_at: dict[int, np.ndarray] = {}
        self._n_by_side = np.zeros(2, int)
        self._unlabelled = {"events": 0, "alerts": 0}
        self._days = Days()
        self._delays = Delays()
        self._runs = Runs()
        self._is_new = not model.frozen and model.confusion.total == 0
        self._first_threshold = model.threshold
        self._untrained = Untrained(2, self.player.teaching)

    def add(self, scored: Scored, is_counted: bool) -> None:
        count = len(scored.positives)
        stops = self._stops_in(count) if is_counted else [count]
        for rows in self.player.play(scored, stops):
            if is_counted:
                time = None if scored.times is None else float(scored.times[rows.stop - 1])
                self._points[self._n + rows.stop] = _Point(self._model.threshold, time)
        decisions = self._decisions(scored)
        self._untrained.add(scored.replay.steps)
        if scored.is_lost is not None:
            self._run.timetable.note_untimed(scored.is_lost, scored.positives)
        if scored.delays is not None:
            self._delays.add(scored.delays[scored.positives])
        if is_counted:
            self._count(scored, decisions, stops)

    def _stops_in(self, count: int) -> list[int]:
        """Where the points fall among the next rows. The last row so far is one, until more rows come."""
        while self._n + count > _MOST_POINTS * self._spacing:
            self._spacing *= 2
        self._points = {n: point for n, point in self._points.items() if n % self._spacing == 0}
        self._tallies_at = {n: self._tallies_at[n] for n in self._points}
        return [*range(self._spacing - self._n % self._spacing, count, self._spacing), count]

    def _decisions(self, scored: Scored) -> list[np.ndarray]:
        """The chunk's alerts, in the order of the tallies."""
        replay = scored.replay
        for_retuning = with_regrets(scored) if self._money else scored
        new = slice(scored.first, None)
        decisions = [replay.alerts[new], replay.scores[new] > 0.5, self._retuned.decide(for_retuning)]
        if column := self._run.champion:
            decisions.append(self._champion_alerts(column, for_retuning))
        return decisions

    def _champion_alerts(self, column: ChampionColumn, scored: Scored) -> np.ndarray:
        scores = scored.replay.memos[CHAMPION]
        if column.threshold is not None or column.has_scores is False:
            return scores[scored.first :] > (column.threshold or 0.0)
        theirs = dataclasses.replace(scored.replay, scores=scores)
        return self._champion_cut.decide(scored._replace(replay=theirs))

    def _count(self, scored: Scored, decisions: list[np.ndarray], stops: list[int]) -> None:
        count = len(scored.positives)
        starts = [0, *stops[:-1]]
        spans = 4 * np.repeat(np.arange(len(stops)), np.diff([0, *stops]))
        prices = self._money.add(scored) if self._money else None
        by_span = np.zeros((len(decisions), len(stops), 6))
        for tally, alerts in zip(by_span, decisions, strict=True):
            cell = _cell(alerts, scored.positives)
            tally[:, :4] = np.bincount(spans + cell, scored.weights, 4 * len(stops)).reshape(-1, 4)
            tally[:, _ALERTS] = np.add.reduceat(alerts, starts, dtype=int)
            if prices is not None:
                tally[:, _SPENT] = np.add.reduceat(prices[cell, np.arange(count)], starts)
        for stop, tallies in zip(stops, by_span.swapaxes(0, 1), strict=True):
            self._tallies = self._tallies_at[self._n + stop] = self._tallies + tallies
        self._n += count
        self._n_by_side += np.bincount(scored.positives[scored.weights > 0], minlength=2)
        self._unlabelled["events"] += int(scored.is_unlabelled.sum())
        self._unlabelled["alerts"] += int(decisions[_MODEL][scored.is_unlabelled].sum())
        self._ranking.add(scored.replay.scores[scored.first :], scored)
        if self._run.champion:
            self._champion_ranking.add(scored.replay.memos[CHAMPION][scored.first :], scored)
        self._runs.add(scored.positives)
        self._count_bands(scored)
        if scored.times is not None:
            self._days.add(scored.times, _by_row(scored, decisions, prices))

    def _count_bands(self, scored: Scored) -> None:
        if self._model.rule.has_bands:
            decisions = scored.replay.memos["rule"][scored.first :]
            for served, positive in zip(decisions, scored.positives.tolist(), strict=True):
                self._bands.setdefault(served.band, [0, 0])[positive] += 1

    def _value(self, tally: Any) -> float:
        if self._money:
            return float(ratio(tally[_SPENT], sum(tally[:4])))
        return self._metric.at(*(max(cell, 0.0) for cell in tally[:4]))  # A difference of sums may round.

    def _merit(self, tally: Any) -> float:
        """As `figures.merit_of`."""
        is_rate = isinstance(self._objective, AlertRate)
        return ConfusionMatrix.of(*tally[:4]).recall if is_rate else self._value(tally)

    def _spans_of(self, whose: int) -> Spans:
        totals = np.array([tallies[whose] for tallies in self._tallies_at.values()])
        tp, fp, fn, tn = totals[:, :4].T
        rarer = min(tp + fn, fp + tn, key=lambda side: side[-1])
        return Spans(list(self._tallies_at), totals, rarer, self._merit, sign_of(self._metric))

    @functools.cached_property
    def spans(self) -> Spans:
        """Once all rows have been added."""
        return self._spans_of(_MODEL)

    def finish(self, name: str, rivals: Mapping[str, Spans]) -> Report:
        self.player.finish()
        self._run.timetable.warn_of_one_class()
        model = self._model
        self._points[self._n] = self._points[self._n]._replace(threshold=model.threshold)
        groups = self._ranking.summary.groups()
        best, curve = self._hindsight(groups)
        daily = self._days.as_lists(self._run.shown)
        events_a_day = self._n / len(daily["day"]) if daily else 0.0
        has_enough = self._n_by_side.min() >= _FEWEST_FOR_INTERVAL
        has_learned = model.active_scorer.learns or model.threshold != self._first_threshold
        untrained = self._untrained.among_counted(self._run.skipped) if self._is_new and has_learned else 0
        history = self._history()
        notes = (
            None if self._run.timetable.is_late else self._runs.note(),
            untrained_note(untrained, self._run.skipped, history),
        )
        return Report(
            **vars(self._outcome(model.threshold, self._tallies[_MODEL])),
            name=name,
            n=self._n,
            metric=self._metric,
            fixed=self._outcome(0.5, self._tallies[_FIXED]),
            best=best,
            history=history,
            curve=curve,
            retuned=self._outcome(self._retuned.threshold, self._tallies[_RETUNED]),
            daily=daily,
            money=self._money_of(_MODEL),
            bands={
                band: {"events": sum(self._bands[band]), "positives": self._bands[band][1]}
                for band in ("allow", "review", "block")
                if band in self._bands
            }
            or None,
            note=" ".join(filter(None, notes)) or None,
            skipped=self._run.skipped,
            untrained=untrained,
            unlabelled=self._unlabelled if self._unlabelled["events"] else None,
            average_precision=average_precision(groups),
            top_of_day=self._ranking.top.precisions(events_a_day),
            calibration=calibration(groups),
            delays=self._delays.curve(),
            champion=self._champion(events_a_day, has_enough),
            differences={rival: self.spans.less(spans, has_enough) for rival, spans in rivals.items()}
            or None,
            features=strongest(model),
            drop=self._run.drop_in(self.spans),
        )

    def _money_of(self, whose: int) -> dict[str, float] | None:
        spent = float(self._tallies[whose, _SPENT])
        return {"spent": spent, "saved": self._money.without_alerts - spent} if self._money else None

    def _champion(self, events_a_day: float, has_enough: bool) -> Champion | None:
        if (column := self._run.champion) is None:
            return None
        tally = self._tallies[_CHAMPION]
        groups = self._champion_ranking.summary.groups()
        is_retuned = column.has_scores and column.threshold is None
        return Champion(
            column=str(column.name),
            kind="re-tuned scores" if is_retuned else "scores" if column.has_scores else "decisions",
            threshold=column.threshold,
            value=self._value(tally),
            confusion=ConfusionMatrix.of(*tally[:4]),
            alerts=int(tally[_ALERTS]),
            blank=int(groups.events[groups.scores == BLANK].sum()),
            untrained=max(self._champion_cut.n_silent - self._run.skipped, 0) if is_retuned else 0,
            money=self._money_of(_CHAMPION),
            average_precision=average_precision(groups) if column.has_scores else None,
            top_of_day=self._champion_ranking.top.precisions(events_a_day) if column.has_scores else None,
            difference=self.spans.less(self._spans_of(_CHAMPION), has_enough),
        )

    def _history(self) -> dict[str, list[Any]]:
        so_far = np.array(list(self._tallies_at.values()))
        history: dict[str, list[Any]] = {
            "n": list(self._points),
            "threshold": [point.threshold for point in self._points.values()],
        }
        names = ["value", "fixed_value", "retuned_value", "champion_value"][: len(self._tallies)]
        for prefix, tallies in ("", so_far), ("rolling_", rolling(so_far)):
            for whose, name in enumerate(names):
                history[prefix + name] = list(map(self._value, tallies[:, whose].tolist()))
            matrices = [ConfusionMatrix.of(*cells) for cells in tallies[:, _MODEL, :4].clip(0)]
            for rate in "precision", "recall", "fpr", "alert_rate":
                history[prefix + rate] = [getattr(matrix, rate) for matrix in matrices]
        times = [point.time for point in self._points.values() if point.time is not None]
        return history | ({"time": list(map(self._run.shown, times))} if times else {})

    def _hindsight(self, groups: Groups) -> tuple[Outcome, dict[str, list[float]]]:
        """The best fixed threshold, and the metric at a spread of others."""
        _, tp, fp, values, best = search = search_in(groups, self._sought)
        alerts = np.append(0.0, np.cumsum(groups.events[::-1]))
        if self._money:
            best = cut_at(search, self._money.best_threshold())

        def tally_at(cut: int) -> list[float]:
            spent = self._money.spent_at(search.threshold(cut)) if self._money else 0.0
            return [tp[cut], fp[cut], max(tp[-1] - tp[cut], 0), max(fp[-1] - fp[cut], 0), spent, alerts[cut]]

        # Evenly through each class, which puts points where the metric moves.
        shares = np.linspace(0, 1, _MOST_POINTS // 2)
        spread = [np.searchsorted(side, shares * side[-1]) for side in (tp, fp)]
        cuts = np.unique(np.concatenate([*spread, [best]]))[::-1]
        curve = {
            "threshold": [search.threshold(cut) for cut in cuts],
            "value": values[cuts].tolist()
            if self._sought is self._metric and not isinstance(self._metric, Cost)
            else [self._value(tally_at(cut)) for cut in cuts],
            "precision": [float(ratio(tp[cut], tp[cut] + fp[cut])) for cut in cuts],
            "recall": [float(ratio(tp[cut], tp[-1])) for cut in cuts],
        }
        return self._outcome(search.threshold(best), tally_at(best)), curve

    def _outcome(self, threshold: float, tally: Any) -> Outcome:
        confusion = ConfusionMatrix.of(*tally[:4])
        return Outcome(threshold, self._value(tally), confusion, alerts=int(tally[_ALERTS]))


def _by_row(scored: Scored, decisions: list[np.ndarray], prices: np.ndarray | None) -> dict[str, np.ndarray]:
    """The columns of `Report.daily`, before they are summed."""
    positives = scored.positives
    columns = {"events": np.ones(len(positives), bool), "positives": positives}
    columns["unlabelled"] = scored.is_unlabelled
    for prefix, alerts in zip(["", "champion_"], [decisions[_MODEL], *decisions[_CHAMPION:]], strict=False):
        columns[f"{prefix}alerts"] = alerts
        columns[f"{prefix}caught"] = alerts & positives
        if prices is not None:
            tp, fp, fn, tn = prices
            with_alert = np.where(positives, tp, fp)
            without = np.where(positives, fn, tn)
            columns[f"{prefix}spent"] = np.where(alerts, with_alert, without)
            columns[f"{prefix}saved"] = without - columns[f"{prefix}spent"]
    return columns


def _cell(alerts: np.ndarray, positives: np.ndarray) -> np.ndarray:
    return cell_of(alerts.view(np.int8), positives.view(np.int8))
