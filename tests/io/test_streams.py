"""Where the bytes come from, and the shapes in which rows come out."""

import builtins
import bz2
import datetime
import gzip
import io
import json
import lzma
import sys
import zipfile

import numpy as np
import pyarrow as pa
import pytest

import ocmo
from ocmo.io import ReadError, ReadWarning, _blocks
from ocmo.io.source import Source
from tests.helpers import linear_rows, train
from tests.io.files import as_csv, as_file, events, fails, jsonl, parquet, warned, workbook

TABLE = "x,y\n1,1\n2,0\n4,1\n8,0\n9,1\n"


class Trickle:
    """A pipe at its worst: no seek, and a few bytes at a time."""

    def __init__(self, content):
        self.file = as_file(content)

    def read(self, size):
        return self.file.read(min(size, 3))


def zstd(content):
    return pa.compress(content, "zstd", asbytes=True)


def zipped(members):
    with zipfile.ZipFile(archive := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as writer:
        for name, content in members.items():
            writer.writestr(name, content)
    return archive.getvalue()


def mixed_rows(n):
    X, y = linear_rows(n)
    words = ["", "free cash", "see you", "cash me"]
    return [
        {"a": a or None, "note": words[row % 4], "kind": "uvw"[row % 3], "b": b, "w": 1 + row % 2, "y": label}
        for row, ((a, b, *_), label) in enumerate(zip(X.tolist(), y.tolist(), strict=True))
    ]


def as_libsvm(rows):
    return "".join(f"{row['y']:d} {index % 7}:{row['b']} {9 + index}:1\n" for index, row in enumerate(rows))


@pytest.mark.parametrize("compress", [bytes, gzip.compress, bz2.compress, lzma.compress, zstd])
def test_content_decides_and_not_the_name(tmp_path, monkeypatch, compress):
    content = compress(TABLE[:9].encode()) + compress(TABLE[9:].encode())
    (path := tmp_path / "rows.parquet.zip").write_bytes(content)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(as_file(content)))
    for location in (path, str(path), "-", Trickle(content)):
        assert list(ocmo.io.read(location, "y")) == events(TABLE, "y")
    assert not sys.stdin.closed


def test_a_truncated_or_damaged_file(tmp_path):
    content = gzip.compress(TABLE.encode() + b"7,1\n3,0\n" * 50, compresslevel=0)
    (path := tmp_path / "rows.gz").write_bytes(content[:-10])
    with pytest.raises(ReadError, match=r"rows\.gz: the compressed file is truncated"):
        list(ocmo.io.read(path, "y"))
    fails("is damaged .CRC", content.replace(b"7,1", b"6,1"), "y")
    for compress in (bz2.compress, lzma.compress):
        fails("is truncated", compress(TABLE.encode())[:-9], "y")


def test_files_of_other_kinds():
    np.save(array := io.BytesIO(), [1])
    fails("a numpy, pickle or MATLAB file", array.getvalue())
    fails("HTML document", "<!DOCTYPE html><p>Not found")
    fails("an office document", zipped({"mimetype": "", "content.xml": ""}))
    fails("a saved model", ocmo.to_bytes(ocmo.metrics.F1()))
    fails("zero byte", bytes(range(128)) * 4)
    fails("is empty", " \n\n")
    assert events("x,y\n", "y") == []


def test_a_reader_left_early_closes_its_file(tmp_path, monkeypatch):
    (path := tmp_path / "rows.csv").write_text(TABLE)
    opened, real_open = [], open

    def watched(name, *arguments, **options):
        file = real_open(name, *arguments, **options)
        opened.extend([file] * (name == path))
        return file

    monkeypatch.setattr(builtins, "open", watched)
    for row, _ in enumerate(ocmo.io.read(path, "y"), 1):
        if row == 2:
            assert not opened[0].closed
            break
    assert opened[0].closed
    assert len(list(ocmo.io.read(path, "y"))) == 5


@pytest.mark.parametrize("write", [as_csv, jsonl, as_libsvm])
def test_the_reader_stays_close_behind_its_caller(small_blocks, write):
    file = as_file(write(mixed_rows(2000)))
    next(Source(file, "y", text=() if write is as_libsvm else "note", rows=10).pieces())
    assert file.tell() <= 8192 + 4 * _blocks.BLOCK_SIZE


