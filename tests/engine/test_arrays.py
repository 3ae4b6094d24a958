"""The array calls: equal to a loop over rows, for every container."""

import functools
import math
import pickle
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from river import linear_model, naive_bayes, preprocessing
from scipy import sparse

import ocmo
from ocmo import cpe, thresholds
from ocmo._kernels.cache import kernels_loaded
from ocmo.base.rows import batches
from tests.catalogue import LEARNERS, each
from tests.helpers import linear_rows, refused, state_of, train

X, Y = linear_rows(300)
X[::17, 2] = math.nan
COLUMNS = {name: X[:, j] for j, name in enumerate("abcdef")}
COLUMNS |= {"city": [None if i % 7 == 0 else "AB"[i % 3 == 0] for i in range(len(Y))], "flag": X[:, 0] > 0}


def dense_events(matrix):
    return [dict(enumerate(row)) for row in matrix.tolist()]


def sparse_events(matrix):
    return [{j: value for j, value in enumerate(row) if value != 0} for row in matrix.toarray().tolist()]


def frame_events(_):
    return pl.DataFrame(COLUMNS).to_dicts()


CONTAINERS = {
    "float64": (X, dense_events),
    "float32": (X.astype(np.float32), dense_events),
    "fortran": (np.asfortranarray(X), dense_events),
    "int32": (np.nan_to_num(2 * X).astype(np.int32), dense_events),
    "bool": (X > 0, dense_events),
    "csr": (sparse.csr_matrix(X), sparse_events),
    "csc array": (sparse.csc_array(X), sparse_events),
    "pandas": (pd.DataFrame(COLUMNS).astype({"city": "category"}), frame_events),
    "polars": (pl.DataFrame(COLUMNS), frame_events),
    "pyarrow": (pa.table(COLUMNS), frame_events),
}


def assert_equals_a_loop(learner, container):
    rows, as_events = CONTAINERS[container]
    events = as_events(rows)
    one, many = ocmo.ThresholdClassifier(learner.clone()), ocmo.ThresholdClassifier(learner.clone())
    expected = train(one, zip(events, Y, strict=True))
    assert np.asarray(many.predict_learn_many(rows, Y)).tolist() == expected
    assert many.confusion == one.confusion
    scores = [one.score_one(x) for x in events]
    for model in (one, many):  # Either way of learning serves both ways of asking.
        assert [model.score_one(x) for x in events] == pytest.approx(scores)
        assert np.asarray(model.score_many(rows)) == pytest.approx(scores)
    assert np.asarray(one.predict_many(rows)).tolist() == [one.predict_one(x) for x in events]
    probabilities = [one.predict_proba_one(x)[True] for x in events]
    assert np.asarray(one.predict_proba_many(rows))[:, 1] == pytest.approx(probabilities)


@pytest.mark.parametrize("container", CONTAINERS)
def test_every_container_equals_a_loop(container):
    assert_equals_a_loop(cpe.Pegasos(0.01), container)


@each("template", LEARNERS)
@pytest.mark.parametrize("container", ["float64", "csr", "polars"])
def test_every_learner_equals_a_loop(template, container):
    assert_equals_a_loop(template, container)


@pytest.mark.parametrize("container", ["int32", "bool"])
def test_a_river_model_equals_a_loop(container):
    assert_equals_a_loop(preprocessing.StandardScaler() | linear_model.LogisticRegression(), container)


@functools.cache
def learned_whole(template, container):
    model = ocmo.ThresholdClassifier(template.clone())
    decisions = model.predict_learn_many(CONTAINERS[container][0], Y, np.arange(len(Y)) % 3)
    return decisions.tolist(), state_of(model)


@each("template", LEARNERS)
@given(cuts=st.lists(st.integers(0, len(Y)), max_size=3), container=st.sampled_from(["float64", "csr"]))
def test_chunks_and_pickling_change_nothing(template, cuts, container):
    rows, w = CONTAINERS[container][0], np.arange(len(Y)) % 3
    parts, found = ocmo.ThresholdClassifier(template.clone()), []
    for start, stop in zip([0, *sorted(cuts)], [*sorted(cuts), len(Y)], strict=True):
        found.extend(parts.predict_learn_many(rows[start:stop], Y[start:stop], w[start:stop]))
        parts = pickle.loads(pickle.dumps(parts))
    assert (found, state_of(parts)) == learned_whole(template, container)


