"""The rule of a classifier of many classes or labels."""

from __future__ import annotations

import math
import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ocmo._kernels.records import (
    export_columns,
    export_fields,
    field_names,
    restore_columns,
    restore_fields,
    set_fields,
)
from ocmo.base import ConfusionMatrix, Request, Rule, Served
from ocmo.base.classes import NO_CODES, Codebook, CodedSteps, Truth, names_in
from ocmo.base.scorer import ScoreCounts
from ocmo.base.served import Replay
from ocmo.base.state import undone_with_classes
from ocmo.base.steps import COUNT, INSTANT, SERVE, SETTLE
from ocmo.metrics import CostMatrix, formulas
from ocmo.metrics.objective import COSTS, Objective
from ocmo.thresholds import _choosing as choosing
from ocmo.thresholds.adaptive import Adaptive
from ocmo.thresholds.choice_memo import Choice, choice_in, chosen_in, memo_of, with_names
from ocmo.thresholds.fixed import Fixed
from ocmo.thresholds.omma import OMMA

CHOSEN = "rule's choices"  # The memo of a replay that says, by row and code, what was chosen.

_NOTHING = np.empty(0)
_NO_SCORES = np.empty(0, np.float32)
_FLOAT32 = np.dtype(np.float32)
_TRUE_NEGATIVES = 3  # Their place among a class's counts.
_IDS_CHECKED_AT = 200  # In events.
_IDS_SHARE = 0.95  # With more classes than this share of the events, the target looks like a column of ids.
_COSTS_CHECKED_AT = 2000  # In events.
_MOST_PASSES = 4  # Over the sample of steady scores. More would make its few rare events look like many.


class Method(NamedTuple):
    """How a `Chooser` decides, in the terms of its kernels."""

    kind: int
    prior: float = 0.0
    cut: float = 0.0


def method_of(rule: object) -> Method | None:
    """What one of the rules for two classes comes to for many, or None if it has no such form."""
    if type(rule) is OMMA:
        return Method(choosing.OMMA, prior=rule.prior)
    if type(rule) is Fixed:
        return Method(choosing.FIXED, cut=rule.threshold)
    is_default = type(rule) is Adaptive and rule.clone({"metric": "f1"}).describe() == Adaptive().describe()
    return Method(choosing.ADAPTIVE) if is_default or rule is None else None


class Weighing(NamedTuple):
    """By code: whether a class is chosen, its probability, and the one at which it would be chosen."""

    best: int
    chosen: np.ndarray
    probabilities: np.ndarray
    thresholds: np.ndarray


