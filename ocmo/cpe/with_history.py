from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Collection, Hashable, Iterator, Mapping
from typing import Any

import numpy as np
from river import base

from ocmo.base import Scorer
from ocmo.base.labels import Labels
from ocmo.base.rows.batches import Batch
from ocmo.base.served import Replay
from ocmo.common.checks import Setting
from ocmo.common.times import parse_time
from ocmo.cpe._learner import Learner
from ocmo.cpe.compiled import CompiledLearner
from ocmo.cpe.foreign import MODEL, as_scorer
from ocmo.features.history import History


def time_in(kwargs: Mapping[str, Any]) -> float | None:
    return None if (at := kwargs.get("at")) is None else parse_time(at)


class HistoryLearner(Learner):
    """Gives an inner scorer each event with its history. The history moves only once that has accepted it."""

    transient = ("_inner", "_history")
    reads_times = True

    def __init__(self, inner: Scorer, pos_label: Any, divider: str | None = None) -> None:
        super().__init__(pos_label)
        self._inner, self._history = inner, History(divider)

    def expect(self, labels: Labels, categories: Collection[Hashable] | None) -> None:
        self._inner.expect(labels, categories)

    def knows(self, key: Hashable) -> bool:
        """Whether a number has been learned under this name."""
        return isinstance(self._inner, CompiledLearner) and self._inner.knows(key)

    def unknown_share(self, x: Any) -> float | None:
        return self._inner.unknown_share(x)

    def score_one(self, x: dict[Any, Any], **kwargs: Any) -> float:
        return HistoryLearner.checked_score(self, x, kwargs)

    def checked_score(self, x: Any, kwargs: Mapping[str, Any]) -> float:
        if kwargs or not self._history.has_nothing_for(x):
            x = self._history.look(x, time_in(kwargs)).event
        return self._inner.checked_score(x, kwargs)

    def serve(self, x: Any, at: float | None, kwargs: Mapping[str, Any]) -> tuple[float, Any]:
        seen = self._history.look(x, at)
        score, memo = self._inner.serve(seen.event, at, kwargs)
        self._history.count(seen)
        return score, seen.memo(memo)

    def _teach(self, x: Any, positive: bool, w: float, memo: Any, kwargs: Mapping[str, Any]) -> Any:
        history = self._history
        if memo is None and not kwargs and history.has_nothing_for(x):
            return self._inner.teach(x, positive, w, None, kwargs)
        seen = history.recall(x, memo, time_in(kwargs))
        score = self._inner.teach(seen.event, positive, w, seen.inner_memo, kwargs)
        history.learn(seen, positive, w)
        return score

    teach = _teach

    def contributions(self, x: Any, memo: Any) -> tuple[float, dict[Hashable, float]]:
        seen = self._history.recall(x, memo, None)
        return self._inner.contributions(seen.event, seen.inner_memo)

    def score_rows(self, batch: Batch) -> np.ndarray:
        return self._inner.score_rows(self._history.replay(Replay.unlabelled(batch), only_looks=True))

    def serve_rows(self, batch: Batch, times: np.ndarray | None) -> np.ndarray:
        return self._inner.serve_rows(self._history.replay(Replay.unlabelled(batch, times)), times)

    def replay(self, replay: Replay) -> None:
        if not self.vectorised:
            return super().replay(replay)
        self._inner.replay(dataclasses.replace(replay, rows=self._history.replay(replay)))

    def settle_down(self) -> tuple[np.ndarray, np.ndarray] | None:
        return self._inner.settle_down()

    def export_state(self) -> dict[str, Any]:
        return {**super().export_state(), "history": self._history.export()}

    def restore_state(self, learned: Mapping[str, Any]) -> None:
        super().restore_state(learned)
        self._history.restore(learned["history"])


class WithHistory(HistoryLearner):
    """Gives any model the features that `Boosted` makes for itself.

    These are the hour and weekday of `at` and of each datetime, and the days between them; and for each
    string, its label rate at three memories, how common it is, its counts in the last day and hour, and
    the time since it was last seen. A late label is learned with the features as they were served. They
    take 16 MB at most, for the 262,144 strings that matter most.

    Parameters
    ----------
    model
        One of `ocmo.cpe`, or a river classifier or pipeline. It still gets the strings, but no datetimes.
    pos_label
        The positive label. False/True, 0/1, -1/+1 and no/yes need none.

    Examples
    --------
    >>> import ocmo
    >>> from ocmo import cpe
    >>> model = ocmo.ThresholdClassifier(cpe.WithHistory(cpe.Logistic()))
    >>> event = {"card": "4929", "amount": 950.0}
    >>> served = model.serve_one(event, at="2025-01-31T09:30:00Z")
    >>> model.learn_one(event, True, served=served)
    >>> "@at:hour" in model.classifier.model.strengths()
    True
    """

    model = Setting(MODEL, mutable=False)

    def __init__(self, model: base.Estimator, *, pos_label: Any = None) -> None:
        self.model = model
        super().__init__(
            as_scorer(model), getattr(model, "pos_label", None) if pos_label is None else pos_label
        )

    @property
    def bounded(self) -> bool:  # type: ignore[override]
        return self._inner.bounded

    @property
    def vectorised(self) -> bool:  # type: ignore[override]
        return self._inner.vectorised

    @contextlib.contextmanager
    def undone_on_error(self) -> Iterator[None]:
        with self._inner.undone_on_error(), super().undone_on_error():
            yield

    @classmethod
    def _unit_test_params(cls) -> Iterator[dict[str, Any]]:
        from ocmo.cpe.logistic import Logistic

        yield {"model": Logistic()}
