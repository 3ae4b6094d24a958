"""Why an event gets its score, by the event's own names."""

from __future__ import annotations

import math
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ocmo.base import Scorer
from ocmo.base.scorer import NoReasons
from ocmo.common.text import aligned_columns, printable
from ocmo.features import Reader
from ocmo.features.calendar import name_of
from ocmo.features.history import title_of
from ocmo.features.report_history import is_figure


class Figure(NamedTuple):
    """A figure from history, and its part of a feature's contribution.

    The `value` is a count, a number of days or a multiple, as the name says; or None if there is none yet.
    """

    name: str
    value: float | None
    contribution: float


@dataclass(frozen=True)
class Explanation:
    """The `baseline` is a typical event's log odds. With the `contributions` it adds up to this one's.

    The `figures` from history come strongest first. Each is already counted in its feature's contribution.
    """

    baseline: float
    contributions: dict[Hashable, float]
    figures: list[Figure] = field(default_factory=list)

    def top(self, n: int) -> list[tuple[Hashable, float]]:
        """Up to `n` of the features that raise the score, the strongest first."""
        raising = (item for item in self.contributions.items() if item[1] > 0)
        return sorted(raising, key=lambda item: -item[1])[:n]

    def table(self, decimals: int = 4) -> str:
        rows = [
            *sorted(self.contributions.items(), key=lambda item: -abs(item[1])),
            ("(a typical event)", self.baseline),
        ]
        features = aligned_columns(
            [
                ["feature", "log odds"],
                *([printable(str(name)), f"{size:+.{decimals}f}"] for name, size in rows),
            ]
        )
        if not self.figures:
            return features
        figures = [
            [printable(name), _shown(value), f"{size:+.{decimals}f}"] for name, value, size in self.figures
        ]
        return f"{features}\n\n{aligned_columns([['of which from history', 'value', 'log odds'], *figures])}"


def _shown(value: float | None) -> str:
    if value is None:
        return "none"
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def explain(scorer: Scorer, reader: Reader | None, x: Any, memo: Any) -> Explanation:
    """A feature that was made from another, such as "note:pay" or "card:rate", is credited to that."""
    features = x if reader is None else reader.transform_one(x)
    baseline, parts = scorer.contributions(features, memo)
    values = scorer.history_figures(features, memo)
    figures = []
    contributions = dict.fromkeys(x, 0.0)
    sources = {name_of(key): key for key in x} | {"@at": "@at"}
    for name, size in parts.items():
        source = name
        while source not in contributions and source not in sources and ":" in str(source):
            source = str(source).rpartition(":")[0]
        if source in contributions or source in sources:
            key = source if source in contributions else sources[source]  # type: ignore[index]
            contributions[key] = contributions.get(key, 0.0) + size
            if size and name not in x and (name in values or is_figure(name)):
                value = values.get(str(name), math.nan)
                figures.append(Figure(title_of(str(name)), None if math.isnan(value) else value, size))
        else:  # What the event lacks is no feature of its own.
            baseline += size
    figures.sort(key=lambda figure: (-abs(figure.contribution), figure.name))
    return Explanation(baseline, contributions, figures)


def debugged(model: Any, inner: Any, x: Any, decimals: int) -> str:
    """river calls this on every model, so one without reasons gives what it can."""
    try:
        return model.explain_one(x).table(decimals)
    except NoReasons:
        return (
            inner.debug_one(x) if hasattr(inner, "debug_one") else f"score {model.score_one(x):.{decimals}f}"
        )
