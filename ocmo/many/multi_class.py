from __future__ import annotations

from typing import Any

import numpy as np
from river import base

from ocmo.base import Rule
from ocmo.base.classes import Truth
from ocmo.base.rows.batches import Batch
from ocmo.features import Reader
from ocmo.many.choices import Choices
from ocmo.many.classifier import ManyClassifier

_JUST_BELOW_ONE = 1 - 1e-9


class MultiClassClassifier(ManyClassifier, base.MiniBatchClassifier):
    """A model that scores each class, and a rule that picks the one which adds most to the metric.

    New classes may come at any time, up to 1,000. Before the first label it answers None.

    Parameters
    ----------
    classifier
        One of `ocmo.cpe`, a river classifier, or a pipeline that ends in one. By default `cpe.Logistic()`.
        One that knows only two classes is copied for each, untrained.
    metric
        "macro_f1", or "macro_" before another of `ocmo.metrics`; "balanced_accuracy", "gmean", "hmean" or
        "qmean", of the recalls; "accuracy"; or a `metrics.CostMatrix`.
    rule
        `thresholds.OMMA()` for the paper's rule, which trusts the model's probabilities, or
        `thresholds.Fixed()` for the likeliest class.
    proba
        "aligned" shifts the probabilities so that the decision has the highest, because much of river takes
        that for the decision. "raw" gives the model's own.
    features
        A `features.Reader`, which says how to read raw events.

    Examples
    --------
    >>> from river import datasets, evaluate, metrics
    >>> import ocmo
    >>> model = ocmo.MultiClassClassifier(metric="macro_f1")
    >>> evaluate.progressive_val_score(datasets.ImageSegments(), model, metrics.MacroF1())
    MacroF1: 8...%
    """

    _exclusive = True

    def __init__(
        self,
        classifier: base.Estimator | None = None,
        metric: Any = "macro_f1",
        *,
        rule: Rule | None = None,
        proba: str = "aligned",
        features: Reader | None = None,
    ) -> None:
        super().__init__(classifier, metric, rule, proba, features)

    @property
    def _multiclass(self) -> bool:
        return True

    def predict_one(self, x: dict[Any, Any], **kwargs: Any) -> Any:
        """The class, or None before the first label. It only looks."""
        chosen, best = self._chooser.choose(self._scores_for(x, kwargs))
        return self._codebook.names[best] if len(chosen) else None

    def answer_for(self, truth: Truth) -> Any:
        return truth[0] if truth else None

    def _table_of(self, batch: Batch, choices: Choices) -> Any:
        # A row with no class gets the last column, which is None.
        columns = np.pad(choices.chosen, [(0, 0), (0, 1)], constant_values=True).argmax(axis=1)
        names = [*choices.names, None][: columns.max(initial=0) + 1]
        kinds = set(map(type, names))
        is_plain = len(kinds) == 1 and kinds <= {bool, int, float, str}
        answers = np.array(names) if is_plain else np.fromiter(names, object)
        return batch.like_input(answers[columns], "prediction")

    def _probabilities(self, scores: np.ndarray) -> np.ndarray:
        shares = scores.astype(float)
        if self.proba == "aligned" and len(scores):
            best, _, probabilities, thresholds = self._chooser.weigh(scores)
            # How near each class is to being chosen, kept below the winner whatever the rounding.
            shares = np.divide(
                probabilities, thresholds, out=np.zeros(len(scores)), where=thresholds > probabilities
            )
            shares = np.minimum(shares, _JUST_BELOW_ONE)
            shares[best] = 1.0
        return shares / max(shares.sum(), 1e-300)

    def predict_proba_one(self, x: dict[Any, Any], **kwargs: Any) -> dict[Any, float]:
        """A probability for each class that has been learned; see `proba`."""
        return self._by_name(self._probabilities(self._scores_for(x, kwargs)))
