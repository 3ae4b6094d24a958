"""Noticing events that a model would misread without a word."""

from __future__ import annotations

import collections
import warnings
from collections.abc import Collection, Hashable, Mapping
from typing import Any, Protocol

import numpy as np

from ocmo._kernels.events import FEW_KNOWN, SAMPLE_PERIOD
from ocmo.base.entities import entity_name, tag_name
from ocmo.base.rows.batches import Batch
from ocmo.base.rows.frames import Frame
from ocmo.common.checks import is_missing
from ocmo.features.spelling import is_number

# A string feature is suspect once it has had this many distinct odd values, in at most `SAMPLE_PERIOD` looks.
_ODD_VALUES = 40
_FEWEST_EVENTS = 20  # Until then, any feature may well be new.
_EVENTS_PER_FEATURE = 10  # A vocabulary has stopped growing once it has seen this many for each feature.
_REINDEX_GROWTH = 1.5  # Loose spellings are gathered again once there are this many times as many names.
_FREE_TEXT_SPACES = 3  # The name of a category seldom has so many.
KEY_FEATURE = "@key"  # A consumer's name for the key of an event, which is a category however it is spelt.
_HINTS = {
    "numbers": "convert them, or give the model features=Reader(numeric={0!r}); categorical= silences this",
    "free text": "give the model features=Reader(text={0!r}) to read its words",
}


class _Table(Protocol):
    """What a model's table of features tells of them."""

    hashed: bool

    def knows(self, key: Hashable, category: str | None = None) -> bool: ...

    def keys(self) -> tuple[Collection[Hashable], Collection[Hashable], int]: ...


class Watch:
    """Warns once of each trouble in a process. `seen` is a view of the count of events learned."""

    def __init__(self, table: _Table, seen: np.ndarray) -> None:
        self._table = table
        self._seen = seen
        self.categories: Collection[Hashable] = ()
        self._odd: collections.defaultdict[Hashable, set[int]] = collections.defaultdict(set)
        self._looks = 0
        self._next_rows = 0
        self._warned_of: set[Hashable] = set()
        self._columns: Any = None
        self._loose: set[str] = set()
        self._loose_of = 0

    def look_at_rows(self, batch: Batch, learning: bool) -> None:
        """A batch is looked at when its columns change, and then at ever longer intervals."""
        is_frame = isinstance(batch, Frame)
        columns = batch.names if isinstance(batch, Frame) else type(batch)
        if len(batch) and (columns != self._columns or self._seen[0] >= self._next_rows):
            self._columns = columns
            self._next_rows = 2 * int(self._seen[0]) + 1
            first = batch.rows(0, min(len(batch), SAMPLE_PERIOD if is_frame and learning else 1))
            for row, x in enumerate(first.events()):
                if row == 0:
                    self.warn_of_unknown_features(x)
                if is_frame and learning:
                    self.look_at_strings(x)
            for name in batch.numbered_categories() if isinstance(batch, Frame) else ():
                cause = "is a category of numbers, but is read as one number"
                self._warn_once(name, f"feature {name!r} {cause}: use features=Reader(categorical={name!r})")

    def warn_of_unknown_features(self, x: Mapping[Any, Any]) -> None:
        if self._seen[0] < _FEWEST_EVENTS:
            return
        table = self._table
        numbers, categories, n_columns = self._table.keys()
        given = {key: value for key, value in x.items() if not is_missing(value)}
        unknown = []
        for key, value in given.items():
            is_text = isinstance(value, str)
            if table.knows(key, value if is_text else None) or (is_text and key in categories):
                continue
            if (key in numbers and is_number(value)) if is_text else key in categories:
                learned = "a number" if is_text else "a category"
                self._warn_once(
                    key, f"feature {key!r} was learned as {learned}, so the value {value!r} says nothing"
                )
            unknown.append(key)
        if not unknown or FEW_KNOWN * (len(given) - len(unknown)) > len(given) or None in self._warned_of:
            return
        # While a vocabulary is still growing, an event of new words is no mistake.
        size = len(numbers) + len(categories) + n_columns
        if table.hashed:
            is_odd = len(unknown) == len(given) and self._seen[0] >= SAMPLE_PERIOD
        else:
            is_odd = (
                self._seen[0] >= _EVENTS_PER_FEATURE * size
                or 2 * len(unknown) >= size
                or self._is_near(unknown[0])
            )
        if is_odd:
            known = f"; it knows {next(iter(numbers or categories))!r}" if numbers or categories else ""
            self._warn_once(
                None,
                f"the model knows {len(given) - len(unknown)} of this event's {len(given)} features, so its "
                f"score says little. It has never seen {unknown[0]!r}{known}",
            )

    def unknown_share(self, x: Mapping[Any, Any]) -> float | None:
        """A new value of a known category is no unknown feature, except to a table that keeps only hashes."""
        if self._seen[0] < _FEWEST_EVENTS:
            return None
        numbers, categories, _ = self._table.keys()
        known = []
        for key, value in x.items():
            if isinstance(value, str):
                known.append(key in categories or self._table.knows(key, value))
            elif isinstance(value, int | float | np.number) and value != 0 and value == value:
                known.append(key in numbers or self._table.knows(key))
        return 1 - sum(known) / len(known) if known else None

    def _is_near(self, key: Hashable) -> bool:
        """Whether the model knows this name in another case or as words, or only names of another type."""
        numbers, categories, n_columns = self._table.keys()
        if not isinstance(key, str):
            return not n_columns and all(isinstance(name, str) for name in numbers)
        if len(numbers) + len(categories) > _REINDEX_GROWTH * self._loose_of:
            names = [_plain(name) for name in (*numbers, *categories) if isinstance(name, str)]
            self._loose = {*names, *(name.partition(":")[0] for name in names)}
            self._loose_of = len(numbers) + len(categories)
        return not self._loose or _plain(key) in self._loose

    def look_at_strings(self, x: Mapping[Any, Any]) -> None:
        self._looks += 1
        if self._looks % SAMPLE_PERIOD == 0:
            self._odd.clear()
        for key, value in x.items():
            if not isinstance(value, str) or key in self.categories or key in (*self._warned_of, KEY_FEATURE):
                continue
            kind = _odd_kind(value)
            if kind and not self._table.knows(key, value):
                self._odd[key].add(hash(value))
                if len(self._odd[key]) >= _ODD_VALUES:
                    cause = f"keeps bringing new strings that are {kind}, and each is a category of its own"
                    self._warn_once(key, f"feature {key!r} {cause}: {_HINTS[kind].format(key)}")

    def forget(self, feature: Hashable, value: Any) -> None:
        tag = tag_name(feature, value)
        self._odd.get(feature, set()).discard(hash(entity_name(value)))
        self._warned_of.discard(tag)
        self._loose = set()  # They are gathered again when they are needed.
        self._loose_of = 0

    def _warn_once(self, subject: Hashable, trouble: str) -> None:
        if subject not in self._warned_of:
            self._warned_of.add(subject)
            warnings.warn(trouble, stacklevel=2)


def _odd_kind(value: str) -> str | None:
    """What a string looks like, if not like a category."""
    if is_number(value.strip()):
        return "numbers"
    return "free text" if value.count(" ") >= _FREE_TEXT_SPACES else None


def _plain(name: str) -> str:
    return name.casefold().replace("_", "").replace(" ", "")
