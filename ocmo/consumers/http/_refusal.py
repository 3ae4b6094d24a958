from __future__ import annotations

from http import HTTPStatus


class Refusal(Exception):
    """A request that has changed nothing, with the status and the cause to answer with."""

    def __init__(self, status: HTTPStatus, cause: object) -> None:
        super().__init__(str(cause)[:1000])
        self.status = status
