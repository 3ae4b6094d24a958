"""The OpenAPI description of the bodies. `_messages` does the checking, as for every transport."""

from __future__ import annotations

from typing import Any

from ocmo.consumers.http._requests import MAX_MESSAGES

Schema = dict[str, Any]

_NAME = {"type": ["string", "integer"]}
_TIME = {"type": ["number", "string"], "description": "A Unix time or a date, such as ISO 8601"}
_NUMBER = {"type": ["number", "null"]}
_LABEL = {"type": ["boolean", "number", "string", "array"]}
_ENVELOPE = {
    "id": _NAME,
    "key": {**_NAME, "description": "It picks the model"},
    "at": {**_TIME, "description": "A Unix time or a date, such as ISO 8601; by default, now"},
}


def _object(properties: Schema, *required: str, example: Any = None) -> Schema:
    examples = {"examples": [example]} if example else {}
    return {"type": "object", "properties": properties, "required": list(required), **examples}


def _one_or_many(schema: Schema) -> Schema:
    return {"oneOf": [schema, {"type": "array", "items": schema, "maxItems": MAX_MESSAGES}]}


def _json(schema: Schema) -> Schema:
    return {"content": {"application/json": {"schema": schema}}}


def _operation(body: Schema | None, answer: Schema, statuses: dict[int, str]) -> Schema:
    refusal = _json(_object({"error": {"type": "string"}}, "error"))
    responses = {str(status): {"description": meaning, **refusal} for status, meaning in statuses.items()}
    operation: Schema = {"responses": {"200": _json(answer), **responses}, "security": [{"token": []}]}
    return operation | ({"requestBody": {"required": True, **_json(body)}} if body else {})


_FEATURES = {"type": "object", "additionalProperties": {"type": ["number", "string", "boolean", "null"]}}
_DECIDED = {
    "id": _NAME,
    "key": {"type": "string"},
    "label": _LABEL,
    "score": _NUMBER,
    "threshold": _NUMBER,
    "explored": {"type": "boolean"},
}
_DECISION = {
    **_DECIDED,
    "band": {"enum": ["allow", "review", "block"]},
    "figures": {"type": "array", "items": {"type": "object"}},
    "reasons": {"type": "object", "additionalProperties": _NUMBER},
}
_ALWAYS = {401: "The token is wrong", 403: "Not allowed", 503: "The state cannot be written; try again"}
_POSTS = {400: "Not JSON", 413: "Too large", 422: "A bad message", 429: "Too busy; try again", **_ALWAYS}

SECURITY = {"token": {"type": "http", "scheme": "bearer"}}
EVENTS = _operation(
    _one_or_many(_object({**_ENVELOPE, "x": _FEATURES}, "id", "x", example={"id": 7, "x": {"amount": 9.5}})),
    _one_or_many(_object(_DECISION, *_DECIDED)),
    _POSTS,
)
LABELS = _operation(
    _one_or_many(_object({**_ENVELOPE, "y": _LABEL}, "id", "y", example={"id": 7, "y": True})),
    _one_or_many(
        _object({"id": _NAME, "key": _NAME, "outcome": {"enum": ["joined", "waiting", "late", "unsampled"]}})
    ),
    _POSTS,
)
CONTROLS = _operation(
    _object(
        {
            "control": {"enum": ["pin", "clamp", "release", "metric", "forget"]},
            "key": _NAME,
            **dict.fromkeys(["threshold", "min", "max", "for"], _NUMBER),
            "until": _TIME,
            "metric": {"type": "string"},
            "feature": {"type": "string"},
            "value": {"type": ["string", "number"]},
        },
        "control",
        example={"control": "metric", "metric": "recall@precision=0.9"},
    ),
    _object({"control": {"type": "string"}, "erased": {"type": "integer"}}, "control"),
    _POSTS,
)
LOOKUP = _operation(
    None, _object({**_DECISION, "at": _NUMBER, "y": {}}, *_DECIDED), {404: "No such decision", **_ALWAYS}
)
