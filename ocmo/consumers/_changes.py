"""A ledger as a series of changes, each costing only what happened since the last.

The queues are first in, first out, so leaving in turn needs no record: applying the changes in order and
trimming each queue to its length gives the ledger back.
"""

from __future__ import annotations

import contextlib
import itertools
from collections import OrderedDict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from ocmo.consumers._ledger import WAITING, Ledger, Pending

_QUEUES = ("pending", "early_labels", "closed")


def _generation(entry: Any) -> int:
    return entry.generation if type(entry) is Pending else entry[2]


def take_changes(ledger: Ledger) -> dict[str, Any]:
    """As plain data, what has changed in this generation. The next begins."""
    added = Ledger()
    edits = []
    for name in _QUEUES:
        newest = reversed(getattr(ledger, name).items())
        fresh = list(itertools.takewhile(lambda item: _generation(item[1]) == ledger.generation, newest))
        getattr(added, name).update(reversed(fresh))
    for name, id in ledger.edited:
        entry = getattr(ledger, name).get(id)
        if entry is None or _generation(entry) == ledger.generation:
            edits.append([name, id])
        else:
            edits.append(
                [
                    name,
                    id,
                    *((entry.since, entry.positive, entry.stage) if type(entry) is Pending else entry[:2]),
                ]
            )
    ledger.generation = ledger.generation + 1
    ledger.edited = {}
    return {
        "added": added.export(),
        "edits": edits,
        "lengths": [len(getattr(ledger, name)) for name in _QUEUES],
    }


def generations_in_use(ledger: Ledger) -> int:
    """How many of the latest changes it takes to give the ledger back."""
    oldest = (
        _generation(entry)
        for name in _QUEUES
        for entry in itertools.islice(getattr(ledger, name).values(), 1)
    )
    return ledger.generation - min(oldest, default=ledger.generation - 1)


@contextlib.contextmanager
def emptied(ledger: Ledger) -> Iterator[None]:
    """Put the queues aside, to save all else."""
    queues = {name: getattr(ledger, name) for name in _QUEUES}
    vars(ledger).update({name: OrderedDict() for name in _QUEUES})
    try:
        yield
    finally:
        vars(ledger).update(queues)


def apply_changes(ledger: Ledger, series: Iterable[Mapping[str, Any]]) -> None:
    """Fill the queues of an empty ledger."""
    lengths = [0] * len(_QUEUES)
    for changes in series:
        for name, id, *values in changes["edits"]:
            queue = getattr(ledger, _QUEUES[_QUEUES.index(name)])
            if not values:
                queue.pop(id, None)
            elif type(entry := queue.get(id)) is Pending:
                entry.since, entry.positive, entry.stage = [*values, WAITING][:3]  # Format 2 has no stage.
            elif entry is not None:
                queue[id] = *values, entry[2]
        added = Ledger()
        lengths = changes["lengths"]
        added.restore(changes["added"])
        for name in _QUEUES:
            queue = getattr(ledger, name)
            for id, entry in getattr(added, name).items():
                if type(entry) is Pending:
                    entry.generation = ledger.generation
                queue[id] = entry if type(entry) is Pending else (*entry[:2], ledger.generation)
                queue.move_to_end(id)
        ledger.generation += 1
    for name, length in zip(_QUEUES, lengths, strict=True):
        queue = getattr(ledger, name)
        if len(queue) < length:
            raise ValueError(f"it lacks {length - len(queue):,} of its {length:,} {name.replace('_', ' ')}")
        for _ in range(len(queue) - length):
            queue.popitem(last=False)
