"""A ledger as a series of changes, each costing only what happened since the last.

The queues are first in, first out, so leaving in turn needs no record: applying the changes in order and
trimming each queue to its length gives the ledger back.
"""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Hashable, Iterable, Iterator, Mapping
from typing import Any

from ocmo.consumers._entries import WAITING, Pending
from ocmo.consumers._ledger import QUEUES, InMemory, Ledger
from ocmo.consumers._queues import Queue


def take_changes(ledger: Ledger) -> dict[str, Any]:
    """As plain data, what has changed in this generation. The next begins."""
    added = InMemory.empty()
    edits = []
    for name in QUEUES:
        newest = getattr(ledger, name).newest_first()
        fresh = list(itertools.takewhile(lambda item: item[1].generation == ledger.generation, newest))
        getattr(added, name).update(reversed(fresh))
    for name, id in ledger.edited:
        entry = getattr(ledger, name).get(id)
        if entry is None or entry.generation == ledger.generation:
            edits.append([name, id])
        elif type(entry) is Pending:
            edits.append([name, id, entry.since, entry.positive, entry.stage])
        else:
            edits.append([name, id, entry.since, entry.value])
    ledger.generation += 1
    ledger.edited = {}
    return {
        "added": added.export(),
        "edits": edits,
        "lengths": [len(getattr(ledger, name)) for name in QUEUES],
    }


def generations_in_use(ledger: Ledger) -> int:
    """How many of the latest changes it takes to give the ledger back."""
    oldest = (getattr(ledger, name).first() for name in QUEUES)
    return ledger.generation - min((e.generation for e in oldest if e), default=ledger.generation - 1)


@contextlib.contextmanager
def emptied(ledger: Ledger) -> Iterator[None]:
    """Put the queues aside, to save all else."""
    queues = ledger.queues
    ledger.use(InMemory.empty())
    try:
        yield
    finally:
        ledger.use(queues)


def apply_changes(ledger: Ledger, series: Iterable[Mapping[str, Any]]) -> None:
    """Fill the queues of an empty ledger."""
    lengths = [0] * len(QUEUES)
    for changes in series:
        for name, id, *values in changes["edits"]:
            _edit(getattr(ledger, QUEUES[QUEUES.index(name)]), id, values)
        lengths = changes["lengths"]
        for name, added in zip(QUEUES, InMemory.restored(changes["added"]), strict=True):
            queue = getattr(ledger, name)
            for id, entry in added.items():
                if id in queue:  # It left in turn, and has come again.
                    queue.pop(id)
                if type(entry) is Pending:
                    entry.generation = ledger.generation
                queue[id] = entry if type(entry) is Pending else entry._replace(generation=ledger.generation)
        ledger.generation += 1
    for name, length in zip(QUEUES, lengths, strict=True):
        queue = getattr(ledger, name)
        if len(queue) < length:
            raise ValueError(f"it lacks {length - len(queue):,} of its {length:,} {name.replace('_', ' ')}")
        for _ in range(len(queue) - length):
            queue.pop_first()


def _edit(queue: Queue, id: Hashable, values: list[Any]) -> None:
    if (entry := queue.get(id)) is None:
        return
    if not values:
        queue.pop(id)
    elif type(entry) is Pending:
        entry.since, entry.positive, entry.stage = [*values, WAITING][:3]  # Format 2 has no stage.
        queue[id] = entry
    else:
        since, value = values
        queue[id] = entry._replace(since=since, value=value)
