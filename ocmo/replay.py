"""Many events through a classifier: in two compiled passes where that is the same as one at a time."""

from __future__ import annotations

import contextlib
from collections.abc import Hashable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from ocmo.base import Rule
from ocmo.base.calls import offer
from ocmo.base.labels import Labels
from ocmo.base.rows.batches import Batch, Dense, Events, Sparse
from ocmo.base.rows.frames import Frame
from ocmo.base.served import Replay
from ocmo.cpe.compiled import CompiledLearner
from ocmo.cpe.with_history import HistoryLearner
from ocmo.features.reader import with_categories_of
from ocmo.many import ManyClassifier, ManyReplayer
from ocmo.thresholds.compiled import CompiledRule
from ocmo.thresholds.policy import Ask

_ROWS_AHEAD = 4096


class Replayer:
    def __init__(self, model: Any) -> None:
        self._model, self._scorer, self._is_overridden = model, model._scorer, model._is_overridden

    @contextlib.contextmanager
    def labelled(self, labels: Labels) -> Iterator[None]:
        """Let the model know labels that it is about to learn, unless the block raises."""
        model, before = self._model, (self._model.labels, self._model.features)
        model.adopt_labels(labels)
        try:
            yield
        except BaseException:
            model.labels, model.features = before
            raise

    @property
    def reads_times(self) -> bool:
        return self._scorer.reads_times

    @property
    def wants_times(self) -> bool:
        return self.reads_times or bool(self._model._policy and self._model._policy.needs_time)

    @property
    def rule_reads(self) -> tuple[Hashable, ...]:
        return self._model._policy.reads if self._model._policy else ()

    def as_read(self, x: Any) -> Any:
        """An event's features, and beside them those that its reader leaves out."""
        return x if self._model.features is None else {**x, **self._model.features.transform_one(x)}

    def _for_policy(self, batch: Batch, times: np.ndarray | None, is_real: bool) -> list[dict[Any, Any]]:
        """Of each row, the features that the rule reads. All are checked before any is learned."""
        names, events = self.rule_reads, []
        for row, x in enumerate(batch.events() if names else [{}] * len(batch)):
            try:
                x = self._model._for_policy(x, None if times is None else float(times[row]), is_real)
            except ValueError as error:
                raise (ValueError(f"in row {row}, {error}") if names else error) from None
            events.append({name: x.get(name) for name in names})
        return events

    def new_replay(
        self, batch: Batch, positives: np.ndarray, weights: np.ndarray, times: np.ndarray | None
    ) -> Replay:
        events = self._model._policy and self._for_policy(batch, times, True)
        replay = Replay(self.rows_to_replay(batch), positives, weights, times=times)
        if events:
            replay.memo("event")[:] = events
        return replay

    @property
    def learns(self) -> bool:
        return self._scorer.learns and not self._model.frozen

    def unknown_share(self, x: Any) -> float | None:
        """The share of an event's features that the model has never learned, if it can tell."""
        features = self._model.features
        return self._scorer.unknown_share(x if features is None else features.transform_one(x))

    def scores(self, batch: Batch) -> np.ndarray:
        if self._is_overridden:
            return np.array([self._model.score_one(x) for x in batch.events()], dtype=np.float64)
        return self._scorer.score_rows(
            batch if self._model.features is None else self._model.features.transform_rows(batch)
        )

    def look(self, batch: Batch) -> tuple[np.ndarray, np.ndarray]:
        """The score of each row, and whether it gets an alert. It only looks."""
        scores = self._model.rule.checked_scores(self.scores(batch))
        if self._is_overridden:
            return scores, np.array(
                [self._model.predict_one(x) == self._model.labels.pair[True] for x in batch.events()], bool
            )
        if policy := self._model._policy:
            asks = (
                Ask(score, x, None)
                for score, x in zip(scores.tolist(), self._for_policy(batch, None, False), strict=True)
            )
            return scores, np.array([policy.answer(ask).alert for ask in asks], bool)
        return self._decided(scores)

    def serve(self, batch: Batch, times: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        """As `look`, but a model that counts events counts these, each at its time."""
        if self._is_overridden or not self.reads_times:
            return self.look(batch)
        features = self._model.features
        scores = self._scorer.serve_rows(batch if features is None else features.transform_rows(batch), times)
        return self._decided(self._model.rule.checked_scores(scores))

    def _decided(self, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rule = self._model.rule
        if type(rule).decide is not Rule.decide:
            return scores, np.array(list(map(rule.decide, scores.tolist())), bool)
        return scores, scores > rule.threshold

    def is_vectorised(self, batch: Batch) -> bool:
        """Whether the model can take these rows in one call."""
        return self._scorer.vectorised and not (self._is_overridden or isinstance(batch, Events))

    def needs_rows(self, batch: Batch) -> bool:
        """Whether rows like these must be kept until their labels come."""
        return isinstance(batch, Events) or self.learns

    def rows_to_replay(self, batch: Batch) -> Batch:
        """The features of rows that are to be learned; or the raw events, if they must go one by one."""
        model, scorer = self._model, self._scorer
        if (
            isinstance(batch, Frame)
            and isinstance(scorer, CompiledLearner | HistoryLearner)
            and not model.frozen
        ):
            model.features = with_categories_of(batch, model.features, scorer.knows)
        if not self.is_vectorised(batch):
            return batch if isinstance(batch, Events) else Events(list(batch.events()))
        return batch if self._model.features is None else self._model.features.transform_rows(batch)

    def run(self, replay: Replay) -> None:
        """Both passes over instant labels. On a long array the rule follows the model on a second thread."""
        rule, count = self._model.rule, len(replay)
        is_compiled = isinstance(self._scorer, CompiledLearner) and isinstance(rule, CompiledRule)
        is_long = isinstance(replay.rows, Dense | Sparse) and count >= 4 * _ROWS_AHEAD
        if not (is_compiled and is_long and self.learns) or rule.can_fail:
            self.run_model(replay)
            return self.run_rule(replay, 0, count)
        size, passes = max(_ROWS_AHEAD, count // 16), []
        with ThreadPoolExecutor(1) as thread:
            for start in range(0, count, size):
                span = slice(start, min(start + size, count))
                part = Replay(
                    replay.rows.rows(start, span.stop), replay.positives[span], replay.weights[span]
                )
                self.run_model(part)
                replay.scores[span] = part.scores
                passes.append(thread.submit(self.run_rule, replay, start, span.stop))
        for done in passes:
            done.result()

    def run_model(self, replay: Replay) -> None:
        """The first of two passes. Scores never depend on the threshold, so the model may run ahead."""
        if isinstance(replay.rows, Events):
            return
        if self._model.frozen:
            new = slice(len(replay.scores) - len(replay.rows), None)
            times = None if replay.times is None else replay.times[new]
            replay.scores[new] = self._scorer.serve_rows(replay.rows, times)
        else:
            self._scorer.replay(replay)
        self._model.rule.checked_scores(replay.scores)

    def run_rule(self, replay: Replay, start: int, stop: int) -> None:
        """The second pass, over a span of steps. Events take their whole way here, one at a time."""
        events = replay.rows
        if not isinstance(events, Events):
            return self._model.rule.replay(replay, start, stop)
        memos, is_late = (
            replay.memo("served"),
            replay.steps is not None
            or replay.times is not None
            or self._is_overridden
            or self._model._policy,
        )
        for step in replay.walk(start, stop):
            row = max(step, ~step)
            x, extra, w = events.items[row], events.extras(row), float(replay.weights[row])
            if step < 0:
                y = self._model.labels.standing_for(bool(replay.positives[row]))
                kept = {"served": memos[row]} if is_late else {"score": float(replay.scores[row])}
                offer(self._model.learn_one, x, y, w=w, **kept, **extra)
            elif is_late:
                at = None if replay.times is None else float(replay.times[row])
                served = memos[row] = offer(self._model.serve_one, x, at=at, w=w, **extra)
                replay.scores[row], replay.alerts[row] = served.score, served.alert
            else:
                score = replay.scores[row] = self._model._score(x, extra)
                replay.alerts[row] = self._model.rule.decide(score)


def replayer_of(model: Any) -> Any:
    return ManyReplayer(model) if isinstance(model, ManyClassifier) else Replayer(model)
