"""The sections of a page on alerts."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any
from xml.etree.ElementTree import Element

from ocmo.common.text import count
from ocmo.evaluate._page import axes, shared
from ocmo.evaluate._page.chart import CHAMPION, FAINT, YARDSTICK, Line, chart, pen_of
from ocmo.evaluate._page.markup import bar, figure, section, table
from ocmo.evaluate._page.shared import Series, of_each
from ocmo.evaluate._page.words import PRESENT, figure_of, money, percent, sentence
from ocmo.evaluate.figures import Figures, leader, meets_goal, value_name
from ocmo.metrics import AlertBudget, Goal
from ocmo.metrics.names import within_budget

_PRESENT = sentence(PRESENT)


def sections(reports: Sequence[Figures]) -> list[Element | None]:
    return [
        section("The figures", _outcomes(reports), shared.differences(reports), *_bands(reports)),
        section("Over time", *_over_time(reports), *_by_day(reports)),
        section("The scores", _ranking(reports), _trade_off(reports), *_calibration(reports)),
        section(
            "The data",
            shared.label_delay(reports[0], "positives"),
            *_strongest(reports),
            *shared.moved_features(reports),
        ),
    ]


def _columns(report: Figures, outcome: Any) -> dict[str, str]:
    cells = outcome.confusion
    columns = {sentence(value_name(report.metric)): figure_of(outcome.value)}
    if isinstance(within_budget(report.metric), Goal):
        columns["Goal"] = "met" if meets_goal(report.metric, outcome) else "missed"
    if report.money:
        columns["Total cost"] = money(outcome.value * cells.total)
    columns |= {"Precision": percent(cells.precision), "Recall": percent(cells.recall)}
    if report.daily:
        columns["Alerts a day"] = f"{outcome.alerts / len(report.daily['day']):,.1f}"
    return columns | {"Caught": count(cells.tp), "Missed": count(cells.fn), "False alarms": count(cells.fp)}


def _outcomes(reports: Sequence[Figures]) -> Element:
    first = reports[0]
    outcomes: list[tuple[str, Any]] = [(_PRESENT, first.champion)]
    for report in reports:
        outcomes.append((report.name.strip(), report))
        if report is leader(reports):
            outcomes.append((" its scores, with a re-tuned threshold", report.retuned))
            outcomes.append((" its scores, cut at 0.5", report.fixed))
            outcomes.append((" its scores, at the best cut in hindsight", report.best))
    rows = [[name, *_columns(first, outcome).values()] for name, outcome in outcomes if outcome]
    has_budget = isinstance(first.metric, AlertBudget)
    return figure(
        "Decisions",
        "Precision is the share of alerts that were right, and recall the share of positives that were "
        "caught. The best cut in hindsight knows all the labels, so no live system could have chosen it."
        + " The three other cuts keep to no budget."
        * has_budget,
        table(["", *_columns(first, first)], rows),
        wide=True,
    )


def _bands(reports: Sequence[Figures]) -> Iterator[Element]:
    for report in reports:
        if report.bands:
            rows = [
                [
                    band,
                    count(own["events"]),
                    count(own["positives"]),
                    percent(own["positives"] / own["events"]),
                ]
                for band, own in report.bands.items()
            ]
            header = ["Band", "Events", "Positives", "Share positive"]
            yield figure("Bands", f"What {report.name} did with the events.", table(header, rows))


def _with_champion(reports: Sequence[Figures], part: str, column: str, theirs: str) -> list[Series]:
    champion = [(_PRESENT, getattr(reports[0], part)[theirs], CHAMPION)] if reports[0].champion else []
    return [*of_each(reports, part, column), *champion]


def _over_time(reports: Sequence[Figures]) -> Iterator[Element]:
    first = reports[0]
    series = _with_champion(reports, "history", "rolling_value", "rolling_champion_value")
    if len(series) == 1 and not isinstance(first.metric, AlertBudget):
        series.append(("With a re-tuned threshold", first.history["rolling_retuned_value"], YARDSTICK))
        series.append(("Cut at 0.5", first.history["rolling_fixed_value"], FAINT))
    yield figure(
        sentence(value_name(first.metric)),
        shared.rolling_explanation(reports),
        shared.over_time(reports, series, axes.numbers, wide=True),
        wide=True,
    )
    rates = {
        "precision": "The share of recent alerts that were right.",
        "recall": "The share of recent positives that were caught.",
        **({} if first.daily else {"alert_rate": "The share of recent events that got an alert."}),
    }
    for rate, explanation in rates.items():
        lines = shared.over_time(reports, of_each(reports, "history", f"rolling_{rate}"), axes.shares)
        yield figure(sentence(rate.replace("_", " ")), explanation, lines)


def _by_day(reports: Sequence[Figures]) -> Iterator[Element]:
    first = reports[0]
    if not first.daily:
        return
    alerts = _with_champion(reports, "daily", "alerts", "champion_alerts")
    yield shared.by_day(first, "Alerts by day", "All alerts, whether right or wrong.", alerts)
    caught = _with_champion(reports, "daily", "caught", "champion_caught")
    caught.append(("All positives", first.daily["positives"], YARDSTICK))
    yield shared.by_day(first, "Positives caught by day", "By the day of the event.", caught)
    if first.money:
        for column, explanation in [
            ("spent", "The cost of alerts and of misses."),
            ("saved", "Against raising no alerts."),
        ]:
            series = _with_champion(reports, "daily", column, f"champion_{column}")
            yield shared.by_day(first, f"Money {column} by day", explanation, series)


def _trade_off(reports: Sequence[Figures]) -> Element:
    lines = []
    for at, report in enumerate(reports):
        # With no right alert, there is no precision to speak of.
        pairs = zip(report.curve["recall"], report.curve["precision"], strict=True)
        recalls, precisions = zip(*([pair for pair in pairs if pair[0] > 0] or [(0, 0)]), strict=True)
        lines.append(Line(report.name, recalls, precisions, pen_of(at)))
        lines.append(Line("", [report.confusion.recall], [report.confusion.precision], pen_of(at)))
    if champion := reports[0].champion:
        lines.append(Line(_PRESENT, [champion.confusion.recall], [champion.confusion.precision], CHAMPION))
    return figure(
        "The trade-off",
        "The precision that a fixed threshold would give at each recall. A dot is what was really decided.",
        chart(lines, axes.shares, axes.shares, "recall"),
    )


def _ranking(reports: Sequence[Figures]) -> Element:
    ranked: list[tuple[str, Any]] = [(report.name.strip(), report) for report in reports]
    if (champion := reports[0].champion) and champion.average_precision is not None:
        ranked.insert(0, (_PRESENT, champion))
    tops = (reports[0].top_of_day or {}).get("top", [])
    rows = [
        [name, figure_of(one.average_precision), *map(percent, (one.top_of_day or {}).get("precision", []))]
        for name, one in ranked
    ]
    cells = reports[0].confusion
    by_chance = (cells.tp + cells.fn) / cells.total if cells.total else 0.0
    return figure(
        "Ranking",
        f"Average precision is 1 if all positives score highest, and about {figure_of(by_chance)} by chance."
        + " The other columns give the precision among each day's highest scores." * bool(tops),
        table(["", "Average precision", *(f"Top {size:,} a day" for size in tops)], rows),
        wide=True,
    )


def _calibration(reports: Sequence[Figures]) -> Iterator[Element]:
    for report in reports:
        if deciles := report.calibration:
            longest = max(*deciles["score"], *deciles["positive"]) or 1.0
            rows: list[list[Any]] = [
                [count(events), *(bar(share / longest, percent(share)) for share in shares)]
                for events, *shares in zip(
                    deciles["events"], deciles["score"], deciles["positive"], strict=True
                )
            ]
            yield figure(
                "Can a score be read as a chance?",
                f"The events in tenths, from the highest scores of {report.name} down. If the two columns "
                "agree, it can.",
                table(["Events", "Mean score", "Were positive"], rows[::-1]),
            )


def _strongest(reports: Sequence[Figures]) -> Iterator[Element]:
    for report in reports:
        if report.features:
            longest = abs(report.features[0]["strength"])
            rows = [
                [one["name"].strip(), bar(abs(one["strength"]) / longest, figure_of(one["strength"]))]
                for one in report.features
            ]
            yield figure(
                "The strongest features",
                f"How far a typical change in each moves the log odds of {report.name}, as it ended.",
                table(["Feature", "Strength"], rows),
            )
