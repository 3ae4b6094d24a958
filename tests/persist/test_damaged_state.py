"""A saved state may hold any finite values. Its figures may be nonsense, but no kernel leaves its memory."""

from pathlib import Path

import numpy as np
import pytest
from scipy import sparse

from ocmo import baselines, thresholds
from ocmo._kernels import kernel, step
from ocmo.thresholds._sketch import CAPACITY
from tests.catalogue import LEARNERS, RULES
from tests.helpers import calibrated_scores, linear_rows, run_python

INTEGERS = [-(2**63), -CAPACITY, -1, 0, 1, 7, 8, CAPACITY - 1, CAPACITY, CAPACITY + 1, 2**31, 2**63 - 1]
FLOATS = [-1.7e308, -1e30, -1.0, -5e-324, 0.0, 5e-324, 1e-30, 0.5, 1.0, 300.0, 1e30, 1.7e308]
ROUNDS = 150


def with_bounds_checks(module, function):
    """Call a test module's function in a new process, where an access out of bounds raises IndexError."""
    program = f"from {module} import {function.__name__} as call; print(call())"
    return run_python(program, Path(__file__).parents[2], NUMBA_BOUNDSCHECK="1")


def damaged(value, rng, share):
    """`value` with about that share of its numbers and arrays replaced, in whole or in part."""
    if isinstance(value, dict):
        return {key: item if key == "labels" else damaged(item, rng, share) for key, item in value.items()}
    if not isinstance(value, int | float | np.ndarray) or rng.random() > share:
        return value
    array = np.asarray(value)
    is_whole = array.dtype.kind in "iu"
    limits = np.iinfo(array.dtype) if is_whole else np.finfo(array.dtype)
    choices = np.clip(INTEGERS if is_whole else FLOATS, limits.min, limits.max)
    noise = rng.choice(choices.astype(array.dtype), array.shape if rng.random() < 0.5 else ())
    mixed = np.where(rng.random(array.shape) < rng.choice([0.1, 1.0]), noise, array)
    return mixed if array.ndim else noise.item()


def restored_copies(trained):
    rng, state = np.random.default_rng(0), trained.__getstate__()
    for _ in range(ROUNDS):
        thing = object.__new__(type(trained))
        try:
            thing.__setstate__({**state, "learned": damaged(state["learned"], rng, rng.choice([0.1, 0.6]))})
        except ValueError as error:
            if "the saved state is damaged" not in str(error):
                raise
        else:
            yield thing


def fuzz_rules():
    scores, y = calibrated_scores(1600)
    runs = 0
    for rule in (template.clone() for template in RULES):
        rule.decide_update_many(scores[:1000], y[:1000])
        for restored in restored_copies(rule):
            restored.decide_update_many(scores[1000:], y[1000:], 1.0 + y[1000:])
            runs += 1
    return runs


def fuzz_learners():
    X, y = linear_rows(100)
    X, runs = sparse.csr_array(X), []
    for template in [*LEARNERS, baselines.OMCSL(), baselines.SPADE("gmean"), baselines.STAMP()]:
        learner = template.clone()
        learner.learn_many(X, y)
        runs.append(0)
        for restored in restored_copies(learner):
            restored.learn_many(X, y)
            scores = restored.score_many(X)
            assert ((scores >= 0) & (scores <= 1)).all()
            runs[-1] += 1
    return min(runs)


@step
def _top_of(state, k):
    return state.high[k]


def overstep():
    def read(states):
        return _top_of(states[0], states[0].bins + CAPACITY)

    with pytest.raises(IndexError):
        kernel(read)(thresholds.Adaptive()._states)
    return "caught"


def test_the_checks_see_one_step_past_a_field():
    assert with_bounds_checks(__name__, overstep) == "caught"


@pytest.mark.slow
def test_rules_stay_in_bounds():
    assert int(with_bounds_checks(__name__, fuzz_rules)) == ROUNDS * len(RULES)


@pytest.mark.slow
def test_learners_stay_in_bounds_and_give_probabilities():
    assert int(with_bounds_checks(__name__, fuzz_learners)) > ROUNDS / 3
