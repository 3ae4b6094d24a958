"""The young trees with their buffer: what they are told, when they are refitted, and what is saved."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ocmo._kernels.records import checked_array, export_fields, field_names, mapped_zeros, restore_fields
from ocmo.base.maturity import Maturity, Report
from ocmo.base.scorer import ScoreCounts
from ocmo.cpe.boosted._bins import LARGEST
from ocmo.cpe.boosted._growing import Caution
from ocmo.cpe.boosted._layout import BINS, BLOCK, COLUMNS, ROWS
from ocmo.cpe.boosted._reasons import parts
from ocmo.cpe.boosted.young._kernels import kernels
from ocmo.cpe.boosted.young._layout import FOREST, LEARNED, ROW, STATE

# A low rate suits streams with little to learn. A higher penalty would keep the scores of rare positives low
# for long, and a cut that is learned from them would lag.
_CAUTION = Caution(rate=0.045, penalty=4.0)
_FEWEST_REPORTS = 3
# The events from one refit to the next are a multiple of the root of their number, within bounds.
_PAUSE = 0.25
_SHORTEST_PAUSE = 8
_LONGEST_PAUSE = 128
_MOST_REFITS = 2  # In one call, so that no event waits for long.
_REFITS_TO_JUDGE = 8  # The blends are judged once in so many.
_LEAST_WEIGHT = 1e-6  # Relative to the mean weight. With the next, it keeps sums within single precision.
_MOST_WEIGHT = 1e3
_TYPICAL_ROWS = 256
_SCORE_BINS = 256
_MAX_COUNT = 2**59  # Leaves kernels room to multiply a count without overflow.
_SCALARS = ("_mean_weight", "_latest_time", "_refits_due", "_n_followed")


@dataclasses.dataclass(slots=True)
class Seen:
    """An event as it was served: its row, each member's log odds, and whether both had learned anything."""

    row: np.ndarray
    margins: tuple[float, float, bool]


