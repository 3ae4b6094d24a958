"""Reports as one page of HTML, with no script and nothing to fetch."""

from __future__ import annotations

from collections.abc import Sequence
from importlib import resources
from typing import Any
from xml.etree import ElementTree

from ocmo.evaluate._caveats import caveats
from ocmo.evaluate._page import many_classes, two_classes
from ocmo.evaluate._page.markup import tag
from ocmo.evaluate._page.sentences import result, scope
from ocmo.evaluate.figures import ClassFigures

# Even if markup did get in, the browser would neither run nor fetch anything.
_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"


def render(reports: Sequence[Any]) -> str:
    first = reports[0]
    title = f"How {first.name} did" if len(reports) == 1 else f"{len(reports)} models compared"
    style = tag("style")
    style.text = resources.files(__name__).joinpath("page.css").read_text("utf-8")
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=_POLICY),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("link", rel="icon", href="data:,"),  # Or the browser would ask for one.
        tag("title", title),
        style,
    )
    verdict, *details = result(reports)
    body = tag(
        "body",
        tag("header", tag("h1", title), tag("p", scope(first))),
        tag(
            "section",
            tag("p", verdict, class_="verdict"),
            *(tag("p", paragraph) for paragraph in details),
            *(tag("p", caveat, class_="caveat") for caveat in caveats(reports)),
            id="result",
        ),
        *(many_classes if isinstance(first, ClassFigures) else two_classes).sections(reports),
        tag("footer", "Made by ocmo. Each event was decided before its label was learned."),
    )
    page = tag("html", head, body, lang="en")
    return f"<!DOCTYPE html>\n{ElementTree.tostring(page, encoding='unicode', method='html')}\n"
