"""A deployed classifier alerts as the trained one did: after `steady()`, and after `swap`."""

from __future__ import annotations

import collections
import copy
from collections.abc import Sequence
from typing import Any

import numpy as np

from ocmo.checks._comparing import require, require_same_numbers
from ocmo.checks._parts import is_tied_to_a_scale
from ocmo.checks._streams import CLASSES, Event
from ocmo.checks._subject import LONG_STREAM, RUN, Answer, Subject
from ocmo.cpe import Precomputed

_PROBES = 300
_FEW_PROBES = 20
_RECENT = 500  # The events whose scores a swap is given.
_NEW_SCORE = "score of the new model"
_FLOOR = 0.5  # The new model's lowest score.

# One run of labels is a hundredth of the long stream. It moves a live model's rate by tens of points.
_MOST_DRIFT = 0.15
# Rates count as alike within a factor, and this much more for the few alerts of a low rate.
_SLACK = 0.03
_RESCALED_FACTOR = 1.25
_REFITTED_FACTOR = 2.0  # A rule that starts afresh has only the recent events to go by.
# On scores with a lower area under the ROC curve, far apart alert rates are about equally good.
_LEAST_AREA = 0.8


def steady_is_steady(subject: Subject) -> None:
    probes = subject.source.events(_PROBES, start=LONG_STREAM + RUN)
    endings = [subject.source.run_of(place, RUN, start=LONG_STREAM) for place in (0, len(CLASSES) - 1)]
    steadied = []
    for ending in endings:
        model = subject.trained()
        subject.play(model, ending)
        steadied.append(model.steady())
    _require_deaf_to_labels(subject, steadied[0], probes[:_FEW_PROBES])
    if copy.deepcopy(model).active_scorer.settle_down() is None and model.active_scorer.learns:
        return  # It keeps no long-run weights, so its last ones are all that there is to freeze.

    one, other = (_shares(subject.serve(model, probes)) for model in steadied)
    for name in sorted(one.keys() | other.keys()):
        require(
            abs(one[name] - other[name]) <= _MOST_DRIFT,
            f"the steady copy answers {name!r} to {one[name]:.0%} of events or to {other[name]:.0%}, "
            f"depending on the last {RUN} of {LONG_STREAM + RUN:,} labels",
        )


def _require_deaf_to_labels(subject: Subject, steady: Any, events: Sequence[Event]) -> None:
    """Serving may move the scores, since history counts events. So both copies serve the same ones."""
    taught = copy.deepcopy(steady)
    untaught = copy.deepcopy(steady)
    subject.play(taught, events)
    subject.serve(untaught, events)
    require_same_numbers(
        subject.scores(taught, events),
        subject.scores(untaught, events),
        "after more labels, the steady copy's scores",
    )


def _shares(answers: Sequence[Answer]) -> collections.defaultdict[str, float]:
    """The share of the events that get each class, label or band."""
    shares: collections.defaultdict[str, float] = collections.defaultdict(float)
    for answer in answers:
        for name in answer.chosen:
            shares[name] += 1 / len(answers)
        if answer.band is not None:
            shares[answer.band] += 1 / len(answers)
    return shares


def swap_keeps_the_alert_rate(subject: Subject) -> None:
    recent = subject.source.events(_RECENT, start=LONG_STREAM)
    live = subject.trained()
    subject.learn_rows(live, recent)
    _require_swaps_alike(subject, live.steady(), "a steady copy")
    _require_swaps_alike(subject, live, "a live model")


def _require_swaps_alike(subject: Subject, model: Any, which: str) -> None:
    """The new scorer ranks events just as the old one does, so only its scale can change the decisions."""
    recent = subject.source.events(_RECENT, start=LONG_STREAM + _RECENT)
    probes = subject.source.events(_PROBES, start=LONG_STREAM + 2 * _RECENT)
    old_scores = np.array([answer.score for answer in subject.serve(model, recent)])
    if np.ptp(old_scores) == 0:
        return  # Such scores have no scale.
    if 2 * len(np.unique(_lifted(old_scores, _FLOOR))) < len(np.unique(old_scores)):
        return  # Most are so near 0 that the new scale would round them to one value, and lose their ranking.
    rescaled = copy.deepcopy(model)
    refitted = copy.deepcopy(model)
    unswapped = subject.serve(model, probes)

    def require_alike(swapped: Any, floor: float, factor: float, call: str) -> None:
        events = [
            event._replace(x={**event.x, _NEW_SCORE: _lifted(answer.score, floor)})
            for event, answer in zip(probes, unswapped, strict=True)
        ]
        before = _alert_rate(unswapped)
        after = _alert_rate(subject.serve(swapped, events))
        require(
            max(before, after) <= factor * min(before, after) + _SLACK,
            f"{which} alerts on {before:.0%} of events, and after {call} on {after:.0%}",
        )

    rescaled.swap(Precomputed(_NEW_SCORE), _lifted(old_scores, _FLOOR), old_scores=old_scores)
    require_alike(rescaled, _FLOOR, _RESCALED_FACTOR, "swap(new, scores, old_scores=...)")

    if _area_under_roc(subject, recent, old_scores) < _LEAST_AREA:
        return
    floor = 0.0 if is_tied_to_a_scale(subject.untrained().rule) else _FLOOR
    refitted.swap(Precomputed(_NEW_SCORE), _lifted(old_scores, floor), [event.y for event in recent])
    require_alike(refitted, floor, _REFITTED_FACTOR, "swap(new, scores, y)")


def _lifted(scores: Any, floor: float) -> Any:
    """Maps 0 to `floor` and 1 to itself. A threshold that is left on the old scale then floods."""
    return floor + (1 - floor) * scores


def _area_under_roc(subject: Subject, events: Sequence[Event], scores: np.ndarray) -> float:
    is_positive = np.array([bool(subject.chosen(event.y)) for event in events])
    margins = np.subtract.outer(scores[is_positive], scores[~is_positive])
    return float(np.sign(margins).mean() + 1) / 2


def _alert_rate(answers: Sequence[Answer]) -> float:
    return sum(bool(answer.chosen) for answer in answers) / len(answers)
