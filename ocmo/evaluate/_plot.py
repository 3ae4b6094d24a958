"""Reports as a picture. Every line has a colour of its own, and a panel shows one kind of figure."""

from __future__ import annotations

import os
import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np

from ocmo.common.extras import require
from ocmo.common.text import printable
from ocmo.evaluate.figures import ClassFigures, Figures, class_figures, value_name
from ocmo.metrics import AlertRate, Goal, PrecisionAtRecall, RecallAtFPR
from ocmo.metrics.names import name_of

_LAYOUT = {"figsize": (12, 8.5), "layout": "constrained"}
_TEXT = {"parse_math": False, "usetex": False}  # A name is text, whatever is in it.
_OVER_TIME = ["value", "rate", "alerts", "threshold"]
# In characters: the lines of the title, of a name in the legend, and of an axis beside a low panel.
_TITLE_WIDTH = 100
_LEGEND_WIDTH = 36
_AXIS_WIDTH = 18
_MOST_LINES = 4


def _wrapped(text: str, width: int) -> str:
    """Cut short only past so many lines, where the panels would have no room left."""
    wrapped = textwrap.wrap(text, width)
    return "\n".join(wrapped[:_MOST_LINES]) + "..." * (len(wrapped) > _MOST_LINES)


def _short_name(report: Figures | ClassFigures) -> str:
    """A long one is only in the title."""
    name = value_name(report.metric)
    return name if len(name) <= 2 * _AXIS_WIDTH else "metric"


def draw(reports: Sequence[Any], path: str | os.PathLike[str] | None) -> Any:
    # A figure for a file stays out of pyplot, which would keep it alive and may want a screen.
    if path is None:
        figure = require("matplotlib.pyplot", extra="plot", purpose="a plot").figure(**_LAYOUT)
    else:
        figure = require("matplotlib.figure", extra="plot", purpose="a plot").Figure(**_LAYOUT)
    lines = (_draw_classes if isinstance(reports[0], ClassFigures) else _draw_two)(figure, reports)
    handles, names = zip(*lines, strict=True)
    legend = figure.legend(handles, [""] * len(names), loc="outside lower center", ncols=3, frameon=False)
    for text, name in zip(legend.get_texts(), names, strict=True):
        text.set(text=_wrapped(name, _LEGEND_WIDTH), **_TEXT)
    figure.suptitle(_wrapped(f"Judged by {printable(name_of(reports[0].metric))}", _TITLE_WIDTH), **_TEXT)
    if path is not None:
        figure.savefig(path, dpi=110)
    return figure


def _draw_two(figure: Any, reports: Sequence[Figures]) -> list[tuple[Any, str]]:
    axes = figure.subplot_mosaic([[name, "curve"] for name in _OVER_TIME], width_ratios=[2, 1])
    lines = [
        (_draw_report(axes, report, f"C{at}"), printable(report.name)) for at, report in enumerate(reports)
    ]
    lines += _draw_yardsticks(axes, reports)
    _label(axes, reports[0])
    return lines


def _draw_classes(figure: Any, reports: Sequence[ClassFigures]) -> list[tuple[Any, str]]:
    over_time, by_class = figure.subplots(2)
    lines = []
    first = reports[0]
    for at, report in enumerate(reports):
        lines.append(
            (
                over_time.plot(report.history["n"], report.history["value"], color=f"C{at}")[0],
                printable(report.name),
            )
        )
        figures = list(map(class_figures, report.classes.values()))
        by_class.plot(
            [own["events"] for own in figures], [own["f1"] for own in figures], "o", color=f"C{at}", ms=4
        )
    (fixed,) = over_time.plot(
        first.history["n"], first.history["fixed_value"], color=f"C{len(reports)}", lw=1
    )
    over_time.set_ylabel(f"{_short_name(first)} so far", **_TEXT)
    over_time.set_xlabel("events")
    by_class.set(xlabel="events of a class", ylabel="its F1", xscale="symlog")
    by_class.xaxis.get_major_locator().set_params(subs=[1, 2, 5])
    by_class.xaxis.set_major_formatter("{x:,g}")
    return [*lines, (fixed, f"{first.fixed_name}, on the scores of {printable(first.name)}")]


