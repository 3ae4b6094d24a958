"""The network and the forests, mixed in log odds by how well each mix would have served."""

from __future__ import annotations

import itertools
from typing import Any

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
from ocmo.cpe.boosted._layout import DEPTHS, FORESTS
from ocmo.cpe.boosted._refitting import refit
from ocmo.cpe.boosted._trees import margin_of_row
from ocmo.cpe.links import quick_exp

# The mixes in quarters, less three that are mostly the forest that forgets, so that they fill the lanes.
_QUARTERS = [mix for mix in itertools.product(range(5), repeat=4) if sum(mix) == 4 and mix[3] != 3]
MIXES = np.array(_QUARTERS) / 4
_NETWORK, _CAUTIOUS, _BOLD, _FORGETFUL = (tuple(shares.tolist()) for shares in MIXES.T)
# Until the labels say otherwise the network leads, since it needs the fewest.
_PRIOR = tuple((np.exp(3 * MIXES[:, 0]) / np.exp(3 * MIXES[:, 0]).sum()).tolist())
_EVIDENCE, _SHARE = 0.07, 1e-5  # The power of a label's likelihood, and the trust that is shared out.
MAX_MARGIN, _MAX_WEIGHT = 20.0, 20.0

SERVED: Fields = [("served_margins", "f4", (1 + FORESTS,))]
MEMO: Fields = [*experts.MEMO, *SERVED]
STATE: Fields = [
    *((name, "f8", (len(MIXES),)) for name in ("mix_trust", "steady_mix_trust")),
    ("shares", "f8", (1 + FORESTS,)),
]
ENSEMBLE: Fields = [*schedule.ENSEMBLE, *layout.ENSEMBLE]
Margins = tuple[float, float, float, float]


@step
def _mixes(margins: Margins) -> Lanes:
    mixed = lanes.constant(_NETWORK) * margins[0] + lanes.constant(_CAUTIOUS) * margins[1]
    return mixed + lanes.constant(_BOLD) * margins[2] + lanes.constant(_FORGETFUL) * margins[3]


@step
def _rounded(margin: float) -> float:
    """As a memo keeps it."""
    return float64(np.float32(min(max(margin, -MAX_MARGIN), MAX_MARGIN)))


@step
def margins_of(ensemble: Record, row: np.ndarray, own: float) -> Margins:
    """A forest with no tree yet repeats the network."""
    a = margin_of_row(ensemble, 0, DEPTHS[0], row) if ensemble.fits[0] > 0 else own
    b = margin_of_row(ensemble, 1, DEPTHS[1], row) if ensemble.fits[1] > 0 else own
    c = margin_of_row(ensemble, 2, DEPTHS[2], row) if ensemble.fits[2] > 0 else own
    return _rounded(own), _rounded(a), _rounded(b), _rounded(c)


@step
def blended(state: Record, margins: Margins) -> float:
    shares = state.shares
    return shares[0] * margins[0] + shares[1] * margins[1] + shares[2] * margins[2] + shares[3] * margins[3]


@step
def remember(memo: Record, margins: Margins) -> None:
    for member in range(1 + FORESTS):
        memo.served_margins[member] = margins[member]


@step
def remembered(memo: Record) -> Margins:
    served = memo.served_margins
    return _rounded(served[0]), _rounded(served[1]), _rounded(served[2]), _rounded(served[3])


@step
def _trusted(field: np.ndarray, likelihoods: Lanes, share: float) -> Lanes:
    trust = (lanes.load(field) + lanes.constant(_PRIOR) * share) * likelihoods
    trust = trust * (1 / lanes.total(trust))
    lanes.store(field, trust)
    return trust


@step
def judge(state: Record, margins: Margins, positive: bool, weight: float) -> Lanes:
    """Move trust to the mixes that predicted the label. Returns the evidence for each."""
    losses = lanes.log(lanes.single(1.0 + quick_exp(_mixes(margins) * (-1.0 if positive else 1.0))))
    likelihoods = quick_exp(lanes.double(losses) * -(_EVIDENCE * min(weight, _MAX_WEIGHT)))
    trust = _trusted(state.mix_trust, likelihoods, _SHARE)
    shares = state.shares
    shares[0], shares[1] = (
        lanes.total(trust * lanes.constant(_NETWORK)),
        lanes.total(trust * lanes.constant(_CAUTIOUS)),
    )
    shares[2], shares[3] = (
        lanes.total(trust * lanes.constant(_BOLD)),
        lanes.total(trust * lanes.constant(_FORGETFUL)),
    )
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
def score(state: Record, table: np.ndarray, given: Any, values: np.ndarray) -> float:
    slots, n_shared, row = read_row(state, table, given, values)
    margins = margins_of(state, row, network.margin(state, table, slots[:n_shared], values))
    remember(state, margins)
    return sigmoid(blended(state, margins))


@step
def learn(
    state: Record, table: np.ndarray, given: Any, values: np.ndarray, positive: bool, weight: float
) -> float:
    slots, n_shared, row = read_row(state, table, given, values)
    weight = experts.count_event(state, weight)
    own, steady = network.teach(state, table, slots[:n_shared], values, positive, weight)
    margins = remembered(state) if state.has_memo else margins_of(state, row, own)
    probability = sigmoid(blended(state, margins))
    likelihoods = judge(state, margins, positive, weight)
    long_run = _trusted(state.steady_mix_trust, likelihoods, _SHARE / state.events**2)
    calm = lanes.total(long_run * _mixes((_rounded(steady), margins[1], margins[2], margins[3])))
    experts.count_steady(state, calm, positive, weight)
    take_label(state, state, margins, positive, weight)
    keep_row(state, (state,), table, given[0], slots, values, row)
    refit_if_due(state, state)
    return probability
