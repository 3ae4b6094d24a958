"""Line charts in SVG. Names stand outside it, in HTML, where they can wrap."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple
from xml.etree.ElementTree import Element

import numpy as np

from ocmo.evaluate._page import axes
from ocmo.evaluate._page.markup import tag

_HALF_WIDTH = 480
_FULL_WIDTH = 992
_HEIGHT = 230
_TOP = 10
_BOTTOM = 24
_GAP = 6
_CHARACTER = 7.7  # The width of a digit of a label, in the widest of the usual fonts.
_HEADROOM = 0.05
_FLAT = 1e-9  # A range that is this share of its numbers is only rounding.
# Okabe and Ito's, which most colour-blind readers can tell apart.
_COLOURS = "#0072b2", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000"
_DASHES = "none", "9 3", "2 3"


class Pen(NamedTuple):
    colour: str
    dashes: str = "none"
    width: float = 2


CHAMPION = Pen("#d55e00", "6 3")
YARDSTICK = Pen("#7a828c", width=1)
FAINT = Pen("#7a828c", "2 3", 1)


def pen_of(model: int) -> Pen:
    return Pen(_COLOURS[model % len(_COLOURS)], _DASHES[model // len(_COLOURS) % len(_DASHES)])


class Line(NamedTuple):
    """With one point, it is a dot."""

    name: str
    x: Sequence[float]
    y: Sequence[float] | np.ndarray
    pen: Pen


def chart(
    lines: Sequence[Line],
    across: axes.Axis,
    up: axes.Axis,
    x_title: str | None = None,
    *,
    wide: bool = False,
    shaded: tuple[float, float] | None = None,
) -> Element:
    """The vertical axis takes in zero. `shaded` is a range across."""
    width = _FULL_WIDTH if wide else _HALF_WIDTH
    x_range = _range_of(np.concatenate([line.x for line in lines]))
    low, high = _range_of(np.concatenate([[0.0], *(line.y for line in lines)]))
    y_range = low, high + _HEADROOM * (high - low)
    x_ticks = across(*x_range)
    y_ticks = up(*y_range)
    overhang = _longest(x_ticks) / 2 + _GAP
    left = max(_longest(y_ticks) + 2 * _GAP, overhang)
    right = width - overhang
    floor = _HEIGHT - _BOTTOM

    def to_x(values: object) -> np.ndarray:
        return np.interp(np.asarray(values), x_range, (left, right)).round(1)

    def to_y(values: object) -> np.ndarray:
        return np.interp(np.asarray(values), y_range, (floor, _TOP)).round(1)

    svg = tag("svg", viewBox=f"0 0 {width} {_HEIGHT}", role="img", aria_label="A line chart")
    if shaded:
        start, stop = to_x(shaded)
        svg.append(tag("rect", x=start, y=_TOP, width=round(stop - start, 1), height=floor - _TOP))
    for value, label in y_ticks:
        y = to_y(value)
        svg.append(tag("line", x1=left, x2=right, y1=y, y2=y, class_="grid" if value else "zero"))
        svg.append(tag("text", label, x=left - _GAP, y=y, dy="0.32em", text_anchor="end"))
    for value, label in x_ticks:
        x = to_x(value)
        svg.append(tag("line", x1=x, x2=x, y1=floor, y2=floor + 4, class_="zero"))
        svg.append(tag("text", label, x=x, y=_HEIGHT - _GAP, text_anchor="middle"))
    # Dots over lines, and the first of each on top.
    for line in sorted(lines, key=lambda line: len(line.x) > 1)[::-1]:
        svg.append(_drawn(to_x(line.x), to_y(line.y), line.pen))
    legend = tag("ul", *(_key(line) for line in lines if line.name), class_="legend")
    return tag("div", svg, tag("p", x_title, class_="axis") if x_title else None, legend)


def _range_of(values: np.ndarray) -> tuple[float, float]:
    low, high = float(values.min()), float(values.max())
    return (low, high) if high - low > _FLAT * abs(high) + 1e-290 else (low, low + max(1, _FLAT * abs(low)))


def _longest(ticks: axes.Ticks) -> float:
    return round(_CHARACTER * max((len(label) for _, label in ticks), default=0))


def _drawn(xs: Sequence[float] | np.ndarray, ys: Sequence[float] | np.ndarray, pen: Pen) -> Element:
    if len(xs) == 1:
        return tag("circle", cx=xs[0], cy=ys[0], r=4.5, fill=pen.colour)
    points = " ".join(f"{x:g},{y:g}" for x, y in zip(xs, ys, strict=True))
    return tag(
        "polyline", points=points, stroke=pen.colour, stroke_dasharray=pen.dashes, stroke_width=pen.width
    )


def _key(line: Line) -> Element:
    sample = _drawn([12], [6], line.pen) if len(line.x) == 1 else _drawn([0, 24], [6, 6], line.pen)
    return tag("li", tag("svg", sample, viewBox="0 0 24 12", aria_hidden="true"), line.name)
