"""Showing names that come from the user's data."""

from __future__ import annotations

import difflib
from collections.abc import Iterable, Sequence

_LONGEST_SHOWN = 60  # In characters, so that a message stays about a line long.
_BYTES_DECODED = 200  # Enough for that many characters of nearly any script.
_SHORTEST_START = 4  # Fewer characters are like the start of too many names.
_START_SIMILARITY = 0.8  # Stricter than for a whole name, for the same reason.


def printable(name: object) -> str:
    """Text with its control characters spelt out, so that it cannot drive a terminal."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in str(name))


def aligned_columns(rows: Sequence[Sequence[str]]) -> str:
    """Rows of equal length as lines: the first column to the left, the others to the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = []
    for first, *others in rows:
        cells = [cell.rjust(width) for cell, width in zip(others, widths[1:], strict=True)]
        lines.append("  ".join([first.ljust(widths[0]), *cells]).rstrip())
    return "\n".join(lines)


def short_number(number: float) -> str:
    """Four significant digits, counted from 1 for a probability that is close to it."""
    return f"1-{1 - number:.2g}" if 0.9999 < number < 1 else f"{number:.4g}"


def count(weight: float) -> str:
    return f"{weight:,.0f}" if float(weight).is_integer() else f"{weight:,.2f}"


def shown(text: str | bytes) -> str:
    """A piece of the file, short and safe to print."""
    start = text[:_BYTES_DECODED].decode(errors="replace") if isinstance(text, bytes) else text
    if len(start) > _LONGEST_SHOWN:
        start = start[: _LONGEST_SHOWN - len("...")] + "..."
    return repr(start)


def listed(texts: Iterable[str], most: int = 12) -> str:
    items = list(texts)
    more = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(map(shown, items[:most])) + more


def suggestion(wanted: str, known: Iterable[str]) -> str:
    """A sentence with the near matches, or nothing."""
    by_case = {name.casefold(): name for name in known}
    near = [by_case[name] for name in difflib.get_close_matches(wanted.casefold(), by_case)]
    if not near and len(wanted) >= _SHORTEST_START:  # Failing a whole name, the start of a long one.
        by_start = {start[: len(wanted)]: name for start, name in by_case.items()}
        starts = difflib.get_close_matches(wanted.casefold(), by_start, cutoff=_START_SIMILARITY)
        near = [by_start[start] for start in starts]
    return f" Did you mean {' or '.join(map(shown, near))}?" if near else ""
