"""The header of a CSV file, from its first lines."""

from __future__ import annotations

import collections
import re
from collections.abc import Collection
from typing import NamedTuple

from ocmo.common.text import shown
from ocmo.features.spelling import is_number, loose
from ocmo.io._cells import TOO_MANY_COLUMNS
from ocmo.io._problems import ReadError, warn
from ocmo.io._separator import SAMPLE_LINES, SEPARATORS, TITLE_ROWS, Row, commonest, split_sample
from ocmo.io.options import Options


class Header(NamedTuple):
    separator: str
    names: list[str]
    n_lines: int  # How many lines come before the data.
    is_written: bool = True  # If not, the names are the columns' positions.
    follows_rows: bool = False  # Whether some of what is above it is as wide as the table.


def find_header(
    name: str, text: bytes, separator: str | None, options: Options, expected: Collection[str]
) -> Header:
    """`expected` are names that the header is likely to have."""
    lines = text.decode().split("\n", SAMPLE_LINES)[:-1]
    if declared := re.fullmatch(r'"?sep=([!#-~\t ])"?[,;\t]*', lines[0], re.IGNORECASE):
        separator = separator or declared[1]
        lines[0] = ""
    wanted = {loose(name) for name in expected}
    has_header = options.header
    positions = (
        sorted(map(int, wanted)) if all(re.fullmatch("[1-9][0-9]{0,5}", one) for one in wanted) else []
    )
    marks = separator or SEPARATORS + (options.like.get("separator") or "")
    separator, rows = split_sample(lines, marks, wanted, bool(positions) or has_header is False)
    if not rows:
        return Header(separator, [], len(lines), is_written=False)
    if not rows[0].cells:
        raise ReadError(f"{name} has {TOO_MANY_COLUMNS}")
    usual = commonest([len(row.cells) for row in rows])
    first = next(position for position, row in enumerate(rows) if len(row.cells) >= usual)
    if has_header is None and not (positions and options.like.get("header") is False):
        above = (
            row for row in rows[:first] if len(row.cells) > 1 and (not positions or row.names_any(wanted))
        )
        has_header = not all(_is_data(row, rows, positions) for row in [rows[first], *above])
    if has_header:
        return _written_header(separator, rows, first, wanted, lines)
    body = [row for row in rows[:first] if row.width == rows[first].width and _is_data(row, rows, positions)]
    body += [row for row in rows[first:] if row.width == rows[first].width]
    names = [str(position + 1) for position in range(max(len(row.cells) for row in body))]
    return Header(separator, names, body[0].first_line, is_written=False)


def _written_header(
    separator: str, rows: list[Row], first: int, wanted: set[str], lines: list[str]
) -> Header:
    """`first` is the first row that is as wide as most."""
    usual = commonest([len(row.cells) for row in rows])
    later = (
        place for place in range(first + 1, min(len(rows), TITLE_ROWS)) if len(rows[place].cells) >= usual
    )
    candidates = [*range(first, -1, -1), *(place for place in later if _may_be_header(place, rows, wanted))]
    # R quotes its header, and has no name in it for the names of the rows.
    are_distinct = len({row.cells[0] for row in rows[first:]}) == len(rows) - first
    is_short = first > 0 and rows[first - 1].width == usual - 1 and are_distinct
    is_from_r = (
        is_short and lines[rows[first - 1].first_line][:1] == '"' and any(map(is_number, rows[first].cells))
    )
    likeliest = first - 1 if is_from_r else first
    chosen = next((place for place in candidates if rows[place].names_any(wanted)), likeliest)
    names = list(rows[chosen].cells)
    if is_short and chosen == first - 1:
        names.insert(0, "")
    if loose(bare := names[0].lstrip("# ")) in wanted and loose(names[0]) not in wanted:
        names[0] = bare  # numpy writes a header as a comment.
    return Header(separator, names, rows[chosen].next_line, follows_rows=chosen > first)


def distinct_names(name: str, written: list[str], target: str | None) -> list[str]:
    """A name for every column, made up as pandas would where one is empty or repeated."""
    columns: dict[str, None] = {}
    taken = set(written)
    repeats = collections.Counter[str]()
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


def _is_data(row: Row, rows: list[Row], positions: list[int]) -> bool:
    """Whether a row is all numbers. Where columns go by position, one will do, or a label that recurs."""
    cells = [cell for cell in row.cells if cell]
    if len(cells) > 2 and cells == list(map(str, range(len(cells)))):
        return False  # The header that pandas gives to an array.
    if not positions or positions[-1] > row.width + (len(positions) > 1):
        return all(map(is_number, cells))
    place = slice(positions[0] - 1, positions[0])
    recurs = any(other.cells[place] == row.cells[place] and other.cells != row.cells for other in rows)
    return recurs or any(map(is_number, cells))


def _may_be_header(position: int, rows: list[Row], wanted: set[str]) -> bool:
    """Below other rows, a header has no number, and the wanted name does not recur in its column."""
    cells = rows[position].cells
    named = [(column, cell) for column, cell in enumerate(cells) if loose(cell) in wanted]
    others = [row.cells for row in rows if row.cells != cells] if named else []
    recurs = any(other[column : column + 1] == [cell] for other in others for column, cell in named)
    return bool(named) and position + 1 < len(rows) and not recurs and not any(map(is_number, cells))
