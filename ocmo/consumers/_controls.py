"""Control messages, for one key or for all. docs/running.md describes them."""

from __future__ import annotations

import copy
import logging
from collections.abc import Mapping
from typing import Any, NamedTuple

from ocmo.common.checks import POSITIVE
from ocmo.common.times import TimeReader
from ocmo.consumers._bounds import NO_THRESHOLD, Bounds
from ocmo.consumers._messages import checked_name
from ocmo.consumers.joiner import LabelJoiner
from ocmo.engine import Engine

logger = logging.getLogger("ocmo.consumers")

_EXPIRY = {"until", "for"}
_FIELDS = {
    "pin": {"threshold", *_EXPIRY},
    "clamp": {"min", "max", *_EXPIRY},
    "release": set(),
    "metric": {"metric"},
    "forget": {"feature", "value"},
}
_LONGEST_METRIC = 1000


class Erasure(NamedTuple):
    """A "forget". It is done once, whereas the other controls stay in force."""

    feature: str
    value: Any
    key: str | None

    @classmethod
    def of(cls, fields: Mapping[str, Any]) -> Erasure:
        _, key = _action_and_key(fields)
        feature = fields.get("feature")
        value = fields.get("value")
        if type(feature) is not str or type(value) not in (str, int, float) or value != value:
            raise ValueError(
                'a forget needs a "feature", which is a name, and a "value": a string or a number'
            )
        return cls(feature, value, key)


class Controls:
    """Bounds and metrics by key, with None for all keys. A control for all replaces those for single ones.

    `model` is what new keys start as. `is_shared` says that keys have one model between them.
    """

    def __init__(self, model: Engine, is_shared: bool) -> None:
        self._model = model
        self._is_shared = is_shared
        self.times = TimeReader()
        self._bounds: dict[str | None, Bounds | None] = {}
        self._metrics: dict[str | None, str] = {}

    @property
    def are_in_force(self) -> bool:
        return bool(self._bounds or self._metrics)

    def apply(self, fields: Mapping[str, Any], default_time: float | None = None) -> None:
        """Raises ValueError with the reason, and then nothing has changed."""
        action, key = _action_and_key(fields)
        scope = "all keys" if key is None else f"key {key!r}"
        if action == "forget":
            raise ValueError("a forget is refused on Kafka, whose topics would still hold the events")
        if action == "metric":
            metric = self._checked_metric(fields.get("metric"), key)
            self._metrics = {key: metric} if key is None else {**self._metrics, key: metric}
            logger.info("for %s, the metric is %s", scope, metric)
            return
        if not self._model.active_rule.has_threshold:
            raise ValueError(NO_THRESHOLD)
        bounds = None if action == "release" else _bounds_in(fields, self.times, default_time)
        self._bounds = {key: bounds} if key is None else {**self._bounds, key: bounds}
        logger.info("for %s, %s", scope, bounds or "the threshold is free")

    def _checked_metric(self, metric: Any, key: str | None) -> str:
        if type(metric) is not str or len(metric) > _LONGEST_METRIC:
            raise ValueError(f'"metric" must be a name such as "recall@precision=0.9", got {metric!r:.60}')
        if key is not None and self._is_shared:
            raise ValueError('keys that share a model share its metric: leave out "key"')
        try:
            copy.deepcopy(self._model).mutate({"metric": metric})
        except TypeError as error:
            raise ValueError(str(error)) from None
        return metric

    def impose(self, joiner: LabelJoiner, key: str, now: float) -> None:
        if joiner.model.active_rule.has_threshold:
            joiner._imposed = self._bounds_for(key, now)
        metric = self._metrics.get(key) or self._metrics.get(None)
        if metric is not None and metric != joiner._imposed_metric:
            joiner._imposed_metric = metric
            try:
                joiner.model.mutate({"metric": metric})
            except (TypeError, ValueError) as error:  # A saved key may have kept another rule.
                joiner._health.log("metric", f"it keeps its metric: {error}")

    def _bounds_for(self, key: str, now: float) -> Bounds | None:
        by_key = self._bounds
        bounds = by_key.get(key)
        return bounds if key in by_key and (bounds is None or now < bounds.until) else by_key.get(None)

    def export(self) -> dict[str, Any]:
        return {
            "controls": [[key, bounds and list(bounds)] for key, bounds in self._bounds.items()],
            "metrics": dict(self._metrics),
        }

    def restore(self, notes: Mapping[str, Any]) -> None:
        self._bounds = {
            key: bounds and Bounds(*map(float, bounds)) for key, bounds in notes.get("controls", [])
        }
        self._metrics = dict(notes.get("metrics", {}))


def _action_and_key(fields: Mapping[str, Any]) -> tuple[str, str | None]:
    action = fields.get("control")
    key = fields.get("key")
    if not isinstance(action, str) or action not in _FIELDS:
        raise ValueError(
            f'"control" must be "pin", "clamp", "release", "metric" or "forget", got {action!r:.60}'
        )
    # A misspelt expiry or key must not pass for none.
    if strays := fields.keys() - {"control", "key", "at", "id", *_FIELDS[action]}:
        raise ValueError(f"a {action} has no field {min(strays)!r:.60}")
    return action, None if key is None else str(checked_name("key", key))


def _bounds_in(fields: Mapping[str, Any], times: TimeReader, default_time: float | None) -> Bounds:
    low, high = ("threshold", "threshold") if fields["control"] == "pin" else ("min", "max")
    try:
        return Bounds.checked(fields.get(low), fields.get(high), _expiry(fields, times, default_time))
    except TypeError as error:
        raise ValueError(str(error)) from None


def _expiry(fields: Mapping[str, Any], times: TimeReader, default_time: float | None) -> float | None:
    if fields.get("for") is None:
        return None if fields.get("until") is None else times.one(fields["until"])
    start = default_time if fields.get("at") is None else times.one(fields["at"])
    if start is None or "until" in fields:
        raise ValueError('"for" needs a time "at" to count from, and goes with no "until"')
    return start + POSITIVE.check('"for", in seconds,', fields["for"])
