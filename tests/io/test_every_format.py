"""One random table, written in every format, gives the same events from each."""

import csv
import datetime
import io
import json
import random

import pyarrow as pa
import pytest

from tests.io.files import events, parquet, workbook

WORDS = ["red", "dark, blue", "it's", 'a "b"', "Zürich", "50% off"]
CODES = ["2", "007", "1.50", "5more"]
ARFF_TYPES = {"number": "numeric", "flag": "{false,true}", "date": 'date "dd/MM/yyyy HH:mm:ss"'}
DRAW = {
    "number": lambda rng: float(f"{rng.gauss(0, 1) * 10 ** rng.randint(-5, 8):.{rng.randint(1, 12)}g}"),
    "flag": lambda rng: rng.random() < 0.5,
    "date": lambda rng: datetime.datetime(2025, 1, 1) + datetime.timedelta(seconds=rng.randrange(10**8)),
    "word": lambda rng: rng.choice(WORDS),
    "code": lambda rng: rng.choice(CODES),
}


def random_table(seed, kinds):
    """Columns by name, which starts with the kind. Any cell may be missing, but for those of the label."""
    rng = random.Random(seed)
    n_rows = rng.randint(2, 9)
    names = [f"{kind}_{place}" for place, kind in enumerate(rng.choices(kinds, k=rng.randint(1, 7)))]
    table = {
        name: [None if rng.random() < 0.2 else DRAW[kind_of(name)](rng) for _ in range(n_rows)]
        for name in names
    }
    return table | {"flag_y": [DRAW["flag"](rng) for _ in range(n_rows)]}


def kind_of(name):
    return name.partition("_")[0]


def rows_of(table):
    return list(zip(*table.values(), strict=True))


def expected_of(table):
    return [
        ({name: cell for name, cell in zip(table, cells, strict=False) if cell is not None}, y)
        for *cells, y in rows_of(table)
    ]


def as_delimited(table, delimiter):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows([list(table), *rows_of(table)])
    return text.getvalue()


def as_jsonl(table):
    return "".join(
        json.dumps(dict(zip(table, row, strict=True)), default=str) + "\n" for row in rows_of(table)
    )


def as_parquet(table):
    return parquet(
        {
            name: pa.array(cells, pa.string()).dictionary_encode() if kind_of(name) == "code" else cells
            for name, cells in table.items()
        }
    )


def arff_cell(cell):
    if isinstance(cell, datetime.datetime):
        return cell.strftime("'%d/%m/%Y %H:%M:%S'")
    if isinstance(cell, str):
        return "'{}'".format(cell.replace("'", "\\'"))
    return "?" if cell is None else str(cell).lower()


def as_arff(table, is_sparse):
    types = ARFF_TYPES | {"word": "string", "code": "{" + ",".join(CODES) + "}"}
    lines = ["@relation r", *(f"@attribute {name} {types[kind_of(name)]}" for name in table), "@data"]
    for row in rows_of(table):
        pairs = (f"{place} {arff_cell(cell)}" for place, cell in enumerate(row) if cell is not False)
        lines.append("{" + ",".join(pairs) + "}" if is_sparse else ",".join(map(arff_cell, row)))
    return "\n".join(lines)


WRITERS = {
    "csv": lambda table: as_delimited(table, ","),
    "tsv": lambda table: as_delimited(table, "\t"),
    "jsonl": as_jsonl,
    "parquet": as_parquet,
    "xlsx": lambda table: workbook([list(table), *rows_of(table)]),
    "dense arff": lambda table: as_arff(table, is_sparse=False),
    "sparse arff": lambda table: as_arff(table, is_sparse=True),
}
DECLARE_CATEGORIES = ("parquet", "dense arff", "sparse arff")


@pytest.mark.parametrize("format", WRITERS)
def test_a_typed_table_reads_the_same(format):
    for seed in range(30):
        table = random_table(seed, list(DRAW))
        codes = [name for name in table if kind_of(name) == "code" and format not in DECLARE_CATEGORIES]
        assert events(WRITERS[format](table), "flag_y", dates=True, categorical=codes) == expected_of(
            table
        ), seed


@pytest.mark.parametrize(("format", "bar", "key"), [("libsvm", "", int), ("vw", "|", str)])
def test_a_table_of_numbers_reads_the_same_in_the_sparse_formats(format, bar, key):
    for seed in range(30):
        expected = [
            ({key(name.partition("_")[2]): value for name, value in x.items()}, y)
            for x, y in expected_of(random_table(seed, ["number"]))
        ]
        lines = (f"{y:d} {bar} " + " ".join(f"{name}:{x[name]}" for name in x) for x, y in expected)
        assert events("\n".join(lines), format=format) == expected, seed
