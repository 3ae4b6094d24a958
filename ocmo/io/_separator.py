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
SAMPLE_LINES, TITLE_ROWS = 2000, 30
_SAMPLE_ROWS, _SAMPLE_SIZE, _LONGEST_WORDS = 200, 2**16, 2000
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
    shortened = ((plain.sub(r"\1", line) if len(line) > 2**16 else line) + "\n" for line in lines)
    reader = csv.reader(shortened, delimiter=separator, skipinitialspace=separator != " ")
    rows, line, size = [], 0, 0
    try:
        for cells in itertools.islice(reader, _SAMPLE_ROWS):
            width, cells = len(cells), [cell.strip() for cell in cells]
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                rows.append(Row(cells, width, line, reader.line_num))
            line, size = reader.line_num, size + width
            if size > _SAMPLE_SIZE and len(rows) > 10:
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
    return samples | (
        {SPACES: _rows(map(single_spaced, lines), " ")} if " " in samples and '\\"' in start else {}
    )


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
            is_even = share > 0.9 or all(row.width == width for row in rows[1:])
            has_numbers = any(is_number(cell) for row in rows[-1:] for cell in row.cells[:100])
            share *= is_even and (is_named or is_numbered or (has_numbers and len(wanted) != 1))
        beats_spaces = separator[0] != " " and (share > 0.6 or len(rows) < 4)
        return (is_named, beats_spaces, share) if share else (False, False, 0.0)

    samples = _samples(lines, marks)
    is_named, _, share = merit(best := max(samples, key=merit))
    # In a file of one column, a comma is part of a cell.
    is_single = len(wanted) == 1 and any(
        row.width == 1 and row.names_any(wanted) for row in samples[best][:1]
    )
    best = marks[0] if (is_single and not is_named) or not share else best
    return best, samples[best]
