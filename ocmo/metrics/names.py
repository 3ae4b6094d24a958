"""Metrics and budgets by name, and the names of them."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
from river import metrics as river_metrics

from ocmo.base import Metric
from ocmo.common.checks import Allowed
from ocmo.metrics import builtin, goals
from ocmo.metrics._spellings import BY_NAME, GOALS, as_metric
from ocmo.metrics.budget import AlertBudget
from ocmo.metrics.cost import Cost
from ocmo.metrics.custom import Custom
from ocmo.metrics.many import CostMatrix, Macro, Micro

MetricLike = str | river_metrics.base.Metric

_READABLE = {"minrate": "min_rate", "balancedaccuracy": "balanced_accuracy", "alertrate": "alert_rate"}
_AVERAGE = re.compile(r"\s*(m[ai]cro)[\s_-]*(.*)", re.IGNORECASE)
_BUDGET = re.compile(r"\balerts\s*=\s*(\d+)\s*/\s*(\d*\.?\d*)\s*([smhd]?)\b", re.IGNORECASE)


def as_objective(metric: Any) -> Metric:
    """A metric that belongs to the caller alone, so the one given is never updated."""
    if isinstance(metric, str) and (match := _BUDGET.search(metric)):
        rest = (metric[: match.start()] + metric[match.end() :]).strip(" +,;")
        return AlertBudget(int(match[1]), f"{match[2] or 1}{match[3]}", as_objective(rest) if rest else None)
    if isinstance(metric, Mapping | list | np.ndarray) or hasattr(metric, "iterrows"):
        return CostMatrix(metric)
    if isinstance(metric, str) and re.match(r"\s*cost\s*@.*>", metric, re.IGNORECASE):
        return CostMatrix(_costs_in(metric))
    is_named = isinstance(metric, river_metrics.base.Metric) and not isinstance(metric, Metric)
    name = type(metric).__name__ if is_named else metric
    if isinstance(name, str) and (match := _AVERAGE.match(name)):
        inner = builtin.FBeta(metric.beta) if hasattr(metric, "beta") else getattr(metric, "metric", match[2])
        return (Macro if match[1].lower() == "macro" else Micro)(inner)
    return as_metric(metric)


def _costs_in(name: str) -> dict[str, dict[str, float]]:
    costs: dict[str, dict[str, float]] = {}
    for part in name.partition("@")[2].split(","):
        if not (match := re.fullmatch(r"\s*(.+?)\s*>\s*(.+?)\s*=\s*(-?\d*\.?\d+(e[-+]?\d+)?)\s*", part)):
            raise ValueError(f"a cost matrix is spelt cost@TRUE>DECIDED=5,...; got {part!r}")
        costs.setdefault(match[1], {})[match[2]] = float(match[3])
    return costs


METRIC: Allowed[Any] = Allowed("a metric", lambda _: True, as_objective)


def name_of(metric: Metric) -> str:
    """The name that `as_objective` turns into this metric; for a user's, that of its function or class."""
    if isinstance(metric, Custom):
        return getattr(metric.function, "__name__", "custom")
    if isinstance(metric, AlertBudget):
        unit, size = next(
            unit
            for unit in [("d", 86_400), ("h", 3600), ("m", 60), ("s", 1)]
            if unit[1] == 1 or not metric.per % unit[1]
        )
        budget = f"alerts={metric.n}/{metric.per / size:.12g}{unit}"
        return budget if metric.objective is None else f"{name_of(metric.objective)}+{budget}"
    if isinstance(metric, Macro | Micro):
        return f"{'macro' if isinstance(metric, Macro) else 'micro'}_{name_of(metric.metric)}"
    if isinstance(metric, CostMatrix):
        return "cost@" + ",".join(
            f"{truth}>{decided}={cost:.12g}"
            for truth, row in metric.costs.items()
            for decided, cost in row.items()
        )
    if metric.code is None:
        return type(metric).__name__
    if isinstance(metric, builtin.FBeta):
        return f"f{metric.beta:.12g}"
    if isinstance(metric, Cost):
        prices = {cell: price for cell in ("tp", "fp", "fn", "tn") if (price := getattr(metric, cell))}
        return "cost@" + ",".join(
            f"{cell}={p if isinstance(p, str) else format(p, '.12g')}" for cell, p in prices.items()
        )
    name = next(name for name, named in (BY_NAME | GOALS).items() if isinstance(metric, named))
    name = _READABLE.get(name, name)
    return f"{name}={metric.parameters[0]:.12g}" if isinstance(metric, goals.Goal) else name


def priced_by(metric: Any) -> Cost | None:
    """The cost that depends on features, if that is what a metric comes to."""
    metric = within_budget(metric)
    return metric if isinstance(metric, Cost) and metric.features else None


def within_budget(metric: Any) -> Any:
    return within_budget(metric.objective) if isinstance(metric, AlertBudget) and metric.objective else metric


def needs_events(metric: Any) -> bool:
    """Whether a rule for it must see more of an event than its score."""
    return isinstance(metric, AlertBudget) or priced_by(metric) is not None
