from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

import numpy as np
from river.metrics.base import ClassificationMetric

from ocmo._kernels import step
from ocmo._kernels.records import checked_array
from ocmo.base.labels import Labels
from ocmo.base.state import Names, Stateful
from ocmo.common.checks import HASHABLE, POSITIVE, Setting, check_weight, optional


@step
def ratio(numerator: float, denominator: float) -> float:
    return numerator / denominator if denominator > 0 else 0.0


@step
def cell_of(alert: Any, positive: Any) -> Any:
    """The position of a decision, or of each in an array, among tp, fp, fn and tn."""
    return 2 * (1 - alert) + (1 - positive)


class _NoneUntilSet(Setting[Any]):
    def __get__(self, instance: Any, owner: type) -> Any:
        return self if instance is None else vars(instance).get(self.name)


class Counting(Stateful, ClassificationMetric):
    """What the matrix and the metrics share: reading a label and a prediction into a matrix."""

    transient: ClassVar[Names] = ("labels", "cm", "_cells")
    cm: ConfusionMatrix
    pos_val = _NoneUntilSet(HASHABLE, mutable=False)
    labels = Labels(None, "pos_val")

    def __init__(self, pos_val: Any) -> None:
        self.pos_val = pos_val
        self.labels = Labels(self.pos_val, "pos_val")

    def update(self, y_true: Any, y_pred: Any, w: float = 1.0) -> None:
        """Count one prediction."""
        labels, truth, prediction = self._read(y_true, y_pred)
        self.cm._add(truth, prediction, check_weight(w))
        self.labels = labels

    def revert(self, y_true: Any, y_pred: Any, w: float = 1.0) -> None:
        """Undo an earlier `update`, as `river.utils.Rolling` does."""
        _, truth, prediction = self._read(y_true, y_pred)
        self.cm._remove(truth, prediction, check_weight(w))

    def _read(self, y_true: Any, y_pred: Any) -> tuple[Labels, bool, bool]:
        labels, truth = self.labels.read(y_true)
        if isinstance(y_pred, dict) or (isinstance(y_pred, float) and not y_pred.is_integer()):
            raise ValueError(
                f"{type(self).__name__} counts predicted labels, not probabilities: got {y_pred!r}"
            )
        if y_pred is None or y_pred in labels.known:  # An untrained river model answers None: no alert.
            return labels, truth, labels.known.get(y_pred, False)
        # A model that has not met a label yet answers with a stand-in, so this is no third class.
        return (
            labels,
            truth,
            bool(y_pred) if isinstance(y_pred, bool | np.bool_) else labels.is_positive(y_pred),
        )

    def export_state(self) -> dict[str, Any]:
        return {"labels": self.labels.export()}

    def restore_state(self, learned: Mapping[str, Any]) -> None:
        self.labels = self.labels.restored(learned["labels"])


class ConfusionMatrix(Counting):
    """Running weights of true and false positives and negatives.

    It unpacks as `tp, fp, fn, tn`.

    Parameters
    ----------
    half_life
        After this many further updates an event counts half. By default nothing is forgotten.
    pos_val
        The positive label. False/True, 0/1, -1/+1 and no/yes need none.

    Examples
    --------
    >>> from ocmo import metrics
    >>> cm = metrics.ConfusionMatrix(pos_val="spam")
    >>> cm.update("spam", "spam")
    >>> cm.update("ham", "spam", 3)
    >>> cm
    ConfusionMatrix(tp=1, fp=3, fn=0, tn=0)
    >>> cm.precision
    0.25
    """

    half_life = Setting(optional(POSITIVE))

    def __init__(self, *, half_life: float | None = None, pos_val: Any = None) -> None:
        super().__init__(pos_val)
        self.half_life = half_life
        self._cells = [0.0] * 4

    @classmethod
    def of(cls, tp: float, fp: float, fn: float, tn: float) -> ConfusionMatrix:
        """A matrix with these weights."""
        matrix = cls()
        matrix._cells = [float(tp), float(fp), float(fn), float(tn)]
        return matrix

    @property
    def cm(self) -> ConfusionMatrix:  # type: ignore[override]
        return self

    def _add(self, truth: bool, prediction: bool, w: float) -> None:
        if self.half_life is not None:
            kept = 0.5 ** (1 / self.half_life)
            self._cells = [kept * cell for cell in self._cells]
        self._cells[cell_of(prediction, truth)] += w

    def _remove(self, truth: bool, prediction: bool, w: float) -> None:
        if self.half_life is not None:
            raise ValueError(
                "a matrix with a half_life cannot revert: use either half_life or a rolling window"
            )
        cell = cell_of(prediction, truth)
        left = self._cells[cell] - w
        self._cells[cell] = left if left > 1e-9 * w else 0.0  # Rounding must not leave a ghost event.

    @property
    def tp(self) -> float:
        """Weight of positives that were predicted positive."""
        return self._cells[0]

    @property
    def fp(self) -> float:
        """Weight of negatives that were predicted positive."""
        return self._cells[1]

    @property
    def fn(self) -> float:
        """Weight of positives that were predicted negative."""
        return self._cells[2]

    @property
    def tn(self) -> float:
        """Weight of negatives that were predicted negative."""
        return self._cells[3]

    @property
    def total(self) -> float:
        """Weight of all events."""
        return sum(self._cells)

    @property
    def precision(self) -> float:
        """The share of alerts that were positive."""
        return ratio(self.tp, self.tp + self.fp)

    @property
    def recall(self) -> float:
        """The share of positives that got an alert."""
        return ratio(self.tp, self.tp + self.fn)

    @property
    def fpr(self) -> float:
        """The share of negatives that got an alert."""
        return ratio(self.fp, self.fp + self.tn)

    @property
    def alert_rate(self) -> float:
        """The share of events that got an alert."""
        return ratio(self.tp + self.fp, self.total)

    def get(self) -> tuple[float, ...]:  # type: ignore[override]
        """`(tp, fp, fn, tn)`."""
        return tuple(self._cells)

    def __iter__(self) -> Iterator[float]:
        return iter(self.get())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ConfusionMatrix) and self._cells == other._cells

    def __repr__(self) -> str:
        return "ConfusionMatrix(tp={:.10g}, fp={:.10g}, fn={:.10g}, tn={:.10g})".format(*self)

    __str__ = __repr__

    def export_state(self) -> dict[str, Any]:
        return {**super().export_state(), "cells": list(self._cells)}

    def restore_state(self, learned: Mapping[str, Any]) -> None:
        super().restore_state(learned)
        self._cells = checked_array("cells", learned["cells"], (4,), np.dtype(float)).astype(float).tolist()
