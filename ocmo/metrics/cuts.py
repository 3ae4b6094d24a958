"""The plug-in search: every distinct cut of the scores, after one sort."""

from __future__ import annotations

from typing import Any

import numpy as np

from ocmo._kernels import kernel, read_only
from ocmo.metrics import Goal, Metric, formulas
from ocmo.metrics.formulas import is_goal, slack, value

# Summing weights rounds, which must not turn a constraint that holds exactly into one that fails.
_ROUNDING = 1e-12


@kernel
def _evaluate(
    code: int, a: float, b: float, tp: np.ndarray, fp: np.ndarray, values: np.ndarray, feasible: np.ndarray
) -> None:
    count = min(len(tp), len(fp), len(values), len(feasible))
    for cut in range(count):
        fn = tp[count - 1] - tp[cut]
        tn = fp[count - 1] - fp[cut]
        values[cut] = value(code, a, b, tp[cut], fp[cut], fn, tn)
        feasible[cut] = not is_goal(code) or slack(code, a, tp[cut], fp[cut], fn, tn) >= -_ROUNDING


def evaluate_cuts(metric: Any, tp: np.ndarray, fp: np.ndarray) -> tuple[np.ndarray, int]:
    """The metric at cuts that alert on ever more, the last on everything, and the best of them."""
    values = np.empty(len(tp))
    feasible = np.ones(len(tp), dtype=bool)
    if metric.code is None:
        matrices = np.column_stack([tp, fp, tp[-1] - tp, fp[-1] - fp]).tolist()
        values[:] = [metric.at(*cells) for cells in matrices]
        if isinstance(metric, Goal):
            feasible[:] = [metric.slack(*cells) >= -_ROUNDING for cells in matrices]
    else:
        _evaluate(metric.code, *metric.parameters, read_only(tp), read_only(fp), values, feasible)
    utility = np.where(feasible, values if metric.bigger_is_better else -values, -np.inf)
    if metric.code == formulas.PRECISION_AT_RECALL:  # Of equally precise cuts, the one with most recall.
        return values, len(utility) - 1 - int(utility[::-1].argmax())
    return values, int(utility.argmax())


@kernel
def _accumulate(
    order: np.ndarray,
    scores: np.ndarray,
    positives: np.ndarray,
    weights: np.ndarray,
    tp: np.ndarray,
    fp: np.ndarray,
    lowest: np.ndarray,
) -> int:
    """For each cut from no alert on: tp, fp and the lowest score alerted. Returns how many cuts."""
    cut = 0
    n_rows = min(len(scores), len(positives), len(weights))
    alerted_positives = 0.0
    alerted_negatives = 0.0
    for rank in range(min(len(order), n_rows, len(tp) - 1, len(fp) - 1, len(lowest) - 1)):
        row = min(max(order[len(order) - 1 - rank], 0), n_rows - 1)
        cut += rank == 0 or scores[row] != lowest[cut]
        alerted_positives += weights[row] * positives[row]
        alerted_negatives += weights[row] * (not positives[row])
        tp[cut] = alerted_positives
        fp[cut] = alerted_negatives
        lowest[cut] = scores[row]
    return cut + 1


def search_sorted(
    metric: Metric, order: np.ndarray, scores: np.ndarray, positives: np.ndarray, weights: np.ndarray
) -> tuple[float, tuple[float, ...]]:
    """The best threshold and its confusion matrix, given the `order` that sorts the scores."""
    tp = np.zeros(len(scores) + 1)
    fp = np.zeros(len(scores) + 1)
    lowest = np.zeros(len(scores) + 1, scores.dtype)
    count = _accumulate(*map(read_only, (order, scores, positives, weights)), tp, fp, lowest)
    tp = tp[:count]
    fp = fp[:count]
    _, cut = evaluate_cuts(metric, tp, fp)
    return threshold_at(lowest[1:count], cut), (tp[cut], fp[cut], tp[-1] - tp[cut], fp[-1] - fp[cut])


def threshold_at(descending: np.ndarray, cut: int) -> float:
    """A threshold that alerts on the first `cut` of these distinct scores."""
    # In the scores' own precision, which is where numpy will compare them with the result.
    if cut == 0:
        return float(descending[0])
    above = descending[cut - 1]
    if cut == len(descending):
        with np.errstate(over="ignore"):
            return float(np.nextafter(above, -np.inf, dtype=above.dtype))
    middle = descending[cut] / 2 + above / 2
    return float(middle if descending[cut] <= middle < above else descending[cut])
