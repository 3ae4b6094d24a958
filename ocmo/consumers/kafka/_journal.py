"""The messages that a joiner has taken since its snapshot. Taking them again gives the same joiner."""

from __future__ import annotations

import json
import logging
from typing import Any

from ocmo.consumers._messages import Message, encoded
from ocmo.consumers.joiner import LabelJoiner
from ocmo.consumers.service import BadMessage, Service

logger = logging.getLogger("ocmo.consumers")

# Recovery replays them, which for so many takes `Boosted` some seconds.
MOST_MESSAGES = 20_000

# Messages that were taken in a row, and all else that bore on what they did.
Run = dict[str, Any]


def circumstances(service: Service, joiner: LabelJoiner) -> Run:
    """What bears on the next messages, and is no part of a saved joiner."""
    positive = service.template.model.labels.declared if service.positive is None else service.positive
    has_positive = positive is not None and joiner.model.active_rule.has_threshold
    return {
        "positive": str(positive) if has_positive else None,
        "shared": service.shared,
        "imposed_metric": joiner._imposed_metric,
        **service.controls.export(),
    }


class Journal:
    def __init__(self) -> None:
        self._count = 0
        self._runs: list[tuple[Run, list[Message]]] = []

    def add(self, before: Run, messages: list[Message]) -> None:
        """`before` are the `circumstances` as the first of them came."""
        self._count += len(messages)
        if self._count > MOST_MESSAGES:
            self._runs = []
        elif self._runs and self._runs[-1][0] == before:
            self._runs[-1][1].extend(messages)
        elif messages:
            self._runs.append((before, messages))

    def take(self) -> list[Run]:
        """The runs since the last call, as plain data. There are none once the journal is too long."""
        runs = [run | {"messages": encoded(list(map(tuple, messages)))} for run, messages in self._runs]
        self._runs = []
        return runs


def replay(joiner: LabelJoiner, runs: list[Run]) -> None:
    if not runs:
        return
    # All runs since a snapshot are from one start of the consumer.
    service = Service(joiner, None, runs[0]["positive"], runs[0]["shared"])
    log = joiner._health.log
    service.adopt(joiner, "")
    joiner._health.log = lambda _kind, _trouble: None  # Each was logged the first time.
    for run in runs:
        service.controls.restore(run)
        joiner._imposed_metric = run["imposed_metric"]
        for values in json.loads(run["messages"]):
            message = Message(*values)
            try:
                service.apply(joiner, message.key or "", message)
            except BadMessage as error:  # A later release may refuse what an earlier one took.
                logger.error("the stored message %r is now refused: %s", message.id, error)
    joiner._health.log = log
    joiner._imposed = None
