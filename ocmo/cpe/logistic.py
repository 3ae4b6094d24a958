from __future__ import annotations

from collections.abc import Hashable
from typing import Any

import numpy as np

from ocmo._kernels import Record, step
from ocmo._kernels.access import Slots, entry_at, is_spare, row_length, slot_at
from ocmo.base.links import sigmoid
from ocmo.cpe import _experts as experts
from ocmo.cpe._scaling import centres_and_units, observe, standardised
from ocmo.cpe._tuning import SelfTuning
from ocmo.cpe.kernels import LearnerKernels


@step
def _score(state: Record, table: np.ndarray, slots: Slots, values: np.ndarray) -> float:
    latest, averaged, _ = experts.margins(state, table, slots, values)
    experts.remember(state, latest, averaged)
    return sigmoid(experts.mixed(state, latest, averaged))


@step
def _learn(
    state: Record, table: np.ndarray, slots: Slots, values: np.ndarray, positive: bool, weight: float
) -> float:
    latest, averaged, squared_norm = experts.margins(state, table, slots, values)
    probability = sigmoid(experts.mixed(state, latest, averaged))
    weight = experts.count_event(state, weight)
    experts.count_steady(state, experts.steady_margin(state, averaged), positive, weight)
    errors = experts.judge(state, latest, averaged, positive, weight)
    rates = experts.feature_rates(squared_norm)
    for k in range(row_length(table, slots, values)):
        slot = slot_at(table, slots, k)
        value = entry_at(values, k)
        row = table[slot]
        if not is_spare(table, slot) and observe(row, value, state.events):
            experts.teach_feature(row, standardised(row, value), errors, rates)
    experts.teach_intercepts(state, errors)
    return probability


class Logistic(SelfTuning):
    """Logistic regression that tunes itself: no learning rate, no scaler, sparse or dense.

    Features are standardised as they arrive. Eight AdaGrad [^1] learners, from cautious to quick, and
    the running average of each, are mixed by how well they have predicted the stream [^2]. It keeps
    128 bytes a feature.

    Parameters
    ----------
    hash_bits
        Hash features into `2 ** hash_bits` slots, so that memory is bounded.
    pos_label
        The positive label. False/True, 0/1, -1/+1 and no/yes need none.

    Examples
    --------
    >>> from river import datasets, evaluate, metrics
    >>> from ocmo import cpe
    >>> model = cpe.Logistic()
    >>> evaluate.progressive_val_score(datasets.Phishing(), model, metrics.Accuracy())
    Accuracy: 8...%
    >>> round(model.weights["https"])
    -3

    References
    ----------
    [^1]: Duchi, Hazan and Singer, 2011. Adaptive subgradient methods for online learning and
        stochastic optimization.
    [^2]: Herbster and Warmuth, 1998. Tracking the best expert.
    """

    _kernels = LearnerKernels(
        "logistic",
        _score,
        _learn,
        row=experts.ROW,
        learned=experts.STATE + experts.STEADY,
        settings=[],
        memo=experts.MEMO,
    )

    def __init__(self, *, hash_bits: int | None = None, pos_label: Any = None) -> None:
        super().__init__(hash_bits, pos_label)

    @property
    def weights(self) -> dict[Hashable, float]:
        """The change in log odds per raw unit of each feature, as a new dict.

        A category is named `(key, value)`. With `hash_bits`, names are lost and the keys are slots.
        """
        names, rows = self._table.by_name()
        _, units = centres_and_units(rows)
        return dict(zip(names, (experts.mixed_weights(self._states[0], rows) / units).tolist(), strict=True))

    @property
    def intercept(self) -> float:
        """The log odds when every feature is zero."""
        state = self._states[0]
        _, _, rows = self._table.learned()
        centres, units = centres_and_units(rows)
        return experts.mixed_intercept(state) - float(experts.mixed_weights(state, rows) @ (centres / units))

    def strengths(self) -> dict[Hashable, float]:
        """The change in log odds per standardised unit of each feature."""
        names, rows = self._table.by_name()
        return dict(zip(names, experts.mixed_weights(self._states[0], rows).tolist(), strict=True))
