"""The network and the forests, mixed in log odds by how well each mix would have served."""

from __future__ import annotations

import itertools

import numpy as np

from ocmo._kernels import Record, lanes, step
from ocmo._kernels.intrinsics import float64
from ocmo._kernels.lanes import Lanes
from ocmo._kernels.records import Fields
from ocmo.base.links import sigmoid
from ocmo.cpe import _experts as experts
from ocmo.cpe import network
from ocmo.cpe.boosted import _layout as layout
from ocmo.cpe.boosted import _schedule as schedule
from ocmo.cpe.boosted._columns import keep_label, keep_row, read_row
from ocmo.cpe.boosted._layout import (
    BOLD,
    CAUTIOUS,
    DEPTHS,
    FIRST_FOREST,
    FORGETFUL,
    MEMBERS,
    NETWORK,
    Margins,
)
from ocmo.cpe.boosted._refitting import refit
from ocmo.cpe.boosted._trees import margin_of_row
from ocmo.cpe.links import quick_exp

_CAUTIOUS = FIRST_FOREST + CAUTIOUS
_BOLD = FIRST_FOREST + BOLD
_FORGETFUL = FIRST_FOREST + FORGETFUL

# The mixes in quarters, less three that are mostly the forest that forgets, so that they fill the lanes.
_QUARTERS = [
    mix for mix in itertools.product(range(5), repeat=MEMBERS) if sum(mix) == 4 and mix[_FORGETFUL] != 3
]
MIXES = np.array(_QUARTERS) / 4
_NETWORK_SHARES = tuple(MIXES[:, NETWORK].tolist())
_CAUTIOUS_SHARES = tuple(MIXES[:, _CAUTIOUS].tolist())
_BOLD_SHARES = tuple(MIXES[:, _BOLD].tolist())
_FORGETFUL_SHARES = tuple(MIXES[:, _FORGETFUL].tolist())

# In log trust. Until the labels say otherwise the network leads, since it needs the fewest.
_HEAD_START = 3
_PRIOR_ODDS = np.exp(_HEAD_START * MIXES[:, NETWORK])
_PRIOR = tuple((_PRIOR_ODDS / _PRIOR_ODDS.sum()).tolist())
_EVIDENCE = 0.07  # The power of a label's likelihood. Far below 1, so that the blend moves slowly.
_SHARE = 1e-5  # The trust that is shared out at each label, so that no mix is written off.
MAX_MARGIN = 20.0  # In log odds. Bounds what one member can add.
_MAX_WEIGHT = 20.0  # Relative to the mean weight. Bounds what one label can move.

SERVED: Fields = [("served_margins", "f4", (MEMBERS,))]
MEMO: Fields = [*experts.MEMO, *SERVED]
STATE: Fields = [
    *((name, "f8", (len(MIXES),)) for name in ("mix_trust", "steady_mix_trust")),
    ("shares", "f8", (MEMBERS,)),
]
ENSEMBLE: Fields = [*schedule.ENSEMBLE, *layout.ENSEMBLE]


@step
def _mixes(margins: Margins) -> Lanes:
    return (
        lanes.constant(_NETWORK_SHARES) * margins.network
        + lanes.constant(_CAUTIOUS_SHARES) * margins.cautious
        + lanes.constant(_BOLD_SHARES) * margins.bold
        + lanes.constant(_FORGETFUL_SHARES) * margins.forgetful
    )


@step
def _rounded(margin: float) -> float:
    """As a memo keeps it."""
    return float64(np.float32(min(max(margin, -MAX_MARGIN), MAX_MARGIN)))


@step
def _forest_margin(ensemble: Record, forest: int, row: np.ndarray, own: float) -> float:
    """A forest with no tree yet repeats the network."""
    if ensemble.fits[forest] > 0:
        return _rounded(margin_of_row(ensemble, forest, DEPTHS[forest], row))
    return _rounded(own)


@step
def margins_of(ensemble: Record, row: np.ndarray, own: float) -> Margins:
    """`own` is the network's margin."""
    return Margins(
        _rounded(own),
        _forest_margin(ensemble, CAUTIOUS, row, own),
        _forest_margin(ensemble, BOLD, row, own),
        _forest_margin(ensemble, FORGETFUL, row, own),
    )


