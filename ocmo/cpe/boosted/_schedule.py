"""When each forest is refitted, and when the rows from before a drift are given up."""

from __future__ import annotations

import math

from ocmo._kernels import Record, step
from ocmo._kernels.records import Fields
from ocmo.cpe.boosted._layout import BLOCK, FORESTS, ROWS

# Labels from one refit of a forest to the next: a multiple of the root of those since the last drift.
_PAUSES, _LONGEST_ROOT = (1.5, 0.3, 1.5), 160.0
_LEAST_ROOT, _LEAST_ROOT_AFTER_DRIFT = 4.0, 24.0
_MOST_LAZINESS, _FULL_EFFORT = 12.0, 0.4  # A forest with less than this share of the mix pauses longer.
# Page's test: in a drift the long memories lose this much more than that multiple of the short ones.
_DRIFT_NATS, _DRIFT_RATIO = 100.0, 1.5
_RECOVERY = 4096  # Labels after a drift in which no forest is lazy, and no other drift is looked for.

ENSEMBLE: Fields = [("excess_loss", "f8"), ("excess_since", "i8"), ("drifted_at", "i8")]


@step
def _is_recovering(state: Record, ensemble: Record) -> bool:
    return ensemble.drifted_at > 0 and state.n_rows - ensemble.drifted_at < _RECOVERY


@step
def _loss(margin: float, positive: bool) -> float:
    return math.log1p(math.exp(-margin if positive else margin))


@step
def watch_for_drift(
    state: Record, ensemble: Record, margins: tuple[float, ...], positive: bool, weight: float
) -> None:
    """`margins` are the network's, then those of the two forests that remember and the one that forgets."""
    shares = state.shares
    long = (shares[1] * margins[1] + shares[2] * margins[2]) / (shares[1] + shares[2])
    allowed = _DRIFT_RATIO * _loss((margins[0] + margins[3]) / 2, positive)
    ensemble.excess_loss += weight * (_loss(long, positive) - allowed)
    if not ensemble.excess_loss > 0 or _is_recovering(state, ensemble):
        ensemble.excess_loss, ensemble.excess_since = 0.0, state.n_rows
    if ensemble.excess_loss > _DRIFT_NATS:
        kept = max(state.n_rows - ensemble.excess_since, BLOCK)
        for age in range(kept, ROWS):
            ensemble.signed_weights[(state.n_rows - 1 - age) & (ROWS - 1)] = 0.0
        ensemble.drifted_at = state.n_rows


@step
def most_overdue(state: Record, ensemble: Record) -> int:
    """The forest to refit now, or -1. Never more than one, so that no label waits for long."""
    least = _LEAST_ROOT_AFTER_DRIFT if ensemble.drifted_at > 0 else _LEAST_ROOT
    root = min(max(math.sqrt(max(state.n_rows - ensemble.drifted_at, 0)), least), _LONGEST_ROOT)
    chosen, most = -1, 1.0
    for forest in range(FORESTS):
        effort = max(
            state.shares[1 + forest] / _FULL_EFFORT,
            1.0 if _is_recovering(state, ensemble) else 1 / _MOST_LAZINESS,
        )
        overdue = (
            (state.n_rows - ensemble.fitted_at[forest])
            * min(effort, 1.0)
            / (_PAUSES[forest] * root)
            * (1 + ensemble.extra_refits)
        )
        if overdue >= most:
            chosen, most = forest, overdue
    return chosen
