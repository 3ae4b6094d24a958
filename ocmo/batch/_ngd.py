"""Algorithm 1 of Yan et al.: normalised gradient ascent on the threshold, with no sort."""

from __future__ import annotations

import numpy as np

from ocmo._kernels import kernel, read_only, vector_step
from ocmo.metrics import Metric

_FIRST_STEP = 0.1  # From 0.5 it reaches either end in a few steps.
# Stop once the step is this share of the distance to 0 or 1, which stays fine where positives are rare.
_TOLERANCE = 1e-3
_MAX_STEPS = 100  # Bounds the passes over the scores.


@vector_step
def _sum_alerts(
    scores: np.ndarray, positives: np.ndarray, weights: np.ndarray, threshold: float
) -> tuple[float, float]:
    tp = 0.0
    fp = 0.0
    for row in range(min(len(scores), len(positives), len(weights))):
        alerted = weights[row] * (scores[row] > threshold)
        tp += alerted * positives[row]
        fp += alerted * (not positives[row])
    return tp, fp


@kernel
def _alerts(
    scores: np.ndarray, positives: np.ndarray, weights: np.ndarray, threshold: float
) -> tuple[float, float]:
    return _sum_alerts(scores, positives, weights, threshold)


def _should_rise(metric: Metric, threshold: float, tp: float, fp: float, fn: float, tn: float) -> bool:
    if tp + fp == 0 or fn + tn == 0:  # Outside the scores the utility is flat: head back to them.
        return fn + tn == 0
    g1, g2 = metric.gradient(tp, fp, fn, tn)
    return (g2 - (g1 + g2) * threshold > 0) == metric.bigger_is_better


def ascend(
    metric: Metric, scores: np.ndarray, positives: np.ndarray, weights: np.ndarray
) -> tuple[float, tuple[float, ...]]:
    """The best threshold visited and its confusion matrix. The step halves at every turn."""
    events = tuple(map(read_only, (scores, positives, weights)))
    all_positives, all_negatives = _alerts(*events, -1.0)
    threshold = 0.5
    step = _FIRST_STEP
    rising = None
    visited: dict[float, tuple[float, ...]] = {}
    for _ in range(_MAX_STEPS):
        threshold = float(scores.dtype.type(threshold))
        if threshold not in visited:
            tp, fp = _alerts(*events, threshold)
            visited[threshold] = tp, fp, max(all_positives - tp, 0.0), max(all_negatives - fp, 0.0)
        was_rising = rising
        rising = _should_rise(metric, threshold, *visited[threshold])
        if was_rising not in (None, rising):
            step /= 2
        step = min(step, (1 - threshold if rising else threshold) / 2)
        if step <= _TOLERANCE * min(threshold, 1 - threshold):
            break
        threshold += step if rising else -step
    pick = max if metric.bigger_is_better else min
    best = pick(visited, key=lambda threshold: metric.at(*visited[threshold]))
    return best, visited[best]
