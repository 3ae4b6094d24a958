from __future__ import annotations

import copy
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

from ocmo.common.files import replacing
from ocmo.evaluate import _page, _plot, _table
from ocmo.evaluate.figures import ClassFigures, Figures, Outcome, class_figures, outcome_figures
from ocmo.metrics.names import name_of

__all__ = ["ClassReport", "Comparison", "Outcome", "Report"]


def _plain(figures: Any) -> dict[str, Any]:
    """The members of a dataclass, with copies of its lists."""
    members = {field.name: getattr(figures, field.name) for field in fields(figures)}
    if differences := members.get("differences"):
        members["differences"] = {name: difference._asdict() for name, difference in differences.items()}
    return {
        name: copy.deepcopy(part) if type(part) in (dict, list) else part for name, part in members.items()
    }


class _Shown:
    def _reports(self) -> Sequence[Any]:
        raise NotImplementedError

    def plot(self, path: str | os.PathLike[str] | None = None) -> Any:
        """Draw rolling figures, alerts and the threshold over time, and the metric against the threshold.

        Returns the matplotlib figure, after saving it if there is a `path`. Needs the `plot` extra.
        """
        return _plot.draw(self._reports(), path)

    def to_html(self, path: str | os.PathLike[str] | None = None) -> str:
        """One page that opens with the result in plain sentences. It needs no network, and runs no script.

        Returns the page, after writing it if there is a `path`.
        """
        page = _page.render(self._reports())
        if path is not None:
            with replacing(path) as file:
                file.write(page.encode())
        return page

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
        The model's name, the number of events that count, and the metric or goal that is reported.
    value, confusion, alerts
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
        `alert_rate`, and `champion_value` if there is one. With `rolling_` before it, each of those covers
        the last tenth of the run.
    daily
        If there are times, lists `day`, `events`, `positives`, `unlabelled`, `alerts` and `caught`, which
        count rows; with money `spent` and `saved`; and the last four again with `champion_` before them.
    note
        Caveats on the figures, or None.
    skipped, untrained, unlabelled
        How many events came before `score_from`; how many that count were decided before a new model had
        learned ten labels of each class; and the `events` that have no label with their `alerts`, or None.
    average_precision, top_of_day, calibration
        Of the scores. Lists `top` and `precision`, among each day's highest scores; and by tenth of the
        scores, lists `events`, mean `score` and share `positive`, or None if they are no probabilities.
    champion, differences
        How the present system did; and in a `Comparison`, this model's figure less each other's. A
        difference has a `value`, and the `low` and `high` ends of its 95% interval.
    delays
        If labels have times, lists `delay` and `share`: so many of the positives had their label by then.
    features
        The `name` and `strength` of the ten strongest, if the model tells them.
    drop
        The worst fall of the figure, or None if luck explains it. It was `before` over the events from
        `since` to `start`, and `during` from there to `stop`. `moved` has the features that changed most.
    money, bands
        For a cost that names a feature, what was `spent` and `saved` against no alerts; and under `Bands`,
        each band's `events` and `positives`. Otherwise None.
    curve
        Lists `threshold`, `value`, `precision` and `recall`, for about 200 fixed thresholds.
    """

    def to_dict(self) -> dict[str, Any]:
        """Everything, as plain data that JSON can hold."""
        metric = self.metric
        champion = self.champion and {
            **_plain(self.champion),
            **outcome_figures(metric, self.champion),
            "difference": self.champion.difference._asdict(),
        }
        data = {
            "name": self.name,
            "n": self.n,
            "metric": name_of(metric),
            **outcome_figures(metric, self),
            "fixed": outcome_figures(metric, self.fixed),
            "best": outcome_figures(metric, self.best),
            "retuned": self.retuned and outcome_figures(metric, self.retuned),
            "champion": champion,
        }
        others = {name: part for name, part in _plain(self).items() if name not in data}
        return data | {name: part for name, part in others.items() if part or name not in ("money", "bands")}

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
        Lists at 50 to 100 evenly spaced events: `n`, and for all events so far `value` and `fixed_value`;
        `rolling_value` over the last tenth of the run; and `time` if there is one.
    mistakes
        The commonest: the true `class`, the one `decided`, and how many `events`. None for labels.
    daily
        If there are times, lists `day`, `events`, `unlabelled` and `mistakes`.
    note, skipped, untrained, unlabelled, delays, differences, drop
        As in a `Report`, but `delays` are those of all labels.
    """

    def to_dict(self) -> dict[str, Any]:
        """Everything, as plain data that JSON can hold."""
        return _plain(self) | {
            "metric": name_of(self.metric),
            "classes": {str(name): class_figures(cells) for name, cells in self.classes.items()},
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
