import csv
import io

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ocmo.io import _blocks, _csv, _quoting
from ocmo.io._csv_kernel import split_cells
from ocmo.io.source import Source
from tests.io.files import as_file, events, fails, features, parquet, warned

CLEAN = "amount,city,y\n1250.5,Zürich,1\n-3,Paris,0\n,Zürich,0\n"
EVENTS = [
    ({"amount": 1250.5, "city": "Zürich"}, True),
    ({"amount": -3.0, "city": "Paris"}, False),
    ({"city": "Zürich"}, False),
]
HEADER, BODY = CLEAN.split("\n", 1)

VARIANTS = {
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "spaces": CLEAN.replace("\n,", "\nNA,").replace(",", " "),
    "aligned columns": "  amount   city  y\n  1250.5 Zürich  1\n      -3  Paris\t0 \n      NA Zürich  0\n",
    "single spaces around an empty cell": CLEAN.replace(",", " "),
    "numpy's header": "# " + CLEAN.replace("\n,", "\nnan,").replace(",", " "),
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace("1250.5", "1.250,5"),
    "quoted decimal commas": CLEAN.replace("1250.5", '"1250,5"'),
    "thousands": CLEAN.replace("1250.5", '"1,250.5"'),
    "Excel's sep line": "sep=^\n" + CLEAN.replace(",", "^"),
    "BOM": "\ufeff" + CLEAN,
    "UTF-16": CLEAN.encode("utf-16"),
    "UTF-16 without a mark": CLEAN.encode("utf-16-be"),
    "UTF-32": CLEAN.encode("utf-32"),
    "decomposed accents": CLEAN.replace("ü", "u\u0308"),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "DOS end of file": CLEAN + "\x1a",
    "blank rows": "\n" + CLEAN.replace("\n", '\n\n,,\n  \n"",""\n'),
    "title": "Payments of March\n\nBy: me, today\n" + CLEAN,
    "padded title": "Payments,,\nExported,2024,\n,,\n" + CLEAN,
    "comments above": "# one\n# two\n" + CLEAN,
    "spaces around cells": CLEAN.replace(",", " , "),
    "spaces around quotes": CLEAN.replace(",Paris,", ',  "Paris" ,'),
    "all quoted": "".join(f'"{line}"\n'.replace(",", '","') for line in CLEAN.splitlines()),
    "trailing separators": CLEAN.replace("\n", ",,\n"),
    "trailing separators in rows": f"{HEADER}\n" + BODY.replace("\n", ",\n"),
    "trailing separator in the header": f"{HEADER},\n{BODY}",
    "two files joined": CLEAN.replace("-3", f"\ufeff{HEADER}\n-3"),
    "label case": CLEAN.replace(",y", ", Y ").replace(",1\n", ", TRUE\n").replace(",0\n", ",False \n"),
}


@pytest.mark.parametrize("name", VARIANTS)
def test_variants_read_as_the_clean_file(name, monkeypatch):
    assert events(VARIANTS[name], "y") == EVENTS
    monkeypatch.setattr(_csv, "_WIDE", 2)
    assert events(VARIANTS[name], "y") == EVENTS


def test_a_mark_before_the_target_an_empty_cell_and_a_label_of_zero():
    assert events("\ufeffy,a,b\n0,,2\n", "y") == [({"b": 2.0}, False)]


def test_a_guessed_encoding_is_announced(small_blocks):
    late = f"{HEADER}\n" + "1,Paris,0\n2,Rome,1\n" * 50 + BODY
    assert warned("is read as cp1252", late.encode("cp1252"), "y")[-3:] == EVENTS


@pytest.mark.parametrize("encoding", ["cp1251", "shift_jis", "iso2022_jp", "utf-8-sig", "utf-16-le"])
def test_a_named_encoding_is_used(encoding):
    assert features("a,y\nДэ,1\n".encode(encoding), encoding=encoding) == [{"a": "Дэ"}]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        (b"1,Paris", "the header has 3 columns and this row has 2"),
        (b"1,Paris,0,7", "the header has 3 columns and this row has 4"),
        (b'1,"Paris,0', "a quoted cell is not closed"),
        (b'1,"Paris "the" city",0', "a quoted cell .* not doubled"),
        (b"about 5,Paris,0", "'about 5' in column 'amount' is not a number"),
        (b"inf,Paris,0", "column 'amount' is inf"),
        (b"1,Paris,", "the label is missing"),
        (b"1,Paris,maybe", "cannot tell whether the label 'maybe'"),
        (b"1,Z\xfcrich,0", "the text is not valid utf-8; name the right encoding"),
        (b"1,Paris\0,0", "a zero byte"),
    ],
)
def test_a_faulty_row_is_refused_with_its_line(small_blocks, row, cause):
    rows = '1.5,"Zürich,\nCH",1\n\n2,Rome,0\n'.encode() * 40
    fails(f"the file, line 163: {cause}", f"Title\n{HEADER}\n".encode() + rows + row + b"\n" + rows, "y")


