"""What a replay met, summed over keys and shards, and what the user should hear of it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

# Many keys may have the same trouble.
_MOST_TROUBLES = 10
# With so many times more events unlabelled than labelled negative, it is a stream of reports.
_FAR_MORE = 10
_WARNINGS = {
    "repeated_ids": "rows that repeat the id of a recent event: {:,}. Each is taken for a retry of that "
    "event, so only its label counts",
    "premature_labels": "labels with a time before that of their event: {:,}. Each waited for its event, for "
    "one window at most",
    "late_labels": "labels that came after their window had passed: {:,}. They are not learned; a longer "
    "window= would take them",
    "untimed_positives": "positive rows with no label time: {:,}. They count as never reported",
}


@dataclass
class Tally:
    """`troubles` are those that joiners logged, and `room` is the `max_pending` that the history needs."""

    counts: dict[str, int] = field(default_factory=dict)
    troubles: list[str] = field(default_factory=list)
    room: int = 0

    def __getitem__(self, name: str) -> int:
        return self.counts.get(name, 0)

    def add(self, other: Tally) -> None:
        self.counts |= {name: self[name] + count for name, count in other.counts.items()}
        self.troubles = (self.troubles + other.troubles)[:_MOST_TROUBLES]
        self.room = max(self.room, other.room)

    def warnings(self, drops_unlabelled: bool) -> Iterator[str]:
        yield from (text.format(self[name]) for name, text in _WARNINGS.items() if self[name])
        if drops_unlabelled and self["unheard_others"] > _FAR_MORE * self["heard_negatives"]:
            yield (
                f"events that get no label are dropped: {self['unheard_others']:,}, beside "
                f"{self['heard_negatives']:,} that are labelled negative. So the model has learned little "
                "but positives. If silence means negative, say so with --missing (in Python, missing=False)"
            )
