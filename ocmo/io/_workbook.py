"""One sheet of an Excel workbook, as CSV: the first that names the target, or else that has values."""

from __future__ import annotations

import csv
import io
import itertools
from collections.abc import Iterator
from typing import Any

import openpyxl

from ocmo.common.text import shown
from ocmo.features.spelling import loose
from ocmo.io._blocks import Block
from ocmo.io._files import File, damage_named
from ocmo.io._problems import warn
from ocmo.io._separator import TITLE_ROWS

_ROWS_AT_ONCE = 4096


def _is_headed(sheet: Any, target: str | None) -> bool:
    cells = (
        cell for row in itertools.islice(sheet.values, TITLE_ROWS) for cell in row if isinstance(cell, str)
    )
    return target is not None and loose(target) in map(loose, cells)


def sheet_blocks(file: File, target: str | None) -> Iterator[Block]:
    with damage_named(file.name):
        sheets = openpyxl.load_workbook(file.seekable(), read_only=True, data_only=True).worksheets
        for sheet in sheets:
            sheet.reset_dimensions()  # Some programs state them wrongly.
        sheets = [sheet for sheet in sheets if any(map(any, sheet.values))]
        sheets.sort(key=lambda sheet: not _is_headed(sheet, target))
    if len(sheets) > 1:
        warn(file.name, f"of its {len(sheets)} sheets only {shown(sheets[0].title)} is read")
    rows = (row for sheet in sheets[:1] for row in sheet.values)
    width = 0
    for line in itertools.count(1, _ROWS_AT_ONCE):
        with damage_named(file.name):
            if not (some := list(itertools.islice(rows, _ROWS_AT_ONCE))):
                return
        text = io.StringIO()
        width = max(width, *map(len, some))
        cells = ([*row, *[None] * (width - len(row))] if row else [] for row in some)
        csv.writer(text, lineterminator="\n").writerows(cells)
        yield Block(text.getvalue().replace("\r", " ").encode(), line)
