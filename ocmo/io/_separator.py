"""The separator of a CSV file, and its first rows as that splits them."""

from __future__ import annotations

import collections
import csv
import itertools
import re
from collections.abc import Iterable
from typing import NamedTuple

from ocmo.features.spelling import is_number, loose
from ocmo.io._cells import MAX_COLUMNS

# In the order in which they win a tie: a comma or a space is the likeliest to be part of a cell.
SEPARATORS = "\t;|, "
SPACES = "  "  # As a separator: any run of spaces and tabs.
SAMPLE_LINES = 2000  # Far more than the rows, since a quoted cell may span lines.
TITLE_ROWS = 30  # A header is looked for this far down.
_SAMPLE_ROWS = 200
_SAMPLE_SIZE = 2**16  # In cells, or in characters of a line. Bounds the work on a wide file.
_FEWEST_SAMPLE_ROWS = 10  # However wide the file, the sample has more.
_LONG_LINE = 2**16  # In characters. A longer one might hold a cell that the csv module refuses.
_LONGEST_WORDS = 2000  # In characters: what is kept of a cell in such a line.
_CELLS_TRIED = 100  # Of a row, in looking for a number.
# Of the rows, the share that a separator gives the usual width.
_EVEN_SHARE = 0.9  # Spaces need this much, since they also part words.
_BEATS_SPACES_SHARE = 0.6  # With this much, any other separator wins over spaces.
_FEWEST_FOR_SHARE = 4  # With fewer rows the share says nothing.
_QUOTED = re.compile(r'("(?:[^"\\\n]++|\\.)*"?)')


class Row(NamedTuple):
    cells: list[str]  # Stripped, and without the empty ones at the end.
    width: int
    first_line: int
    next_line: int

    def names_any(self, wanted: set[str]) -> bool:
        return not wanted.isdisjoint(
            map(loose, [*self.cells, *(cell.lstrip("# ") for cell in self.cells[:1])])
        )


def single_spaced(text: str) -> str:
    parts = _QUOTED.split(text)
    parts[::2] = (
        re.sub(r"\t[ \t]*| [ \t]+", " ", part).replace(" \n", "\n").replace("\n ", "\n")
        for part in parts[::2]
    )
    parts[1::2] = (part.replace('\\"', '""') for part in parts[1::2])  # As R escapes a quote.
    return "".join(parts).strip(" ")


def _rows(lines: Iterable[str], separator: str) -> list[Row]:
    """A row past the limit comes with no cells."""
    if separator == " ":  # numpy writes a header as a comment.
        lines = (line.removeprefix("# ") for line in lines)
    lines = list(lines)
    for text in lines:
        if (
            len(text) > MAX_COLUMNS
            and _QUOTED.sub("", text).rstrip(separator).count(separator) >= MAX_COLUMNS
        ):
            return [Row([], MAX_COLUMNS + 1, 0, 0)]
    # Words are cut short, since the csv module refuses a long cell.
    plain = re.compile(f'([^"{re.escape(separator)}]{{1,{_LONGEST_WORDS}}})[^"{re.escape(separator)}]*')
    shortened = ((plain.sub(r"\1", line) if len(line) > _LONG_LINE else line) + "\n" for line in lines)
    reader = csv.reader(shortened, delimiter=separator, skipinitialspace=separator != " ")
    rows = []
    line = 0
    size = 0
    try:
        for cells in itertools.islice(reader, _SAMPLE_ROWS):
            width = len(cells)
            cells = [cell.strip() for cell in cells]
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                rows.append(Row(cells, width, line, reader.line_num))
            line = reader.line_num
            size = size + width
            if size > _SAMPLE_SIZE and len(rows) > _FEWEST_SAMPLE_ROWS:
                break
    except csv.Error:
        pass  # The rows so far are the sample.
    return rows


def commonest(widths: list[int]) -> int:
    counts = collections.Counter(widths)
    return max(counts, key=lambda width: (width > 1, counts[width], width))


def _samples(lines: list[str], marks: str) -> dict[str, list[Row]]:
    start = "\n".join(line[:_SAMPLE_SIZE] for line in lines[:_SAMPLE_ROWS])
    samples = {mark: _rows(lines, mark) for mark in marks if mark == marks[0] or mark in start}
    if " " in samples and re.search(r"(?m)  |^ | \t|\t ", re.sub(r'"[^"\n]*"', "x", start)):  # It wins a tie.
        return {SPACES: _rows(map(single_spaced, lines), " "), **samples}
    if " " in samples and '\\"' in start:
        samples[SPACES] = _rows(map(single_spaced, lines), " ")
    return samples


def split_sample(lines: list[str], marks: str, wanted: set[str], is_numbered: bool) -> tuple[str, list[Row]]:
    """By the best of `marks`. `wanted` are columns that the file should have: by name, or if so by number."""

    def merit(separator: str) -> tuple[bool, bool, float]:
        rows = samples[separator]
        width = commonest([row.width for row in rows] or [1])
        share = sum(row.width == width for row in rows) / len(rows) if width > 1 else 0.0
        is_named = not is_numbered and any(
            row.width > 1 and row.names_any(wanted) for row in rows[:TITLE_ROWS]
        )
        if separator[0] == " " and marks != " ":
            # But for a header or a title, words in a cell would not give every row as many.
            is_even = share > _EVEN_SHARE or all(row.width == width for row in rows[1:])
            has_numbers = any(is_number(cell) for row in rows[-1:] for cell in row.cells[:_CELLS_TRIED])
            if not (is_even and (is_named or is_numbered or (has_numbers and len(wanted) != 1))):
                share = 0.0
        beats_spaces = separator[0] != " " and (share > _BEATS_SPACES_SHARE or len(rows) < _FEWEST_FOR_SHARE)
        return (is_named, beats_spaces, share) if share else (False, False, 0.0)

    samples = _samples(lines, marks)
    best = max(samples, key=merit)
    is_named, _, share = merit(best)
    # In a file of one column, a comma is part of a cell.
    is_single = len(wanted) == 1 and any(
        row.width == 1 and row.names_any(wanted) for row in samples[best][:1]
    )
    best = marks[0] if (is_single and not is_named) or not share else best
    return best, samples[best]
