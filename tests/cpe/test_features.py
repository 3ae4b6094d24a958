"""What a learner makes of the keys and values in an event."""

import collections
import datetime
import decimal
import math
import pickle
import sys
import types

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ocmo import cpe
from ocmo._kernels.hashing import hash_feature
from tests.catalogue import LEARNERS, each
from tests.helpers import linear_events, refused, run_python, state_of, train

KEYS = st.one_of(
    st.sampled_from(["a", "é", "\ud800", "", None, (1, "b"), frozenset("xy"), 2.5, b"a", np.int64(3)]),
    st.sampled_from([0, 1, 2, 3, 40, -1, 2**40, 2**70]),
)
VALUES = st.one_of(
    st.floats(-5, 5),
    st.sampled_from(
        [None, math.nan, True, -1, "a", "\ud800", np.str_("b"), np.float32(2), np.int8(-1), pd.NA]
    ),
)


@pytest.mark.parametrize("hash_bits", [None, 3])
@given(events=st.lists(st.tuples(st.dictionaries(KEYS, VALUES), st.booleans()), max_size=12))
def test_the_compiled_reader_matches_a_plain_one(hash_bits, events):
    def plain(x):
        for key, value in x.items():
            category = str(value) if isinstance(value, str) else None
            if category is not None or not pd.isna(value):
                name = (key, category) if hash_bits is None else hash_feature(key, category) % 2**hash_bits
                yield name, 1.0 if category is not None else float(value)
        yield "intercept", 1.0

    model, sums = cpe.Pegasos(10, hash_bits=hash_bits), collections.defaultdict(float)
    for t, (x, y) in enumerate(events):
        margin = sum(sums[name] * value for name, value in plain(x)) / (10 * t) if t else 0
        expected = 1 / (1 + math.exp(-margin))
        assert model.score_one(x) == pytest.approx(expected)
        model.learn_one(x, y)
        for name, value in plain(x):
            sums[name] += (y - expected) * value
        if t == 5:
            model = pickle.loads(pickle.dumps(model))


@each("template", LEARNERS)
def test_missing_values_are_skipped_and_strings_are_categories(template):
    plain, noisy = template.clone(), template.clone()
    for x, y in linear_events(200):
        plain.learn_one({**x, "city": "Oslo" if y else "Rome"}, y)
        noisy.learn_one({**x, "city": "Oslo" if y else "Rome", "gone": None, "unknown": math.nan}, y)
    assert state_of(noisy) == state_of(plain)
    oslo, lima, rome = (plain.score_one({"city": city}) for city in ("Oslo", "Lima", "Rome"))
    assert oslo > rome
    assert oslo > lima > rome or template.reads_times  # To a history, being new says something too.


@each("template", LEARNERS)
@pytest.mark.parametrize(
    ("value", "error", "message"),
    [
        (math.inf, ValueError, "feature 'amount' is inf"),
        (np.float32("-inf"), ValueError, "feature 'amount' is -inf"),
        (1e200, ValueError, "feature 'amount' is 1e\\+200"),
        (10**400, ValueError, "feature 'amount' is too large"),
        ([1, 2], TypeError, "feature 'amount' is a list"),
        (b"1", TypeError, "feature 'amount' is a bytes"),
        (datetime.time(9), TypeError, "feature 'amount' is a time"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_bad_values_are_named_and_change_nothing(template, value, error, message):
    model = template.clone()
    model.learn_one({"a": 1.0}, 1)
    x = {"a": 2.0, "new": 1.0, "amount": value}
    with refused(model, message, error):
        model.learn_one(x, 0)
    with refused(model, message, error):
        model.predict_one(x)


@each("template", LEARNERS)
@given(
    st.lists(
        st.tuples(st.floats(-1e100, 1e100), st.booleans(), st.sampled_from([1e-300, 1, 1e50])), max_size=20
    )
)
def test_extreme_values_and_weights_leave_a_sound_model(template, events):
    model = template.clone()
    for value, y, w in events:
        model.learn_one({"a": value, "b": -value, "c": 1.0}, y, w)
        assert 0 <= model.score_one({"a": 1e100, "b": value}) <= 1
    assert state_of(pickle.loads(pickle.dumps(model))) == state_of(model)


@pytest.mark.parametrize("x", [None, [1.0], "text", np.ones(3), 4])
def test_an_event_must_be_a_mapping(x):
    with pytest.raises(TypeError, match="must be a dict"):
        cpe.Logistic().predict_one(x)


def test_other_mappings_and_numbers_read_as_dicts_of_floats():
    model = cpe.Logistic()
    train(model, linear_events(50))
    x = {"a": 1.5, "b": -1.0}
    for other in (
        collections.OrderedDict(x),
        types.MappingProxyType(x),
        pd.Series(x),
        {"a": decimal.Decimal("1.5"), "b": -1},
    ):
        assert model.score_one(other) == model.score_one(x)


def test_reading_leaks_no_references():
    key, value, text = ("k", object()), float("1.25"), "".join(["ca", "t"])
    model, x = cpe.Logistic(), {key: value, "c": text}
    model.learn_one(x, True)
    before = [sys.getrefcount(thing) for thing in (x, key, value, text)]
    train(model, [(x, True)] * 100)
    assert [sys.getrefcount(thing) for thing in (x, key, value, text)] == before


@pytest.mark.parametrize("change", ["clear", "grow"])
def test_a_value_that_rewrites_its_event_cannot_crash_the_reader(change):
    class Meddler:
        def __float__(self):
            x.clear() if change == "clear" else x.update({object(): 1.0 for _ in range(500)})
            return 1.0

    model = cpe.Logistic()
    for _ in range(50):
        x = {("fresh", object()): Meddler(), "a": 1.0, "b": 2.0}
        assert model.score_one(x) == 0.5


def test_hashing_is_the_same_in_every_process():
    program = """
        from ocmo import cpe
        model = cpe.Logistic(hash_bits=2)
        x = {"a": 1.0, ("t", 1): 2.0, frozenset("pqr"): 3.0, "city": "Oslo", 7: 1.0}
        for key, value in x.items():
            model.learn_one({key: value}, key != "a")
        print([model.score_one({key: value}) for key, value in x.items()])
    """
    assert run_python(program, PYTHONHASHSEED="1") == run_python(program, PYTHONHASHSEED="2")


def test_hashes_stay_as_saved_models_know_them():
    found = [hash_feature("amount"), hash_feature(7), hash_feature("city", "Oslo"), hash_feature(("a", 1))]
    assert found == [3785792928, 3813745358, 3455309728, 749007866]


def test_hashing_bounds_memory():
    model = cpe.Logistic(hash_bits=8)
    train(model, linear_events(20))
    size = model._raw_memory_usage
    for number in range(5000):
        model.learn_one({f"token {number}": 1, "user": f"u{number}", number: 2}, number % 3 == 0)
    assert model._raw_memory_usage == pytest.approx(size, abs=64)  # A counter is an object too.


def test_many_string_keys_score_as_their_numbers_do():
    rng, by_name, by_number = np.random.default_rng(0), cpe.Logistic(), cpe.Logistic()
    for row in range(1500):
        keys = rng.choice(30_000, 40, replace=False).tolist()
        named, numbered = {f"word{key}": 1.0 for key in keys}, dict.fromkeys(keys, 1.0)
        assert by_name.score_one(named) == by_number.score_one(numbered)
        by_name.learn_one(named, row % 3 == 0)
        by_number.learn_one(numbered, row % 3 == 0)
    assert by_name._table.layout[5].any()
