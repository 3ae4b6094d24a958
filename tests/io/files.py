"""Reading from memory, for the tests of the readers."""

import io
import json
import warnings

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import ocmo
from ocmo.io import ReadError, ReadWarning


def as_file(content):
    return io.BytesIO(content.encode() if isinstance(content, str) else content)


def events(content, target=None, **options):
    """The events of a file that must give no warning."""
    with warnings.catch_warnings():
        warnings.simplefilter("error", ReadWarning)
        return list(ocmo.io.read(as_file(content), target, **options))


def warned(match, content, target=None, **options):
    with pytest.warns(ReadWarning, match=match):
        return list(ocmo.io.read(as_file(content), target, **options))


def fails(match, content, target=None, **options):
    with pytest.raises(ReadError, match=match):
        events(content, target, **options)


def features(content, target="y", **options):
    return [x for x, _ in events(content, target, **options)]


def one_column(cells, separator="\t"):
    return f"x{separator}y\n" + "".join(f"{cell}{separator}{row % 2}\n" for row, cell in enumerate(cells))


def as_csv(rows):
    lines = [rows[0], *(row.values() for row in rows)]
    return "".join(",".join("" if cell is None else str(cell) for cell in line) + "\n" for line in lines)


def jsonl(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def parquet(table, **options):
    file = io.BytesIO()
    pq.write_table(
        pa.Table.from_pylist(table) if isinstance(table, list) else pa.table(table), file, **options
    )
    return file.getvalue()


def workbook(*sheets):
    book = openpyxl.Workbook()
    for rows in sheets:
        sheet = book.create_sheet()
        for row in rows:
            sheet.append(row)
    book.save(file := io.BytesIO())
    return file.getvalue()
