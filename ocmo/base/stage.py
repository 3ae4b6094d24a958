from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import Any, Protocol

from ocmo.base.maturity import Maturity, Report
from ocmo.base.rows.batches import Batch
from ocmo.base.served import Replay


class Sighting(Protocol):
    """An event with the features that a stage has added to it."""

    @property
    def event(self) -> Any: ...

    @property
    def inner_memo(self) -> Any:
        """The memo of the model that scored it, if it was served."""

    def memo(self, inner: Any) -> Any:
        """Plain data from which `Stage.recall` gives this again, with the model's memo."""

    def readable(self) -> dict[str, float]:
        """The added figures by name, as counts, days or multiples."""


class Stage:
    """Features that depend on earlier events, and are added before the model sees one.

    Attributes
    ----------
    vectorised
        `replay` may be called. If not, rows go one at a time.
    hears_reports
        It uses the three calls for reports, which are those of a `Scorer`.
    """

    vectorised = True
    hears_reports = False

    def has_nothing_for(self, x: Any) -> bool:
        """A quick test for an event with no time, to which nothing would be added."""
        return False

    def look(self, x: Any, at: float | None) -> Sighting:
        """The event as of now. Changes nothing."""
        raise NotImplementedError

    def recall(self, x: Any, memo: Any, at: float | None) -> Sighting:
        """The event as it was served; or as of now, if there is no memo or another kind of model made it."""
        raise NotImplementedError

    def commit(self, seen: Any) -> None:
        """Count an event that the model has accepted."""
        raise NotImplementedError

    def hear(self, seen: Any, label: Any, w: float) -> None:
        """Learn a label. An event that was never served is counted first."""
        raise NotImplementedError

    def await_report(self, x: Any, memo: Any) -> None:
        """An event that was just served will be reported if it is positive. Its `memo` may be added to."""

    def hear_report(self, x: Any, report: Report) -> None:
        """A report has come, or has been taken back."""

    def follow_maturity(self, maturity: Maturity) -> None:
        """How far silence can be trusted by now."""

    def forget(self, feature: Hashable, value: Any) -> None:
        """Erase an entity's history."""

    def replay(self, replay: Replay, *, only_looks: bool = False) -> Batch:
        """Take the steps, and return the rows as each was served."""
        raise NotImplementedError

    def warm_up(self, *, arrays: bool) -> None:
        """Load its kernels."""

    def export(self) -> dict[str, Any]:
        raise NotImplementedError

    def restore(self, exported: Mapping[str, Any]) -> None:
        raise NotImplementedError
