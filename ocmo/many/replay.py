"""Many events through a classifier of many classes or labels."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from ocmo.base.classes import Classes, Steps
from ocmo.base.rows.batches import Batch, Events
from ocmo.base.served import Replay
from ocmo.common import checks
from ocmo.common.checks import check_weights
from ocmo.common.times import required_times
from ocmo.features.reader import with_categories_of

ROWS_AT_ONCE = 4096  # Each has a score for every class.


class ManyReplayer:
    """As `Replayer`. The model and the rule run in one pass, which leaves nothing for a second."""

    rule_reads = ()

    def __init__(self, model: Any) -> None:
        self._model, self._heads, self._chooser, heads = model, model._heads, model._chooser, model._heads
        self.learns, self.reads_times, self.wants_times = heads.learns, heads.reads_times, heads.reads_times

    @contextlib.contextmanager
    def labelled(self, labels: Classes) -> Iterator[None]:
        model, before = self._model, (self._model.labels, self._model.features)
        model.labels = labels
        try:
            yield
        except BaseException:
            model.labels, model.features = (
                Classes(model._exclusive, {**before[0].places, **model._codes}),
                before[1],
            )
            raise

    def unknown_share(self, x: Any) -> float | None:
        return self._heads.unknown_share(self._model._read(x))

    def new_replay(self, batch: Batch, truths: np.ndarray, weights: np.ndarray, times: Any) -> Replay:
        self._note_categories(batch)
        return Replay(self._rows_of(batch), truths, weights, times=times)

    def needs_rows(self, batch: Batch) -> bool:
        return True

    def run_rule(self, replay: Replay, start: int, stop: int) -> None:
        return

    @property
    def names(self) -> list[Any]:
        """The classes by the columns of a replay's memos."""
        return list(self._model._codes)

    def serve(self, batch: Batch, times: np.ndarray | None) -> tuple[np.ndarray, list[list[Any]]]:
        """For each row as a real decision: the best class's probability, and the classes chosen."""
        scores, chosen, names = [np.zeros(0)], [], self.names
        for start in range(0, len(batch), ROWS_AT_ONCE):
            rows = self._rows_of(batch.rows(start, stop := min(start + ROWS_AT_ONCE, len(batch))))
            self.run_model(replay := Replay.unlabelled(rows, None if times is None else times[start:stop]))
            scores.append(replay.scores)
            chosen += [[names[code] for code in row.nonzero()[0].tolist()] for row in replay.memos["chosen"]]
        return np.concatenate(scores), chosen

    def _rows_of(self, batch: Batch) -> Batch:
        if not self._heads.vectorised or self._chooser.calls_python or isinstance(batch, Events):
            return batch if isinstance(batch, Events) else Events(list(batch.events()))
        return batch if self._model.features is None else self._model.features.transform_rows(batch)

    def run_model(self, replay: Replay, only_looks: bool = False) -> None:
        """Serve and learn as the steps say. Fills in `scores`, and the memos "scores" and "chosen"."""
        if not isinstance(replay.rows, Events):
            steps = Steps.of(replay, self._model._codes, self._model._newcomers)
            self._heads.replay(replay, steps, only_looks=only_looks)
            self._chooser.replay(replay, steps)
            self._model._note_codes()
            return self._model._review()
        kept = replay.memo("decision")
        for step in replay.walk(0, len(replay)):
            row = max(step, ~step)
            x, extras = replay.rows.items[row], replay.rows.extras(row)
            if step < 0:
                y = self._model.labels.standing_for(replay.positives[row])
                self._model.learn_one(x, y, float(replay.weights[row]), served=kept[row] or None, **extras)
                continue
            if only_looks or (replay.steps is None and replay.times is None and not self._heads.reads_times):
                scores = self._heads.scores(self._model._read(x), extras)
                chosen, best, shares, _ = self._model._weighed(scores)
                replay.scores[row] = shares[best] if len(scores) else 0.0
            else:
                kept[row] = self._model.serve_one(
                    x, None if replay.times is None else float(replay.times[row]), **extras
                )
                (scores, chosen, _), replay.scores[row] = self._model._decision_in(kept[row]), kept[row].score
            replay.memo("scores", "f4", len(scores))[row, : len(scores)] = scores
            replay.memo("chosen", bool, len(scores))[row, : len(scores)] = chosen

    def play_all(
        self, batch: Batch, name: str, truths: Any = None, weights: Any = None, times: Any = None
    ) -> np.ndarray:
        """One of the memos, for all rows. Without `truths` it only looks."""
        parts = []
        for start in range(0, len(batch), ROWS_AT_ONCE):
            span = slice(start, min(start + ROWS_AT_ONCE, len(batch)))
            rows = self._rows_of(batch.rows(span.start, span.stop))
            if truths is None:
                replay = Replay.unlabelled(rows)
            else:
                replay = Replay(
                    rows, truths[span], weights[span], times=None if times is None else times[span]
                )
            self.run_model(replay, truths is None)
            parts.append(replay.memos[name] if name else np.zeros((0, 0), bool))
        width, kind = len(self._model._codes), np.float32 if name == "scores" else bool
        return np.concatenate(
            [
                np.zeros((0, width), kind),
                *(np.pad(part, [(0, 0), (0, width - part.shape[1])]) for part in parts),
            ]
        )

    def learn_rows(self, batch: Batch, y: Any, w: Any, at: Any, wanted: str) -> np.ndarray:
        labels, truths = self._model.labels.read_many(y, len(batch))
        weights = check_weights(w, len(batch))
        times = None if at is None else required_times(checks.as_vector("at", at, len(batch)))
        is_safe = (
            len(batch) <= ROWS_AT_ONCE
            and self._heads.vectorised
            and not (self._chooser.calls_python or self._heads.reads_times)
        )
        with contextlib.nullcontext() if is_safe else self._undone(), self.labelled(labels):
            self._note_categories(batch)
            return self.play_all(batch, wanted, truths, weights, times)

    def _note_categories(self, batch: Batch) -> None:
        self._model.features = with_categories_of(batch, self._model.features, self._heads.knows)

    @contextlib.contextmanager
    def _undone(self) -> Iterator[None]:
        names, learned = list(self._model._codes), self._chooser.export()
        try:
            with self._heads.undone_on_error():
                yield
        except BaseException:
            self._chooser.restore(names, learned)
            self._model._note_codes()
            raise
