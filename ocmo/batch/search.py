from __future__ import annotations

import functools
import itertools
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import numpy.typing as npt

from ocmo.base.labels import Labels
from ocmo.batch._ngd import ascend
from ocmo.common.checks import agreed, as_numbers, check_weights, choice, integer, number
from ocmo.metrics import ConfusionMatrix, Goal, RecallAtPrecision
from ocmo.metrics.cuts import search_sorted
from ocmo.metrics.names import MetricLike, as_objective


@dataclass(frozen=True)
class SearchResult:
    """What `best_threshold` found.

    Attributes
    ----------
    threshold
        Positive means `score > threshold`.
    value, confusion
        The metric and the confusion matrix there, on the scores searched.
    threshold_interval, value_interval
        Bootstrap percentile intervals as `(low, high)`, or None if none was asked for.
    """

    threshold: float
    value: float
    confusion: ConfusionMatrix
    threshold_interval: tuple[float, float] | None = None
    value_interval: tuple[float, float] | None = None


def _resamples(positives: np.ndarray, seed: int) -> Iterator[np.ndarray]:
    """How often each event is drawn. A resample of one class has no best threshold, so it is skipped."""
    rng = np.random.default_rng(seed)
    count = len(positives)
    while True:
        drawn = rng.integers(count, size=count)
        if 0 < np.count_nonzero(positives[drawn]) < count:
            yield np.bincount(drawn, minlength=count)


def _checked_events(scores: Any, y: Any, w: Any, pos_label: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    scores = as_numbers("scores", scores)
    _, positives = Labels(pos_label).read_many(y, len(scores))
    weights = check_weights(w, len(scores))
    if len(scores) == 0:
        raise ValueError("the input is empty: a threshold needs scores of both classes")
    if not (finite := np.isfinite(scores)).all():
        row = int(finite.argmin())
        found = "NaN" if np.isnan(scores[row]) else scores[row]
        raise ValueError(f"a score must be a finite number, got {found} in row {row}")
    if not weights.any():
        raise ValueError("every weight is zero: a threshold needs scores of both classes")
    if w is not None and not (counted := weights > 0).all():
        scores = scores[counted]
        positives = positives[counted]
        weights = weights[counted]
    if positives.all() or not positives.any():
        missing = "negative" if positives.any() else "positive"
        raise ValueError(f"y has one class only: a threshold needs both, and no {missing} has any weight")
    return scores, positives, weights


def best_threshold(
    scores: npt.ArrayLike,
    y: npt.ArrayLike,
    metric: MetricLike = "f1",
    *,
    w: npt.ArrayLike | None = None,
    method: str = "exact",
    pos_label: Any = None,
    bootstrap: int = 0,
    confidence: float = 0.95,
    seed: int = 0,
) -> SearchResult:
    """The best threshold for scores at rest. Use scores of rows that the model was not trained on.

    Parameters
    ----------
    scores, y, w
        A score, a label and optionally a weight for each event.
    metric
        A metric or, for the exact search, a goal. If no cut reaches a precision floor, the result
        alerts on nothing and a warning says so.
    method
        "exact" sorts once, tries every cut and places the best halfway between two scores, which may
        be any finite numbers. "ngd" is Algorithm 1 of Yan et al., for calibrated probabilities: from
        0.5 it steps by the sign of the gradient, halving the step at each turn.
    pos_label
        The positive label. False/True, 0/1, -1/+1 and no/yes need none.
    bootstrap, confidence, seed
        Repeat the search on this many resamples, for intervals of this coverage. Each resample's
        value is at its own best threshold, so like `value` it leans optimistic.

    Examples
    --------
    >>> from ocmo import batch
    >>> result = batch.best_threshold([0.01, 0.02, 0.04, 0.1, 0.3], [0, 0, 1, 0, 1], "f1")
    >>> result.threshold, result.value
    (0.03, 0.8)
    """
    objective = as_objective(metric)
    method = choice("exact", "ngd").check("best_threshold: method", method)
    bootstrap = integer(0).check("best_threshold: bootstrap", bootstrap)
    confidence = number(0, 1, ends="()").check("best_threshold: confidence", confidence)
    seed = integer(0).check("best_threshold: seed", seed)
    pos_label = agreed("best_threshold", {"pos_label": pos_label, "the metric": objective.pos_val})
    scores, positives, weights = _checked_events(scores, y, w, pos_label)
    search: Callable[[np.ndarray], tuple[float, tuple[float, ...]]]
    if method == "exact":
        search = functools.partial(search_sorted, objective, np.argsort(scores), scores, positives)
    elif isinstance(objective, Goal):
        raise ValueError(
            f"method='ngd' needs a gradient, and {type(objective).__name__} is a goal: use 'exact'"
        )
    elif scores.min() < 0 or scores.max() > 1:
        raise ValueError("method='ngd' needs probabilities in [0, 1]: use 'exact' for other scores")
    else:
        search = functools.partial(ascend, objective, scores, positives)

    threshold, cells = search(weights)
    tp, *_ = cells
    if isinstance(objective, RecallAtPrecision) and tp == 0:
        warnings.warn(
            f"no threshold reaches a precision of {objective.precision:g}, so nothing is alerted",
            stacklevel=2,
        )
    intervals = []
    if bootstrap:
        draws = itertools.islice(_resamples(positives, seed), bootstrap)
        found = [(cut, objective.at(*matrix)) for cut, matrix in (search(weights * drawn) for drawn in draws)]
        ends = np.quantile(found, [(1 - confidence) / 2, (1 + confidence) / 2], axis=0, method="nearest")
        intervals = [(low, high) for low, high in ends.T.tolist()]
    return SearchResult(threshold, objective.at(*cells), ConfusionMatrix.of(*cells), *intervals)
