"""Which metrics a baseline can optimise, and which label they count as positive."""

from __future__ import annotations

from typing import Any, Protocol

from ocmo.base import Metric
from ocmo.base.labels import Labels
from ocmo.common.checks import agreed
from ocmo.metrics import formulas

F_MEASURES = {formulas.F_BETA: "FBeta (F1 too)", formulas.JACCARD: "Jaccard"}
CONCAVE_MEANS = {
    formulas.H_MEAN: "HMean",
    formulas.Q_MEAN: "QMean",
    formulas.G_MEAN: "GMean",
    formulas.MIN_RATE: "MinRate",
}


class Baseline(Protocol):
    @property
    def metric(self) -> Metric: ...

    @property
    def pos_label(self) -> Any: ...


def require_metric(baseline: Baseline, supported: dict[int, str]) -> None:
    if baseline.metric.code not in supported:
        *first, last = supported.values()
        raise ValueError(
            f"{type(baseline).__name__} optimises {', '.join(first)} and {last}, not "
            f"{type(baseline.metric).__name__}; ThresholdClassifier takes any metric or goal"
        )


def first_labels(baseline: Baseline) -> Labels:
    """Either `pos_label` or the metric's `pos_val` may name the positive label."""
    named = {"pos_label": baseline.pos_label, "the metric": baseline.metric.pos_val}
    return Labels(agreed(type(baseline).__name__, named))
