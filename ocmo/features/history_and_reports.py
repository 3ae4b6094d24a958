"""The stage of `WithHistory`: a `History`, and in a stream of reports a few figures of a `ReportHistory`."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from ocmo.base.maturity import Maturity, Report
from ocmo.base.rows.batches import Batch
from ocmo.base.served import Replay
from ocmo.base.stage import Stage
from ocmo.features._reported import FIGURES
from ocmo.features._roles import Roles
from ocmo.features.history import History, Sighting
from ocmo.features.report_history import Figures, ReportHistory, figure_names, readable

Scale = Callable[[float], float]

# The figures that a model gets, and on what scale. It learns late, so more of them do it harm.
_SCALES: dict[str, Scale] = {
    "report rate this day": math.log,
    "report rate this year": math.log,
    "reports this week": math.log1p,
    "reports this month": math.log1p,
}


def _squared_excess(log_ratio: float) -> float:
    """Lets a linear model tell an amount far above the usual from the everyday spread."""
    return log_ratio * log_ratio if log_ratio > 0 else 0.0


class Selection(NamedTuple):
    """Which of a `ReportHistory`'s figures a model gets, while it has so many ids and amounts."""

    n_ids: int
    n_amounts: int
    positions: np.ndarray
    names: tuple[str, ...]
    scales: tuple[Scale, ...]


@functools.lru_cache(maxsize=256)
def _selection(ids: tuple[Hashable, ...], amounts: tuple[Hashable, ...]) -> Selection:
    scales = [*map(_SCALES.get, FIGURES), *[_squared_excess] * len(amounts)] * len(ids)
    chosen = {position: scale for position, scale in enumerate(scales) if scale is not None}
    names = figure_names(ids, amounts)
    return Selection(
        len(ids),
        len(amounts),
        np.array(list(chosen), np.intp),
        tuple(names[position] for position in chosen),
        tuple(chosen.values()),
    )


class ReportSighting(NamedTuple):
    """`figures` is None for an event that was served, and so has been counted."""

    event: Any
    plain: Sighting
    selection: Selection
    values: np.ndarray
    x: Any
    figures: Figures | None = None
    is_awaited: bool = False

    @property
    def inner_memo(self) -> Any:
        return self.plain.inner_memo

    def memo(self, inner: Any) -> dict[str, Any]:
        memo = self.plain.memo(inner)
        memo["reports"] = [self.selection.n_ids, self.selection.n_amounts, self.values.data.hex()]
        return memo

    def readable(self) -> dict[str, float]:
        return self.plain.readable() | readable(self.selection.names, self.values.tolist())


class HistoryAndReports(Stage):
    """Until it hears that its stream is one of reports, it is a `History` and nothing more."""

    hears_reports = True

    def __init__(self, ids: Iterable[Hashable] | None, amounts: Iterable[Hashable] | None) -> None:
        self._named = Roles(ids, amounts)
        self._history = History()
        self._reports: ReportHistory | None = None

    @property
    def vectorised(self) -> bool:  # type: ignore[override]
        return self._reports is None

    def _new_reports(self) -> ReportHistory:
        return ReportHistory(self._named.named_ids, self._named.named_amounts)

    def has_nothing_for(self, x: Any) -> bool:
        return self._reports is None and self._history.has_nothing_for(x)

    def look(self, x: Any, at: float | None) -> Sighting | ReportSighting:
        plain = self._history.look(x, at)
        if self._reports is None:
            return plain
        figures = self._reports.look(x, at)
        selection = _selection(self._reports.ids, self._reports.amounts)
        values = figures.values[selection.positions]
        return ReportSighting(_event(plain, selection, values), plain, selection, values, x, figures)

    def recall(self, x: Any, memo: Any, at: float | None) -> Sighting | ReportSighting:
        if not History.has_made(memo):
            return self.look(x, at)
        plain = self._history.recall(x, memo, at)
        if self._reports is None:
            return plain
        # Ids and amounts are only ever added, so their numbers say which there were.
        n_ids, n_amounts, served = memo.get("reports", (0, 0, ""))
        selection = _selection(self._reports.ids[:n_ids], self._reports.amounts[:n_amounts])
        values = np.frombuffer(bytes.fromhex(served), "<f4")
        if len(values) != len(selection.names):  # Another model served it.
            values = np.full(len(selection.names), np.nan, np.float32)
        event = _event(plain, selection, values)
        return ReportSighting(event, plain, selection, values, x, is_awaited="awaited" in memo)

    def commit(self, seen: Any) -> None:
        if self._reports is None:
            return self._history.commit(seen)
        self._history.commit(seen.plain)
        self._reports.commit(seen.figures)

    def hear(self, seen: Any, label: bool, w: float) -> None:
        if self._reports is None:
            return self._history.hear(seen, label, w)
        # Its report has been heard. Label rates would say the same a horizon late, and a model that has met a
        # burst of reports at an entity with a clean record would learn to read them backwards.
        if seen.is_awaited:
            return
        self._history.hear(seen.plain, label, w)
        if seen.figures is not None:
            self._reports.commit(seen.figures)
        if label:
            at = seen.plain.at or 0.0
            self._reports.hear_report(seen.x, Report(at, at, w))

    def await_report(self, x: Any, memo: Any) -> None:
        if self._reports is None:
            reports = self._new_reports()
            reports.commit(reports.look(x, self._history.now))
            self._reports = reports
        if History.has_made(memo):
            memo["awaited"] = True

    def hear_report(self, x: Any, report: Report) -> None:
        if self._reports is not None:
            self._reports.hear_report(x, report)

    def follow_maturity(self, maturity: Maturity) -> None:
        if self._reports is None:
            self._reports = self._new_reports()
        self._reports.follow_maturity(maturity)

    def forget(self, feature: Hashable, value: Any) -> None:
        self._history.forget(feature, value)
        if self._reports is not None:
            self._reports.forget(feature, value)

    def replay(self, replay: Replay, *, only_looks: bool = False) -> Batch:
        return self._history.replay(replay, only_looks=only_looks)

    def warm_up(self, *, arrays: bool) -> None:
        self._history.warm_up(arrays=arrays)
        self._new_reports().warm_up()

    def export(self) -> dict[str, Any]:
        return {**self._history.export(), "reports": self._reports and self._reports.export()}

    def restore(self, exported: Mapping[str, Any]) -> None:
        reports = None
        if exported["reports"] is not None:
            reports = self._new_reports()
            reports.restore(exported["reports"])
        self._history.restore(exported)
        self._reports = reports


def _event(plain: Sighting, selection: Selection, values: np.ndarray) -> dict[Any, Any]:
    """A missing figure is left out, which every model takes."""
    event = dict(plain.event)
    for name, scale, value in zip(selection.names, selection.scales, values.tolist(), strict=True):
        if value == value:
            event[name] = scale(value)
    return event
