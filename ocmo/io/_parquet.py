"""Parquet, a batch at a time."""

from __future__ import annotations

import base64
import functools
import json
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ocmo.features.columns import are_digits, as_text, has_leading_zeros, is_list, is_numeric, is_text
from ocmo.io._cells import MAX_COLUMNS, TOO_MANY_COLUMNS, Cells
from ocmo.io._files import File
from ocmo.io._problems import ReadError
from ocmo.io._schema import Schema

_CELLS_AT_ONCE = 2**19  # Bounds the memory of a batch.
_FEWEST_ROWS = 256  # A wide file still spreads the work for each column over this many.
_MOST_ROWS = 2**14  # A narrow file gains nothing from more.


class Parquet:
    def __init__(self, name: str, schema: Schema) -> None:
        self._name = name
        self._schema = schema
        self.fraction = 0.0

    def cells(self, source: File) -> Iterator[Cells]:
        done = 0
        try:
            file = pq.ParquetFile(
                source.seekable(), buffer_size=2**16, pre_buffer=False, coerce_int96_timestamp_unit="us"
            )
            if not any(pa.types.is_nested(field.type) for field in file.schema_arrow):
                self._schema.start([name.strip() for name in file.schema_arrow.names], complete=True)
            categories = _categories_in(file)
            rows = min(max(_CELLS_AT_ONCE // max(file.metadata.num_columns, 1), _FEWEST_ROWS), _MOST_ROWS)
            # One row group at a time: over the whole file, pyarrow holds on to what it has read.
            for group in range(file.num_row_groups):
                for batch in file.iter_batches(rows, row_groups=[group], use_threads=False):
                    batch.validate(full=True)  # The reader does not check that strings are UTF-8.
                    self.fraction = (done + len(batch)) / max(file.metadata.num_rows, 1)
                    columns = self._columns(batch)
                    self._tell_types(columns, categories)
                    yield Cells(columns, len(batch), functools.partial(_place, done))
                    done += len(batch)
        except (pa.ArrowException, OSError, UnicodeError, json.JSONDecodeError) as error:
            where = f", row {done + 1} or later" if done else ""
            raise ReadError(f"{self._name}{where}: truncated, damaged or not Parquet ({error})") from None

    def _tell_types(self, columns: dict[str, pa.Array], categories: set[str]) -> None:
        """Text is guessed at, except for digits in a file that could have held them as numbers."""
        schema = self._schema
        schema.start(columns, complete=False)
        has_numbers = any(is_numeric(array.type) for array in columns.values())
        for name, array in columns.items():
            if name in categories or pa.types.is_dictionary(array.type):
                schema.declare(name)
            elif is_text(array.type) and schema.kind(name) is None:
                strings = as_text(name, array)
                if are_digits(strings) if has_numbers else has_leading_zeros(strings):
                    schema.settle(name)

    def _columns(self, batch: pa.RecordBatch) -> dict[str, pa.Array]:
        named = zip(batch.schema.names, batch.columns, strict=True)
        flat = [column for name, array in named for column in self._flattened(name.strip(), array)]
        if len(columns := dict(flat)) < len(flat):
            raise ReadError(f"{self._name}: two columns have the same name")
        return columns

    def _flattened(self, name: str, array: pa.Array) -> Iterator[tuple[str, pa.Array]]:
        """A struct as columns `name.field`, and a list of numbers as columns `name.0`, `name.1` and so on."""
        if pa.types.is_struct(array.type):
            for field, child in zip(array.type, array.flatten(), strict=True):
                yield from self._flattened(f"{name}.{field.name.strip()}", child)
        elif is_list(array.type) and is_numeric(array.type.value_type) and not self._schema.is_target(name):
            lengths = pc.list_value_length(array).fill_null(0).to_numpy()
            if lengths.max(initial=0) > MAX_COLUMNS:
                raise ReadError(f"{self._name}: the lists in {name!r} make {TOO_MANY_COLUMNS}")
            starts = np.cumsum(lengths) - lengths
            items = array.flatten()
            for position in range(lengths.max(initial=0)):
                yield f"{name}.{position}", items.take(pa.array(starts + position, mask=lengths <= position))
        else:
            yield name, array


def _categories_in(file: pq.ParquetFile) -> set[str]:
    """pyarrow gives categories back as such only if they are text, so the writer's notes are read."""
    notes = file.metadata.metadata or {}
    described = (file.schema_arrow.pandas_metadata or {}).get("columns", [])
    names = {str(column["name"]) for column in described if column.get("pandas_type") == "categorical"}
    if written := notes.get(b"ARROW:schema"):
        fields = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(written)))
        names |= {field.name for field in fields if pa.types.is_dictionary(field.type)}
    return {name.strip() for name in names}


def _place(first: int, row: int) -> str:
    return f"row {first + row + 1}"
