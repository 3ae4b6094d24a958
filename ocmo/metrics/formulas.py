"""Each metric's value and gradient, written once for Python and for kernels.

A kernel tells metrics apart by an integer code and two parameters, since numba cannot cache code
that takes a function. Gradients are (dU/dtp, dU/dtn) with the size of each class held fixed.
"""

from __future__ import annotations

import math

from ocmo._kernels import Record, step
from ocmo._kernels.intrinsics import call_with_counts
from ocmo._kernels.records import Fields
from ocmo.base.confusion import ratio

# Kernels tell formulas apart by these. The goals come last, and of those the floors first.
F_BETA = 0
JACCARD = 1
G_MEAN = 2
H_MEAN = 3
Q_MEAN = 4
MIN_RATE = 5
BALANCED_ACCURACY = 6
ACCURACY = 7
MCC = 8
COST = 9
CUSTOM = 10
RECALL_AT_PRECISION = 11
PRECISION_AT_RECALL = 12
RECALL_AT_FPR = 13
ALERT_RATE = 14

# The part of a rule's state that says what it optimises. `callback` is for CUSTOM alone.
# `a` is an F-measure's beta², a goal's limit or the cost of a false alarm; `b` is the cost of a miss.
OBJECTIVE: Fields = [("code", "i8"), ("a", "f8"), ("b", "f8"), ("callback", "i8")]

# min(TPR, TNR) has a kink at its optimum. Rules follow a soft minimum of this sharpness instead.
_SOFT_MIN_SHARPNESS = 30.0

# Keeps the gradient defined while a cell of the confusion matrix is still empty.
_SMOOTHING = 1e-9


@step
def is_goal(code: int) -> bool:
    return code >= RECALL_AT_PRECISION


@step
def is_floor(code: int) -> bool:
    """Whether a goal's limit is a floor, and not a cap."""
    return code <= PRECISION_AT_RECALL


@step
def constrained(code: int, tp: float, fp: float, fn: float, tn: float) -> tuple[float, float]:
    """The numerator and the denominator of the rate that a goal constrains."""
    if code == RECALL_AT_PRECISION:
        return tp, tp + fp
    if code == PRECISION_AT_RECALL:
        return tp, tp + fn
    if code == RECALL_AT_FPR:
        return fp, fp + tn
    return tp + fp, tp + fp + fn + tn


@step
def slack(code: int, limit: float, tp: float, fp: float, fn: float, tn: float) -> float:
    """Zero if there is nothing to judge, as for precision with no alerts."""
    hits, trials = constrained(code, tp, fp, fn, tn)
    if trials <= 0:
        return 0.0
    return hits / trials - limit if is_floor(code) else limit - hits / trials


@step
def _spread(tp: float, fp: float, fn: float, tn: float) -> float:
    return math.sqrt((tp + fp) * (fn + tn)) * math.sqrt((tp + fn) * (fp + tn))


@step
def value(code: int, a: float, b: float, tp: float, fp: float, fn: float, tn: float) -> float:
    """The metric. A rate whose class has not been seen counts as zero."""
    if code == F_BETA:
        return ratio((1 + a) * tp, (1 + a) * tp + a * fn + fp)
    if code == JACCARD:
        return ratio(tp, tp + fp + fn)
    if code == ACCURACY:
        return ratio(tp + tn, tp + fp + fn + tn)
    if code == COST:
        return ratio(a * fp + b * fn, tp + fp + fn + tn)
    if code == MCC:
        return ratio(tp * tn - fp * fn, _spread(tp, fp, fn, tn))
    if code == PRECISION_AT_RECALL:
        return ratio(tp, tp + fp)
    if code == ALERT_RATE:
        return ratio(tp + fp, tp + fp + fn + tn)
    tpr = ratio(tp, tp + fn)
    tnr = ratio(tn, tn + fp)
    if is_goal(code):
        return tpr
    if code == G_MEAN:
        return math.sqrt(tpr * tnr)
    if code == H_MEAN:
        return ratio(2 * tpr * tnr, tpr + tnr)
    if code == Q_MEAN:
        return 1 - math.sqrt(((1 - tpr) ** 2 + (1 - tnr) ** 2) / 2)
    if code == MIN_RATE:
        return min(tpr, tnr)
    return (tpr + tnr) / 2


@step
def _rate_gradient(code: int, tpr: float, tnr: float) -> tuple[float, float]:
    if code == G_MEAN:
        twice_mean = 2 * math.sqrt(tpr * tnr)
        return ratio(tnr, twice_mean), ratio(tpr, twice_mean)
    if code == H_MEAN:
        scale = ratio(2.0, (tpr + tnr) ** 2)
        return scale * tnr**2, scale * tpr**2
    if code == Q_MEAN:
        scale = ratio(1.0, math.sqrt(2 * ((1 - tpr) ** 2 + (1 - tnr) ** 2)))
        return scale * (1 - tpr), scale * (1 - tnr)
    if code == MIN_RATE and tpr != tnr:
        return (1.0, 0.0) if tpr < tnr else (0.0, 1.0)
    return 0.5, 0.5


@step
def gradient(
    code: int, a: float, b: float, tp: float, fp: float, fn: float, tn: float
) -> tuple[float, float]:
    if code == F_BETA:
        denominator = (1 + a) * tp + a * fn + fp
        scale = ratio(1 + a, denominator**2)
        return scale * (denominator - tp), scale * tp
    if code == JACCARD:
        scale = ratio(1.0, tp + fp + fn)
        return scale, tp * scale**2
    if code in (ACCURACY, COST):
        scale = ratio(1.0, tp + fp + fn + tn)
        return (scale, scale) if code == ACCURACY else (-b * scale, -a * scale)
    if code == MCC:
        scale = ratio(1.0, _spread(tp, fp, fn, tn))
        per_alert = (tp * tn - fp * fn) * (ratio(0.5, tp + fp) - ratio(0.5, fn + tn))
        return scale * (fp + tn - per_alert), scale * (tp + fn + per_alert)
    by_tpr, by_tnr = _rate_gradient(code, ratio(tp, tp + fn), ratio(tn, tn + fp))
    return ratio(by_tpr, tp + fn), ratio(by_tnr, tn + fp)


@step
def break_even(objective: Record, tp: float, fp: float, fn: float, tn: float) -> float:
    """The probability at which an alert and silence are worth the same: g2 / (g1 + g2).

    The Bayes classifier cuts there (Yan et al., Theorem 1). NaN where the metric gives no direction.
    """
    floor = _SMOOTHING * (tp + fp + fn + tn)
    tp = tp + floor
    fp = fp + floor
    fn = fn + floor
    tn = tn + floor
    if objective.code == F_BETA:  # The usual case, in one division.
        return tp / (tp + fp + objective.a * (tp + fn))
    callback = objective.callback  # Read once: another thread may be changing the metric.
    if objective.code == CUSTOM and callback:
        return call_with_counts(callback, tp, fp, fn, tn)
    if objective.code == MIN_RATE:
        lead = ratio(tp, tp + fn) - ratio(tn, tn + fp)
        g1 = fp + tn
        g2 = (tp + fn) * math.exp(_SOFT_MIN_SHARPNESS * lead)
    else:
        g1, g2 = gradient(objective.code, objective.a, objective.b, tp, fp, fn, tn)
    return math.nan if g1 + g2 == 0 else min(max(g2 / (g1 + g2), 0.0), 1.0)
