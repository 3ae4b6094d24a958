from __future__ import annotations

import copy
from typing import Any, ClassVar, Self

import numpy as np
from sklearn import get_config
from sklearn.base import BaseEstimator, ClassifierMixin, MetaEstimatorMixin, clone
from sklearn.model_selection import StratifiedShuffleSplit, check_cv
from sklearn.utils import _safe_indexing, get_tags, indexable
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping, process_routing
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d

from ocmo.batch.search import best_threshold
from ocmo.common.checks import agreed, check_weights, choice, number, plain
from ocmo.metrics.names import MetricLike, as_objective
from ocmo.thresholds.alignment import aligned_many


def _response_method(estimator: Any) -> str:
    for method in ("predict_proba", "decision_function"):
        if hasattr(estimator, method):
            return method
    raise TypeError(
        f"{type(estimator).__name__} gives no scores: it needs predict_proba or decision_function"
    )


class TunedThreshold(ClassifierMixin, MetaEstimatorMixin, BaseEstimator):
    """A scikit-learn classifier that cuts another one's scores where a metric or goal is best.

    Parameters
    ----------
    estimator
        Any binary classifier with `predict_proba` or `decision_function`.
    metric
        A metric or a goal, as for `best_threshold`.
    cv
        Where the scores for the search come from. A number of folds or a splitter: cross-validation,
        after which the estimator is fitted on all rows. A float: the random split of Yan et al., which
        holds out that share and fits on the rest. "prefit": the estimator as it is, on the rows given.
        `clone` unfits a prefit estimator, so inside a search wrap it in `FrozenEstimator`.
    method
        "exact" or "ngd", as for `best_threshold`.
    pos_label
        The positive label. By default the greater of the two.
    proba
        "aligned" shifts the odds of `predict_proba` so that its argmax is `predict`; "raw" does not.
    random_state
        Seeds the random split.

    Attributes
    ----------
    estimator_
        The fitted estimator.
    classes_, pos_label_
        The two labels, and the positive one.
    threshold_, value_
        The threshold, and the metric on the scores that it was found on.

    Examples
    --------
    >>> from sklearn.datasets import make_classification
    >>> from sklearn.linear_model import LogisticRegression
    >>> from sklearn.metrics import f1_score
    >>> from ocmo import batch
    >>> X, y = make_classification(6000, weights=[0.95], class_sep=0.6, random_state=0)
    >>> for model in LogisticRegression(), batch.TunedThreshold(LogisticRegression(), "f1"):
    ...     print(round(f1_score(y[4000:], model.fit(X[:4000], y[:4000]).predict(X[4000:])), 2))
    0.02
    0.29
    """

    __metadata_request__fit: ClassVar = {"sample_weight": True}  # The search itself uses the weights.

    def __init__(
        self,
        estimator: Any,
        metric: MetricLike = "f1",
        *,
        cv: Any = 5,
        method: str = "exact",
        pos_label: Any = None,
        proba: str = "aligned",
        random_state: Any = None,
    ) -> None:
        self.estimator = estimator
        self.metric = metric
        self.cv = cv
        self.method = method
        self.pos_label = pos_label
        self.proba = proba
        self.random_state = random_state

    def fit(self, X: Any, y: Any, **params: Any) -> Self:
        """Fit the estimator and find the threshold.

        `sample_weight` counts in both, `groups` goes to the splitter, and the rest to the estimator.
        """
        choice("aligned", "raw").check("TunedThreshold: proba", self.proba)
        choice("exact", "ngd").check("TunedThreshold: method", self.method)
        metric = as_objective(self.metric)
        if y is None:
            raise ValueError("TunedThreshold requires y to be passed, but the target y is None")
        X, y = indexable(X, column_or_1d(y, warn=True))
        classes = _two_classes(y)
        positive = agreed("TunedThreshold", {"pos_label": self.pos_label, "the metric": metric.pos_val})
        if positive is not None and positive not in classes.tolist():
            raise ValueError(f"the positive label {positive!r} is not among the labels {classes.tolist()}")
        column = 1 if positive is None else classes.tolist().index(positive)
        weights = check_weights(params.get("sample_weight"), len(y))
        if len(np.unique(y[weights > 0])) < 2:
            raise ValueError("y has one class only once rows with a sample_weight of zero are left out")

        estimator, rows, responses = self._held_out_responses(X, y, params)
        if np.asarray(getattr(estimator, "classes_", classes)).tolist() != classes.tolist():
            raise ValueError(f"the estimator knows the labels {estimator.classes_}, and y has {classes}")
        is_positive = y[rows] == classes[column]
        found = best_threshold(
            _scores(responses, column),
            is_positive,
            metric,
            w=weights[rows],
            method=self.method,
            pos_label=True,
        )
        self.estimator_ = estimator
        self.classes_ = classes
        self.pos_label_ = classes[column]
        self.threshold_ = found.threshold
        self.value_ = found.value
        return self

    def _held_out_responses(
        self, X: Any, y: np.ndarray, params: dict[str, Any]
    ) -> tuple[Any, Any, np.ndarray]:
        """The fitted estimator, some rows, and responses on them by a model that had not seen them."""
        method = _response_method(self.estimator)
        if isinstance(self.cv, str) and self.cv == "prefit":
            if unused := sorted(params.keys() - {"sample_weight"}):
                raise ValueError(f"cv='prefit' fits no estimator, so it has no use for {', '.join(unused)}")
            check_is_fitted(self.estimator)
            return self.estimator, slice(None), getattr(self.estimator, method)(X)
        for_split = {"groups": params.pop("groups", None)}
        if get_config()["enable_metadata_routing"]:
            routed = process_routing(
                self, "fit", **params, **{n: v for n, v in for_split.items() if v is not None}
            )
            params = routed.estimator.fit
            for_split = routed.splitter.split
        one_split = isinstance(self.cv, float | np.floating)
        pairwise = get_tags(self.estimator).input_tags.pairwise  # Then columns stand for training rows.
        if one_split and pairwise:
            raise ValueError("with a precomputed kernel or distances, give cv as folds or as 'prefit'")
        if one_split:
            share = number(0, 1, ends="()").check("TunedThreshold: cv, as a share to hold out,", self.cv)
            splitter = StratifiedShuffleSplit(1, test_size=share, random_state=self.random_state)
        else:
            splitter = check_cv(self.cv, y, classifier=True)
        rows = []
        responses = []
        for fitted_on, held_out in splitter.split(X, y, **for_split):
            if len(np.unique(y[fitted_on])) < 2:
                raise ValueError(
                    "a split of cv leaves one class only to fit on: give more rows of the rare class, "
                    "or another cv"
                )
            X_fit = _safe_indexing(X, fitted_on)
            X_held_out = _safe_indexing(X, held_out)
            if pairwise:
                X_fit = _safe_indexing(X_fit, fitted_on, axis=1)
                X_held_out = _safe_indexing(X_held_out, fitted_on, axis=1)
            for_rows = {name: _rows_of(value, fitted_on, len(y)) for name, value in params.items()}
            estimator = clone(self.estimator).fit(X_fit, y[fitted_on], **for_rows)
            rows.append(held_out)
            responses.append(getattr(estimator, method)(X_held_out))
        if not rows:
            raise ValueError("cv gave no splits; a generator of them can be used only once")
        if not one_split:
            estimator = clone(self.estimator).fit(X, y, **params)
        return estimator, np.concatenate(rows), np.concatenate(responses)

    def get_metadata_routing(self) -> MetadataRouter:
        """With scikit-learn's routing on, the estimator and the splitter get what they request."""
        router = MetadataRouter(owner=type(self).__name__).add_self_request(self)
        router.add(estimator=self.estimator, method_mapping=MethodMapping().add(caller="fit", callee="fit"))
        return router.add(splitter=self.cv, method_mapping=MethodMapping().add(caller="fit", callee="split"))

    @property
    def _column(self) -> int:
        return int(self.classes_[1] == self.pos_label_)

    def _score(self, X: Any) -> np.ndarray:
        check_is_fitted(self, "threshold_")
        return _scores(getattr(self.estimator_, _response_method(self.estimator_))(X), self._column)

    def predict(self, X: Any) -> np.ndarray:
        """The positive label where the score is above the threshold."""
        alerts = self._score(X) > self.threshold_
        return self.classes_[np.where(alerts, self._column, 1 - self._column)]

    @available_if(lambda self: hasattr(self.estimator, "predict_proba"))
    def predict_proba(self, X: Any) -> np.ndarray:
        """A column for each of `classes_`; see `proba`."""
        positive = self._score(X)
        if self.proba == "aligned":
            positive = aligned_many(positive, self.threshold_, unbounded=False)
        return np.column_stack([1 - positive, positive] if self._column else [positive, 1 - positive])

    @available_if(lambda self: not hasattr(self.estimator, "predict_proba"))
    def decision_function(self, X: Any) -> np.ndarray:
        """The estimator's own, shifted so that the threshold lands on zero."""
        return (self._score(X) - self.threshold_) * (1 if self._column else -1)

    @property
    def n_features_in_(self) -> int:
        """As for the fitted estimator."""
        return self.estimator_.n_features_in_

    @property
    def feature_names_in_(self) -> np.ndarray:
        """As for the fitted estimator."""
        return self.estimator_.feature_names_in_

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        tags.input_tags = copy.deepcopy(get_tags(self.estimator).input_tags)
        return tags


def _two_classes(y: np.ndarray) -> np.ndarray:
    if len(y) == 0:
        raise ValueError("the input is empty: a threshold needs rows of both classes")
    check_classification_targets(y)
    classes = np.unique(y)
    if len(classes) == 1:
        raise ValueError(f"y has one class only, {plain(classes[0])!r}: a threshold needs both")
    if len(classes) > 2:
        raise ValueError(f"Only binary classification is supported. y has {len(classes)} classes.")
    return classes


def _rows_of(parameter: Any, rows: np.ndarray, n_rows: int) -> Any:
    per_row = (
        hasattr(parameter, "__len__") and not isinstance(parameter, str | dict) and len(parameter) == n_rows
    )
    return _safe_indexing(parameter, rows) if per_row else parameter


def _scores(responses: Any, column: int) -> np.ndarray:
    responses = np.asarray(responses, dtype=np.float64)
    if responses.ndim == 2:
        return responses[:, column]
    return responses if column else -responses
