"""CSV and its kin. pyarrow parses; this tidies the rows that it would refuse, and knows their lines."""

from __future__ import annotations

import contextlib
import functools
import itertools
import re
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
from pyarrow import csv

from ocmo._kernels.steps import JIT
from ocmo.base.rows.arrow import whole
from ocmo.common.text import shown
from ocmo.features import spelling
from ocmo.io._blocks import Block, count_lines
from ocmo.io._cells import Cells
from ocmo.io._csv_kernel import split_cells
from ocmo.io._header import Header, distinct_names, find_header
from ocmo.io._problems import ReadError, warn
from ocmo.io._quoting import Quoting, Rows
from ocmo.io._schema import Schema
from ocmo.io._separator import SPACES, single_spaced
from ocmo.io.options import Options

_NO_DECIMAL_MARK = "\x01"
_WORTH_COMPILING = 2**18  # In bytes.
_WIDE = 10_000  # pyarrow takes 10 kB for each column, so more than this are parsed as one.
_PLAIN_NUMBER = re.compile(rb"-?[0-9.]+([eE][-+]?[0-9]+)?")
_COMMONLY_MISSING = ["", "NA", "N/A", "null", "NULL", "None", "?"]


class Csv:
    def __init__(self, name: str, options: Options, schema: Schema) -> None:
        self._name = name
        self._options = options
        self._schema = schema
        self._header: bytes | None = None

    def cells(self, blocks: Iterator[Block], separator: str | None) -> Iterator[Cells]:
        block = next(blocks)
        header = find_header(self._name, block.text, separator, self._options, self._schema.expected)
        *above, body = block.text.split(b"\n", header.n_lines)
        line = block.line + header.n_lines
        self._header = _as_parsed(above[-1] + b"\n", header) if header.is_written else None
        self._schema.is_numbered = not header.is_written
        names = distinct_names(self._name, header.names, self._options.target)
        self._schema.start(names, complete=True)
        if header.follows_rows:
            warn(self._name, f"line {line - 1} is taken for the header, and the rows above it are skipped")
        return self.rows_under(header._replace(names=names), itertools.chain([Block(body, line)], blocks))

    def rows_under(self, header: Header, blocks: Iterator[Block]) -> Iterator[Cells]:
        self._names = header.names
        self._quoting = Quoting(header.separator[0].encode())
        self._has_number_names = any(map(spelling.is_number, header.names))
        self._blank = re.compile(rb'\n(?:[ \t%b]|"")+\n' % re.escape(self._quoting.separator))
        self._schema.numbers.separator = header.separator[0]
        blocks = (Block(_as_parsed(text, header), line) for text, line in blocks)
        for rows in self._quoting.whole_rows(self._name, blocks, len(self._names)):
            if columns := self._by_kernel(rows) or self._table(rows):
                yield Cells(columns, len(columns[self._names[0]]), functools.partial(self._place, rows))

    def _by_kernel(self, rows: Rows) -> dict[str, pa.Array] | None:
        text = rows.text
        mark = self._quoting.separator
        schema = self._schema
        if rows.has_quotes or len(text) < _WORTH_COMPILING or not JIT or mark not in b",;|\t ":
            return None
        if self._has_number_names and self._repeats_header(text):  # Any other header stops the kernel.
            return None
        if b"." in text and not schema.numbers.has_points(mark != b"," and b"," in text):
            return None
        first = zip(self._names, text[: text.index(b"\n")].split(mark), strict=False)
        numbers = set(schema.plain_numbers({name for name, cell in first if _PLAIN_NUMBER.fullmatch(cell)}))
        is_number = np.array([name in numbers for name in self._names])
        if len(self._names) * (n_rows := count_lines(text)) > len(text):
            return None
        others = [name for name in self._names if name not in numbers]
        values = np.empty((len(numbers), n_rows))
        words = np.empty(len(text), np.uint8)
        ends = np.zeros(len(others) * n_rows + 1, np.int32)
        if not split_cells(np.frombuffer(text, np.uint8), mark[0], is_number, values, words, ends[1:]):
            return None
        if schema.numbers.decimal is None and b"." in text and (values % 1 > 0).any():
            schema.numbers.decimal = "."
        cells = pa.StringArray.from_buffers(
            len(ends) - 1, pa.py_buffer(ends), pa.py_buffer(words[: ends[-1]].copy())
        )
        columns = dict(zip(itertools.compress(self._names, is_number), map(pa.array, values), strict=True))
        columns |= _dealt(cells, others)
        return {name: columns[name] for name in self._names}

    def _table(self, rows: Rows) -> dict[str, pa.Array] | None:
        if not rows.text.strip():
            return None
        names = self._names
        numbers = self._schema.plain_numbers()
        mark = self._quoting.separator
        is_tidy = not (self._blank.search(b"\n" + rows.text) or self._repeats_header(rows.text))
        if is_tidy and 0 < len(names) <= _WIDE:
            with contextlib.suppress(pa.ArrowInvalid):
                return self._parsed(rows.text, rows.has_quotes, names, numbers)
        if not (fitted := [self._fitted(row, line, rows.has_quotes) for row, line in self._data_rows(rows)]):
            return None
        if len(names) <= _WIDE:
            return self._parsed(
                b"".join(mark.join(row) + b"\n" for row in fitted), rows.has_quotes, names, numbers
            )
        text = (mark + b"\n").join([*itertools.chain(*fitted), b""])
        return _dealt(self._parsed(text, rows.has_quotes, ["cells", "end"], [])["cells"], names)

    def _parsed(
        self, text: bytes, has_quotes: bool, names: list[str], numbers: list[str]
    ) -> dict[str, pa.Array]:
        text = self._quoting.unpadded(text) if has_quotes else text
        blocks = csv.ReadOptions(column_names=names, use_threads=False, block_size=len(text) + 1)
        dialect = csv.ParseOptions(
            delimiter=self._quoting.separator.decode(),
            quote_char='"' if has_quotes else False,
            newlines_in_values=has_quotes,
        )
        types = csv.ConvertOptions(
            column_types=dict.fromkeys(names, pa.string()) | dict.fromkeys(numbers, pa.float64()),
            decimal_point=self._schema.numbers.decimal or _NO_DECIMAL_MARK,
            null_values=_COMMONLY_MISSING,
        )
        try:
            table = csv.read_csv(pa.BufferReader(text), blocks, dialect, types)
        except pa.ArrowInvalid:
            if numbers:  # Some cell needs a closer look.
                return self._parsed(text, has_quotes, names, [])
            raise
        return dict(zip(names, map(whole, table.columns), strict=True))

    def _repeats_header(self, text: bytes) -> bool:
        return self._header is not None and (text.startswith(self._header) or b"\n" + self._header in text)

    def _data_rows(self, rows: Rows) -> Iterator[tuple[bytes, int]]:
        """Each row and its line, but for blank ones and repeats of the header."""
        line = rows.line
        for row in self._quoting.each_row(rows):
            if row not in (b"\n", self._header) and not self._blank.match(b"\n" + row):
                yield row, line
            line += row.count(b"\n")

    def _fitted(self, row: bytes, line: int, has_quotes: bool) -> list[bytes]:
        """The row's cells, without any empty ones beyond the header's."""
        cells = self._quoting.cells(row, has_quotes)
        width = len(self._names)
        if len(cells) < width or any(cell.strip(b' "') for cell in cells[width:]):
            raise ReadError(
                f"{self._name}, line {line}: the header has {width} columns and this row has {len(cells)}, "
                f"with {self._quoting.separator.decode()!r} as the separator: {shown(row[:-1])}"
            )
        return cells[:width]

    def _place(self, rows: Rows, row: int) -> str:
        _, line = next(itertools.islice(self._data_rows(rows), row, None))
        return f"line {line}"


def _as_parsed(text: bytes, header: Header) -> bytes:
    return single_spaced(text.decode()).encode() if header.separator == SPACES else text


def _dealt(cells: pa.Array, names: list[str]) -> dict[str, pa.Array]:
    """Columns, from their cells row by row."""
    if len(names) > 1:
        cells = cells.take(np.arange(len(cells)).reshape(-1, len(names)).T.ravel())
    size = len(cells) // max(len(names), 1)
    return {name: cells.slice(place * size, size) for place, name in enumerate(names)}
