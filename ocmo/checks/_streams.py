"""Made-up streams: three numbers that tell of the label, a category, an amount, and a time."""

from __future__ import annotations

import dataclasses
import enum
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from scipy.special import expit, logit, softmax

CLASSES = ("red", "green", "blue")
_CLASS_SHARES = np.array([0.2, 0.3, 0.5])  # With two classes, the first is the positive one.
_SIGNAL = 2.0  # By how many standard deviations a class moves its own number.
_SHOPS = np.array(["north", "east", "south", "west"])
_SHOP_NUMBERS = np.array([2.0, 5.0, 10.0, 25.0])  # Few and positive, so they serve as segments or as prices.
_WEIGHTS = (0.5, 1.0, 1.0, 2.0)
_OWN_FEATURES = ("a", "b", "c", "amount", "shop")


class Task(enum.Enum):
    TWO_CLASSES = enum.auto()
    MANY_CLASSES = enum.auto()
    MANY_LABELS = enum.auto()


class Event(NamedTuple):
    id: int
    x: dict[Any, Any]
    y: Any
    at: float
    w: float = 1.0


@dataclasses.dataclass(frozen=True)
class Source:
    """Makes the events that one classifier can take.

    Attributes
    ----------
    labels
        With two classes, the negative label and the positive one.
    classes
        With many, the names of three classes or labels.
    scores
        The features in which a `Precomputed` model looks for its score.
    inputs
        The features that a `Fitted` model was fitted on.
    reads
        The features that the rule reads. Each follows the category.
    gap
        The time from one event to the next.
    is_named
        Whether the features have names, as in a frame, or are numbered, as in an array.
    has_text, reads_text
        Whether the category, and the features in `reads`, are strings. Otherwise they are numbers.
    """

    task: Task
    labels: tuple[Any, Any]
    scores: tuple[Hashable, ...]
    inputs: tuple[Hashable, ...]
    reads: tuple[Hashable, ...]
    gap: float
    classes: tuple[Any, ...] = CLASSES
    is_named: bool = True
    has_text: bool = True
    reads_text: bool = False

    @property
    def needs(self) -> tuple[Hashable, ...]:
        return (*self.scores, *self.inputs, *self.reads)

    def events(self, count: int, *, start: int = 0, run: int = 1, weighted: bool = False) -> list[Event]:
        """Events from the `start`-th on, which is also their seed. Each label lasts for `run` events."""
        rng = np.random.default_rng(start)
        truth = np.repeat(self._draw_truth(rng, count), run, axis=0)[:count]
        events = self._events_of(truth, rng, start)
        return [event._replace(w=float(rng.choice(_WEIGHTS))) for event in events] if weighted else events

    def run_of(self, place: int, count: int, *, start: int) -> list[Event]:
        """Events that are all of the class at that place."""
        truth = np.tile(np.arange(len(CLASSES)) == place, (count, 1))
        return self._events_of(truth, np.random.default_rng(start), start)

    def rows(self, events: Sequence[Event]) -> pa.Table | np.ndarray:
        """The features of the events, as a frame or an array."""
        if self.is_named:
            return pa.Table.from_pylist([event.x for event in events])
        return np.array([list(event.x.values()) for event in events])

    def _draw_truth(self, rng: np.random.Generator, count: int) -> np.ndarray:
        """For each event and each of the `CLASSES`, whether it is of that class."""
        if self.task is Task.MANY_LABELS:
            return rng.random((count, len(CLASSES))) < _CLASS_SHARES
        return rng.multinomial(1, _CLASS_SHARES, count).astype(bool)

    def _events_of(self, truth: np.ndarray, rng: np.random.Generator, start: int) -> list[Event]:
        columns = self._columns(truth, rng)
        rows = zip(*(column.tolist() for column in columns.values()), strict=True)
        return [
            Event(number, dict(zip(columns, row, strict=True)), self._label(classes), number * self.gap)
            for number, (row, classes) in enumerate(zip(rows, truth.tolist(), strict=True), start)
        ]

    def _columns(self, truth: np.ndarray, rng: np.random.Generator) -> dict[Hashable, np.ndarray]:
        count = len(truth)
        numbers = rng.normal(size=truth.shape) + _SIGNAL * truth
        # The first class favours the later shops. The scores ignore that, which gives segments work to do.
        shops = rng.binomial(len(_SHOPS) - 1, np.where(truth[:, 0], 0.6, 0.4))
        amounts = rng.lognormal(sigma=0.5, size=count)
        own = [*numbers.T, amounts, _SHOPS[shops] if self.has_text else shops + 1.0]

        columns: dict[Hashable, np.ndarray]
        if self.is_named:
            columns = dict(zip(_OWN_FEATURES, own, strict=True))
        else:
            width = max([len(own), *(name + 1 for name in self.needs if isinstance(name, int))])
            columns = dict(enumerate([*own, *rng.normal(size=(width - len(own), count))]))
        for name in self.inputs:
            columns.setdefault(name, rng.normal(size=count))
        for name in self.reads:
            columns[name] = _SHOPS[shops] if self.reads_text else _SHOP_NUMBERS[shops]
        for name in self.scores:
            columns |= self._score_columns(name, numbers)
        return columns

    def _score_columns(self, name: Hashable, numbers: np.ndarray) -> dict[Hashable, np.ndarray]:
        """The probability of each class given the numbers, under the names that `Precomputed` reads."""
        evidence = _SIGNAL * numbers - _SIGNAL**2 / 2
        if self.task is Task.MANY_CLASSES:
            chances = softmax(evidence + np.log(_CLASS_SHARES), axis=1)
        else:
            chances = expit(evidence + logit(_CLASS_SHARES))
        if self.task is Task.TWO_CLASSES:
            return {name: chances[:, 0]}
        return {f"{name}.{label}": column for label, column in zip(self.classes, chances.T, strict=True)}

    def _label(self, classes: list[bool]) -> Any:
        if self.task is Task.TWO_CLASSES:
            return self.labels[classes[0]]
        if self.task is Task.MANY_CLASSES:
            return self.classes[classes.index(True)]
        return dict(zip(self.classes, classes, strict=True))
