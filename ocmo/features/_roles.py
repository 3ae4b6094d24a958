"""Which of a stream's features are ids, and which are amounts."""

from __future__ import annotations

import numbers
import warnings
import zlib
from collections.abc import Hashable, Iterable, Mapping
from typing import Any, TypeGuard

import numpy as np

from ocmo.base.entities import entity_name, tag_name
from ocmo.features._reported import MOST_AMOUNTS
from ocmo.features.calendar import name_of

MOST_IDS = 12
MOST_PAIRS = 36  # Of an id and an amount.
_MANY_VALUES = 50  # A number with fewer is a code or a small count.
_MOST_CANDIDATES = 256  # Of each kind, so that a stream of ever new names takes no more memory.
_YOUNG = 1024  # So many events are all surveyed.
_PERIOD = 31  # Later, one in so many is. A prime falls in step with few streams.
_EVENTS_TO_RANK = 200  # Where there are too many strings, the most varied in so many events become ids.
_EVENTS_TO_WARN = 100


def checked_names(role: str, names: Any, most: int) -> tuple[Hashable, ...] | None:
    if names is None:
        return None
    if isinstance(names, str | bytes) or not isinstance(names, Iterable):
        raise TypeError(f"{role} must be a list of feature names or None, got {names!r}")
    distinct = sorted(set(names), key=name_of)
    if len(distinct) > most:
        raise ValueError(f"{role} may name {most} features at most, got {len(distinct)}")
    return tuple(distinct)


def is_surveyed(n_earlier: int) -> bool:
    """Whether the event that follows so many is one in which roles are looked for."""
    return n_earlier < _YOUNG or n_earlier % _PERIOD == 0


def text_hash(text: str) -> int:
    return zlib.crc32(text.encode(errors="surrogatepass"))


