"""What ARFF, Parquet and Excel say of their cells is kept."""

import datetime

import pandas as pd
import pyarrow as pa
import pytest

import ocmo
from ocmo.io.source import Source
from tests.cli.commands import complaint
from tests.io.files import as_file, events, fails, features, parquet, warned, workbook


def arff(kind, cells):
    rows = "".join(f"{cell},{row % 2}\n" for row, cell in enumerate(cells))
    return f"@relation r\n@attribute c {kind}\n@attribute y {{0,1}}\n@data\n{rows}"


def column(content, **options):
    return [x.get("c") for x in features(content, **options)]


@pytest.mark.parametrize(
    ("kind", "cells", "expected"),
    [
        ("{1,2,many}", ["1", "2", "many"], ["1", "2", "many"]),
        ("{None,NA,some}", ["None", "NA", "?"], ["None", "NA", None]),
        ("{2024-01-01,2025-01-01}", ["2024-01-01"], ["2024-01-01"]),
        ("{no,yes}", ["no", "yes"], [0.0, 1.0]),
        ("{no,yes,maybe}", ["no", "yes"], ["no", "yes"]),
        ("string", ["12", "null", "?"], ["12", "null", None]),
        ("date yyMMdd", ["250403", "?"], [datetime.datetime(2025, 4, 3), None]),
        (
            "date \"d MMM yyyy 'at' h a Z\"",
            ["'3 Apr 2025 at 1 PM +0200'"],
            [datetime.datetime(2025, 4, 3, 11)],
        ),
        ("date % ISO", ["2025-04-03T11:00:00"], [datetime.datetime(2025, 4, 3, 11)]),
    ],
)
def test_arff_types(kind, cells, expected):
    assert column(arff(kind, cells), dates=True) == expected


def test_an_arff_cell_of_another_type_is_refused():
    fails("line 5: 'red' in column 'c' is not a number", arff("numeric", ["red", "blue"]), "y")
    fails(
        "line 6: '13/13/2025' .* no date",
        arff("date dd/MM/yyyy", ["01/02/2025", "13/13/2025"]),
        "y",
        dates=True,
    )


def test_a_category_named_none_is_one_in_later_files_and_live_events():
    source = Source(as_file(arff("{none,some}", ["none", "some"])), "y")
    list(source)
    (chunk,) = Source(as_file("c,z\nnone,1\nNA,1\n"), like=source.reading, labelled=False)
    assert list(chunk.X.events()) == [{"c": "none"}, {}]
    reader = ocmo.from_bytes(ocmo.to_bytes(ocmo.features.Reader.like(source.reading)))
    assert [reader.transform_one({"c": cell}) for cell in ("none", "NA")] == [{"c": "none"}, {}]


@pytest.mark.parametrize("cells", [[7, 8], ["none", "2"], [0.5, 1.5], [str(code) for code in range(25)] * 2])
def test_parquet_categories(cells):
    y = [row % 2 for row in range(len(cells))]
    from_pandas = pd.DataFrame({"c": pd.Categorical(cells), "y": y}).to_parquet()
    from_arrow = parquet({"c": pa.array(cells).dictionary_encode(), "y": y})
    assert column(from_pandas) == column(from_arrow) == list(map(str, cells))


@pytest.mark.parametrize(
    ("cells", "y", "expected"),
    [
        (["10", "20"], [0, 1], ["10", "20"]),
        (["10", "20"], ["0", "1"], [10.0, 20.0]),
        (["010", "20"], ["0", "1"], ["010", "20"]),
        (["1.5", "20"], [0, 1], [1.5, 20.0]),
    ],
)
def test_parquet_text_of_digits_is_a_code_unless_the_file_is_all_text(cells, y, expected):
    assert column(parquet({"c": cells, "y": y})) == expected


def test_a_far_date_in_the_timestamps_of_spark():
    dates = [datetime.datetime(9999, 12, 31), datetime.datetime(1, 1, 1)]
    file = parquet({"c": dates, "y": [0, 1]}, use_deprecated_int96_timestamps=True, store_schema=False)
    assert column(file, dates=True) == dates


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ([1.234, "2,5", -0.001, "n/a"], [1.234, 2.5, -0.001, None]),
        ([datetime.timedelta(days=2), 5], [172_800.0, 5.0]),
        (["007", "12"], ["007", "12"]),
        (["7", "12"], [7.0, 12.0]),
        ([1.5, "red", "blue"], ["1.5", "red", "blue"]),
    ],
)
def test_workbook_cells(cells, expected):
    assert column(workbook([["c", "y"], *([cell, row % 2] for row, cell in enumerate(cells))])) == expected


def test_formulas_that_were_never_worked_out_are_named():
    book = workbook([["a", "twice", "y"], [1, "=2*A2", 0]])
    assert warned("formulas in 'twice' have no stored result", book, "y") == [({"a": 1.0}, False)]
    assert features(book, drop="twice") == [{"a": 1.0}]


def test_the_sheet_is_the_one_with_the_data_unless_it_is_named():
    glossary = [["Column", "Meaning"], ["size", "in metres"], ["y", "1 if sold"], ["age", "in days"]]
    summary = [["y", "rows"], [0, 15], [1, 15]]
    book = workbook(glossary, summary, [["size", "y"], *([row % 3, row % 2] for row in range(30))])
    assert len(warned("only 'Sheet3' is read; sheet=", book, "y")) == 30
    assert features(book, sheet="sheet 2") == features(book, sheet=3) == [{"rows": 15.0}] * 2
    fails("no sheet 'Shet2'. Did you mean 'Sheet2'", book, "y", sheet="Shet2")
    fails("no Excel workbook", "x,y\n1,0\n", "y", sheet=1)


def test_labels_in_single_quotes():
    assert [y for _, y in events("x,y\n1,'no'\n2,'yes'\n", "y")] == [False, True]


def test_vw_features_with_no_name_go_by_place():
    assert events("1 | :2 a :3 |n :4\n", format="vw") == [({"0": 2.0, "a": 1.0, "1": 3.0, "n^0": 4.0}, True)]


def test_an_option_of_one_value_is_not_repeated(capsys):
    said = complaint(capsys, "evaluate a.csv --metric f1 --drop a --drop b --metric f2")
    assert "--metric: takes one value" in said
