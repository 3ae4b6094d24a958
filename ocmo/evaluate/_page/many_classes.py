"""The sections of a page on many classes or labels."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any
from xml.etree.ElementTree import Element

from ocmo.common.text import count
from ocmo.evaluate._page import axes, shared
from ocmo.evaluate._page.chart import YARDSTICK
from ocmo.evaluate._page.markup import bar, figure, section, table
from ocmo.evaluate._page.shared import of_each
from ocmo.evaluate._page.words import figure_of, percent, sentence
from ocmo.evaluate.figures import ClassFigures, class_figures, leader, value_name

_MOST_CLASSES = 50


def sections(reports: Sequence[ClassFigures]) -> list[Element | None]:
    return [
        section("The figures", _outcomes(reports), shared.differences(reports)),
        section("Over time", *_over_time(reports)),
        section("The classes", *map(_classes, reports), *_mistakes(reports)),
        section("The data", shared.label_delay(reports[0], "events"), *shared.moved_features(reports)),
    ]


def _outcomes(reports: Sequence[ClassFigures]) -> Element:
    rows = []
    for report in reports:
        rows.append([report.name.strip(), figure_of(report.value)])
        rows.append([f" its scores, with no rule: {report.fixed_name}", figure_of(report.fixed_value)])
    return figure(
        "Decisions",
        "Under each model is what its scores give with no learned rule.",
        table(["", sentence(value_name(reports[0].metric))], rows),
        wide=True,
    )


def _over_time(reports: Sequence[ClassFigures]) -> Iterator[Element]:
    first = reports[0]
    name = sentence(value_name(first.metric))
    recent = shared.over_time(reports, of_each(reports, "history", "rolling_value"), axes.numbers)
    yield figure(name, shared.rolling_explanation(reports), recent)
    best = leader(reports)
    yardstick = f"With no rule: {best.fixed_name}", best.history["fixed_value"], YARDSTICK
    so_far = shared.over_time(reports, [*of_each(reports, "history", "value"), yardstick], axes.numbers)
    yield figure(f"{name} so far", "Each point covers all the events that came before it.", so_far)
    if first.daily:
        series = [*of_each(reports, "daily", "mistakes"), ("All events", first.daily["events"], YARDSTICK)]
        yield shared.by_day(first, "Mistakes by day", "The events whose answer was not wholly right.", series)


def _classes(report: ClassFigures) -> Element:
    by_class = [(str(name).strip(), class_figures(cells)) for name, cells in report.classes.items()]
    by_class.sort(key=lambda pair: -pair[1]["events"])
    rows: list[list[Any]] = [
        [
            name,
            count(own["events"]),
            bar(own["f1"], f"{own['f1']:.3f}"),
            *(percent(own[rate]) for rate in ("precision", "recall")),
        ]
        for name, own in by_class[:_MOST_CLASSES]
    ]
    left_out = len(by_class) - len(rows)
    return figure(
        f"Each class, by {report.name}",
        "The largest come first. Precision is the share of answers with the class that were right, and "
        "recall the share of its events that were found. F1 is high only if both are."
        + f" The {left_out:,} smallest are only in the report's JSON."
        * bool(left_out),
        table(["Class", "Events", "F1", "Precision", "Recall"], rows),
        wide=True,
    )


def _mistakes(reports: Sequence[ClassFigures]) -> Iterator[Element]:
    for report in reports:
        if report.mistakes:
            most = report.mistakes[0]["events"]
            rows: list[list[Any]] = [
                [
                    f"“{one['class']}” taken for “{one['decided']}”",
                    bar(one["events"] / most, count(one["events"])),
                ]
                for one in report.mistakes
            ]
            yield figure(
                "The commonest mistakes", f"Of {report.name}.", table(["", "Events"], rows), wide=True
            )