class Forest:
    def __init__(self, seed: int) -> None:
        self._kernels = kernels()
        self._states = mapped_zeros(1, STATE)
        self._state = self._states[0]
        self._state["seed"] = seed
        self._state["cuts"] = LARGEST
        self._state["owners"] = np.arange(COLUMNS)
        self._row_length = 1
        self.n_events = 0
        self.is_fitted = False
        self.log_likelihoods = self._state["log_likelihoods"]
        self._mean_weight = 0.0
        self._latest_time = -LARGEST
        self._refits_due = 0.0
        self._n_followed = 0.0  # The events that have added to the refits due.

    def set_sources(self, sources: Sequence[int]) -> None:
        """Say where the value of each column is found, from column 1 on."""
        self._row_length = len(sources) + 1
        self._state["sources"][1 : self._row_length] = sources
        self._state["last_column"] = len(sources)

    def score(self, numbers: np.ndarray, figures: np.ndarray) -> tuple[np.ndarray, float]:
        """An event's row, and its log odds."""
        row = np.empty(self._row_length, np.float32)
        return row, self._kernels.score(self._states, numbers, figures, row)

    def _relative(self, weight: float) -> float:
        relative = weight / self._mean_weight
        return (
            _LEAST_WEIGHT
            if relative < _LEAST_WEIGHT
            else _MOST_WEIGHT
            if relative > _MOST_WEIGHT
            else relative
        )

    def await_report(self, seen: Seen, since: float, weight: float) -> int:
        """Keep an event, whose weight is above zero. Returns its number."""
        if since < self._latest_time:  # Another stream has begun. The rows keep their ages.
            self._state["times"][: self._state["n_rows"]] += since - self._latest_time
        self._latest_time = since
        self.n_events += 1
        self._mean_weight += (weight - self._mean_weight) / self.n_events
        self._kernels.await_report(self._states, seen.row, seen.margins, since, self._relative(weight))
        return self.n_events - 1

    def hear_report(self, seen: Seen, event: int, report: Report) -> None:
        if 0 <= event < self.n_events and report.weight != 0:
            weight = self._relative(report.weight) if report.weight > 0 else 0.0
            self._kernels.hear_report(self._states, seen.row, seen.margins, event, report.since, weight)

    def follow_maturity(self, maturity: Maturity) -> bool:
        """Refit the trees that are due, often in a young stream. Returns whether the blends were judged."""
        pause = min(max(_PAUSE * math.sqrt(self.n_events), _SHORTEST_PAUSE), _LONGEST_PAUSE)
        self._refits_due = min(
            self._refits_due + (self.n_events - self._n_followed) / pause, _MOST_REFITS + 1
        )
        self._n_followed = self.n_events
        n_due = min(int(self._refits_due), _MOST_REFITS)
        if n_due < 1:
            return False
        self._refits_due -= n_due
        n_refits = n_due if maturity.n_reports >= _FEWEST_REPORTS else 0
        is_judged = int(self._state["fits"][FOREST]) % _REFITS_TO_JUDGE < n_refits
        curve = (
            float(maturity.now),
            np.array(maturity.ages, np.float64),
            np.array(maturity.shares, np.float64),
        )
        self._kernels.follow(self._states, curve, n_refits, tuple(_CAUTION), is_judged)
        self.is_fitted |= n_refits > 0
        return is_judged

    def clear_column(self, column: int) -> None:
        """Make its value missing in every row."""
        state = self._state
        n_rows = state["n_rows"]
        state["values"][column, :n_rows] = 0.0
        state["bins"][: -(-n_rows // BLOCK), column] = 0
        state["review_at"][column] = 0  # The review has the rows' margins mended.

    def _weights(self) -> np.ndarray:
        """What the row in each slot stands for."""
        n_rows = self._state["n_rows"]
        reported = self._state["report_weights"][:n_rows]
        return np.where(reported > 0, reported, self._state["sample_weights"][:n_rows]).astype(np.float64)

    def _typical_bins(self) -> np.ndarray:
        """Rows drawn by weight, at even steps."""
        reach = np.cumsum(self._weights())
        steps = (np.arange(_TYPICAL_ROWS) + 0.5) / _TYPICAL_ROWS
        slots = np.searchsorted(reach, steps * reach[-1]) if len(reach) else np.zeros(1, int)
        return self._state["bins"][slots // BLOCK, :, slots % BLOCK]

    def parts(self, row: np.ndarray) -> tuple[float, np.ndarray]:
        """A typical event's log odds, and what each column adds for this row, from column 1 on."""
        row = row[: self._row_length]
        own = np.zeros(COLUMNS, np.uint8)
        places = 1 + (row[:, None] > self._state["cuts"][: len(row)]).sum(axis=1)
        own[: len(row)] = np.where(np.isnan(row), 0, np.minimum(places, BINS - 1))
        typical = self._typical_bins()
        # The row itself weighs just enough to give a mean to a branch that no typical row takes.
        weights = np.append(1e-9, np.ones(len(typical)))
        baseline, found = parts(self._state, FOREST, np.vstack([own, typical]), weights)
        return baseline, found[0, 1 : self._row_length]

    def strengths(self) -> np.ndarray:
        """How much what each column adds differs between typical rows, from column 1 on."""
        typical = self._typical_bins()
        _, found = parts(self._state, FOREST, typical, np.ones(len(typical)))
        return found.std(axis=0)[1 : self._row_length]

    def score_counts(self, share: float, maturity: Maturity) -> ScoreCounts:
        """The scores that this blend would have served, where an event counts as much as it is mature."""
        state = self._state
        weights = self._weights()
        slots = np.flatnonzero((weights > 0) & (state["is_judged"][: len(weights)] > 0))
        margins = share * state["served_young"][slots] + (1 - share) * state["served_horizon"][slots]
        events = state["events"][slots] - state["first_event"] + 1.0
        weights = weights[slots] * (events / max(self.n_events - state["first_event"], 1)) ** 2
        edges = np.histogram_bin_edges(margins.astype(np.float64), _SCORE_BINS)
        positives = np.histogram(margins, edges, weights=weights * (state["report_weights"][slots] > 0))[0]
        matured = np.histogram(margins, edges, weights=weights * maturity.of(state["times"][slots]))[0]
        # From the top, so that a bin with more reports than mature events borrows from those below it.
        above = np.maximum.accumulate(np.append(0.0, np.cumsum((matured - positives)[::-1])))
        scores = 1 / (1 + np.exp(-(edges[:-1] + edges[1:]) / 2))
        return scores, np.column_stack([np.diff(above)[::-1], positives])

    def _parts_in_use(self) -> Iterator[tuple[str, np.ndarray]]:
        """The part of each large array that has been written."""
        state = self._state
        n_rows = int(state["n_rows"])
        n_blocks = -(-n_rows // BLOCK)
        n_fits = int(state["fits"][FOREST])
        spans = {
            **dict.fromkeys(field_names(ROW), np.s_[:n_rows]),
            "cuts": np.s_[: self._row_length],
            "bins": np.s_[:n_blocks, : self._row_length],
            "values": np.s_[: self._row_length, :n_rows],
            "margins": np.s_[FOREST, : n_blocks * BLOCK],
            "nodes": np.s_[FOREST, :n_fits],
            "leaves": np.s_[FOREST, :n_fits],
        }
        return ((name, state[name][span]) for name, span in spans.items())

    def export(self) -> dict[str, Any]:
        return {
            **export_fields(self._states, field_names(LEARNED)),
            **{name: part.copy() for name, part in self._parts_in_use()},
            **{name.lstrip("_"): float(getattr(self, name)) for name in _SCALARS},
        }

    def restore(self, exported: Mapping[str, Any]) -> None:
        """Into a new forest, whose sources have been set."""
        state = self._state
        restore_fields(self._states, field_names(LEARNED), exported)
        counts = [state["n_events"], state["first_event"], *state["fits"]]
        if not (0 <= state["n_rows"] <= ROWS and all(0 <= count < _MAX_COUNT for count in counts)):
            raise ValueError("the saved state is damaged: a count of rows, events or trees is impossible")
        for name, part in self._parts_in_use():
            part[...] = checked_array(name, exported[name], part.shape, part.dtype)
        for name in _SCALARS:
            setattr(self, name, float(checked_array(name, exported[name.lstrip("_")], (), np.dtype("f8"))))
        self.n_events = int(state["n_events"])
        self.is_fitted = bool(state["fits"][FOREST] > 0)
        if self.n_events > 0 and not self._mean_weight > 0:
            raise ValueError("the saved state is damaged: the mean weight of the events must be above 0")
