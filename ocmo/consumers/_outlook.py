"""What the delays of labels say: early estimates of the final figures, and whether a feed has stopped."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ocmo.base.confusion import ratio
from ocmo.base.maturity import DelayCurve, Report

# Small, since a consumer saves these curves at each commit.
_SIZE = 64
# The delay curve is given as the ages by which these shares of the labels come.
_SHARES = (0.1, 0.25, 0.5, 0.75, 0.9, 0.99)
# Blocks are the likeliest positives. So they get no reports if, of at least this many mature ones, a smaller
# share is reported than of the other events.
_FEWEST_BLOCKS = 20


class Outlook:
    """Reviewed alerts are often reported far sooner than what was missed, so each has a curve of its own."""

    def __init__(self, window: float) -> None:
        self.feed = DelayCurve(window, _SIZE)  # Of all labels.
        self._curves = {
            side: DelayCurve(window, _SIZE) for side in ("allow", "review", "block")
        }  # Of positives.

    def add_event(self, band: str, since: float, weight: float) -> None:
        self.feed.add_event(since, weight)
        self._curves[band].add_event(since, weight)

    def add_report(self, band: str, report: Report) -> None:
        self._curves[band].add_report(report)

    def review(self, now: float) -> dict[str, str | None]:
        """Each kind of trouble that has been looked for, in words if it is there."""
        if self.feed.n_events:
            self.feed.update(now)
        for curve in self._curves.values():
            if curve.n_events:
                curve.tidy(now)
        return {"feed": self._feed_trouble(), "blocks": self._block_trouble(now)}

    def _feed_trouble(self) -> str | None:
        if not self.feed.has_stopped:
            return None
        return (
            f"the labels have stopped: by their usual delays {self.feed.overdue:,.0f} should have come since "
            "the last one. Check their feed before the window passes, when its silence becomes final"
        )

    def _block_trouble(self, now: float) -> str | None:
        blocks, others = self._curves["block"], (self._curves["allow"], self._curves["review"])
        if blocks.n_events == 0:
            return None
        maturity = self.feed.maturity(now)
        rate = ratio(
            sum(curve.reported for curve in others), sum(curve.matured(maturity) for curve in others)
        )
        matured = blocks.matured(maturity)
        if matured < _FEWEST_BLOCKS or blocks.reported >= rate * matured:
            return None
        return (
            f"blocks get no reports ({blocks.reported:,.0f} of {blocks.n_events:,.0f} did), so they are "
            "learned as good and blocking shuts itself off. Set holdout= to let a share through"
        )

    def figures(self, now: float) -> dict[str, Any]:
        """Of all events so far, with the reports that are still to come."""
        positives = {
            band: curve.rate(curve.maturity(now)) * curve.n_events if curve.reported else 0.0
            for band, curve in self._curves.items()
        }
        caught = positives["review"] + positives["block"]
        maturity = self.feed.maturity(now)
        return {
            "early_precision": ratio(
                caught, self._curves["review"].n_events + self._curves["block"].n_events
            ),
            "early_recall": ratio(caught, caught + positives["allow"]),
            "delay_curve": [[maturity.age_at(share), share] for share in _SHARES]
            if maturity.n_reports
            else [],
        }

    def export(self) -> dict[str, Any]:
        curves = {"feed": self.feed, **self._curves}
        return {name: curve.export() for name, curve in curves.items() if curve.n_events}

    def restore(self, exported: Mapping[str, Any]) -> None:
        for name, curve in {"feed": self.feed, **self._curves}.items():
            if name in exported:
                curve.restore(exported[name])
