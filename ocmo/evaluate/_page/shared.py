"""The parts of the page that do not depend on the number of classes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any
from xml.etree.ElementTree import Element

import numpy as np

from ocmo.evaluate._page import axes, words
from ocmo.evaluate._page.chart import Line, Pen, chart, pen_of
from ocmo.evaluate._page.markup import figure, table
from ocmo.evaluate._page.words import figure_of, percent
from ocmo.evaluate.figures import Difference, leader, merit_name, ranked

_MOST_DAYS = 400  # Beyond them, a point is the mean of several days.

# A name, the values, and how to draw them.
Series = tuple[str, Sequence[float], Pen]


def of_each(reports: Sequence[Any], part: str, column: str) -> list[Series]:
    """A column of the `history` or the `daily` of each model."""
    return [(report.name, getattr(report, part)[column], pen_of(at)) for at, report in enumerate(reports)]


def over_time(reports: Sequence[Any], series: Sequence[Series], up: axes.Axis, wide: bool = False) -> Element:
    """The best model's drop is shaded."""
    report = leader(reports)
    history = report.history
    x, across = axes.along(history.get("time", history["n"]))
    drop = report.drop
    shaded = drop and (x[history["n"].index(drop["start"])], x[history["n"].index(drop["stop"])])
    title = None if words.has_dates(report) else "time" if "time" in history else "events"
    return chart(
        [Line(name, x, y, pen) for name, y, pen in series], across, up, title, wide=wide, shaded=shaded
    )


def rolling_explanation(reports: Sequence[Any]) -> str:
    shade = " The sharpest drop is shaded." if leader(reports).drop else ""
    return f"Each point covers the tenth of the events that came before it.{shade}"


def by_day(report: Any, title: str, explanation: str, series: Sequence[Series]) -> Element:
    days, across = axes.along(report.daily["day"])
    size = -(-len(days) // _MOST_DAYS)
    starts = np.arange(0, len(days), size)
    lengths = np.diff(starts, append=len(days))
    lines = [
        Line(
            name, days[::size], np.add.reduceat(values, starts) / lengths, pen._replace(width=0.7 * pen.width)
        )
        for name, values, pen in series
    ]
    grouping = f" Each point is the mean of {size} days." if size > 1 else ""
    x_title = None if words.has_dates(report) else "time"
    return figure(title, explanation + grouping, chart(lines, across, axes.numbers, x_title))


def interval(difference: Difference) -> list[str]:
    _, low, high = difference
    is_known = low is not None and high is not None
    ends = f"{figure_of(low or 0, '+')} to {figure_of(high or 0, '+')}" if is_known else "too few events"
    return [figure_of(difference.value, "+"), ends]


def differences(reports: Sequence[Any]) -> Element | None:
    best, *others = ranked(reports)
    rows = [
        [f"{report.name} less {words.PRESENT}", *interval(champion.difference)]
        for report in reports
        if (champion := getattr(report, "champion", None))
    ]
    rows += [[f"{best.name} less {other.name}", *interval(best.differences[other.name])] for other in others]
    if len(rows) < 2:  # The opening has said it.
        return None
    return figure(
        "Is it luck?",
        "A difference is clear if its interval leaves out zero.",
        table(["", f"Difference in {merit_name(best.metric)}", "95% interval"], rows),
        wide=True,
    )


def label_delay(report: Any, whose: str) -> Element | None:
    if not report.delays:
        return None
    delays = np.array(report.delays["delay"])
    shares = np.array(report.delays["share"])
    unit, size = words.unit_for(delays[-1]) if words.has_dates(report) else ("units of time", 1.0)
    # As steps, since many labels may come at just the same age.
    x = np.append(0, np.repeat(delays / size, 2))
    y = np.repeat(np.append(0, shares), 2)[:-1]
    half = delays[np.searchsorted(shares, shares[-1] / 2)] / size
    return figure(
        "How late labels come",
        f"The share of {whose} whose label had come by each age. Half of those that came took {half:,.1f} "
        f"{unit} or less.",
        chart(
            [Line("", x.tolist(), y.tolist(), pen_of(0))],
            axes.numbers,
            axes.shares,
            f"{unit} after the event",
        ),
    )


def moved_features(reports: Sequence[Any]) -> Iterator[Element]:
    for report in reports:
        if not (drop := report.drop):
            continue
        rows = [
            [
                move["name"],
                "share of events" if move["measure"] == "share" else "mean",
                *map(percent if move["measure"] == "share" else figure_of, (move["before"], move["during"])),
            ]
            for move in drop["moved"]
        ]
        finding = (
            "These features differed most from the time before, which is a lead and no proof of a cause."
            if rows
            else "No feature moved by more than luck, so look for a change in what is labelled positive."
        )
        yield figure(
            "What moved when the figures dropped",
            f"The {merit_name(report.metric)} of {report.name} got worse "
            f"{words.stretch(report, drop['start'], drop['stop'])}. {finding}",
            table(["Feature", "Measure", "Before", "During"], rows) if rows else None,
        )
