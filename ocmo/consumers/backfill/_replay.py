"""History as the messages that a live consumer would have met, and a joiner that meets them."""

from __future__ import annotations

import contextlib
import logging
import threading
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ocmo.base.labels import Sides
from ocmo.base.rows.arrow import encoded, whole
from ocmo.classifier import ThresholdClassifier
from ocmo.common.text import shown
from ocmo.consumers.backfill._columns import ID, IS_LABEL, KEY, LABEL, LABEL_TIME, TIME, WEIGHT, features_of
from ocmo.consumers.backfill._tally import Tally
from ocmo.consumers.joiner import LabelJoiner
from ocmo.io import ReadError

logger = logging.getLogger("ocmo.consumers")

# A checkpoint writes every pending event, so it has to be rare beside the work that it saves.
_MESSAGES_PER_STEP = 2**20
# So many are Python objects at once.
_MESSAGES_PER_BATCH = 2**12
# A joiner has room for this many times its fullest window, since the live stream may be busier.
_HEADROOM = 2
_JOINER_COUNTS = ("events", "labels", "pending", "repeated_ids")


@dataclass(frozen=True)
class Joining:
    """The columns that join a label to its event, and the settings of each key's joiner."""

    id: str
    label_time: str | None
    window: float
    missing: Any
    wait: bool | str

    def joiner(self, model: ThresholdClassifier) -> LabelJoiner:
        return LabelJoiner(model, self.window, self.missing, wait=self.wait)


class Timeline:
    """The events and labels of some keys up to `as_of`, key by key, in order of time.

    At one time events come before labels, events in the order of their rows, and labels in that of their
    events. It takes a few numbers a message, and makes the rows of one step at a time.
    """

    def __init__(self, table: pa.Table, window: float, as_of: float) -> None:
        self._table = _contiguous(table)
        self._window = window
        self._as_of = as_of
        self._times = self._table[TIME].to_numpy()
        self._label_times = self._table[LABEL_TIME].to_numpy()
        _, self._codes = encoded(whole(self._table[KEY]))
        by_time = np.argsort(self._times, kind="stable")
        events = by_time[self._times[by_time] <= as_of]
        labels = by_time[self._label_times[by_time] <= as_of]
        rows = np.concatenate([events, labels])
        at = np.concatenate([self._times[events], self._label_times[labels]])
        order = np.lexsort([at, self._codes[rows]])  # It is stable, which settles the ties.
        self._rows = rows[order]
        self._is_label = order >= len(events)

    def steps(self, skip: int) -> Iterator[pa.Table]:
        """A row for each message, with its own time as `TIME`."""
        for start in range(skip * _MESSAGES_PER_STEP, len(self._rows), _MESSAGES_PER_STEP):
            rows = self._rows[start : start + _MESSAGES_PER_STEP]
            is_label = self._is_label[start : start + _MESSAGES_PER_STEP]
            at = np.where(is_label, self._label_times[rows], self._times[rows])
            messages = self._table.drop_columns([TIME, LABEL_TIME]).take(rows)
            yield messages.append_column(TIME, pa.array(at)).append_column(IS_LABEL, pa.array(is_label))

    def room_needed(self) -> int:
        """The `max_pending` that holds the fullest window of any key."""
        events = self._rows[~self._is_label]
        first_of_each_key = np.flatnonzero(np.diff(self._codes[events])) + 1
        fullest = 0
        for times in np.split(self._times[events], first_of_each_key):
            waiting = np.arange(1, len(times) + 1) - np.searchsorted(times, times - self._window)
            fullest = max(fullest, int(waiting.max(initial=0)))
        return _HEADROOM * fullest

    def tally(self) -> Tally:
        """What the rows themselves show."""
        is_past = self._times <= self._as_of
        is_heard = self._label_times <= self._as_of
        is_untimed = is_past & np.isnan(self._label_times)
        is_positive = self._table[LABEL].to_numpy()
        rows = {
            "later_events": ~is_past,
            "premature_labels": is_heard & (self._label_times < self._times),
            "late_labels": is_heard & (self._times < self._label_times - self._window),
            "untimed_positives": is_untimed & is_positive,
            "unheard_others": is_untimed & ~is_positive,
            "heard_negatives": is_heard & ~is_positive,
        }
        return Tally({name: int(which.sum()) for name, which in rows.items()}, room=self.room_needed())


def _contiguous(table: pa.Table) -> pa.Table:
    """Taking rows from chunks would join them each time, and plain strings end at 2 GB a column."""
    wider = {pa.string(): pa.large_string(), pa.list_(pa.string()): pa.large_list(pa.large_string())}
    schema = pa.schema([field.with_type(wider.get(field.type, field.type)) for field in table.schema])
    return table.cast(schema).combine_chunks()


def replay(joiner: LabelJoiner, key: str, messages: pa.Table) -> Tally:
    """Give a key's joiner its next messages."""
    joiner._is_given_seconds = True
    before = joiner.stats()
    with _logged_troubles() as troubles:
        for start in range(0, len(messages), _MESSAGES_PER_BATCH):
            _deliver(joiner, messages.slice(start, _MESSAGES_PER_BATCH))
    after = joiner.stats()
    return Tally(
        {name: after[name] - before[name] for name in _JOINER_COUNTS},
        [f"key {shown(key)}: {trouble}" if key else trouble for trouble in troubles],
    )


def _deliver(joiner: LabelJoiner, messages: pa.Table) -> None:
    events = features_of(messages.filter(pc.invert(messages[IS_LABEL]))).events()
    columns = (messages[name].to_numpy().tolist() for name in (IS_LABEL, ID, TIME, LABEL, WEIGHT))
    for is_label, id, at, is_positive, weight in zip(*columns, strict=True):
        if is_label:
            joiner.label(id, Sides(is_positive), at)
            continue
        try:
            joiner.decide(id, next(events), at, w=weight)
        except ValueError as error:
            raise ReadError(f"the event with the id {shown(id)}: {error}") from None


@contextlib.contextmanager
def _logged_troubles() -> Iterator[list[str]]:
    """Hold back what this thread logs, since nobody may be reading a worker's log."""
    troubles: list[str] = []
    thread = threading.get_ident()

    def passes(record: logging.LogRecord) -> bool:
        if threading.get_ident() != thread:
            return True
        troubles.append(record.getMessage().removeprefix("LabelJoiner: "))
        return False

    logger.addFilter(passes)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "LabelJoiner: ")  # It is logged too.
            yield troubles
    finally:
        logger.removeFilter(passes)
