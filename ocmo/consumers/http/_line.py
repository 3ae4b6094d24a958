"""Requests wait in one line, and all that wait share one write to disk."""

from __future__ import annotations

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator
from http import HTTPStatus
from typing import Any

from ocmo.consumers.http._desk import Desk
from ocmo.consumers.http._refusal import Refusal
from ocmo.consumers.http._requests import Request

logger = logging.getLogger("ocmo.consumers")

MAX_WAITING_MESSAGES = 10_000
MAX_WAITING_BYTES = 2**26
_IDLE_SECONDS = 0.5  # How soon a quiet service notices that a checkpoint is due.


class Line:
    def __init__(self, desk: Desk) -> None:
        self._desk = desk
        self._waiting: list[tuple[Request, asyncio.Future[Any]]] = []
        self._n_messages = 0
        self._n_bytes = 0
        self._has_work = asyncio.Event()
        # Held while the state has anything that is not on disk yet.
        self._lock = asyncio.Lock()
        self._is_ending = False

    def answer(self, request: Request) -> asyncio.Future[Any]:
        n_messages = self._n_messages + max(len(request.messages), 1)
        n_bytes = self._n_bytes + len(request.body)
        if n_messages > MAX_WAITING_MESSAGES or n_bytes > MAX_WAITING_BYTES:
            raise Refusal(
                HTTPStatus.TOO_MANY_REQUESTS,
                f"the backlog is at its limit of {MAX_WAITING_MESSAGES:,} messages or "
                f"{MAX_WAITING_BYTES:,} bytes: try again",
            )
        self._n_messages = n_messages
        self._n_bytes = n_bytes
        future = asyncio.get_running_loop().create_future()
        self._waiting.append((request, future))
        self._has_work.set()
        return future

    @contextlib.asynccontextmanager
    async def settled(self) -> AsyncIterator[None]:
        """For a look at the state, which then has only what has been acknowledged."""
        async with self._lock:
            if trouble := self._desk.trouble():
                raise Refusal(HTTPStatus.SERVICE_UNAVAILABLE, trouble)
            try:
                yield
            except OSError as error:
                raise Refusal(HTTPStatus.SERVICE_UNAVAILABLE, self._desk.fail(error)) from None

    @contextlib.asynccontextmanager
    async def running(self, _: object) -> AsyncIterator[None]:
        worker = asyncio.create_task(self._work())
        yield
        self._is_ending = True
        self._has_work.set()
        await worker

    async def _work(self) -> None:
        loop = asyncio.get_running_loop()
        while not self._is_ending:
            alarm = loop.call_later(_IDLE_SECONDS, self._has_work.set)
            await self._has_work.wait()
            alarm.cancel()
            async with self._lock:
                await self._answer_waiting()
            await asyncio.sleep(0)  # The answers go out before a checkpoint holds them up.
            async with self._lock:
                try:
                    self._desk.checkpoint_if_due()
                except Exception as error:
                    self._desk.fail(error)
            self._desk.service.log()

    async def _answer_waiting(self) -> None:
        group = self._waiting
        self._waiting = []
        self._n_messages = self._n_bytes = 0
        self._has_work.clear()
        results = await self._results([request for request, _ in group])
        for (_, future), result in zip(group, results, strict=True):
            if not future.cancelled():
                (future.set_exception if isinstance(result, Refusal) else future.set_result)(result)

    async def _results(self, requests: list[Request]) -> list[Any]:
        desk = self._desk
        if (trouble := desk.trouble()) is None:
            try:
                with desk.service.backlog():
                    results = desk.apply(requests)
                pairs = zip(requests, results, strict=True)
                if applied := [request for request, result in pairs if not isinstance(result, Refusal)]:
                    await asyncio.to_thread(desk.secure, applied)  # The next requests are read meanwhile.
                return results
            except Exception as error:
                if not isinstance(error, OSError):
                    logger.exception("an internal error")
                trouble = desk.fail(error)
        return [Refusal(HTTPStatus.SERVICE_UNAVAILABLE, trouble) for _ in requests]