@pytest.mark.parametrize(
    "options", [{"format": "xls"}, {"separator": ";;"}, {"decimal": ";"}, {"encoding": "hex"}, {"rows": 0}]
)
def test_a_bad_option_is_refused_at_the_call(options):
    with pytest.raises(ValueError, match=f"{next(iter(options))} must"):
        ocmo.io.read_batches("absent.csv", **options)


def test_a_text_file_object_is_refused():
    with pytest.raises(TypeError, match="opened with 'rb'"):
        ocmo.io.read(io.StringIO(TABLE))


@pytest.mark.parametrize("write", [as_csv, jsonl, parquet, as_libsvm])
@pytest.mark.parametrize("hash_bits", [None, 12])
def test_events_batches_and_chunks_teach_the_same(small_blocks, write, hash_bits):
    content = write(mixed_rows(150))
    options = {} if write is as_libsvm else {"text": "note", "drop": "w"}
    models = [ocmo.cpe.Logistic(hash_bits=hash_bits) for _ in range(3)]
    train(models[0], events(content, "y", **options))
    batches = list(ocmo.io.read_batches(as_file(content), "y", rows=40, **options))
    assert [len(y) for _, y in batches] == [40, 40, 40, 30]
    for X, y in batches:
        models[1].learn_many(X, y)
    for X, y, _, _ in Source(as_file(content), "y", **options):
        models[2].learn_many(X, y)
    assert models[1].weights == pytest.approx(models[0].weights, rel=1e-9)
    assert models[2].weights == pytest.approx(models[0].weights, rel=1e-9)


def test_every_table_format_gives_the_same_events_and_report():
    rows, options = mixed_rows(100), {"text": "note", "weight": "w"}
    expected = events(as_csv(rows), "y", **options)
    assert events(jsonl(rows), "y", **options) == events(parquet(rows), "y", **options) == expected
    batches = ocmo.io.read_batches(as_file(jsonl(rows)), "y", **options)
    reports = [ocmo.evaluate.progressive(ocmo.ThresholdClassifier(), data) for data in (expected, batches)]
    assert tuple(reports[0].confusion) == tuple(reports[1].confusion)
    assert reports[0].confusion.total == 150


def test_rows_without_features_still_count():
    assert [len(X) for X, _ in ocmo.io.read_batches(as_file(TABLE), "y", drop="x", rows=2)] == [2, 2, 1]
    assert events(TABLE, "y", drop="x")[:2] == [({}, True), ({}, False)]


def test_sparse_batches_are_the_callers_own_and_never_narrow():
    first, second = (X for X, _ in ocmo.io.read_batches(as_file("1 5:1\n0 2:1\n"), rows=1))
    second *= 2
    assert first.shape == second.shape == (1, 6)
    assert second.toarray().tolist() == [[0, 0, 2, 0, 0, 0]]


def test_kept_columns_are_exact_and_no_features(tmp_path, small_blocks):
    (path := tmp_path / "rows.csv").write_text("Key,x,y\n" + "007,1,ham\n 1.0,2,Spam\n,3,ham\n" * 50)
    source = Source(path, "y", keep=["key"])
    fractions, chunks = zip(*((source.fraction, chunk) for chunk in source), strict=True)
    assert np.concatenate([chunk.kept["key"] for chunk in chunks]).tolist() == ["007", " 1.0", ""] * 50
    assert next(chunks[0].X.events()) == {"x": 1.0}
    assert sorted(fractions) == list(fractions)
    assert (source.fraction, source.label_names) == (1, ("ham", "Spam"))


def reading_of(content, *arguments, **options):
    source = Source(as_file(content), *arguments, **options)
    list(source)
    return json.loads(json.dumps(source.reading))


def read_like(reading, content, **options):
    chunks = Source(as_file(content), like=reading, **{"labelled": False} | options)
    return [x for chunk in chunks for x in chunk.X.events()]


