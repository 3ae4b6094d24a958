"""JSON Lines and Parquet, whose values have types and may be nested."""

import datetime
import gzip
import json
from decimal import Decimal

import pandas as pd
import pyarrow as pa
import pytest

from ocmo.io import _jsonl
from ocmo.io.source import Source
from tests.io.files import as_file, events, fails, features, jsonl, parquet, warned

NESTED = [
    {"n": 1, "user": {"age": 30.5, "city": "Oslo"}, "tags": ["a", "b", "a"], "v": [1, 2], "y": True},
    {"n": None, "user": None, "tags": [], "v": [3], "y": False},
]
FLAT = [
    {"n": 1.0, "user.age": 30.5, "user.city": "Oslo", "tags:a": 1.0, "tags:b": 1.0, "v.0": 1.0, "v.1": 2.0},
    {"v.0": 3.0},
]


@pytest.mark.parametrize("write", [jsonl, parquet])
def test_nested_values(write):
    assert features(write(NESTED)) == FLAT
    assert features(write(NESTED), drop=["User", "tags", "v"]) == [{"n": 1.0}, {}]
    assert events(write([{"x": 1, "meta": {"y": "yes"}}]), "meta.y") == [({"x": 1.0}, True)]
    fails("no column 'usr'", write(NESTED), "y", drop="usr")


def test_json_types_may_vary_and_keys_may_come_late(small_blocks):
    rows = [{"x": 1, "y": row % 2} for row in range(60)]
    rows += [{"x": "2.5", "y": "yes", "late": "red", "junk": 1}, {"y": False, "x": 3.5, " late": "\ud83d!"}]
    assert events(jsonl(rows), "y", drop="junk")[-2:] == [
        ({"x": 2.5, "late": "red"}, True),
        ({"x": 3.5, "late": "?!"}, False),
    ]


def test_objects_with_few_keys_in_common_come_in_small_tables(monkeypatch):
    monkeypatch.setattr(_jsonl, "_MOST_CELLS", 400)
    text = jsonl({f"word{row}": 1, "y": row % 2} for row in range(100))
    assert features(text) == [{f"word{row}": 1.0} for row in range(100)]
    assert max(len(chunk.X.matrix.values) for chunk in Source(as_file(text), "y")) <= 400


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('{"x": 1, "y": 1', "not valid JSON"),
        ('{"x": 1, "y": 1} {"x": 1, "y": 1}', "not valid JSON"),
        ("null", "this is not an object"),
        ('{"x": 1, "x": 2, "y": 1}', "the key 'x' appears twice"),
        ('{"x": "lots", "y": 1}', "'lots' in column 'x' is not a number"),
        ('{"x": 1}', "the label is missing"),
        ('{"y": 1, "z": ' + "[" * 100_000 + "]" * 100_000 + "}", "the object is nested too deeply"),
    ],
    ids=lambda text: text[:30],
)
def test_a_faulty_json_line_is_refused_with_its_number(line, cause):
    rows = jsonl({"x": 1, "y": row % 2} for row in range(101))
    fails(f"line 103: {cause}", f"{rows}\n{line}\n{rows}", "y")


def test_a_json_document_is_told_apart():
    fails("one object on each line", json.dumps(NESTED), "y")
    fails("one object on each line", json.dumps(NESTED[0], indent=2), "y")


def test_json_keeps_text_exact():
    text = '{"a": 1.50, "b": "007", "c": "2024-03-01", "d": 12345678901234567890123}\n'
    for name, cell in {"a": "1.50", "b": "007", "c": "2024-03-01", "d": "12345678901234567890123"}.items():
        (chunk,) = Source(as_file(text), keep=name, drop=set("abcd") - {name}, labelled=False)
        assert chunk.kept[name].tolist() == [cell]


def test_parquet_types():
    table = {
        "small": pa.array([0.5], pa.float32()),
        "big": pa.array([2**63], pa.uint64()),
        "money": [Decimal("1.10")],
        "flag": [True],
        "code": pa.array(["007"]).dictionary_encode(),
        "wait": [datetime.timedelta(minutes=1)],
        "nothing": [None],
        "day": [datetime.date(2024, 3, 1)],
        "at": pa.array([1], pa.timestamp("ns", "UTC")),
        "y": [1.0],
    }
    expected = {"small": 0.5, "big": 2.0**63, "money": 1.1, "flag": 1.0, "code": "007", "wait": 60.0}
    assert warned("holds dates or times", parquet(table), "y") == [(expected, True)]
    assert features(parquet(table), drop="at", categorical="day") == [expected | {"day": "2024-03-01"}]


def test_the_index_that_pandas_saves_is_no_feature():
    frame = pd.DataFrame({"x": [1, 2, 3], "y": [0, 1, 0]}, index=[7, 3, 9])
    assert features(frame.to_parquet())[0] == {"x": 1}


def test_parquet_faults():
    fails("row 1: column 'x' holds list<.*drop=", parquet({"x": [[{"a": 1}]], "y": [1]}), "y")
    rows = parquet({"x": [1.0] * 30, "y": [0, 1] * 12 + [None] * 6}, row_group_size=10)
    fails("row 25: the label is missing", rows, "y")
    fails("truncated, damaged or not Parquet", rows[:-20], "y")
    plain = parquet({"x": ["Oslo"], "y": [1]}, compression="none")
    fails("damaged .*UTF8", plain.replace(b"Oslo", b"Os\xffo"), "y")


def test_parquet_may_be_compressed_as_a_whole():
    assert features(gzip.compress(parquet(NESTED))) == FLAT
