"""A value means the same in a file, a frame, a dict and a message; and a misread is never silent."""

import io
import json
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ocmo
from ocmo import cpe
from ocmo.base.labels import USUAL_PAIRS
from ocmo.cli import main
from ocmo.consumers import LabelJoiner, backfill, consume
from ocmo.features import Reader
from ocmo.features.columns import as_words
from tests.helpers import linear_events, refused, train

TRAINING = "id;note;region;amount;y\n" + "1;Win £5!;3;1,5;1\n2;see you;5;900,25;0\n3;café at 1;4;2;0\n" * 40
RAW = [
    {"id": 1, "note": "WIN, cafe\u0301 £", "region": 3.0, "amount": "1,250"},
    {"id": 2, "note": "see you", "region": 5, "amount": 900},
    {"id": 3, "note": None, "region": None, "amount": "n/a"},
]
NEW_FILE = "id;note;region;amount\n1;WIN, cafe\u0301 £;3.0;1,250\n2;see you;5.0;900\n3;;;n/a\n"


def consumed(joiner, events, **options):
    output = io.StringIO()
    consume(
        joiner, [{"id": id, "key": "1", "at": 0, "x": x} for id, x in enumerate(events)], output, **options
    )
    return [json.loads(line)["score"] for line in output.getvalue().splitlines()]


@pytest.mark.parametrize("hashing", [[], ["--hash-bits", "12"]])
def test_a_model_from_a_file_scores_raw_events_alike_everywhere(tmp_path, monkeypatch, capsys, hashing):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "train.csv").write_text(TRAINING)
    (tmp_path / "new.csv").write_text(NEW_FILE)
    reading = ["--target", "y", "--text", "note", "--categorical", "region", "--drop", "id"]
    assert main(["evaluate", "train.csv", *reading, *hashing, "--save", "model"]) == 0
    model = ocmo.load("model")
    scores = [model.score_one(x) for x in RAW]
    assert scores[0] > 0.8 > 0.2 > scores[1]
    ocmo.save(model, "resaved")
    for name in "model", "resaved":
        assert main(["predict", name, "new.csv", "-o", "out.csv"]) == 0
        assert pd.read_csv("out.csv")["score"].tolist() == pytest.approx(scores)
    as_text = [{**x, "amount": str(x["amount"])} for x in RAW]
    for frame in pd.DataFrame(RAW), pl.DataFrame(as_text), pa.Table.from_pylist(as_text):
        assert np.asarray(model.score_many(frame)) == pytest.approx(scores)
    assert consumed(LabelJoiner(model, 10), RAW) == pytest.approx(scores)


def test_a_backfill_keeps_its_reading_and_takes_no_stand_in_for_a_label(tmp_path):
    (tmp_path / "day.csv").write_text(
        TRAINING.replace(";1\n", ";fraud\n").replace(";0\n", ";fine\n").replace("\n2;", "\n1;")
    )
    template = ocmo.ThresholdClassifier(pos_label="fraud", features=Reader(text="note", categorical="region"))
    models = backfill(template, tmp_path, tmp_path / "out", key="id", target="y", workers=1)
    model = models["1"]
    scores = [model.score_one(x) for x in RAW]
    assert scores[0] > 0.8 > 0.2 > scores[1]
    assert consumed(LabelJoiner(template, 10), RAW, start=models) == pytest.approx(scores)
    model.learn_one(RAW[1], "fine")
    assert model.predict_one(RAW[1]) == "fine"


@given(st.text() | st.text("aB1$ _-'"))
def test_the_words_of_one_text_are_those_of_a_column(text):
    expected = as_words(pa.array([text])).flatten().to_pylist()
    assert Reader(text="t").transform_one({"t": text}) == {f"t:{word}": 1.0 for word in expected}


def test_each_kind_of_value():
    reader = Reader(categorical=["a", "b", "c", "d"], numeric="n", tags="t", drop="id")
    event = {
        "a": 3.0,
        "b": " 007 ",
        "c": "TRUE",
        "d": "1.10",
        "n": "$1,200.5",
        "t": ["x"],
        "id": 1,
        "other": "3.0",
    }
    expected = {"a": "3", "b": "007", "c": "true", "d": "1.10", "n": 1200.5, "t:x": 1.0, "other": "3.0"}
    assert reader.transform_one(event) == reader.transform_one(expected) == expected
    assert Reader(categorical="a", verbatim=True).transform_one({"a": "3.0"}) == {"a": "3.0"}
    model = ocmo.ThresholdClassifier(features=reader)
    for value, cause in ("1,25", "decimal="), ("a few", "is not a number"):
        with refused(model, f"feature 'n' must be a number.*{cause}"):
            model.learn_one({"n": value}, True)
    with pytest.raises(ValueError, match="named by both text= and drop="):
        Reader(text="a", drop="a")


