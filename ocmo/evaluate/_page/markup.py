"""The page is a tree of elements, so whatever is given as text stays text."""

from __future__ import annotations

from collections.abc import Sequence
from xml.etree.ElementTree import Element

from ocmo.common.text import printable

Content = Element | str | None


def tag(kind: str, /, *content: Content, **attributes: object) -> Element:
    """None is left out. In the name of an attribute, `_` stands for `-`, and one at its end is dropped."""
    element = Element(kind, {key.rstrip("_").replace("_", "-"): str(v) for key, v in attributes.items()})
    for part in content:
        if isinstance(part, Element):
            element.append(part)
        elif part and len(element):
            element[-1].tail = (element[-1].tail or "") + printable(part)
        elif part:
            element.text = (element.text or "") + printable(part)
    return element


def section(title: str, *figures: Element | None) -> Element | None:
    """None if it would be empty."""
    if all(one is None for one in figures):
        return None
    return tag("section", tag("h2", title), tag("div", *figures, class_="figures"))


def figure(title: str, explanation: str, *content: Content, wide: bool = False) -> Element:
    caption = tag("figcaption", tag("h3", title), tag("p", explanation))
    return tag("figure", caption, *content, class_="wide" if wide else "half")


def table(header: Sequence[str], rows: Sequence[Sequence[Content]]) -> Element:
    """The first cell of a row is its name. One that starts with a space stands under the row before."""
    body = (
        tag(
            "tr",
            tag("th", name, scope="row"),
            *(tag("td", cell) for cell in cells),
            class_="minor" if isinstance(name, str) and name.startswith(" ") else "major",
        )
        for name, *cells in rows
    )
    head = tag("tr", *(tag("th", name, scope="col") for name in header))
    return tag("div", tag("table", tag("thead", head), tag("tbody", *body)), class_="table")


def bar(share: float, text: str) -> Element:
    """A number, and beside it a bar of this share of the full length."""
    fill = tag("span", style=f"width:{100 * min(max(share, 0), 1):.1f}%")
    return tag("span", text, tag("span", fill, class_="track"), class_="bar")
