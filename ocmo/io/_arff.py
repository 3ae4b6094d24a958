"""ARFF, as Weka, MOA, OpenML and KEEL write it. Dense rows become CSV."""

from __future__ import annotations

import functools
import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

import pyarrow as pa

from ocmo.common.checks import RowError
from ocmo.common.text import shown
from ocmo.features.columns import kind_of
from ocmo.features.spelling import CATEGORY, DATES, NUMBER, TEXT, TRUTH
from ocmo.io._arff_dates import as_dates, as_strptime
from ocmo.io._blocks import Block
from ocmo.io._cells import MAX_COLUMNS, TOO_MANY_COLUMNS, Cells, line_of
from ocmo.io._csv import Csv
from ocmo.io._header import Header, distinct_names
from ocmo.io._problems import ReadError
from ocmo.io._schema import Schema
from ocmo.io._separator import SPACES
from ocmo.io.options import Options

_QUOTED = r"""'(?:[^'\\\n]|\\.)*'|"(?:[^"\\\n]|\\.)*\""""
_ATTRIBUTE = re.compile(
    rf"@attribute\s+({_QUOTED}|[^\s{{]+)\s*(\{{|real|numeric|integer|string|date)(.*)", re.I
)
_MEKA_RELATION = re.compile(r"(?i:@relation)\s.*[\s:]-C\s+(-?[0-9]{1,6})")
_CELL_OR_COMMENT = re.compile(rf"(?<![^,\s{{])(?:({_QUOTED})|%.*)")
_VALUE = re.compile(rf"{_QUOTED}|[^\s,{{}}]+")


def _unquoted(value: str) -> str:
    if len(value) < 2 or not value[0] == value[-1] in "'\"":
        return value
    return re.sub(r"\\(.)", lambda match: " " if match[1] in "nrt" else match[1], value[1:-1])


def _as_csv(match: re.Match[str]) -> str:
    return '"{}"'.format(_unquoted(match[1]).replace('"', '""')) if match[1] else ""


class _Attribute(NamedTuple):
    name: str
    type: str  # "numeric", "nominal", "string" or "date".
    values: list[str]  # A nominal one's; or a date's pattern, if it has one.

    @classmethod
    def of(cls, name: str, kind: str, rest: str) -> _Attribute:
        name = _unquoted(name).strip()
        if kind == "{":
            values = list(map(_unquoted, _VALUE.findall(rest.rpartition("}")[0])))
            return cls(name, "numeric", []) if values == ["0", "1"] else cls(name, "nominal", values)
        if kind == "date":
            pattern = re.match(rf"\s*({_QUOTED}|[^%]*)", rest)
            return cls(name, kind, [_unquoted(pattern[1].strip())] if pattern else [])
        return cls(name, "string" if kind == "string" else "numeric", [])

    @property
    def default(self) -> str | None:
        """What a sparse row leaves out."""
        if self.type == "nominal":
            return next(iter(self.values), None)
        return "0" if self.type == "numeric" else None

    @property
    def is_flag(self) -> bool:
        """Whether its values are a pair such as no and yes, which is how ARFF declares a boolean."""
        return sorted(TRUTH.get(value.lower(), -1) for value in self.values) == [0, 1]


class _Declarations(NamedTuple):
    attributes: list[_Attribute]
    n_labels: int  # As MEKA notes it: so many first attributes are labels, or if it is negative so many last.
    rows: Block  # The text from the first row on.


def _read_header(name: str, blocks: Iterator[Block]) -> _Declarations:
    attributes: list[_Attribute] = []
    n_labels = 0
    is_over = False
    for block in blocks:
        for count, written in enumerate(lines := block.text.decode().split("\n")):
            if not (text := written.strip(" \t,;")) or text[0] == "%":
                continue
            if is_over:
                rows = Block("\n".join(lines[count:]).encode(), block.line + count)
                return _Declarations(attributes, n_labels, rows)
            if match := _ATTRIBUTE.match(text):
                attributes.append(_Attribute.of(match[1], match[2].lower(), match[3]))
            elif match := _MEKA_RELATION.match(text):
                n_labels = int(match[1])
            elif not re.match(r"@(relation|inputs?|outputs?|data)\b", text, re.I):
                cause = "expected @data, or an @attribute that is numeric, nominal, a string or a date"
                raise ReadError(f"{name}, line {block.line + count}: {cause}, got {shown(text)}")
            if len(attributes) > MAX_COLUMNS:
                raise ReadError(f"{name} has {TOO_MANY_COLUMNS}")
            is_over = bool(attributes) and text.lower().startswith("@data")
    if not is_over:
        raise ReadError(f"{name} is ARFF without attributes, or without @data")
    return _Declarations(attributes, n_labels, Block(b"", 0))


