from __future__ import annotations

import contextlib
import copy
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from ocmo._kernels.records import doubles, export_fields, field_names, restore_fields
from ocmo.base import ConfusionMatrix, Metric, Request, Rule, Served
from ocmo.base.maturity import Maturity, Report
from ocmo.base.metric import are_alike
from ocmo.base.scorer import ScoreCounts
from ocmo.base.steps import SERVE
from ocmo.common.checks import Setting, check_weight, number, optional
from ocmo.metrics import AlertRate, Goal, formulas
from ocmo.metrics.names import MetricLike, name_of, needs_events
from ocmo.thresholds import _odds, _sketch
from ocmo.thresholds._cohorts import BY_SCORE
from ocmo.thresholds._experts import _FAST_EVENTS, EXPERTS, remember
from ocmo.thresholds._handover import taking_over
from ocmo.thresholds._kernels import NO_MEMO, RuleKernels
from ocmo.thresholds._lateness import LATENESS
from ocmo.thresholds._lease import LEASE, LEASE_LABELS, learn_for_goal, learn_for_metric
from ocmo.thresholds._steering import ACCOUNT
from ocmo.thresholds._unlabelled import guess_labels
from ocmo.thresholds._young import ENOUGH_REPORTS, LONG_HALF_LIFE, Estimate, YoungOutcomes
from ocmo.thresholds._young_cuts import cut_for_goal, cut_for_metric, thresholds_of, tightening, warm_up_young
from ocmo.thresholds.compiled import CompiledRule
from ocmo.thresholds.fixed import Fixed, best_cut

# With fewer positives than this the status is "learning".
_FEW_POSITIVES = 20
# The curve comes from the shortest memory that holds about this many positives.
_CURVE_POSITIVES = 500
_FEWEST_STEADY_EVENTS = 1000
# Reports steer once there are this many, or more of them if the kernel has learned more positives.
_FEWEST_REPORTS = 5
# So many scores show their scale, before any report has come.
_FEWEST_EVENTS = 32
# Under a new metric, the price starts from decisions that hold this many positives.
_PRICED_POSITIVES = 250.0

# One state, but two sets of kernels, so that a process compiles only the half that it uses.
_LEARNED = [*doubles("unlabelled", "wanted"), *LATENESS, *EXPERTS, *ACCOUNT, *_sketch.SKETCH]
_SET_FROM_OUTSIDE = [*doubles("min_threshold", "max_threshold"), *LEASE]
_FOR_METRICS = RuleKernels("adaptive_metric", learn_for_metric, _LEARNED, _SET_FROM_OUTSIDE, remember)
_FOR_GOALS = RuleKernels("adaptive_goal", learn_for_goal, _LEARNED, _SET_FROM_OUTSIDE, remember)
_NO_LEASE = dict.fromkeys(field_names(LEASE), 0) | {"leased_in_reach": 1}


class Curve(NamedTuple):
    """What `Adaptive` expects at each of its cuts, from the lowest threshold to the highest."""

    threshold: np.ndarray
    value: np.ndarray
    precision: np.ndarray
    recall: np.ndarray


class _Record(NamedTuple):
    """What a status rests on. `hits` and `trials` make up a goal's constrained rate."""

    events: int
    positives: int
    confusion: tuple[float, ...]
    hits: float
    trials: float
    is_blocked: bool
    is_estimate: bool


