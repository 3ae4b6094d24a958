"""The service made durable: a request is answered once it is in the journal.

The state is always the last checkpoint and then the journal's requests, which give the same decisions again.
So after any failure the state in memory is dropped, and rebuilt as it would be after a crash.
"""

from __future__ import annotations

import contextlib
import logging
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ocmo.common.checks import integer, number
from ocmo.consumers.checkpoint import Checkpoint
from ocmo.consumers.http._journal import Journal
from ocmo.consumers.http._refusal import Refusal
from ocmo.consumers.http._requests import PartlyApplied, Request
from ocmo.consumers.service import Service
from ocmo.consumers.starts import require_restorable

logger = logging.getLogger("ocmo.consumers")

STATE_FILE = "state.ocmo"
JOURNAL_FILE = "journal.db"
_SECONDS_BETWEEN_REOPENINGS = 1.0


class Desk:
    def __init__(
        self, service: Service, folder: Path, every: float, max_live: int, allow_pickle: bool
    ) -> None:
        require_restorable(service.template, allow_pickle)
        self.service = service
        self._folder = folder
        self._every = number(0).check("--checkpoint-every", every)
        self._max_live = integer(1).check("--max-live", max_live)
        self._allow_pickle = allow_pickle
        self._resources = contextlib.ExitStack()
        self._failure: str | None = None
        self._next_reopening = 0.0
        self._covered = 0

    def open(self) -> None:
        self.close()
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        models = Checkpoint(
            self._folder / STATE_FILE, self._every, max_live=self._max_live, allow_pickle=self._allow_pickle
        )
        self._models = self._resources.enter_context(contextlib.closing(models))
        template, notes = models.stored or (self.service.template, {})
        journal = Journal(self._folder / JOURNAL_FILE, notes.get("journal", 0))
        self._journal = self._resources.enter_context(contextlib.closing(journal))
        if "journal" in notes:
            # The options may have changed since, and the journal must be taken as it was.
            times: Any = {name: notes.get(name) for name in ("time_format", "time_unit")}
            before = Service(template, None, notes["positive"], notes["shared"], **times)
            before.use(models)
            before.controls.restore(notes)
            self._replay(before)
            notes = before.controls.export()
        self.service.use(models)
        self.service.controls.restore(notes)
        self.service.adopt_starts(self.service.starts.keys)
        self._commit(erase=True)

    def _replay(self, service: Service) -> None:
        for kind, at, body in self._journal.uncovered():
            try:
                Request.parsed(service, kind, at, body).answer(service)
            except Refusal as refusal:  # Only another release could refuse what this one has taken.
                logger.error("a request in the journal is dropped: %s", refusal)

    def close(self) -> None:
        self._resources.close()

    def fail(self, error: Exception) -> str:
        """Drop the state in memory, and return what to tell clients."""
        self._failure = str(error) if isinstance(error, OSError) else f"an internal error: {error!r}"
        self._next_reopening = time.monotonic() + _SECONDS_BETWEEN_REOPENINGS
        self.service.report("state", f"requests are refused for now: {self._failure}", logging.ERROR)
        self.close()
        return self._failure

    def trouble(self) -> str | None:
        """Why no request can be taken. It first tries to get over an earlier failure."""
        if self._failure is not None and time.monotonic() >= self._next_reopening:
            try:
                self.open()
            except Exception as error:
                return self.fail(error)
            self._failure = None
            logger.warning("requests are taken again")
        return self._failure

    def apply(self, requests: Sequence[Request]) -> list[Any]:
        """An answer or a `Refusal` for each. The answers must wait for `secure`."""
        refused: dict[int, Refusal] = {}
        results: list[Any] = []
        while len(results) < len(requests):
            place = len(results)
            try:
                results.append(refused.get(place) or requests[place].answer(self.service))
            except PartlyApplied as refusal:
                refused[place] = refusal
                results = []
                self.open()
            except Refusal as refusal:
                results.append(refusal)
        return results

    def secure(self, applied: Sequence[Request]) -> None:
        """Make these last. It may run in another thread, if nothing else is called meanwhile."""
        if any(request.erases for request in applied):
            self._commit(erase=True)  # The journal holds the entity's events, and must not hold its name.
        elif applied:
            self._journal.append(applied)

    def checkpoint_if_due(self) -> None:
        if self._failure is None and self._journal.last > self._covered and self._models.schedule.is_due():
            self._commit(erase=False)

    def checkpoint(self) -> None:
        if self._failure is None:
            self._commit(erase=True)

    def _commit(self, *, erase: bool) -> None:
        service = self.service
        notes = {"journal": self._journal.last, "positive": service.positive, "shared": service.shared}
        self._models.commit(service.template, notes | service.times.notes | service.controls.export())
        self._covered = self._journal.last
        self._journal.clear(erase=erase)
