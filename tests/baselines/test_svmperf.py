"""SVMPerf against every labelling written out, and against a general solver."""

import itertools
import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, sparse
from sklearn.svm import LinearSVC

from ocmo import metrics
from ocmo.baselines import SVMPerf
from ocmo.baselines._violation import most_violated
from tests import catalogue
from tests.helpers import counts, linear_rows, refused, state_of

UNSUPPORTED = metrics.MCC | metrics.Cost | metrics.Custom
METRICS = [metric for metric in catalogue.METRICS if not isinstance(metric, UNSUPPORTED)]
X, Y = linear_rows(300)


def all_labellings(metric, y):
    """For each labelling, its loss, and y / n on the rows that it gets wrong."""
    labellings = np.array(list(itertools.product([False, True], repeat=len(y))))
    losses = np.array([1 - metric.value(*counts(y, labelling)) for labelling in labellings])
    return losses, (labellings != y) * np.where(y, 1, -1) / len(y)


@catalogue.each("metric", METRICS)
def test_the_search_beats_every_labelling(metric):
    rng = np.random.default_rng(0)
    for n_positives in (1, 2, 4, 5, 7):
        y = np.arange(8) < n_positives
        losses, pulls = all_labellings(metric, y)
        for spread in np.geomspace(0.1, 10, 40):
            margins = np.round(spread * (rng.normal(size=8) + 2 * y - 1), 1)  # Rounded for ties.
            wrong, loss = most_violated(metric, margins, y)
            violation = loss - np.where(y, margins, -margins)[wrong].sum() / 8
            assert violation == pytest.approx((losses - pulls @ margins).max())


@catalogue.each("metric", METRICS)
def test_the_fit_solves_the_full_quadratic_program(metric):
    rows, y = np.column_stack([X[:7, :2], np.ones(7)]), np.arange(7) % 3 == 0
    losses, pulls = all_labellings(metric, y)
    margin = optimize.LinearConstraint(np.column_stack([pulls @ rows, np.ones(len(losses))]), lb=losses)
    best = optimize.minimize(
        lambda v: v[:3] @ v[:3] / 2 + 20 * v[3], [0, 0, 0, 1], constraints=margin, tol=1e-10
    )
    model = SVMPerf(metric, C=20, tolerance=1e-9).fit(rows[:, :2], y)
    assert [*model.weights, model.intercept] == pytest.approx(best.x[:3], abs=1e-3)


def test_for_accuracy_it_is_the_usual_svm():
    model = SVMPerf("accuracy", C=300, tolerance=1e-8).fit(X, Y)
    svm = LinearSVC(loss="hinge", C=300 / len(Y), tol=1e-8, max_iter=10**6, random_state=0).fit(X, Y)
    assert model.rounds > 50  # Enough for idle cuts to have been replaced.
    assert model.decision_function(X) == pytest.approx(svm.decision_function(X), abs=0.01)


@pytest.mark.parametrize("container", [sparse.csr_matrix, sparse.coo_array, np.ndarray.tolist])
def test_containers_agree(container):
    expected = SVMPerf(tolerance=1e-9).fit(X, Y).decision_function(X)
    model = SVMPerf(tolerance=1e-9).fit(container(X), Y)
    assert model.decision_function(container(X)) == pytest.approx(expected, abs=0.01)


def test_a_pickle_answers_in_the_labels_of_the_last_fit():
    model = SVMPerf(pos_label="spam")
    assert pickle.loads(pickle.dumps(model)).weights is None
    model.fit(X, np.where(Y, "spam", "eggs")).fit(X, np.where(Y, "spam", "ham"))
    restored = pickle.loads(pickle.dumps(model))
    assert state_of(restored) == state_of(model)
    assert (restored.predict(X) == np.where(model.decision_function(X) > 0, "spam", "ham")).all()


@pytest.mark.parametrize(
    ("rows", "y", "message"),
    [
        (np.empty((0, 2)), [], "X is empty"),
        ([[1.0], [2.0]], [1, 1], "one class only, 1"),
        ([[1.0, 2.0], [np.nan, 0.0]], [0, 1], "feature 0 is NaN in row 1"),
        (sparse.csr_array([[0.0, 0.0], [0.0, np.nan]]), [0, 1], "feature 1 is NaN in row 1"),
        ([[1.0], [np.inf]], [0, 1], "must be finite"),
        ([[1.0], [2.0]], [0, np.nan], "a label is missing"),
        ([[1.0], [2.0]], [0, 1, 1], "lengths differ"),
        ([1.0, 2.0], [0, 1], "two-dimensional"),
    ],
)
def test_a_bad_fit_keeps_the_last_one(rows, y, message):
    model = SVMPerf().fit(X, Y)
    with refused(model, message):
        model.fit(rows, y)


def test_other_mistakes_are_named():
    with pytest.raises(ValueError, match="not fitted"):
        SVMPerf().predict(X)
    with pytest.raises(ValueError, match="X has 2 columns, and the fit had 6"):
        SVMPerf().fit(X, Y).predict(X[:, :2])
    with pytest.raises(ValueError, match=r"SVMPerf optimises FBeta .* and Accuracy, not MCC"):
        SVMPerf("mcc")
    with refused(model := SVMPerf(), "saved state is damaged: weights"):
        model.restore_state({**model.export_state(), "weights": [np.nan]})


def test_a_frame_must_keep_the_columns_of_the_fit():
    frame = pd.DataFrame(X, columns=list("abcdef"))
    model = pickle.loads(pickle.dumps(SVMPerf().fit(frame, Y)))
    assert (model.predict(frame) == model.predict(X)).all()
    with pytest.raises(ValueError, match="the column 'c' where the fit had 'b'"):
        model.predict(frame[list("acbdef")])
    with refused(model, "saved state is damaged: columns"):
        model.restore_state({**model.export_state(), "columns": ["a"]})


def test_stopping_early_warns():
    with pytest.warns(RuntimeWarning, match="did not converge in 2 rounds"):
        assert SVMPerf(max_rounds=2).fit(X, Y).rounds == 2