class Adaptive(CompiledRule):
    """The default rule: any metric or goal, any finite scores, no calibration and nothing to tune.

    It keeps histograms of the scores of each class at several memories. For a metric, each memory
    proposes a cut and is weighted by what it would have served, so neither drift nor delay needs a setting.
    For a goal, the running shortfall of the decisions made steers the cut. It is deterministic.
    Where only positives are reported, it counts each report at once and each silent event by its maturity.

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
    transient = ("_has_goal", "_young", "_is_young_shared")
    _has_goal = False
    _young: YoungOutcomes | None = None
    _is_young_shared = False  # With a block that may have to put it back.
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
        if self._observes:  # It needs no reports.
            self._give_up_young()
        if self._young is not None:
            self._young_to_change().read_again()
        if objective != (self._get("code"), self._get("a")):
            self._clear_account()

    def _clear_account(self) -> None:
        """A new goal owes nothing."""
        self._set(**dict.fromkeys(field_names(ACCOUNT), 0), forfeited=0, leased_in_reach=1)
        if self._young is not None:
            self._young_to_change().clear_account()

    def _apply_bounds(self) -> None:
        low = -math.inf if self.min_threshold is None else self.min_threshold
        high = math.inf if self.max_threshold is None else self.max_threshold
        if low > high:
            raise ValueError(f"Adaptive: min_threshold must not exceed max_threshold, got {low} and {high}")
        self._set(min_threshold=low, max_threshold=high)
        self._set(
            threshold=np.clip(self._get("leased_cut" if self._get("lease") > 0 else "wanted"), low, high)
        )

    def for_metric(self, metric: Metric, default_for: Callable[[Metric], Rule]) -> Rule:
        if are_alike(self.metric, metric):
            return self
        if needs_events(metric) and type(self) is Adaptive:
            if self.min_threshold is not None or self.max_threshold is not None:
                raise ValueError(
                    f"the rule for {name_of(metric)} cannot keep min_threshold or max_threshold: "
                    "set them to None first"
                )
            return taking_over(default_for(metric), self, self.confusion)
        twin = self.clone({"metric": metric})  # Whatever can fail does so on this one.
        twin._take_over(self, self.confusion)
        self.metric = metric
        self.restore_state(twin.export_state())
        return self

    def _histograms(self) -> Adaptive:
        return self

    def _take_over(self, histograms: Adaptive, confusion: ConfusionMatrix) -> None:
        is_unlabelled = histograms._get("unlabelled") > 0 and not self._observes
        # Only a probability says without any label how likely a positive is.
        if not (is_unlabelled and histograms.unbounded and confusion.tp + confusion.fn == 0):
            self.restore_state(histograms.export_state())
        if is_unlabelled and self._get("events") > 0:
            guess_labels(self._states.view(np.recarray)[0], confusion)
        self._set(**dict(zip(("tp", "fp", "fn", "tn"), confusion, strict=True)), lease=0)
        if self._observes and self._young is not None:  # Its scores are newer than the histogram's.
            for score, weight in self._young.recent_scores():
                self.observe(score, weight)
        self.configure()
        self._clear_account()
        self._start_at_best_cut()
        young = self._young
        if young is not None and young.n_events > 0 and self._knows_better(young, young.estimate()):
            self._steer(young.estimate(), young.n_reports)
            self._set(leased_at=self._get("labels_seen"))

    def _start_at_best_cut(self) -> None:
        """As if it had been served all along. The kernel would take hundreds of labels to get there."""
        state, memory = _memory_to_read(self, _odds.TRACKED)
        scores, weights = _scores_in(state, memory)
        if not (weights.any() if self._observes else weights.any(axis=0).all()):
            return
        cut = best_cut(self.metric, (scores, weights))
        shares = weights / weights.sum()
        fp, tp = shares[scores > cut].sum(axis=0)
        tn, fn = shares[scores <= cut].sum(axis=0)
        n_events = min(state.events, _PRICED_POSITIVES / max(tp + fn, 1 / state.events))
        self._set(wanted=cut, cuts=cut, true_alerts=0, false_alerts=0, mixture_weights=0)
        self._set(recent=np.array([tp, fp, fn, tn]) * n_events * state.weight_seen / state.events)
        self._set(slow_events=n_events, slow_positives=(tp + fn) * n_events)
        self._set(fast_positives=(tp + fn) * _FAST_EVENTS)
        self._apply_bounds()

    def _give_up_young(self) -> YoungOutcomes | None:
        young = self._young
        self._young = None
        self._set(**_NO_LEASE)
        self._apply_bounds()
        return young

    def _young_to_change(self) -> YoungOutcomes:
        if self._young is None or self._is_young_shared:
            self._young = copy.deepcopy(self._young) or YoungOutcomes(known_rate(self))
            self._is_young_shared = False
        return self._young

    def await_report(self, request: Request, served: Served) -> None:
        score, _, at, w, _ = request
        if not self._observes and at is not None and w > 0:
            self._young_to_change().add_event(score, at, w, served.alert)

    def hear_report(self, request: Request, served: Served, report: Report) -> None:
        if self._young is not None:
            self._young_to_change().add_report(request.score, report, bool(served.alert))

    def follow_maturity(self, maturity: Maturity) -> None:
        if self._young is None:
            return
        young = self._young_to_change()
        estimate = young.follow(maturity)
        if estimate is not None and self._knows_better(young, estimate):
            self._steer(estimate, young.n_reports)
        if self._get("lease") > 0:
            self._set(lease=LEASE_LABELS, leased_at=self._get("labels_seen"))

    def _knows_better(self, young: YoungOutcomes, estimate: Estimate) -> bool:
        """Whether young outcomes are a better guide than the present threshold, which may be pre-trained."""
        positives = ENOUGH_REPORTS if young.has_known_rate else self._get("positives")
        if young.n_reports >= min(max(positives, _FEWEST_REPORTS), ENOUGH_REPORTS):
            return True
        if positives > 0 or young.n_events < _FEWEST_EVENTS:
            return False
        # An untrained one must not alert on everything, and ranks alone can hold a cap on false alerts.
        return self._get("wanted") < estimate.lowest or self.metric.code == formulas.RECALL_AT_FPR

    def _steer(self, estimate: Estimate, n_reports: int) -> None:
        if isinstance(self.metric, Goal):
            shift, forfeited = tightening(self.metric, estimate, self._get("forfeited"))
            cut, is_in_reach = cut_for_goal(self.metric, estimate, shift)
        else:
            cut = cut_for_metric(self.metric, estimate, n_reports)
            shift = forfeited = 0.0
            is_in_reach = True
        wanted = thresholds_of(estimate, self.unbounded)[cut]
        threshold = self._within_bounds(wanted)
        wants_alerts = self.metric.code == formulas.PRECISION_AT_RECALL
        is_held_back = threshold > wanted if wants_alerts else threshold < wanted
        self._set(lease=LEASE_LABELS, leased_cut=wanted, threshold=threshold, forfeited=forfeited)
        self._set(leased_in_reach=is_in_reach and not (is_held_back and shift > 0))

    def _within_bounds(self, threshold: float) -> float:
        return float(min(max(threshold, self._get("min_threshold")), self._get("max_threshold")))

    def _steering(self) -> YoungOutcomes | None:
        """The young outcomes, while they set the threshold."""
        young = self._young
        return young if young is not None and young.n_events > 0 and self._get("lease") > 0 else None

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
        threshold would meet it now. While reports steer, the figures are estimates that include young events.
        """
        goal = self.metric
        record = self._record()
        needs_positives = not isinstance(goal, Goal) or formulas.is_floor(goal.formula)
        if record.events == 0 or (needs_positives and record.positives < _FEW_POSITIVES):
            return f"learning: {record.positives} positives in {record.events:,} events so far"
        about = "about " if record.is_estimate else ""
        if not isinstance(goal, Goal):
            return f"tracking: {type(goal).__name__} is {about}{goal.at(*record.confusion):.4g} so far"
        limit = goal.parameters[0]
        rate = formulas.ratio(record.hits, record.trials)
        is_floor = formulas.is_floor(goal.formula)
        wanted = f"a {'floor' if is_floor else 'cap'} of {limit:g}"
        if record.is_blocked:
            bounded = self.min_threshold is not None or self.max_threshold is not None
            thresholds = "threshold within the bounds" if bounded else "threshold"
            return f"unreachable: no {thresholds} holds {goal.rate_name} to {wanted} now"
        holds = record.trials == 0 or (rate >= limit if is_floor else rate <= limit)
        return f"{'met' if holds else 'behind'}: {goal.rate_name} is {about}{rate:.4g} against {wanted}"

    def _record(self) -> _Record:
        young = self._steering()
        if young is None or young.n_reports < min(self._get("positives"), _FEW_POSITIVES):
            return _Record(
                events=int(self._get("events")),
                positives=int(self._get("positives")),
                confusion=tuple(self.confusion),
                hits=self._get("hits"),
                trials=self._get("trials"),
                is_blocked=bool(self._get("blocked")),
                is_estimate=False,
            )
        confusion = tuple(young.estimate().served.tolist())
        hits, trials = formulas.constrained(self._get("code"), *confusion)
        is_blocked = not self._get("leased_in_reach")
        return _Record(young.n_events, young.n_reports, confusion, hits, trials, is_blocked, is_estimate=True)

    def curve(self) -> Curve:
        """Estimates from recent events of the metric, precision and recall at every cut.

        Returns four arrays: `threshold`, `value`, `precision` and `recall`. Precision is NaN where
        nothing would be alerted, and throughout once scores have been observed without labels.
        """
        young = self._steering()
        cuts, tp, fp = self._final_cuts() if young is None else self._young_cuts(young)
        values = [self.metric.at(*cells) for cells in zip(tp, fp, tp[0] - tp, fp[0] - fp, strict=True)]
        with np.errstate(invalid="ignore", over="ignore"):
            precision = tp / (tp + fp)
            recall = tp / tp[0]
        is_unknown = young is None and self._get("unlabelled")
        return Curve(cuts, np.array(values), precision * (np.nan if is_unknown else 1), recall)

    def _final_cuts(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Thresholds, and the true and the false alerts of each."""
        state, memory = _memory_to_read(self, 1)
        count = _sketch.bin_count(state)
        fp, tp = np.cumsum([[0, 0], *state.mass[memory, :count][::-1]], axis=0, dtype=float)[::-1].T
        with np.errstate(invalid="ignore", over="ignore"):
            return np.array([_sketch.threshold_between(state, cut, cut) for cut in range(count + 1)]), tp, fp

    def _young_cuts(self, young: YoungOutcomes) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        estimate = young.estimate()
        cuts, places = np.unique(thresholds_of(estimate, self.unbounded), return_index=True)
        return cuts, estimate.tp[BY_SCORE, places], estimate.fp[BY_SCORE, places]

    def steady(self, counts: ScoreCounts | None = None) -> Rule:
        """`Fixed` at the threshold that has done best in the long run; while that is unknown, at this one."""
        if not self.compares:
            return self
        young = self._steering()
        if counts is None and young is None:
            counts = long_run_scores(self)
        threshold = self.threshold
        if counts is not None and counts[1].any():
            threshold = best_cut(self.metric, counts)
        elif young is not None and young.n_reports >= ENOUGH_REPORTS:
            estimate = young.estimate(LONG_HALF_LIFE)
            if isinstance(self.metric, Goal):
                cut = cut_for_goal(self.metric, estimate, 0.0).cut
            else:
                cut = cut_for_metric(self.metric, estimate, young.n_reports)
            threshold = thresholds_of(estimate, self.unbounded)[cut]
        return Fixed.fitted_at(self._within_bounds(threshold), self.metric)

    def warm_up(self, *, arrays: bool = True) -> None:
        super().warm_up(arrays=arrays)
        warm_up_young(self.metric)

    def label_lag(self) -> int:
        return round(min(max(self._get("lag"), 0), 1e9))

    @contextlib.contextmanager
    def undone_on_error(self) -> Iterator[None]:
        """The young outcomes are large and most blocks leave them alone, so the first change copies them."""
        young = self._young
        was_shared = self._is_young_shared
        self._is_young_shared = True
        try:
            with super().undone_on_error():
                yield
        except BaseException:
            self._young = young
            raise
        finally:
            self._is_young_shared = was_shared and self._young is young

    def export_state(self) -> dict[str, Any]:
        learned = super().export_state()
        if self._young is not None:
            learned["young"] = {**self._young.export(), **export_fields(self._states, field_names(LEASE))}
        return learned

    def restore_state(self, learned: Mapping[str, Any]) -> None:
        young = learned.get("young")
        self._young = None if young is None else YoungOutcomes.restored(young)
        restore_fields(self._states, field_names(LEASE), young or _NO_LEASE)
        super().restore_state(learned)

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
    return _scores_in(state, memory)


def _scores_in(state: Any, memory: int) -> ScoreCounts:
    """Both ends of each bin, each with the bin's weights."""
    count = _sketch.bin_count(state)
    return np.column_stack([state.low, state.high])[:count].ravel(), np.repeat(
        state.mass[memory, :count], 2, axis=0
    )


def known_rate(rule: Adaptive) -> float:
    """The share of positives in the final labels, or 0 while they are few."""
    if rule._get("positives") < ENOUGH_REPORTS or rule._get("unlabelled"):
        return 0.0
    state, memory = _memory_to_read(rule, _odds.TRACKED + 1)
    positives, negatives = _sketch.above(state, memory, 0)
    return float(formulas.ratio(positives, positives + negatives))


def recent_bins(rule: Adaptive) -> tuple[np.ndarray, np.ndarray]:
    """The thresholds between its bins, and in each bin the number of negatives and of positives."""
    state, memory = _memory_to_read(rule, _odds.TRACKED + 1)
    count = _sketch.bin_count(state)
    unit = formulas.ratio(state.weight_seen, state.events) or 1.0
    low = state.low[:count]
    high = state.high[:count]
    return high[:-1] / 2 + low[1:] / 2, state.mass[memory, :count].astype(float) / unit


def bin_middles(rule: Adaptive) -> np.ndarray:
    return (rule._get("low") / 2 + rule._get("high") / 2)[: rule._get("bins")]


def _memory_to_read(rule: Adaptive, shortest: int) -> tuple[Any, int]:
    state = rule._states.copy().view(np.recarray)[0]
    unit = formulas.ratio(state.weight_seen, state.events)
    positives = state.mass[:, : _sketch.bin_count(state), _sketch.POSITIVE].sum(axis=1)
    has_enough = positives >= _CURVE_POSITIVES * unit
    has_enough[0] = False  # It is too short to be steady.
    has_enough[-1] = True
    return state, max(int(has_enough.argmax()), shortest)
