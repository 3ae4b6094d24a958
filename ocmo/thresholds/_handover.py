"""How the rules that `rule_for` picks take over from one another, when the objective changes.

What one knows of scores and labels, it hands on as an `Adaptive`, which holds histograms and young outcomes.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Protocol, cast

from ocmo.base import ConfusionMatrix, Rule

if TYPE_CHECKING:
    from ocmo.thresholds.adaptive import Adaptive

_CELLS = (True, True), (True, False), (False, True), (False, False)  # As (alert, positive).


class HandsOver(Protocol):
    def _histograms(self) -> Adaptive:
        """What it knows, for another rule to copy."""

    def _take_over(self, histograms: Adaptive, confusion: ConfusionMatrix) -> None:
        """For a new rule. `confusion` is of the decisions that were really served."""


def taking_over(rule: Rule, histograms: Adaptive, confusion: ConfusionMatrix) -> Rule:
    """A new rule from `rule_for`, once it has a copy of what another has learned and counted."""
    cast(HandsOver, rule)._take_over(histograms, confusion)
    return rule


def recount(rule: Rule, confusion: ConfusionMatrix) -> None:
    """Give these counts to a rule that has none."""
    for cell, weight in zip(_CELLS, confusion, strict=True):
        rule.count(*cell, weight)
