"""Reports as a picture."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from ocmo.common.extras import require
from ocmo.common.text import printable
from ocmo.evaluate._figures import Figures
from ocmo.metrics import Goal, PrecisionAtRecall, RecallAtPrecision
from ocmo.metrics.names import name_of

_LAYOUT = {"figsize": (11, 5.5), "layout": "constrained"}
_REFERENCES = {"--": "fixed at 0.5", ":": "best fixed, in hindsight"}


def draw(reports: Sequence[Figures], path: str | os.PathLike[str] | None) -> Any:
    # A figure for a file stays out of pyplot, which would keep it alive and may want a screen.
    if path is None:
        figure = require("matplotlib.pyplot", extra="plot", purpose="a plot").figure(**_LAYOUT)
    else:
        figure = require("matplotlib.figure", extra="plot", purpose="a plot").Figure(**_LAYOUT)
    axes = figure.subplot_mosaic([["value", "curve"], ["threshold", "curve"]], width_ratios=[3, 2])
    axes["threshold"].sharex(axes["value"])
    handles = [_draw_report(axes, report, f"C{position}") for position, report in enumerate(reports)]
    names = [printable(report.name) for report in reports]
    for style, name in _REFERENCES.items():
        handles += axes["value"].plot([], [], style, color="grey")
        names.append(name)
    handles += axes["value"].plot([], [], "o", color="grey")
    names.append("current threshold")
    names += _draw_floor(axes, reports[0], handles)
    _label(axes, reports)
    legend = figure.legend(handles, [""] * len(names), loc="outside lower center", ncols=4, frameon=False)
    for text, name in zip(legend.get_texts(), names, strict=True):
        text.set(text=name, parse_math=False, usetex=False)  # A name is text, whatever is in it.
    if path is not None:
        figure.savefig(path, dpi=120)
    return figure


def _draw_report(axes: dict[str, Any], report: Figures, colour: str) -> Any:
    history, curve = report.history, report.curve
    (line,) = axes["value"].plot(history["n"], history["value"], color=colour)
    axes["value"].plot(history["n"], history["fixed_value"], "--", color=colour, linewidth=1)
    axes["value"].axhline(report.best.value, linestyle=":", color=colour)
    axes["threshold"].plot(history["n"], history["threshold"], color=colour)
    axes["threshold"].axhline(report.best.threshold, linestyle=":", color=colour)
    axes["curve"].plot(curve["threshold"], curve["value"], color=colour)
    axes["curve"].axvline(report.best.threshold, linestyle=":", color=colour)
    now = np.interp(report.threshold, curve["threshold"], curve["value"])
    axes["curve"].plot(report.threshold, now, "o", color=colour)
    if floor := _floor(report):
        axes["value"].plot(history["n"], history[floor], "-.", color=colour, linewidth=1)
        axes["curve"].plot(curve["threshold"][:-1], curve[floor][:-1], "-.", color=colour, linewidth=1)
    return line


def _floor(report: Figures) -> str | None:
    """The rate that a goal keeps above a floor."""
    goal = report.metric
    return goal.rate_name if isinstance(goal, RecallAtPrecision | PrecisionAtRecall) else None


def _draw_floor(axes: dict[str, Any], report: Figures, handles: list[Any]) -> list[str]:
    if not (floor := _floor(report)):
        return []
    for panel in "value", "curve":
        axes[panel].axhspan(0, getattr(report.metric, floor), color="grey", alpha=0.08, linewidth=0)
    handles += axes["value"].plot([], [], "-.", color="grey")
    return [f"{floor} (shaded: below its floor)"]


def _label(axes: dict[str, Any], reports: Sequence[Figures]) -> None:
    metric = reports[0].metric
    name = printable(name_of(metric))
    name = name.partition("@")[0].partition("=")[0] if isinstance(metric, Goal) else name
    plain = {"parse_math": False, "usetex": False}
    axes["value"].set_ylabel(f"{name} so far", **plain)
    axes["value"].tick_params(labelbottom=False)
    axes["threshold"].set(xlabel="events", ylabel="threshold")
    axes["threshold"].xaxis.set_major_formatter("{x:,.0f}")
    axes["curve"].set_xlabel("fixed threshold")
    axes["curve"].set_ylabel(name, **plain)
    for panel in axes.values():
        panel.grid(alpha=0.25)
        panel.spines[["top", "right"]].set_visible(False)
