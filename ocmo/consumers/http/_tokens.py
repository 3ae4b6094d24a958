"""Who may ask for what."""

from __future__ import annotations

import hmac
from collections.abc import Mapping
from http import HTTPStatus
from typing import NamedTuple

from ocmo.consumers.http._refusal import Refusal


class Tokens(NamedTuple):
    general: str | None
    control: str | None

    @classmethod
    def checked(cls, general: str | None, control: str | None) -> Tokens:
        for token in general, control:  # It is not shown, since it is a secret.
            if token is not None and not (token and token.isascii() and token.isprintable()):
                raise ValueError("a token must be one line of ASCII characters, and not be empty")
        if general is not None and general == control:
            raise ValueError("controls need a token of their own, and the two tokens are the same")
        return cls(general, control)

    def admit(self, headers: Mapping[str, str]) -> None:
        if self.general is not None:
            _require(self.general, headers, "the token")
        elif (origin := headers.get("origin")) and origin.partition("://")[2] != headers.get("host"):
            # A browser lets any page post to loopback.
            raise Refusal(
                HTTPStatus.FORBIDDEN, "a page of another site may not call a service without a token"
            )

    def admit_control(self, headers: Mapping[str, str]) -> None:
        if self.control is None:
            raise Refusal(
                HTTPStatus.FORBIDDEN, "controls are off: set OCMO_CONTROL_TOKEN, or give --control-token-file"
            )
        _require(self.control, headers, "the control token")


def _require(token: str, headers: Mapping[str, str], name: str) -> None:
    scheme, _, given = headers.get("authorization", "").partition(" ")
    if scheme.lower() != "bearer" or not hmac.compare_digest(given.strip().encode(), token.encode()):
        raise Refusal(
            HTTPStatus.UNAUTHORIZED, f"this needs {name}, in the header Authorization: Bearer TOKEN"
        )
