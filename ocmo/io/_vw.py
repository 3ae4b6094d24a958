"""Vowpal Wabbit's text: `label weight 'tag|namespace:scale name:value name ...`."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator

import pyarrow as pa

from ocmo.common.text import shown
from ocmo.features.spelling import IGNORED, number
from ocmo.io._blocks import Block
from ocmo.io._cells import Cells, line_of
from ocmo.io._problems import ReadError, warn
from ocmo.io._schema import Schema

_COLUMNS = "label", "weight", "tag"


def vw_cells(name: str, schema: Schema, blocks: Iterator[Block], warns_of_weights: bool) -> Iterator[Cells]:
    schema.kinds.update(dict.fromkeys(_COLUMNS, IGNORED))
    schema.start(_COLUMNS, complete=True)
    for block in blocks:
        rows = {}
        for line, text in enumerate(block.text.decode().split("\n"), block.line):
            if text.strip() and not text.startswith("#"):
                try:
                    rows[line] = _row(text)
                except ValueError as error:
                    raise ReadError(f"{name}, line {line}: {error}") from None
        if not rows:
            continue
        labels, weights, tags, events = zip(*rows.values(), strict=True)
        if warns_of_weights and any(number(weight, ".") != 1 for weight in set(weights)):
            warns_of_weights = False
            warn(
                name,
                "its rows have importance weights, which count only if weight= names the column 'weight'",
            )
        cells = labels, weights, tags
        columns = {column: pa.array(own, pa.string()) for column, own in zip(_COLUMNS, cells, strict=True)}
        yield Cells(columns, len(rows), functools.partial(line_of, list(rows)), events)


def _row(text: str) -> tuple[str | None, str, str, dict[str, float]]:
    head, *spaces = text.split("|")
    words = head.split()
    touches_bar = words and not head[-1].isspace() and (len(words) > 1 or number(words[0], ".") is None)
    tag = words.pop().removeprefix("'") if touches_bar or (words and words[-1][0] == "'") else ""
    if not spaces or len(words) > 3 or any(":" in word for word in words):
        raise ValueError(f"expected a plain label, perhaps a weight and a tag, and a bar, got {shown(text)}")
    x: dict[str, float] = {}
    for space in spaces:
        tokens = space.split()
        prefix = ""
        scale = 1.0
        if tokens and not space[0].isspace():
            namespace, colon, written = tokens.pop(0).partition(":")
            prefix = f"{namespace}^"
            scale = float(written) if colon else 1.0
        places = itertools.count()
        for token in tokens:
            feature, colon, written = token.partition(":")
            feature = feature or str(next(places))  # One with no name goes by its place, as if named so.
            try:
                value = float(written) if colon else 1.0
            except ValueError:
                if "," in written:
                    raise ValueError(f"the value in {shown(token)} is not a number") from None
                feature = f"{feature}^{written}"  # A category.
                value = 1.0
            x[prefix + feature] = x.get(prefix + feature, 0.0) + scale * value
    label = words[0] if words else None
    weight = words[1] if len(words) > 1 else "1"
    return label, weight, tag, x
