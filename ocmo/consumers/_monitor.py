"""A joiner's recent figures, and whether they have moved away from its usual ones."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Mapping

# Events between two reviews, and between two looks at an event's features. Memories are counted in these.
REVIEW_PERIOD = 128
SAMPLE_PERIOD = 16
_RECENT_REVIEWS = 3
_USUAL_REVIEWS = 64
_FEWEST_REVIEWS = 8
_RECENT_SAMPLES = 8
_USUAL_SAMPLES = 512
_HALF_LIFE, _LABEL_MEMORY = 2_000, 100  # In events learned, and in labels.
_MOSTLY_UNKNOWN = 0.8
_MORE_UNKNOWN = 0.25
_FACTOR = 5  # By which the spread of the scores or the rate of alerts must change.
_FEWEST_ALERTS = 30
_FEWEST_LOST = 20
_YOUNG = 500  # Until a model has learned this many events, its scores move by themselves.
LOOKS_LIKE_MILLISECONDS = 1e11  # In seconds, the year 5138.


def _towards(means: list[float], values: Iterable[float], rate: float) -> list[float]:
    return [mean + rate * (value - mean) for mean, value in zip(means, values, strict=True)]


@dataclasses.dataclass(slots=True)
class Monitor:
    """`recent` and `usual` are the scores' 10th, 50th and 90th percentile, and the rate of alerts."""

    scores: list[float] = dataclasses.field(default_factory=list)
    reviews: int = 0
    recent: list[float] = dataclasses.field(default_factory=lambda: [0.0] * 4)
    usual: list[float] = dataclasses.field(default_factory=lambda: [0.0] * 4)
    samples: int = 0
    unknown: float = 0.0
    usually_unknown: float = 0.0
    delays: int = 0
    delay: float = 0.0
    # Faded sums of tp, fp and fn, and of labels and lost ones; and the totals at the last review.
    cells: list[float] = dataclasses.field(default_factory=lambda: [0.0] * 3)
    labels: list[float] = dataclasses.field(default_factory=lambda: [0.0] * 2)
    last: dict[str, float] = dataclasses.field(default_factory=dict)
    troubles: dict[str, str] = dataclasses.field(default_factory=dict)

    def add_delay(self, delay: float) -> None:
        self.delays += 1
        self.delay += (delay - self.delay) / min(self.delays, _LABEL_MEMORY)

    def add_sample(self, unknown: float) -> str | None:
        """The share of an event's features that the model does not know. Returns any trouble."""
        self.samples += 1
        self.unknown += (unknown - self.unknown) / min(self.samples, _RECENT_SAMPLES)
        self.usually_unknown += (unknown - self.usually_unknown) / min(self.samples, _USUAL_SAMPLES)
        limit = min(self.usually_unknown + _MORE_UNKNOWN, _MOSTLY_UNKNOWN)
        if self.unknown > limit and self.samples >= _RECENT_SAMPLES / 2:
            return f"the input has shifted: {self.unknown:.0%} of recent features are unknown to the model"
        return None

    def _since_review(self, totals: Mapping[str, float], *names: str) -> list[float]:
        return [totals[name] - self.last.get(name, 0.0) for name in names]

    def recent_cells(self, totals: Mapping[str, float]) -> list[float]:
        """tp, fp and fn. `totals` are the joiner's counters, and those cells of its confusion matrix."""
        learned, *added = self._since_review(totals, "learned", "tp", "fp", "fn")
        fading = 0.5 ** (max(learned, 0) / _HALF_LIFE)
        return [fading * cell + max(more, 0.0) for cell, more in zip(self.cells, added, strict=True)]

    def review(
        self, totals: Mapping[str, float], is_trained: bool, is_overruled: bool
    ) -> dict[str, str | None]:
        """Each kind of trouble that has been looked for, in words if it is there."""
        found = {"labels": self._review_labels(totals)}
        if len(self.scores) >= REVIEW_PERIOD:
            if is_trained or totals["learned"] >= _YOUNG:
                found["scores"] = self._review_scores(totals, is_overruled)
            self.scores = []
        self.cells = self.recent_cells(totals)
        self.last = dict(totals)
        return found

    def _review_labels(self, totals: Mapping[str, float]) -> str | None:
        count, late, unmatched = self._since_review(totals, "labels", "late_labels", "unmatched_labels")
        fading = 0.5 ** (count / _LABEL_MEMORY)
        count, lost = self.labels = [
            fading * self.labels[0] + count,
            fading * self.labels[1] + late + unmatched,
        ]
        if lost < max(_FEWEST_LOST, count / 2):
            return None
        return (
            f"{min(lost / max(count, 1), 1):.0%} of recent labels are lost, since they come after the "
            "window or match no event: check the ids, the keys and their partitions, and that the times are "
            "in the unit of the window"
        )

    def _review_scores(self, totals: Mapping[str, float], is_overruled: bool) -> str | None:
        ranked = sorted(self.scores)
        alerts, events = self._since_review(totals, "alerts", "events")
        now = [*(ranked[len(ranked) * tenths // 10] for tenths in (1, 5, 9)), alerts / max(events, 1)]
        now[3] = self.usual[3] if is_overruled else now[3]
        self.reviews += 1
        self.recent = _towards(self.recent, now, 1 / min(self.reviews, _RECENT_REVIEWS))
        self.usual = _towards(self.usual, now, 1 / min(self.reviews, _USUAL_REVIEWS))
        low, middle, high, rate = self.recent
        usual_low, usual_middle, usual_high, usual_rate = self.usual
        if self.reviews < _FEWEST_REVIEWS:
            return None
        spreads = sorted([high - low, usual_high - usual_low])
        slack = 1e-9 * abs(middle)
        if not usual_low - slack <= middle <= usual_high + slack or _FACTOR * spreads[0] + slack < spreads[1]:
            return (
                f"the scores have shifted: most now lie from {low:.3g} to {high:.3g}, and used to from "
                f"{usual_low:.3g} to {usual_high:.3g}, around {usual_middle:.3g}"
            )
        lower, higher = sorted([rate, usual_rate])
        if _FACTOR * lower < higher and higher * REVIEW_PERIOD * 2 * _RECENT_REVIEWS > _FEWEST_ALERTS:
            return f"the scores have shifted: {rate:.1%} get an alert, and {usual_rate:.1%} used to"
        return None
