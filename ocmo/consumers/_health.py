"""What a joiner counts, and the troubles that it notices."""

from __future__ import annotations

import dataclasses
import logging
import warnings
from collections.abc import Callable, Mapping
from typing import Any

from ocmo.consumers._bias import BiasWatch
from ocmo.consumers._entries import Pending
from ocmo.consumers._monitor import Monitor
from ocmo.consumers._outlook import Outlook
from ocmo.engine import Engine

logger = logging.getLogger("ocmo.consumers")

_COUNTERS = (
    *("events", "alerts", "explored", "learned", "unlabelled", "failed", "overflow", "repeated_ids"),
    *("out_of_order", "stray_times", "clock_resets", "labels", "repeated_labels", "corrected_labels"),
    *("early_labels", "late_labels", "unsampled_labels", "unmatched_labels", "held_out"),
)
_CALLER_OF_THE_JOINER = 7  # As a warning's `stacklevel`.


class Health:
    def __init__(self, model: Engine, window: float) -> None:
        self._model = model
        self.counts = dict.fromkeys(_COUNTERS, 0)
        self.monitor = Monitor()
        self.outlook = Outlook(window)
        self._bias = BiasWatch()
        # These belong to the process, and are not saved. A consumer sets the first.
        self.log: Callable[[str, str], None] = _log_trouble
        self.rejected = 0
        self._reported: set[str] = set()

    def count(self, counter: str, trouble: str) -> None:
        self.counts[counter] += 1
        self._report(counter, trouble)

    def count_failure(self, error: Exception) -> None:
        self.count("failed", f"the model could not learn an event, which is dropped: {error!r}")

    def _report(self, kind: str, trouble: str) -> bool:
        """Log the first trouble of each kind, and say whether this was it."""
        if is_first := kind not in self._reported:
            self._reported.add(kind)
            self.log(kind, trouble)
        return is_first

    def watch_bias(self, event: Pending, silence_is_a_label: bool) -> None:
        rule = self._model.active_rule
        if rule.has_threshold and rule.needs_labels:
            problem = self._bias.add(event.served.alert, event.positive, silence_is_a_label)
            if problem and self._report("bias", problem):
                warnings.warn(f"LabelJoiner: {problem}", stacklevel=_CALLER_OF_THE_JOINER)

    def review_input(self, x: Any) -> None:
        if (unknown := self._model.active_scorer.unknown_share(self._model.read(x))) is not None:
            self._note({"input": self.monitor.add_sample(unknown)})

    def review_recent(self, is_overruled: bool) -> None:
        weight = self._model.active_rule.weight_counted()
        is_trained = not self._model.active_scorer.learns or weight > self.counts["learned"] * 2 + 100
        self._note(self.monitor.review(self._totals(), is_trained, is_overruled))

    def review_outlook(self, now: float) -> None:
        self._note(self.outlook.review(now))

    def _note(self, found: Mapping[str, str | None]) -> None:
        troubles = self.monitor.troubles
        for kind, trouble in found.items():
            if trouble is None:
                troubles.pop(kind, None)
                continue
            if kind not in troubles:
                self.log(kind, trouble)
            troubles[kind] = trouble

    def _totals(self) -> dict[str, float]:
        cells = self._model.active_rule.confusion
        return {**self.counts, **dict(zip(("tp", "fp", "fn"), cells, strict=False))}

    def recent_cells(self) -> list[float]:
        return self.monitor.recent_cells(self._totals())

    def figures(self, now: float) -> dict[str, Any]:
        tp, fp, fn = self.recent_cells()
        return {
            "recent_precision": tp / (tp + fp) if tp else 0.0,
            "recent_recall": tp / (tp + fn) if tp else 0.0,
            "label_delay": self.monitor.delay,
            **self.outlook.figures(now),
            "unknown_features": self.monitor.unknown,
            "alert_rate": self.counts["alerts"] / max(self.counts["events"], 1),
        }

    def export(self) -> dict[str, Any]:
        return {
            "outlook": self.outlook.export(),
            "counts": dict(self.counts),
            "watch": dataclasses.asdict(self._bias),
            "monitor": dataclasses.asdict(self.monitor),
        }

    def restore(self, exported: Mapping[str, Any]) -> None:
        self.outlook.restore(exported["outlook"])
        self.counts = {name: int(exported["counts"][name]) for name in _COUNTERS}
        self._bias = BiasWatch(**{name: int(count) for name, count in exported["watch"].items()})
        self.monitor = Monitor.restored(exported["monitor"])


def _log_trouble(kind: str, trouble: str) -> None:
    logger.warning("LabelJoiner: %s", trouble)
