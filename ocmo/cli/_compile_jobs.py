"""Calls that between them load every kernel of the package."""

from __future__ import annotations

import io
from typing import Any

import numpy as np

import ocmo
from ocmo import baselines, batch, cpe, thresholds
from ocmo._kernels.ahead import Job

_SCORES = np.array([0.1, 0.2, 0.6, 0.9])
_LABELS = np.array([False, True, False, True])
_CSV_ROWS = 2**17  # A short file is read without a kernel.
_EVENTS_TO_OWN_A_COLUMN = 100


def every_job() -> list[Job]:
    """The longest come first, so that the cores finish together.

    A model's kernels share most of their steps, which a process compiles only once. So they are one job.
    """
    return [
        *(part.warm_up for part in [*_models(), *_rules()]),
        _search_thresholds,
        _fit_svmperf,
        _read_files,
        _forget_with_trees,
        _predict_probabilities,
    ]


def _models() -> list[Any]:
    models = []
    for learner in cpe.Boosted, cpe.Network, cpe.Logistic, cpe.Pegasos, cpe.AveragedSGD:
        models += [learner(), ocmo.MultiClassClassifier(learner())]
    wrappers = [cpe.Calibrated(cpe.Logistic()), cpe.WithHistory(cpe.Logistic())]
    rivals = [baselines.OMCSL(), baselines.SPADE(), baselines.STAMP()]
    return [*models, *wrappers, *rivals]


def _rules() -> list[Any]:
    return [
        thresholds.Adaptive(),
        thresholds.Adaptive("recall@precision=0.9"),
        thresholds.Priced("cost@fp=1,fn=amount"),
        thresholds.Budgeted("alerts=10/1d"),
        thresholds.Bands("f2", "recall@precision=0.9"),
        thresholds.Segmented("country"),
        thresholds.OCMO(),
        thresholds.FOFO(),
        thresholds.OFO(),
        thresholds.OMMA(),
        thresholds.Fixed(),
    ]


def _search_thresholds() -> None:
    for scores in _SCORES, _SCORES.astype(np.float32):
        batch.best_threshold(scores, _LABELS, "f1", method="exact")
        batch.best_threshold(scores, _LABELS, "f1", method="ngd")


def _fit_svmperf() -> None:
    baselines.SVMPerf().fit(_SCORES[:, None], _LABELS)


def _read_files() -> None:
    list(ocmo.io.read_batches(io.BytesIO(b"1 1:0.5\n-1 2:0.5\n"), format="libsvm"))
    list(ocmo.io.read_batches(io.BytesIO(b"x,y\n" + b"2,0\n3,1\n" * _CSV_ROWS), "y", format="csv"))


def _forget_with_trees() -> None:
    for model in ocmo.ThresholdClassifier(cpe.Boosted()), ocmo.MultiClassClassifier(cpe.Boosted()):
        for number in range(_EVENTS_TO_OWN_A_COLUMN):
            model.learn_one({"shop": "ab"[number % 2]}, number % 2)
        model.forget("shop", "a")


def _predict_probabilities() -> None:
    ocmo.ThresholdClassifier().predict_proba_many(_SCORES[:, None])
