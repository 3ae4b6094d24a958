"""A queue's entries by column, which is several times faster to save than one by one."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from ocmo._kernels.records import checked_array
from ocmo.base import Served
from ocmo.common.checks import check_weights
from ocmo.consumers._entries import Note, Pending

# The columns in which the rest of a `Served` is saved.
_SERVED = {
    "alert": "alerts",
    "at": "times",
    "rule_memo": "rule_memos",
    "model_memo": "model_memos",
    "band": "bands",
    "era": "eras",
}


def export_events(by_id: Mapping[Hashable, Pending]) -> dict[str, Any]:
    events = list(by_id.values())
    numbers = [(e.since, e.served.score, e.served.threshold, e.weight, e.explored) for e in events]
    return {
        "ids": list(by_id),
        "numbers": np.array(numbers, dtype=np.float64).reshape(-1, 5),
        "labels": [event.positive for event in events],
        "stages": np.array([event.stage for event in events], dtype=np.int8),
        "reasons": {place: event.reasons for place, event in enumerate(events) if event.reasons is not None},
        **{column: [getattr(e.served, name) for e in events] for name, column in _SERVED.items()},
        **_flattened([event.x for event in events]),
    }


def restored_events(exported: Mapping[str, Any]) -> Iterator[tuple[Hashable, Pending]]:
    count = len(exported["ids"])
    numbers = checked_array("pending", exported["numbers"], (count, 5), np.dtype(float))
    check_weights(numbers[:, 3], count)
    # Format 2 has neither stages nor reasons.
    stages = checked_array("stages", exported.get("stages", np.zeros(count, int)), (count,), np.dtype(int))
    reasons = exported.get("reasons", {})
    columns = (exported[column] for column in ("ids", "labels", *_SERVED.values()))
    rows = zip(_unflattened(exported), numbers.tolist(), stages.tolist(), *columns, strict=True)
    for place, (x, row, stage, id, y, alert, *rest) in enumerate(rows):
        since, score, threshold, weight, explored = row
        served = Served(None, score, threshold, bool(alert), *rest)
        truth = y if y is None or type(y) is tuple else bool(y)
        yield id, Pending(x, since, served, weight, bool(explored), truth, 0, stage, reasons.get(place))


def export_notes(by_id: Mapping[Hashable, Note]) -> dict[str, Any]:
    notes = list(by_id.values())
    classes = {place: note.value for place, note in enumerate(notes) if type(note.value) is tuple}
    numbers = [(note.since, 0 if place in classes else note.value) for place, note in enumerate(notes)]
    decided: dict[Hashable, Pending] = {
        place: note.decided for place, note in enumerate(notes) if note.decided
    }
    return {
        "ids": list(by_id),
        "numbers": np.array(numbers, dtype=np.float64).reshape(-1, 2),
        **({"classes": classes} if classes else {}),
        **({"decided": export_events(decided)} if decided else {}),
    }


def restored_notes(exported: Mapping[str, Any], kind: type) -> Iterable[tuple[Hashable, Note]]:
    ids = exported["ids"]
    classes = exported.get("classes", {})
    decided = dict(restored_events(exported["decided"])) if "decided" in exported else {}
    rows = checked_array("ids' times", exported["numbers"], (len(ids), 2), np.dtype(float)).tolist()
    return (
        (id, Note(since, classes.get(place, kind(value)), 0, decided.get(place)))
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