def test_columns_may_come_and_go_between_calls():
    one, many = cpe.Pegasos(0.01), cpe.Pegasos(0.01)
    for model in (one, many):
        model.learn_one({"name": 1.0, 4: 2.0, "city": "A"}, True)
    for width in (2, 6, 3):
        train(one, zip(dense_events(X[:, :width]), Y, strict=True))
        many.learn_many(X[:, :width], Y)
    wider = np.column_stack([X, X])
    assert many.score_many(wider) == pytest.approx([one.score_one(x) for x in dense_events(wider)])
    assert many.score_one({"name": 1.0, "city": "A"}) == pytest.approx(
        one.score_one({"name": 1.0, "city": "A"})
    )


def test_a_huge_index_is_kept_without_an_allocation_of_its_size():
    model, index = cpe.Pegasos(1), 4_294_967_301
    model.learn_many(sparse.csr_array(([1.0, 1.0], [index, 5], [0, 1, 2]), shape=(2, index + 1)), [1, 0])
    assert model.score_one({index: 1.0}) > model.score_one({}) > model.score_one({5: 1.0})
    assert model._raw_memory_usage < 100_000


def test_repeated_and_unsorted_indices_mean_what_scipy_says():
    messy = sparse.csr_matrix(([1.0, 2.0, 3.0, 1.0], [2, 0, 2, 1], [0, 3, 4]), shape=(2, 3))
    found, expected = cpe.Logistic(), cpe.Logistic()
    found.learn_many(messy, [1, 0])
    expected.learn_many(sparse.csr_matrix(messy.toarray()), [1, 0])
    assert state_of(found) == state_of(expected)
    assert messy.indices.tolist() == [2, 0, 2, 1]


@pytest.mark.parametrize(
    ("part", "position", "value"),
    [("indices", 5, -1), ("indices", -1, 6), ("indptr", 3, 10**6), ("indptr", -1, 10**6), ("indptr", 0, -4)],
)
def test_a_damaged_sparse_matrix_is_refused(part, position, value):
    matrix, model = sparse.csr_matrix(X), ocmo.ThresholdClassifier()
    getattr(matrix, part)[position] = value
    with refused(model, "sparse matrix is damaged"):
        model.learn_many(matrix, Y)


@pytest.mark.parametrize("inner", [cpe.Logistic(), naive_bayes.GaussianNB()])
def test_bad_input_changes_nothing(inner):
    model, clean = ocmo.ThresholdClassifier(inner.clone()), np.nan_to_num(X)
    model.learn_many(clean, Y)
    infinite = clean.copy()
    infinite[250, 4] = math.inf
    for rows in (infinite, sparse.csr_matrix(infinite), pd.DataFrame(infinite)):
        with refused(model, "feature 4 is inf in row 250"):
            model.predict_learn_many(rows, Y)
    with refused(model, "y has 299 items for 300 rows"):
        model.learn_many(clean, Y[1:])
    with refused(model, "label is missing"):
        model.learn_many(clean, np.append(Y[1:], math.nan))
    with refused(model, "weight must be.*row 299"):
        model.learn_many(clean, Y, np.append(np.ones(299), -1))
    with refused(model, "two-dimensional"):
        model.learn_many(clean[0], Y[:6])


def test_a_river_model_that_fails_halfway_is_rolled_back():
    inner = preprocessing.StandardScaler() | linear_model.LogisticRegression()
    model = ocmo.ThresholdClassifier(inner)
    model.learn_many(pl.DataFrame({"a": [1.0, 2.0, 0.5]}), [0, 1, 0])
    score = inner.predict_proba_one({"a": 3.0})
    with pytest.raises(TypeError):
        model.learn_many(pl.DataFrame({"a": [5.0, 7.0, None]}), [1, 1, 0])
    assert inner.predict_proba_one({"a": 3.0}) == score
    assert model.confusion.total == 3


def test_frames_answer_in_kind_and_honour_the_threshold():
    model = ocmo.ThresholdClassifier(cpe.Precomputed("s"), rule=thresholds.Fixed(0.2), pos_label="spam")
    model.learn_one({"s": 0.1}, "ham")
    scores = {"s": [0.1, 0.3]}
    answer = model.predict_many(pd.DataFrame(scores, index=[7, 9]))
    assert answer.to_dict() == {7: "ham", 9: "spam"}
    assert model.predict_many(pl.DataFrame(scores)).to_list() == ["ham", "spam"]
    assert model.predict_many(pa.table(scores)).to_pylist() == ["ham", "spam"]
    assert model.predict_proba_many(pd.DataFrame(scores)).idxmax(axis=1).tolist() == ["ham", "spam"]
    assert model.predict_proba_many(pl.DataFrame(scores)).columns == ["ham", "spam"]


