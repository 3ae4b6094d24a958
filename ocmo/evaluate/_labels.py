"""When labels came, and what the model had to decide without them."""

from __future__ import annotations

import bisect
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from ocmo.base.confusion import cell_of, ratio
from ocmo.base.steps import SERVE, Steps
from ocmo.evaluate._hindsight import ScoreSummary

_DELAYS_KEPT = 2**12
_DELAY_POINTS = 100
# A model counts as untrained until it has learned so many labels of each side.
_FIRST_LESSONS = 10
# That is worth a note if it was such a share of the counted events, and so many of them.
_MUCH = 0.1
_MANY = 200
# Labels come in runs if each correlates with the last by this much, and by so many standard errors.
_RUN_CORRELATION = 0.05
_RUN_ERRORS = 4.0
_FEWEST_PAIRS = 10


class Delays:
    """How long labels took to come."""

    def __init__(self) -> None:
        self._summary = ScoreSummary(_DELAYS_KEPT)
        self._count = 0

    def add(self, delays: np.ndarray) -> None:
        """NaN stands for a label that never came."""
        self._count += len(delays)
        came = delays[~np.isnan(delays)]
        self._summary.add(came, np.ones(len(came), bool), np.ones(len(came)))

    def curve(self) -> dict[str, list[float]] | None:
        groups = self._summary.groups()
        if not len(groups.scores):
            return None
        so_far = np.cumsum(groups.events)
        places = np.unique(np.searchsorted(so_far, np.linspace(0, so_far[-1], _DELAY_POINTS + 1)))
        return {"delay": groups.scores[places].tolist(), "share": (so_far[places] / self._count).tolist()}


class Untrained:
    """Counts the decisions that were made before the model had learned a few labels of each side."""

    def __init__(self, n_sides: int, teaching: int) -> None:
        """`teaching` are the actions by which the model gets to know a label."""
        self._teaching = teaching
        self._lacking = np.full(n_sides, _FIRST_LESSONS)
        self._served = 0

    def add(self, steps: Steps) -> None:
        if not self._lacking.any():
            return
        is_lesson = steps.that(self._teaching) & (steps.weights > 0)
        sides = steps.labels if len(self._lacking) == 2 else np.zeros(len(steps), bool)
        lessons = np.array([is_lesson & (sides == side) for side in range(len(self._lacking))])
        before = np.cumsum(lessons, axis=1) - lessons
        self._served += int((steps.that(SERVE) & (before < self._lacking[:, None]).any(axis=0)).sum())
        self._lacking = np.maximum(self._lacking - lessons.sum(axis=1), 0)

    def among_counted(self, skipped: int) -> int:
        return max(self._served - skipped, 0)


def untrained_note(untrained: int, skipped: int, history: Mapping[str, list[Any]]) -> str | None:
    n = history["n"][-1]
    if untrained < max(_MUCH * n, _MANY):
        return None
    if untrained == n:
        return "Every event was decided untrained: the model got too few labels in time to learn from."
    start = skipped + untrained
    if "time" in history:
        start = history["time"][bisect.bisect_left(history["n"], untrained)]
    return (
        f"The first {untrained:,} events ({untrained / n:.0%}) were decided untrained, before enough labels "
        f"had come, which lowers these figures. Leave them out with --score-from {start} or later (in Python "
        "score_from=)."
    )


class Runs:
    """Tells whether like labels follow one another."""

    def __init__(self) -> None:
        self._pairs = np.zeros(4)
        self._last = np.empty(0, np.int8)

    def add(self, positives: np.ndarray) -> None:
        labels = np.append(self._last, positives.view(np.int8))
        self._pairs += np.bincount(cell_of(labels[:-1], labels[1:]), minlength=4)
        self._last = labels[-1:]

    def note(self) -> str | None:
        """For a run in which each label was learned at once."""
        both, first, second, neither = self._pairs.tolist()
        spread = math.sqrt((both + first) * (second + neither) * (both + second) * (first + neither))
        correlation = ratio(both * neither - first * second, spread)
        by_luck = _RUN_ERRORS / math.sqrt(self._pairs.sum() + 1)
        if both < _FEWEST_PAIRS or correlation <= max(_RUN_CORRELATION, by_luck):
            return None
        return (
            "Labels come in runs, so learning each at once flatters this figure. Say how late yours are: "
            "with --delay, or --time and --label-time or --window (in Python delay=, time=, label_time=, "
            "window=)."
        )
