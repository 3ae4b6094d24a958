from __future__ import annotations

import copy
import dataclasses
import warnings
from collections.abc import Hashable, Mapping
from typing import Any, Self

import numpy as np

from ocmo.base import Request, Rule, Served
from ocmo.base.entities import entity_name
from ocmo.base.scorer import ScoreCounts
from ocmo.base.served import NO_EVENT, Event
from ocmo.common.checks import HASHABLE, Setting, is_missing
from ocmo.features.spelling import loose
from ocmo.metrics.names import as_objective
from ocmo.thresholds._offsets import Offsets
from ocmo.thresholds._scales import from_line, to_line
from ocmo.thresholds.alignment import consistent
from ocmo.thresholds.budgeted import PART, rule_for
from ocmo.thresholds.nested import NestedRule, Share, decision, own_memo

# If so many events have all lacked the feature, it is likely to be misspelt.
_ENOUGH_TO_TELL = 100


class Segmented(NestedRule):
    """A threshold for each value of a feature, such as a country, pooled towards the common one.

    It learns by how much each segment's scores overstate or understate its odds, and shrinks that by how
    much segments differ at all. One rule then decides on the corrected scores. It remembers 100,000 segments.

    Parameters
    ----------
    feature
        The name of the feature. An event without it is a segment of its own.
    rule
        A metric, a goal, a budget or a rule, which is for all segments together.

    Examples
    --------
    >>> import ocmo
    >>> rule = ocmo.thresholds.Segmented("country")
    >>> model = ocmo.ThresholdClassifier(ocmo.cpe.Precomputed("p"), rule=rule)
    >>> for n in range(4000):
    ...     p, country = n * 0.618 % 1, "de" if n % 2 else "fr"
    ...     model.learn_one({"p": p, "country": country}, p > (0.8 if country == "de" else 0.4))
    >>> rule.threshold_of("de") > rule.threshold_of("fr") + 0.2
    True
    """

    state_version = 2
    transient = ("_offsets",)
    _part_names = ("rule",)
    feature = Setting(HASHABLE, mutable=False)
    rule: Setting[Rule] = Setting(PART, mutable=False)

    def __init__(self, feature: Hashable, rule: Any = "f1") -> None:
        self.feature = feature
        self.rule = rule
        self._offsets = Offsets()
        self._is_bounded = True
        self._is_steady = False

    @property
    def reads(self) -> tuple[Hashable, ...]:  # type: ignore[override]
        return tuple(dict.fromkeys([self.feature, *super().reads]))

    @property
    def metric(self) -> Any:
        return self.rule.metric

    @metric.setter
    def metric(self, metric: Any) -> None:
        vars(self)["rule"] = self.rule.for_metric(as_objective(metric), rule_for)

    @property
    def threshold(self) -> float:
        return self.rule.threshold

    @property
    def status(self) -> str | None:
        if self._offsets.labels >= _ENOUGH_TO_TELL and set(self._offsets.by_segment) == {""}:
            return f"unsegmented: no event has had the feature {self.feature!r}"
        return self.rule.status

    def threshold_of(self, segment: Any) -> float:
        """The threshold for one value of the feature."""
        return self._shifted(self.threshold, -self._offsets.shift(_name(segment)))

    def _shifted(self, score: float, shift: float) -> float:
        is_bounded = self._is_bounded and 0 <= score <= 1
        return from_line(to_line(score, is_bounded) + shift, is_bounded) if shift else score

    def _shift_for(self, x: Event) -> float:
        return self._offsets.shift(_name(x.get(self.feature)))

    def propose(self, request: Request) -> Served:
        shift = self._shift_for(request.x)
        inner = self.rule.propose(request._replace(score=self._shifted(request.score, shift)))
        threshold = consistent(self._shifted(inner.threshold, -shift), request.score, inner.alert)
        served = decision(
            self, request, threshold, inner.alert, (inner.score, inner.threshold, inner.rule_memo)
        )
        served.band = inner.band
        return served

    def worth(self, request: Request) -> float | None:
        return self.rule.worth(
            request._replace(score=self._shifted(request.score, self._shift_for(request.x)))
        )

    def _shares(self, request: Request, served: Served) -> list[Share]:
        score, threshold, memo = own_memo(self, served) or (request.score, served.threshold, None)
        inner = Served(None, score, threshold, served.alert, served.at, memo)
        return [(self.rule, request._replace(score=score), inner)]

    def learn(self, score: float, positive: bool, w: float, served: Served, x: Event = NO_EVENT) -> None:
        if self._is_steady:
            return
        if self._is_bounded and not 0 <= score <= 1:
            self._offsets = Offsets()
            self._is_bounded = False
        self._offsets.learn(_name(x.get(self.feature)), to_line(score, self._is_bounded), positive, w)
        if self._offsets.labels == _ENOUGH_TO_TELL and x and set(self._offsets.by_segment) == {""}:
            warnings.warn(f"Segmented: no event so far has had the feature {self.feature!r}", stacklevel=2)

    def steady(self, counts: ScoreCounts | None = None) -> Self:
        rule = super().steady(counts)
        rule._is_steady = True
        return rule

    def rescale(self, scores: np.ndarray, positives: np.ndarray) -> None:
        super().rescale(scores, positives)
        self._offsets = Offsets()
        self._is_bounded = True

    def forget(self, feature: Hashable, value: Any) -> None:
        super().forget(feature, value)
        if loose(str(feature)) == loose(str(self.feature)):  # As its column is found.
            self._offsets.forget(_name(value))

    def export_state(self) -> dict[str, Any]:
        return {**super().export_state(), "offsets": dataclasses.asdict(self._offsets)}

    def restore_state(self, learned: Mapping[str, Any]) -> None:
        super().restore_state(learned)
        self._offsets = Offsets(**copy.deepcopy(learned["offsets"]))

    @staticmethod
    def upgrade_state(state: dict[str, Any], version: int) -> None:
        """Version 2 leaves out the common evidence. It starts at 0, since the threshold allows for it."""
        offsets = state["learned"]["offsets"]
        products = sum(evidence * information for evidence, information, *_ in offsets["by_segment"].values())
        state["learned"]["offsets"] = offsets | {"sums": [*offsets["sums"], 0.0, products]}


def _name(value: Any) -> str:
    return "" if is_missing(value) else entity_name(value)
