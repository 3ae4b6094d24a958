"""The separator and the header of a CSV file, from its first lines."""

from __future__ import annotations

import collections
import csv
import itertools
import re
from collections.abc import Collection
from typing import NamedTuple

from ocmo.common.text import shown
from ocmo.features.spelling import is_number, loose
from ocmo.io._cells import MAX_COLUMNS
from ocmo.io._problems import ReadError, warn

# In the order in which they win a tie: a comma or a space is the likeliest to be part of a cell.
_SEPARATORS = "\t;|, "
_SAMPLE_ROWS, _SAMPLE_SIZE = 200, 2**16
_TITLE_ROWS = 30
_LONGEST_WORDS = 2000


class Header(NamedTuple):
    separator: str
    names: list[str]
    n_lines: int  # How many lines come before the data.
    is_written: bool = True  # If not, the names are the columns' positions.
    follows_rows: bool = False  # Whether some of what is above it is as wide as the table.


class _Row(NamedTuple):
    cells: list[str]  # Stripped, and without the empty ones at the end.
    width: int
    first_line: int
    next_line: int


def find_header(text: bytes, separator: str | None, likely: str | None, expected: Collection[str]) -> Header:
    """`expected` are names that the header is likely to have, and `likely` is one more separator to try."""
    lines = text.decode().split("\n", 10 * _SAMPLE_ROWS)[:-1]
    if declared := re.fullmatch(r'"?sep=([!#-~\t ])"?[,;\t]*', lines[0], re.IGNORECASE):
        separator, lines[0] = separator or declared[1], ""
    wanted = {loose(name) for name in expected}
    samples = {mark: _rows(lines, mark) for mark in separator or _SEPARATORS + (likely or "")}
    separator = separator or _best_separator(samples, wanted)
    rows = samples[separator]
    if not rows:
        return Header(separator, [], len(lines), is_written=False)
    usual = _commonest([len(row.cells) for row in rows])
    first = next(position for position, row in enumerate(rows) if len(row.cells) >= usual)
    if _is_data(rows[first], wanted) and all(
        _is_data(row, wanted) or len(row.cells) < 2 for row in rows[:first]
    ):
        body = [row for row in rows if row.width == rows[first].width and _is_data(row, wanted)]
        names = [str(position + 1) for position in range(max(len(row.cells) for row in body))]
        return Header(separator, names, body[0].first_line, is_written=False)
    later = [
        position
        for position in range(first + 1, min(len(rows), _TITLE_ROWS))
        if len(rows[position].cells) >= usual
    ]
    candidates = [
        *range(first, -1, -1),
        *(position for position in later if _may_be_header(position, rows, wanted)),
    ]
    chosen = next((position for position in candidates if _names_any(rows[position], wanted)), first)
    return Header(separator, rows[chosen].cells, rows[chosen].next_line, follows_rows=chosen > first)


def distinct_names(name: str, written: list[str], target: str | None) -> list[str]:
    """A name for every column, made up as pandas would where one is empty or repeated."""
    if len(written) > MAX_COLUMNS:
        raise ReadError(f"{name} has {len(written):,} columns, above the limit of {MAX_COLUMNS:,}")
    columns: dict[str, None] = {}
    taken, repeats = set(written), collections.Counter[str]()
    for position, cell in enumerate(written):
        base = column = cell.replace("\n", " ") or f"Unnamed: {position}"
        while column in columns or (column != base and column in taken):
            repeats[base] += 1
            column = f"{base}.{repeats[base]}"
        columns[column] = None
    for base in repeats:
        if target is not None and loose(base) == loose(target):
            raise ReadError(f"{name}: several columns are named {shown(base)}, so the target is unclear")
        warn(name, f"several columns are named {shown(base)}; the later ones get a number after the name")
    return list(columns)


def _is_data(row: _Row, wanted: set[str]) -> bool:
    """Whether a row is all numbers, or has some while the columns are asked for by position."""
    cells = [cell for cell in row.cells if cell]
    if len(cells) > 2 and cells == list(map(str, range(len(cells)))):
        return False  # The header that pandas gives to an array.
    by_position = wanted and wanted <= set(map(str, range(1, row.width + 1)))
    return (any if by_position else all)(map(is_number, cells))


def _may_be_header(position: int, rows: list[_Row], wanted: set[str]) -> bool:
    """Below other rows, a header has no number, and the wanted name does not recur in its column."""
    cells = rows[position].cells
    named = [(column, cell) for column, cell in enumerate(cells) if loose(cell) in wanted]
    others = [row.cells for row in rows if row.cells != cells] if named else []
    recurs = any(other[column : column + 1] == [cell] for other in others for column, cell in named)
    return bool(named) and position + 1 < len(rows) and not recurs and not any(map(is_number, cells))


def _rows(lines: list[str], separator: str) -> list[_Row]:
    # Words are cut short, since the csv module refuses a long cell.
    plain = re.compile(f'([^"{re.escape(separator)}]{{1,{_LONGEST_WORDS}}})[^"{re.escape(separator)}]*')
    shortened = ((plain.sub(r"\1", line) if len(line) > 2**16 else line) + "\n" for line in lines)
    reader = csv.reader(shortened, delimiter=separator, skipinitialspace=separator != " ")
    rows, line, size = [], 0, 0
    try:
        for cells in itertools.islice(reader, _SAMPLE_ROWS):
            width, cells = len(cells), [cell.strip() for cell in cells]
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                rows.append(_Row(cells, width, line, reader.line_num))
            line, size = reader.line_num, size + width
            if size > _SAMPLE_SIZE and len(rows) > 10:
                break
    except csv.Error:
        pass  # The rows so far are the sample.
    return rows


def _commonest(widths: list[int]) -> int:
    counts = collections.Counter(widths)
    return max(counts, key=lambda width: (width > 1, counts[width], width))


def _names_any(row: _Row, wanted: set[str]) -> bool:
    return any(loose(cell) in wanted for cell in row.cells)


def _best_separator(samples: dict[str, list[_Row]], wanted: set[str]) -> str:
    def merit(separator: str) -> tuple[bool, bool, float]:
        rows = samples[separator]
        width = _commonest([row.width for row in rows] or [1])
        if width == 1:
            return False, False, 0.0
        share = sum(row.width == width for row in rows) / len(rows)
        is_named = any(row.width > 1 and _names_any(row, wanted) for row in rows[:_TITLE_ROWS])
        if separator == " " and not (is_named and share > 0.9):
            return False, False, 0.0
        return is_named, separator != " ", share

    best = max(samples, key=merit)
    is_named, _, share = merit(best)
    # In a file of one column, a comma is part of a cell.
    is_single = not is_named and any(
        row.width == 1 and _names_any(row, wanted) for row in samples[best][:1] if len(wanted) == 1
    )
    return "\t" if is_single or not share else best
