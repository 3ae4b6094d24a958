"""A model's state per feature, and the slot in which each feature lives.

    | direct: slot = array column | named, in order of arrival | room to grow | one spare row |

Array columns are addressed directly, so that thirty million of them need no dict. Every other key
gets the next named slot. With hashing the whole table is direct and never grows. The spare row stays
zero: kernels clamp slots to it, so an unknown feature adds nothing and no slot is out of bounds.
"""

from __future__ import annotations

import warnings
from collections.abc import Collection, Hashable, Iterator, Mapping
from typing import Any

import numpy as np

from ocmo._kernels import read_only
from ocmo._kernels.access import KEY_HASH
from ocmo._kernels.events import CACHED_FEATURES, UNSEEN
from ocmo._kernels.hashing import as_column, hash_columns, hash_feature, stable_text
from ocmo._kernels.records import checked_array
from ocmo.base.entities import entity_name, features_naming, tag_name
from ocmo.base.rows.batches import Batch, Dense, Sparse
from ocmo.base.rows.frames import Frame
from ocmo.base.rows.keyed import Keyed
from ocmo.base.rows.values import Moment, as_mapping, plain_value

# Columns past this size get named slots, so one stray index allocates nothing of its size.
_MAX_DIRECT_BYTES = 2**30
_MAX_SPARSITY = 16  # So do columns of which fewer than one in this many are in use.
_CACHE_LINE = 64  # In bytes.
_MOST_RECENT = 2**18  # Bounds the cache of recently met keys, in entries.
_RECENT_PER_KEY = 4  # Keeps collisions in that cache rare.
_LEAST_GROWTH = 16  # In rows.
_LEAST_GROWTH_DIVISOR = 16  # A wide table grows by at least this part, so that it is seldom copied.

# (starts, slots, values), as in a CSR matrix.
SparseRows = tuple[np.ndarray, np.ndarray, np.ndarray]


def _zero_rows(count: int, dtype: np.dtype[Any]) -> np.ndarray:
    """Rows that start on a cache line. Untouched pages of them take no memory."""
    raw = np.zeros(count * dtype.itemsize + _CACHE_LINE, dtype=np.uint8)
    start = -raw.ctypes.data % _CACHE_LINE
    return raw[start : start + count * dtype.itemsize].view(dtype)


