"""The routes."""

from __future__ import annotations

import time
from http import HTTPStatus
from typing import Any

import fastapi
from fastapi import Request, Response
from fastapi.routing import APIRoute
from starlette.convertors import PathConvertor, register_url_convertor
from starlette.requests import ClientDisconnect

from ocmo import __version__
from ocmo.consumers import _messages
from ocmo.consumers._metrics import Metrics
from ocmo.consumers.http import _requests, _schemas
from ocmo.consumers.http._desk import Desk
from ocmo.consumers.http._line import Line
from ocmo.consumers.http._refusal import Refusal
from ocmo.consumers.http._tokens import Tokens

_HEADERS = {
    HTTPStatus.UNAUTHORIZED: {"WWW-Authenticate": "Bearer"},
    HTTPStatus.TOO_MANY_REQUESTS: {"Retry-After": "1"},
    HTTPStatus.SERVICE_UNAVAILABLE: {"Retry-After": "1"},
}


class _Route(APIRoute):
    """A POST reads its own request, so it is spared FastAPI's search for parameters, which is not cheap."""

    def get_route_handler(self) -> Any:
        return self.endpoint if self.methods == {"POST"} else super().get_route_handler()


class _AnyText(PathConvertor):
    """Starlette's own stops at a line break, and so would take the id "7\\n" for "7"."""

    regex = "(?s:.*)"


register_url_convertor("ocmo_id", _AnyText())


def application(desk: Desk, tokens: Tokens) -> fastapi.FastAPI:
    line = Line(desk)
    service = desk.service
    metrics = service.metrics = Metrics(service.totals)
    app = fastapi.FastAPI(title="ocmo", version=__version__, lifespan=line.running, redoc_url=None)
    app.router.route_class = _Route

    async def answer(kind: str, request: Request) -> Response:
        try:
            parsed = _requests.Request.parsed(service, kind, time.time(), await _body(request))
            return _json(await line.answer(parsed))
        except Refusal as refusal:
            if refusal.status < HTTPStatus.TOO_MANY_REQUESTS:
                service.note_rejection(refusal, "being refused")
            raise

    @app.exception_handler(Refusal)
    async def refuse(_: Request, refusal: Refusal) -> Response:
        return _json({"error": str(refusal)}, refusal.status)

    @app.post("/events", openapi_extra=_schemas.EVENTS)
    async def decide(request: Request) -> Response:
        """Decide on one event, or on a list of them. An id that comes again gets its first answer."""
        tokens.admit(request.headers)
        return await answer(_requests.EVENTS, request)

    @app.post("/labels", openapi_extra=_schemas.LABELS)
    async def label(request: Request) -> Response:
        """Give one label, or a list of them. If an event gets several, the last counts."""
        tokens.admit(request.headers)
        return await answer(_requests.LABELS, request)

    @app.post("/controls", openapi_extra=_schemas.CONTROLS)
    async def control(request: Request) -> Response:
        """Bound the threshold, change the metric, or forget an entity. This needs the control token."""
        tokens.admit_control(request.headers)
        return await answer(_requests.CONTROLS, request)

    @app.get("/decisions/{id:ocmo_id}", openapi_extra=_schemas.LOOKUP)
    async def look_up(request: Request, id: str, key: str = "") -> Response:
        """A past decision, with the reasons that it had then, and as `y` the label that has come."""
        tokens.admit(request.headers)
        async with line.settled():
            past = service.lookup(key, id)
        if past is None:
            under = f"the key {key!r:.100}" if key else "no key (give one as ?key=)"
            raise Refusal(
                HTTPStatus.NOT_FOUND, f"no decision is remembered with the id {id!r:.100} and {under}"
            )
        return _json(past)

    @app.get("/health")
    async def health() -> Response:
        """200 while requests are taken, and else 503. It needs no token."""
        try:
            async with line.settled():
                return _json({"status": "ok"})
        except Refusal:
            raise Refusal(
                HTTPStatus.SERVICE_UNAVAILABLE, "the state cannot be written: see the log"
            ) from None

    @app.get("/metrics", response_class=fastapi.responses.PlainTextResponse)
    async def prometheus_metrics(request: Request) -> Response:
        """In Prometheus's text format."""
        tokens.admit(request.headers)
        return Response(metrics.text(), media_type="text/plain; version=0.0.4")

    app.openapi().setdefault("components", {})["securitySchemes"] = _schemas.SECURITY
    return app


async def _body(request: Request) -> bytes:
    too_large = HTTPStatus.REQUEST_ENTITY_TOO_LARGE, f"a body may have {_requests.MAX_BODY_BYTES:,} bytes"
    if int(request.headers.get("content-length", 0)) > _requests.MAX_BODY_BYTES:
        raise Refusal(*too_large)
    body = b""
    try:
        async for chunk in request.stream():
            body += chunk
            if len(body) > _requests.MAX_BODY_BYTES:
                raise Refusal(*too_large)
    except ClientDisconnect:
        raise Refusal(HTTPStatus.BAD_REQUEST, "the client went away before its body had come") from None
    return body


def _json(content: Any, status: HTTPStatus = HTTPStatus.OK) -> Response:
    return Response(_messages.encoded(content), status, _HEADERS.get(status), "application/json")
