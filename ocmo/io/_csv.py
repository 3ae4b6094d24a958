"""CSV and its kin. pyarrow parses; this tidies the rows that it would refuse, and knows their lines."""

from __future__ import annotations

import contextlib
import functools
import itertools
import re
from collections.abc import Iterator

import pyarrow as pa
from pyarrow import csv

from ocmo.base.rows.arrow import whole
from ocmo.common.text import shown
from ocmo.io._cells import Cells
from ocmo.io._header import distinct_names, find_header
from ocmo.io._lines import Block
from ocmo.io._problems import ReadError, warn
from ocmo.io._quoting import Quoting, Rows
from ocmo.io._schema import Schema
from ocmo.io.options import Options

_NO_DECIMAL_MARK = "\x01"
_COMMONLY_MISSING = ["", "NA", "N/A", "null", "NULL", "None", "?"]


class Csv:
    def __init__(self, name: str, options: Options, schema: Schema, separator: str | None) -> None:
        self._name, self._options, self._schema, self._given = name, options, schema, separator

    def cells(self, blocks: Iterator[Block]) -> Iterator[Cells]:
        body = self._read_header(next(blocks))
        for rows in self._quoting.whole_rows(self._name, itertools.chain([body], blocks), len(self._names)):
            if (table := self._table(rows)) is not None:
                columns = dict(zip(self._names, map(whole, table.columns), strict=True))
                yield Cells(columns, table.num_rows, functools.partial(self._place, rows))

    def _read_header(self, block: Block) -> Block:
        """Returns what follows it."""
        options, schema = self._options, self._schema
        header = find_header(block.text, self._given, options.like.get("separator"), schema.expected)
        *above, body = block.text.split(b"\n", header.n_lines)
        line = block.line + header.n_lines
        self._header = above[-1] + b"\n" if header.is_written else None
        self._names = distinct_names(self._name, header.names, options.target)
        self._quoting = Quoting(header.separator.encode())
        self._blank = re.compile(rb'\n(?:[ \t%b]|"")+\n' % re.escape(self._quoting.separator))
        schema.numbers.separator = header.separator
        schema.start(self._names, complete=True)
        if header.follows_rows:
            warn(self._name, f"line {line - 1} is taken for the header, and the rows above it are skipped")
        return Block(body, line)

    def _table(self, rows: Rows) -> pa.Table | None:
        if not rows.text.strip():
            return None
        if not (self._blank.search(b"\n" + rows.text) or (self._header and self._header in rows.text)):
            with contextlib.suppress(pa.ArrowInvalid):
                return self._parsed(rows.text, rows.has_quotes)
        text = b"".join(self._fitted(row, line, rows.has_quotes) for row, line in self._data_rows(rows))
        return self._parsed(text, rows.has_quotes) if text else None

    def _parsed(self, text: bytes, has_quotes: bool) -> pa.Table:
        text = self._quoting.unpadded(text) if has_quotes else text
        blocks = csv.ReadOptions(column_names=self._names, use_threads=False, block_size=len(text) + 1)
        dialect = csv.ParseOptions(
            delimiter=self._quoting.separator.decode(),
            quote_char='"' if has_quotes else False,
            newlines_in_values=has_quotes,
        )
        strings = dict.fromkeys(self._names, pa.string())
        if numbers := dict.fromkeys(self._schema.plain_numbers(), pa.float64()):
            decimal = self._schema.numbers.decimal or _NO_DECIMAL_MARK
            types = csv.ConvertOptions(
                column_types=strings | numbers, decimal_point=decimal, null_values=_COMMONLY_MISSING
            )
            with contextlib.suppress(pa.ArrowInvalid):  # Some cell needs a closer look.
                return csv.read_csv(pa.BufferReader(text), blocks, dialect, types)
        return csv.read_csv(pa.BufferReader(text), blocks, dialect, csv.ConvertOptions(column_types=strings))

    def _data_rows(self, rows: Rows) -> Iterator[tuple[bytes, int]]:
        """Each row and its line, but for blank ones and repeats of the header."""
        line = rows.line
        for row in self._quoting.each_row(rows):
            if row not in (b"\n", self._header) and not self._blank.match(b"\n" + row):
                yield row, line
            line += row.count(b"\n")

    def _fitted(self, row: bytes, line: int, has_quotes: bool) -> bytes:
        """The row without any empty cells beyond the header's."""
        cells, width = self._quoting.cells(row, has_quotes), len(self._names)
        if len(cells) < width or any(cell.strip(b' "') for cell in cells[width:]):
            raise ReadError(
                f"{self._name}, line {line}: the header has {width} columns and this row has {len(cells)}, "
                f"with {self._quoting.separator.decode()!r} as the separator: {shown(row[:-1])}"
            )
        return self._quoting.separator.join(cells[:width]) + b"\n"

    def _place(self, rows: Rows, row: int) -> str:
        return f"line {next(itertools.islice(self._data_rows(rows), row, None))[1]}"
