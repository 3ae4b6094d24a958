"""Flat records, whose id, time, key and label are fields among the features."""

from __future__ import annotations

import logging
from collections.abc import Iterator, Mapping
from typing import Any

from ocmo.common.text import listed
from ocmo.consumers._messages import Message, checked_name
from ocmo.consumers.service import Service

logger = logging.getLogger("ocmo.consumers")

ROLES = ("id", "time", "key", "label", "label_time")
_NESTED = frozenset([list, dict])
_MOST_DEPTH = 32
_MOST_LISTS_NAMED = 20


class Fields:
    """Reads a record as a message. With no `names`, records already have the form of messages."""

    def __init__(self, service: Service, names: Mapping[str, str] | None, *, has_label_source: bool) -> None:
        if not isinstance(names, Mapping | None):
            raise TypeError(f'fields must be a dict such as {{"id": "order"}}, got {type(names).__name__}')
        self._service = service
        self._names = dict(names or {})
        self._lists_named: set[str] = set()
        if self._names:
            self._names.setdefault("id", "id")
            self._check(has_label_source)
        # With a model for each key it would be a constant, and `shared` adds it by itself.
        keeps_key = service.one_model and not service.shared
        self._no_features = {name for role, name in self._names.items() if role != "key" or not keeps_key}

    def _check(self, has_label_source: bool) -> None:
        for role, name in self._names.items():
            if role not in ROLES or not isinstance(name, str) or not name:
                raise ValueError(f"fields gives a name to any of {listed(ROLES)}, got {role!r}: {name!r}")
        if "label" in self._names:
            return
        template = self._service.template
        if not (has_label_source and template._missing_side is False):
            raise ValueError(
                "flat records need --label-field. Only reports of positives do without: they come on their "
                "own topic or file, and --missing is the negative label"
            )
        logger.warning("there is no --label-field, so every record among the labels reports a positive")

    def is_control(self, record: dict[str, Any]) -> bool:
        """A flat record may have a feature named "control", but then it has an id too."""
        marks = (self._names["id"],) if self._names else ("x", "y")
        return "control" in record and not any(name in record for name in marks)

    def message_of(self, record: dict[str, Any], default_time: float | None, *, is_label: bool) -> Message:
        """`is_label` says that it is from the labels' own source. Raises ValueError for a dead letter."""
        if self._names:
            record = self._unflattened(record, is_label)
        elif is_label and record.get("x") is not None:
            raise ValueError('the message has "x", as an event does, but it came among the labels')
        elif "x" not in record and "y" not in record and "control" not in record:
            raise ValueError(
                'the message has neither "x" (the features of an event) nor "y" (a label): for flat records, '
                "name their fields with --id-field and --label-field"
            )
        return self._service.parse(record, default_time)

    def _unflattened(self, record: dict[str, Any], is_label: bool) -> dict[str, Any]:
        names = self._names
        if not _NESTED.isdisjoint(map(type, record.values())):
            record = dict(self._leaves(record, "", 0))
        y = record.get(names["label"]) if "label" in names else is_label or None
        x = {name: value for name, value in record.items() if name not in self._no_features}
        # A schema that is shared by events and labels gives a label all features, as nulls.
        if is_label or (y is not None and not self._has_features(x)):
            if y is None:
                raise _lacking(names["label"], "its label", record)
            time = names.get("label_time") or names.get("time")
            message = {"y": y, "at": time and record.get(time)}
        else:
            time = names.get("time")
            message = {"x": x, "y": y, "at": time and record.get(time)}
            if time and message["at"] is None:
                raise _lacking(time, "its time", record)
        if (id := record.get(names["id"])) is None:
            raise _lacking(names["id"], "its id", record)
        message["id"] = checked_name(names["id"], id)
        message["key"] = record.get(names["key"]) if "key" in names else None
        return message

    def _has_features(self, x: dict[str, Any]) -> bool:
        key = self._names.get("key")
        return any(value is not None and name != key for name, value in x.items())

    def _leaves(self, record: dict[str, Any], prefix: str, depth: int) -> Iterator[tuple[str, Any]]:
        """A nested field is named by its path, as in "card.country"."""
        if depth > _MOST_DEPTH:
            raise ValueError(f"the record is nested more than {_MOST_DEPTH} deep")
        for own_name, value in record.items():
            name = prefix + own_name
            if type(value) not in _NESTED or name == self._names.get("label"):
                yield name, value
            elif type(value) is dict:
                yield from self._leaves(value, f"{name}.", depth + 1)
            elif name not in self._lists_named and len(self._lists_named) < _MOST_LISTS_NAMED:
                self._lists_named.add(name)
                logger.warning("the field %.100r is a list, so it is no feature", name)


def _lacking(name: str, meaning: str, record: dict[str, Any]) -> ValueError:
    present = listed(own for own, value in record.items() if value is not None)
    return ValueError(f"the record has no {name!r} for {meaning}; it has {present or 'no fields'}")
