"""The counts behind a report on many classes or labels."""

from __future__ import annotations

import itertools

import numpy as np

from ocmo.base import ConfusionMatrix
from ocmo.evaluate._player import Player, Scored
from ocmo.evaluate.clock import Clock
from ocmo.evaluate.report import ClassReport
from ocmo.many import ManyClassifier, ManyReplayer
from ocmo.metrics import CostMatrix
from ocmo.metrics.objective import Objective

_MOST_POINTS, _FIRST_SPACING = 100, 8


class ClassRecorder:
    """Counts the model's decisions, and beside them the likeliest class or a cut at 0.5."""

    def __init__(self, model: ManyClassifier, objective: Objective, clock: Clock) -> None:
        self._model, self._objective, self.player = model, objective, Player(model, clock, None)
        self._places: dict[object, int] = {}
        self._counts, self._spent = np.zeros((2, 0, 4)), np.zeros(2)
        self._n, self._total, self._spacing = 0, 0.0, _FIRST_SPACING
        self._points: dict[int, list[float]] = {}

    def add(self, scored: Scored) -> None:
        first, count = self._n, len(scored.positives)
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
        places, names = self._model.labels.places, ManyReplayer(self._model).names
        new = np.zeros((2, len(places) - len(self._places), 4))
        new[..., 3] = self._total
        self._places, self._counts = places, np.concatenate([self._counts, new], axis=1)
        truths = scored.positives.tolist()
        truth, decisions = (
            np.zeros((len(truths), len(places)), bool),
            np.zeros((2, len(truths), len(places)), bool),
        )
        rows = np.repeat(np.arange(len(truths)), list(map(len, truths)))
        truth[rows, [places[name] for own in truths for name in own]] = True
        scores, chosen = (
            scored.replay.memo(name, kind, len(names))[scored.first :]
            for name, kind in [("scores", "f4"), ("chosen", bool)]
        )
        if k := (1 if self._model.labels.exclusive else getattr(self._model, "k", None)):
            ranks = np.argsort(np.argsort(-scores, axis=1, kind="stable"), axis=1)
            fixed = ranks < np.minimum(k, chosen.sum(axis=1))[:, None]
        else:
            fixed = scores > 0.5
        decisions[:, :, [places[name] for name in names]] = chosen, fixed
        return truth, decisions

    def _count(self, truth: np.ndarray, decisions: np.ndarray, weights: np.ndarray) -> None:
        metric, total = self._objective.metric, weights.sum()
        for counts, made in zip(self._counts, decisions, strict=True):
            tp, alerts, positives = (weights @ cells for cells in (truth & made, made, truth))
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

    def finish(self, name: str) -> ClassReport:
        if self._n == 0:
            raise ValueError("the data is empty: there is nothing to evaluate")
        self.player.finish()
        values, fixed = map(list, zip(*self._points.values(), strict=True))
        k = getattr(self._model, "k", None)
        return ClassReport(
            name=name,
            n=self._n,
            metric=self._objective.metric,
            value=values[-1],
            fixed_value=fixed[-1],
            fixed_name="the likeliest class"
            if self._model.labels.exclusive
            else f"the likeliest {k}"
            if k
            else "fixed at 0.5",
            classes={
                name: ConfusionMatrix.of(*self._counts[0, self._places[name]]) for name in self._model.classes
            },
            history={"n": list(self._points), "value": values, "fixed_value": fixed},
        )
