"""What ocmo's own scorers share: they read the user's labels themselves when they stand alone."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ocmo.base import Scorer
from ocmo.base.labels import Labels
from ocmo.common.checks import HASHABLE, Setting, check_weight
from ocmo.cpe.explanation import Explanation, debugged, explain


class Learner(Scorer):
    pos_label = Setting(HASHABLE, mutable=False)

    def __init__(self, pos_label: Any) -> None:
        self.pos_label = pos_label
        self.labels = Labels(self.pos_label)

    def learn_one(self, x: dict[Any, Any], y: Any, w: float = 1.0, **kwargs: Any) -> None:
        labels, positive = self.labels.read(y)
        self.expect(labels, None)
        self._teach(x, positive, check_weight(w), None, kwargs)
        self.labels = labels

    def explain_one(self, x: dict[Any, Any]) -> Explanation:
        """As `ThresholdClassifier.explain_one`."""
        return explain(self, None, x, None)

    def debug_one(self, x: dict[Any, Any], decimals: int = 4) -> str:
        return debugged(self, None, x, decimals)

    def _teach(self, x: Any, positive: bool, w: float, memo: Any, kwargs: Mapping[str, Any]) -> Any:
        """Also goes by the name `teach`, until a subclass overrides `learn_one`."""
