"""One thread at a time may use a model. More may get wrong figures or an exception, but never a crash."""

import gc
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy import sparse

import ocmo
from ocmo import cpe, metrics, thresholds
from tests.catalogue import dice
from tests.helpers import calibrated_scores, linear_rows, state_of
from tests.persist.test_damaged_state import with_bounds_checks

# What numba says of a kernel's own access. numpy's message names the index.
OUT_OF_BOUNDS = "index is out of bounds"


def hammer(*jobs, rounds):
    """Run each job that many times in a thread of its own. None may leave its memory."""

    def repeat(job):
        for turn in range(rounds):
            try:
                job(turn)
            except Exception as error:
                if str(error) == OUT_OF_BOUNDS:
                    raise

    for job in jobs:
        job(0)  # Alone, each job must work.
    sys.setswitchinterval(1e-5)
    with ThreadPoolExecutor(len(jobs)) as pool:
        list(pool.map(repeat, jobs))


def hammer_a_rule():
    # Rising scores each need a new bin, so the sketch is often full.
    scores, y = np.arange(5000.0), calibrated_scores(5000)[1]
    rule, objectives = (
        thresholds.Adaptive(),
        ["f1", "recall@precision=0.3", metrics.Custom(dice), "alert_rate=0.1"],
    )
    for objective in objectives:
        thresholds.Adaptive(objective).update(0.5, True)
        thresholds.Adaptive(objective).decide_update_many(scores, y)
    custom = thresholds.Adaptive(objectives[2]).__getstate__()

    def arrays(turn):
        rule.decide_update_many(scores + 5000 * turn, y)

    def events(turn):
        for score in range(200):
            rule.update(-score - 200.0 * turn, score % 5 == 0)

    def meddle(turn):
        rule.mutate({"metric": objectives[turn % len(objectives)]})
        rule.curve()
        if turn % 7 == 0:
            rule.__setstate__(custom)
            gc.collect(1)

    hammer(arrays, arrays, events, meddle, rounds=60)
    hammer(arrays, arrays, arrays, rounds=60)
    return "survived"


def hammer_learners():
    X, y = linear_rows(500, width=30)
    X = sparse.csr_array(X)

    def hammer_one(learner):
        model = ocmo.ThresholdClassifier(learner)

        def widening_arrays(turn):
            shifted = X.data, X.indices + 40 * turn, X.indptr
            model.predict_learn_many(sparse.csr_array(shifted, shape=(500, 40 * turn + 30)), y)

        def new_names(turn):
            for k in range(30):
                x = {f"word{turn}.{k}": 1.0, "kind": f"{turn}.{k}", 10 * turn + k: 2.0}
                model.predict_one(x)
                model.learn_one(x, k % 3 == 0)

        def meddle(turn):
            model.score_many(X)
            if turn % 10 == 0:
                learner.restore_state(learner.export_state())  # As a rollback does.

        hammer(widening_arrays, widening_arrays, new_names, new_names, meddle, rounds=60)

    for learner in cpe.Logistic(), cpe.Logistic(hash_bits=6), cpe.Network(), cpe.Pegasos():
        hammer_one(learner)
    return "survived"


@pytest.mark.slow
def test_threads_that_share_a_rule_cannot_crash():
    assert with_bounds_checks(__name__, hammer_a_rule) == "survived"


@pytest.mark.slow
def test_threads_that_share_a_growing_model_cannot_crash():
    assert with_bounds_checks(__name__, hammer_learners) == "survived"


def test_separate_models_learn_in_parallel_as_they_would_alone():
    def trained(seed):
        model = ocmo.ThresholdClassifier()
        return model.predict_learn_many(*linear_rows(20_000, seed)).tolist(), state_of(model)

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(trained, range(8))) == list(map(trained, range(8)))
