"""What a run has measured, apart from how it is shown."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ocmo.common.text import count, printable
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


@dataclass(frozen=True, repr=False)
class ClassFigures:
    name: str
    n: int
    metric: Metric
    value: float
    fixed_value: float
    fixed_name: str
    classes: dict[Any, ConfusionMatrix]
    history: dict[str, list[Any]]


def class_figures(cells: ConfusionMatrix) -> dict[str, Any]:
    tp, fp, fn, _ = cells
    return {
        "events": int(tp + fn) if (tp + fn).is_integer() else tp + fn,
        "f1": 2 * tp / (2 * tp + fp + fn) if tp else 0.0,
        "precision": cells.precision,
        "recall": cells.recall,
        **{
            name: int(cell) if cell.is_integer() else cell
            for name, cell in [("tp", tp), ("fp", fp), ("fn", fn)]
        },
    }


def class_rows(classes: Mapping[Any, Mapping[str, Any]]) -> list[list[str]]:
    """A table, given `class_figures` by class."""
    names = list(class_figures(ConfusionMatrix()))
    return [
        ["class", *names],
        *(
            [
                printable(str(name)),
                *(f"{own[n]:.4f}" if n in names[1:4] else count(float(own[n])) for n in names),
            ]
            for name, own in classes.items()
        ),
    ]
