from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from ocmo._kernels.records import doubles, field_names
from ocmo.base import Rule
from ocmo.base.scorer import ScoreCounts
from ocmo.base.steps import SERVE
from ocmo.common.checks import Setting, check_weight, number, optional
from ocmo.metrics import AlertRate, Goal, formulas
from ocmo.metrics.names import MetricLike
from ocmo.thresholds import _odds, _sketch
from ocmo.thresholds._experts import EXPERTS, follow_metric, remember
from ocmo.thresholds._kernels import NO_MEMO, RuleKernels
from ocmo.thresholds._lateness import LATENESS
from ocmo.thresholds._steering import ACCOUNT, hold_goal
from ocmo.thresholds.compiled import CompiledRule
from ocmo.thresholds.fixed import Fixed, best_cut

# With fewer positives than this the status is "learning".
_FEW_POSITIVES = 20
# The curve comes from the shortest memory that holds about this many positives.
_CURVE_POSITIVES = 500
_FEWEST_STEADY_EVENTS = 1000

# One state, but two sets of kernels, so that a process compiles only the half that it uses.
_LEARNED = [*doubles("unlabelled", "wanted"), *LATENESS, *EXPERTS, *ACCOUNT, *_sketch.SKETCH]
_BOUNDS = doubles("min_threshold", "max_threshold")
_FOR_METRICS = RuleKernels("adaptive_metric", follow_metric, _LEARNED, _BOUNDS, remember)
_FOR_GOALS = RuleKernels("adaptive_goal", hold_goal, _LEARNED, _BOUNDS, remember)


class Curve(NamedTuple):
    """What `Adaptive` expects at each of its cuts, from the lowest threshold to the highest."""

    threshold: np.ndarray
    value: np.ndarray
    precision: np.ndarray
    recall: np.ndarray