class Roles:
    """A feature keeps its role and its place for good. Those that are named leave none to be found."""

    def __init__(self, ids: Iterable[Hashable] | None, amounts: Iterable[Hashable] | None) -> None:
        self.named_ids = checked_names("ids", ids, MOST_IDS)
        self.named_amounts = checked_names("amounts", amounts, MOST_AMOUNTS)
        self.ids = self.named_ids or ()
        self.amounts = self.named_amounts or ()
        if both := set(self.ids) & set(self.amounts):
            raise ValueError(f"{min(both, key=name_of)!r} is named both as an id and as an amount")
        if len(self.ids) * len(self.amounts) > MOST_PAIRS:
            raise ValueError(
                f"ids times amounts may be {MOST_PAIRS} at most, got {len(self.ids)} and {len(self.amounts)}"
            )
        self._unseen = [*self.ids, *self.amounts]
        # The distinct values of each candidate. A number that has been negative has None.
        self._strings: dict[Hashable, set[float]] = {}
        self._numbers: dict[Hashable, set[float] | None] = {}

    def survey(self, x: Mapping[Any, Any], n_earlier: int) -> bool:
        """Take note of an event for which `is_surveyed`. Returns whether a feature has got a role."""
        if self._unseen:
            self._unseen = [key for key in self._unseen if x.get(key) is None]
        n_roles = len(self.ids) + len(self.amounts)
        if self._room_for_ids() > 0:
            self._find_ids(x, n_earlier)
        if self._room_for_amounts() > 0:
            self._find_amounts(x)
        return len(self.ids) + len(self.amounts) > n_roles

    def warn_of_unseen(self, n_events: int) -> None:
        if n_events == _EVENTS_TO_WARN and self._unseen:
            warnings.warn(
                f"none of the first {n_events} events has {', '.join(map(repr, self._unseen))}, "
                "named in ids or amounts: check the spelling",
                stacklevel=2,
            )

    def _room_for_ids(self) -> int:
        most = min(MOST_IDS, MOST_PAIRS // max(len(self.amounts), 1))
        return most - len(self.ids) if self.named_ids is None else 0

    def _room_for_amounts(self) -> int:
        # Room is left for one more id, which may come later and matters more.
        n_ids = len(self.ids) + (self._room_for_ids() > 0)
        most = min(MOST_AMOUNTS, MOST_PAIRS // max(n_ids, 1))
        return most - len(self.amounts) if self.named_amounts is None and self.ids else 0

    def _admit(self, candidates: dict[Hashable, Any], keys: Iterable[Hashable]) -> None:
        if len(candidates) >= _MOST_CANDIDATES:
            return
        new = [key for key in keys if key not in candidates and key not in self.ids + self.amounts]
        savable = [_plain_key(key) for key in new if isinstance(key, str | numbers.Integral)]
        for key in sorted(savable, key=_order)[: _MOST_CANDIDATES - len(candidates)]:
            candidates[key] = set()

    def _find_ids(self, x: Mapping[Any, Any], n_earlier: int) -> None:
        self._admit(self._strings, (key for key, value in x.items() if isinstance(value, str)))
        for key, values in self._strings.items():
            if len(values) < _EVENTS_TO_RANK and isinstance(value := x.get(key), str):
                values.add(float(text_hash(value)))
        room = self._room_for_ids()
        if self._strings and (len(self._strings) <= room or n_earlier >= _EVENTS_TO_RANK):
            ranked = sorted(self._strings, key=lambda key: (-len(self._strings[key]), _order(key)))
            self.ids += tuple(ranked[:room])
            self._strings = {}

    def _find_amounts(self, x: Mapping[Any, Any]) -> None:
        self._admit(self._numbers, (key for key, value in x.items() if _is_number(value)))
        found = []
        for key, values in self._numbers.items():
            if values is None or not _is_number(value := x.get(key)):
                continue
            if value < 0:
                self._numbers[key] = None
            elif value < 1e300 and key not in self.ids:
                values.add(float(value))
                if len(values) >= _MANY_VALUES:
                    found.append(key)
        for key in sorted(found, key=_order)[: self._room_for_amounts()]:
            self.amounts += (key,)
            del self._numbers[key]

    def forget(self, feature: Hashable, value: Any) -> None:
        """The survey may hold an entity's hash, its number, or its name as a tag."""
        self._strings.get(feature, set()).discard(text_hash(entity_name(value)))
        if values := self._numbers.get(feature):
            values -= {number for number in values if entity_name(number) == entity_name(value)}
        self._numbers.pop(tag_name(feature, value), None)

    def export(self) -> dict[str, Any]:
        return {
            "ids": list(self.ids) if self.named_ids is None else [],
            "amounts": list(self.amounts) if self.named_amounts is None else [],
            "unseen": [name_of(key) for key in self._unseen],
            "strings": [[key, np.array(sorted(values))] for key, values in self._strings.items()],
            "numbers": [
                [key, None if values is None else np.array(sorted(values))]
                for key, values in self._numbers.items()
            ],
        }

    def restored(self, exported: Mapping[str, Any]) -> Roles:
        roles = Roles(self.named_ids, self.named_amounts)
        roles._unseen = [key for key in roles._unseen if name_of(key) in exported["unseen"]]
        roles.ids += tuple(exported["ids"])
        roles.amounts += tuple(exported["amounts"])
        if len(roles.ids) > MOST_IDS or len(roles.amounts) > MOST_AMOUNTS:
            raise ValueError("the saved state is damaged: it has too many ids or amounts")
        roles._strings = {key: set(map(float, values)) for key, values in exported["strings"]}
        roles._numbers = {
            key: None if values is None else set(map(float, values)) for key, values in exported["numbers"]
        }
        return roles


def _is_number(value: Any) -> TypeGuard[float]:
    return isinstance(value, float | int | np.floating | np.integer) and not isinstance(value, np.timedelta64)


def _plain_key(key: str | numbers.Integral) -> str | int:
    return str(key) if isinstance(key, str) else int(key)


def _order(key: Hashable) -> tuple[str, bool]:
    return name_of(key), isinstance(key, str)