def arff_cells(name: str, options: Options, schema: Schema, blocks: Iterator[Block]) -> Iterator[Cells]:
    declared, n_labels, first = _read_header(name, blocks)
    names = distinct_names(name, [attribute.name for attribute in declared], options.target)
    attributes = dict(zip(names, declared, strict=True))
    if n_labels and options.task == "multilabel" and options.target is None:
        schema.name_labels(names[:n_labels] if n_labels > 0 else names[n_labels:])
    schema.start(names, complete=True)
    schema.numbers.decimal = schema.numbers.decimal or "."
    is_sparse = first.text.lstrip().startswith(b"{")
    for column, attribute in attributes.items():
        if attribute.type == "numeric" or attribute.is_flag:
            schema.settle(column, NUMBER)
        elif attribute.type == "nominal":
            schema.declare(column)
    blocks = itertools.chain([first], blocks)
    if is_sparse:
        batches = _sparse_cells(name, schema, attributes, blocks)
    else:
        separator = "," if b"," in _dense(first).text.partition(b"\n")[0] or len(names) == 1 else SPACES
        batches = Csv(name, options, schema).rows_under(Header(separator, names, 0), map(_dense, blocks))
    texts = {column: one for column, one in attributes.items() if one.type in ("string", "date")}
    for cells in batches:
        try:
            _type_texts(cells.columns, texts, schema, options)
        except RowError as error:
            raise ReadError(f"{name}, {cells.place(error.row)}: {error}") from None
        yield cells


def _type_texts(
    columns: dict[str, pa.Array], attributes: dict[str, _Attribute], schema: Schema, options: Options
) -> None:
    """A date becomes a timestamp. A string is a category, unless it spells dates."""
    for column, attribute in attributes.items():
        kind = schema.kind(column)
        if attribute.type == "string":
            if kind == CATEGORY or (kind is None and kind_of(column, columns[column]) != DATES):
                schema.declare(column)
        elif kind not in (CATEGORY, TEXT) and (pattern := as_strptime("".join(attribute.values))):
            is_feature = column in schema.features
            if not (is_feature and kind == NUMBER):  # As a saved model may have learned it.
                is_needed = options.dates if is_feature else schema.is_used(column)
                columns[column] = as_dates(column, columns[column], pattern, is_needed)


def _dense(block: Block) -> Block:
    is_plain = not any(mark in block.text for mark in b"'\"%")
    if is_plain:
        return block
    return Block(_CELL_OR_COMMENT.sub(_as_csv, block.text.decode()).encode(), block.line)


def _sparse_cells(
    name: str, schema: Schema, attributes: dict[str, _Attribute], blocks: Iterator[Block]
) -> Iterator[Cells]:
    names = {str(index): column for index, column in enumerate(attributes)}
    numbers = {column for column in schema.plain_numbers() if attributes[column].type == "numeric"}
    numbers &= schema.features.keys()
    dense = [column for column in attributes if column not in numbers]
    defaults = {column: attributes[column].default for column in dense}
    for block in blocks:
        rows = {}
        events = []
        for line, text in enumerate(block.text.decode().split("\n"), block.line):
            text = _CELL_OR_COMMENT.sub(r"\1", text) if "%" in text else text
            if not (text := text.strip()):
                continue
            try:
                words = _VALUE.findall(text)
                row = dict(zip(map(names.__getitem__, words[::2]), map(_unquoted, words[1::2]), strict=True))
                if 2 * len(row) < len(words) or text[0] + text[-1] != "{}":
                    raise ValueError
                pairs = ((column, cell) for column, cell in row.items() if column in numbers)
                events.append(
                    {schema.features[key]: None if cell == "?" else float(cell) for key, cell in pairs}
                )
            except (KeyError, ValueError):
                cause = f"expected {{index value, ...}} with each index once and below {len(names)}"
                raise ReadError(f"{name}, line {line}: {cause}, and no weight, got {shown(text)}") from None
            rows[line] = row
        columns = {
            key: pa.array([row.get(key, defaults[key]) for row in rows.values()], "string") for key in dense
        }
        yield Cells(columns, len(rows), functools.partial(line_of, list(rows)), events)