def test_an_unclosed_quote_at_the_end_swallows_no_rows():
    fails("line 2: a quoted cell is not closed", 'y,a\n1,"x\n0,y\n1,z\n', "y")


def test_rows_under_no_header_at_all(small_blocks):
    fails("line 301: the header has 0 columns", '""\n' * 300 + "a\n")


def test_quotes_within_a_cell_are_characters():
    assert features('a,y\n5" nail,1\n6" nail,0\n') == [{"a": '5" nail'}, {"a": '6" nail'}]


def test_tab_separated_text_may_have_no_quoting():
    rows = features('y\ta\n1\t"Hi" he said\n0\t"open\n1\tplain\n')
    assert [x["a"] for x in rows] == ['"Hi" he said', '"open', "plain"]
    fails("line 3: a quoted cell", 'y\ta\n"1"\t"x"\n"0"\t"open\n"1"\t"z"\n', "y")


@given(
    st.lists(st.lists(st.text('ab ,;"\t\né', max_size=8), min_size=2, max_size=2), max_size=25),
    st.sampled_from(",;\t"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.sampled_from(["\n", "\r\n"]),
    st.integers(16, 80),
)
@settings(max_examples=150)
def test_what_the_csv_module_writes_comes_back_however_blocks_fall(rows, separator, quoting, end, size):
    text = io.StringIO()
    writer = csv.writer(text, delimiter=separator, quoting=quoting, lineterminator=end)
    writer.writerows([["p", "y", "q"], *([p, 1, q] for p, q in rows)])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_blocks, "BLOCK_SIZE", size)
        patch.setattr(_quoting, "_BYTES_PER_COLUMN", 1)
        chunks = list(Source(as_file(text.getvalue()), keep=["p", "q"], labelled=False))
    assert [list(row) for chunk in chunks for row in zip(*chunk.kept.values(), strict=True)] == rows


def test_repeated_and_empty_names():
    rows = warned("several columns are named 'a'", "a,a,,a.1,y\n1,2,3,4,1\n", "y")
    assert rows == [({"a": 1.0, "a.2": 2.0, "Unnamed: 2": 3.0, "a.1": 4.0}, True)]
    assert warned("taken for a row index", ",a,y\n0,5,1\n", "y") == [({"a": 5.0}, True)]
    fails("so the target is unclear", "y,a,y\n1,2,1\n", "y")


def test_a_file_without_a_header_has_numbered_columns():
    assert events("1,5,\n0,6,7\n1,8,9\n", 1) == [
        ({"2": 5.0}, True),
        ({"2": 6.0, "3": 7.0}, False),
        ({"2": 8.0, "3": 9.0}, True),
    ]
    assert events("39,clerk,yes\n50,cook,no\n", 3)[0] == ({"1": 39.0, "2": "clerk"}, True)
    assert events("0,1,2\n5,6,1\n", 2) == [({"0": 5.0, "1": 6.0}, True)]


def test_a_label_given_as_the_target_does_not_turn_a_row_into_the_header():
    fails("no column 'spam'.*'label', 'text'", "label,text\nham,hi\nspam,win\nham,yo\nspam,cash\n", "spam")


def test_skipping_rows_as_wide_as_the_table_is_announced():
    assert warned("line 2 is taken for the header", "Money,Place,Outcome\n" + CLEAN, "y") == EVENTS


def test_a_comma_in_a_file_of_one_column_is_no_separator():
    (chunk,) = Source(as_file("p\n0,5\n0,25\n"), score="p", labelled=False)
    assert chunk.X.column("p").tolist() == [0.5, 0.25]


def test_long_rows_are_refused(monkeypatch, small_blocks):
    for module in (_blocks, _quoting):
        monkeypatch.setattr(module, "MAX_LINE", 1000)
    fails("line 5: the row is longer than the limit", CLEAN + "7" * 2000, "y")
    fails("line 5: .* is a closing quote missing", CLEAN + '1,"' + "text\n" * 2000, "y")


def test_too_many_columns_are_refused():
    fails("more than the limit of 100,000 columns", parquet({"v": [[1] * 100_001], "y": [1]}), "y")
    fails("more than the limit of 100,000 columns", "a," * 100_000 + "y\n", "y")
    fails("more than the limit of 100,000 columns", '{"a": [' + "1," * 100_000 + "1]}", "y")


