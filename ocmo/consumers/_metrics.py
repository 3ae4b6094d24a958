"""Prometheus metrics. No series is named after a key, so their number is the same however many there are."""

from __future__ import annotations

import contextlib
import statistics
from collections.abc import Hashable, Iterator, Mapping
from typing import Any, NamedTuple

from ocmo.common.checks import integer
from ocmo.common.extras import require
from ocmo.consumers.joiner import LabelJoiner

_TOTALS = {
    "events": ("events", "Events that were answered."),
    "alerts": ("alerts", "Decisions that were positive."),
    "labels": ("labels", "Labels that came."),
    "rejected": ("dead_letters", "Messages that were refused, or sent to the dead letters."),
    "replayed": ("replayed_messages", "Messages that an earlier run had applied."),
}
_LOSSES = {
    "unmatched_labels": "Labels whose event never came.",
    "late_labels": "Labels that came after the window.",
}
_TROUBLES = ("input", "scores", "labels", "feed", "blocks")
_SECONDS = (2e-5, 5e-5, 1e-4, 2.5e-4, 5e-4, 1e-3, 2.5e-3, 1e-2, 0.1, 1.0)


class _Figures(NamedTuple):
    """Of one joiner. The last two are each a weight and a mean."""

    threshold: float | None
    pending: int
    cells: list[float]
    troubles: tuple[str, ...]
    unknown: tuple[float, float]
    delay: tuple[float, float]


class Metrics:
    """The consumer's thread notes figures, and the server's thread reads only those notes."""

    def __init__(self, totals: Mapping[str, int]) -> None:
        self._client = require("prometheus_client", extra="metrics", purpose="--metrics-port")
        self._registry = self._client.CollectorRegistry()
        self._totals = totals
        self._losses = dict.fromkeys(_LOSSES, 0)
        self.figures: dict[Hashable, _Figures] = {}
        self.lags: dict[int, int] = {}
        self._registry.register(self)
        self.add_seconds = self._client.Histogram(
            "ocmo_decision_seconds",
            "Time for a decision, with the learning that came due.",
            buckets=_SECONDS,
            registry=self._registry,
        ).observe

    @contextlib.contextmanager
    def serving(self, host: str, port: int) -> Iterator[None]:
        try:
            server, _ = self._client.start_http_server(
                integer(1, 65535).check("metrics_port", port), host, self._registry
            )
        except OSError as error:
            raise OSError(f"cannot serve metrics at {host}:{port}: {error.strerror}") from None
        try:
            yield
        finally:
            server.shutdown()
            server.server_close()

    def text(self) -> bytes:
        return self._client.generate_latest(self._registry)

    @contextlib.contextmanager
    def watching(self, place: Hashable, joiner: LabelJoiner) -> Iterator[None]:
        """Note what becomes of a joiner in the block."""
        before = [joiner._health.counts[name] for name in _LOSSES]
        yield
        for name, count in zip(_LOSSES, before, strict=True):
            self._losses[name] += joiner._health.counts[name] - count
        monitor = joiner._health.monitor
        threshold = getattr(joiner.model, "threshold", None)
        bounds = joiner._bounds_at(joiner._ledger.clock.now)
        self.figures[place] = _Figures(
            bounds.clamped(threshold) if bounds and threshold is not None else threshold,
            len(joiner._ledger.pending),
            joiner._health.recent_cells(),
            tuple(monitor.troubles),
            (min(monitor.samples, 100), monitor.unknown),
            (min(monitor.delays, 100), monitor.delay),
        )

    def collect(self) -> Iterator[Any]:
        from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

        for total, (name, meaning) in _TOTALS.items():
            yield CounterMetricFamily(f"ocmo_{name}", meaning, self._totals[total])
        for name, meaning in _LOSSES.items():
            yield CounterMetricFamily(f"ocmo_{name}", meaning, self._losses[name])
        models = list(self.figures.values())
        tp, fp, fn = (sum(model.cells[cell] for model in models) for cell in range(3))
        thresholds = [model.threshold for model in models if model.threshold is not None] or [float("nan")]
        for name, meaning, value in [
            ("models", "Models that have had a message in this run.", len(models)),
            ("threshold", "The median of their thresholds.", statistics.median(thresholds)),
            ("threshold_min", "The lowest.", min(thresholds)),
            ("threshold_max", "The highest.", max(thresholds)),
            ("recent_precision", "Of the events learned lately.", _ratio(tp, tp + fp)),
            ("recent_recall", "Of the events learned lately.", _ratio(tp, tp + fn)),
            ("pending_labels", "Events that wait for their label.", sum(model.pending for model in models)),
            ("label_delay_seconds", "From an event to its label, lately.", _mean([m.delay for m in models])),
            (
                "unknown_features_ratio",
                "The share that models do not know.",
                _mean([m.unknown for m in models]),
            ),
            ("consumer_lag", "Messages that wait in the input topic.", sum(list(self.lags.values()))),
        ]:
            yield GaugeMetricFamily(f"ocmo_{name}", meaning, value)
        troubled = GaugeMetricFamily(
            "ocmo_troubled_models", "Models with each kind of trouble.", labels=["kind"]
        )
        for kind in _TROUBLES:
            troubled.add_metric([kind], sum(kind in model.troubles for model in models))
        yield troubled


def _ratio(part: float, whole: float) -> float:
    return part / whole if whole else float("nan")


def _mean(weighted: list[tuple[float, float]]) -> float:
    return _ratio(sum(weight * value for weight, value in weighted), sum(weight for weight, _ in weighted))
