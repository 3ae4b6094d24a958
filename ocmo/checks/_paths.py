"""The same events give the same decisions, whichever way they take."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ocmo.base import Served
from ocmo.checks._comparing import (
    ROUNDING,
    require,
    require_same_answers,
    require_same_learning,
    require_same_numbers,
)
from ocmo.checks._streams import Event, Source, Task
from ocmo.checks._subject import Answer, Subject
from ocmo.consumers import LabelJoiner
from ocmo.evaluate import progressive
from ocmo.persist.saved import from_bytes, to_bytes

_EVENTS = 240
_BREAK = 130  # Where a stream is split: inside a budget's second period.
_PROBES = 20
_DELAY = 20  # In events.
_TIME = "time of the event"


def arrays_equal_events(subject: Subject) -> None:
    for source in subject.sources:
        _rows_equal_events(subject, source)


def _rows_equal_events(subject: Subject, source: Source) -> None:
    when = "in a frame" if source.is_named else "in an array"
    events = source.events(_EVENTS, weighted=True)
    by_event = subject.untrained()
    expected = [answer.chosen for answer in subject.play(by_event, events)]

    by_rows = subject.untrained()
    got = []
    for chunk in events[:_BREAK], events[_BREAK:]:
        predictions = by_rows.predict_learn_many(
            source.rows(chunk),
            [event.y for event in chunk],
            [event.w for event in chunk],
            at=[event.at for event in chunk],
        )
        got += subject.chosen_in_rows(by_rows, predictions)
    require_same_answers(got, expected, when)

    probes = source.events(_PROBES, start=_EVENTS)
    rows = source.rows(probes)
    require_same_learning(subject, by_rows, by_event, probes, when, ROUNDING)
    require_same_numbers(
        by_rows.score_many(rows), subject.scores(by_rows, probes), "score_many and score_one", ROUNDING
    )
    require_same_answers(
        subject.chosen_in_rows(by_rows, by_rows.predict_many(rows)),
        [subject.chosen(by_rows.predict_one(event.x)) for event in probes],
        "in predict_many",
    )


def late_labels_work(subject: Subject) -> None:
    events = subject.source.events(_EVENTS)
    probes = subject.source.events(_PROBES, start=_EVENTS)
    by_hand = subject.untrained()
    expected = _play_late(subject, by_hand, events)
    if subject.task is Task.TWO_CLASSES:
        _require_counts_of_served(subject, by_hand, events, expected)

    joiner = late_joiner(subject)
    require_same_answers(play_joined(subject, joiner, events), expected, "in a LabelJoiner")
    joiner.flush()
    require_same_learning(subject, joiner.model, by_hand, probes, "in a LabelJoiner")

    evaluated = subject.untrained()
    pairs = [({**event.x, _TIME: event.at}, event.y) for event in events]
    progressive(evaluated, pairs, delay=_DELAY, time=_TIME, progress=False)
    require_same_learning(subject, evaluated, by_hand, probes, "in progressive", ROUNDING)


def _play_late(subject: Subject, model: Any, events: Sequence[Event]) -> list[Answer]:
    """Learn each event just before the one `_DELAY` later is decided, and the last ones at the end."""
    served: list[Served] = []
    answers = []
    for now in range(len(events) + _DELAY):
        if now >= _DELAY:
            due = events[now - _DELAY]
            model.learn_one(due.x, due.y, served=served[now - _DELAY])
        if now < len(events):
            served.append(model.serve_one(events[now].x, events[now].at))
            answers.append(subject.answer(served[-1]))
    return answers


def _require_counts_of_served(
    subject: Subject, model: Any, events: Sequence[Event], answers: Sequence[Answer]
) -> None:
    outcomes = [
        (bool(answer.chosen), bool(subject.chosen(event.y)))
        for answer, event in zip(answers, events, strict=True)
    ]
    served = [outcomes.count(cell) for cell in [(True, True), (True, False), (False, True), (False, False)]]
    require(
        list(model.confusion) == served,
        f"it counts {model.confusion}, but what it served has tp, fp, fn and tn of {served}",
    )


def late_joiner(subject: Subject) -> LabelJoiner:
    """Around an untrained classifier, which learns each event `_DELAY` events late."""
    return LabelJoiner(subject.untrained(), window=(_DELAY - 0.5) * subject.source.gap, wait=True)


def play_joined(subject: Subject, joiner: LabelJoiner, events: Sequence[Event]) -> list[Answer]:
    answers = []
    for event in events:
        answers.append(subject.answer(joiner.decide(event.id, event.x, event.at)))
        joiner.label(event.id, event.y, event.at)
    return answers


def saving_resumes_exactly(subject: Subject) -> None:
    events = subject.source.events(_EVENTS)
    joiner = late_joiner(subject)
    play_joined(subject, joiner, events[:_BREAK])
    resumed = from_bytes(to_bytes(joiner), allow_pickle=True)

    expected = play_joined(subject, joiner, events[_BREAK:])
    require_same_answers(play_joined(subject, resumed, events[_BREAK:]), expected, "after loading")
    joiner.flush()
    resumed.flush()
    require_same_learning(subject, resumed.model, joiner.model, events[:_PROBES], "after loading")
