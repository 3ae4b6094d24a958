"""The counts behind a report on many classes or labels."""

from __future__ import annotations

import collections
import functools
import itertools
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ocmo.base import ConfusionMatrix
from ocmo.evaluate._days import Days
from ocmo.evaluate._labels import Delays, Untrained, untrained_note
from ocmo.evaluate._player import Player, Scored
from ocmo.evaluate._spans import Spans, rolling
from ocmo.evaluate.figures import sign_of
from ocmo.evaluate.report import ClassReport
from ocmo.evaluate.run import Run
from ocmo.many import ManyClassifier
from ocmo.many.choices import Choices, in_order
from ocmo.metrics import CostMatrix
from ocmo.metrics.objective import Objective

_MOST_POINTS = 100  # Of the curve. Beyond them, every other one is dropped.
_FIRST_SPACING = 8  # In rows.
_MOST_MISTAKES = 10


class _Point(NamedTuple):
    """So far. The `tally` is the model's: all weight, the costs, and then tp, fp and fn of each class."""

    value: float
    fixed_value: float
    tally: np.ndarray
    time: float | None


class ClassRecorder:
    """Counts the model's decisions, and beside them the likeliest class or a cut at 0.5."""

    def __init__(self, model: ManyClassifier, objective: Objective, run: Run) -> None:
        self.player = Player(model, run.timetable, None)
        self._run = run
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
        self._points: dict[int, _Point] = {}
        self._mistakes: collections.Counter[tuple[int, int]] = collections.Counter()
        self._n_unlabelled = 0
        self._days = Days()
        self._delays = Delays()
        self._is_new = not any(cells.total for cells in model.confusion.values())
        self._untrained = Untrained(1, self.player.teaching)

    def add(self, scored: Scored, is_counted: bool) -> None:
        first = self._n
        count = len(scored.positives)
        for _ in self.player.play(scored, [count]):
            truth, decisions = self._matrices(scored)
        self._untrained.add(scored.replay.steps)
        if scored.delays is not None:
            self._delays.add(scored.delays)
        if not is_counted:
            return
        while first + count > _MOST_POINTS * self._spacing:
            self._spacing *= 2
        self._points = {n: point for n, point in self._points.items() if n % self._spacing == 0}
        stops = [0, *range(self._spacing - first % self._spacing, count, self._spacing), count]
        for start, stop in itertools.pairwise(stops):
            self._count(truth[start:stop], decisions[:, start:stop], scored.weights[start:stop])
            values = [self._value(*pair) for pair in zip(self._counts, self._spent, strict=True)]
            tally = np.append([self._total, self._spent[0]], self._counts[0, :, :3])
            time = None if scored.times is None else float(scored.times[stop - 1])
            self._points[first + stop] = _Point(values[0], values[1], tally, time)
        self._n += count
        self._n_unlabelled += int(scored.is_unlabelled.sum())
        is_wrong = (truth != decisions[0]).any(axis=1) & ~scored.is_unlabelled
        if self._model.labels.exclusive:
            self._count_mistakes(truth[is_wrong], decisions[0, is_wrong])
        if scored.times is not None:
            events = np.ones(count, bool)
            self._days.add(
                scored.times, {"events": events, "unlabelled": scored.is_unlabelled, "mistakes": is_wrong}
            )

    def _count_mistakes(self, truth: np.ndarray, decided: np.ndarray) -> None:
        answered = decided.any(axis=1)
        pairs = (np.nonzero(matrix[answered])[1].tolist() for matrix in (truth, decided))
        self._mistakes.update(zip(*pairs, strict=True))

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

    def _value(self, counts: np.ndarray, spent: float, truth: np.ndarray | None = None) -> float:
        """A class counts once it has come up in `truth`, which are by default the model's counts so far."""
        seen = (self._counts[0] if truth is None else truth)[:, :3].any(axis=1)
        return self._objective.value(counts[seen | (not self._model.labels.exclusive)], spent)

    def _value_of_tally(self, tally: np.ndarray) -> float:
        total, spent = tally[:2]
        cells = tally[2:].reshape(-1, 3)
        counts = np.column_stack([cells, total - cells.sum(axis=1)]).clip(0)
        return self._value(counts, spent, counts)

    @functools.cached_property
    def _tallies(self) -> np.ndarray:
        """At each point, with zeros for the classes that came later."""
        tallies = [point.tally for point in self._points.values()]
        return np.array([np.pad(tally, (0, len(tallies[-1]) - len(tally))) for tally in tallies])

    @functools.cached_property
    def spans(self) -> Spans:
        """Once all rows have been added."""
        sign = sign_of(self._objective.metric)
        return Spans(list(self._points), self._tallies, self._tallies[:, 0], self._value_of_tally, sign)

    def _fixed_name(self) -> str:
        if self._model.labels.exclusive:
            return "the likeliest class"
        return f"the likeliest {self._k}" if self._k else "fixed at 0.5"

    def _history(self) -> dict[str, list[Any]]:
        values, fixed_values, _, times = zip(*self._points.values(), strict=True)
        return {
            "n": list(self._points),
            "value": list(values),
            "fixed_value": list(fixed_values),
            "rolling_value": list(map(self._value_of_tally, rolling(self._tallies))),
            **({} if times[0] is None else {"time": list(map(self._run.shown, times))}),
        }

    def finish(self, name: str, rivals: Mapping[str, Spans]) -> ClassReport:
        self.player.finish()
        last = self._points[self._n]
        names = list(self._places)
        untrained = self._untrained.among_counted(self._run.skipped) if self._is_new else 0
        history = self._history()
        return ClassReport(
            name=name,
            n=self._n,
            metric=self._objective.metric,
            value=last.value,
            fixed_value=last.fixed_value,
            fixed_name=self._fixed_name(),
            classes={
                name: ConfusionMatrix.of(*self._counts[0, self._places[name]]) for name in self._model.classes
            },
            history=history,
            daily=self._days.as_lists(self._run.shown),
            note=untrained_note(untrained, self._run.skipped, history),
            mistakes=[
                {"class": str(names[truth]), "decided": str(names[decided]), "events": events}
                for (truth, decided), events in self._mistakes.most_common(_MOST_MISTAKES)
            ]
            or None,
            skipped=self._run.skipped,
            untrained=untrained,
            unlabelled={"events": self._n_unlabelled} if self._n_unlabelled else None,
            delays=self._delays.curve(),
            differences={rival: self.spans.less(spans) for rival, spans in rivals.items()} or None,
            drop=self._run.drop_in(self.spans),
        )
