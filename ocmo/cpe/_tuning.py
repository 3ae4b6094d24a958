"""What `Logistic` and `Network` share, outside their kernels."""

from __future__ import annotations

from typing import Any

import numpy as np

from ocmo.cpe import _experts as experts
from ocmo.cpe._scaling import upgraded_rows
from ocmo.cpe.compiled import CompiledLearner

# With fewer events, the averages still lag what has been learned.
_FEWEST_STEADY_EVENTS = 1000


class SelfTuning(CompiledLearner):
    state_version = 2

    def settle_down(self) -> tuple[np.ndarray, np.ndarray] | None:
        state = self._states[0]
        # The n-th event weighs n, which also tells how many a model from version 1 has counted.
        counts = state["steady_counts"].sum(axis=0)
        if not (
            counts.min() > 0
            and counts.sum() >= _FEWEST_STEADY_EVENTS / 2 * max(state["events"], _FEWEST_STEADY_EVENTS)
        ):
            return None
        self.set_fields(trust=0.0, average_trust=state["steady_trust"])
        return experts.steady_scores(state)

    @staticmethod
    def upgrade_state(state: dict[str, Any], version: int) -> None:
        """Version 2 standardises with more care, and keeps a steady mix."""
        learned = state["learned"]
        learned |= {name: np.zeros(shape) for name, _, shape in experts.STEADY}
        learned["features"] = learned["features"] | {"rows": upgraded_rows(learned["features"]["rows"])}
