"""What may change a decision between the rule's proposal and its commit: bounds, and sampling for labels."""

from __future__ import annotations

import dataclasses

from ocmo.base import Request, Rule, Served
from ocmo.common.checks import MAX_WEIGHT
from ocmo.consumers._bounds import Bounds


def band_of(served: Served) -> str:
    """Without bands, an alert counts as a review."""
    return served.band or ("review" if served.alert else "allow")


@dataclasses.dataclass(slots=True)
class Operator:
    """The `Overrule` for one event.

    Exploring alerts on a share of the events that would be allowed, and a holdout lets a share of the blocks
    through. Either way the event is given the opposite decision so that it gets a label, and then stands in
    for those like it, which get none. `draw` is its own number in [0, 1).
    """

    rule: Rule
    bounds: Bounds | None
    explore: float
    holdout: float
    draw: float
    is_reversed: bool = False
    _chance: float | None = None  # That an event like this one gets a label. None until it has acted.
    _wanted_band: str | None = None

    def __call__(self, request: Request, served: Served) -> None:
        if self.bounds is not None:
            self.bounds.overrule(self.rule, request, served)
        is_block = served.alert and served.band in (None, "block")
        share = self.holdout if is_block else 0.0 if served.alert else self.explore
        self._chance = share or 1.0
        self.is_reversed = self.draw < share
        if self.is_reversed:
            self._wanted_band = served.band
            served.set_alert(not served.alert)
        elif share:
            self._chance = 0.0

    def finish(self, served: Served, weight: float) -> float:
        """After the commit. The rule learns of the decision that it wanted, with the weight returned."""
        if self._chance is None:  # A subclass's `serve_one` has not passed this on.
            self(Request(served.score, at=served.at), served)
        if self.is_reversed:
            served.alert = not served.alert
            served.band = self._wanted_band
        return min(weight / self._chance, MAX_WEIGHT) if self._chance else 0.0
