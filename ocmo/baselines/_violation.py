"""The labelling that most violates SVMPerf's margin, in O(n log n).

For given counts of true and false positives, the worst labelling raises alerts on the top scores of
each class. That leaves a search of the grid of counts, which the shape of the metric cuts short.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from ocmo._kernels import kernel, step
from ocmo.metrics import formulas


class Grid(NamedTuple):
    """A metric, and what each count of true and of false positives adds to the violation."""

    code: int
    beta_squared: float
    by_tp: np.ndarray  # For missing all but the top `tp` positives.
    by_fp: np.ndarray  # For alerting on the top `fp` negatives.


@step
def _violation(grid: Grid, tp: int, fp: int) -> float:
    code, beta_squared, by_tp, by_fp = grid
    fn = len(by_tp) - 1.0 - tp
    tn = len(by_fp) - 1.0 - fp
    return 1 - formulas.value(code, beta_squared, 0.0, float(tp), float(fp), fn, tn) + by_tp[tp] + by_fp[fp]


@step
def _scan(grid: Grid, tp: int, low: int, high: int) -> int:
    best = low
    most = -math.inf
    for fp in range(low, high + 1):
        violation = _violation(grid, tp, fp)
        if violation > most:
            best = fp
            most = violation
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
    positives = min(len(by_tp), len(best_fp)) - 1
    negatives = len(by_fp) - 1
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
    best = 0
    most = -math.inf
    for tp in range(positives + 1):
        violation = _violation(grid, tp, best_fp[tp])
        if violation > most:
            best = tp
            most = violation
    return best, best_fp[best]


def most_violated(metric: Any, margins: np.ndarray, positive: np.ndarray) -> tuple[np.ndarray, float]:
    """The rows that the labelling gets wrong, and its loss: one minus its metric."""
    order = np.argsort(-margins)
    positives = order[positive[order]]
    negatives = order[~positive[order]]
    by_tp = np.concatenate([[0.0], np.cumsum(margins[positives])]) / len(margins)
    by_fp = np.concatenate([[0.0], np.cumsum(margins[negatives])]) / len(margins)
    beta_squared, _ = metric.parameters
    grid = Grid(metric.code, beta_squared, by_tp - by_tp[-1], by_fp)
    tp, fp = _search(grid, np.empty(len(by_tp), dtype=np.int64))
    loss = 1 - metric.value(tp, fp, len(positives) - tp, len(negatives) - fp)
    return np.concatenate([positives[tp:], negatives[:fp]]), loss
