"""Streams and comparisons that many tests share."""

import contextlib
import os
import pickle
import subprocess
import sys
import textwrap

import numpy as np
import pytest
from river import base


def calibrated_scores(n, seed=0, positives=0.1):
    """True probabilities with the given mean, and labels drawn from them."""
    rng = np.random.default_rng(seed)
    scores = rng.beta(3 * positives, 3 * (1 - positives), n)
    return scores, rng.random(n) < scores


def linear_rows(n, seed=0, width=6):
    """Rows with about a third of their cells zero, and labels of which about a fifth are positive."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, width)) * (rng.random((n, width)) < 0.7)
    return X, X @ np.linspace(2, -1, width) + rng.logistic(size=n) > 2.2


def linear_events(n, seed=0):
    X, y = linear_rows(n, seed)
    return [
        (dict(zip("abcdef", row, strict=True)), label)
        for row, label in zip(X.tolist(), y.tolist(), strict=True)
    ]


def train(model, events):
    """Test then train. Returns the predictions."""
    predictions = []
    for x, y in events:
        predictions.append(model.predict_one(x))
        model.learn_one(x, y)
    return predictions


def counts(y, decisions, w=None):
    y, decisions = np.asarray(y, bool), np.asarray(decisions, bool)
    cells = (y & decisions, ~y & decisions, y & ~decisions, ~y & ~decisions)
    return tuple(float(np.count_nonzero(cell) if w is None else np.sum(cell * w)) for cell in cells)


def best_value(metric, scores, y):
    """The metric's best value over 400 thresholds."""
    values = [metric.value(*counts(y, scores > cut)) for cut in np.quantile(scores, np.linspace(0, 1, 400))]
    return max(values) if metric.bigger_is_better else min(values)


def state_of(thing):
    """Everything that pickling would keep, in a form that compares with ==."""
    if isinstance(thing, base.Base):
        ours = type(thing).__module__.startswith("ocmo.")
        return (type(thing), state_of(thing.__getstate__())) if ours else pickle.dumps(thing)
    if isinstance(thing, dict):
        return {key: state_of(value) for key, value in thing.items()}
    if isinstance(thing, list):
        return [state_of(item) for item in thing]
    return (thing.shape, thing.tobytes()) if isinstance(thing, np.ndarray) else thing


@contextlib.contextmanager
def refused(thing, match, error=ValueError):
    """The block must raise, and leave `thing` as it was."""
    before = state_of(thing)
    with pytest.raises(error, match=match):
        yield
    assert state_of(thing) == before


def start_python(code, cwd=None, **environment):
    command = [sys.executable, "-c", textwrap.dedent(code)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(command, cwd=cwd, env={**os.environ, **environment}, **pipes)


def output_of(process, timeout=300):
    out, err = process.communicate(timeout=timeout)
    assert process.returncode == 0, err
    return out.strip()


def run_python(code, cwd=None, timeout=300, **environment):
    return output_of(start_python(code, cwd, **environment), timeout)
