"""The classifier around a part, the model inside wrappers, and the budgets inside rules."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from typing import Any, NamedTuple

import numpy as np
from river import base
from river.metrics.base import Metric as RiverMetric

from ocmo.base import Rule, ScorerWrapper
from ocmo.checks._streams import CLASSES
from ocmo.classifier import ThresholdClassifier
from ocmo.cpe import Fitted, Precomputed
from ocmo.many.multi_class import MultiClassClassifier
from ocmo.many.multi_label import MultiLabelClassifier
from ocmo.metrics import AlertBudget, CostMatrix, Macro, Micro
from ocmo.metrics.names import as_objective
from ocmo.thresholds import Bands, Fixed

Classifier = ThresholdClassifier | MultiClassClassifier | MultiLabelClassifier


class Budget(NamedTuple):
    """At most `n` alerts in each `per`. Inside `Bands`, only those of one `band` count."""

    n: int
    per: float
    band: str | None


def classifier_around(thing: base.Base) -> Classifier:
    """An untrained classifier that is, or holds, a copy of `thing`."""
    # Not isinstance, which takes a pipeline for its last step.
    if issubclass(type(thing), Classifier):
        return thing.clone()  # type: ignore[return-value]
    if isinstance(thing, Rule):
        return ThresholdClassifier(Precomputed("score"), rule=thing.clone())
    if isinstance(thing, RiverMetric):
        return _classifier_for(thing)
    if isinstance(thing, base.MultiLabelClassifier):
        return MultiLabelClassifier(thing.clone())
    if isinstance(thing, base.Estimator):
        return ThresholdClassifier(thing.clone())
    raise TypeError(f"the checks take a model, a rule, a metric or a classifier, got {thing!r}")


def _classifier_for(metric: RiverMetric) -> Classifier:
    objective = as_objective(metric)
    if isinstance(objective, Micro):
        return MultiLabelClassifier(Precomputed("score"), objective)
    if isinstance(objective, Macro | CostMatrix):
        return MultiClassClassifier(Precomputed("score"), objective)
    return ThresholdClassifier(Precomputed("score"), objective)


def innermost(model: base.Estimator) -> base.Estimator:
    """The model inside all of its wrappers."""
    while issubclass(type(model), ScorerWrapper):
        model = model.model  # type: ignore[attr-defined]
    return model


def scores_read_by(model: base.Estimator) -> tuple[Hashable, ...]:
    return (model.feature,) if isinstance(model, Precomputed) else ()


def inputs_of(model: base.Estimator) -> tuple[Hashable, ...]:
    """The features that a model which was fitted elsewhere must be given."""
    if not isinstance(model, Fitted):
        return ()
    if model.columns:
        return tuple(model.columns)
    if named := model.features_learned()[1]:
        return tuple(name for name, _ in named)
    numbered = range(getattr(model.model, "n_features_in_", 0))
    return tuple(getattr(model.model, "feature_names_in_", numbered))


def classes_for(model: base.Estimator) -> tuple[Any, ...]:
    """A model that was fitted elsewhere knows only its own."""
    own = list(getattr(model.model, "classes_", ())) if isinstance(model, Fitted) else []
    return tuple(np.array(own).tolist()[: len(CLASSES)]) if len(own) >= len(CLASSES) else CLASSES


def is_tied_to_a_scale(rule: Rule) -> bool:
    """It takes scores for probabilities, or has a threshold that was set by hand."""
    return rule.needs_probabilities or isinstance(rule, Fixed) or any(map(is_tied_to_a_scale, rule.parts))


def budgets_in(rule: Rule, band: str | None = None) -> Iterator[Budget]:
    if isinstance(rule, Bands):
        yield from budgets_in(rule.review, "review")
        yield from budgets_in(rule.block, "block")
        return
    # A rule may only report the metric of a part.
    if isinstance(rule.metric, AlertBudget) and all(part.metric is not rule.metric for part in rule.parts):
        yield Budget(rule.metric.n, rule.metric.per, band)
    # Of a rule with several parts there is no telling which alerts are whose.
    if len(rule.parts) == 1:
        yield from budgets_in(rule.parts[0], band)
