"""Control messages: bounds on the threshold of one key, or of all. docs/running.md describes them."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Mapping
from typing import Any

from ocmo.common.checks import POSITIVE
from ocmo.common.times import parse_time
from ocmo.consumers._bounds import Bounds
from ocmo.consumers._messages import checked_name

logger = logging.getLogger("ocmo.consumers")

_EXPIRY = {"until", "for"}
_FIELDS = {"pin": {"threshold", *_EXPIRY}, "clamp": {"min", "max", *_EXPIRY}, "release": set()}


class Controls:
    """`by_key` has None for all keys. A control for all replaces those for single ones."""

    def __init__(self) -> None:
        self.by_key: dict[str | None, Bounds | None] = {}

    def apply(self, fields: Mapping[str, Any], default_time: float | None = None) -> None:
        """Raises ValueError with the reason, and then nothing has changed."""
        action = fields.get("control")
        key = fields.get("key")
        if not isinstance(action, str) or action not in _FIELDS:
            raise ValueError(f'"control" must be "pin", "clamp" or "release", got {action!r:.60}')
        # A misspelt expiry or key must not pass for none.
        if strays := fields.keys() - {"control", "key", "at", "id", *_FIELDS[action]}:
            raise ValueError(f"a {action} has no field {min(strays)!r:.60}")
        key = None if key is None else str(checked_name("key", key))
        bounds = None
        if action != "release":
            names = ("threshold", "threshold") if action == "pin" else ("min", "max")
            try:
                bounds = Bounds.checked(
                    fields.get(names[0]), fields.get(names[1]), _expiry(fields, default_time)
                )
            except TypeError as error:
                raise ValueError(str(error)) from None
        self.by_key = {key: bounds} if key is None else {**self.by_key, key: bounds}
        logger.info(
            "for %s, %s", "all keys" if key is None else f"key {key!r}", bounds or "the threshold is free"
        )

    def bounds_for(self, key: str, now: float) -> Bounds | None:
        by_key = self.by_key
        bounds = by_key.get(key)
        return bounds if key in by_key and (bounds is None or now < bounds.until) else by_key.get(None)

    def export(self) -> list[list[Any]]:
        return [[key, bounds and list(bounds)] for key, bounds in self.by_key.items()]

    def restore(self, exported: Iterable[Any]) -> None:
        self.by_key = {key: bounds and Bounds(*map(float, bounds)) for key, bounds in exported}


def _expiry(fields: Mapping[str, Any], default_time: float | None) -> Any:
    if fields.get("for") is None:
        return fields.get("until")
    start = fields.get("at", default_time)
    if start is None or "until" in fields:
        raise ValueError('"for" needs a time "at" to count from, and goes with no "until"')
    return parse_time(start) + POSITIVE.check('"for", in seconds,', fields["for"])
