"""`Boosted` with trees for each class. They share the network, the blend, the columns and the buffer."""

from __future__ import annotations

import numpy as np

from ocmo._kernels import Record, lanes, step
from ocmo._kernels.records import Fields
from ocmo.base.links import logit, sigmoid
from ocmo.cpe import _experts as experts
from ocmo.cpe.boosted import _blend as blend
from ocmo.cpe.boosted import _layout as layout
from ocmo.cpe.boosted._columns import keep_row, read_row
from ocmo.cpe.heads import _linear as linear
from ocmo.cpe.heads import _network as network
from ocmo.cpe.heads import _steady as steady
from ocmo.cpe.heads.kernels import HeadKernels, Layout, Parts
from ocmo.cpe.links import quick_exp

# A forest counts a class's errors as if it had had about this many events. Otherwise its penalty would keep
# it from ever splitting off a class with a handful.
_AS_IF_EVENTS = (600.0, 60.0, 0.0)
_PRIOR_POSITIVES = 3  # Keeps that emphasis moderate before a class's first events.
_REFIT_RATE = 7.0  # How much more often a class is refitted than a model of two would be.
_FEW_CLASSES = 12  # More than this many share that effort.
_LEAST_REFIT_RATE = 0.25

# Each member's share of each mix.
_NETWORK_SHARES, _CAUTIOUS_SHARES, _BOLD_SHARES, _FORGETFUL_SHARES = map(tuple, blend.MIXES.T.tolist())
_EVIDENCE = 0.07  # The power of a label's likelihood in the long-run trust.
_MAX_WEIGHT = 20.0  # Relative to the mean.

STEADY_MIX: Fields = [("mix_losses", "f8", (len(blend.MIXES),))]


@step
def _set_effort(state: Record, ensemble: Record, positive: float) -> None:
    ensemble.positives += positive
    for forest in range(layout.FORESTS):
        ensemble.emphasis[forest] = _AS_IF_EVENTS[forest] / (ensemble.positives + _PRIOR_POSITIVES)
    ensemble.extra_refits = max(_REFIT_RATE * min(_FEW_CLASSES / state.n_heads, 1.0), _LEAST_REFIT_RATE) - 1


@step
def _blend(state: Record, parts: Parts, row: np.ndarray, memos: np.ndarray, weight: float) -> None:
    """From the network's `score` in each head to the blend's. Each head keeps its members' margins."""
    heads = parts.heads
    is_late = weight > 0 and len(memos) == len(heads)
    total = 0.0
    for number in range(min(len(heads), len(parts.extras))):
        head = heads[number]
        if is_late:
            margins = blend.remembered(memos[number])
        else:
            margins = blend.margins_of(parts.extras[number], row, logit(head.score))
        head.score = sigmoid(blend.blended(state, margins))
        total += head.score
        blend.remember(head, margins)
        if weight == 0 and number < len(memos):
            blend.remember(memos[number], margins)
    if state.exclusive:
        for head in heads:
            head.score /= total


@step
def _blend_steadily(state: Record, heads: np.ndarray, weight: float) -> None:
    """Find each head's `steady_score`, and then let its label move the long-run trust in the mixes."""
    steady.link(state, heads)
    trust = lanes.load(state.steady_mix_trust)
    losses = trust * 0.0
    for head in heads:
        _, cautious, bold, forgetful = blend.remembered(head)
        network_margin = min(max(logit(head.steady_score), -blend.MAX_MARGIN), blend.MAX_MARGIN)
        mixes = (
            lanes.constant(_NETWORK_SHARES) * network_margin
            + lanes.constant(_CAUTIOUS_SHARES) * cautious
            + lanes.constant(_BOLD_SHARES) * bold
            + lanes.constant(_FORGETFUL_SHARES) * forgetful
        )
        head.steady_score = sigmoid(lanes.total(trust * mixes))
        against = mixes * (-1.0 if head.positive > 0 else 1.0)
        losses += lanes.double(lanes.log(lanes.single(1.0 + quick_exp(against))))
    steady.normalise(state, heads)
    losses = losses * (_EVIDENCE * min(weight, _MAX_WEIGHT))
    steady.move_trust(state, state.steady_mix_trust, state.mix_losses, losses)


@step
def _advance(
    state: Record,
    table: np.ndarray,
    features: np.ndarray,
    values: np.ndarray,
    parts: Parts,
    memos: np.ndarray,
    weight: float,
) -> None:
    heads = parts.heads
    ensembles: Record = parts.extras
    slots, n_shared, row = read_row(state, table, (features, parts.integers), values)
    weight = experts.count_event(state, weight) if weight > 0 else 0.0
    network.advance(state, table, slots[:n_shared], values, parts, memos, weight)
    _blend(state, parts, row, memos, weight)
    if not weight > 0:
        return
    _blend_steadily(state, heads, weight)
    slot = steady.offer(state, heads, weight)
    if slot != steady.NOT_KEPT:
        steady.keep(heads, ensembles, slot)
    # Only now, since a label moves the blend that all heads share.
    for number in range(min(len(heads), len(ensembles))):
        head = heads[number]
        margins = blend.remembered(head)
        blend.judge(state, margins, head.positive > 0, weight)
        blend.take_label(state, ensembles[number], margins, head.positive > 0, weight)
        _set_effort(state, ensembles[number], head.positive)
    keep_row(state, ensembles, table, features, slots, values, row)
    for ensemble in ensembles:
        blend.refit_if_due(state, ensemble)


KERNELS = HeadKernels(
    "boosted",
    _advance,
    row=[*network.ROW, *layout.ROW],
    cell=linear.CELL,
    state=Layout(
        [*network.STATE, *layout.STATE, *blend.STATE, *STEADY_MIX],
        [*network.SCRATCH, *layout.BULK, *layout.WORKSPACE],
    ),
    head=Layout(network.HEAD, [*network.WORKSPACE, *blend.SERVED]),
    extra=Layout(
        [*blend.ENSEMBLE, ("positives", "f8"), *steady.EXTRA],
        [*layout.ENSEMBLE_BULK, *layout.ENSEMBLE_SETTINGS],
    ),
    memo=[*linear.MEMO, *blend.SERVED],
    scratch=2 * layout.COLUMNS,
)
