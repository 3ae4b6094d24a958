"""The young trees' calls from Python. Each is compiled when it is first asked for."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ocmo._kernels import Record, event_kernel, step
from ocmo.cpe.boosted._growing import Caution
from ocmo.cpe.boosted.young._binning import review_if_due
from ocmo.cpe.boosted.young._buffer import keep, slot_of
from ocmo.cpe.boosted.young._fitting import refit
from ocmo.cpe.boosted.young._judging import find_log_likelihoods
from ocmo.cpe.boosted.young._layout import STATE
from ocmo.cpe.boosted.young._rows import fill_row, margin_of
from ocmo.cpe.boosted.young._silence import set_maturities

_REVIEWS = 4  # Of columns, in one call, which bounds the time that it takes.
# Each member's log odds as served, and whether both had learned anything.
_Margins = tuple[float, float, bool]


def _score(states: np.ndarray, numbers: np.ndarray, figures: np.ndarray, row: np.ndarray) -> float:
    fill_row(states[0], numbers, figures, row)
    return margin_of(states[0], row)


@step
def _keep_served(state: Record, row: np.ndarray, served: _Margins, event: int, since: float) -> int:
    slot = keep(state, row, event, since)
    horizon, young, is_judged = served
    state.served_horizon[slot] = horizon
    state.served_young[slot] = young
    state.is_judged[slot] = is_judged
    return slot


def _await_report(states: np.ndarray, row: np.ndarray, served: _Margins, since: float, weight: float) -> None:
    state = states[0]
    slot = _keep_served(state, row, served, state.n_events, since)
    state.sample_weights[slot] = weight
    state.n_events += 1


def _hear_report(
    states: np.ndarray, row: np.ndarray, served: _Margins, event: int, since: float, weight: float
) -> None:
    """A weight of 0 takes the report back. A row that was thinned out comes back for its report."""
    state = states[0]
    slot = slot_of(state, event)
    if slot < 0 and weight > 0 and event >= state.first_event:
        slot = _keep_served(state, row, served, event, since)
    if slot >= 0 and event >= state.first_event:  # Making room for it may have given its time up.
        state.report_weights[slot] = weight


def _follow(
    states: np.ndarray,
    curve: tuple[float, np.ndarray, np.ndarray],
    n_refits: int,
    caution: tuple[float, float],
    is_judged: bool,
) -> None:
    """Review some bins and refit so many trees."""
    state = states[0]
    now, ages, shares = curve
    set_maturities(state, now, ages, shares)
    for _ in range(_REVIEWS):
        review_if_due(state)
    for _ in range(n_refits):
        refit(state, Caution(*caution))
    if is_judged:
        find_log_likelihoods(state)


class Kernels(NamedTuple):
    score: Callable[..., float]
    await_report: Callable[..., None]
    hear_report: Callable[..., None]
    follow: Callable[..., None]


@functools.cache
def kernels() -> Kernels:
    singles = np.dtype("f4")
    doubles = np.dtype("f8")
    margins = float, float, bool
    return Kernels(
        event_kernel(_score, STATE, doubles, singles, singles),
        event_kernel(_await_report, STATE, singles, margins, float, float),
        event_kernel(_hear_report, STATE, singles, margins, int, float, float),
        event_kernel(_follow, STATE, (float, doubles, doubles), int, (float, float), bool),
    )
