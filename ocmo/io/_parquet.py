"""Parquet, a batch at a time."""

from __future__ import annotations

import functools
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ocmo.features.columns import is_list, is_numeric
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
            file = pq.ParquetFile(source.seekable(), buffer_size=2**16, pre_buffer=False)
            if not any(pa.types.is_nested(field.type) for field in file.schema_arrow):
                self._schema.start([name.strip() for name in file.schema_arrow.names], complete=True)
            rows = min(max(_CELLS_AT_ONCE // max(file.metadata.num_columns, 1), _FEWEST_ROWS), _MOST_ROWS)
            # One row group at a time: over the whole file, pyarrow holds on to what it has read.
            for group in range(file.num_row_groups):
                for batch in file.iter_batches(rows, row_groups=[group], use_threads=False):
                    batch.validate(full=True)  # The reader does not check that strings are UTF-8.
                    self.fraction = (done + len(batch)) / max(file.metadata.num_rows, 1)
                    yield Cells(self._columns(batch), len(batch), functools.partial(_place, done))
                    done += len(batch)
        except (pa.ArrowException, OSError, UnicodeError) as error:
            where = f", row {done + 1} or later" if done else ""
            raise ReadError(f"{self._name}{where}: truncated, damaged or not Parquet ({error})") from None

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


def _place(first: int, row: int) -> str:
    return f"row {first + row + 1}"
