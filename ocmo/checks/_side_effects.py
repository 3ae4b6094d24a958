"""A call that only looks, or that is refused, leaves no trace in what the classifier does next."""

from __future__ import annotations

import contextlib
import copy
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from ocmo.base import Request
from ocmo.checks._comparing import require, require_same_answers, require_same_learning
from ocmo.checks._streams import Event, Task
from ocmo.checks._subject import Subject
from ocmo.persist.saved import to_bytes

_EVENTS_BEFORE = 120
_EVENTS_AFTER = 10  # After each call, so that a difference is laid at the right one's door.
_PROBES = 3


class Call(NamedTuple):
    """`make` gets a classifier and the events that come next."""

    name: str
    make: Callable[[Any, Sequence[Event]], object]


class Twins:
    """Two classifiers that get the same events. Only `touched` also gets the calls in question."""

    def __init__(self, subject: Subject) -> None:
        self._subject = subject
        self.touched = subject.untrained()
        self._untouched = subject.untrained()
        self.upcoming = subject.source.events(_EVENTS_BEFORE)
        self.require_alike("with the same events")

    def require_alike(self, when: str) -> None:
        """Play the upcoming events to both."""
        subject = self._subject
        events = self.upcoming
        require_same_answers(subject.play(self.touched, events), subject.play(self._untouched, events), when)
        require_same_learning(subject, self.touched, self._untouched, events[:_PROBES], when)
        got = self.touched.stats()
        expected = self._untouched.stats()
        require(repr(got) == repr(expected), f"{when}, stats() gives {got} in place of {expected}")
        self.upcoming = subject.source.events(_EVENTS_AFTER, start=events[-1].id + 1)


def looking_changes_nothing(subject: Subject) -> None:
    twins = Twins(subject)
    for look in _looks(subject):
        # Not every model has probabilities, or reasons.
        with contextlib.suppress(ValueError):
            look.make(twins.touched, twins.upcoming)
        twins.require_alike(f"after {look.name}")


def _looks(subject: Subject) -> Iterator[Call]:
    def on_each(name: str) -> Call:
        return Call(name, lambda model, events: [getattr(model, name)(event.x) for event in events])

    def on_rows(name: str) -> Call:
        return Call(name, lambda model, events: getattr(model, name)(subject.source.rows(events)))

    yield from map(on_each, ["score_one", "predict_one", "predict_proba_one"])
    yield from map(on_rows, ["score_many", "predict_many", "predict_proba_many"])
    yield Call("steady", lambda model, _: model.steady())
    yield Call("warm_up", lambda model, _: model.warm_up(arrays=False))
    yield Call("saving", lambda model, _: to_bytes(model))
    if subject.task is Task.TWO_CLASSES:
        yield Call("explain_one", lambda model, events: model.explain_one(events[0].x))
        yield Call("the rule's propose", _propose)


def _propose(model: Any, events: Sequence[Event]) -> None:
    for event in events:
        model.rule.propose(Request(model.score_one(event.x), event.x, event.at, event.w))


def refusals_change_nothing(subject: Subject) -> None:
    twins = Twins(subject)
    for call in _bad_calls(subject):
        require(_is_refused(call, twins.touched, twins.upcoming), f"it takes {call.name}")
        twins.require_alike(f"after refusing {call.name}")
    for call in _doubtful_calls(subject):
        if _is_refused(call, copy.deepcopy(twins.touched), twins.upcoming):
            _is_refused(call, twins.touched, twins.upcoming)
            twins.require_alike(f"after refusing {call.name}")


def _is_refused(call: Call, model: Any, events: Sequence[Event]) -> bool:
    try:
        call.make(model, events)
    except Exception:
        return True
    return False


def _bad_calls(subject: Subject) -> Iterator[Call]:
    """What every classifier must refuse. In a call on many events the fault is in the last."""

    def learn_rows(model: Any, events: Sequence[Event], **faulty: Any) -> None:
        events = [*events[:-1], events[-1]._replace(**faulty)]
        model.learn_many(
            subject.source.rows(events),
            [event.y for event in events],
            [event.w for event in events],
            at=[event.at for event in events],
        )

    yield Call("a negative weight", lambda model, events: model.learn_one(events[0].x, events[0].y, -1.0))
    yield Call("a label of NaN", lambda model, events: model.learn_one(events[0].x, math.nan))
    yield Call("a time that is none", lambda model, events: model.serve_one(events[0].x, "soon"))
    yield Call("rows with a negative weight", lambda model, events: learn_rows(model, events, w=-1.0))
    yield Call("rows with a label of NaN", lambda model, events: learn_rows(model, events, y=math.nan))


def _doubtful_calls(subject: Subject) -> Iterator[Call]:
    """What a classifier may take or refuse: an infinite value for the model, or for the rule."""
    source = subject.source
    first = next(iter(source.events(1)[0].x))
    reads = () if source.reads_text else source.reads
    for feature in dict.fromkeys([*(source.scores or [first]), *reads]):
        yield from _calls_with_infinite(subject, feature)


def _calls_with_infinite(subject: Subject, feature: Any) -> Iterator[Call]:
    def spoiled(event: Event) -> Event:
        return event._replace(x={**event.x, feature: math.inf})

    def serve(model: Any, events: Sequence[Event]) -> None:
        model.serve_one(spoiled(events[0]).x, events[0].at)

    def learn(model: Any, events: Sequence[Event]) -> None:
        model.learn_one(spoiled(events[0]).x, events[0].y)

    def learn_rows(model: Any, events: Sequence[Event]) -> None:
        subject.learn_rows(model, [*events[:-1], spoiled(events[-1])])

    yield Call(f"an infinite {feature!r} in serve_one", serve)
    yield Call(f"an infinite {feature!r} in learn_one", learn)
    yield Call(f"an infinite {feature!r} in learn_many", learn_rows)