@step
def blended(state: Record, margins: Margins) -> float:
    return (
        state.shares[NETWORK] * margins.network
        + state.shares[_CAUTIOUS] * margins.cautious
        + state.shares[_BOLD] * margins.bold
        + state.shares[_FORGETFUL] * margins.forgetful
    )


@step
def remember(memo: Record, margins: Margins) -> None:
    for member in range(MEMBERS):
        memo.served_margins[member] = margins[member]


@step
def remembered(memo: Record) -> Margins:
    served = memo.served_margins
    return Margins(
        _rounded(served[NETWORK]),
        _rounded(served[_CAUTIOUS]),
        _rounded(served[_BOLD]),
        _rounded(served[_FORGETFUL]),
    )


@step
def _move_trust(field: np.ndarray, likelihoods: Lanes, share: float) -> Lanes:
    trust = (lanes.load(field) + lanes.constant(_PRIOR) * share) * likelihoods
    trust = trust * (1 / lanes.total(trust))
    lanes.store(field, trust)
    return trust


@step
def judge(state: Record, margins: Margins, positive: bool, weight: float) -> Lanes:
    """Move trust to the mixes that predicted the label. Returns the evidence for each."""
    odds_against = quick_exp(_mixes(margins) * (-1.0 if positive else 1.0))
    losses = lanes.log(lanes.single(1.0 + odds_against))
    likelihoods = quick_exp(lanes.double(losses) * -(_EVIDENCE * min(weight, _MAX_WEIGHT)))
    trust = _move_trust(state.mix_trust, likelihoods, _SHARE)
    state.shares[NETWORK] = lanes.total(trust * lanes.constant(_NETWORK_SHARES))
    state.shares[_CAUTIOUS] = lanes.total(trust * lanes.constant(_CAUTIOUS_SHARES))
    state.shares[_BOLD] = lanes.total(trust * lanes.constant(_BOLD_SHARES))
    state.shares[_FORGETFUL] = lanes.total(trust * lanes.constant(_FORGETFUL_SHARES))
    return likelihoods


@step
def take_label(state: Record, ensemble: Record, margins: Margins, positive: bool, weight: float) -> None:
    schedule.watch_for_drift(state, ensemble, margins, positive, min(weight, _MAX_WEIGHT))
    keep_label(state, ensemble, weight if positive else -weight)


@step
def refit_if_due(state: Record, ensemble: Record) -> None:
    forest = schedule.most_overdue(state, ensemble)
    if forest >= 0:
        refit(state, ensemble, forest)


@step
def score(
    state: Record, table: np.ndarray, given: tuple[np.ndarray, np.ndarray], values: np.ndarray
) -> float:
    slots, n_shared, row = read_row(state, table, given, values)
    margins = margins_of(state, row, network.margin(state, table, slots[:n_shared], values))
    remember(state, margins)
    return sigmoid(blended(state, margins))


@step
def learn(
    state: Record,
    table: np.ndarray,
    given: tuple[np.ndarray, np.ndarray],
    values: np.ndarray,
    positive: bool,
    weight: float,
) -> float:
    slots, n_shared, row = read_row(state, table, given, values)
    weight = experts.count_event(state, weight)
    own, steady = network.teach(state, table, slots[:n_shared], values, positive, weight)
    margins = remembered(state) if state.has_memo else margins_of(state, row, own)
    probability = sigmoid(blended(state, margins))
    likelihoods = judge(state, margins, positive, weight)
    long_run = _move_trust(state.steady_mix_trust, likelihoods, _SHARE / state.events**2)
    steady_margins = Margins(_rounded(steady), margins.cautious, margins.bold, margins.forgetful)
    experts.count_steady(state, lanes.total(long_run * _mixes(steady_margins)), positive, weight)
    take_label(state, state, margins, positive, weight)
    features, _ = given
    keep_row(state, (state,), table, features, slots, values, row)
    refit_if_due(state, state)
    return probability