class Adaptive(CompiledRule):
    """The default rule: any metric or goal, any finite scores, no calibration and nothing to tune.

    It keeps histograms of the scores of each class at several memories. For a metric, each memory
    proposes a cut and is weighted by what it would have served, so neither drift nor delay needs a setting.
    For a goal, the running shortfall of the decisions made steers the cut. It is deterministic.

    Parameters
    ----------
    metric
        A metric or a goal.
    min_threshold, max_threshold
        Bounds that the threshold never leaves, even if a goal then cannot be met.

    Examples
    --------
    >>> import numpy as np
    >>> from ocmo import metrics, thresholds
    >>> rng = np.random.default_rng(0)
    >>> y = rng.random(50_000) < 0.05
    >>> scores = 1000 + 10 * rng.normal(2.5 * y)
    >>> rule = thresholds.Adaptive(metrics.RecallAtPrecision(0.8))
    >>> decisions = rule.decide_update_many(scores, y)
    >>> round(rule.confusion.precision, 1), round(rule.confusion.recall, 1)
    (0.8, 0.5)
    >>> rule.status
    'met: precision is 0.8... against a floor of 0.8'
    """

    state_version = 3
    transient = ("_has_goal",)
    _has_goal = False
    needs_probabilities = False
    _takes_goals = True
    min_threshold = Setting(optional(number()))
    max_threshold = Setting(optional(number()))

    def __init__(
        self,
        metric: MetricLike = "f1",
        *,
        min_threshold: float | None = None,
        max_threshold: float | None = None,
    ) -> None:
        self.min_threshold = min_threshold
        self.max_threshold = max_threshold
        super().__init__(metric)
        self._set(price=0.5, wanted=0.5, cuts=0.5)
        self._get("belief")[_odds.UNCHANGED] = 1
        self._apply_bounds()

    @property
    def _kernels(self) -> RuleKernels:  # type: ignore[override]
        # Not an attribute, through which river would count the compiler as this rule's memory.
        return _FOR_GOALS if self._has_goal else _FOR_METRICS

    def configure(self) -> None:
        if isinstance(self.metric, Goal) and self.metric.code is None:
            raise ValueError(
                f"Adaptive holds only the built-in goals, and {type(self.metric).__name__} changes a formula"
            )
        self._apply_bounds()
        objective = self._get("code"), self._get("a")
        super().configure()
        self._has_goal, self._observes = isinstance(self.metric, Goal), isinstance(self.metric, AlertRate)
        if objective != (self._get("code"), self._get("a")):
            self._set(**dict.fromkeys(field_names(ACCOUNT), 0))  # A new goal owes nothing.

    def _apply_bounds(self) -> None:
        low = -math.inf if self.min_threshold is None else self.min_threshold
        high = math.inf if self.max_threshold is None else self.max_threshold
        if low > high:
            raise ValueError(f"Adaptive: min_threshold must not exceed max_threshold, got {low} and {high}")
        self._set(min_threshold=low, max_threshold=high)
        self._set(threshold=np.clip(self._get("wanted"), low, high))

    def observe(self, score: float, w: float = 1.0) -> None:
        """Learn from a score that has no label, in place of `update`. Only `AlertRate` can.

        The event does not enter `confusion`.
        """
        if not isinstance(self.metric, AlertRate):
            raise ValueError(
                f"{type(self.metric).__name__} needs labels: only AlertRate learns from a score alone"
            )
        score = self.checked_score(score)
        self._advance(score, False, check_weight(w), score > self.threshold, NO_MEMO, SERVE)

    @property
    def status(self) -> str:
        """How the rule is doing: one word, a colon, and the evidence.

        The word is "learning" while positives are few, and then "tracking" for a metric. For a goal it
        is "met" or "behind", judged on all decisions so far, or "unreachable" while no allowed
        threshold would meet it now.
        """
        goal = self.metric
        positives = int(self._get("positives"))
        needs_positives = not isinstance(goal, Goal) or formulas.is_floor(goal.formula)
        if self._get("events") == 0 or (needs_positives and positives < _FEW_POSITIVES):
            return f"learning: {positives} positives in {self._get('events'):,} events so far"
        if not isinstance(goal, Goal):
            return f"tracking: {type(goal).__name__} is {goal.at(*self.confusion):.4g} so far"
        limit = goal.parameters[0]
        rate = formulas.ratio(self._get("hits"), self._get("trials"))
        is_floor = formulas.is_floor(goal.formula)
        wanted = f"a {'floor' if is_floor else 'cap'} of {limit:g}"
        if self._get("blocked"):
            bounded = self.min_threshold is not None or self.max_threshold is not None
            thresholds = "threshold within the bounds" if bounded else "threshold"
            return f"unreachable: no {thresholds} holds {goal.rate_name} to {wanted} now"
        holds = self._get("trials") == 0 or (rate >= limit if is_floor else rate <= limit)
        return f"{'met' if holds else 'behind'}: {goal.rate_name} is {rate:.4g} against {wanted}"

    def curve(self) -> Curve:
        """Estimates from recent events of the metric, precision and recall at every cut.

        Returns four arrays: `threshold`, `value`, `precision` and `recall`. Precision is NaN where
        nothing would be alerted, and throughout once scores have been observed without labels.
        """
        state, memory = _memory_to_read(self, 1)
        count = _sketch.bin_count(state)
        fp, tp = np.cumsum([[0, 0], *state.mass[memory, :count][::-1]], axis=0, dtype=float)[::-1].T
        values = [self.metric.at(*cells) for cells in zip(tp, fp, tp[0] - tp, fp[0] - fp, strict=True)]
        with np.errstate(invalid="ignore", over="ignore"):
            cuts = [_sketch.threshold_between(state, cut, cut) for cut in range(count + 1)]
            precision = tp / (tp + fp)
            recall = tp / tp[0]
        return Curve(
            np.array(cuts), np.array(values), precision * (np.nan if state.unlabelled else 1), recall
        )

    def steady(self, counts: ScoreCounts | None = None) -> Rule:
        """`Fixed` at the threshold that has done best in the long run; while that is unknown, at this one."""
        if not self.compares:
            return self
        counts = long_run_scores(self) if counts is None else counts
        threshold = self.threshold
        if counts is not None and counts[1].any():
            threshold = best_cut(self.metric, counts)
            threshold = min(max(threshold, self._get("min_threshold")), self._get("max_threshold"))
        return Fixed.fitted_at(float(threshold), self.metric)

    def label_lag(self) -> int:
        return round(min(max(self._get("lag"), 0), 1e9))

    @staticmethod
    def upgrade_state(state: dict[str, Any], version: int) -> None:
        """Version 2 knows how late labels are, and mixes its candidate cuts. Version 3 renames a field."""
        learned = state["learned"]
        if version == 1:
            learned |= {"wanted": learned["threshold"], "labels_seen": learned["events"]}
            learned |= {"lag": 0.0, "opening_score": 0.0, "doubt": 0.0, "say": np.zeros(len(learned["cuts"]))}
        else:
            learned["mixture_weights"] = learned.pop("say")


def long_run_scores(rule: Adaptive) -> ScoreCounts | None:
    """Scores from a memory too long to follow a run of labels, and the weight of each class at each."""
    state, memory = _memory_to_read(rule, _odds.TRACKED + 1)
    if state.events < _FEWEST_STEADY_EVENTS:
        return None
    count = _sketch.bin_count(state)
    return np.column_stack([state.low, state.high])[:count].ravel(), np.repeat(
        state.mass[memory, :count], 2, axis=0
    )


def recent_bins(rule: Adaptive) -> tuple[np.ndarray, np.ndarray]:
    """The thresholds between its bins, and in each bin the number of negatives and of positives."""
    state, memory = _memory_to_read(rule, _odds.TRACKED + 1)
    count = _sketch.bin_count(state)
    unit = formulas.ratio(state.weight_seen, state.events) or 1.0
    low = state.low[:count]
    high = state.high[:count]
    return high[:-1] / 2 + low[1:] / 2, state.mass[memory, :count].astype(float) / unit


def _memory_to_read(rule: Adaptive, shortest: int) -> tuple[Any, int]:
    state = rule._states.copy().view(np.recarray)[0]
    unit = formulas.ratio(state.weight_seen, state.events)
    positives = state.mass[:, : _sketch.bin_count(state), _sketch.POSITIVE].sum(axis=1)
    has_enough = positives >= _CURVE_POSITIVES * unit
    has_enough[0] = False  # It is too short to be steady.
    has_enough[-1] = True
    return state, max(int(has_enough.argmax()), shortest)
