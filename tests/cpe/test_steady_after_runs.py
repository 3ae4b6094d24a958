"""A steady copy for two classes, of a model whose labels came in long runs."""

import numpy as np
import pytest

import ocmo
from ocmo import cpe


def rows_of(y, rng):
    X = rng.normal(size=(len(y), 3))
    X[:, 0] += 2 * y
    return X


@pytest.mark.parametrize("model", [cpe.Logistic(), cpe.Network(), cpe.Boosted(hash_bits=8)], ids=str)
@pytest.mark.parametrize(("seed", "ends_in_a_run"), [(0, False), (1, False), (2, True)])
def test_it_keeps_its_skill_on_labels_that_come_singly(model, seed, ends_in_a_run):
    rng = np.random.default_rng(seed)
    y = np.repeat([*(rng.random(249) < 0.08), ends_in_a_run], 100)
    live = ocmo.ThresholdClassifier(model.clone())
    live.learn_many(rows_of(y, rng), y)
    later = rng.random(4000) < 0.08
    alerts = np.asarray(live.steady().predict_many(rows_of(later, rng)), bool)
    assert 2 * (alerts & later).sum() / (alerts.sum() + later.sum()) > 0.5  # The best possible is about 0.59.


def test_the_steady_trust_is_that_of_losses_that_count_for_more_the_later_they_are():
    rng = np.random.default_rng(0)
    y = rng.random(700) < 0.3
    model = cpe.Logistic()
    losses = np.zeros(8)
    for count, (row, positive) in enumerate(zip(rows_of(y, rng).tolist(), y.tolist(), strict=True), 1):
        x = dict(enumerate(row))
        model.score_one(x)
        margins = model._states["served_averaged"][0].astype(float)
        if count % 64 == 0:
            losses *= 1 - 64 / count
        losses += np.logaddexp(0, -margins if positive else margins)
        model.learn_one(x, positive)
    expected = np.exp(losses.min() - losses)
    assert model._states["steady_trust"][0] == pytest.approx(expected / expected.sum(), rel=1e-3)
