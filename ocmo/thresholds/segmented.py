from __future__ import annotations

import copy
import dataclasses
import math
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from ocmo.base import Rule, Served
from ocmo.common.checks import HASHABLE, Setting, is_missing
from ocmo.thresholds import policy
from ocmo.thresholds._offsets import Offsets
from ocmo.thresholds.budgeted import PART
from ocmo.thresholds.policy import Ask, Event, Policy, consistent, from_line, to_line


class Segmented(Policy):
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

    transient = ("_offsets",)
    feature = Setting(HASHABLE, mutable=False)
    rule = Setting(PART, mutable=False)

    def __init__(self, feature: Hashable, rule: Any = "f1") -> None:
        self.feature, self.rule = feature, rule
        self.needs_probabilities, self.can_fail = self.rule.needs_probabilities, self.rule.can_fail
        self._offsets, self._is_bounded = Offsets(), True

    @property
    def parts(self) -> list[Rule]:
        return [self.rule]

    @property
    def reads(self) -> tuple[Hashable, ...]:
        return tuple(dict.fromkeys([self.feature, *super().reads]))

    @property
    def metric(self) -> Any:
        return self.rule.metric

    @metric.setter
    def metric(self, metric: Any) -> None:
        self.rule.metric = metric

    @property
    def threshold(self) -> float:
        return self.rule.threshold

    @property
    def status(self) -> str | None:
        if self._offsets.labels >= 100 and set(self._offsets.by_segment) == {""}:
            return f"unsegmented: no event has had the feature {self.feature!r}"
        return getattr(self.rule, "status", None)

    def threshold_of(self, segment: Any) -> float:
        """The threshold for one value of the feature."""
        return self._shifted(self.threshold, -self._offsets.shift(_name(segment)))

    def _shifted(self, score: float, shift: float) -> float:
        is_bounded = self._is_bounded and 0 <= score <= 1
        return from_line(to_line(score, is_bounded) + shift, is_bounded) if shift else score

    def answer(self, ask: Ask) -> Served:
        shift = self._offsets.shift(_name(ask.x.get(self.feature)))
        inner = policy.answer(self.rule, ask._replace(score=self._shifted(ask.score, shift)))
        threshold = consistent(self._shifted(inner.threshold, -shift), ask.score, inner.alert)
        return self.decided(
            ask, threshold, inner.alert, inner.score, inner.threshold, inner.rule_memo, band=inner.band
        )

    def take(self, served: Served, x: Event, positive: bool, w: float) -> None:
        score, threshold, memo = served.rule_memo or (served.score, served.threshold, None)
        policy.settle(
            self.rule, Served(None, score, threshold, served.alert, served.at, memo), x, positive, w
        )
        if self._is_bounded and not 0 <= served.score <= 1:
            self._offsets, self._is_bounded = Offsets(), False
        self._offsets.learn(_name(x.get(self.feature)), to_line(served.score, self._is_bounded), positive, w)

    def rescale(self, scores: np.ndarray, positives: np.ndarray) -> None:
        super().rescale(scores, positives)
        self._offsets, self._is_bounded = Offsets(), True

    def export_state(self) -> dict[str, Any]:
        return {**super().export_state(), "offsets": dataclasses.asdict(self._offsets)}

    def restore_state(self, learned: Mapping[str, Any]) -> None:
        super().restore_state(learned)
        self._offsets = Offsets(**copy.deepcopy(learned["offsets"]))


def _name(value: Any) -> str:
    """3, 3.0 and "3" are one segment, since a file, a frame and a message may each spell it their way."""
    if is_missing(value):
        return ""
    return (
        str(int(value))
        if isinstance(value, float | np.floating) and math.isfinite(value) and value % 1 == 0
        else str(value)
    )
