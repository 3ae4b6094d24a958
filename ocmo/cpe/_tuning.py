"""What `Logistic` and `Network` share, outside their kernels."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from types import SimpleNamespace
from typing import Any

import numpy as np

from ocmo.base.rows.values import Moment, as_mapping, plain_value
from ocmo.base.scorer import ScoreCounts
from ocmo.cpe import _experts as experts
from ocmo.cpe._scaling import SCALING, is_informative, standardised, upgraded_rows
from ocmo.cpe.compiled import CompiledLearner

# With fewer events, the averages still lag what has been learned.
_FEWEST_STEADY_EVENTS = 1000


class SelfTuning(CompiledLearner):
    state_version = 2

    def _row_of(self, key: Hashable, category: str | None) -> int:
        return self._table.slot(key, category)  # An unknown one is -1, the spare row.

    def _standardised(self, event: Mapping[Hashable, Any]) -> tuple[np.ndarray, np.ndarray]:
        """The row and the standardised value of each feature of a readable event."""
        slots = [self._row_of(key, value if isinstance(value, str) else None) for key, value in event.items()]
        rows = self._table.rows[np.array(slots, int)]
        values = [1.0 if isinstance(value, str) else value for value in event.values()]
        pairs = zip(rows, values, strict=True)
        records = [
            (SimpleNamespace(**{name: row[name].item() for name, _ in SCALING}), value)
            for row, value in pairs
        ]
        return rows, np.array(
            [standardised(*record) if is_informative(*record) else 0.0 for record in records]
        )

    def _parts(self, rows: np.ndarray, z: np.ndarray) -> tuple[float, np.ndarray]:
        state = self._states[0]
        return experts.mixed_intercept(state), experts.mixed_weights(state, rows) * z

    def _readable(self, x: Any) -> dict[Hashable, Any]:
        event = {key: plain_value(key, value) for key, value in as_mapping(x).items()}
        return {key: value for key, value in event.items() if type(value) is not Moment}

    def contributions(self, x: Any, memo: Any) -> tuple[float, dict[Hashable, float]]:
        """A typical event has each measurement at its mean, and no flags, words or categories."""
        event = self._readable(x)
        baseline, parts = self._parts(*self._standardised(event))
        return baseline, dict(zip(event, parts.tolist(), strict=True))

    def settle_down(self) -> ScoreCounts:
        state = self._states[0]
        # The n-th event weighs n, which also tells how many a model from version 1 has counted.
        counts = state["steady_counts"].sum(axis=0)
        if not (
            counts.min() > 0
            and counts.sum() >= _FEWEST_STEADY_EVENTS / 2 * max(state["events"], _FEWEST_STEADY_EVENTS)
        ):
            return np.zeros(0), np.zeros((0, 2))
        self.set_fields(trust=0.0, average_trust=state["steady_trust"])
        return experts.steady_scores(state)

    @staticmethod
    def upgrade_state(state: dict[str, Any], version: int) -> None:
        """Version 2 standardises with more care, and keeps a steady mix."""
        learned = state["learned"]
        learned |= {name: np.zeros(shape) for name, _, shape in experts.STEADY}
        learned["features"] = learned["features"] | {"rows": upgraded_rows(learned["features"]["rows"])}