def test_arrays_and_frames_are_learned_as_their_events_are():
    X = np.random.default_rng(0).integers(5, size=(200, 3))
    for rows in X, pd.DataFrame(X):
        one, many = (ocmo.ThresholdClassifier(features=Reader(categorical=0, drop=2)) for _ in range(2))
        expected = train(one, [(dict(enumerate(row)), row[0] == 3) for row in X.tolist()])
        assert np.asarray(many.predict_learn_many(rows, X[:, 0] == 3)).tolist() == expected
        assert many.classifier.weights == pytest.approx(one.classifier.weights)


def test_a_pandas_category_of_numbers_is_a_category():
    frame = pd.DataFrame({"shop": pd.Categorical(np.arange(500) % 5)})
    model = ocmo.ThresholdClassifier()
    model.learn_many(frame, frame["shop"] == 3)
    assert [model.predict_one({"shop": shop}) for shop in (2, 3, 4)] == [False, True, False]
    with pytest.warns(UserWarning, match="'shop' is a category of numbers"):
        cpe.Logistic().learn_many(frame, frame["shop"] == 3)


def warnings_of(call):
    with warnings.catch_warnings(record=True, action="always") as caught:
        call()
    return [str(warning.message) for warning in caught]


@pytest.mark.parametrize("hash_bits", [None, 16])
@pytest.mark.parametrize(
    ("ask", "named"),
    [
        (lambda model: model.predict_one({"A": 1.0, "B": 2.0}), "'A'"),
        (lambda model: model.serve_one({"price": 1.0}), "'price'"),
        (lambda model: model.predict_many(np.ones((3, 6))), "never seen 0"),
        (lambda model: model.predict_many(pd.DataFrame({"A": [1.0]})), "'A'"),
    ],
)
def test_an_event_of_unknown_features_gets_one_warning(hash_bits, ask, named):
    model = ocmo.ThresholdClassifier(cpe.Logistic(hash_bits=hash_bits))
    assert not warnings_of(lambda: train(model, linear_events(300)))
    (warning,) = warnings_of(lambda: (ask(model), ask(model)))
    assert named in warning


@pytest.mark.parametrize(
    ("change", "match"), [({"a": "1.5"}, "'a' was learned as a number"), ({"s": 3}, "'s'")]
)
def test_a_feature_that_changes_its_kind_is_named(change, match):
    model, events = ocmo.ThresholdClassifier(), [({**x, "s": "3"}, y) for x, y in linear_events(50)]
    train(model, events)
    with pytest.warns(UserWarning, match=match):
        model.predict_one(events[0][0] | change)


@pytest.mark.parametrize("hash_bits", [None, 16])
@pytest.mark.parametrize("as_frame", [False, True])
@pytest.mark.parametrize(
    ("form", "kind"), [("{}.5", "numbers"), ("a note on order {}", "free text"), ("id{}", None)]
)
def test_strings_that_keep_being_new_get_one_warning_unless_declared(hash_bits, as_frame, form, kind):
    events = [({**x, "s": form.format(row)}, y) for row, (x, y) in enumerate(linear_events(600))]

    def said(reader):
        model = ocmo.ThresholdClassifier(cpe.Logistic(hash_bits=hash_bits), features=reader)
        rows, y = zip(*events, strict=True)
        return warnings_of(
            lambda: model.learn_many(pd.DataFrame(rows), y) if as_frame else train(model, events)
        )

    assert [f"'s' keeps bringing new strings that are {kind}" in one for one in said(None)] == [True] * bool(
        kind
    )
    assert not said(Reader(categorical="s"))


def test_a_growing_vocabulary_is_no_mistake_but_raw_text_for_it_is():
    rng, model = np.random.default_rng(0), ocmo.ThresholdClassifier()
    events = [({f"note:w{word}": 1.0 for word in rng.zipf(1.2, 3)}, row % 2) for row in range(2000)]
    assert not warnings_of(lambda: train(model, events))
    with pytest.warns(UserWarning, match="never seen 'note'"):
        model.predict_one({"note": "w1 w2"})


@pytest.mark.parametrize("pair", USUAL_PAIRS)
def test_files_and_python_know_the_same_labels(pair):
    negative, positive = map(str.upper, pair)
    file = io.BytesIO(f"a,y\n1,{positive}\n2,{negative}\n".encode())
    assert [y for _, y in ocmo.io.read(file, "y")] == [True, False]
    model = ocmo.ThresholdClassifier()
    train(model, [({}, positive), ({}, positive), ({}, negative)])
    assert model.confusion.tp + model.confusion.fn == 2
    assert list(model.predict_proba_one({})) == [negative, positive]
