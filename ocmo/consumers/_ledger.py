"""The bookkeeping of a join: which events wait for a label, and which labels wait for an event."""

from __future__ import annotations

import itertools
import math
from collections import OrderedDict
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ocmo._kernels.records import checked_array
from ocmo.base import Served
from ocmo.base.clock import Clock
from ocmo.common.checks import check_weights

# Why an id is remembered without its event. The last two were learned before their window had passed.
LEARNED, UNSAMPLED, LEARNED_NEGATIVE, LEARNED_POSITIVE = range(4)
# How far a pending event has come: it simply waits; the model and the rule await its report; the model has
# been taught it; its window has passed.
WAITING, AWAITED, TAUGHT, FINAL = range(4)
# The columns in which the rest of a `Served` is saved.
_SERVED = {
    "alert": "alerts",
    "at": "times",
    "rule_memo": "rule_memos",
    "model_memo": "model_memos",
    "band": "bands",
    "era": "eras",
}


@dataclass(slots=True)
class Pending:
    """An event as it was served. `since` is the clock when it came."""

    x: Any
    since: float
    served: Served
    weight: float
    explored: bool
    positive: Any  # A bool, a tuple of classes, or None.
    generation: int = 0
    stage: int = WAITING


class Ledger:
    """Three queues in order of arrival, whose entries each stay for one window.

    So that a commit can write only what has changed, an entry has the `generation` in which it came, and
    `edited` names the older ones that have since changed or left out of turn.
    """

    def __init__(self) -> None:
        self.clock = Clock()
        self.pending: OrderedDict[Hashable, Pending] = OrderedDict()
        self.early_labels: OrderedDict[Hashable, tuple[float, Any, int]] = OrderedDict()
        self.closed: OrderedDict[Hashable, tuple[float, Any, int]] = OrderedDict()
        self.generation = 0
        self.edited: dict[tuple[str, Hashable], None] = {}

    def note_edit(self, queue: str, id: Hashable, generation: int) -> None:
        if generation < self.generation:
            self.edited[queue, id] = None

    def changes_by(self, now: float, window: float) -> bool:
        """Whether an event comes due by this time."""
        for event in self.pending.values():
            return now > self.clock.now and event.since < now - window
        return False

    def take_due(self, before: float, cap: int) -> list[Pending]:
        pending = self.pending
        due = []
        for event in pending.values():
            if event.since >= before:
                break
            due.append(event)
        for _ in due:
            self.close(pending.popitem(last=False)[0], LEARNED, cap)
        return due

    def close(self, id: Hashable, reason: Any, cap: int) -> None:
        self.closed[id] = self.clock.stamp, reason, self.generation
        if len(self.closed) > cap:
            self.closed.popitem(last=False)

    def forget(self, before: float) -> int:
        """Drop old ids and labels. Returns how many labels never met their event."""
        _drop_older(self.closed, before)
        return _drop_older(self.early_labels, before) if self.early_labels else 0

    def restamp(self) -> None:
        """The newest entries, if they are stamped later than the clock, count as having come now."""
        clock = self.clock.now
        for id, event in itertools.takewhile(
            lambda item: item[1].since > clock, reversed(self.pending.items())
        ):
            event.since = clock
            self.note_edit("pending", id, event.generation)
        for name in "early_labels", "closed":
            queue = getattr(self, name)
            newest = itertools.takewhile(lambda item: item[1][0] > clock, reversed(queue.items()))
            for id, (_, value, generation) in list(newest):
                queue[id] = clock, value, generation
                self.note_edit(name, id, generation)

    def export(self) -> dict[str, Any]:
        """By column, which is several times faster to encode than by event."""
        events = list(self.pending.values())
        numbers = [(e.since, e.served.score, e.served.threshold, e.weight, e.explored) for e in events]
        return {
            "clock": None if self.clock.now == -math.inf else self.clock.now,
            "longest_gap": self.clock.longest_gap,
            "pending": {
                "ids": list(self.pending),
                "numbers": np.array(numbers, dtype=np.float64).reshape(-1, 5),
                "labels": [event.positive for event in events],
                "stages": np.array([event.stage for event in events], dtype=np.int8),
                **{column: [getattr(e.served, name) for e in events] for name, column in _SERVED.items()},
                **_flattened([event.x for event in events]),
            },
            "early_labels": _export_queue(self.early_labels),
            "closed": _export_queue(self.closed),
        }

    def restore(self, exported: Mapping[str, Any]) -> None:
        clock = exported["clock"]
        pending = exported["pending"]
        now = -math.inf if clock is None else float(checked_array("clock", clock, (), np.dtype(float)))
        self.clock = Clock(now, float(exported["longest_gap"]))
        numbers = checked_array("pending", pending["numbers"], (len(pending["ids"]), 5), np.dtype(float))
        check_weights(numbers[:, 3], len(numbers))
        columns = (pending[column] for column in ("ids", "labels", *_SERVED.values()))
        rows = zip(_unflattened(pending), numbers.tolist(), *columns, strict=True)
        self.pending = OrderedDict()
        for x, (since, score, threshold, weight, explored), id, y, alert, *rest in rows:
            served = Served(None, score, threshold, bool(alert), *rest)
            self.pending[id] = Pending(
                x, since, served, weight, bool(explored), y if y is None or type(y) is tuple else bool(y)
            )
        # A release that did not learn early saved no stages.
        stages = checked_array(
            "stages", pending.get("stages", np.zeros(len(numbers), int)), (len(numbers),), np.dtype(int)
        )
        for event, stage in zip(self.pending.values(), stages.tolist(), strict=False):
            event.stage = stage
        self.early_labels = _restored_queue(exported["early_labels"], bool)
        self.closed = _restored_queue(exported["closed"], int)


