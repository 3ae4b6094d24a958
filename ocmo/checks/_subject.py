"""The thing that is checked, as a classifier and the events that it can take."""

from __future__ import annotations

import copy
import dataclasses
import functools
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from river.base import Base

from ocmo.base import Served
from ocmo.checks._parts import (
    Budget,
    budgets_in,
    classes_for,
    classifier_around,
    innermost,
    inputs_of,
    scores_read_by,
)
from ocmo.checks._streams import Event, Source, Task
from ocmo.classifier import ThresholdClassifier
from ocmo.consumers import Decision
from ocmo.many.multi_label import MultiLabelClassifier

ALERT = "alert"
LONG_STREAM = 2000  # A model has steady weights only after 1,000 events.
RUN = 20  # So many events in a row have the same label, in the long stream.
_EVENTS_PER_PERIOD = 100
_USUAL_PERIOD = 86_400.0
_TRIAL_EVENTS = 10
_LONGEST_NAME = 300


class Answer(NamedTuple):
    """A decision in a form that is the same for all tasks: `chosen` holds classes, labels, or `ALERT`."""

    chosen: frozenset[Any]
    band: str | None
    score: float
    threshold: float


class Subject:
    """Models are typed `Any` here and in the checks, since only some tasks' classifiers have some calls."""

    def __init__(self, thing: Base) -> None:
        self._template: Any = classifier_around(thing)
        self.name = textwrap.shorten(repr(self._template), _LONGEST_NAME)
        self.model = innermost(self._template.classifier)
        self.budgets: list[Budget] = []
        if isinstance(self._template, ThresholdClassifier):
            self.task = Task.TWO_CLASSES
            self.budgets = list(budgets_in(self._template.rule))
        elif isinstance(self._template, MultiLabelClassifier):
            self.task = Task.MANY_LABELS
        else:
            self.task = Task.MANY_CLASSES

    def __getstate__(self) -> dict[str, Any]:
        """Another process must load no kernel to get here: it is given the sources, and nothing trained."""
        untrained = {name: value for name, value in vars(self).items() if name != "_trained"}
        return untrained | {"sources": self.sources}

    def untrained(self) -> Any:
        """Copies, unlike clones, share the seed that a model drew for itself."""
        return copy.deepcopy(self._template)

    def trained(self) -> Any:
        """A classifier that has learned `LONG_STREAM` events, whose labels came in runs."""
        return copy.deepcopy(self._trained)

    @functools.cached_property
    def _trained(self) -> Any:
        model = self.untrained()
        self.learn_rows(model, self.source.events(LONG_STREAM, run=RUN))
        return model

    @property
    def source(self) -> Source:
        return self.sources[0]

    @functools.cached_property
    def sources(self) -> list[Source]:
        """One for frames and one for arrays, as far as the classifier takes their events."""
        richest = self._richest_source()
        numeric = dataclasses.replace(richest, has_text=False)
        named = [richest, numeric, dataclasses.replace(richest, reads_text=True)]
        numbered = dataclasses.replace(numeric, is_named=False)
        if any(isinstance(name, int) for name in richest.needs):
            return [numbered]
        # If it takes none, each check will report why it refuses the first.
        sources = [next(filter(self._takes, named), richest)]
        if not richest.needs and self._takes(numbered):
            sources.append(numbered)
        return sources

    def _richest_source(self) -> Source:
        is_binary = self.task is Task.TWO_CLASSES
        period = min((budget.per for budget in self.budgets), default=_USUAL_PERIOD)
        return Source(
            task=self.task,
            labels=self._two_labels() if is_binary else (False, True),
            classes=classes_for(self.model),
            scores=scores_read_by(self.model),
            inputs=inputs_of(self.model),
            reads=tuple(self._template.rule.reads) if is_binary else (),
            gap=period / _EVENTS_PER_PERIOD,
        )

    def _two_labels(self) -> tuple[Any, Any]:
        negative, positive = self._template.labels.pair
        if isinstance(positive, str) and not isinstance(negative, str):
            negative = f"not {positive}"
        return negative, positive

    def _takes(self, source: Source) -> bool:
        """Many a model takes only numbers, and a rule does not say what kind of value it reads."""
        try:
            model = self.untrained()
            for event in source.events(_TRIAL_EVENTS):
                model.learn_one(event.x, event.y, served=model.serve_one(event.x, event.at))
        except Exception:
            return False
        return True

    def serve(self, model: Any, events: Iterable[Event]) -> list[Answer]:
        """Decide on the events, and learn none."""
        return [self.answer(model.serve_one(event.x, event.at)) for event in events]

    def play(self, model: Any, events: Iterable[Event]) -> list[Answer]:
        """Decide on each event, and learn it at once."""
        answers = []
        for event in events:
            served = model.serve_one(event.x, event.at, w=event.w)
            answers.append(self.answer(served))
            model.learn_one(event.x, event.y, event.w, served=served)
        return answers

    def learn_rows(self, model: Any, events: Sequence[Event]) -> None:
        labels = [event.y for event in events]
        model.learn_many(self.source.rows(events), labels, at=[event.at for event in events])

    def answer(self, decision: Served | Decision) -> Answer:
        return Answer(self.chosen(decision.label), decision.band, decision.score, decision.threshold)

    def chosen(self, label: Any) -> frozenset[Any]:
        if self.task is Task.TWO_CLASSES:
            _, positive = self.source.labels
            return frozenset([ALERT] if label == positive else [])
        if isinstance(label, Mapping):
            return frozenset(name for name, is_set in label.items() if is_set)
        return frozenset([] if label is None else [label])

    def chosen_in_rows(self, model: Any, predictions: Any) -> list[frozenset[Any]]:
        """`chosen` for each row of the result of a call on many events."""
        rows = np.asarray(predictions).tolist()
        if self.task is Task.MANY_LABELS:
            rows = [dict(zip(model.classes, row, strict=True)) for row in rows]
        return [self.chosen(row) for row in rows]

    def scores(self, model: Any, events: Iterable[Event]) -> np.ndarray:
        """`score_one` of each event, in the shape that `score_many` has."""
        scores = [model.score_one(event.x) for event in events]
        if self.task is not Task.TWO_CLASSES:
            scores = [[by_class.get(name, 0.0) for name in model.classes] for by_class in scores]
        return np.array(scores, dtype=np.float64)
