from __future__ import annotations

from collections.abc import Callable
from typing import Any, ClassVar

from ocmo.base import ConfusionMatrix, Metric
from ocmo.base.metric import defined
from ocmo.common.checks import FLAG, Allowed, Setting
from ocmo.metrics.base import checked_counts


class Custom(Metric):
    """A metric from a plain Python function of `tp, fp, fn, tn`.

    The gradient comes from finite differences, so the function should be smooth, and should not get
    worse when a mistake is put right. Where it divides by zero or is not finite it counts as 0.

    Parameters
    ----------
    function
        Gets the four weights. To pickle the metric, define it at the top level of a module.
    bigger_is_better
        False for a loss.

    Examples
    --------
    >>> from ocmo import metrics
    >>> def profit(tp, fp, fn, tn):
    ...     return 90 * tp - 10 * fp
    >>> metrics.Custom(profit).value(tp=3, fp=2, fn=1, tn=94)
    250.0
    """

    shortcuts: ClassVar = {"at": ("value",)}
    _fmt = ",.6f"
    function: Setting[Callable[..., float]] = Setting(
        Allowed("a function of (tp, fp, fn, tn)", callable), mutable=False
    )
    bigger_is_better = Setting(FLAG, mutable=False)

    def __init__(
        self,
        function: Callable[[float, float, float, float], float],
        *,
        bigger_is_better: bool = True,
        cm: ConfusionMatrix | None = None,
        pos_val: Any = None,
    ) -> None:
        super().__init__(cm=cm, pos_val=pos_val)
        self.function = function
        self.bigger_is_better = bigger_is_better
        self.value(6.0, 4.0, 3.0, 87.0)  # A wrong signature fails here, not in the stream.

    def value(self, tp: float, fp: float, fn: float, tn: float) -> float:
        return defined(self.function, *checked_counts(tp, fp, fn, tn))

    def at(self, tp: float, fp: float, fn: float, tn: float) -> float:
        return defined(self.function, tp, fp, fn, tn)  # Spares rules the checks, which take longer.
