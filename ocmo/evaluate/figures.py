"""What a run has measured, apart from how it is shown."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ocmo.common.text import count, printable
from ocmo.metrics import AlertBudget, AlertRate, ConfusionMatrix, Goal, Metric
from ocmo.metrics.names import name_of, within_budget

_ROUNDING = 1e-12  # Of sums of weights, which must not make a goal that is just met look missed.


class Difference(NamedTuple):
    """One figure less another, and the ends of a 95% interval. Those are None if the run is too small."""

    value: float
    low: float | None
    high: float | None


@dataclass(frozen=True)
class Outcome:
    """A threshold, and the metric's `value` and the `confusion` matrix that came with it.

    `alerts` counts the rows that it alerted on, whatever their weight and whether or not they have a label.
    """

    threshold: float
    value: float
    confusion: ConfusionMatrix
    alerts: int = field(default=0, kw_only=True)


@dataclass(frozen=True)
class Champion:
    """How the present system did on the same events.

    Attributes
    ----------
    column, kind, threshold
        Where its answers were, and whether they were "decisions", "scores" that alert above `threshold`, or
        "re-tuned scores", which were cut as `Report.retuned` is.
    value, confusion, alerts, money, average_precision, top_of_day
        As in a `Report`. Decisions have no ranking, so for them the last two are None.
    blank
        The events for which it gave nothing, which count as no alert.
    untrained
        The events that came before there were labels to tune its cut on. They count as no alert too.
    difference
        The model's figure less the champion's, with its 95% interval: `value`, `low` and `high`.
    """

    column: str
    kind: str
    threshold: float | None
    value: float
    confusion: ConfusionMatrix
    alerts: int
    blank: int
    untrained: int
    money: dict[str, float] | None
    average_precision: float | None
    top_of_day: dict[str, list[float]] | None
    difference: Difference


@dataclass(frozen=True, repr=False, kw_only=True)
class RunFigures:
    """What a report has whatever the number of classes."""

    skipped: int = 0
    untrained: int = 0
    unlabelled: dict[str, int] | None = None
    delays: dict[str, list[float]] | None = None
    differences: dict[str, Difference] | None = None
    drop: dict[str, Any] | None = None


@dataclass(frozen=True, repr=False)
class Figures(Outcome, RunFigures):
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
    average_precision: float = 0.0
    top_of_day: dict[str, list[float]] | None = None
    calibration: dict[str, list[float]] | None = None
    champion: Champion | None = None
    features: list[dict[str, Any]] | None = None


@dataclass(frozen=True, repr=False)
class ClassFigures(RunFigures):
    name: str
    n: int
    metric: Metric
    value: float
    fixed_value: float
    fixed_name: str
    classes: dict[Any, ConfusionMatrix]
    history: dict[str, list[Any]]
    daily: dict[str, list[Any]] | None = None
    note: str | None = None
    mistakes: list[dict[str, Any]] | None = None


def sign_of(metric: Metric) -> int:
    """1 if a higher `merit_of` is better, and else -1."""
    return 1 if metric.bigger_is_better or isinstance(within_budget(metric), AlertRate) else -1


def merit_of(metric: Metric, outcome: Any) -> float:
    """What models are compared by: the value, unless that is an alert rate, which all of them aim at."""
    return outcome.confusion.recall if isinstance(within_budget(metric), AlertRate) else outcome.value


def merit_name(metric: Metric) -> str:
    return "recall" if isinstance(within_budget(metric), AlertRate) else value_name(metric)


def value_name(metric: Metric) -> str:
    """What a metric's value is, without its prices, limits or budget."""
    objective = within_budget(metric)
    if isinstance(objective, AlertBudget):
        return "recall"
    name = name_of(objective)
    if name.startswith("cost@"):
        return "cost per event"
    if objective.code is not None:
        name = name.partition("@")[0].partition("=")[0]
    words = printable(name).split("_")
    return " ".join(word.upper() if word == "mcc" or _is_f_measure(word) else word for word in words)


def _is_f_measure(word: str) -> bool:
    return word.startswith("f") and word[1:2].isdigit()


def meets_goal(metric: Metric, outcome: Any) -> bool:
    """True if there is none."""
    goal = within_budget(metric)
    return not isinstance(goal, Goal) or goal.slack(*outcome.confusion) >= -_ROUNDING


def ranked(reports: Sequence[Any]) -> list[Any]:
    """The best first. One that meets the goal is better than any that misses it."""
    metric = reports[0].metric
    return sorted(
        reports, key=lambda one: (not meets_goal(metric, one), -sign_of(metric) * merit_of(metric, one))
    )


def leader(reports: Sequence[Any]) -> Any:
    return ranked(reports)[0]


def outcome_figures(metric: Metric, outcome: Outcome | Champion) -> dict[str, Any]:
    cells = (int(cell) if cell.is_integer() else cell for cell in outcome.confusion)
    return {
        "value": outcome.value,
        "threshold": outcome.threshold,
        "precision": outcome.confusion.precision,
        "recall": outcome.confusion.recall,
        **({"slack": metric.slack(*outcome.confusion)} if isinstance(metric, Goal) else {}),
        "confusion": dict(zip(("tp", "fp", "fn", "tn"), cells, strict=True)),
        "alerts": outcome.alerts,
    }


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
