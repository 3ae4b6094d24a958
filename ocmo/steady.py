"""A model and a threshold as they have done best in the long run, in place of as they are this minute."""

from __future__ import annotations

import numpy as np

from ocmo.base import Rule, Scorer
from ocmo.batch.exact import search_sorted
from ocmo.thresholds import Adaptive, Fixed
from ocmo.thresholds.adaptive import long_run_scores
from ocmo.thresholds.policy import Policy


def settle_down(scorer: Scorer, is_frozen: bool, rule: Rule) -> Rule:
    """Give the scorer its steady weights, and return the rule that goes with them."""
    if isinstance(rule, Policy):  # It has learned the live scores, and has no steady form to fit others.
        return rule
    has_moods = not is_frozen and type(scorer).settle_down is not Scorer.settle_down
    found = scorer.settle_down() if has_moods else None
    if not isinstance(rule, Adaptive) or type(rule).decide is not Rule.decide:
        return rule
    # A model that is too young to settle keeps the threshold that fits it now.
    found = found if has_moods else long_run_scores(rule)
    threshold = rule.threshold if found is None else _best_allowed(rule, *found)
    return Fixed(threshold, metric=rule.metric)


def _best_allowed(rule: Adaptive, scores: np.ndarray, weights: np.ndarray) -> float:
    rows, sides = np.nonzero(weights > 0)
    if len(rows) == 0:
        return rule.threshold
    order = np.argsort(scores[rows], kind="stable")
    threshold, _ = search_sorted(rule.metric, order, scores[rows], sides == 1, weights[rows, sides])
    threshold = threshold if rule.min_threshold is None else max(threshold, rule.min_threshold)
    return threshold if rule.max_threshold is None else min(threshold, rule.max_threshold)
