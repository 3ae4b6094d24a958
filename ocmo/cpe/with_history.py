from __future__ import annotations

from collections.abc import Collection, Hashable, Iterator
from typing import Any

from river import base

from ocmo.common.checks import Allowed, Setting
from ocmo.cpe.staged import Staged
from ocmo.features.calendar import name_of
from ocmo.features.history_and_reports import HistoryAndReports

_NAMES: Allowed[Any] = Allowed(
    "a list of feature names or None",
    lambda names: names is None or isinstance(names, list | tuple | set | frozenset),
    lambda names: None if names is None else sorted(names, key=name_of),
)


class WithHistory(Staged):
    """Gives any model the features that `Boosted` makes for itself.

    These are the hour and weekday of `at` and of each datetime, and the days between them; and for each
    string, its label rate at three memories, how common it is, its counts in the last day and hour, and
    the time since it was last seen. A late label is learned with the features as they were served. They
    take 16 MB at most, for the 262,144 strings that matter most.

    Where only positives are reported, it also hears of each report at once. The model then gets each id's
    reports this week and this month, its report rates against the stream's, and how far each amount is above
    the id's usual. Those take 47 MB more at most, and rows then go one at a time.

    Parameters
    ----------
    model
        One of `ocmo.cpe`, or a river classifier or pipeline. It still gets the strings, but no datetimes.
    ids, amounts
        The features that get figures from reports: up to 12 ids, which may be numbers, and 8 amounts. By
        default the strings, and the numbers that take many values and are not negative.
    pos_label
        The positive label. False/True, 0/1, -1/+1 and no/yes need none.

    Examples
    --------
    >>> import ocmo
    >>> from ocmo import cpe
    >>> model = ocmo.ThresholdClassifier(cpe.WithHistory(cpe.Logistic()))
    >>> event = {"card": "4929", "amount": 950.0}
    >>> served = model.serve_one(event, at="2025-01-31T09:30:00Z")
    >>> model.learn_one(event, True, served=served)
    >>> "@at:hour" in model.classifier.model.strengths()
    True
    """

    state_version = 2
    ids = Setting(_NAMES, mutable=False)
    amounts = Setting(_NAMES, mutable=False)

    def __init__(
        self,
        model: base.Estimator,
        *,
        ids: Collection[Hashable] | None = None,
        amounts: Collection[Hashable] | None = None,
        pos_label: Any = None,
    ) -> None:
        self.ids = ids
        self.amounts = amounts
        super().__init__(model, HistoryAndReports(self.ids, self.amounts), pos_label)

    @staticmethod
    def upgrade_state(state: dict[str, Any], version: int) -> None:
        """Version 2 may have a history of reports."""
        state["learned"]["history"] = {**state["learned"]["history"], "reports": None}

    @classmethod
    def _unit_test_params(cls) -> Iterator[dict[str, Any]]:
        from ocmo.cpe.logistic import Logistic

        yield {"model": Logistic()}
