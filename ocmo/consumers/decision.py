from __future__ import annotations

from typing import Any, NamedTuple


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


class _Banded(Decision):
    """A decision stays a tuple of four, so its band is an attribute."""

    _band: str
