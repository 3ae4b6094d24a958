from __future__ import annotations

from ocmo.base import Metric
from ocmo.common.checks import number
from ocmo.metrics import formulas

_COUNT = number(0)


class Formula(Metric):
    """A metric that kernels know, by the `code` of its formula and two `parameters`."""

    @property
    def parameters(self) -> tuple[float, float]:
        return 0.0, 0.0

    def value(self, tp: float, fp: float, fn: float, tn: float) -> float:
        return formulas.value(self.formula, *self.parameters, *checked_counts(tp, fp, fn, tn))

    def gradient(self, tp: float, fp: float, fn: float, tn: float) -> tuple[float, float]:
        return formulas.gradient(self.formula, *self.parameters, *checked_counts(tp, fp, fn, tn))

    @property
    def formula(self) -> int:
        """The code, also for a subclass that builds on `super().value` and so has none."""
        return next(code for kind in type(self).__mro__ if (code := vars(kind).get("code")) is not None)


def checked_counts(tp: float, fp: float, fn: float, tn: float) -> tuple[float, float, float, float]:
    return _COUNT.check("tp", tp), _COUNT.check("fp", fp), _COUNT.check("fn", fn), _COUNT.check("tn", tn)
