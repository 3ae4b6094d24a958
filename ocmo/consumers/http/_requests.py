"""A request's body as messages, and what the service makes of them."""

from __future__ import annotations

from http import HTTPStatus
from typing import Any, NamedTuple

from ocmo.consumers import _messages
from ocmo.consumers._messages import Message
from ocmo.consumers.http._refusal import Refusal
from ocmo.consumers.service import BadMessage, Service

MAX_BODY_BYTES = 2**22
MAX_MESSAGES = 1000

EVENTS = "events"
LABELS = "labels"
CONTROLS = "controls"


class PartlyApplied(Refusal):
    """A list was refused after its first messages had been applied, so those must be undone."""


class Request(NamedTuple):
    """The first three are what the journal keeps. `at` is when it came."""

    kind: str
    at: float
    body: bytes
    content: Any
    messages: list[Message]

    @classmethod
    def parsed(cls, service: Service, kind: str, at: float, body: bytes) -> Request:
        try:
            content = _messages.json_of(body)
        except ValueError as error:
            raise Refusal(HTTPStatus.BAD_REQUEST, error) from None
        if kind == CONTROLS:
            if type(content) is not dict:
                raise Refusal(HTTPStatus.UNPROCESSABLE_ENTITY, "a control must be one JSON object")
            return cls(kind, at, body, content, [])
        request = cls(kind, at, body, content, [])
        items = content if type(content) is list else [content]
        if len(items) > MAX_MESSAGES:
            raise Refusal(
                HTTPStatus.REQUEST_ENTITY_TOO_LARGE,
                f"a list may have {MAX_MESSAGES:,} messages, and this has {len(items):,}",
            )
        for place, fields in enumerate(items):
            try:
                request.messages.append(_message(service, kind, fields, at))
            except ValueError as error:
                raise Refusal(HTTPStatus.UNPROCESSABLE_ENTITY, request._cause(place, error)) from None
        return request

    def _cause(self, place: int, error: Exception) -> str:
        return f"message {place + 1} of the list: {error}" if type(self.content) is list else str(error)

    @property
    def erases(self) -> bool:
        return self.kind == CONTROLS and self.content.get("control") == "forget"

    def answer(self, service: Service) -> Any:
        """Apply it. After a plain `Refusal` nothing has changed."""
        if self.kind == CONTROLS:
            try:
                return service.obey(self.content, self.at)
            except ValueError as error:
                raise Refusal(HTTPStatus.UNPROCESSABLE_ENTITY, error) from None
        answers: list[Any] = []
        place = 0
        try:
            for place in range(1, len(self.messages)):
                service.check(self.messages[place])
            for place in range(len(self.messages)):
                answers.append(service.take(self.messages[place]))
        except BadMessage as error:
            kind = PartlyApplied if answers else Refusal
            raise kind(HTTPStatus.UNPROCESSABLE_ENTITY, self._cause(place, error)) from None
        return answers if type(self.content) is list else answers[0]


def _message(service: Service, kind: str, fields: Any, at: float) -> Message:
    fields = _messages.as_object(fields)
    if "control" in fields and "x" not in fields and "y" not in fields:
        raise ValueError("a control goes to /controls")
    if kind == EVENTS and fields.get("x") is None:
        raise ValueError('an event needs "x", its features; a label goes to /labels')
    if kind == LABELS and (fields.get("y") is None or fields.get("x") is not None):
        raise ValueError('a label needs "y" and has no "x"; an event goes to /events')
    return service.parse(fields, at)
