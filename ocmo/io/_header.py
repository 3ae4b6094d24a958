"""The separator and the header of a CSV file, from its first lines."""

from __future__ import annotations

import collections
import csv
import functools
import itertools
import re
from collections.abc import Collection, Iterable
from typing import NamedTuple

from ocmo.common.text import shown
from ocmo.features.spelling import is_number, loose
from ocmo.io._cells import MAX_COLUMNS, TOO_MANY_COLUMNS
from ocmo.io._problems import ReadError, warn
from ocmo.io.options import Options

SPACES = "  "  # As a separator: any run of spaces and tabs.
# In the order in which they win a tie: a comma or a space is the likeliest to be part of a cell.
_SEPARATORS = "\t;|, "
_SAMPLE_ROWS, _SAMPLE_SIZE = 200, 2**16
TITLE_ROWS = 30
_LONGEST_WORDS = 2000
_QUOTED = re.compile(r'("(?:[^"\\\n]++|\\.)*")')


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


def single_spaced(text: str) -> str:
    parts = _QUOTED.split(text)
    parts[::2] = (
        re.sub(r"\t[ \t]*| [ \t]+", " ", part).replace(" \n", "\n").replace("\n ", "\n")
        for part in parts[::2]
    )
    parts[1::2] = (part.replace('\\"', '""') for part in parts[1::2])  # As R escapes a quote.
    return "".join(parts).strip(" ")


def find_header(
    name: str, text: bytes, separator: str | None, options: Options, expected: Collection[str]
) -> Header:
    """`expected` are names that the header is likely to have."""
    lines = text.decode().split("\n", 10 * _SAMPLE_ROWS)[:-1]
    if declared := re.fullmatch(r'"?sep=([!#-~\t ])"?[,;\t]*', lines[0], re.IGNORECASE):
        separator, lines[0] = separator or declared[1], ""
    wanted = {loose(name) for name in expected}
    marks = separator or _SEPARATORS + (options.like.get("separator") or "")
    samples = {mark: _rows(lines, mark) for mark in marks if mark == marks[0] or mark.encode() in text}
    if " " in samples:
        start = "\n".join(line[:_SAMPLE_SIZE] for line in lines[:_SAMPLE_ROWS])
        if re.search(r"  |^ | \t|\t ", re.sub('"[^"\\n]*"', "x", start), re.MULTILINE):  # It wins a tie.
            samples = {SPACES: _rows(map(single_spaced, lines), " "), **samples}
        elif '\\"' in start:
            samples[SPACES] = _rows(map(single_spaced, lines), " ")
    is_numbered = bool(wanted) and all(re.fullmatch("[1-9][0-9]{0,5}", name) for name in wanted)
    separator = _best_separator(samples, wanted, is_numbered or options.header is False, separator)
    if not (rows := samples[separator]):
        return Header(separator, [], len(lines), is_written=False)
    if not rows[0].cells:
        raise ReadError(f"{name} has {TOO_MANY_COLUMNS}")
    usual = _commonest([len(row.cells) for row in rows])
    first = next(position for position, row in enumerate(rows) if len(row.cells) >= usual)
    has_header = options.header
    if has_header is None:
        is_data = functools.partial(_is_data, rows=rows, positions=wanted if is_numbered else set())
        above = (
            row for row in rows[:first] if len(row.cells) > 1 and (not is_numbered or _names_any(row, wanted))
        )
        has_header = not all(map(is_data, [rows[first], *above]))
        has_header &= not (is_numbered and options.like.get("header") is False)
    if not has_header:
        body = [
            row
            for row in rows
            if row.width == rows[first].width
            and (options.header is False or len(row.cells) > 1 or is_data(row))
        ] or rows
        names = [str(position + 1) for position in range(max(len(row.cells) for row in body))]
        return Header(separator, names, body[0].first_line, is_written=False)
    later = (
        position
        for position in range(first + 1, min(len(rows), TITLE_ROWS))
        if len(rows[position].cells) >= usual
    )
    candidates = [
        *range(first, -1, -1),
        *(position for position in later if _may_be_header(position, rows, wanted)),
    ]
    # R writes no name above its row names.
    has_row_names = first > 0 and rows[first - 1].width == usual - 1 and _are_distinct(rows[first:])
    unnamed = first - (
        has_row_names
        and lines[rows[first - 1].first_line].startswith('"')
        and any(map(is_number, rows[first].cells))
    )
    chosen = next((position for position in candidates if _names_any(rows[position], wanted)), unnamed)
    names = [""] * (has_row_names and chosen == first - 1) + rows[chosen].cells
    if loose(bare := names[0].lstrip("# ")) in wanted and loose(names[0]) not in wanted:
        names[0] = bare  # numpy writes a header as a comment.
    return Header(separator, names, rows[chosen].next_line, follows_rows=chosen > first)


