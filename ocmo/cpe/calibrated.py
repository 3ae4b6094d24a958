from __future__ import annotations

import contextlib
import dataclasses
import functools
import math
from collections.abc import Collection, Hashable, Iterator, Mapping
from typing import Any

import numpy as np
from river import base

from ocmo._kernels import Record, event_kernel, kernel, read_only, step
from ocmo._kernels.records import export_fields, record_type, restore_fields
from ocmo.base.labels import Labels
from ocmo.base.links import logit
from ocmo.base.rows.batches import Batch
from ocmo.base.served import Replay
from ocmo.common.checks import Setting
from ocmo.cpe._learner import Learner
from ocmo.cpe.foreign import MODEL, as_scorer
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
        state.unbounded, state.platt_slope, state.platt_offset = 1, 0.0, 0.0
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
def _calibrate_many(states: Any, raw: Any, positives: Any, weights: Any, steps: Any, scores: Any) -> None:
    for action in steps:
        row = max(action, ~action)
        if row < min(len(raw), len(positives), len(weights), len(scores)):
            score = _advance(states[0], raw[row], positives[row], weights[row] * (action < 0))
            if action >= 0:
                scores[row] = score


class Calibrated(Learner):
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

    transient = ("_inner", "_states")
    bounded = True
    model = Setting(MODEL, mutable=False)

    def __init__(self, model: base.Estimator, *, pos_label: Any = None) -> None:
        self.model = model
        super().__init__(getattr(model, "pos_label", None) if pos_label is None else pos_label)
        self._inner = as_scorer(model)
        self._states = np.zeros(1, _STATE)
        self._states["unbounded"] = not isinstance(model, base.Classifier)

    @property
    def vectorised(self) -> bool:  # type: ignore[override]
        return self._inner.vectorised

    @property
    def reads_times(self) -> bool:  # type: ignore[override]
        return self._inner.reads_times

    def expect(self, labels: Labels, categories: Collection[Hashable] | None) -> None:
        self._inner.expect(labels, categories)

    def unknown_share(self, x: Any) -> float | None:
        return self._inner.unknown_share(x)

    def score_one(self, x: dict[Any, Any], **kwargs: Any) -> float:
        return _one()(self._states, self._inner.checked_score(x, kwargs), False, 0.0)

    def serve(self, x: Any, at: float | None, kwargs: Mapping[str, Any]) -> tuple[float, Any]:
        raw, memo = self._inner.serve(x, at, kwargs)
        return _one()(self._states, raw, False, 0.0), [raw, memo]

    def _teach(self, x: Any, positive: bool, w: float, memo: Any, kwargs: Mapping[str, Any]) -> float:
        raw, inner_memo = memo if type(memo) is list else (self._inner.checked_score(x, kwargs), None)
        self._inner.teach(x, positive, w, inner_memo, kwargs)
        return _one()(self._states, raw, positive, w)

    teach = _teach

    def score_rows(self, batch: Batch) -> np.ndarray:
        return self._calibrated(self._inner.score_rows(batch), batch)

    def serve_rows(self, batch: Batch, times: np.ndarray | None) -> np.ndarray:
        return self._calibrated(self._inner.serve_rows(batch, times), batch)

    def _calibrated(self, raw: np.ndarray, batch: Batch) -> np.ndarray:
        replay = Replay.unlabelled(batch)
        self._calibrate(raw, replay)
        return replay.scores

    def replay(self, replay: Replay) -> None:
        if not self.vectorised:
            return super().replay(replay)
        raw = replay.memo(f"raw score {id(self)}", np.float64)
        inner = dataclasses.replace(replay, scores=raw)
        self._inner.replay(inner)
        self._calibrate(inner.scores, replay)

    def _calibrate(self, raw: np.ndarray, replay: Replay) -> None:
        rows = np.arange(len(raw))
        steps = np.column_stack([rows, ~rows]).ravel() if replay.steps is None else replay.steps
        events = map(read_only, (raw, replay.positives, replay.weights))
        _calibrate_many(self._states, *events, steps, replay.scores)

    @contextlib.contextmanager
    def undone_on_error(self) -> Iterator[None]:
        with self._inner.undone_on_error(), super().undone_on_error():
            yield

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
