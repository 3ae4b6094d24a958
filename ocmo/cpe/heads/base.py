from __future__ import annotations

import contextlib
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ocmo.base.classes import Steps
from ocmo.base.served import Replay


class Heads:
    """What a classifier of many classes asks of its model. A class's code is its place in `names`.

    Scores are probabilities in single precision, one for each class that has been added.
    """

    vectorised = reads_times = False
    learns = True

    def __init__(self, exclusive: bool) -> None:
        self.exclusive = exclusive
        self.names: list[Any] = []

    def add(self, names: Sequence[Any]) -> None:
        """Give each of these new classes a head."""
        self.names += names

    def expect(self, categories: Collection[Hashable]) -> None:
        """Hear which features are meant as categories."""

    def unknown_share(self, x: Any) -> float | None:
        return None

    def knows(self, key: Hashable) -> bool:
        """Whether a number has been learned under this name."""
        return True

    def scores(self, x: Any, kwargs: Mapping[str, Any]) -> np.ndarray:
        """Changes nothing, and refuses whatever `teach` would."""
        raise NotImplementedError

    def serve(self, x: Any, at: float | None, kwargs: Mapping[str, Any]) -> tuple[np.ndarray, Any]:
        """The scores for a real decision, and plain data that `teach` gets back as `memo`."""
        return self.scores(x, kwargs), None

    def teach(self, x: Any, codes: np.ndarray, w: float, memo: Any, kwargs: Mapping[str, Any]) -> Any:
        """Learn an event of these classes; `w` is above 0. If `vectorised`, returns the scores before."""
        raise NotImplementedError

    def replay(self, replay: Replay, steps: Steps, *, only_looks: bool = False) -> None:
        """If `vectorised`: add, serve and teach as the steps say, and fill in the rows' scores and widths."""
        raise NotImplementedError

    def export(self) -> dict[str, Any]:
        return {}

    def restore(self, names: Sequence[Any], learned: Mapping[str, Any]) -> None:
        self.names[:] = names

    @contextlib.contextmanager
    def undone_on_error(self) -> Iterator[None]:
        names, learned = list(self.names), self.export()
        try:
            yield
        except BaseException:
            self.restore(names, learned)
            raise
