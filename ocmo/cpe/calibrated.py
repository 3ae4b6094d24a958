from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from river import base

from ocmo._kernels import Record, event_kernel, kernel, read_only, step
from ocmo._kernels.records import export_fields, record_type, restore_fields
from ocmo.base import Scorer, ScorerWrapper
from ocmo.base.links import logit
from ocmo.base.served import Replay
from ocmo.base.steps import SERVE, TEACH_MODEL, Steps
from ocmo.cpe._learner import Learner
from ocmo.cpe.links import PLATT, platt_learn, platt_score

_STATE = record_type(PLATT, [("unbounded", "i8"), ("count", "f8"), ("mean", "f8"), ("variance", "f8")])
_MAX_SCORE = 1e150


@step
def _advance(state: Record, score: float, positive: bool, weight: float) -> float:
    """The calibrated probability of a score, which is then learned if its weight is above 0."""
    is_probability = 0 <= score <= 1 and not state.unbounded
    deviation = min(max(score, -_MAX_SCORE), _MAX_SCORE) - state.mean
    if is_probability:
        margin = logit(score)
    else:
        margin = math.asinh(deviation / math.sqrt(state.variance)) if state.variance > 0 else 0.0
    probability = platt_score(state, margin)
    if weight <= 0:
        return probability
    if not (is_probability or state.unbounded):  # What was learned on logits no longer applies.
        state.unbounded = 1
        state.platt_slope = 0.0
        state.platt_offset = 0.0
        for entry in range(3):
            state.platt_curvature[entry] = 0.0
    platt_learn(state, margin, positive, weight)
    state.count += 1
    state.mean += deviation / state.count
    state.variance += (deviation**2 * (1 - 1 / state.count) - state.variance) / state.count
    return probability


def _calibrate_one(states: np.ndarray, score: float, positive: bool, weight: float) -> float:
    return _advance(states[0], score, positive, weight)


@functools.cache
def _one() -> Any:
    return event_kernel(_calibrate_one, _STATE, float, bool, float)


@kernel
def _calibrate_many(states: Any, steps: Any, raw: Any, scores: Any) -> None:
    rows, actions, labels, weights = steps
    for position in range(min(len(rows), len(actions), len(labels), len(weights))):
        row = rows[position]
        if 0 <= row < min(len(raw), len(scores)):
            weight = weights[position] if actions[position] & TEACH_MODEL else 0.0
            score = _advance(states[0], raw[row], labels[position], weight)
            if actions[position] & SERVE:
                scores[row] = score


class Calibrated(ScorerWrapper, Learner):
    """Turns any model's scores into calibrated probabilities, by online Platt scaling [^1].

    It fits `sigmoid(a * logit(score) + b)` by online Newton steps, from the identity. For an anomaly
    detector, or once a score falls outside [0, 1], the logit gives way to the score's distance from
    its running mean. Steps shrink like `1 / t`, so it follows late drift slowly.

    Parameters
    ----------
    model
        A river classifier, pipeline or anomaly detector. It is trained along the way.
    pos_label
        The positive label. False/True, 0/1, -1/+1 and no/yes need none.

    Examples
    --------
    >>> from river import datasets, evaluate, metrics, naive_bayes
    >>> from ocmo import cpe
    >>> for model in naive_bayes.GaussianNB(), cpe.Calibrated(naive_bayes.GaussianNB()):
    ...     loss = evaluate.progressive_val_score(datasets.Phishing(), model, metrics.LogLoss())
    ...     print(round(loss.get(), 1))
    0.6
    0.3

    References
    ----------
    [^1]: Gupta and Ramdas, ICML 2023. Online Platt scaling with calibeating.
    """

    transient = ("_states",)
    bounded = True
    learns = True

    def __init__(self, model: base.Estimator, *, pos_label: Any = None) -> None:
        super().__init__(model, pos_label=pos_label)
        self._states = np.zeros(1, _STATE)
        self._states["unbounded"] = not isinstance(model, base.Classifier)

    def convert(self, scores: Any) -> Any:
        if not np.ndim(scores):
            return _one()(self._states, scores, False, 0.0)
        calibrated = np.zeros(len(scores))
        self._calibrate(Steps.of_each_row(SERVE, np.zeros(len(scores), bool), calibrated), scores, calibrated)
        return calibrated

    def _calibrate(self, steps: Steps, raw: np.ndarray, scores: np.ndarray) -> None:
        _calibrate_many(
            self._states, steps.for_kernel, read_only(np.ascontiguousarray(raw, np.float64)), scores
        )

    def serve(self, x: Any, at: float | None, kwargs: Mapping[str, Any]) -> tuple[float, Any]:
        raw, memo = self._inner.serve(x, at, kwargs)
        return self.convert(raw), [raw, memo]

    def _teach(self, x: Any, positive: bool, w: float, memo: Any, kwargs: Mapping[str, Any]) -> float:
        raw, inner_memo = memo if type(memo) is list else (self._inner.checked_score(x, kwargs), None)
        self._inner.teach(x, positive, w, inner_memo, kwargs)
        return _one()(self._states, raw, positive, w)

    teach = _teach

    def replay(self, replay: Replay) -> None:
        if self.vectorised:
            self._calibrate(replay.steps, self._replay_inner(replay), replay.scores)
        else:
            Scorer.replay(self, replay)

    def _inner_memo(self, memo: Any) -> Any:
        return memo[1] if type(memo) is list else None

    def warm_up(self, *, arrays: bool = True) -> None:
        super().warm_up(arrays=arrays)
        self.convert(0.5)
        self.convert(np.array([0.5]))  # Reasons need it too.

    def export_state(self) -> dict[str, Any]:
        return {**super().export_state(), **export_fields(self._states, _STATE.names or ())}

    def restore_state(self, learned: Mapping[str, Any]) -> None:
        super().restore_state(learned)
        restore_fields(self._states, _STATE.names or (), learned)

    def _more_tags(self) -> set[str]:
        return self.model._tags

    @classmethod
    def _unit_test_params(cls) -> Iterator[dict[str, Any]]:
        from river import naive_bayes

        yield {"model": naive_bayes.GaussianNB()}