def _positions(values: list[Any]) -> np.ndarray:
    return np.array(values, "datetime64[s]" if isinstance(values[0], str) else float)


def _times(report: Figures) -> np.ndarray:
    return _positions(report.history.get("time", report.history["n"]))


def _rate(report: Figures) -> tuple[str, float | None]:
    """The second figure to show: the rate that a goal limits and its limit, or else precision."""
    goal = report.metric
    if not isinstance(goal, Goal):
        return "precision", None
    rates = {PrecisionAtRecall: "recall", RecallAtFPR: "fpr", AlertRate: "alert_rate"}
    return next(
        (rate for kind, rate in rates.items() if isinstance(goal, kind)), "precision"
    ), goal.parameters[0]


def _draw_report(axes: dict[str, Any], report: Figures, colour: str) -> Any:
    history = report.history
    curve = report.curve
    times = _times(report)
    (line,) = axes["value"].plot(times, history["rolling_value"], color=colour)
    axes["rate"].plot(times, history[f"rolling_{_rate(report)[0]}"], color=colour)
    if report.daily:
        axes["alerts"].plot(
            _positions(report.daily["day"]), report.daily["alerts"], ".-", color=colour, lw=0.8, ms=2
        )
    else:
        axes["alerts"].plot(times, history["rolling_alert_rate"], color=colour)
    axes["threshold"].plot(times, history["threshold"], color=colour)
    axes["curve"].plot(curve["threshold"], curve["value"], color=colour)
    now = np.interp(report.threshold, curve["threshold"], curve["value"])
    axes["curve"].plot(report.threshold, now, "o", color=colour)
    return line


def _draw_yardsticks(axes: dict[str, Any], reports: Sequence[Figures]) -> list[tuple[Any, str]]:
    report = reports[0]
    whose = f", on the scores of {printable(report.name)}" if len(reports) > 1 else ""
    retuned, fixed, best, limit, present = (f"C{len(reports) + at}" for at in range(5))
    lines = [
        (axes["value"].plot(_times(report), report.history[column], color=colour, lw=1)[0], name + whose)
        for column, colour, name in [
            ("rolling_retuned_value", retuned, "re-tuned cut"),
            ("rolling_fixed_value", fixed, "fixed at 0.5"),
        ]
    ]
    if report.champion:
        (line,) = axes["value"].plot(_times(report), report.history["rolling_champion_value"], color=present)
        lines.append((line, f"champion: {printable(report.champion.column)}"))
    axes["threshold"].axhline(report.best.threshold, linestyle=":", color=best)
    marker = axes["curve"].axvline(report.best.threshold, linestyle=":", color=best)
    lines.append((marker, f"best fixed threshold, in hindsight{whose}"))
    if (level := _rate(report)[1]) is not None:
        lines.append((axes["rate"].axhline(level, linestyle="--", color=limit), "the goal's limit"))
    return [*lines, (axes["curve"].plot([], [], "o", color="grey")[0], "current threshold")]


def _label(axes: dict[str, Any], report: Figures) -> None:
    name = _short_name(report)
    alerts = "alerts a day" if report.daily else "rolling alert rate"
    titles = f"rolling {name}", f"rolling {_rate(report)[0]}", alerts, "threshold"
    for panel, title in zip(_OVER_TIME, titles, strict=True):
        axes[panel].set_ylabel(_wrapped(title.replace("_", " "), _AXIS_WIDTH), **_TEXT)
        if panel != "threshold":
            axes[panel].sharex(axes["threshold"])
            axes[panel].tick_params(labelbottom=False)
    axes["alerts"].set_ylim(bottom=0)
    bottom = axes["threshold"].xaxis
    if _times(report).dtype.kind == "M":
        from matplotlib.dates import ConciseDateFormatter

        bottom.set_major_formatter(ConciseDateFormatter(bottom.get_major_locator()))
    else:
        bottom.set_label_text("time" if report.daily else "events")
        bottom.set_major_formatter("{x:,.0f}")
    axes["curve"].set_xlabel("fixed threshold")
    axes["curve"].set_ylabel(f"{name} over the whole run", **_TEXT)
    for panel in axes.values():
        panel.grid(alpha=0.25)
        panel.spines[["top", "right"]].set_visible(False)
