"""How the checks compare two runs, and say where they part."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ocmo.checks._streams import Event, Task
from ocmo.checks._subject import Subject

# Kernels for arrays may add in another order, in single precision.
ROUNDING = 1e-4


def require(holds: bool, fault: str) -> None:
    """Unlike `assert`, this also runs under `python -O`."""
    if not holds:
        raise AssertionError(fault)


def require_same_answers(got: Sequence[Any], expected: Sequence[Any], when: str) -> None:
    require(len(got) == len(expected), f"{when}, {len(expected)} events get {len(got)} answers")
    for number, (one, other) in enumerate(zip(got, expected, strict=True)):
        if one != other:
            raise AssertionError(f"{when}, event {number} gets {one} in place of {other}")


def require_same_numbers(got: Any, expected: Any, what: str, tolerance: float = 0.0) -> None:
    got = np.asarray(got, dtype=np.float64)
    expected = np.asarray(expected, dtype=np.float64)
    require(got.shape == expected.shape, f"{what} have the shape {got.shape} in place of {expected.shape}")
    differs = ~np.isclose(got, expected, rtol=tolerance, atol=tolerance)
    if differs.any():
        raise AssertionError(f"{what} differ: {got[differs][0]} in place of {expected[differs][0]}")


def require_same_learning(
    subject: Subject, got: Any, expected: Any, events: Sequence[Event], when: str, tolerance: float = 0.0
) -> None:
    """Two classifiers have the same counts and threshold, and give `events` the same scores."""
    require_same_numbers(_counts(subject, got), _counts(subject, expected), f"{when}, the counts", tolerance)
    if subject.task is Task.TWO_CLASSES:
        require_same_numbers(got.threshold, expected.threshold, f"{when}, the thresholds", tolerance)
    require_same_numbers(
        subject.scores(got, events), subject.scores(expected, events), f"{when}, the scores", tolerance
    )


def _counts(subject: Subject, model: Any) -> list[Any]:
    if subject.task is Task.TWO_CLASSES:
        return list(model.confusion)
    return [list(model.confusion[name]) for name in sorted(model.classes)]
