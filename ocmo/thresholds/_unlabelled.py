"""Labels for a histogram that has none, as that of an alert rate, so that another objective can use it.

The counts of the decisions give the share of positives among the highest scores and among the rest. A
logistic curve through those two gives each bin its share.
"""

from __future__ import annotations

import numpy as np

from ocmo._kernels import Record
from ocmo.base import ConfusionMatrix
from ocmo.thresholds import _sketch
from ocmo.thresholds._sketch import NEGATIVE, POSITIVE

_MOST_POSITIVES = 200.0  # The guess is worth no more than so many, so that real labels soon outweigh it.
_PRIOR_SPREAD = np.array([1.0, 3.0])  # Of the curve's slope around 1, and of its intercept around 0.
_SUREST = 1e-9  # Keeps log odds finite.


def _chances(margins: np.ndarray, shares: np.ndarray, confusion: ConfusionMatrix) -> np.ndarray:
    """`shares` of the events have these rising `margins`. With no counts, those are taken for log odds."""
    from scipy.optimize import minimize
    from scipy.special import expit

    above = shares[::-1].cumsum()[::-1] - shares
    alerted = np.clip(confusion.alert_rate - above, 0, shares)
    sides = np.array([alerted, shares - alerted])
    sides /= np.maximum(sides.sum(axis=1, keepdims=True), _SUREST)
    positives = np.array([confusion.tp, confusion.fn])
    negatives = np.array([confusion.fp, confusion.tn])

    def loss(curve: np.ndarray) -> float:
        slope, intercept = curve
        rates = np.clip(sides @ expit(slope * margins + intercept), _SUREST, 1 - _SUREST)
        prior = (((curve - [1, 0]) / _PRIOR_SPREAD) ** 2).sum() / 2
        return float(prior - positives @ np.log(rates) - negatives @ np.log1p(-rates))

    slope, intercept = minimize(loss, [1.0, 0.0], method="Nelder-Mead").x
    return expit(max(slope, 0.0) * margins + intercept)


def guess_labels(state: Record, confusion: ConfusionMatrix) -> None:
    """Split the weight in each bin between the classes."""
    from scipy.special import logit, ndtri

    count = _sketch.bin_count(state)
    mass = state.mass[:, :count]
    totals = mass.sum(axis=2)
    shares = totals[-1] / totals[-1].sum()
    if state.unbounded:
        margins = ndtri(np.clip(shares.cumsum() - shares / 2, _SUREST, 1 - _SUREST))
    else:
        margins = logit(np.clip(state.low[:count] / 2 + state.high[:count] / 2, _SUREST, 1 - _SUREST))
    unit = state.weight_seen / state.events
    chances = _chances(margins, shares, ConfusionMatrix.of(*(cell / unit for cell in confusion)))
    positives = totals @ chances / unit
    totals *= _MOST_POSITIVES / np.maximum(positives, _MOST_POSITIVES)[:, None]
    mass[:, :, POSITIVE] = totals * chances
    mass[:, :, NEGATIVE] = totals * (1 - chances)
    state.positives = int(min(positives[-1], _MOST_POSITIVES))
    state.unlabelled = 0.0
