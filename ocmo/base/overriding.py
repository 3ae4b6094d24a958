"""A rule's calls on bare scores, when a subclass overrides them.

The engine speaks to a rule through `propose`, `commit` and `teach`. Where a subclass has its own `decide`,
`serve`, `settle` or `update`, the hook is routed through that, and the request is kept in hand for when the
override calls `super()`.
"""

from __future__ import annotations

import contextvars
import types
from collections.abc import Callable
from typing import Any, NamedTuple

from ocmo.base.calls import is_overridden, offer
from ocmo.base.served import Request, Served
from ocmo.base.steps import COUNT, SETTLE, TEACH_RULE

Hook = Callable[..., Any]


class InHand(NamedTuple):
    """`hook` is the one that the override stands in front of."""

    rule: Any
    call: str
    hook: Hook
    request: Request
    served: Served | None


_IN_HAND: contextvars.ContextVar[InHand | None] = contextvars.ContextVar("in_hand", default=None)


def in_hand(rule: Any, call: str) -> InHand | None:
    """The request for which this call of the rule's is being made, if there is one."""
    held = _IN_HAND.get()
    return held if held is not None and held.rule is rule and held.call == call else None


def behind(rule: Any, call: str, hook: str) -> Hook:
    """A hook of the rule, without its route through `call`, so that the override does not run twice."""
    method = getattr(type(rule), hook)
    while call in _calls_under(method):
        method = method.plain
    return types.MethodType(method, rule)


def _calls_under(method: Any) -> list[str]:
    return [method.routed_through, *_calls_under(method.plain)] if hasattr(method, "plain") else []


def _call(held: InHand, *arguments: Any, **options: Any) -> Any:
    token = _IN_HAND.set(held._replace(hook=types.MethodType(held.hook, held.rule)))
    try:
        return offer(getattr(held.rule, held.call), *arguments, **options)
    finally:
        _IN_HAND.reset(token)


def _through_decide(propose: Hook) -> Hook:
    def routed(self: Any, request: Request) -> Served:
        served = propose(self, request)
        served.set_alert(bool(_call(InHand(self, "decide", propose, request, served), request.score)))
        return served

    return routed


def _through_serve(commit: Hook) -> Hook:
    def routed(self: Any, request: Request, served: Served) -> None:
        proposed = self.propose(request)
        own = _call(InHand(self, "serve", commit, request, served), request.score, request.w, request.at)
        served.rule_memo = own.rule_memo
        if (served.alert, served.threshold) == (
            proposed.alert,
            proposed.threshold,
        ):  # No one has overruled it.
            served.threshold = own.threshold
            served.set_alert(own.alert)

    return routed


def _through_update(teach: Hook) -> Hook:
    def routed(self: Any, request: Request, positive: bool, served: Served | None, actions: int) -> None:
        served = served or self.serve_request(request)
        if actions & COUNT:  # Here, since an override may never call ours.
            teach(self, request, positive, served, COUNT)
        if actions & TEACH_RULE:
            _call(InHand(self, "update", teach, request, served), request.score, positive, w=request.w)

    return routed


def _through_settle(teach: Hook) -> Hook:
    def routed(self: Any, request: Request, positive: bool, served: Served | None, actions: int) -> None:
        if actions == SETTLE:
            _call(InHand(self, "settle", teach, request, served), request.score, positive, request.w, served)
        else:
            teach(self, request, positive, served, actions)

    return routed


# From the inside out: `settle` calls `update`.
_ROUTES = [
    ("decide", "propose", _through_decide),
    ("serve", "commit", _through_serve),
    ("update", "teach", _through_update),
    ("settle", "teach", _through_settle),
]


def route_hooks(kind: type) -> None:
    """For a new subclass of `Rule`."""
    for call, hook, route in _ROUTES:
        plain = getattr(kind, hook)
        if is_overridden(kind, call) and call not in _calls_under(plain):
            routed: Any = route(plain)
            routed.plain = plain
            routed.routed_through = call
            setattr(kind, hook, routed)
