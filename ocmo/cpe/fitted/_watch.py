"""Noticing a column that has stopped coming, which the model would take as missing without a word."""

from __future__ import annotations

import warnings
from collections.abc import Collection, Hashable

from ocmo.base.rows.batches import Batch
from ocmo.common.text import listed
from ocmo.cpe.fitted._layouts import Event, Layout
from ocmo.features.spelling import loose

_PATIENCE = 100  # So many events in a row may lack a column by chance.


class ColumnWatch:
    """Warns once of each column in a process.

    With `may_want_zeros`, the model may have been trained on sparse rows, so the first gap is worth a word.
    """

    def __init__(self, layout: Layout, may_want_zeros: bool) -> None:
        self._layout = layout
        self._may_want_zeros = may_want_zeros
        self._runs: dict[Hashable, int] = {}  # For each column, how many of the latest events lacked it.
        self._warned_of: set[Hashable] = set()

    def look_at(self, x: Event) -> None:
        lacking = [key for key in self._layout.lacking(x) if key not in self._warned_of]
        self._runs = {key: self._runs.get(key, 0) + 1 for key in lacking}
        # A column is looked for under another name when it first goes, which keeps this cheap.
        if just_gone := [key for key in lacking if self._runs[key] == 1 and key not in x]:
            self._look_for(just_gone, x)
        if gone := [key for key, run in self._runs.items() if run == _PATIENCE]:
            self._warn(gone, f"the last {_PATIENCE} events have had no value for {listed(map(str, gone))}")

    def look_at_rows(self, batch: Batch) -> None:
        """The last rows show what has stopped coming."""
        if self._layout.needed and not batch.is_numbered:
            if len(batch) > _PATIENCE:
                self._runs = {}
            for x in batch.rows(max(len(batch) - _PATIENCE, 0), len(batch)).events():
                self.look_at(x)

    def _look_for(self, keys: list[Hashable], x: Event) -> None:
        own = set(self._layout.find(x).values())
        others = {loose(str(key)): key for key in x if key not in own}
        for key in keys if others else ():
            if (other := others.get(loose(str(key)))) is not None:
                self._warn([key], f"an event has {other!r} and not {key!r}")
        if self._may_want_zeros and not self._warned_of.issuperset(keys):
            self._may_want_zeros = False
            warnings.warn(
                f"an event has no {keys[0]!r}, which is taken as missing. If the model was fitted on sparse "
                "rows, where that means zero, pass some as sample=",
                stacklevel=2,
            )

    def _warn(self, keys: Collection[Hashable], trouble: str) -> None:
        self._warned_of.update(keys)
        warnings.warn(f"{trouble}, which the model was fitted on, so its scores may say little", stacklevel=2)

    def unknown_share(self, x: Event) -> float | None:
        """The share of the model's columns that the event does not name; of a sparse one's keys, the new."""
        layout = self._layout
        found = layout.find(x)
        if layout.needed:
            return sum(place not in found for place in layout.needed) / len(layout.needed)
        return 1 - len(found) / len(x) if x and layout.keys else None