def test_what_r_and_numpy_write():
    table = '"amount" "city" "y"\n"1" 1250.5 "Zürich" TRUE\n"2" -3 "Paris" FALSE\n"3" NA "Zürich" FALSE\n'
    for text in table, table.replace(" ", "\t"), '"",' + table.replace(" ", ","):
        assert warned("row index", text, "y") == EVENTS
    assert warned("row index", '"a" "y"\n"1" "5\\" nail" 1\n"2" "b c" 0\n', "y")[0][0] == {"a": '5" nail'}
    for options, target, name in (
        ({}, 1, "2"),
        ({"header": "y x"}, "y", "x"),
        ({"header": "y,x", "delimiter": ","}, "y", "x"),
    ):
        np.savetxt(file := io.BytesIO(), [[1, 0.1], [0, -2]], **options)
        assert events(file.getvalue(), target) == [({name: 0.1}, True), ({name: -2.0}, False)]


def test_no_header_is_seen_or_can_be_said():
    assert events("1.5 red 0\n7 blue 1\n", 3)[0] == ({"1": 1.5, "2": "red"}, False)
    assert events("ham\tlunch\nspam\tprize\nham\tlater\n", 1)[0] == ({"2": "lunch"}, False)
    fails("if those are a row, set header=False", "ham,lunch\nspam,prize\n", 1)
    assert events("ham,lunch\nspam,prize\n", 1, header=False) == [
        ({"2": "lunch"}, False),
        ({"2": "prize"}, True),
    ]
    assert events("2023,2024,7\n5,6,1\n", 7, header=True) == [({"2023": 5.0, "2024": 6.0}, True)]


@pytest.mark.parametrize(
    ("cell", "encoding"),
    [
        ("São Paulo", "cp1252"),
        ("Málaga", "cp1252"),
        ("Tromsø", "cp1252"),
        ("Zürich", "cp1252"),
        ("Москва и область", "cp1251"),
        ("おおさか", "cp932"),
    ],
)
def test_a_rare_accent_is_enough_for_the_guess(cell, encoding):
    rows = "Rio,0\nLima,1\n" * 200
    assert warned("encoding=", f"city,y\n{rows}{cell},1\n{rows}".encode(encoding), "y")[400][0] == {
        "city": cell
    }


CELLS = st.sampled_from(
    ["1", "-2.5", "1e3", "007", "", " 4", "NA", "1,5", "1.234", "red", "1e", ".", "1e400", "x"]
)


@given(
    st.lists(st.lists(CELLS, min_size=2, max_size=4), max_size=4), st.sampled_from(",;\t"), st.integers(0, 9)
)
@settings(max_examples=400)
def test_the_kernel_reads_as_pyarrow_does(odd_rows, separator, place):
    rows = [[str(row), f"{row}.5"[: 3 - 2 * (place % 2)], "red"] for row in range(9)]
    rows[place:place] = odd_rows
    text = "".join(separator.join(row) + "\n" for row in [["x", "y", "z"], *rows])

    def outcome(least):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(_csv, "_WORTH_COMPILING", least)
            try:
                return events(text)
            except (ValueError, UserWarning) as error:
                return str(error)

    assert outcome(0) == outcome(2**30)


@pytest.mark.parametrize("least_for_kernel", [0, 2**30])
@pytest.mark.parametrize("part", ["0,1,y\n5,6,1\n7,8,0\n", "  0   1  y\n  5   6  1\n  7   8  0\n"])
def test_a_repeated_header_is_no_row_though_its_names_are_numbers(part, least_for_kernel, monkeypatch):
    monkeypatch.setattr(_csv, "_WORTH_COMPILING", least_for_kernel)
    assert events(part * 2, target="y") == [({"0": 5.0, "1": 6.0}, True), ({"0": 7.0, "1": 8.0}, False)] * 2


def test_ordinary_rows_never_leave_the_kernel():
    text, is_number = np.frombuffer(b"1,a,-2.5\n,bc,3e2\n", np.uint8), np.array([True, False, True])
    numbers, words, ends = np.empty((2, 2)), np.empty(len(text), np.uint8), np.empty(2, np.int32)
    assert split_cells(text, ord(","), is_number, numbers, words, ends)
    assert (words[:3].tobytes(), ends.tolist(), str(numbers.tolist())) == (
        b"abc",
        [1, 3],
        "[[1.0, nan], [-2.5, 300.0]]",
    )
    assert not split_cells(text, ord(","), is_number, numbers, words, ends[:1])


@pytest.mark.parametrize(
    ("text", "target", "first"),
    [
        ('y a b\n1 "C:\\" "x  z"\n0 "d" "e"\n', "y", {"a": "C:\\", "b": "x  z"}),
        ("Report\n2020,y\n87.5,0\n36.5,1\n", None, {"2020": 87.5, "y": 0.0}),
        ("# made today\n1 2 0\n0 1 7\n", 1, {"2": 2.0, "3": 0.0}),
        ('1 "a,b"\n0 "c"\n0 "d"\n1 "e"\n', 1, {"2": "a,b"}),
    ],
)
def test_what_only_looks_like_r_or_a_header(text, target, first):
    assert events(text, target)[0][0] == first
