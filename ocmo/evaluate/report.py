from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ocmo.evaluate import _plot, _table
from ocmo.evaluate.figures import ClassFigures, Figures, Outcome, class_figures
from ocmo.metrics.names import name_of

__all__ = ["ClassReport", "Comparison", "Outcome", "Report"]


class _Shown:
    def _reports(self) -> Sequence[Any]:
        raise NotImplementedError

    def plot(self, path: str | os.PathLike[str] | None = None) -> Any:
        """Draw rolling figures, alerts and the threshold over time, and the metric against the threshold.

        Returns the matplotlib figure, after saving it if there is a `path`. Needs the `plot` extra.
        """
        return _plot.draw(self._reports(), path)

    def __repr__(self) -> str:
        return _table.as_text(self._reports())

    def _repr_html_(self) -> str:
        return _table.as_html(self._reports())


@dataclass(frozen=True, repr=False)
class Report(_Shown, Figures):
    """How one model did. It prints as a table.

    Attributes
    ----------
    name, n, metric
        The model's name, the number of events, and the metric or goal that is reported.
    value, confusion
        For the decisions made in this run, each before its label was learned.
    threshold
        Where the threshold ended.
    fixed, best
        What a threshold of 0.5, and the best fixed one in hindsight, score on the same scores. `best`
        is exact up to 131,072 events. Past that, close scores are merged in groups of about 1/8,000
        of a class, so that memory stays bounded.
    retuned
        What `best_threshold` on all known labels would have scored, run again every 500 events or 1%.
    history
        Lists at 100 to 200 evenly spaced events: `n`, `threshold`, `time` if there is one, and for all
        events so far `value`, `fixed_value`, `retuned_value`, `precision`, `recall`, `fpr` and
        `alert_rate`. With `rolling_` before it, each of those covers the last tenth of the run.
    daily, note
        Lists `day`, `events` and `alerts`, if there are times; and a caveat on the figures, or None.
    money, bands
        For a cost that names a feature, what was `spent` and `saved` against no alerts; and under `Bands`,
        each band's `events` and `positives`. Otherwise None.
    curve
        Lists `threshold`, `value`, `precision` and `recall`, for about 200 fixed thresholds.
    """

    def to_dict(self) -> dict[str, Any]:
        """Everything, as plain data that JSON can hold."""
        return {
            "name": self.name,
            "n": self.n,
            "metric": name_of(self.metric),
            **self._figures(self.metric),
            "fixed": self.fixed._figures(self.metric),
            "best": self.best._figures(self.metric),
            "retuned": self.retuned and self.retuned._figures(self.metric),
            "daily": self.daily and {name: list(values) for name, values in self.daily.items()},
            "note": self.note,
            **{name: part for name, part in {"money": self.money, "bands": self.bands}.items() if part},
            "history": {name: list(values) for name, values in self.history.items()},
            "curve": {name: list(values) for name, values in self.curve.items()},
        }

    def _reports(self) -> Sequence[Any]:
        return [self]


@dataclass(frozen=True, repr=False)
class ClassReport(_Shown, ClassFigures):
    """How one model of many classes or labels did. It prints as a table, with a row for each class.

    Attributes
    ----------
    name, n, metric, value
        As in a `Report`.
    fixed_value, fixed_name
        What the same scores give with no rule: the likeliest class, the likeliest `k`, or a cut at 0.5.
    classes
        The confusion matrix of each class against the rest.
    history
        Lists at 50 to 100 evenly spaced events: `n`, and for all events so far `value` and `fixed_value`.
    """

    def to_dict(self) -> dict[str, Any]:
        """Everything, as plain data that JSON can hold."""
        return vars(self) | {
            "metric": name_of(self.metric),
            "classes": {str(name): class_figures(cells) for name, cells in self.classes.items()},
            "history": {name: list(values) for name, values in self.history.items()},
        }

    def _reports(self) -> Sequence[Any]:
        return [self]


class Comparison(_Shown, Mapping[str, Report]):
    """The `Report` of each of several models, by name. It prints and plots them together."""

    def __init__(self, reports: Sequence[Report]) -> None:
        self._by_name = {report.name: report for report in reports}

    def to_dict(self) -> dict[str, dict[str, Any]]:
        """Each report's `to_dict()`, by name."""
        return {name: report.to_dict() for name, report in self.items()}

    def __getitem__(self, name: str) -> Report:
        return self._by_name[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._by_name)

    def __len__(self) -> int:
        return len(self._by_name)

    def _reports(self) -> Sequence[Any]:
        return list(self.values())
