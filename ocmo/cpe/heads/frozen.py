from __future__ import annotations

from ocmo.base.served import Replay
from ocmo.cpe.frozen import Frozen
from ocmo.cpe.heads.base import put_scores


class FrozenHeads(Frozen):
    """How a steady classifier holds its heads, whose scores a replay keeps in a memo."""

    def replay(self, replay: Replay) -> None:
        times = None if replay.times is None else replay.times[replay.given]
        put_scores(replay, replay.given, self.serve_rows(replay.rows, times))
