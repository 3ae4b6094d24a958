"""A joiner's recent figures, and whether they have moved away from its usual ones."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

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
_LOWER_HALF_FACTOR = 2  # By which the spread below the median must change along with the whole.
_FEWEST_ALERTS = 30
_FEWEST_LOST = 20
_YOUNG = 500  # Until a model has learned this many events, its scores move by themselves.
# A model that learns from this stream goes on sharpening, by about as much each time that its age doubles.
_USUAL_SHARE_OF_AGE = 1 / 3  # So its usual scores are those of this last part of its life.
_LEARNING_MOVE = 0.5  # In log odds: how far a few labels move all of its scores.
_LEARNING_SPREAD = 0.05  # Likewise, how far they spread scores that were all alike.
_LEARNING_STRETCH = 0.2  # By this share of themselves, one surprising label can stretch its log odds.
_LOG_ODDS_FACTOR = 3  # In place of `_FACTOR`, since a spread changes less in log odds.
_EXTREME = 2.0**-53  # Nearer to 0 or 1 than this, a probability's log odds say nothing more.
# The rule moves the rate of alerts too. It is the scores' doing if their 90th percentile has moved with it.
_TELLING_MOVE = 0.15  # As a share of their usual spread.


class Figures(NamedTuple):
    """The scores' 10th, 50th and 90th percentile, and the rate of alerts."""

    low: float
    middle: float
    high: float
    rate: float

    @property
    def spread(self) -> float:
        return self.high - self.low

    @property
    def are_probabilities(self) -> bool:
        return self.low >= 0 and self.high <= 1

    def in_log_odds(self) -> Figures:
        chances = (min(max(score, _EXTREME), 1 - _EXTREME) for score in (self.low, self.middle, self.high))
        low, middle, high = (math.log(chance / (1 - chance)) for chance in chances)
        return Figures(low, middle, high, self.rate)

    def in_probabilities(self) -> Figures:
        low, middle, high = (1 / (1 + math.exp(-margin)) for margin in (self.low, self.middle, self.high))
        return Figures(low, middle, high, self.rate)

    def towards(self, other: Figures, share: float) -> Figures:
        return Figures(*(own + share * (new - own) for own, new in zip(self, other, strict=True)))


@dataclasses.dataclass(slots=True)
class Monitor:
    """`recent` and `usual` are `Figures`, as the plain lists that are saved."""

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

    @classmethod
    def restored(cls, exported: Mapping[str, Any]) -> Monitor:
        """It may come from a file, so each field is made the kind that it must be."""
        blank = cls()
        return cls(**{name: type(getattr(blank, name))(value) for name, value in exported.items()})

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
                found["scores"] = self._review_scores(totals, is_trained, is_overruled)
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

    def _review_scores(self, totals: Mapping[str, float], is_trained: bool, is_overruled: bool) -> str | None:
        recent = Figures(*self.recent)
        usual = Figures(*self.usual)
        ranked = sorted(self.scores)
        low, middle, high = (ranked[len(ranked) * tenths // 10] for tenths in (1, 5, 9))
        alerts, events = self._since_review(totals, "alerts", "events")
        now = Figures(low, middle, high, usual.rate if is_overruled else alerts / max(events, 1))
        self.reviews += 1
        is_sharpening = not is_trained and all(figures.are_probabilities for figures in (now, recent, usual))
        if is_sharpening:
            now, recent, usual = (figures.in_log_odds() for figures in (now, recent, usual))
        usual_reviews: float = self.reviews
        # A leap is no sharpening, and must not become usual before it is seen.
        if is_sharpening and (self.reviews < _FEWEST_REVIEWS or not _have_moved(now, usual, is_sharpening)):
            usual_reviews = max(self.reviews * _USUAL_SHARE_OF_AGE, 1)
        recent = recent.towards(now, 1 / min(self.reviews, _RECENT_REVIEWS))
        usual = usual.towards(now, 1 / min(usual_reviews, _USUAL_REVIEWS))
        have_moved = _have_moved(recent, usual, is_sharpening)
        alerts_have_moved = _alerts_have_moved(recent, usual)
        if is_sharpening:
            recent = recent.in_probabilities()
            usual = usual.in_probabilities()
        self.recent = list(recent)
        self.usual = list(usual)
        if self.reviews < _FEWEST_REVIEWS:
            return None
        if have_moved:
            return (
                f"the scores have shifted: most now lie from {recent.low:.3g} to {recent.high:.3g}, and used "
                f"to from {usual.low:.3g} to {usual.high:.3g}, around {usual.middle:.3g}"
            )
        if alerts_have_moved:
            return f"the scores have shifted: {recent.rate:.1%} get an alert, and {usual.rate:.1%} used to"
        return None


def _have_moved(recent: Figures, usual: Figures, is_sharpening: bool) -> bool:
    rounding = 1e-9 * abs(recent.middle)
    nearest = min(max(recent.middle, usual.low), usual.high)
    slack = _LEARNING_MOVE + _LEARNING_STRETCH * abs(nearest) if is_sharpening else rounding
    if abs(recent.middle - nearest) > slack:
        return True
    narrower, wider = sorted([recent.spread, usual.spread])
    limit = _LOG_ODDS_FACTOR * narrower + _LEARNING_SPREAD if is_sharpening else _FACTOR * narrower + rounding
    if not wider > limit:
        return False
    # Where a tenth of the events score far above the rest, the 90th percentile leaps to and fro by itself.
    narrower, wider = sorted([recent.middle - recent.low, usual.middle - usual.low])
    return _LOWER_HALF_FACTOR * narrower <= wider


def _alerts_have_moved(recent: Figures, usual: Figures) -> bool:
    lower, higher = sorted([recent.rate, usual.rate])
    if not (_FACTOR * lower < higher and higher * REVIEW_PERIOD * 2 * _RECENT_REVIEWS > _FEWEST_ALERTS):
        return False
    move = recent.high - usual.high if recent.rate > usual.rate else usual.high - recent.high
    return move > _TELLING_MOVE * usual.spread
