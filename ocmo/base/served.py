"""A request for a decision, and the decision while it waits for its label: alone, or among many."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from ocmo.base.rows.batches import Batch
from ocmo.base.steps import INSTANT, LEARN, SERVE, Steps

Event = Mapping[Any, Any]
NO_EVENT: Event = MappingProxyType({})


class Request(NamedTuple):
    """What a rule is asked to decide on.

    Attributes
    ----------
    score
        The model's score, which has been checked.
    x
        The event, with the features that a `Reader` has read or left out.
    at, w
        Its time as a number, or None; and its weight.
    is_taken
        A rule further out alerts whatever the answer, so a budget need not pay for it.
    """

    score: Any
    x: Event = NO_EVENT
    at: float | None = None
    w: float = 1.0
    is_taken: bool = False


@dataclasses.dataclass(slots=True)
class Served:
    """A decision as it was made. Keep it, and give it to `learn_one` with the label.

    Attributes
    ----------
    label, score, threshold
        The answer, and what it came from.
    alert
        Whether `label` is the positive one.
    at
        The event's time as a number, which for a datetime is Unix seconds; or None.
    rule_memo, model_memo
        What the rule and the model need to judge this decision fairly later.
    band
        "allow", "review" or "block" under `thresholds.Bands`; else None.
    era
        How often the classifier had changed its metric, or the scale of its scores in a `swap`.
    """

    label: Any
    score: float
    threshold: float
    alert: bool
    at: float | None = None
    rule_memo: Any = None
    model_memo: Any = None
    band: str | None = None
    era: int = 0

    def set_alert(self, alert: bool) -> None:
        """Change the decision. An alert that the rule did not want is reviewed, and never blocked."""
        if self.band is not None and alert != self.alert:
            self.band = "review" if alert else "allow"
        self.alert = alert

    def with_rule_memo(self, memo: Any) -> Served:
        """A copy, as a rule inside another is to see it."""
        return Served(
            self.label,
            self.score,
            self.threshold,
            self.alert,
            self.at,
            memo,
            self.model_memo,
            self.band,
            self.era,
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return Served, tuple(getattr(self, field.name) for field in dataclasses.fields(self))


@dataclasses.dataclass(eq=False)
class Replay:
    """Many events, the steps that serve and learn them, and what each was served.

    By default each row is served, and at once learned with its own label and weight. A model that learns
    nothing may be given only the last of the `rows`, which are those to serve. The last three members are
    filled in as rows are served. A memo is the rule's if its name starts with "rule", and else the model's.
    """

    rows: Batch
    positives: np.ndarray
    weights: np.ndarray
    steps: Steps = None  # type: ignore[assignment]
    times: np.ndarray | None = None
    scores: np.ndarray = None  # type: ignore[assignment]
    alerts: np.ndarray = None  # type: ignore[assignment]
    memos: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.steps is None:
            self.steps = Steps.of_each_row(INSTANT, self.positives, self.weights)
        if self.scores is None:
            self.scores = np.zeros(len(self.positives))
            self.alerts = np.zeros(len(self.positives), bool)

    @classmethod
    def unlabelled(cls, rows: Batch, times: np.ndarray | None = None) -> Replay:
        """Each row is served, and none is learned."""
        labels = np.zeros(len(rows), bool)
        weights = np.zeros(len(rows))
        return cls(rows, labels, weights, Steps.of_each_row(SERVE, labels, weights), times)

    def __len__(self) -> int:
        return len(self.steps)

    @property
    def given(self) -> slice:
        """Where `rows` stand among all rows."""
        return slice(len(self.scores) - len(self.rows), None)

    def only(self, actions: int) -> Replay:
        """The same rows, scores and memos, with only the steps that do any of these."""
        return dataclasses.replace(self, steps=self.steps[self.steps.that(actions)])

    def time_of(self, row: int) -> float | None:
        return None if self.times is None else float(self.times[row])

    def walk(self, start: int, stop: int) -> Iterable[int]:
        """A span of steps for a `replay` written against release 0.1: `row` serves, and `~row` learns."""
        for step in self.steps[start:stop]:
            if step.actions & SERVE:
                yield step.row
            if step.actions & LEARN:
                own = self.positives[step.row], self.weights[step.row]
                self._set_label(step.row, step.label, step.weight)
                yield ~step.row
                self._set_label(step.row, *own)

    def _set_label(self, row: int, label: Any, weight: float) -> None:
        if (self.positives[row], self.weights[row]) != (label, weight):  # The arrays may be the caller's.
            self.positives[row] = label
            self.weights[row] = weight

    def memo(self, name: str, dtype: Any = object, *shape: int) -> np.ndarray:
        """An array, made or widened on demand, that keeps something with each row until it is learned."""
        kept = self.memos.get(name)
        if kept is None or kept.shape[1:] < shape:
            self.memos[name] = np.zeros((len(self.positives), *shape), dtype)
            if kept is not None:
                self.memos[name][:, : kept.shape[1]] = kept
        return self.memos[name]

    def put(self, name: str, rows: slice, values: np.ndarray) -> None:
        """Fill some rows of a memo, which may be wider than `values`."""
        self.memo(name, values.dtype, *values.shape[1:])[rows, *map(slice, values.shape[1:])] = values
