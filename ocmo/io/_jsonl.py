"""JSON Lines. pyarrow reads regular blocks; the json module reads the rest, and finds what is wrong."""

from __future__ import annotations

import collections
import functools
import itertools
import json
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.json

from ocmo.base.rows.arrow import whole
from ocmo.common.text import shown
from ocmo.features.columns import is_list, is_numeric, is_text
from ocmo.io._cells import MAX_COLUMNS, Cells, flattened
from ocmo.io._lines import Block
from ocmo.io._problems import ReadError
from ocmo.io._schema import Schema

# Objects with few keys in common make a table that is mostly empty, so it is cut at this many cells.
_MOST_CELLS = 2**21
_SAMPLE_ROWS = 32
_ONE_A_LINE = "JSON Lines has one object on each line"
_MOST_BRACKETS = 200  # In a line that pyarrow is given: its parser recurses without a limit.


class _Written(str):
    """A number as the file spells it."""


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(members := dict(pairs)) < len(pairs):
        ((key, _),) = collections.Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"the key {shown(key)} appears twice")
    return members


_decode = json.JSONDecoder(
    parse_float=_Written, parse_int=_Written, parse_constant=_Written, object_pairs_hook=_without_repeats
).decode


class JsonLines:
    def __init__(self, name: str, schema: Schema) -> None:
        self._name, self._schema = name, schema
        self._dates: set[str] = set()

    def cells(self, blocks: Iterator[Block]) -> Iterator[Cells]:
        for block in blocks:
            lines = {
                line: text for line, text in enumerate(block.text.split(b"\n"), block.line) if text.strip()
            }
            columns = self._by_arrow(block.text, lines) if lines else None
            if columns is None:
                yield from self._by_python(lines)
            else:
                yield Cells(columns, len(lines), functools.partial(_place, list(lines)))

    def _by_arrow(self, text: bytes, lines: dict[int, bytes]) -> dict[str, pa.Array] | None:
        spread = itertools.islice(lines.items(), 0, None, len(lines) // _SAMPLE_ROWS + 1)
        sample = [self._event(*line) for line in spread]
        if len(set().union(*sample)) > 2 * max(map(len, sample)) + 16:
            return None
        if not all(line.lstrip().startswith(b"{") for line in lines.values()):
            return None
        long_lines = (line for line in lines.values() if len(line) > _MOST_BRACKETS)
        if any(line.count(b"[") + line.count(b"{") > _MOST_BRACKETS for line in long_lines):
            return None
        as_written = pa.schema([(name, pa.string()) for name in sorted(self._dates)])
        try:
            table = pyarrow.json.read_json(
                pa.BufferReader(text),
                pyarrow.json.ReadOptions(use_threads=False, block_size=len(text) + 1),
                pyarrow.json.ParseOptions(explicit_schema=as_written),
            )
        except pa.ArrowException:
            return None
        if dates := {field.name for field in table.schema if pa.types.is_timestamp(field.type)}:
            self._dates |= dates
            return self._by_arrow(text, lines)
        named = zip(table.column_names, table.columns, strict=True)
        flat = [
            column
            for name, array in named
            for column in flattened(name.strip(), whole(array), self._schema.is_target)
        ]
        columns = dict.fromkeys(sample[0]) | dict(flat)
        is_faithful = all(self._is_faithful(name, array.type) for name, array in flat)
        return columns if is_faithful and table.num_rows == len(lines) and len(columns) == len(flat) else None

    def _is_faithful(self, name: str, kind: pa.DataType) -> bool:
        if pa.types.is_floating(kind):
            return not self._schema.needs_spelling(name)
        kind = kind.value_type if is_list(kind) else kind
        return is_text(kind) or is_numeric(kind) or pa.types.is_null(kind)

    def _by_python(self, lines: dict[int, bytes]) -> Iterator[Cells]:
        events: dict[int, dict[str, Any]] = {}
        names: dict[str, Any] = {}
        for line, text in lines.items():
            events[line] = self._event(line, text)
            names |= events[line]
            if len(names) * len(events) > _MOST_CELLS or len(names) > MAX_COLUMNS:
                yield self._gathered(names, events)
                events, names = {}, {}
        if events:
            yield self._gathered(names, events)

    def _gathered(self, names: dict[str, Any], events: dict[int, dict[str, Any]]) -> Cells:
        columns = {name: self._array(name, [event.get(name) for event in events.values()]) for name in names}
        return Cells(columns, len(events), functools.partial(_place, list(events)))

    def _array(self, name: str, cells: list[Any]) -> pa.Array:
        kinds = set(map(type, cells)) - {type(None)}
        if kinds == {_Written} and not self._schema.needs_spelling(name):
            return pa.array([cell and float(cell) for cell in cells], pa.float64())
        if list in kinds:
            return pa.array(
                [[cell] if isinstance(cell, str) else cell for cell in cells], pa.list_(pa.string())
            )
        return pa.array(cells, pa.string())

    def _event(self, line: int, text: bytes) -> dict[str, Any]:
        event: dict[str, Any] = {}
        try:
            members = _decode(text.decode())
            if not isinstance(members, dict):
                raise ValueError(f"this is not an object; {_ONE_A_LINE}")
            for key, value in members.items():
                _add(event, key.strip(), value)
        except json.JSONDecodeError as error:
            cause = f"not valid JSON at character {error.pos + 1} ({error.msg}); {_ONE_A_LINE}"
            raise ReadError(f"{self._name}, line {line}: {cause}: {shown(text)}") from None
        except (ValueError, RecursionError) as error:
            cause = "the object is nested too deeply" if isinstance(error, RecursionError) else str(error)
            raise ReadError(f"{self._name}, line {line}: {cause}: {shown(text)}") from None
        return event


def _place(lines: list[int], row: int) -> str:
    return f"line {lines[row]}"


def _whole_characters(text: str) -> str:
    """JSON can spell half of a surrogate pair, as in a message cut short, and UTF-8 cannot."""
    return text if text.isascii() else text.encode(errors="replace").decode()


def _add(event: dict[str, Any], name: str, value: Any) -> None:
    if isinstance(value, dict):
        for key, member in value.items():
            _add(event, f"{name}.{key.strip()}", member)
    elif isinstance(value, list) and not all(type(item) is str or item is None for item in value):
        for position, item in enumerate(value):
            _add(event, f"{name}.{position}", item)
    elif (name := _whole_characters(name)) in event:
        raise ValueError(f"the key {shown(name)} appears twice")
    elif isinstance(value, list):
        event[name] = [_whole_characters(item) for item in value if item] or None
    else:
        event[name] = str(value).lower() if isinstance(value, bool) else value and _whole_characters(value)
