"""Saved models, as the commands load them."""

from __future__ import annotations

import argparse
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ocmo.consumers import PerKey


def add_pickle_option(parser: argparse._ActionsContainer) -> None:
    parser.add_argument(
        "--allow-pickle",
        action="store_true",
        help="load a model that holds a pickle, such as one from river; this runs code from the file",
    )


def load_classifier(path: str, allow_pickle: bool) -> tuple[Any, dict[str, Any]]:
    """The classifier in a saved file, and how to read a file for it: the `like` of a `Source`."""
    from river import base

    from ocmo import ThresholdClassifier, consumers, thresholds
    from ocmo.engine import Engine
    from ocmo.persist import saved

    model, notes = saved.read(path, allow_pickle)
    if isinstance(model, consumers.LabelJoiner):
        model = model.model
    if not isinstance(model, base.Classifier | Engine):
        raise ValueError(
            f"{path} holds {type(model).__name__}, which is no classifier; `ocmo inspect` shows it"
        )
    if isinstance(model, base.Classifier) and not issubclass(type(model), Engine):
        model = ThresholdClassifier(model, rule=thresholds.Fixed(0.5))
    return model, notes.get("reading") or _implied_reading(model)


def load_per_key(path: str, allow_pickle: bool) -> PerKey:
    """The classifiers or joiners by key in a saved file. A single one is the template for all keys."""
    from ocmo import consumers
    from ocmo.consumers.starts import STARTS
    from ocmo.persist import saved

    models, notes = saved.read(path, allow_pickle)
    if not isinstance(models, consumers.PerKey):
        models = consumers.PerKey(models)
        models.reading = notes.get("reading", {})
    if not isinstance(models.template, STARTS):
        raise ValueError(f"{path} holds {type(models.template).__name__}, which is no ThresholdClassifier")
    return models


def learner_of(model: Any) -> Any:
    """What holds the features, inside any wrappers."""
    from ocmo import ThresholdClassifier, consumers, cpe

    while isinstance(
        model, ThresholdClassifier | cpe.Calibrated | cpe.WithHistory | cpe.Rescaled | consumers.LabelJoiner
    ):
        model = model.classifier if isinstance(model, ThresholdClassifier) else model.model
    return model


def _implied_reading(model: Any) -> dict[str, Any]:
    """As much of a reading as a model that was trained in Python shows."""
    from ocmo import cpe
    from ocmo.many import ManyClassifier

    if isinstance(model, ManyClassifier):
        return model.features.reading() if model.features else {}
    labels = model.labels
    learner = learner_of(model)
    positive = None if labels.declared is None else str(labels.declared)
    reading: dict[str, Any] = {"labels": list(map(str, labels.pair)), "positive": positive}
    if isinstance(learner, cpe.Precomputed) and isinstance(learner.feature, str):
        return reading | {"score": learner.feature}
    declared = model.features.reading() if model.features else {}
    if model.active_scorer.reads_times or getattr(learner, "hash_bits", True) is not None:
        return reading | declared
    indices, named = learner.features_learned()
    if not named:
        return reading | ({"format": "libsvm"} if len(indices) else declared)
    columns = {str(key): "number" if category is None else "category" for key, category in named}
    columns |= declared.get("columns", {})
    return reading | declared | {"format": "csv", "columns": columns, "partial": False}
