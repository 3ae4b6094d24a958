"""Looking back at a ledger's events: why one alerted, and which belong to an entity."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

from ocmo.base.scorer import NoReasons
from ocmo.consumers._entries import Pending
from ocmo.consumers._queues import Queue
from ocmo.consumers.decision import Decision, PastDecision
from ocmo.cpe.explanation import Figure
from ocmo.engine import Engine


def reasons_for(model: Engine, event: Pending, count: int) -> list[Any] | None:
    """The features and the figures from history that raise the score most, as plain data."""
    try:
        why = model.explain_one(event.x, served=event.served)
    except NoReasons:  # A consumer's saved key may have kept another kind of model.
        return None
    figures = [list(figure) for figure in why.figures if figure.contribution > 0]
    return [{str(name): float(size) for name, size in why.top(count)}, figures[:count]]


def past_decision(model: Engine, event: Pending, answer: Decision) -> PastDecision:
    y = None if event.positive is None else model.answer_for(event.positive)
    reasons, figures = event.reasons or (None, [])
    return PastDecision(
        *answer, answer.band, event.served.at, y, reasons and dict(reasons), [Figure(*one) for one in figures]
    )


def ids_of_entity(pending: Queue, feature: Hashable, value: Any) -> list[Hashable]:
    name = _name_of(value)
    values = ((id, event.x.get(feature)) for id, event in pending.mentioning(name) if hasattr(event.x, "get"))
    return [id for id, own in values if own is not None and _name_of(own) == name]


def _name_of(value: Any) -> str:
    """17, 17.0 and "17" name one entity."""
    return str(value).strip().removesuffix(".0")