def _words(rows: np.ndarray) -> np.ndarray:
    """Rows as raw words, which numpy copies and scans far faster than records."""
    return rows.view(np.uint64).reshape(len(rows), rows.itemsize // 8)


def _leave_out(key: Hashable) -> None:
    warnings.warn(
        f"feature {key!r} is a datetime, which this model leaves out: cpe.Boosted and cpe.WithHistory "
        f"use it, and features=Reader(drop={key!r}) silences this",
        stacklevel=1,
    )


class FeatureTable:
    _zero_rows = staticmethod(_zero_rows)

    def __init__(self, row_type: np.dtype[Any], hash_bits: int | None) -> None:
        self.hashed = hash_bits is not None
        self._row_type = row_type
        self._keeps_hashes = KEY_HASH[0] in (row_type.names or ())
        self._max_direct = _MAX_DIRECT_BYTES // row_type.itemsize
        self._reset(0 if hash_bits is None else 2**hash_bits)

    @property
    def _n_hashes(self) -> int:
        return self._n_direct

    def _reset(self, n_direct: int, n_named: int = 0) -> None:
        rows = self._zero_rows(n_direct + n_named + 1, self._row_type)
        self._named: dict[Hashable, int] = {}
        self._categories: dict[Hashable, dict[str, int]] = {}
        self._n_direct = self._next_slot = n_direct
        self._adopt(rows)

    def _adopt(self, rows: np.ndarray) -> None:
        self.rows = rows
        n_pairs = 0
        if len(self._named) > CACHED_FEATURES:
            n_pairs = min(_RECENT_PER_KEY << len(self._named).bit_length(), _MOST_RECENT)
        recent = np.zeros(2 * n_pairs, np.int64)
        self.layout = (rows, self._named, self._categories, self._n_hashes, self.hashed, recent)

    def _add(self, key: Hashable, category: str | None) -> int:
        slot = self._next_slot
        if slot + 1 >= len(self.rows):
            growth = max(_LEAST_GROWTH, slot - self._n_direct, slot // _LEAST_GROWTH_DIVISOR)
            grown = _zero_rows(slot + growth, self._row_type)
            _words(grown)[: len(self.rows)] = _words(self.rows)
            self._adopt(grown)
        if category is None:
            self._named[key] = slot
        else:
            self._categories.setdefault(key, {})[category] = slot
        if self._keeps_hashes:
            self.rows["key_hash"][slot] = hash_feature(key, category) + 1
        self._next_slot = slot + 1
        return slot

    def slot(self, key: Hashable, category: str | None = None, *, grow: bool = False) -> int:
        """Where a feature lives. If nowhere yet: UNSEEN, or with `grow` a new slot."""
        if self.hashed:
            return hash_feature(key, category) & (self._n_hashes - 1)
        if category is not None:
            slot = self._categories.get(key, {}).get(category, UNSEEN)
        elif self._n_direct and (column := as_column(key)) is not None and column < self._n_direct:
            return column
        else:
            slot = self._named.get(key, UNSEEN)
        return self._add(key, category) if grow and slot == UNSEEN else slot

    def knows(self, key: Hashable, category: str | None = None) -> bool:
        """Whether a feature has been met. With hashing, whether its slot has been written."""
        slot = self.slot(key, category)
        return bool(_words(self.rows)[slot, 0]) if self.hashed else slot != UNSEEN

    def keys(self) -> tuple[Collection[Hashable], Collection[Hashable], int]:
        """The names of the numbers and of the categories, and how many columns need no name."""
        return self._named, self._categories, 0 if self.hashed else self._n_direct

    def readable(self, x: Any) -> dict[Hashable, float | str]:
        """`x` as a dict that kernels can read, or an error that names the feature at fault."""
        event = {key: plain_value(key, value) for key, value in list(as_mapping(x).items())}
        for key in [key for key, value in event.items() if type(value) is Moment]:
            _leave_out(key)
            del event[key]
        if not self.hashed:
            return event
        names = (stable_text(key) if as_column(key) is None else key for key in event)
        values = (stable_text(value) if isinstance(value, str) else value for value in event.values())
        return dict(zip(names, values, strict=True))

    def admit(self, x: Mapping[Hashable, Any]) -> None:
        """Give every feature of a readable event a slot."""
        named = self._named
        for key, value in x.items():
            if isinstance(value, str):
                self.slot(key, str.__str__(value), grow=True)
            elif key not in named and value is not None:
                # Direct slots save a dict lookup, once the columns in use are dense enough.
                if type(key) is int and self._n_direct <= key < _MAX_SPARSITY * len(self._named):
                    self._widen(key + 1)
                    named = self._named
                self.slot(key, grow=True)

    def slots_naming(self, feature: Hashable, value: Any) -> list[int]:
        """The slots that belong to an entity alone. A hashed one may be any other feature's too."""
        slots = [] if self.hashed else [self.slot(*name) for name in features_naming(feature, value)]
        return [slot for slot in slots if slot != UNSEEN]

    def forget(self, feature: Hashable, value: Any) -> None:
        """Its slots are left empty, and no other feature moves."""
        slots = self.slots_naming(feature, value)
        if not slots:
            return
        _words(self.rows)[slots] = 0
        self._named.pop(tag_name(feature, value), None)
        by_value = self._categories.get(feature, {})
        by_value.pop(entity_name(value), None)
        if not by_value:
            self._categories.pop(feature, None)
        self._adopt(self.rows)  # Empties the kernels' cache of recent keys.

    def _named_features(self) -> Iterator[tuple[Hashable, str | None, int]]:
        yield from ((key, None, slot) for key, slot in list(self._named.items()))
        for key, by_value in list(self._categories.items()):
            yield from ((key, category, slot) for category, slot in list(by_value.items()))

    def _widen(self, width: int) -> None:
        """Make room for `width` direct columns, or leave those that would not fit to be named."""
        if self.hashed or not self._n_direct < width <= self._max_direct:
            return
        old_rows = self.rows
        old_direct = self._n_direct
        features = list(self._named_features())
        self._reset(min(max(width, old_direct + old_direct // 4), self._max_direct), len(features))
        _words(self.rows)[:old_direct] = _words(old_rows)[:old_direct]
        slots = [self.slot(key, category, grow=True) for key, category, _ in features]
        self.rows[slots] = old_rows[[slot for _, _, slot in features]]

    def _column_slots(self, columns: np.ndarray, grow: bool) -> np.ndarray:
        if self.hashed:
            slots = np.empty(len(columns), dtype=np.int32)
            hash_columns(read_only(columns), self._n_hashes - 1, slots)
            return slots
        slots = columns.astype(np.int32)
        beyond = columns >= self._n_direct
        keys, positions = np.unique(columns[beyond], return_inverse=True)
        slots[beyond] = np.array([self.slot(key, grow=grow) for key in keys.tolist()], np.int32)[positions]
        return slots

    def locate(self, batch: Batch, *, grow: bool) -> SparseRows | np.ndarray:
        """The rows by slot: as a matrix if each of its columns is that slot, else sparse."""
        if isinstance(batch, Frame):
            batch = batch.keyed()
        if isinstance(batch, Keyed):
            return self._locate_keyed(batch, grow)
        assert isinstance(batch, Dense | Sparse)
        width = batch.width if isinstance(batch, Sparse) else batch.values.shape[1]
        if grow:
            self._widen(width)
        direct = not self.hashed and width <= self._n_direct
        if isinstance(batch, Sparse):
            slots = batch.columns if direct else read_only(self._column_slots(batch.columns, grow))
            return batch.starts, slots, batch.values
        if direct:
            return batch.values
        return flattened(np.tile(self._column_slots(np.arange(width), grow), (len(batch), 1)), batch.values)

    def _locate_keyed(self, batch: Keyed, grow: bool) -> SparseRows:
        for key in batch.dated():
            _leave_out(key)
        batch = batch.without_dates()
        codes = batch.matrix.columns
        features = batch.features
        used = batch.used()
        slots = np.empty(len(features), dtype=np.int32)
        slots[used] = [self.slot(*features[code], grow=grow) for code in used.tolist()]
        return batch.matrix.starts, read_only(slots.take(codes)), batch.matrix.values

    def learned(self) -> tuple[np.ndarray, list[tuple[Hashable, str | None]], np.ndarray]:
        """The columns and the (key, category) pairs whose rows are not zero, then those rows.

        The result does not depend on whether a column arrived in a dict or in an array.
        """
        rows = self.rows
        n_direct = self._n_direct
        used = np.asarray(_words(rows).any(axis=1))
        if self._keeps_hashes:
            used &= rows["key_hash"] == 0
        direct = np.flatnonzero(used[:n_direct])
        numbered = []
        named = []
        for key, category, slot in self._named_features():
            if slot >= len(used) or not used[slot]:
                continue
            column = as_column(key) if category is None else None
            if column is None:
                named.append(((key, category), slot))
            else:
                numbered.append((column, slot))
        numbered.sort()
        columns = np.concatenate([direct, np.array([column for column, _ in numbered], dtype=np.int64)])
        slots = np.concatenate([direct, np.array([slot for _, slot in numbered + named], dtype=np.int64)])
        return columns, [feature for feature, _ in named], rows[slots]

    def by_name(self) -> tuple[list[Hashable], np.ndarray]:
        """The learned features as a user names them, a category as (key, value), then their rows."""
        columns, named, rows = self.learned()
        names = [key if category is None else (key, category) for key, category in named]
        return [*columns.tolist(), *names], rows

    def export(self) -> dict[str, Any]:
        columns, named, rows = self.learned()
        # Sorted, so that the same model has the same state in whatever order its features came.
        spellings = [(stable_text(key), category or "") for key, category in named]
        order = sorted(range(len(named)), key=spellings.__getitem__)
        named = [named[position] for position in order]
        _words(rows)[len(columns) :] = _words(rows)[len(columns) :][order]
        return {
            "columns": columns,
            "keys": [key for key, _ in named],
            "categories": [category for _, category in named],
            "rows": {name: np.ascontiguousarray(rows[name]) for name in self._row_type.names or ()},
        }

    def restore(self, exported: Mapping[str, Any]) -> None:
        columns = checked_array(
            "columns", exported["columns"], (len(exported["columns"]),), np.dtype(np.int64)
        )
        named = list(zip(exported["keys"], exported["categories"], strict=True))
        if not all(isinstance(category, str | None) for _, category in named):
            raise ValueError("the saved state is damaged: a category is not a string")
        rows = np.zeros(len(columns) + len(named), self._row_type)
        for name in self._row_type.names or ():
            rows[name] = checked_array(name, exported["rows"][name], rows[name].shape, rows[name].dtype)
        width = int(columns.max(initial=-1)) + 1
        if columns.min(initial=0) < 0 or (self.hashed and (named or width > self._n_direct)):
            raise ValueError("the saved state is damaged: a feature lies outside the table")
        self._reset(self._n_direct if self.hashed else 0, len(named))
        if width <= _MAX_SPARSITY * len(columns):
            self._widen(width)
        slots = columns if self.hashed else self._column_slots(columns, grow=True)
        named_slots = np.array(
            [self.slot(key, category, grow=True) for key, category in named], dtype=np.int64
        )
        self.rows[np.concatenate([slots, named_slots])] = rows
        self._adopt(self.rows)


def flattened(slots: np.ndarray, values: np.ndarray) -> SparseRows:
    n_rows, width = slots.shape
    starts = np.arange(n_rows + 1, dtype=np.int32 if slots.size < 2**31 else np.int64) * width
    return read_only(starts), read_only(slots.ravel()), read_only(values.ravel())
