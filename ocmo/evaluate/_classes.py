"""The counts behind a report on many classes or labels."""

from __future__ import annotations

import itertools

import numpy as np

from ocmo.base import ConfusionMatrix
from ocmo.evaluate._player import Player, Scored
from ocmo.evaluate.report import ClassReport
from ocmo.evaluate.timetable import Timetable
from ocmo.many import ManyClassifier
from ocmo.many.choices import Choices, in_order
from ocmo.metrics import CostMatrix
from ocmo.metrics.objective import Objective

_MOST_POINTS = 100  # Of the curve. Beyond them, every other one is dropped.
_FIRST_SPACING = 8  # In rows.


class ClassRecorder:
    """Counts the model's decisions, and beside them the likeliest class or a cut at 0.5."""

    def __init__(self, model: ManyClassifier, objective: Objective, timetable: Timetable) -> None:
        self.player = Player(model, timetable, None)
        self._model = model
        self._objective = objective
        self._k = 1 if model.labels.exclusive else getattr(model, "k", None)
        self._places: dict[object, int] = {}
        # For each of the two decisions: the counts of each class, and the costs.
        self._counts = np.zeros((2, 0, 4))
        self._spent = np.zeros(2)
        self._n = 0
        self._total = 0.0
        self._spacing = _FIRST_SPACING
        self._points: dict[int, list[float]] = {}

    def add(self, scored: Scored) -> None:
        first = self._n
        count = len(scored.positives)
        for _ in self.player.play(scored, [count]):
            truth, decisions = self._matrices(scored)
        while first + count > _MOST_POINTS * self._spacing:
            self._spacing *= 2
        self._points = {n: point for n, point in self._points.items() if n % self._spacing == 0}
        stops = [0, *range(self._spacing - first % self._spacing, count, self._spacing), count]
        for start, stop in itertools.pairwise(stops):
            self._count(truth[start:stop], decisions[:, start:stop], scored.weights[start:stop])
            self._points[first + stop] = self._values()
        self._n += count

    def _matrices(self, scored: Scored) -> tuple[np.ndarray, np.ndarray]:
        """By row and class: the truth, and each of the two decisions."""
        self._add_classes(self._model.labels.places)
        names = list(self._places)
        truth = Choices.of(scored.positives.tolist(), names).chosen
        choices = self._model.choices_in(scored.replay, scored.first)
        scores = self._model.scores_in(scored.replay, scored.first)
        if self._k:
            ranks = np.argsort(np.argsort(-scores, axis=1, kind="stable"), axis=1)
            fixed = ranks < np.minimum(self._k, choices.chosen.sum(axis=1))[:, None]
        else:
            fixed = scores > 0.5
        scored_names = choices.names[: scores.shape[1]]
        decisions = [in_order(choices.chosen, choices.names, names), in_order(fixed, scored_names, names)]
        return truth, np.stack(decisions)

    def _add_classes(self, places: dict[object, int]) -> None:
        """So far a new class has been rightly left out of every row."""
        new = np.zeros((2, len(places) - len(self._places), 4))
        new[:] = 0, 0, 0, self._total
        self._counts = np.concatenate([self._counts, new], axis=1)
        self._places = places

    def _count(self, truth: np.ndarray, decisions: np.ndarray, weights: np.ndarray) -> None:
        metric = self._objective.metric
        total = weights.sum()
        for counts, made in zip(self._counts, decisions, strict=True):
            tp = weights @ (truth & made)
            alerts = weights @ made
            positives = weights @ truth
            counts += np.column_stack(
                [tp, alerts - tp, positives - tp, total - alerts - positives + tp]
            ).clip(0)
        if isinstance(metric, CostMatrix) and truth.size:
            costs = metric.among(list(self._places))[truth.argmax(axis=1), decisions.argmax(axis=2)]
            self._spent += np.where(decisions.any(axis=2), costs, 1.0) @ weights
        self._total += total

    def _values(self) -> list[float]:
        # A class that only later rows have must not count yet.
        kept = self._counts[0, :, :3].any(axis=1) | (not self._model.labels.exclusive)
        return [
            self._objective.value(counts[kept], spent)
            for counts, spent in zip(self._counts, self._spent, strict=True)
        ]

    def _fixed_name(self) -> str:
        if self._model.labels.exclusive:
            return "the likeliest class"
        return f"the likeliest {self._k}" if self._k else "fixed at 0.5"

    def finish(self, name: str) -> ClassReport:
        if self._n == 0:
            raise ValueError("the data is empty: there is nothing to evaluate")
        self.player.finish()
        values, fixed = map(list, zip(*self._points.values(), strict=True))
        return ClassReport(
            name=name,
            n=self._n,
            metric=self._objective.metric,
            value=values[-1],
            fixed_value=fixed[-1],
            fixed_name=self._fixed_name(),
            classes={
                name: ConfusionMatrix.of(*self._counts[0, self._places[name]]) for name in self._model.classes
            },
            history={"n": list(self._points), "value": values, "fixed_value": fixed},
        )
