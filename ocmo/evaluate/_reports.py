"""The steps that a joiner takes where only positives are reported, for rows whose reports are known ahead."""

from __future__ import annotations

import heapq

import numpy as np

from ocmo.base.maturity import Report
from ocmo.base.steps import (
    AWAIT_REPORT,
    FOLLOW_MATURITY,
    HEAR_REPORT,
    LEARN,
    SERVE,
    SETTLE,
    TEACH_MODEL,
    TELL_HISTORY,
    Step,
    Steps,
)
from ocmo.engine.horizon import MOST_TAUGHT, Horizon
from ocmo.evaluate.timetable import Timing


class ReportSchedule:
    """Rows are numbered through the whole stream. Those from `n_final` on are pending."""

    def __init__(self, window: float) -> None:
        self.n_final = 0
        self._horizon = Horizon(window)
        self._n_rows = 0
        self._n_taught = 0
        self._now = -np.inf
        self._pending: dict[int, tuple[float, float]] = {}  # When each came, and its weight.
        self._coming: list[tuple[float, int]] = []  # A heap of reports, by their time.
        self._reported: set[int] = set()

    def steps_for(self, timing: Timing, positives: np.ndarray, weights: np.ndarray) -> Steps:
        """`positives` are the rows that will be reported within the window."""
        steps: list[Step] = []
        columns = timing.clock, timing.now, timing.known, positives, weights
        for now, n_due, known, positive, weight in zip(
            *(np.asarray(one).tolist() for one in columns), strict=True
        ):
            self._hear_reports(now, steps)
            self._settle(int(n_due), steps)
            self._serve(now, known if positive else None, weight, steps)
            if self._horizon.is_due(now):
                self._advance(now, steps)
        rows, actions, labels, step_weights, notes = zip(*steps, strict=True)
        arrays = np.array(rows), np.array(actions, np.uint8), np.array(labels), np.array(step_weights)
        return Steps(*arrays, np.fromiter(notes, object, len(notes)))

    def _hear_reports(self, now: float, steps: list[Step]) -> None:
        while self._coming and self._coming[0][0] < now:
            known, row = heapq.heappop(self._coming)
            if row in self._pending:
                since, weight = self._pending[row]
                report = Report(since, max(known, self._now), weight)
                self._horizon.curve.add_report(report)
                self._reported.add(row)
                steps.append(Step(row, HEAR_REPORT, True, weight, report))

    def _settle(self, n_due: int, steps: list[Step]) -> None:
        for row in range(self.n_final, n_due):
            if row in self._pending:
                _, weight = self._pending.pop(row)
                steps.append(
                    Step(row, SETTLE if row < self._n_taught else LEARN, row in self._reported, weight)
                )
                self._reported.discard(row)
        self.n_final = max(self.n_final, n_due)

    def _serve(self, now: float, known: float | None, weight: float, steps: list[Step]) -> None:
        row = self._n_rows
        self._n_rows += 1
        self._now = now
        steps.append(Step(row, SERVE | AWAIT_REPORT if weight > 0 else SERVE, False, weight, now))
        if weight > 0:
            self._pending[row] = now, weight
            self._horizon.add_event(now, weight)
            if known is not None:
                heapq.heappush(self._coming, (known, row))

    def _advance(self, now: float, steps: list[Step]) -> None:
        steps.append(Step(self._n_rows - 1, FOLLOW_MATURITY, False, 0.0, self._horizon.advance(now)))
        before = self._horizon.taught_before()
        self._n_taught = max(self._n_taught, self.n_final)
        room = MOST_TAUGHT
        while self._n_taught < self._n_rows and room:
            row = self._n_taught
            if row in self._pending:
                since, weight = self._pending[row]
                if since >= before:
                    return
                if positive := row in self._reported:
                    weight = self._horizon.weight_of_report(since, weight)
                steps.append(Step(row, TELL_HISTORY | TEACH_MODEL, positive, weight))
                room -= 1
            self._n_taught += 1
