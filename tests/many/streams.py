"""Small streams of many classes or labels."""

import numpy as np

import ocmo

NAMES = np.array(["ham", "spam", "scam", "phish"])


def class_rows(n, seed=0):
    """Rows, their classes, and the true probabilities. The last class is about one in thirty."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 4))
    odds = np.exp(1.5 * X + [2.5, 1, 0, -1.5])
    shares = odds / odds.sum(axis=1, keepdims=True)
    return X, NAMES[(shares.cumsum(axis=1) < rng.random((n, 1))).sum(axis=1)], shares


def label_rows(n, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 4))
    shares = 1 / (1 + np.exp(-2 * X + [0, 2, 3, 4.5]))
    return X, rng.random(X.shape) < shares, shares


def rows_for(model, n, seed=0):
    return (class_rows if isinstance(model, ocmo.MultiClassClassifier) else label_rows)(n, seed)[:2]


def as_events(X, y):
    labels = y.tolist() if y.ndim == 1 else [dict(enumerate(row)) for row in y.tolist()]
    return list(zip((dict(enumerate(row)) for row in X.tolist()), labels, strict=True))


def events_for(model, n, seed=0):
    return as_events(*rows_for(model, n, seed))


def served_late(model, events, delay):
    """The decisions, with each label learned `delay` events after its own."""
    served = []
    for row, (x, _) in enumerate([*events, *[(None, None)] * delay]):
        if row >= delay:
            model.learn_one(*events[row - delay], served=served[row - delay])
        if x is not None:
            served.append(model.serve_one(x))
    return [decision.label for decision in served]
