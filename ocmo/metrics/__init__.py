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

__all__ = [
    "F1",
    "MCC",
    "Accuracy",
    "AlertBudget",
    "AlertRate",
    "BalancedAccuracy",
    "ConfusionMatrix",
    "Cost",
    "Custom",
    "FBeta",
    "GMean",
    "Goal",
    "HMean",
    "Jaccard",
    "Metric",
    "MinRate",
    "PrecisionAtRecall",
    "QMean",
    "RecallAtFPR",
    "RecallAtPrecision",
]
