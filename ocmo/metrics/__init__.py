"""What is optimised: the confusion matrix, and metrics of it. Each is also a river metric."""

from ocmo.base import ConfusionMatrix, Metric
from ocmo.metrics.budget import AlertBudget
from ocmo.metrics.builtin import (
    F1,
    MCC,
    Accuracy,
    BalancedAccuracy,
    FBeta,
    GMean,
    HMean,
    Jaccard,
    MinRate,
    QMean,
)
from ocmo.metrics.cost import Cost
from ocmo.metrics.custom import Custom
from ocmo.metrics.goals import AlertRate, Goal, PrecisionAtRecall, RecallAtFPR, RecallAtPrecision
from ocmo.metrics.many import CostMatrix, Macro, Micro

__all__ = [
    "F1",
    "MCC",
    "Accuracy",
    "AlertBudget",
    "AlertRate",
    "BalancedAccuracy",
    "ConfusionMatrix",
    "Cost",
    "CostMatrix",
    "Custom",
    "FBeta",
    "GMean",
    "Goal",
    "HMean",
    "Jaccard",
    "Macro",
    "Metric",
    "Micro",
    "MinRate",
    "PrecisionAtRecall",
    "QMean",
    "RecallAtFPR",
    "RecallAtPrecision",
]
