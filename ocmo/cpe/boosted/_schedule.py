"""When each forest is refitted, and when the rows from before a drift are given up."""

from __future__ import annotations

import math

from ocmo._kernels import Record, step
from ocmo._kernels.records import Fields
from ocmo.cpe.boosted._layout import BLOCK, BOLD, CAUTIOUS, FIRST_FOREST, FORESTS, ROWS, Margins

# Labels from one refit of a forest to the next: a multiple of the root of those since the last drift.
_PAUSES = (1.5, 0.3, 1.5)
_LONGEST_ROOT = 160.0  # An old stream is still refitted this often.
_LEAST_ROOT = 4.0  # Bounds the work on the first labels.
_LEAST_ROOT_AFTER_DRIFT = 24.0  # Longer, since the buffer is fuller and a refit dearer.
_FULL_EFFORT = 0.4  # A forest with less than this share of the mix pauses longer, in proportion.
_MAX_SLOWDOWN = 12.0  # But at most this many times, so that it can still win its share back.
# Page's test for a drift.
_DRIFT_RATIO = 1.5  # The long memories are allowed this multiple of the loss of the short ones.
_DRIFT_NATS = 100.0  # A drift is found once they have lost this much more.
_RECOVERY = 4096  # Labels after a drift in which no forest is lazy, and no other drift is looked for.

ENSEMBLE: Fields = [("excess_loss", "f8"), ("excess_since", "i8"), ("drifted_at", "i8")]


@step
def _is_recovering(state: Record, ensemble: Record) -> bool:
    return ensemble.drifted_at > 0 and state.n_rows - ensemble.drifted_at < _RECOVERY


@step
def _loss(margin: float, positive: bool) -> float:
    return math.log1p(math.exp(-margin if positive else margin))


@step
def watch_for_drift(state: Record, ensemble: Record, margins: Margins, positive: bool, weight: float) -> None:
    """Compare the two forests that remember with the network and the forest that forgets."""
    cautious = state.shares[FIRST_FOREST + CAUTIOUS]
    bold = state.shares[FIRST_FOREST + BOLD]
    long = (cautious * margins.cautious + bold * margins.bold) / (cautious + bold)
    short = (margins.network + margins.forgetful) / 2
    allowed = _DRIFT_RATIO * _loss(short, positive)
    ensemble.excess_loss += weight * (_loss(long, positive) - allowed)
    if not ensemble.excess_loss > 0 or _is_recovering(state, ensemble):
        ensemble.excess_loss = 0.0
        ensemble.excess_since = state.n_rows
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
    chosen = -1
    most = 1.0
    least_effort = 1.0 if _is_recovering(state, ensemble) else 1 / _MAX_SLOWDOWN
    for forest in range(FORESTS):
        effort = min(max(state.shares[FIRST_FOREST + forest] / _FULL_EFFORT, least_effort), 1.0)
        waited = state.n_rows - ensemble.fitted_at[forest]
        overdue = waited * effort / (_PAUSES[forest] * root) * (1 + ensemble.extra_refits)
        if overdue >= most:
            chosen = forest
            most = overdue
    return chosen
