from __future__ import annotations

from collections.abc import Collection, Hashable, Mapping
from typing import Any

import numpy as np

from ocmo.base import Scorer
from ocmo.base.classes import Codebook, Truth
from ocmo.base.rows.batches import Batch
from ocmo.base.served import Replay
from ocmo.base.state import undone_with_classes
from ocmo.base.steps import SERVE, TEACH_MODEL


class Heads(Scorer):
    """A scorer whose label is a tuple of classes, and whose score is a vector.

    That holds a probability in single precision for each class that has a head, in the order of their codes.
    A class gets its head with its first event. A replay's scores are in the memo "scores", and how many
    each row got is in "widths".
    """

    def __init__(self, codebook: Codebook) -> None:
        self.codebook = codebook
        self.exclusive = codebook.exclusive
        self.n_heads = 0

    @property
    def names(self) -> list[Any]:
        """The classes that have a head."""
        return self.codebook.names[: self.n_heads]

    def expect(self, labels: Any, categories: Collection[Hashable] | None) -> None:
        self.codebook.named = labels

    def grow(self, count: int) -> None:
        """Have heads for so many classes, which is no fewer than now."""
        self.n_heads = count

    def checked_score(self, x: Any, kwargs: Mapping[str, Any]) -> Any:
        """Changes nothing, and refuses whatever `teach` would."""
        raise NotImplementedError

    def teach(self, x: Any, truth: Any, w: float, memo: Any, kwargs: Mapping[str, Any]) -> Any:
        """If `bounded`, returns the scores from before, which lack any class that the event brings."""
        codes = self.codebook.codes_within(truth, self.n_heads)
        if codes is not None and w > 0:
            return self.teach_codes(x, codes, w, memo, kwargs)
        scores = self.checked_score(x, kwargs)  # Whatever refuses the event does so here.
        if w > 0:
            self.teach_codes(x, self._admit(truth), w, memo, kwargs)
        return scores

    def _admit(self, truth: Truth) -> np.ndarray:
        known = list(self.codebook.names)
        codes = self.codebook.admit(truth)
        try:
            self.grow(max(self.codebook.needed(codes), self.n_heads))
        except ValueError:  # There is no room for them.
            self.codebook.restore(known)
            raise
        return np.array(codes, np.int64)

    def teach_codes(self, x: Any, codes: np.ndarray, w: float, memo: Any, kwargs: Mapping[str, Any]) -> Any:
        """Learn an event whose classes have heads, and whose weight is above 0."""
        raise NotImplementedError

    def score_rows(self, batch: Batch) -> np.ndarray:
        """A row of scores for each."""
        scores = [self.checked_score(x, {}) for x in batch.events()]
        return np.array(scores, np.float32).reshape(len(batch), self.n_heads)

    def replay(self, replay: Replay) -> None:
        events = list(replay.rows.events())
        memos = replay.memo("model")
        for row, actions, truth, weight, _ in replay.steps:
            if actions & SERVE:
                scores, memos[row] = self.serve(events[row], replay.time_of(row), {})
                put_scores(replay, slice(row, row + 1), np.asarray(scores)[None])
            if actions & TEACH_MODEL:
                self.teach(events[row], truth, weight, memos[row], {})

    def export_state(self) -> dict[str, Any]:
        return {"n_heads": self.n_heads}

    def restore_state(self, learned: Mapping[str, Any]) -> None:
        """The codebook must have been restored first."""
        self.n_heads = self._saved_count(learned)

    def _saved_count(self, learned: Mapping[str, Any]) -> int:
        count = learned["n_heads"]
        if not (type(count) is int and 0 <= count <= len(self.codebook.names)):
            raise ValueError("the saved state is damaged: its classes and their models do not match")
        return count

    def undone_on_error(self) -> Any:
        return undone_with_classes(self, self.codebook)


def put_scores(replay: Replay, rows: slice, scores: np.ndarray) -> None:
    """Note the scores of some rows of a replay."""
    replay.put("scores", rows, scores)
    replay.memo("widths", np.int64)[rows] = scores.shape[1]
