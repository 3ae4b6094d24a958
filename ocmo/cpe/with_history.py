from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from river import base

from ocmo.cpe.staged import Staged
from ocmo.features.history import History


class WithHistory(Staged):
    """Gives any model the features that `Boosted` makes for itself.

    These are the hour and weekday of `at` and of each datetime, and the days between them; and for each
    string, its label rate at three memories, how common it is, its counts in the last day and hour, and
    the time since it was last seen. A late label is learned with the features as they were served. They
    take 16 MB at most, for the 262,144 strings that matter most.

    Parameters
    ----------
    model
        One of `ocmo.cpe`, or a river classifier or pipeline. It still gets the strings, but no datetimes.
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

    def __init__(self, model: base.Estimator, *, pos_label: Any = None) -> None:
        super().__init__(model, History(), pos_label)

    @classmethod
    def _unit_test_params(cls) -> Iterator[dict[str, Any]]:
        from ocmo.cpe.logistic import Logistic

        yield {"model": Logistic()}
