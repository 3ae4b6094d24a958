"""The model that is taught at the horizon, blended in log odds with trees that learn from young rows."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Collection, Hashable, Mapping
from typing import Any, ClassVar

import numpy as np

from ocmo._kernels.records import checked_array
from ocmo.base import Scorer, ScorerWrapper
from ocmo.base.entities import tag_name
from ocmo.base.links import logit, sigmoid
from ocmo.base.maturity import Maturity, Report
from ocmo.base.rows.batches import Batch
from ocmo.base.rows.values import as_mapping
from ocmo.base.scorer import ScoreCounts
from ocmo.base.state import Names
from ocmo.common.times import time_in
from ocmo.cpe.boosted._columns import TREES_ONLY
from ocmo.cpe.boosted._learner import TreesAndNetwork
from ocmo.cpe.boosted.young._columns import FORGOTTEN, Columns
from ocmo.cpe.boosted.young._forest import Forest, Seen
from ocmo.cpe.boosted.young._kernels import kernels
from ocmo.cpe.boosted.young._layout import SHARES
from ocmo.features.calendar import name_of
from ocmo.features.report_history import Figures, ReportHistory, readable

_EVIDENCE = 0.1  # The power of the likelihood. Far below 1, since reports come in clusters.
_HEAD_START = (
    8.0  # In log trust, for a horizon member that has been taught far more than the trees have seen.
)
# The trees learn nothing from a label that was never awaited, so each takes this part of their say away.
_FADING = 1 / 256
_RECOVERY = 1 / 16  # And each awaited event gives this part of what is lost back.
_LEAST_STEADY_SHARE = 0.01  # With less, the horizon member's own steady scores are those of the blend.
_FEWEST_STEADY_REPORTS = 20


@dataclasses.dataclass(slots=True)
class _Look:
    figures: Figures
    row: np.ndarray
    margin: float


class WithYoungTrees(ScorerWrapper):
    """Stands in for the horizon member within `Boosted`, so its events have what `History` adds."""

    transient: ClassVar[Names] = (
        "_history",
        "_columns",
        "_forest",
        "_figure_names",
        "_maturity",
        "_trust",
        "_freshness",
    )
    hears_reports = True
    vectorised = False
    _inner: TreesAndNetwork

    def __init__(
        self, model: TreesAndNetwork, ids: Collection[Hashable] | None, amounts: Collection[Hashable] | None
    ) -> None:
        super().__init__(model)
        self.ids = ids
        self.amounts = amounts
        self._history = ReportHistory(ids, amounts)
        self._columns = Columns()
        self._forest = Forest(model.seed)
        self._maturity: Maturity | None = None
        self._trust = 0.0  # The trees' share by their record.
        self._freshness = 1.0
        self._match_columns()

    @staticmethod
    def load_kernels() -> None:
        kernels()
        ReportHistory().warm_up()

    @property
    def share(self) -> float:
        """The young trees' share of the log odds."""
        return self._trust * self._freshness

    def _match_columns(self) -> None:
        self._figure_names = self._history.names
        self._columns.add_figures(self._figure_names)
        self._forest.set_sources(self._columns.sources(self._figure_names))

    def _look(self, x: Any, at: float | None) -> _Look:
        event = x if type(x) is dict else as_mapping(x)
        figures = self._history.look(event, at)
        return _Look(figures, *self._forest.score(self._columns.numbers_of(event), figures.values))

    def _commit(self, x: Any, look: _Look) -> None:
        self._history.commit(look.figures, _own_part)
        if self._columns.count_event():
            self._columns.survey(_without_history(as_mapping(x)))
            self._match_columns()
        elif self._history.names is not self._figure_names:
            self._match_columns()

    def _blended(self, score: float, young: float) -> float:
        share = self._trust * self._freshness
        return sigmoid(share * young + (1 - share) * logit(score)) if share > 0 else score

    def _score(self, x: Any, kwargs: Mapping[str, Any]) -> float:
        score = self._inner.checked_score(x, kwargs)
        return self._blended(score, self._look(x, time_in(kwargs)).margin)

    checked_score = _score

    def serve(self, x: Any, at: float | None, kwargs: Mapping[str, Any]) -> tuple[float, Any]:
        score, inner_memo = self._inner.serve(x, at, kwargs)
        look = self._look(x, at)
        self._commit(x, look)
        memo = {
            "inner": inner_memo,
            "row": look.row.data.hex(),
            "horizon": logit(score),
            "young": look.margin,
            "is_judged": self._forest.is_fitted and self._inner.n_taught > 0,
            "event": None,  # Its number, once it is awaited.
        }
        return self._blended(score, look.margin), memo

    def _inner_memo(self, memo: Any) -> Any:
        return memo["inner"] if _is_own(memo) else memo

    def _teach(self, x: Any, positive: bool, w: float, memo: Any, kwargs: Mapping[str, Any]) -> float:
        if _is_own(memo):
            score = self._blended(self._inner.teach(x, positive, w, memo["inner"], kwargs), memo["young"])
            if memo["event"] is not None:
                return score
        else:
            look = self._look(x, time_in(kwargs))
            score = self._blended(self._inner.teach(x, positive, w, memo, kwargs), look.margin)
            if memo is None:  # It was never served.
                self._commit(x, look)
        if w > 0:
            self._freshness *= 1 - _FADING
        return score

    teach = _teach

    def await_report(self, x: Any, memo: Any, since: float, w: float) -> None:
        if _is_own(memo) and w > 0:
            memo["event"] = self._forest.await_report(_seen_in(memo), float(since), float(w))
            self._freshness += _RECOVERY * (1 - self._freshness)

    def hear_report(self, x: Any, memo: Any, report: Report) -> None:
        if _is_own(memo):
            self._history.hear_report(x, report)
            if memo["event"] is not None:
                self._forest.hear_report(_seen_in(memo), int(memo["event"]), report)

    def follow_maturity(self, maturity: Maturity) -> None:
        self._maturity = maturity
        self._history.follow_maturity(maturity)
        if self._forest.follow_maturity(maturity):
            self._trust = self._share_by_record()

    def forget(self, feature: Hashable, value: Any) -> None:
        super().forget(feature, value)
        self._history.forget(feature, value)
        if (column := self._columns.forget(tag_name(feature, value))) is not None:
            self._forest.clear_column(column)

    def _share_by_record(self) -> float:
        """The mean share of the blends, each trusted by the likelihood of what it would have served."""
        n_taught = self._inner.n_taught
        if n_taught == 0:
            return 1.0
        shares = np.array(SHARES)
        lead = max(1 - self._forest.n_events / n_taught, 0.0)
        log_trust = _EVIDENCE * self._forest.log_likelihoods - _HEAD_START * lead * shares
        trust = np.exp(log_trust - log_trust.max())
        return min(float(trust @ shares / trust.sum()), 1.0)

    def score_rows(self, batch: Batch) -> np.ndarray:
        return Scorer.score_rows(self, batch)

    def serve_rows(self, batch: Batch, times: np.ndarray | None) -> np.ndarray:
        moments = [None] * len(batch) if times is None else times.tolist()
        return np.array([self.serve(x, at, {})[0] for x, at in zip(batch.events(), moments, strict=True)])

    def _row_of(self, x: Any, memo: Any) -> np.ndarray:
        return _seen_in(memo).row if _is_own(memo) else self._look(x, None).row

    def contributions(self, x: Any, memo: Any) -> tuple[float, dict[Hashable, float]]:
        share = self.share
        baseline, parts = self._inner.contributions(x, self._inner_memo(memo))
        parts = {name: (1 - share) * size for name, size in parts.items()}
        typical, sizes = self._forest.parts(self._row_of(x, memo))
        for name, size in zip(self._columns.names, (share * sizes).tolist(), strict=True):
            if size:
                parts[name] = parts.get(name, 0.0) + size
        return (1 - share) * baseline + share * typical, parts

    def history_figures(self, x: Any, memo: Any) -> dict[str, float]:
        columns = self._columns
        values = dict(zip(columns.names, self._row_of(x, memo)[1:].tolist(), strict=False))
        names = [str(name) for name in itertools.compress(columns.names, columns.is_figure)]
        return readable(names, (values.get(name, np.nan) for name in names))

    def strengths(self) -> dict[Hashable, float]:
        share = self.share
        strengths = {name: (1 - share) * size for name, size in self._inner.strengths().items()}
        for name, size in zip(self._columns.names, (share * self._forest.strengths()).tolist(), strict=True):
            strengths[name] = strengths.get(name, 0.0) + size
        strengths.pop(FORGOTTEN, None)
        return strengths

    def settle_down(self) -> ScoreCounts:
        if self._maturity is None or self.share < _LEAST_STEADY_SHARE:
            return self._inner.settle_down()
        scores, counts = self._forest.score_counts(self.share, self._maturity)
        negatives, positives = counts.T
        if np.count_nonzero(positives) < _FEWEST_STEADY_REPORTS or not negatives.any():
            return np.zeros(0), np.zeros((0, 2))
        self._inner.settle_down()
        return scores, counts

    def export_state(self) -> dict[str, Any]:
        """Without the horizon member, which `Boosted` saves as it does in any stream."""
        return {
            "history": self._history.export(),
            "columns": self._columns.export(),
            "forest": self._forest.export(),
            "maturity": None if self._maturity is None else list(self._maturity),
            "trust": self._trust,
            "freshness": self._freshness,
        }

    def restore_state(self, learned: Mapping[str, Any]) -> None:
        for name in ("trust", "freshness"):
            if not 0 <= checked_array(name, learned[name], (), np.dtype("f8")) <= 1:
                raise ValueError(f"the saved state is damaged: {name} must be from 0 to 1")
        self._history.restore(learned["history"])
        self._columns = Columns.restored(learned["columns"])
        self._forest = Forest(self._inner.seed)
        self._match_columns()
        self._forest.restore(learned["forest"])
        self._maturity = None if learned["maturity"] is None else Maturity(*learned["maturity"])
        self._trust = float(learned["trust"])
        self._freshness = float(learned["freshness"])


def _is_own(memo: Any) -> bool:
    """An event may have been served before the first sign of reports, or by another model."""
    return type(memo) is dict and "row" in memo


def _seen_in(memo: Mapping[str, Any]) -> Seen:
    row = np.frombuffer(bytearray.fromhex(memo["row"]), np.float32)
    return Seen(row, (memo["horizon"], memo["young"], memo["is_judged"]))


def _own_part(event: Mapping[Any, Any]) -> Mapping[Any, Any]:
    """Without what `History` has added."""
    if TREES_ONLY not in event:
        return event
    return dict(itertools.islice(event.items(), list(event).index(TREES_ONLY)))


def _without_history(event: Mapping[Any, Any]) -> dict[Any, Any]:
    """With the calendar, but not the figures of `History`, which hears of a report only at the horizon."""
    own = _own_part(event)
    strings = tuple(f"{name_of(key)}:" for key, value in own.items() if isinstance(value, str))
    added = itertools.islice(event.items(), len(own) + 1, None)
    return {**own, **{name: value for name, value in added if not name.startswith(strings)}}
