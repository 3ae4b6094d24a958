"""What a run has measured, apart from how it is shown."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from ocmo.metrics import ConfusionMatrix, Goal, Metric


@dataclass(frozen=True)
class Outcome:
    """A threshold, and the metric's `value` and the `confusion` matrix that came with it."""

    threshold: float
    value: float
    confusion: ConfusionMatrix

    def _figures(self, metric: Metric) -> dict[str, Any]:
        cells = (int(cell) if cell.is_integer() else cell for cell in self.confusion)
        return {
            "value": self.value,
            "threshold": self.threshold,
            "precision": self.confusion.precision,
            "recall": self.confusion.recall,
            **({"slack": metric.slack(*self.confusion)} if isinstance(metric, Goal) else {}),
            "confusion": dict(zip(("tp", "fp", "fn", "tn"), cells, strict=True)),
        }


@dataclass(frozen=True, repr=False)
class Figures(Outcome):
    name: str
    n: int
    metric: Metric
    fixed: Outcome
    best: Outcome
    history: dict[str, list[Any]]
    curve: dict[str, list[float]]
    retuned: Outcome | None = None
    daily: dict[str, list[Any]] | None = None
    note: str | None = None
    money: dict[str, float] | None = None
    bands: dict[str, dict[str, float]] | None = None
