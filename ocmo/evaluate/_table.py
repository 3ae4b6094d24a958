"""Reports as a table, in text and in HTML."""

from __future__ import annotations

import html
import textwrap
from collections.abc import Sequence
from typing import Any

from ocmo.common.text import aligned_columns, count, printable, short_number
from ocmo.evaluate._caveats import caveats
from ocmo.evaluate.figures import (
    Champion,
    ClassFigures,
    Difference,
    Figures,
    Outcome,
    class_figures,
    class_rows,
    meets_goal,
    merit_name,
    ranked,
)
from ocmo.metrics import AlertBudget, Goal, RecallAtFPR
from ocmo.metrics.names import name_of

Table = tuple[str, list[list[str]]]  # A caption, and rows.


def _caption(report: Figures) -> str:
    cells = report.confusion
    share = (cells.tp + cells.fn) / cells.total if cells.total else 0.0
    goal = f"; goal {name_of(report.metric)}" if isinstance(report.metric, Goal) else ""
    days = f" on {len(report.daily['day']):,} days" if report.daily else ""
    return f"{report.n:,} events{days}, {100 * share:.3g}% positive{goal}"


def _columns(report: Figures, outcome: Outcome | Champion) -> list[tuple[str, str]]:
    cells = outcome.confusion
    metric = report.metric
    days = len(report.daily["day"]) if report.daily else 0
    alerts = outcome.alerts or cells.tp + cells.fp  # A report that an older release pickled has no count.
    rates = {"precision": cells.precision, "recall": cells.recall}
    if not isinstance(metric, Goal):
        first = printable(name_of(metric)), f"{outcome.value:,.4f}"
    else:
        first = "goal", "met" if meets_goal(metric, outcome) else "missed"
        rates |= {"fpr": cells.fpr} if isinstance(metric, RecallAtFPR) else {"alert rate": cells.alert_rate}
    return [
        first,
        *((name, f"{rate:.4f}") for name, rate in rates.items()),
        *([("alerts a day", f"{alerts / days:,.1f}")] if days else []),
        ("threshold", "" if outcome.threshold is None else short_number(outcome.threshold)),
        *zip(("tp", "fp", "fn", "tn"), map(count, cells), strict=True),
    ]


def _rows(reports: Sequence[Figures]) -> list[list[str]]:
    rows = [["", *(name for name, _ in _columns(reports[0], reports[0]))]]
    for report in reports:
        titles = printable(report.name), "  fixed at 0.5", "  re-tuned cut", "  best fixed, in hindsight"
        for title, outcome in zip(titles, [report, report.fixed, report.retuned, report.best], strict=True):
            if outcome:
                rows.append([title, *(cell for _, cell in _columns(report, outcome))])
    if champion := reports[0].champion:
        title = f"champion: {printable(champion.column)}"
        rows.append([title, *(cell for _, cell in _columns(reports[0], champion))])
    return rows


def _difference(subject: str, difference: Difference) -> str:
    value, low, high = difference
    interval = (
        "too few events for an interval" if low is None else f"95% interval {low:+,.4f} to {high:+,.4f}"
    )
    return f"{printable(subject)}: {value:+,.4f}, {interval}."


def _differences(reports: Sequence[Any]) -> list[str]:
    best, *others = ranked(reports)
    pairs = [(f"{best.name} less {other.name}", best.differences[other.name]) for other in others]
    for report in reports:
        if champion := getattr(report, "champion", None):
            pairs.append((f"{report.name} less the champion", champion.difference))
    return [
        _difference(f"{subject}, in {merit_name(best.metric)}", difference) for subject, difference in pairs
    ]


def _remarks(reports: Sequence[Figures]) -> list[str]:
    precisions = [
        f"{report.average_precision:.4f}" + f" for {printable(report.name)}" * (len(reports) > 1)
        for report in reports
    ]
    if (champion := reports[0].champion) and champion.average_precision is not None:
        precisions.append(f"{champion.average_precision:.4f} for the champion")
    remarks = [f"Average precision: {', '.join(precisions)}."] if reports[0].average_precision else []
    for report in reports:
        name = f"{printable(report.name)}: " if len(reports) > 1 else ""
        if report.money:
            spent = report.money["spent"]
            saved = report.money["saved"]
            remarks.append(f"{name}Spent {spent:,.2f}, which saves {saved:,.2f} against no alerts.")
        if report.bands:
            shares = (
                f"{band} {cells['events']:,} ({cells['positives'] / cells['events']:.1%} positive)"
                for band, cells in report.bands.items()
            )
            remarks.append(f"{name}Bands: {', '.join(shares)}.")
        if isinstance(report.metric, AlertBudget) and report is reports[-1]:
            remarks.append("The three other cuts keep to no budget, and seek its objective or else F1.")
    return remarks


def _class_tables(reports: Sequence[ClassFigures]) -> list[Table]:
    first = reports[0]
    summary = [["", printable(name_of(reports[0].metric))]]
    for report in reports:
        summary += [
            [printable(report.name), f"{report.value:,.4f}"],
            [f"  {report.fixed_name}", f"{report.fixed_value:,.4f}"],
        ]
    by_class = (
        (
            printable(report.name) * (len(reports) > 1),
            class_rows({name: class_figures(cells) for name, cells in report.classes.items()}),
        )
        for report in reports
    )
    return [(f"{first.n:,} events, {len(first.classes):,} classes", summary), *by_class]


def _content(reports: Sequence[Any]) -> tuple[list[Table], list[str]]:
    last = [*_differences(reports), *caveats(reports)]
    if isinstance(reports[0], ClassFigures):
        return _class_tables(reports), last
    return [(_caption(reports[0]), _rows(reports))], [*_remarks(reports), *last]


def as_text(reports: Sequence[Any]) -> str:
    tables, remarks = _content(reports)
    note = [line for remark in remarks for line in textwrap.wrap(remark, 100, break_on_hyphens=False)]
    return "\n".join(
        ["\n\n".join(f"{caption}\n{aligned_columns(rows)}".lstrip("\n") for caption, rows in tables), *note]
    )


def as_html(reports: Sequence[Any]) -> str:
    tables, remarks = _content(reports)
    lines = []
    for caption, (header, *rows) in tables:
        lines.append(f"<table><caption>{html.escape(caption)}</caption>")
        lines.append(f"<tr>{''.join(f'<th>{html.escape(cell)}</th>' for cell in header)}</tr>")
        for title, *cells in rows:
            style = "padding-left:2em;font-weight:normal" if title.startswith("  ") else ""
            # Outside <code>, a notebook would read text between dollar signs as TeX.
            name = f'<th style="text-align:left;{style}"><code>{html.escape(title.strip())}</code></th>'
            lines.append(f"<tr>{name}{''.join(f'<td>{cell}</td>' for cell in cells)}</tr>")
        lines.append("</table>")
    return "\n".join([*lines, *(f"<p>{html.escape(remark)}</p>" for remark in remarks)])
