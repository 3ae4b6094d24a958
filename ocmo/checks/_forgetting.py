"""A forgotten entity's name is in no saved state."""

from __future__ import annotations

from ocmo.checks._comparing import require
from ocmo.checks._subject import Subject
from ocmo.persist.saved import to_bytes

_ENTITY = "entity-to-forget"
_EVENTS = 24  # Every other one is the entity's, which earns it a column in the trees.


def forgetting_erases_the_name(subject: Subject) -> None:
    for feature in dict.fromkeys(["shop", *subject.source.reads]):
        model = subject.untrained()
        events = subject.source.events(_EVENTS)
        events[::2] = [event._replace(x={**event.x, feature: _ENTITY}) for event in events[::2]]
        try:
            subject.play(model, events)
        except (TypeError, ValueError):  # It takes no text there.
            continue
        model.forget(feature, _ENTITY)
        require(_ENTITY.encode() not in to_bytes(model), f"it still saves a forgotten value of {feature!r}")
        subject.play(model, subject.source.events(2, start=_EVENTS))
