from __future__ import annotations

from typing import Any

from ocmo.base.standalone import Standalone
from ocmo.cpe.explanation import Explanation, debugged, explain


class Learner(Standalone):
    """What ocmo's own scorers share: they give reasons when they stand alone."""

    def explain_one(self, x: dict[Any, Any]) -> Explanation:
        """As `ThresholdClassifier.explain_one`."""
        return explain(self, None, x, None)

    def debug_one(self, x: dict[Any, Any], decimals: int = 4) -> str:
        return debugged(self, None, x, decimals)
