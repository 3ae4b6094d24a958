from __future__ import annotations

from typing import Any, NamedTuple

from ocmo.cpe.explanation import Figure


class Decision(NamedTuple):
    """The answer for one event. `label` is positive if `score > threshold`, or the opposite if `explored`.

    With many classes it is the class, or a dict of labels; `score` and `threshold` are those of the best.
    """

    label: Any
    score: float
    threshold: float
    explored: bool = False

    @property
    def band(self) -> str | None:
        """Under `thresholds.Bands`: "allow", "review" or "block"."""
        return getattr(self, "_band", None)


class PastDecision(NamedTuple):
    """A decision as it was made at the time `at`.

    `y` is the label that has come for it, or None. `reasons` and the `figures` from history are those that
    were kept with an alert.
    """

    label: Any
    score: float
    threshold: float
    explored: bool
    band: str | None
    at: float | None
    y: Any
    reasons: dict[str, float] | None
    figures: list[Figure]


class _Banded(Decision):
    """A decision stays a tuple of four, so its band is an attribute."""

    _band: str
