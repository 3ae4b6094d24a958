"""From whatever names a metric (a string, a river metric, one of ours) to a metric of our own."""

from __future__ import annotations

import difflib
import re
from typing import Any

from river import metrics as river_metrics

from ocmo.base import Metric
from ocmo.metrics import builtin, goals
from ocmo.metrics.cost import Cost

BY_NAME: dict[str, type[Metric]] = {
    "f1": builtin.F1,
    "jaccard": builtin.Jaccard,
    "gmean": builtin.GMean,
    "hmean": builtin.HMean,
    "qmean": builtin.QMean,
    "minrate": builtin.MinRate,
    "balancedaccuracy": builtin.BalancedAccuracy,
    "accuracy": builtin.Accuracy,
    "mcc": builtin.MCC,
}
GOALS: dict[str, Any] = {
    "recall@precision": goals.RecallAtPrecision,
    "precision@recall": goals.PrecisionAtRecall,
    "recall@fpr": goals.RecallAtFPR,
    "alertrate": goals.AlertRate,
}
_ALIASES = {"min": "minrate", "geometricmean": "gmean"}
_NUMBER = r"(\d*\.?\d+(?:e[-+]?\d+)?)"
_SUPPORTED = (
    "'f1', 'f2' (or any F-beta), 'jaccard', 'gmean', 'hmean', 'qmean', 'min_rate', 'balanced_accuracy', "
    "'accuracy', 'mcc', 'cost@fp=1,fn=4', 'recall@precision=0.9', 'precision@recall=0.9', "
    "'recall@fpr=0.01', 'alert_rate=0.01', 'alerts=200/1d', 'macro_f1', 'micro_f1', "
    "and metrics.Custom for any function of the confusion matrix"
)
_TRIVIAL = {
    "recall": "recall alone is best with alerts for all: use metrics.RecallAtPrecision or RecallAtFPR",
    "precision": "precision alone is best with almost no alerts: use metrics.PrecisionAtRecall",
}


def _prices(text: str) -> dict[str, Any] | None:
    """Names of features keep their spelling."""
    prices: dict[str, float | str] = {}
    for part in text.split(","):
        cell, _, price = part.partition("=")
        cell = cell.strip().lower()
        price = price.strip()
        if cell in prices or cell not in ("tp", "fp", "fn", "tn") or not price:
            return None
        prices[cell] = float(price) if re.fullmatch(f"-?{_NUMBER}", price.lower()) else price
    return prices


def _from_name(name: str, shown: str, pos_val: Any = None) -> Metric:
    spelling = re.sub(r"(?<!\de)-|[\s_]", "", name.lower())
    spelling = _ALIASES.get(spelling, spelling)
    if spelling in BY_NAME:
        return BY_NAME[spelling](pos_val=pos_val)
    if match := re.fullmatch(f"f{_NUMBER}", spelling):
        return builtin.FBeta(float(match[1]))
    if spelling.startswith("cost@") and (prices := _prices(name.partition("@")[2])):
        return Cost(**prices)
    if (match := re.fullmatch(f"(.+)={_NUMBER}", spelling)) and match[1] in GOALS:
        return GOALS[match[1]](float(match[2]))
    if spelling in _TRIVIAL:
        raise ValueError(_TRIVIAL[spelling])
    near = difflib.get_close_matches(spelling, [*BY_NAME, *(f"{goal}=..." for goal in GOALS)])
    hint = f" Did you mean {' or '.join(map(repr, near))}?" if near else ""
    raise ValueError(f"no threshold can be learned for {shown}.{hint} Supported: {_SUPPORTED}")


def as_metric(metric: Any) -> Metric:
    if isinstance(metric, Metric):
        return metric.clone()
    if isinstance(metric, str):
        return _from_name(metric, repr(metric))
    if isinstance(metric, river_metrics.base.Metric):
        pos_val = getattr(metric, "pos_val", True)
        pos_val = None if pos_val is True else pos_val  # river's default says nothing about the labels.
        if type(metric) is river_metrics.FBeta:
            return builtin.FBeta(metric.beta, pos_val=pos_val)
        return _from_name(type(metric).__name__, type(metric).__name__, pos_val)
    if isinstance(metric, type):
        raise TypeError(f"metric must be an instance: write {metric.__name__}() for {metric.__name__}")
    raise TypeError(f"metric must be a name or a metric, got {metric!r}. Supported: {_SUPPORTED}")
