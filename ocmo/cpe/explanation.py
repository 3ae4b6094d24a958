"""Why an event gets its score, by the event's own names."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

from ocmo.base import Scorer
from ocmo.base.scorer import NoReasons
from ocmo.common.text import aligned_columns, printable
from ocmo.features import Reader
from ocmo.features.calendar import name_of


@dataclass(frozen=True)
class Explanation:
    """The `baseline` is a typical event's log odds. With the `contributions` it adds up to this one's."""

    baseline: float
    contributions: dict[Hashable, float]

    def top(self, n: int) -> list[tuple[Hashable, float]]:
        """Up to `n` of the features that raise the score, the strongest first."""
        raising = (item for item in self.contributions.items() if item[1] > 0)
        return sorted(raising, key=lambda item: -item[1])[:n]

    def table(self, decimals: int = 4) -> str:
        rows = [
            *sorted(self.contributions.items(), key=lambda item: -abs(item[1])),
            ("(a typical event)", self.baseline),
        ]
        return aligned_columns(
            [
                ["feature", "log odds"],
                *([printable(str(name)), f"{size:+.{decimals}f}"] for name, size in rows),
            ]
        )


def explain(scorer: Scorer, reader: Reader | None, x: Any, memo: Any) -> Explanation:
    """A feature that was made from another, such as "note:pay" or "card:rate", is credited to that."""
    baseline, parts = scorer.contributions(x if reader is None else reader.transform_one(x), memo)
    contributions = dict.fromkeys(x, 0.0)
    sources = {name_of(key): key for key in x} | {"@at": "@at"}
    for name, size in parts.items():
        source = name
        while source not in contributions and source not in sources and ":" in str(source):
            source = str(source).rpartition(":")[0]
        if source in contributions or source in sources:
            key = source if source in contributions else sources[source]  # type: ignore[index]
            contributions[key] = contributions.get(key, 0.0) + size
        else:  # What the event lacks is no feature of its own.
            baseline += size
    return Explanation(baseline, contributions)


def debugged(model: Any, inner: Any, x: Any, decimals: int) -> str:
    """river calls this on every model, so one without reasons gives what it can."""
    try:
        return model.explain_one(x).table(decimals)
    except NoReasons:
        return (
            inner.debug_one(x) if hasattr(inner, "debug_one") else f"score {model.score_one(x):.{decimals}f}"
        )
