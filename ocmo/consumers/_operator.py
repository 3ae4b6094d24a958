"""What may change a decision between the rule's proposal and its commit: bounds, and exploring."""

from __future__ import annotations

import dataclasses

from ocmo.base import Request, Rule, Served
from ocmo.consumers._bounds import Bounds


@dataclasses.dataclass(slots=True)
class Operator:
    """The `Overrule` for one event. If it `is_drawn`, it is explored unless it gets an alert anyway."""

    rule: Rule
    bounds: Bounds | None
    is_drawn: bool
    has_acted: bool = False
    has_explored: bool = False

    def __call__(self, request: Request, served: Served) -> None:
        self.has_acted = True
        if self.bounds is not None:
            self.bounds.overrule(self.rule, request, served)
        if self.is_drawn and not served.alert:
            self.has_explored = True
            served.set_alert(True)

    def finish(self, served: Served) -> None:
        """After the commit. An explored event stands in for those with no alert, so it is learned as one."""
        if not self.has_acted:  # A subclass's `serve_one` has not passed this on.
            self(Request(served.score, at=served.at), served)
        if self.has_explored:
            served.set_alert(False)