@pytest.mark.parametrize(
    "make", [np.float32, np.int32, lambda rows: sparse.csr_matrix(rows, dtype=np.float32)]
)
def test_large_arrays_of_narrow_types_are_not_copied(make, monkeypatch):
    monkeypatch.setattr(batches, "_MOST_CONVERTED", 2000 * 500 - 1)
    rows, y = make(np.ones((2000, 500))), np.arange(2000) % 2
    model = ocmo.ThresholdClassifier(cpe.Pegasos())
    model.learn_many(rows, y)
    tracemalloc.start()
    model.learn_many(rows, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 500_000  # The input's values alone take 4,000,000 bytes.


def with_long_indices(matrix):
    indices = matrix.indices.astype(np.int64), matrix.indptr.astype(np.int64)
    return sparse.csr_array((matrix.data, *indices), shape=matrix.shape)


@pytest.mark.parametrize("learner", [cpe.Logistic(), cpe.Logistic(hash_bits=8)], ids=["direct", "hashed"])
@pytest.mark.parametrize("dtype", ["f8", "f4", "f2", "i8", "i4", "u1", "?"])
def test_arrays_of_other_types_and_layouts_need_no_kernel_of_their_own(learner, dtype):
    whole = (np.arange(60).reshape(10, 6) % 7).astype(dtype)
    labels = np.arange(10) % 2
    ocmo.ThresholdClassifier(learner).warm_up()
    warm = kernels_loaded()
    inputs = [whole, np.asfortranarray(whole), whole.repeat(2, axis=1)[:, ::2]]
    if dtype != "f2":  # scipy has no such matrices.
        inputs += [sparse.csr_array(whole), with_long_indices(sparse.csr_array(whole))]
    for rows in inputs:
        model, twin = ocmo.ThresholdClassifier(learner.clone()), ocmo.ThresholdClassifier(learner.clone())
        model.learn_many(rows, labels)
        twin.learn_many(rows.astype(np.float64), labels)
        assert model.score_many(rows).tolist() == twin.score_many(rows.astype(np.float64)).tolist()
    assert kernels_loaded() == warm


@pytest.mark.parametrize("make", [np.array, sparse.csr_array])
def test_whole_numbers_stay_whole_in_the_events_of_an_array(make):
    """river's encoders name a category by its spelling, and an id may have more digits than a float."""
    batch = batches.array_batch(make([[2**60 + 1, 3], [5, 7]]))
    assert batch.values.dtype == np.float64
    for part in batch, batch.rows(0, 1), batch.take(np.array([0])):
        assert repr(next(part.events())) == repr({0: 2**60 + 1, 1: 3})


def test_a_column_past_32_bits_keeps_its_number():
    rows = sparse.csr_array((np.ones(2), np.array([5, 2**32 + 5]), np.array([0, 2])))
    assert list(batches.array_batch(rows).events()) == [{5: 1.0, 2**32 + 5: 1.0}]


def test_array_kernels_release_the_gil():
    model = ocmo.ThresholdClassifier()
    kernels = model.classifier._kernels.dense, model.classifier._kernels.sparse, model.rule._kernels.replay
    assert all(kernel.targetoptions["nogil"] for kernel in kernels)


def test_a_long_array_on_two_threads_is_learned_as_short_ones_are():
    (X, y), whole, parts = linear_rows(20_000), ocmo.ThresholdClassifier(), ocmo.ThresholdClassifier()
    expected = [
        parts.predict_learn_many(X[start : start + 5000], y[start : start + 5000])
        for start in range(0, 20_000, 5000)
    ]
    assert whole.predict_learn_many(X, y).tolist() == np.concatenate(expected).tolist()
    assert state_of(whole) == state_of(parts)


@pytest.mark.parametrize("row", [0, 2047, 2048, 4095])
def test_a_fault_is_found_anywhere_in_an_array_that_two_threads_check(row):
    model, rows = ocmo.ThresholdClassifier(), np.zeros((4096, 1024), np.float32)
    rows[row, 7] = math.inf
    with refused(model, f"feature 7 is inf in row {row}"):
        model.learn_many(rows, np.arange(4096) % 2)


def test_a_long_sparse_matrix_gets_one_table_though_its_columns_rise():
    count, width = 20_000, 2_000_000
    rows = sparse.csr_array((np.ones(count), np.arange(count) * (width // count), np.arange(count + 1)))
    model = ocmo.ThresholdClassifier(cpe.Pegasos())
    model.clone().learn_many(rows, np.arange(count) % 2)
    tracemalloc.start()
    model.learn_many(rows, np.arange(count) % 2)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 1.2 * 8 * width
