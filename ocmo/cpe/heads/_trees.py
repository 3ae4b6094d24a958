"""`Boosted` with ensemble for each class. They share the network, the blend, the columns and the buffer."""

from __future__ import annotations

from typing import Any

import numpy as np

from ocmo._kernels import Record, step
from ocmo.base.links import logit, sigmoid
from ocmo.cpe import _experts as experts
from ocmo.cpe.boosted import _blend as blend
from ocmo.cpe.boosted import _layout as layout
from ocmo.cpe.boosted._columns import keep_row, read_row
from ocmo.cpe.heads import _linear as linear
from ocmo.cpe.heads import _network as network
from ocmo.cpe.heads.kernels import HeadKernels

# A forest counts a class's errors as if it had had about this many events. Otherwise its penalty would keep
# it from ever splitting off a class with a handful.
_AS_IF_EVENTS = (600.0, 60.0, 0.0)
# Up to this many classes are refitted this much more often than two would be. More share that effort.
_FEW, _REFIT_RATE, _LEAST_REFIT_RATE = 12, 7.0, 0.25


@step
def _set_effort(state: Record, ensemble: Record, positive: float) -> None:
    ensemble.positives += positive
    for forest in range(layout.FORESTS):
        ensemble.emphasis[forest] = _AS_IF_EVENTS[forest] / (ensemble.positives + 3)
    ensemble.extra_refits = max(_REFIT_RATE * min(_FEW / state.n_heads, 1.0), _LEAST_REFIT_RATE) - 1


@step
def _advance(
    state: Record, table: Any, features: Any, values: np.ndarray, parts: Any, memos: Any, weight: float
) -> None:
    heads, ensembles = parts[0], parts[3]
    slots, n_shared, row = read_row(state, table, (features, parts[4]), values)
    weight = experts.count_event(state, weight) if weight > 0 else 0.0
    network.advance(state, table, slots[:n_shared], values, parts, memos, weight)
    is_late, total = weight > 0 and len(memos) == len(heads), 0.0
    for number in range(min(len(heads), len(ensembles))):
        head, ensemble = heads[number], ensembles[number]
        margins = (
            blend.remembered(memos[number]) if is_late else blend.margins_of(ensemble, row, logit(head.score))
        )
        head.score = sigmoid(blend.blended(state, margins))
        total += head.score
        blend.remember(head, margins)
        if weight == 0 and number < len(memos):
            blend.remember(memos[number], margins)
    for head in heads[: len(heads) * state.exclusive]:
        head.score /= total
    if weight > 0:  # Only now, since a label moves the blend that all heads share.
        for number in range(min(len(heads), len(ensembles))):
            head, margins = heads[number], blend.remembered(heads[number])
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
    state=(
        [*network.STATE, *layout.STATE, *blend.STATE],
        [*network.SCRATCH, *layout.BULK, *layout.WORKSPACE],
    ),
    head=(network.HEAD, [*network.WORKSPACE, *blend.SERVED]),
    extra=([*blend.ENSEMBLE, ("positives", "f8")], [*layout.ENSEMBLE_BULK, *layout.ENSEMBLE_SETTINGS]),
    memo=[*linear.MEMO, *blend.SERVED],
    scratch=2 * layout.COLUMNS,
)
