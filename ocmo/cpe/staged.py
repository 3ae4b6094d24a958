from __future__ import annotations

import dataclasses
from collections.abc import Hashable, Mapping
from typing import Any, ClassVar

import numpy as np
from river import base

from ocmo.base import Scorer, ScorerWrapper
from ocmo.base.maturity import Maturity, Report
from ocmo.base.rows.batches import Batch
from ocmo.base.served import Replay
from ocmo.base.stage import Stage
from ocmo.base.state import Names
from ocmo.common.times import time_in
from ocmo.cpe._learner import Learner


class Staged(ScorerWrapper, Learner):
    """Gives a model each event with a stage's features. The stage moves once the model has accepted it."""

    transient: ClassVar[Names] = ("_stage",)
    reads_times = True
    learns = True

    def __init__(self, model: base.Estimator, stage: Stage, pos_label: Any = None) -> None:
        super().__init__(model, pos_label=pos_label)
        self._stage = stage

    @property
    def vectorised(self) -> bool:  # type: ignore[override]
        return self._stage.vectorised and self._inner.vectorised

    @property
    def hears_reports(self) -> bool:  # type: ignore[override]
        return self._stage.hears_reports or self._inner.hears_reports

    def knows(self, key: Hashable) -> bool:
        return bool(self._inner.knows(key))

    def warm_up(self, *, arrays: bool = True) -> None:
        self._stage.warm_up(arrays=arrays)
        super().warm_up(arrays=arrays)

    def _score(self, x: Any, kwargs: Mapping[str, Any]) -> float:
        if kwargs or not self._stage.has_nothing_for(x):
            x = self._stage.look(x, time_in(kwargs)).event
        return self._inner.checked_score(x, kwargs)

    checked_score = _score

    def serve(self, x: Any, at: float | None, kwargs: Mapping[str, Any]) -> tuple[float, Any]:
        seen = self._stage.look(x, at)
        score, memo = self._inner.serve(seen.event, at, kwargs)
        self._stage.commit(seen)
        return score, seen.memo(memo)

    def _teach(self, x: Any, positive: bool, w: float, memo: Any, kwargs: Mapping[str, Any]) -> Any:
        if memo is None and not kwargs and self._stage.has_nothing_for(x):
            return self._inner.teach(x, positive, w, None, kwargs)
        seen = self._stage.recall(x, memo, time_in(kwargs))
        score = self._inner.teach(seen.event, positive, w, seen.inner_memo, kwargs)
        self._stage.hear(seen, positive, w)
        return score

    teach = _teach

    def await_report(self, x: Any, memo: Any, since: float, w: float) -> None:
        if self._inner.hears_reports:
            seen = self._stage.recall(x, memo, None)
            self._inner.await_report(seen.event, seen.inner_memo, since, w)
        self._stage.await_report(x, memo)

    def hear_report(self, x: Any, memo: Any, report: Report) -> None:
        if self._inner.hears_reports:
            seen = self._stage.recall(x, memo, None)
            self._inner.hear_report(seen.event, seen.inner_memo, report)
        self._stage.hear_report(x, report)

    def follow_maturity(self, maturity: Maturity) -> None:
        self._inner.follow_maturity(maturity)
        self._stage.follow_maturity(maturity)

    def forget(self, feature: Hashable, value: Any) -> None:
        self._inner.forget(feature, value)
        self._stage.forget(feature, value)

    def contributions(self, x: Any, memo: Any) -> tuple[float, dict[Hashable, float]]:
        seen = self._stage.recall(x, memo, None)
        return self._inner.contributions(seen.event, seen.inner_memo)

    def history_figures(self, x: Any, memo: Any) -> dict[str, float]:
        seen = self._stage.recall(x, memo, None)
        return seen.readable() | self._inner.history_figures(seen.event, seen.inner_memo)

    def score_rows(self, batch: Batch) -> np.ndarray:
        if not self._stage.vectorised:
            return Scorer.score_rows(self, batch)
        return self._inner.score_rows(self._stage.replay(Replay.unlabelled(batch), only_looks=True))

    def serve_rows(self, batch: Batch, times: np.ndarray | None) -> np.ndarray:
        if not self._stage.vectorised:
            replay = Replay.unlabelled(batch, times)
            Scorer.replay(self, replay)
            return replay.scores
        return self._inner.serve_rows(self._stage.replay(Replay.unlabelled(batch, times)), times)

    def replay(self, replay: Replay) -> None:
        if self.vectorised:
            self._inner.replay(dataclasses.replace(replay, rows=self._stage.replay(replay)))
        else:
            Scorer.replay(self, replay)

    def export_state(self) -> dict[str, Any]:
        return {**super().export_state(), "history": self._stage.export()}

    def restore_state(self, learned: Mapping[str, Any]) -> None:
        super().restore_state(learned)
        self._stage.restore(learned["history"])
