"""What all models of a run share: its rows, which of them count, and the champion's column."""

from __future__ import annotations

from collections.abc import Generator, Hashable, Iterable
from typing import Any, NamedTuple

import numpy as np

from ocmo.common.checks import RowError
from ocmo.common.times import as_datetime
from ocmo.evaluate._champion import ChampionColumn
from ocmo.evaluate._features import Sample
from ocmo.evaluate._spans import Spans
from ocmo.evaluate._start import Start
from ocmo.evaluate.chunks import Chunk
from ocmo.evaluate.timetable import Timetable


class Part(NamedTuple):
    """Rows of which all count, or none. `champion` has the present system's scores."""

    chunk: Chunk
    is_counted: bool
    champion: np.ndarray | None


class Run:
    """Make it before any data is read, since it sets the champion's column aside.

    `positive` is the positive label as that column may spell it.
    """

    def __init__(
        self,
        timetable: Timetable,
        score_from: Any = None,
        champion: Hashable | None = None,
        champion_threshold: float | None = None,
        positive: Any = None,
    ) -> None:
        if champion is None and champion_threshold is not None:
            raise ValueError("champion_threshold= cuts the scores in the column champion=, so give that too")
        self.timetable = timetable
        self.skipped = 0
        self._start = Start(score_from, timetable)
        self._n_counted = 0
        self._sample = Sample()
        self.champion = None if champion is None else ChampionColumn(champion, champion_threshold, positive)
        if champion is not None:
            timetable.set_aside(champion)

    def parts(self, chunks: Iterable[Chunk], most_rows: int | None = None) -> Generator[Part, None, None]:
        for chunk in chunks:
            if not (count := len(chunk.w)):
                continue
            champion = self._champion_in(chunk)
            times = chunk.timing and chunk.timing.times
            early = 0
            if not self._n_counted:
                early = self._start.among(count, self.skipped, times)
            starts = sorted({early, *range(0, count, most_rows or count)} - {count})
            for start, rows in zip(starts, chunk.cut(starts) if starts[1:] else [chunk], strict=True):
                if start < early:
                    self.skipped += len(rows.w)
                else:
                    self._n_counted += len(rows.w)
                    self._sample.add(rows.X)
                own = None if champion is None else champion[start : start + len(rows.w)]
                yield Part(rows, start >= early, own)
        if self.skipped and not self._n_counted:
            raise ValueError(
                f"score_from={self._start.given!r} is past all {self.skipped:,} events, so none is counted"
            )
        if not self._n_counted:
            raise ValueError("the data is empty: there is nothing to evaluate")
        if self.champion and self.champion.is_all_blank:
            raise ValueError(f"no event has a value in the champion's column {self.champion.name!r}")

    def _champion_in(self, chunk: Chunk) -> np.ndarray | None:
        if self.champion is None:
            return None
        try:
            return self.champion.read(chunk.aside[self.champion.name])
        except RowError as error:
            row = self.skipped + self._n_counted + error.row + 1
            raise ValueError(f"row {row:,}, column {self.champion.name!r}: {error}") from None

    def shown(self, seconds: float) -> float | str:
        """A time as a report has it: ISO 8601, or a number if the data's are."""
        return as_datetime(seconds).isoformat() if self.timetable.has_dates else seconds

    def drop_in(self, spans: Spans) -> dict[str, Any] | None:
        drop = spans.worst_drop()
        return drop and {**drop._asdict(), "moved": self._sample.moved(drop)}
