"""Figures as a reader would write them."""

from __future__ import annotations

import math
from typing import Any

from ocmo.common.times import DAY, as_datetime, parse_time

PRESENT = "the present system"
_UNITS = [("days", DAY), ("hours", 3600.0), ("minutes", 60.0), ("seconds", 1.0)]


def figure_of(value: float, sign: str = "") -> str:
    """Three decimals, or as many as a small number needs, or fewer for a large one."""
    size = abs(value)
    if size >= 1e15 or 0 < size < 1e-6:
        return f"{value:{sign}.3g}"
    decimals = 0 if size >= 1000 else 2 if size >= 10 else 3 if size >= 0.01 or not size else None
    return f"{value:{sign},.{1 - math.floor(math.log10(size)) if decimals is None else decimals}f}"


def money(amount: float) -> str:
    return f"{amount:,.0f}" if abs(amount) >= 1000 else f"{amount:,.2f}"


def percent(share: float) -> str:
    return f"{100 * share:#.2g}%" if 0.00001 <= share < 0.01 else f"{share:.1%}"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 'es' if noun.endswith('s') else 's'}"


def sentence(text: str) -> str:
    """For text that begins with a word of ours. A user's name keeps its case."""
    return text[:1].upper() + text[1:]


def date(iso: str) -> str:
    day = as_datetime(parse_time(iso))
    return f"{day.day} {day:%B %Y}"


def has_dates(report: Any) -> bool:
    return isinstance(report.history.get("time", [0])[0], str)


def unit_for(seconds: float) -> tuple[str, float]:
    """The largest in which this duration is a few."""
    return next((unit for unit in _UNITS if seconds >= 3 * unit[1]), _UNITS[-1])


def stretch(report: Any, start: int, stop: int) -> str:
    """When the events between two points of a report's history came."""
    if has_dates(report):
        times = dict(zip(report.history["n"], report.history["time"], strict=True))
        first, last = date(times[start]), date(times[stop])
        if first != last:
            return f"from {first} to {last}"
    return f"from event {start + 1:,} to {stop:,}"
