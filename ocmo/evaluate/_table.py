"""Reports as a table, in text and in HTML."""

from __future__ import annotations

import html
from collections.abc import Sequence

from ocmo.common.text import aligned_columns, count, printable, short_number
from ocmo.evaluate._figures import Figures, Outcome
from ocmo.metrics import Goal, Metric, RecallAtFPR
from ocmo.metrics.names import name_of


def _caption(report: Figures) -> str:
    cells = report.confusion
    share = (cells.tp + cells.fn) / cells.total if cells.total else 0.0
    goal = f"; goal {name_of(report.metric)}" if isinstance(report.metric, Goal) else ""
    return f"{report.n:,} events, {100 * share:.3g}% positive{goal}"


def _columns(metric: Metric, outcome: Outcome) -> list[tuple[str, str]]:
    cells = outcome.confusion
    rates = {"precision": cells.precision, "recall": cells.recall}
    if not isinstance(metric, Goal):
        first = printable(name_of(metric)), f"{outcome.value:,.4f}"
    else:
        first = "goal", "met" if metric.slack(*cells) >= -1e-12 else "missed"
        rates |= {"fpr": cells.fpr} if isinstance(metric, RecallAtFPR) else {"alert rate": cells.alert_rate}
    return [
        first,
        *((name, f"{rate:.4f}") for name, rate in rates.items()),
        ("threshold", short_number(outcome.threshold)),
        *zip(("tp", "fp", "fn", "tn"), map(count, cells), strict=True),
    ]


def _rows(reports: Sequence[Figures]) -> list[list[str]]:
    rows = [["", *(name for name, _ in _columns(reports[0].metric, reports[0]))]]
    for report in reports:
        outcomes = [(printable(report.name), report), ("  fixed at 0.5", report.fixed)]
        for title, outcome in [*outcomes, ("  best fixed, in hindsight", report.best)]:
            rows.append([title, *(cell for _, cell in _columns(report.metric, outcome))])
    return rows


def as_text(reports: Sequence[Figures]) -> str:
    return f"{_caption(reports[0])}\n{aligned_columns(_rows(reports))}"


def as_html(reports: Sequence[Figures]) -> str:
    lines = [f"<table><caption>{html.escape(_caption(reports[0]))}</caption>"]
    header, *rows = _rows(reports)
    lines.append(f"<tr>{''.join(f'<th>{html.escape(cell)}</th>' for cell in header)}</tr>")
    for position, (title, *cells) in enumerate(rows):
        style = "padding-left:2em;font-weight:normal" if position % 3 else ""
        # Outside <code>, a notebook would read text between dollar signs as TeX.
        name = f'<th style="text-align:left;{style}"><code>{html.escape(title.strip())}</code></th>'
        lines.append(f"<tr>{name}{''.join(f'<td>{cell}</td>' for cell in cells)}</tr>")
    return "\n".join([*lines, "</table>"])
