"""One sheet of an Excel workbook. Its header is found as in CSV, and its numbers stay numbers."""

from __future__ import annotations

import csv
import datetime
import decimal
import functools
import io
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import openpyxl
import pyarrow as pa

from ocmo.common.text import listed, shown, suggestion
from ocmo.features.columns import has_leading_zeros, kind_of
from ocmo.features.spelling import NUMBER, loose
from ocmo.io._cells import Cells
from ocmo.io._files import File, damage_named
from ocmo.io._header import Header, distinct_names, find_header
from ocmo.io._problems import ReadError, warn
from ocmo.io._schema import Schema
from ocmo.io.options import Options

_ROWS_AT_ONCE = 4096
_ROWS_SAMPLED = 256  # To find a sheet's header, and to look for formulas.
_FEWEST_DATA_ROWS = 20  # A sheet with fewer is likely to be a summary.
_NUMBERS = (int, float, datetime.timedelta)

Row = tuple[int, Sequence[Any]]  # With its number in the sheet.


class Workbook:
    def __init__(self, file: File, options: Options, schema: Schema) -> None:
        self._file = file
        self._name = file.name
        self._options = options
        self._schema = schema

    def cells(self) -> Iterator[Cells]:
        sheet = self._chosen(self._sheets(has_results=True))
        rows = _filled_rows(sheet)
        first = self._next(rows, _ROWS_AT_ONCE)
        header = self._header(first)
        names = distinct_names(self._name, header.names, self._options.target)
        self._schema.is_numbered = not header.is_written
        self._schema.start(names, complete=True)
        number, written = first[header.n_lines - 1] if header.is_written else (0, None)
        if header.follows_rows:
            warn(self._name, f"row {number} is taken for the header, and the rows above it are skipped")
        if any(len(row) < len(names) or None in row for _, row in first[header.n_lines : _ROWS_SAMPLED]):
            self._warn_of_formulas(sheet, names)
        rows = (row for row in itertools.chain(first[header.n_lines :], rows) if row[1] != written)
        while some := self._next(rows, _ROWS_AT_ONCE):
            yield self._cells(some, names)

    def _sheets(self, has_results: bool) -> list[Any]:
        with damage_named(self._name):
            book = openpyxl.load_workbook(self._file.seekable(), read_only=True, data_only=has_results)
        for sheet in book.worksheets:
            sheet.reset_dimensions()  # Some programs state them wrongly.
        return book.worksheets

    def _next(self, rows: Iterator[Any], count: int) -> list[Any]:
        with damage_named(self._name):
            return list(itertools.islice(rows, count))

    def _chosen(self, sheets: list[Any]) -> Any:
        if self._options.sheet is not None:
            sheets = [self._named(sheets, str(self._options.sheet))]
        samples = {
            sheet: rows for sheet in sheets if (rows := self._next(_filled_rows(sheet), _ROWS_SAMPLED))
        }
        if not samples:
            which = "" if self._options.sheet is None else f"the sheet {shown(sheets[0].title)} of "
            raise ReadError(f"{which}{self._name} is empty")
        best = max(samples, key=lambda sheet: self._promise(sheet, samples[sheet]))
        if len(samples) > 1:
            warn(
                self._name, f"of its {len(samples)} sheets only {shown(best.title)} is read; sheet= picks one"
            )
        return best

    def _named(self, sheets: list[Any], asked: str) -> Any:
        by_name = {str(place): sheet for place, sheet in enumerate(sheets, 1)}
        by_name |= {spell(sheet.title): sheet for spell in (loose, str) for sheet in sheets}
        if (sheet := by_name.get(asked, by_name.get(loose(asked)))) is None:
            titles = [sheet.title for sheet in sheets]
            raise ReadError(
                f"{self._name} has no sheet {shown(asked)}.{suggestion(asked, titles)} "
                f"Its sheets are {listed(titles)}"
            )
        return sheet

    def _promise(self, sheet: Any, rows: list[Row]) -> tuple[bool, ...]:
        """Signs that a sheet holds the data, the strongest first. A glossary has the columns' names too."""
        header = self._header(rows)
        body = rows[header.n_lines :]
        return (
            not set(map(loose, header.names)).isdisjoint(map(loose, self._schema.expected)),
            not header.follows_rows,
            sheet.sheet_state == "visible",
            len(body) >= _FEWEST_DATA_ROWS,
            any(isinstance(cell, _NUMBERS) for _, row in body for cell in row),
        )

    def _header(self, rows: list[Row]) -> Header:
        width = max(len(row) for _, row in rows)
        text = io.StringIO()
        csv.writer(text, lineterminator="\n").writerows(
            [" ".join((_text(cell) or "").splitlines()) for cell in row] + [""] * (width - len(row))
            for _, row in rows[:_ROWS_SAMPLED]
        )
        return find_header(self._name, text.getvalue().encode(), ",", self._options, self._schema.expected)

    def _warn_of_formulas(self, sheet: Any, names: list[str]) -> None:
        """A program that writes a workbook may leave its formulas for Excel to work out."""
        written = next(one for one in self._sheets(has_results=False) if one.title == sheet.title)
        unsolved = {
            name: None
            for results, formulas in self._next(zip(sheet.rows, written.rows, strict=True), _ROWS_SAMPLED)
            for name, result, formula in zip(names, results, formulas, strict=False)
            if formula.data_type == "f" and result.data_type == "n" and result.value is None
            if self._schema.is_used(name)
        }
        if unsolved:
            warn(
                self._name,
                f"formulas in {listed(unsolved)} have no stored result, so those cells are missing; open the "
                "workbook in a spreadsheet and save it",
            )

    def _cells(self, rows: list[Row], names: list[str]) -> Cells:
        for number, row in rows:
            if len(row) > len(names):
                cause = f"the header has {len(names)} columns and this row has {len(row)}"
                raise ReadError(f"{self._name}, row {number}: {cause}")
        columns = {
            name: self._column(name, [row[place] if place < len(row) else None for _, row in rows])
            for place, name in enumerate(names)
        }
        return Cells(columns, len(rows), functools.partial(_place, [number for number, _ in rows]))

    def _column(self, name: str, cells: list[Any]) -> pa.Array:
        schema = self._schema
        types = set(map(type, cells)) - {type(None)}
        needs_spelling = schema.needs_spelling(name) or schema.is_target(name)
        if types.issubset(_NUMBERS) and not needs_spelling:
            return pa.array([None if cell is None else float(_number(cell)) for cell in cells], pa.float64())
        texts = pa.array(map(_text, cells), pa.string())
        if types == {str} and has_leading_zeros(texts):
            schema.settle(name)
        if needs_spelling or types.isdisjoint(_NUMBERS):
            return texts
        if (schema.kind(name) or kind_of(name, texts)) != NUMBER:
            return texts
        return pa.array([_with_no_mark(cell) if type(cell) in _NUMBERS else _text(cell) for cell in cells])


def _filled_rows(sheet: Any) -> Iterator[Row]:
    """Without the empty cells at their ends."""
    for number, row in enumerate(sheet.values, 1):
        cells = list(row)
        while cells and (cells[-1] is None or (type(cells[-1]) is str and not cells[-1].strip())):
            cells.pop()
        if cells:
            yield number, cells


def _number(cell: Any) -> Any:
    return cell.total_seconds() if isinstance(cell, datetime.timedelta) else cell


def _text(cell: Any) -> str | None:
    return None if cell is None else str(_number(cell)).replace("\r", " ")


def _with_no_mark(cell: Any) -> str:
    """1.234 as 1234e-3, which is the same whichever decimal mark the texts beside it have."""
    sign, digits, exponent = decimal.Decimal(repr(_number(cell))).as_tuple()
    return f"{'-' * sign}{''.join(map(str, digits))}e{exponent}"


def _place(numbers: list[int], row: int) -> str:
    return f"row {numbers[row]}"
