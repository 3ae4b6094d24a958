from __future__ import annotations

from typing import Any

from ocmo.base import Request, Rule, Served
from ocmo.common.checks import Setting
from ocmo.metrics.names import as_objective
from ocmo.thresholds.budgeted import PART, rule_for
from ocmo.thresholds.nested import NestedRule, Share, decision, own_memo


class Bands(NestedRule):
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

    _part_names = ("review", "block")
    has_bands = True
    review: Setting[Rule] = Setting(PART, mutable=False)
    block: Setting[Rule] = Setting(PART, mutable=False)

    def __init__(self, review: Any, block: Any) -> None:
        self.review = review
        self.block = block
        if self.review.has_bands or self.block.has_bands:
            raise ValueError("Bands: review and block must be two rules, with no bands of their own")
        self._require_distinct_parts()

    @property
    def metric(self) -> Any:
        return self.review.metric

    @metric.setter
    def metric(self, metric: Any) -> None:
        vars(self)["review"] = self.review.for_metric(as_objective(metric), rule_for)

    @property
    def threshold(self) -> float:
        """Above it an event is at least reviewed. `block.threshold` is the other."""
        return min(self.review.threshold, self.block.threshold)

    @property
    def status(self) -> str:
        return f"review {self.review.status or 'is set'}; block {self.block.status or 'is set'}"

    def propose(self, request: Request) -> Served:
        block = self.block.propose(request)
        review = self.review.propose(request._replace(is_taken=request.is_taken or block.alert))
        memo = block.alert, block.threshold, block.rule_memo, review.rule_memo
        threshold = min(review.threshold, block.threshold)
        served = decision(self, request, threshold, block.alert or review.alert, memo)
        served.band = "block" if block.alert else "review" if review.alert else "allow"
        return served

    def worth(self, request: Request) -> float | None:
        return self.review.worth(request)

    def _shares(self, request: Request, served: Served) -> list[Share]:
        score = request.score
        memo = own_memo(self, served) or (score > self.block.threshold, self.block.threshold, None, None)
        wanted_block, block_threshold, block_memo, review_memo = memo
        is_blocked = wanted_block and served.alert
        return [
            (self.block, request, Served(None, score, block_threshold, is_blocked, served.at, block_memo)),
            (
                self.review,
                request._replace(is_taken=request.is_taken or is_blocked),
                Served(None, score, served.threshold, served.alert, served.at, review_memo),
            ),
        ]
