from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ocmo.base.labels import Labels
from ocmo.base.scorer import Scorer
from ocmo.common.checks import HASHABLE, Setting, check_weight


class Standalone(Scorer):
    """A scorer that reads the user's labels itself when no classifier is around it."""

    pos_label = Setting(HASHABLE, mutable=False)

    def __init__(self, pos_label: Any) -> None:
        self.pos_label = pos_label
        self.labels = Labels(self.pos_label)

    def learn_one(self, x: dict[Any, Any], y: Any, w: float = 1.0, **kwargs: Any) -> None:
        labels, positive = self.labels.read(y)
        self.expect(labels, None)
        self._teach(x, positive, check_weight(w), None, kwargs)
        self.labels = labels

    def _teach(self, x: Any, positive: bool, w: float, memo: Any, kwargs: Mapping[str, Any]) -> Any:
        """Also goes by the name `teach`, until a subclass overrides `learn_one`."""
