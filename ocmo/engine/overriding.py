"""What an `Engine` does in place of its own steps, where a subclass overrides a call for an event."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from ocmo.base import Request, Served
from ocmo.base.calls import is_overridden, offer

if TYPE_CHECKING:
    from ocmo.engine.events import Engine

_EVENT_CALLS = ("score_one", "predict_one", "serve_one", "learn_one")


def route_through_overrides(kind: Any) -> None:
    """For a new subclass of `Engine`."""
    if any(is_overridden(kind, call) for call in _EVENT_CALLS):
        kind.takes_arrays = False
        kind._score = _score
        kind._propose = _propose
        kind._decide_late = _decide_late


def _score(self: Engine, x: Any, kwargs: Mapping[str, Any]) -> Any:
    return self.active_rule.checked_score(self._score_from(offer(self.score_one, x, **kwargs)))


def _propose(self: Engine, x: Any, request: Request, kwargs: Mapping[str, Any]) -> tuple[Request, Served]:
    request = request._replace(score=self._score(x, kwargs))
    served = self.active_rule.propose(request)
    self._amend(served, offer(self.predict_one, x, **kwargs))
    return request, served


def _decide_late(self: Engine, x: Any, request: Request, kwargs: Mapping[str, Any]) -> Served:
    request, served = self._propose(x, request, kwargs)
    self.active_rule.commit(request, served)
    return served
