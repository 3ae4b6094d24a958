"""The counts behind a report, kept in bounded memory."""

from __future__ import annotations

from typing import Any

import numpy as np

from ocmo.base.confusion import cell_of, ratio
from ocmo.batch.exact import evaluate_cuts, threshold_at
from ocmo.classifier import ThresholdClassifier
from ocmo.evaluate._hindsight import ScoreSummary
from ocmo.evaluate._player import Player, Scored
from ocmo.evaluate.report import Outcome, Report
from ocmo.metrics import ConfusionMatrix, Metric

_MOST_POINTS = 200
_FIRST_SPACING = 8


def _cells(positives: np.ndarray, decisions: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """tp, fp, fn and tn."""
    return np.bincount(cell_of(decisions.view(np.int8), positives.view(np.int8)), weights, 4)


class Recorder:
    """Runs one model over the chunks, and notes its figures at evenly spaced events."""

    def __init__(self, model: ThresholdClassifier, delay: int) -> None:
        self._model, self.player = model, Player(model, delay)
        self._summary = ScoreSummary()
        self._n, self._spacing = 0, _FIRST_SPACING
        self._learned, self._fixed = np.zeros(4), np.zeros(4)
        self._points: dict[int, tuple[float, list[float], list[float]]] = {}

    def add(self, scored: Scored) -> None:
        first, end = self._n, self._n + scored.n
        while end > _MOST_POINTS * self._spacing:
            self._spacing *= 2
            self._points = {n: point for n, point in self._points.items() if n % self._spacing == 0}
        stops = [*range(self._spacing - first % self._spacing, end - first, self._spacing), end - first]
        for scores, positives, weights, decisions in self.player.play(scored, stops) if end > first else ():
            self._learned += _cells(positives, decisions, weights)
            self._fixed += _cells(positives, scores > 0.5, weights)
            self._summary.add(scores, positives, weights)
            self._n += len(scores)
            if self._n % self._spacing == 0:
                self._note()

    def _note(self) -> None:
        self._points[self._n] = self._model.threshold, self._learned.tolist(), self._fixed.tolist()

    def finish(self, name: str, metric: Metric) -> Report:
        if self._n == 0:
            raise ValueError("the data is empty: there is nothing to evaluate")
        self.player.finish()
        self._note()
        thresholds, learned, fixed = zip(*self._points.values(), strict=True)
        history: dict[str, list[Any]] = {
            "n": list(self._points),
            "value": [metric.at(*cells) for cells in learned],
            "precision": [ratio(tp, tp + fp) for tp, fp, _, _ in learned],
            "recall": [ratio(tp, tp + fn) for tp, _, fn, _ in learned],
            "threshold": list(thresholds),
            "fixed_value": [metric.at(*cells) for cells in fixed],
        }
        best, curve = self._hindsight(metric)
        return Report(
            **vars(_outcome(metric, self._model.threshold, learned[-1])),
            name=name,
            n=self._n,
            metric=metric,
            fixed=_outcome(metric, 0.5, fixed[-1]),
            best=best,
            history=history,
            curve=curve,
        )

    def _hindsight(self, metric: Metric) -> tuple[Outcome, dict[str, list[float]]]:
        """The best fixed threshold, and the metric at a spread of others."""
        scores, positives, negatives = (column[::-1] for column in self._summary.groups())
        tp, fp = (np.append(0.0, np.cumsum(side)) for side in (positives, negatives))
        values, best = evaluate_cuts(metric, tp, fp)
        # Evenly through each class, which puts points where the metric moves.
        shares = np.linspace(0, 1, _MOST_POINTS // 2)
        spread = [np.searchsorted(side, shares * side[-1]) for side in (tp, fp)]
        cuts = np.unique(np.concatenate([*spread, [best]]))[::-1]
        curve = {
            "threshold": [threshold_at(scores, cut) for cut in cuts],
            "value": values[cuts].tolist(),
            "precision": [float(ratio(tp[cut], tp[cut] + fp[cut])) for cut in cuts],
            "recall": [float(ratio(tp[cut], tp[-1])) for cut in cuts],
        }
        cells = [tp[best], fp[best], tp[-1] - tp[best], fp[-1] - fp[best]]
        return _outcome(metric, threshold_at(scores, best), cells), curve


def _outcome(metric: Metric, threshold: float, cells: list[float]) -> Outcome:
    return Outcome(threshold, metric.at(*cells), ConfusionMatrix.of(*cells))
