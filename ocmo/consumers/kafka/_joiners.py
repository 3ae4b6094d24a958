"""The joiners that an instance has in use, and where their pending events wait."""

from __future__ import annotations

import itertools
import logging
from collections import OrderedDict
from collections.abc import Callable, Container
from typing import NamedTuple

from ocmo.consumers._ledger import QUEUES, InMemory, Ledger, Queues
from ocmo.consumers.kafka._records import Store, Stored, has_key
from ocmo.consumers.service import Service
from ocmo.consumers.store.database import Database
from ocmo.consumers.store.queues import OnDisk

logger = logging.getLogger("ocmo.consumers")

# Pending events, closed ids and early labels, over all keys. Memory is faster, so a few stay there.
MOST_IN_HEAP = 50_000
_CHECKS_OF_THE_HEAP = 10  # While it fills once.


class Place(NamedTuple):
    """A model's key, and the partition of the changelog that holds it."""

    partition: int
    key: str


class Joiners:
    """`store_of` gives a partition's store, as of the commit in hand."""

    def __init__(
        self, service: Service, store_of: Callable[[int], Store], max_live: int, allow_pickle: bool
    ) -> None:
        self._service = service
        self._store_of = store_of
        self._max_live = max_live
        self._allow_pickle = allow_pickle
        self._live: OrderedDict[Place, Stored] = OrderedDict()
        self._followed: dict[Place, Stored] = {}
        self._database: Database | None = None  # Temporary: the changelog is what lasts.
        self._numbers = itertools.count()
        self._n_unchecked = 0

    def __contains__(self, place: Place) -> bool:
        """Whether it has a state or a start of its own."""
        start = self._service.starts.start
        if place in self._live or (start is not None and place.key in start):
            return True
        return has_key(self._store_of(place.partition).get, place.key)

    def open(self, place: Place) -> Stored:
        stored = self._live.pop(place, None) or self._loaded(place)
        while len(self._live) >= self._max_live:
            oldest = next(iter(self._live))
            self._save(oldest)
            _free_disk(self._live.pop(oldest))
        self._live[place] = stored
        return stored

    def follow(self, place: Place) -> None:
        """Keep a joiner as another instance has last saved it, so that it opens at once."""
        if stored := self._as_saved(place):
            self._followed[place] = stored

    def _as_saved(self, place: Place) -> Stored | None:
        get = self._store_of(place.partition).get
        if followed := self._followed.pop(place, None):
            if followed.catch_up(get, place.key, self._allow_pickle):
                return followed
            _free_disk(followed)
        return Stored.load(get, place.key, self._allow_pickle, self._room_for)

    def _loaded(self, place: Place) -> Stored:
        starts = self._service.starts
        stored = self._as_saved(place)
        if stored is None:
            stored = Stored.new(starts.new_joiner(place.key))
        else:
            starts.resumed(stored.joiner)
        self._service.adopt(stored.joiner, place.key)
        self._n_unchecked += _n_in_heap(stored.joiner._ledger)
        return stored

    def _room_for(self, n_entries: int) -> Queues:
        return InMemory.empty() if n_entries <= MOST_IN_HEAP else self._on_disk()

    def _on_disk(self) -> OnDisk:
        self._database = self._database or Database()
        return OnDisk(self._database, next(self._numbers))

    def note_messages(self, count: int) -> None:
        """Move the longest queues to disk while the heap holds too many entries."""
        self._n_unchecked += count
        if self._n_unchecked < MOST_IN_HEAP // _CHECKS_OF_THE_HEAP:
            return
        self._n_unchecked = 0
        ledgers = sorted((stored.joiner._ledger for stored in self._live.values()), key=_n_in_heap)
        total = sum(map(_n_in_heap, ledgers))
        while total > MOST_IN_HEAP:
            longest = ledgers.pop()
            total -= _n_in_heap(longest)
            longest.move_to(self._on_disk())

    def save(self) -> None:
        for place in self._live:
            self._save(place)

    def _save(self, place: Place) -> None:
        if (stored := self._live[place]).has_changed:
            stored.save(self._store_of(place.partition), place.key)
            if logger.isEnabledFor(logging.DEBUG):
                logger.debug("key %r: %s", place.key, stored.joiner.stats())

    def keep_only(self, partitions: Container[int]) -> None:
        for place in [place for place in self._live if place.partition not in partitions]:
            _free_disk(self._live.pop(place))
        if metrics := self._service.metrics:
            figures = metrics.figures.items()
            metrics.figures = {
                place: own
                for place, own in figures
                if isinstance(place, Place) and place.partition in partitions
            }


def _free_disk(stored: Stored) -> None:
    queues = stored.joiner._ledger.queues
    if isinstance(queues, OnDisk):
        for name in QUEUES:
            getattr(queues, name).clear()


def _n_in_heap(ledger: Ledger) -> int:
    return sum(map(len, ledger.queues)) if isinstance(ledger.queues, InMemory) else 0
