from __future__ import annotations

from typing import Any

from ocmo.base import Rule, Served
from ocmo.common.checks import Setting
from ocmo.thresholds import policy
from ocmo.thresholds.budgeted import PART
from ocmo.thresholds.policy import Ask, Event, Policy


class Bands(Policy):
    """Allow, review or block, with a goal of its own for each boundary. A decision names its `band`.

    An event that `block` alerts on is blocked, and any other that `review` alerts on is reviewed, so the two
    never cross. Both count as positive decisions. A budget for reviews is not spent on blocked events.

    Parameters
    ----------
    review, block
        Each a metric, a goal, a budget or a rule. `review` is judged on all that is reviewed or blocked.

    Examples
    --------
    >>> import ocmo
    >>> from ocmo.thresholds import Bands, Fixed
    >>> model = ocmo.ThresholdClassifier(ocmo.cpe.Precomputed("p"), rule=Bands(review="f2", block=Fixed(0.9)))
    >>> [model.serve_one({"p": p}).band for p in (0.1, 0.7, 0.95)]
    ['allow', 'review', 'block']
    """

    review = Setting(PART, mutable=False)
    block = Setting(PART, mutable=False)

    def __init__(self, review: Any, block: Any) -> None:
        self.review, self.block = review, block
        if self.review is self.block or any(map(has_bands, self.parts)):
            raise ValueError("Bands: review and block must be two rules, with no bands of their own")
        self.needs_probabilities = any(part.needs_probabilities for part in self.parts)
        self.can_fail = any(part.can_fail for part in self.parts)

    @property
    def parts(self) -> list[Rule]:
        return [self.review, self.block]

    @property
    def metric(self) -> Any:
        return self.review.metric

    @metric.setter
    def metric(self, metric: Any) -> None:
        self.review.metric = metric

    @property
    def threshold(self) -> float:
        """Above it an event is at least reviewed. `block.threshold` is the other."""
        return min(self.review.threshold, self.block.threshold)

    @property
    def status(self) -> str:
        return "; ".join(
            f"{name} {getattr(getattr(self, name), 'status', 'is set')}" for name in ("review", "block")
        )

    def answer(self, ask: Ask) -> Served:
        upper = policy.answer(self.block, ask)
        lower = policy.answer(self.review, ask._replace(is_taken=ask.is_taken or upper.alert))
        band = "block" if upper.alert else "review" if lower.alert else "allow"
        threshold = min(lower.threshold, upper.threshold)
        return self.decided(
            ask,
            threshold,
            band != "allow",
            upper.alert,
            upper.threshold,
            upper.rule_memo,
            lower.rule_memo,
            band=band,
        )

    def take(self, served: Served, x: Event, positive: bool, w: float) -> None:
        score, own = served.score, self.block.threshold
        blocked, threshold, upper, lower = served.rule_memo or (served.alert and score > own, own, None, None)
        policy.settle(
            self.block,
            Served(None, score, threshold, blocked and served.alert, served.at, upper),
            x,
            positive,
            w,
        )
        policy.settle(
            self.review, Served(None, score, served.threshold, served.alert, served.at, lower), x, positive, w
        )


def has_bands(rule: Rule) -> bool:
    return isinstance(rule, Bands) or (isinstance(rule, Policy) and any(map(has_bands, rule.parts)))
