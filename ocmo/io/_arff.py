"""ARFF, as Weka, MOA, OpenML and KEEL write it. Dense rows become CSV."""

from __future__ import annotations

import functools
import itertools
import re
from collections.abc import Iterator

import pyarrow as pa

from ocmo.common.text import shown
from ocmo.features.spelling import CATEGORY, NUMBER, is_number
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
_CELL_OR_COMMENT = re.compile(rf"(?<![^,\s{{])(?:({_QUOTED})|%.*)")
_VALUE = re.compile(rf"{_QUOTED}|[^\s,{{}}]+")


def _unquoted(value: str) -> str:
    if len(value) < 2 or not value[0] == value[-1] in "'\"":
        return value
    return re.sub(r"\\(.)", lambda match: " " if match[1] in "nrt" else match[1], value[1:-1])


def _as_csv(match: re.Match[str]) -> str:
    return '"{}"'.format(_unquoted(match[1]).replace('"', '""')) if match[1] else ""


def _read_header(name: str, blocks: Iterator[Block]) -> tuple[list[str], list[list[str] | None], Block]:
    """Each attribute's name and values, which are None for a number; and the text from the first row on."""
    names: list[str] = []
    values: list[list[str] | None] = []
    is_over = False
    for block in blocks:
        for count, written in enumerate(lines := block.text.decode().split("\n")):
            if not (text := written.strip(" \t,;")) or text[0] == "%":
                continue
            if is_over:
                return names, values, Block("\n".join(lines[count:]).encode(), block.line + count)
            if match := _ATTRIBUTE.match(text):
                attribute, kind, rest = match.groups()
                listed = _VALUE.findall(rest.rpartition("}")[0]) if kind == "{" else []
                is_numeric = kind.lower() in ("real", "numeric", "integer")
                names.append(_unquoted(attribute).strip())
                values.append(None if is_numeric or listed == ["0", "1"] else list(map(_unquoted, listed)))
            elif not re.match(r"@(relation|inputs?|outputs?|data)\b", text, re.I):
                cause = "expected @data, or an @attribute that is numeric, nominal, a string or a date"
                raise ReadError(f"{name}, line {block.line + count}: {cause}, got {shown(text)}")
            if len(names) > MAX_COLUMNS:
                raise ReadError(f"{name} has {TOO_MANY_COLUMNS}")
            is_over = bool(names) and text.lower().startswith("@data")
    if not is_over:
        raise ReadError(f"{name} is ARFF without attributes, or without @data")
    return names, values, Block(b"", 0)


def arff_cells(name: str, options: Options, schema: Schema, blocks: Iterator[Block]) -> Iterator[Cells]:
    written, values, first = _read_header(name, blocks)
    names = distinct_names(name, written, options.target)
    blocks = itertools.chain([first], blocks)
    is_sparse = first.text.lstrip().startswith(b"{")
    schema.start(names, complete=True)
    for column, own in zip(names, values, strict=True):
        if column in schema.features and (all(map(is_number, own)) if own else own is None and is_sparse):
            schema.kinds.setdefault(schema.features[column], CATEGORY if own else NUMBER)
    if is_sparse:
        return _sparse_cells(name, schema, dict(zip(names, values, strict=True)), blocks)
    separator = "," if b"," in _dense(first).text.partition(b"\n")[0] or len(names) == 1 else SPACES
    return Csv(name, options, schema).rows_under(Header(separator, names, 0), map(_dense, blocks))


def _dense(block: Block) -> Block:
    is_plain = not any(mark in block.text for mark in b"'\"%")
    if is_plain:
        return block
    return Block(_CELL_OR_COMMENT.sub(_as_csv, block.text.decode()).encode(), block.line)


def _sparse_cells(
    name: str, schema: Schema, values: dict[str, list[str] | None], blocks: Iterator[Block]
) -> Iterator[Cells]:
    """An attribute that a row leaves out is 0, or the first of its values."""
    names = {str(index): column for index, column in enumerate(values)}
    numbers = {column for column in schema.plain_numbers() if values[column] is None} & schema.features.keys()
    dense = [column for column in values if column not in numbers]
    defaults = {column: "0" if (own := values[column]) is None else [*own, None][0] for column in dense}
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
