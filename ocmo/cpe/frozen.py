from __future__ import annotations

import contextlib
from collections.abc import Hashable, Iterator, Mapping
from typing import Any

from ocmo.base import ScorerWrapper
from ocmo.base.maturity import Maturity
from ocmo.base.served import Replay


class Frozen(ScorerWrapper):
    """How a frozen classifier holds its model: it is taught nothing, though its history hears of reports."""

    learns = False
    bounded = False  # `teach` gives no score.

    def knows(self, key: Hashable) -> None:
        return None

    def surely_takes(self, x: Any) -> bool:
        return self._inner.surely_takes(x)

    def teach(self, x: Any, positive: bool, w: float, memo: Any, kwargs: Mapping[str, Any]) -> None:
        return

    def await_report(self, x: Any, memo: Any, since: float, w: float) -> None:
        return

    def follow_maturity(self, maturity: Maturity) -> None:
        return

    def replay(self, replay: Replay) -> None:
        times = None if replay.times is None else replay.times[replay.given]
        replay.scores[replay.given] = self._inner.serve_rows(replay.rows, times)

    def settle_down(self) -> None:
        return None

    @contextlib.contextmanager
    def undone_on_error(self) -> Iterator[None]:
        # Serving moves only what counts events by their time. Any other model is spared the copy.
        with self._inner.undone_on_error() if self.reads_times else contextlib.nullcontext():
            yield
