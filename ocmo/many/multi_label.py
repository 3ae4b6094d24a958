from __future__ import annotations

from typing import Any

import numpy as np
from river import base

from ocmo.base import Rule
from ocmo.base.classes import MAX_LABELS, Truth
from ocmo.base.rows.batches import Batch
from ocmo.common.checks import Setting, integer, optional
from ocmo.features import Reader
from ocmo.many.choices import Choices, in_order
from ocmo.many.classifier import ManyClassifier
from ocmo.thresholds.alignment import aligned

_HAIR = 1e-9  # Keeps a probability off 0.5.


class _Answer(dict[Any, bool]):
    """river's metrics look up each true label, even one that no model can have known of."""

    def __missing__(self, label: Any) -> bool:
        return False


class MultiLabelClassifier(ManyClassifier, base.MultiLabelClassifier):
    """A model that scores each label, and a rule that picks those which add to the metric.

    An event's labels are a dict of booleans, as in river, or a list of those that it has. Many events' are a
    matrix. New labels may come at any time, up to 10,000.

    Parameters
    ----------
    classifier
        One of `ocmo.cpe`, a river classifier, or a pipeline that ends in one. By default `cpe.Logistic()`.
        Unless it is a multi-label one, it is copied for each label, untrained.
    metric
        "macro_" or "micro_" before one of `ocmo.metrics`, such as "micro_f1" or "macro_hmean".
    k
        Give each event exactly this many labels, once that many are known.
    rule
        `thresholds.OMMA()` for the paper's rule, which trusts the model's probabilities, or
        `thresholds.Fixed()` for one cut.
    proba
        "aligned" shifts each label's odds so that its threshold lands on 0.5. "raw" gives the model's own.
    features
        A `features.Reader`, which says how to read raw events.

    Examples
    --------
    >>> import ocmo
    >>> model = ocmo.MultiLabelClassifier(metric="micro_f1")
    >>> for n in range(300):
    ...     x = {"cost": n * 37 % 100, "days": n * 11 % 30}
    ...     model.learn_one(x, {"dear": x["cost"] > 70, "late": x["days"] > 20})
    >>> model.predict_one({"cost": 95, "days": 3})
    {'dear': True, 'late': False}
    """

    _exclusive = False
    k = Setting(optional(integer(1, MAX_LABELS)))

    def __init__(
        self,
        classifier: base.Estimator | None = None,
        metric: Any = "macro_f1",
        k: int | None = None,
        *,
        rule: Rule | None = None,
        proba: str = "aligned",
        features: Reader | None = None,
    ) -> None:
        self.k = k
        super().__init__(classifier, metric, rule, proba, features)

    @property
    def _k(self) -> int:
        return self.k or 0

    def predict_one(self, x: dict[Any, Any], **kwargs: Any) -> dict[Any, bool]:
        """For each label, whether the event gets it. It only looks."""
        chosen, _ = self._chooser.choose(self._scores_for(x, kwargs))
        answer = _Answer(self.labels.none_set)
        for code in chosen.nonzero()[0].tolist():
            answer[self._codebook.names[code]] = True
        return answer

    def answer_for(self, truth: Truth) -> dict[Any, bool]:
        answer = _Answer(self.labels.none_set)
        for name in truth:
            answer[name] = True
        return answer

    def _table_of(self, batch: Batch, choices: Choices) -> Any:
        names = list(dict.fromkeys([*self.classes, *choices.names]))
        return batch.table_like_input(in_order(choices.chosen, choices.names, names), names)

    def _probabilities(self, scores: np.ndarray) -> np.ndarray:
        if self.proba == "raw":
            return scores.astype(float)
        _, chosen, probabilities, thresholds = self._chooser.weigh(scores)
        pairs = zip(probabilities.tolist(), thresholds.tolist(), strict=True)
        shares = np.array([aligned(probability, threshold, False) for probability, threshold in pairs])
        # The last of `k` labels is exactly at its threshold.
        return np.where(chosen, np.maximum(shares, 0.5 + _HAIR), np.minimum(shares, 0.5 - _HAIR))

    def predict_proba_one(self, x: dict[Any, Any], **kwargs: Any) -> dict[Any, dict[bool, float]]:
        """For each label, the probability of False and of True; see `proba`."""
        found = self._by_name(self._probabilities(self._scores_for(x, kwargs)))
        shares = dict.fromkeys(self.labels.places, 0.0) | found
        return {label: {False: 1 - share, True: share} for label, share in shares.items()}
