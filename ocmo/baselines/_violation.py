"""The labelling that most violates SVMPerf's margin, in O(n log n).

For given counts of true and false positives, the worst labelling raises alerts on the top scores of
each class. That leaves a search of the grid of counts, which the shape of the metric cuts short.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ocmo._kernels import kernel, step
from ocmo.metrics import formulas

# The metric's code and beta², then what missing all but the top `tp` positives adds to the
# violation, and what the top `fp` negatives add.
Grid = tuple[int, float, np.ndarray, np.ndarray]


@step
def _violation(grid: Grid, tp: int, fp: int) -> float:
    code, beta_squared, by_tp, by_fp = grid
    fn, tn = len(by_tp) - 1.0 - tp, len(by_fp) - 1.0 - fp
    return 1 - formulas.value(code, beta_squared, 0.0, float(tp), float(fp), fn, tn) + by_tp[tp] + by_fp[fp]


@step
def _scan(grid: Grid, tp: int, low: int, high: int) -> int:
    best, most = low, -math.inf
    for fp in range(low, high + 1):
        violation = _violation(grid, tp, fp)
        if violation > most:
            best, most = fp, violation
    return best


@step
def _bisect(grid: Grid, tp: int, low: int, high: int) -> int:
    while low < high:
        middle = (low + high) // 2
        if _violation(grid, tp, middle + 1) > _violation(grid, tp, middle):
            low = middle + 1
        else:
            high = middle
    return low


@kernel
def _search(grid: Grid, best_fp: np.ndarray) -> tuple[int, int]:
    code, beta_squared, by_tp, by_fp = grid
    positives, negatives = min(len(by_tp), len(best_fp)) - 1, len(by_fp) - 1
    if positives < 0 or negatives < 0:
        return 0, 0
    if code == formulas.F_BETA and beta_squared < 1:  # The violation is concave in fp.
        for tp in range(positives + 1):
            best_fp[tp] = _bisect(grid, tp, 0, negatives)
    else:  # The best fp never falls as tp grows, so two solved neighbours bound it.
        best_fp[0] = _scan(grid, 0, 0, negatives)
        stride = 1
        while 2 * stride <= positives:
            stride *= 2
        while stride:
            for tp in range(stride, positives + 1, 2 * stride):
                high = best_fp[tp + stride] if tp + stride <= positives else negatives
                best_fp[tp] = _scan(grid, tp, best_fp[tp - stride], high)
            stride //= 2
    best, most = 0, -math.inf
    for tp in range(positives + 1):
        violation = _violation(grid, tp, best_fp[tp])
        if violation > most:
            best, most = tp, violation
    return best, best_fp[best]


def most_violated(metric: Any, margins: np.ndarray, positive: np.ndarray) -> tuple[np.ndarray, float]:
    """The rows that the labelling gets wrong, and its loss: one minus its metric."""
    order = np.argsort(-margins)
    positives, negatives = order[positive[order]], order[~positive[order]]
    by_tp, by_fp = (
        np.concatenate([[0.0], np.cumsum(margins[rows])]) / len(margins) for rows in (positives, negatives)
    )
    grid = metric.code, metric.parameters[0], by_tp - by_tp[-1], by_fp
    tp, fp = _search(grid, np.empty(len(by_tp), dtype=np.int64))
    loss = 1 - metric.value(tp, fp, len(positives) - tp, len(negatives) - fp)
    return np.concatenate([positives[tp:], negatives[:fp]]), loss
