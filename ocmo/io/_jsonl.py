"""JSON Lines."""

from __future__ import annotations

import collections
import functools
import json
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from ocmo.common.text import shown
from ocmo.io._blocks import Block
from ocmo.io._cells import MAX_COLUMNS, TOO_MANY_COLUMNS, Cells, line_of
from ocmo.io._problems import ReadError
from ocmo.io._schema import Schema

# Objects with few keys in common make a table that is mostly empty, so it is cut at this many cells.
_MOST_CELLS = 2**21
_ONE_A_LINE = "JSON Lines has one object on each line"


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(members := dict(pairs)) < len(pairs):
        ((key, _),) = collections.Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"the key {shown(key)} appears twice")
    return members


# A number comes as the bytes that spell it, since it may be an id or a category.
_decode = json.JSONDecoder(
    parse_float=str.encode,
    parse_int=str.encode,
    parse_constant=str.encode,
    object_pairs_hook=_without_repeats,
).decode


def json_cells(name: str, schema: Schema, blocks: Iterator[Block]) -> Iterator[Cells]:
    for block in blocks:
        events: dict[int, dict[str, Any]] = {}
        names: dict[str, Any] = {}
        for line, text in enumerate(block.text.decode().split("\n"), block.line):
            if not text.strip():
                continue
            try:
                event = _decode(text)
                if not isinstance(event, dict):
                    raise ValueError(f"this is not an object; {_ONE_A_LINE}")
                if not (event.keys() <= names.keys() and {dict, list}.isdisjoint(map(type, event.values()))):
                    event = _without_repeats(list(_flattened("", event, schema)))
                    names |= event
            except json.JSONDecodeError as error:
                cause = f"not valid JSON at character {error.pos + 1} ({error.msg}); {_ONE_A_LINE}"
                raise ReadError(f"{name}, line {line}: {cause}: {shown(text)}") from None
            except (ValueError, RecursionError) as error:
                cause = "the object is nested too deeply" if isinstance(error, RecursionError) else str(error)
                raise ReadError(f"{name}, line {line}: {cause}: {shown(text)}") from None
            events[line] = event
            if len(names) * len(events) > _MOST_CELLS or len(names) > MAX_COLUMNS:
                yield _gathered(schema, names, events)
                events = {}
                names = {}
        if events:
            yield _gathered(schema, names, events)


def _flattened(prefix: str, members: Any, schema: Schema) -> Iterator[tuple[str, Any]]:
    if len(members) > MAX_COLUMNS:
        raise ValueError(f"this makes {TOO_MANY_COLUMNS}")
    for key, value in members.items() if isinstance(members, dict) else enumerate(members):
        name = prefix + _text(str(key).strip())
        if isinstance(value, list):
            kinds = set(map(type, value))
            is_flat = kinds <= {str, type(None)}
            if is_flat or (kinds.isdisjoint([dict, list]) and schema.is_target(name)):
                yield name, [_text(item) for item in value if item or item is False]
                continue
        if isinstance(value, dict | list):
            yield from _flattened(f"{name}.", value, schema)
        else:
            yield name, value


def _text(value: Any) -> Any:
    if isinstance(value, str):  # JSON can spell half of a surrogate pair, and UTF-8 cannot.
        return value if value.isascii() else value.encode(errors="replace").decode()
    return str(value).lower() if isinstance(value, bool) else value


def _gathered(schema: Schema, names: dict[str, Any], events: dict[int, dict[str, Any]]) -> Cells:
    def array(name: str, cells: list[Any]) -> pa.Array:
        kinds = set(map(type, cells)) - {type(None)}
        if kinds == {bytes} and not schema.needs_spelling(name):
            return pa.array(cells, pa.string()).cast(pa.float64())
        if list in kinds:
            lists = [cell if cell is None or type(cell) is list else [_text(cell)] for cell in cells]
            return pa.array(lists, pa.list_(pa.string()))
        return pa.array(list(map(_text, cells)), pa.string())

    columns = {name: array(name, [event.get(name) for event in events.values()]) for name in names}
    return Cells(columns, len(events), functools.partial(line_of, list(events)))
