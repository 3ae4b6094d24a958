"""What the online baselines share."""

from __future__ import annotations

from typing import Any, ClassVar

from ocmo.baselines._objective import first_labels, require_metric
from ocmo.common.checks import Setting, number
from ocmo.cpe.compiled import CompiledLearner
from ocmo.metrics.names import METRIC, MetricLike

RATE = number(0, 1e20, ends="(]")


class OnlineBaseline(CompiledLearner):
    """Its score is the sigmoid of its margin: above 0.5 on the positive side, but not calibrated."""

    _metrics: ClassVar[dict[int, str]]

    metric = Setting(METRIC, mutable=False)
    learning_rate = Setting(RATE)

    def __init__(
        self, metric: MetricLike, learning_rate: float, hash_bits: int | None, pos_label: Any
    ) -> None:
        self.metric = metric
        require_metric(self, self._metrics)
        self.learning_rate = learning_rate
        super().__init__(hash_bits, pos_label)
        self.labels = first_labels(self)

    def configure(self) -> None:
        self.set_fields(code=self.metric.code, learning_rate=self.learning_rate)
