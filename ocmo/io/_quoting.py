"""Where the rows and cells of CSV text end, given that a quoted cell may hold separators and line ends.

pyarrow lets an unclosed quote swallow the rows after it, and counts rows where a user needs lines.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

from ocmo.common.text import shown
from ocmo.io._blocks import MAX_LINE, Block, count_lines, too_long
from ocmo.io._problems import ReadError

# Atomic groups stand in for a possessive `(...)*+`, which is faulty before Python 3.11.5.
_OPENED = rb'"[^"]*+(?>(?:""[^"]*+)*)'
_QUOTED = _OPENED + b'"'
# pyarrow has a cost per column and block, so a wide file gets longer blocks.
_BYTES_PER_COLUMN = 2**15
_LONGEST_BLOCK = 2**25


class Rows(NamedTuple):
    """Whole rows, the line of the first, and whether quotes in them mark cells."""

    text: bytes
    line: int
    has_quotes: bool


class Quoting:
    def __init__(self, separator: bytes) -> None:
        self.separator = separator
        mark = re.escape(separator)
        pad = b"" if separator == b" " else b" *+"
        cell = rb'(?:%b%b%b|(?!%b")[^%b\n]*+)' % (pad, _QUOTED, pad, pad, mark)
        self._cell = re.compile(rb"(%b)[%b\n]" % (cell, mark))
        self._row = re.compile(rb'[^"\n]*+\n|%b(?>(?:%b%b)*)\n' % (cell, mark, cell))
        self._rows = re.compile(rb"(?>(?:(?>%b))*)" % self._row.pattern)
        self._open_row = re.compile(rb"(?>(?:%b%b)*)%b%b\Z" % (cell, mark, pad, _OPENED))
        self._tight = re.compile(rb'(?>(?:(?:%b|(?! *+")[^%b\n]*+)[%b\n])*)' % (_QUOTED, mark, mark))
        self._padded = re.compile(rb"(?<![^%b\n])%b(%b)%b(?=[%b\n])" % (mark, pad, _QUOTED, pad, mark))

    def whole_rows(self, name: str, blocks: Iterator[Block], width: int) -> Iterator[Rows]:
        text = b""
        line = 0
        size = min(_BYTES_PER_COLUMN * width, _LONGEST_BLOCK)
        enough = size
        may_quote = True
        for block in itertools.chain(blocks, [None]):
            if block is not None:
                if not text:
                    line = block.line
                text += block.text
                if len(text) < enough:
                    continue
            has_quotes = may_quote and b'"' in text
            end = match.end() if has_quotes and (match := self._rows.match(text)) else len(text)
            if end < len(text) and not (block and self._open_row.match(text, end)):
                if not self._is_unquoted(text, width):
                    raise ReadError(
                        f"{name}, line {line + count_lines(text[:end])}: a quoted cell is not closed, or "
                        f"holds a quote that is not doubled: {shown(text[end:].splitlines()[0])}"
                    )
                end = len(text)
                has_quotes = False
                may_quote = False
            if end:
                yield Rows(text[:end], line, has_quotes)
            if end < len(text):
                line += count_lines(text[:end])
            text = text[end:]
            if len(text) > MAX_LINE:
                raise too_long(name, line, "; is a closing quote missing?")
            enough = max(size, min(2 * len(text), MAX_LINE))  # So that a long cell is scanned few times.

    def _is_unquoted(self, text: bytes, width: int) -> bool:
        """Tab-separated text is often written with no quoting at all, so that a quote is a character."""
        lines = [line for line in text.split(b"\n") if line]
        if self.separator != b"\t" or any(line.count(b"\t") != width - 1 for line in lines):
            return False
        return 4 * sum(bool(self._padded.search(line + b"\n")) for line in lines) <= len(lines)

    def each_row(self, rows: Rows) -> list[bytes]:
        return self._row.findall(rows.text) if rows.has_quotes else rows.text.splitlines(keepends=True)

    def cells(self, row: bytes, has_quotes: bool) -> list[bytes]:
        """As they are written, quotes and all."""
        return self._cell.findall(row) if has_quotes and b'"' in row else row[:-1].split(self.separator)

    def unpadded(self, text: bytes) -> bytes:
        """Without spaces before an opening quote, after which pyarrow would take it for a character."""
        is_tight = b' "' not in text or self._tight.fullmatch(text)
        return text if is_tight else self._padded.sub(rb"\1", text)