def _are_distinct(rows: list[_Row]) -> bool:
    return len({row.cells[0] for row in rows}) == len(rows)


def distinct_names(name: str, written: list[str], target: str | None) -> list[str]:
    """A name for every column, made up as pandas would where one is empty or repeated."""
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


def _is_data(row: _Row, rows: list[_Row], positions: set[str]) -> bool:
    """Whether a row is all numbers. Where columns go by position, one will do, or a label that recurs."""
    cells = [cell for cell in row.cells if cell]
    if len(cells) > 2 and cells == list(map(str, range(len(cells)))):
        return False  # The header that pandas gives to an array.
    if not positions or max(map(int, positions)) > row.width + (len(positions) > 1):
        return all(map(is_number, cells))
    place = slice(min(map(int, positions)) - 1, min(map(int, positions)))
    recurs = any(other.cells[place] == row.cells[place] and other.cells != row.cells for other in rows)
    return recurs or any(map(is_number, cells))


def _may_be_header(position: int, rows: list[_Row], wanted: set[str]) -> bool:
    """Below other rows, a header has no number, and the wanted name does not recur in its column."""
    cells = rows[position].cells
    named = [(column, cell) for column, cell in enumerate(cells) if loose(cell) in wanted]
    others = [row.cells for row in rows if row.cells != cells] if named else []
    recurs = any(other[column : column + 1] == [cell] for other in others for column, cell in named)
    return bool(named) and position + 1 < len(rows) and not recurs and not any(map(is_number, cells))


def _rows(lines: Iterable[str], separator: str) -> list[_Row]:
    """A row past the limit comes with no cells."""
    if separator == " ":  # numpy writes a header as a comment.
        lines = (line.removeprefix("# ") for line in lines)
    lines = list(itertools.islice(lines, 10 * _SAMPLE_ROWS))
    for text in lines:
        if (
            len(text) > MAX_COLUMNS
            and _QUOTED.sub("", text).rstrip(separator).count(separator) >= MAX_COLUMNS
        ):
            return [_Row([], MAX_COLUMNS + 1, 0, 0)]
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
    return any(loose(cell) in wanted for cell in [*row.cells, *(cell.lstrip("# ") for cell in row.cells[:1])])


def _best_separator(
    samples: dict[str, list[_Row]], wanted: set[str], is_numbered: bool, given: str | None
) -> str:
    def merit(separator: str) -> tuple[bool, bool, float]:
        rows = samples[separator]
        width = _commonest([row.width for row in rows] or [1])
        share = sum(row.width == width for row in rows) / len(rows) if width > 1 else 0.0
        is_named = not is_numbered and any(
            row.width > 1 and _names_any(row, wanted) for row in rows[:TITLE_ROWS]
        )
        if separator[0] == " " and not given:
            # But for a header or a title, words in a cell would not give every row as many.
            is_even = share > 0.9 or all(row.width == width for row in rows[1:])
            has_numbers = any(is_number(cell) for row in rows[-1:] for cell in row.cells[:100])
            share *= is_even and (is_named or is_numbered or (has_numbers and len(wanted) != 1))
        return (
            (is_named, separator[0] != " " and (share > 0.6 or len(rows) < 4), share)
            if share
            else (False, False, 0.0)
        )

    best = max(samples, key=merit)
    is_named, _, share = merit(best)
    # In a file of one column, a comma is part of a cell.
    is_single = not is_named and any(
        row.width == 1 and _names_any(row, wanted) for row in samples[best][:1] if len(wanted) == 1
    )
    return (given or "\t") if is_single or not share else best
