"""Arrow arrays as columns of features."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

import numpy as np
import pyarrow as pa

from ocmo.base.rows.keyed import Column, Feature, Keyed, word_key
from ocmo.base.rows.values import DATED


def whole(array: Any) -> pa.Array:
    if not isinstance(array, pa.ChunkedArray):
        return array
    return array.chunk(0) if array.num_chunks == 1 else array.combine_chunks()


def encoded(strings: pa.Array) -> tuple[list[Any], np.ndarray]:
    """The distinct cells in order of appearance, None among them, and the position of each cell's."""
    dictionary = strings.dictionary_encode(null_encoding="encode")
    return dictionary.dictionary.to_pylist(), dictionary.indices.to_numpy()


def _categories(name: Hashable, strings: pa.Array) -> Column:
    categories, codes = encoded(strings)
    values = np.array([np.nan if category is None else 1.0 for category in categories])
    return Column([(name, category) for category in categories], values[codes], codes)


def _bags(name: Hashable, lists: pa.Array) -> Column:
    """Each distinct word of a row is a feature of value 1."""
    words, codes = encoded(lists.flatten())
    lengths = lists.value_lengths().fill_null(0).to_numpy()
    rows = np.repeat(np.arange(len(lists)), lengths)
    firsts = np.sort(np.unique(rows * len(words) + codes, return_index=True)[1])
    firsts = firsts[np.array([bool(word) for word in words], bool)[codes[firsts]]]
    features: list[Feature] = [(word_key(name, word), None) for word in words]
    starts = np.searchsorted(rows[firsts], np.arange(len(lists) + 1))
    return Column(features, np.ones(len(firsts)), codes[firsts], starts)


def as_column(name: Hashable, array: Any) -> Column:
    """From floats, timestamps, strings or lists of strings."""
    array = pa.array(array, pa.large_list(pa.large_string())) if isinstance(array, list) else whole(array)
    if pa.types.is_floating(array.type):
        return Column([(name, None)], array.to_numpy(zero_copy_only=False))
    if pa.types.is_timestamp(array.type):
        return Column(
            [(name, DATED)],
            (array.to_numpy(zero_copy_only=False) - np.datetime64(0, "s")) / np.timedelta64(1, "s"),
        )
    if pa.types.is_nested(array.type):
        return _bags(name, array.cast(pa.large_list(pa.large_string())))
    return _categories(name, array.cast(pa.large_string()))


def as_keyed(table: pa.Table, n_rows: int) -> Keyed:
    return Keyed.of(list(map(as_column, table.column_names, table.columns)), n_rows)