def _drop_older(queue: OrderedDict[Hashable, Any], before: float) -> int:
    count = 0
    for since, _, _ in queue.values():
        if since >= before:
            break
        count += 1
    for _ in range(count):
        queue.popitem(last=False)
    return count


def learned_as(truth: Any) -> Any:
    """Why an id is closed whose event was learned before its window had passed."""
    return truth if type(truth) is tuple else LEARNED_NEGATIVE + truth


def _export_queue(queue: Mapping[Hashable, tuple[float, Any, int]]) -> dict[str, Any]:
    entries = list(queue.values())
    classes = {place: value for place, (_, value, _) in enumerate(entries) if type(value) is tuple}
    for place in classes:
        entries[place] = entries[place][0], 0, 0
    numbers = np.array(entries, dtype=np.float64).reshape(-1, 3)[:, :2]
    return {"ids": list(queue), "numbers": numbers} | ({"classes": classes} if classes else {})


def _restored_queue(exported: Mapping[str, Any], kind: type) -> OrderedDict[Hashable, Any]:
    ids = exported["ids"]
    classes = exported.get("classes", {})
    rows = checked_array("ids' times", exported["numbers"], (len(ids), 2), np.dtype(float)).tolist()
    return OrderedDict(
        (id, (since, classes.get(place, kind(value)), 0))
        for place, (id, (since, value)) in enumerate(zip(ids, rows, strict=True))
    )


def _flattened(events: list[Any]) -> dict[str, Any]:
    """The keys and values of all events end to end. A size of -1 marks an event that is no dict."""
    keys: list[Any] = []
    values: list[Any] = []
    for x in events:
        if type(x) is dict:
            keys += x
            values += x.values()
        else:
            keys.append(None)
            values.append(x)
    codes = {key: code for code, key in enumerate(dict.fromkeys(keys))}
    return {
        "sizes": np.array([len(x) if type(x) is dict else -1 for x in events], dtype=np.int32),
        "names": list(codes),
        "keys": np.fromiter(map(codes.__getitem__, keys), np.int32, len(keys)),
        "values": np.array(values) if set(map(type, values)) == {float} else values,
    }


def _unflattened(exported: Mapping[str, Any]) -> Iterator[Any]:
    names = exported["names"]
    values = exported["values"]
    keys = [names[code] for code in exported["keys"].tolist()]
    items = zip(keys, values.tolist() if isinstance(values, np.ndarray) else values, strict=True)
    for size in exported["sizes"].tolist():
        yield next(items)[1] if size < 0 else dict(itertools.islice(items, size))
