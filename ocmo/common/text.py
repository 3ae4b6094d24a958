"""Showing names that come from the user's data."""

from __future__ import annotations

import difflib
from collections.abc import Iterable, Sequence


def printable(name: object) -> str:
    """Text with its control characters spelt out, so that it cannot drive a terminal."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in str(name))


def aligned_columns(rows: Sequence[Sequence[str]]) -> str:
    """Rows of equal length as lines: the first column to the left, the others to the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = (
        [
            row[0].ljust(widths[0]),
            *(cell.rjust(width) for cell, width in zip(row[1:], widths[1:], strict=True)),
        ]
        for row in rows
    )
    return "\n".join("  ".join(cells).rstrip() for cells in lines)


def short_number(number: float) -> str:
    """Four significant digits, counted from 1 for a probability that is close to it."""
    return f"1-{1 - number:.2g}" if 0.9999 < number < 1 else f"{number:.4g}"


def count(weight: float) -> str:
    return f"{weight:,.0f}" if float(weight).is_integer() else f"{weight:,.2f}"


def shown(text: str | bytes) -> str:
    """A piece of the file, short and safe to print."""
    start = text[:200].decode(errors="replace") if isinstance(text, bytes) else text
    return repr(start if len(start) <= 60 else f"{start[:57]}...")


def listed(texts: Iterable[str], most: int = 12) -> str:
    items = list(texts)
    more = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(map(shown, items[:most])) + more


def suggestion(wanted: str, known: Iterable[str]) -> str:
    """A sentence with the near matches, or nothing."""
    by_case = {name.casefold(): name for name in known}
    # Failing a whole name, the start of a long one.
    by_start = {start[: len(wanted)]: name for start, name in by_case.items() if len(wanted) > 3}
    near = [by_case[name] for name in difflib.get_close_matches(wanted.casefold(), by_case)] or [
        by_start[start] for start in difflib.get_close_matches(wanted.casefold(), by_start, cutoff=0.8)
    ]
    return f" Did you mean {' or '.join(map(shown, near))}?" if near else ""
