"""Reasons pass through wrappers, and add up to the score."""

from __future__ import annotations

import math
from typing import Any

from scipy.special import expit

from ocmo.base.scorer import NoReasons
from ocmo.checks._comparing import require
from ocmo.checks._streams import Event
from ocmo.checks._subject import Subject
from ocmo.classifier import ThresholdClassifier
from ocmo.cpe.explanation import Explanation

_EVENTS = 200
_PROBES = 5
_TOLERANCE = 1e-3  # The contributions are in single precision.


def reasons_add_up(subject: Subject) -> None:
    events = subject.source.events(_EVENTS)
    probes = subject.source.events(_PROBES, start=_EVENTS)
    model = subject.untrained()
    subject.play(model, events)
    if not _gives_reasons(model, probes[0]):
        bare = ThresholdClassifier(subject.model.clone(), features=model.features)
        require(
            not _gives_reasons(bare, probes[0]),
            f"it gives no reasons, though the {type(subject.model).__name__} in it does",
        )
        return
    for event in probes:
        _require_sum(model.explain_one(event.x), model.score_one(event.x))
        served = model.serve_one(event.x, event.at)
        _require_sum(model.explain_one(event.x, served=served), served.score)


def _gives_reasons(model: Any, event: Event) -> bool:
    try:
        model.explain_one(event.x)
    except NoReasons:
        return False
    return True


def _require_sum(reasons: Explanation, score: float) -> None:
    """The sum is the score's log odds; or the score itself, on a scale that is not of probabilities."""
    total = reasons.baseline + sum(reasons.contributions.values())
    require(
        any(
            math.isclose(one, score, rel_tol=_TOLERANCE, abs_tol=_TOLERANCE) for one in (expit(total), total)
        ),
        f"the reasons add up to a score of {expit(total):.4f}, but the score is {score:.4f}",
    )