class Chooser(Rule):
    """A rule whose label is a tuple of classes, and whose score is a vector in single precision, by code.

    A decision's `score` and `threshold` are those of the class that gains most.
    """

    has_threshold = False
    is_bare = True

    def __init__(self, codebook: Codebook) -> None:
        self.codebook = codebook
        self.n_classes = 0
        self._states = np.zeros(1, choosing.STATE)
        self._classes = np.zeros(0, choosing.CLASS)
        self._costs = _NOTHING
        self._events: Any = self._states["events"].data  # Quicker to read than the array.
        self._events_reviewed = 0.0
        set_fields(self._states, exclusive=codebook.exclusive)

    def aim(self, objective: Objective, method: Method, k: int) -> None:
        """Say what to optimise, and how. `k` classes are chosen for each event; with 0, any number."""
        self._aims = objective, method, k
        self._objective = objective
        self.metric = objective.metric
        binary = objective.binary
        self._prices_in_python = (
            binary.code is None and objective.form != COSTS and method.kind != choosing.FIXED
        )
        self.can_fail = self.is_undone_each_time = self._prices_in_python
        first, second = (0, 0) if binary.code is None else binary.parameters  # type: ignore[attr-defined]
        set_fields(
            self._states,
            form=objective.form,
            code=formulas.CUSTOM if binary.code is None else binary.code,
            first_parameter=first,
            second_parameter=second,
            method=method.kind,
            prior=method.prior,
            cut=method.cut,
            k=k,
        )
        self._find_costs()

    def _find_costs(self) -> None:
        names = self.codebook.names[: self.n_classes]
        self._costs = self.metric.among(names).T.ravel() if isinstance(self.metric, CostMatrix) else _NOTHING

    def _grow(self, count: int) -> None:
        if count <= self.n_classes:
            return
        if count > len(self._classes):
            self._classes = np.concatenate([self._classes, np.zeros(count, choosing.CLASS)])
        # So far a new class has been rightly left out of every event.
        new = self._classes[self.n_classes : count]
        new["counts"][:, _TRUE_NEGATIVES] = self.total
        new["recent"][:, _TRUE_NEGATIVES] = self._classes["recent"][0].sum() if self.n_classes else self.total
        self.n_classes = count
        set_fields(self._states, n_classes=count)
        self._find_costs()

    # What it has counted.

    @property
    def counts(self) -> np.ndarray:
        """tp, fp, fn and tn of each class."""
        return self._classes["counts"][: self.n_classes].copy()

    @property
    def confusion(self) -> ConfusionMatrix:
        """Summed over the classes."""
        return ConfusionMatrix.of(*self.counts.sum(axis=0))

    def weight_counted(self) -> float:
        return self.total

    @property
    def total(self) -> float:
        """The weight of the events."""
        return float(self._states["total"][0])

    @property
    def spent(self) -> float:
        """What the decisions have cost, under a cost matrix."""
        return float(self._states["spent"][0])

    @property
    def is_steady(self) -> bool:
        return bool(self._states["is_steady"][0])

    # One event.

    def checked_score(self, score: Any, row: int | None = None) -> Any:
        is_vector = type(score) is np.ndarray and score.dtype == _FLOAT32 and score.ndim == 1
        if not (is_vector and len(score) <= self.n_classes and math.isfinite(score.dot(score))):
            raise ValueError(
                f"with many classes a score is a finite float32 for each, got {score!r:.100}: "
                "for a late label, pass what serve_one gave as served="
            )
        return np.ascontiguousarray(score)

    def choose(self, scores: np.ndarray, details: np.ndarray = _NOTHING) -> tuple[np.ndarray, int]:
        """Whether each class is chosen, and the code of the best. `details` is as in the kernel."""
        if self._prices_in_python:
            self._price_in_python()
        chosen = np.zeros(len(scores), bool)
        decision = scores, chosen, 0.0
        best = choosing.take_one()(
            self._states, self._classes, self._costs, decision, NO_CODES, SERVE, 0.0, details
        )
        return chosen, best

    def weigh(self, scores: np.ndarray) -> Weighing:
        count = len(scores)
        details = np.empty(2 * count)
        chosen, best = self.choose(scores, details)
        return Weighing(best, chosen, details[:count], details[count:])

    def propose(self, request: Request) -> Served:
        """It has no `label`: the classifier says in its own words what `chosen_in` finds."""
        scores = request.score
        count = len(scores)
        details = np.empty(2 * count)
        chosen, best = self.choose(scores, details)
        codes = chosen.nonzero()[0].tolist()
        memo = memo_of(scores, self._events[0], codes, self.codebook)
        if count == 0:
            return Served(None, 0.0, 1.0, False, request.at, memo)
        threshold = min(details.item(count + best), 1.0)
        return Served(None, details.item(best), threshold, len(codes) > 0, request.at, memo)

    def amend(self, served: Served, answer: Any) -> None:
        """Make a proposed decision say what an overridden `predict_one` has answered."""
        names = names_in(answer, self.codebook.exclusive)
        served.rule_memo = with_names(served.rule_memo, names, self.codebook)
        served.label = answer
        served.alert = len(names) > 0

    def chosen_in(self, served: Served) -> Truth:
        """The classes that a decision has named."""
        _, names = chosen_in(served, self.codebook)
        return names

    def score_in(self, served: Served) -> Choice:
        """The whole decision, which `teach` then need not read again."""
        return choice_in(served, self.codebook)

    def settle(self, score: Any, positive: Any, w: float, served: Served | None) -> None:
        codes = self.codebook.codes_within(positive, self.n_classes)
        if served is not None or codes is None or w == 0 or self._prices_in_python:
            return self.teach(Request(score, w=w), positive, served, SETTLE)
        decision = score, np.zeros(len(score), bool), self._events[0]
        self._learn(decision, codes, SERVE | SETTLE, w)

    def teach(self, request: Request, positive: Any, served: Served | None, actions: int) -> None:
        if request.w == 0:
            return
        if served is None:
            chosen, _ = self.choose(request.score)  # Among the classes that there were before this event.
            codes = self._admit(positive)
            decision = request.score, chosen, self._events[0]
        else:
            scores, age, names = request.score if type(request.score) is Choice else self.score_in(served)
            codes = self._admit(positive)
            if scores is None:  # Another model's scores say nothing of ours.
                scores = _NO_SCORES
                actions &= COUNT
            decision = scores, self._mask_of(names), age
        if self._prices_in_python:
            self._price_in_python()
        self._learn(decision, codes, actions, request.w)

    def _mask_of(self, names: Truth) -> np.ndarray:
        """By code, whether a class is among these."""
        mask = np.zeros(self.n_classes, bool)
        for name in names:
            code = self.codebook.codes.get(name, self.n_classes)
            if code < self.n_classes:
                mask[code] = True
        return mask

    def _admit(self, truth: Truth) -> np.ndarray:
        codes = self.codebook.codes_within(truth, self.n_classes)
        if codes is None:
            admitted = self.codebook.admit(truth)
            self._grow(self.codebook.needed(admitted))
            codes = np.array(admitted, np.int64)
        return codes

    def _learn(self, decision: choosing.Decision, codes: np.ndarray, actions: int, w: float) -> None:
        choosing.take_one()(self._states, self._classes, self._costs, decision, codes, actions, w, _NOTHING)
        if self._events_reviewed < _COSTS_CHECKED_AT:
            self._review()

    def _price_in_python(self) -> None:
        metric = self._objective.binary
        sign = 1 if metric.bigger_is_better else -1
        gradients = [metric.gradient(*cells) for cells in self._smoothed_counts()]
        by_tp, by_tn = sign * np.reshape(gradients, (-1, 2)).T
        self._classes["slope"][: self.n_classes] = np.nan_to_num(by_tp + by_tn)
        self._classes["price"][: self.n_classes] = np.nan_to_num(by_tn)

    def _smoothed_counts(self) -> list[choosing.Cells]:
        state = self._states.view(np.recarray)[0]
        classes = self._classes[: self.n_classes].view(np.recarray)
        pooled = choosing.pooled_counts(state, classes)
        return [choosing.smoothed_counts(state, own, pooled) for own in classes]

    def _review(self) -> None:
        """Warn of what would leave the model silently useless."""
        before = self._events_reviewed
        events = self._events_reviewed = self._events[0]
        has_ids = self.codebook.exclusive and self.n_classes > _IDS_SHARE * events
        if before < _IDS_CHECKED_AT <= events and has_ids:
            message = "nearly every event is of a class of its own: is the target a column of ids?"
            warnings.warn(message, stacklevel=5)
        if before < _COSTS_CHECKED_AT <= events and isinstance(self.metric, CostMatrix):
            absent = self.metric.absent_from(self.codebook.names)
            if absent:
                message = f"the cost matrix names {min(absent)!r}, and no event has been of that class"
                warnings.warn(message, stacklevel=5)

    # Many rows.

    def replay(self, replay: Replay, start: int, stop: int) -> None:
        """It reads the memos that `Heads` leave, and fills in `CHOSEN` and the best class's probability."""
        spans = self.codebook.encode(replay.steps[start:stop], SETTLE, self.n_classes)
        width = spans[-1].n_classes
        served = (
            replay.memo("scores", np.float32, width),
            replay.memo("widths", np.int64),
            replay.memo(CHOSEN, bool, width),
            replay.scores,
            replay.memo("rule's ages", np.float64),
        )
        for span in spans:
            self._grow(span.n_classes)
            self._run(span.steps, served)
        self._review()

    def _run(self, steps: CodedSteps, served: tuple[np.ndarray, ...]) -> None:
        if not self._prices_in_python:
            return choosing.take_many(self._states, self._classes, self._costs, tuple(steps), served)
        for position in range(len(steps.rows)):
            self._price_in_python()
            step = steps.between(position, position + 1)
            choosing.take_many(self._states, self._classes, self._costs, tuple(step), served)

    def _run_rows(self, steps: CodedSteps, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        n_rows, width = scores.shape
        chosen = np.zeros(scores.shape, bool)
        best = np.zeros(n_rows)
        self._run(
            steps, (np.ascontiguousarray(scores), np.full(n_rows, width), chosen, best, np.zeros(n_rows))
        )
        return chosen, best

    def choose_rows(self, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For a row of scores each: whether each class is chosen, and the probability of the best."""
        return self._run_rows(CodedSteps.serving(len(scores)), scores)

    def warm_up(self, *, arrays: bool = True) -> None:
        choosing.take_one()
        if arrays:
            self.choose_rows(np.zeros((1, self.n_classes), np.float32))

    # The steady form.

    def steady(self, counts: ScoreCounts | None = None) -> Chooser:
        """A copy that goes on counting, and always decides alike.

        `counts` are a sample of events, with the scores that the model is about to give. The copy then
        decides as a rule that has learned those in no particular order.
        """
        source = self if counts is None else self._taught(*counts)
        rule = self._untrained()
        rule.restore_state(self.export_state())
        rule._decide_as(source)
        return rule

    def _untrained(self) -> Chooser:
        rule = Chooser(self.codebook)
        rule.aim(*self._aims)
        return rule

    def _taught(self, scores: np.ndarray, side_weights: np.ndarray) -> Chooser:
        n_rows = len(scores)
        n_passes = min(max(round(self._events[0] / n_rows), 1), _MOST_PASSES)
        generator = np.random.default_rng(0)
        rows = np.concatenate([generator.permutation(n_rows) for _ in range(n_passes)])
        is_positive = (side_weights[:, :, 1] > 0)[rows]
        steps = CodedSteps(
            rows=rows,
            actions=np.full(len(rows), INSTANT, np.uint8),
            weights=side_weights[rows, 0].sum(axis=1, dtype=np.float64),
            bounds=np.append(0, np.cumsum(is_positive.sum(axis=1))),
            codes=is_positive.nonzero()[1].astype(np.int64),
        )
        rule = self._untrained()
        rule._grow(self.n_classes)
        rule._run_rows(steps, scores)
        return rule

    def _decide_as(self, source: Chooser) -> None:
        if source.is_steady:
            return
        state = source._states.view(np.recarray)[0]
        theirs = source._classes[: self.n_classes]
        for name in field_names(choosing.PLATT):
            self._states[name] = source._states[name]
        for name in field_names([*choosing.PLATT, *choosing.NEAR]):
            self._classes[name] = theirs[name]
        for own, other in zip(self._classes["recent"], theirs.view(np.recarray), strict=True):
            own[:] = choosing.counts_of(state, other)
        set_fields(
            self._states, is_steady=1, steady_unit=choosing.mean_weight(state), steady_classes=self.n_classes
        )

    # Saving.

    def export_state(self) -> dict[str, Any]:
        classes = export_columns(self._classes[: self.n_classes], field_names(choosing.CLASS_LEARNED))
        return {**export_fields(self._states, field_names(choosing.LEARNED)), "classes": classes}

    def restore_state(self, learned: Mapping[str, Any]) -> None:
        """The codebook must have been restored first."""
        self.n_classes = min(len(learned["classes"]["counts"]), len(self.codebook.names))
        self._classes = np.zeros(self.n_classes, choosing.CLASS)
        set_fields(self._states, n_classes=self.n_classes)
        restore_fields(self._states, field_names(choosing.LEARNED), learned)
        restore_columns(self._classes, field_names(choosing.CLASS_LEARNED), learned["classes"])
        self._events_reviewed = self._events[0]
        self._find_costs()

    def undone_on_error(self) -> Any:
        return undone_with_classes(self, self.codebook)
