from __future__ import annotations

import functools
import numbers
from collections.abc import Mapping
from decimal import Decimal
from typing import Any, ClassVar

from ocmo.base import ConfusionMatrix
from ocmo.base.confusion import ratio
from ocmo.base.state import Names
from ocmo.common.checks import Allowed, Setting, is_missing, number
from ocmo.metrics import formulas
from ocmo.metrics.base import Formula, checked_counts

_LARGEST = 1e50


def _price(allowed: Allowed[float]) -> Setting[Any]:
    return Setting(
        Allowed(
            f"a feature's name or {allowed.description}",
            lambda price: bool(price.strip()) if isinstance(price, str) else allowed.contains(price),
            lambda price: price if isinstance(price, str) else float(price),
        ),
        mutable=False,
    )


class Cost(Formula):
    """The mean cost of an event, where a false alarm costs `fp`, a miss `fn`, and so on. Lower is better.

    Each price is a number, or the name of a feature that holds it. On calibrated probabilities the best
    threshold is `(fp - tn) / (fp - tn + fn - tp)`. With a name it differs for each event, and the rule is
    `thresholds.Priced`.

    Examples
    --------
    >>> from ocmo import metrics
    >>> metrics.Cost(fp=1, fn=4).value(tp=5, fp=10, fn=5, tn=80)
    0.3
    >>> metrics.Cost(tp=5, fp=5, fn="amount").prices({"amount": 950})
    (5.0, 5.0, 950.0, 0.0)
    """

    transient: ClassVar[Names] = ("features", "_table")
    code = formulas.COST
    _fmt = ",.6f"
    fp = _price(number(0, _LARGEST, ends="(]"))
    fn = _price(number(0, _LARGEST, ends="(]"))
    tp = _price(number(-_LARGEST, _LARGEST))
    tn = _price(number(-_LARGEST, _LARGEST))

    def __init__(
        self,
        fp: float | str = 1.0,
        fn: float | str = 1.0,
        *,
        tp: float | str = 0.0,
        tn: float | str = 0.0,
        cm: ConfusionMatrix | None = None,
        pos_val: Any = None,
    ) -> None:
        super().__init__(cm=cm, pos_val=pos_val)
        self.fp = fp
        self.fn = fn
        self.tp = tp
        self.tn = tn
        for wrong, right in ("fp", "tn"), ("fn", "tp"):
            prices = getattr(self, wrong), getattr(self, right)
            if prices[0] == prices[1] or (str not in map(type, prices) and prices[0] < prices[1]):
                raise ValueError(
                    f"Cost: {wrong} must cost more than {right}, got {prices[0]!r} and {prices[1]!r}"
                )

    @functools.cached_property
    def features(self) -> tuple[str, ...]:
        """The names among the prices."""
        return tuple(
            dict.fromkeys(price for price in (self.tp, self.fp, self.fn, self.tn) if isinstance(price, str))
        )

    def prices(self, x: Mapping[Any, Any]) -> tuple[float, ...]:
        """Of a true positive, a false positive, a false negative and a true negative, for this event.

        A feature that is blank or negative, as a refund's amount is, gives a price of 0.
        """
        given, named = self._table
        prices = given.copy()
        for cell, name in named:
            amount = x.get(name)
            is_usual = type(amount) is float and 0.0 < amount <= _LARGEST
            prices[cell] = amount if is_usual else _checked_amount(name, amount)
        return tuple(prices)

    @functools.cached_property
    def _table(self) -> tuple[list[Any], list[tuple[int, str]]]:
        """The four prices, and the place of each that is a name."""
        prices = [self.tp, self.fp, self.fn, self.tn]
        return prices, [(cell, price) for cell, price in enumerate(prices) if isinstance(price, str)]

    @property
    def parameters(self) -> tuple[float, float]:
        if self.features:
            raise ValueError(
                f"this cost depends on the feature {self.features[0]!r}, so scores and counts alone do not "
                "give it: use it as the metric of a ThresholdClassifier"
            )
        return self.fp - self.tn, self.fn - self.tp

    def value(self, tp: float, fp: float, fn: float, tn: float) -> float:
        tp, fp, fn, tn = checked_counts(tp, fp, fn, tn)
        return super().value(tp, fp, fn, tn) + ratio(
            self.tp * (tp + fn) + self.tn * (tn + fp), tp + fp + fn + tn
        )

    @property
    def bigger_is_better(self) -> bool:
        return False

    def __repr__(self) -> str:
        return self.describe() if self.features else super().__repr__()


def _checked_amount(name: str, amount: Any) -> float:
    if is_missing(amount):
        return 0.0
    if not (isinstance(amount, numbers.Real | Decimal) and abs(float(amount)) <= _LARGEST):
        raise ValueError(
            f"the price in feature {name!r} must be a number within ±{_LARGEST:g}, got {amount!r}"
        )
    return max(float(amount), 0.0)