def test_a_later_file_is_read_like_the_first():
    first = "id,Zip,note,x,y\n1,A1,Hi,2.5,cat\n2,B2,yo,1,dog\n"
    like = reading_of(first, "y", positive="dog", drop="id", text="note")
    expected = [{"Zip": "007", "note:12": 1.0, "x": 3.0}]
    assert read_like(like, "ZIP;note;x;new;id\n007;12;3;4;5\n") == expected
    assert read_like(like, '{"zip": "007", "note": "12", "x": 3, "y": null}') == expected
    assert read_like(like, "Zip,note,x,y\n007,12,3,cat\n", labelled=True) == expected
    assert read_like(like, "Zip,note\n007,\n", drop="x") == [{"Zip": "007"}]
    assert read_like(like, "Zip,note,x\n007,12,3\n", keep="x") == expected
    with pytest.warns(ReadWarning, match="no row has 'x'"):
        read_like(like, '{"zip": "007", "note": "12"}')
    for content, cause in [
        ("Zips,note,x\n1,2,3\n", "lacks 'Zip', which the model learned from. Did you mean 'Zips'"),
        ("Zip,note,x\n1,2,red\n", "line 2: 'red' in column 'x' is not a number"),
        ("1 1:2\n", "knows its features by name"),
    ]:
        with pytest.raises(ReadError, match=cause):
            read_like(like, content)


def test_a_later_file_with_none_of_the_columns_is_not_told_to_drop_them():
    like = reading_of("a,b,y\n1,x,1\n2,z,0\n", "y")
    for options, hint in ({}, "Its columns are '3', 'x'$"), ({"header": False}, "needs a header that names"):
        with pytest.raises(ReadError, match=hint):
            read_like(like, "3,x\n4,z\n", **options)
    with pytest.warns(ReadWarning, match="all rows score alike"):
        assert read_like(like, "a,b\n3,x\n", drop="a,b") == [{}]


def test_the_first_files_layout_settles_only_what_is_unclear():
    like = reading_of("x;c;y\n1,5;Дэ;1\n".encode("cp1251"), "y", encoding="cp1251")
    assert read_like(like, "x;c\n1.234;Дэ\n".encode("cp1251")) == [{"x": 1234.0, "c": "Дэ"}]
    assert read_like(like, "x,c\n1.234,Дэ\n") == [{"x": 1.234, "c": "Дэ"}]


def test_a_zip_that_holds_one_table(tmp_path):
    content = zipped({"data/": "", "data/rows.csv": TABLE, "README.txt": "Hi", "__MACOSX/._rows.csv": "\0"})
    (path := tmp_path / "rows").write_bytes(content)
    assert list(ocmo.io.read(path, "y")) == list(ocmo.io.read(Trickle(content), "y")) == events(TABLE, "y")
    assert events(zipped({"a.parquet": parquet({"y": [1]})}), "y") == [({}, True)]
    fails("holds 'train.csv', 'test.csv'", zipped({"train.csv": TABLE, "test.csv": TABLE}), "y")
    fails("is damaged", content[:-30], "y")


def test_a_workbook():
    day = datetime.datetime(2025, 3, 1, 12)
    rows = [
        ["Payments"],
        [],
        ["x", "code", "at", "y"],
        [1.234, 'a,"b"', day, True],
        [],
        [None, None, None, False],
    ]
    expected = [({"x": 1.234, "code": 'a,"b"', "at": day}, True), ({}, False)]
    assert (
        events(workbook(rows), "y", dates=True)
        == events(zipped({"a.xlsx": workbook(rows)}), "y", dates=True)
        == expected
    )
    assert warned("only 'Sheet2' is read", workbook([["notes"]], rows), "y", dates=True) == expected
    fails("row 7: the label is missing", workbook([*rows, [5]]), "y", dates=True)
    fails("is empty", workbook([]))


def test_a_later_file_with_labels_of_its_own():
    like = reading_of("x,y\n1,high\n2,low\n", "y", positive="high")
    assert [chunk.y.tolist() for chunk in Source(as_file("x,y\n1,high.\n2,low.\n"), like=like)] == [
        [True, False]
    ]
    assert len(read_like(like, "x,y\n2,low\n3,middle\n", labelled=True)) == 2
    with pytest.raises(ReadError, match=r"no row has the positive label 'high'.*'H', 'L'"):
        read_like(like, "x,y\n1,H\n2,L\n", labelled=True)


def test_no_hint_leads_a_trained_model_astray():
    like = reading_of("1,9,0.5\n0,1,0.7\n", 1)
    assert read_like(like, ",9,0.5\n") == [{"2": 9.0, "3": 0.5}]
    for content, cause in (
        ("9,0.5\n", "even if empty. The label's is 1$"),
        ("1,9,0.5\n0,red,1\n", "correct it$"),
    ):
        with pytest.raises(ReadError, match=cause):
            read_like(like, content)
    with pytest.warns(ReadWarning, match="learned '2' as a number"):
        read_like(like, "1,9,0.5\n", categorical=2)
