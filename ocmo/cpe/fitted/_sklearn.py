"""scikit-learn's estimators, with whatever is inside a pipeline, a search, a calibrator or an ensemble."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from sklearn import calibration, compose, feature_extraction, impute, pipeline, preprocessing, utils
from sklearn.feature_extraction import text

from ocmo.base.links import logit
from ocmo.base.scorer import NoReasons
from ocmo.cpe.fitted._adapter import Adapter, Reasons, real_names
from ocmo.cpe.fitted._columns import Category, Column, Dropped, Encoded, LikelyCategory, Number
from ocmo.cpe.fitted._layouts import DictLayout, Layout, TextLayout, underscored
from ocmo.cpe.fitted._libraries import booster_in, libraries_of

_OF_TEXT = (text.CountVectorizer, text.HashingVectorizer)
_OF_DICTS = (feature_extraction.DictVectorizer, feature_extraction.FeatureHasher)
_IMPUTERS = (impute.SimpleImputer, impute.KNNImputer, impute.MissingIndicator)
_DROP = "drop"

Names = Sequence[Any] | None  # None where a step has not said what it hands on.


class ScikitLearn(Adapter):
    def __init__(self, model: Any) -> None:
        super().__init__(model)
        if _is_known(last := model.steps[-1][1] if _is_chain(model) else model):
            utils.validation.check_is_fitted(last)
        self._first = next((step for step, _ in _steps(model, None) if not _passes_on(step)), model)
        tags = None
        with contextlib.suppress(AttributeError):  # A class of the user's need not have tags.
            tags = utils.get_tags(model)
        self.takes_sparse = tags is None or tags.input_tags.sparse or not _is_known(self._first)
        self._scores_outliers_low = (
            self.gives_margins and getattr(tags, "estimator_type", "") == "outlier_detector"
        )
        self.leaves_out_zeros = bool(tags and tags.input_tags.sparse) and not _expects_gaps(self._first)
        if isinstance(self._first, feature_extraction.DictVectorizer):
            self.names = list(_vocabulary(self._first))
        elif self.names is None and _is_chain(model):  # A pipeline may start with "passthrough".
            self.names = _own_names(self._first)
            self.width = self.width or getattr(self._first, "n_features_in_", None)

    def columns(self, names: Sequence[Any], sample: Any) -> list[Column]:
        """The first step that uses a column says what it is."""
        if isinstance(self._first, feature_extraction.DictVectorizer):
            return [Encoded(known) for known in _vocabulary(self._first).values()]
        names = self._inner_names(names)
        sources = _Sources(names)
        found: dict[int, Column] = {}
        dropped = set()
        for step, given in _steps(self.model, names):
            places = [sources.same_as(name) for name in given or ()]
            if step == _DROP:
                dropped.update(places)
                continue
            for place, column in zip(places, _expected_by(step, given or (), sample), strict=False):
                if place is not None:
                    found[place] = _combined(found[place], column) if place in found else column
        return [found.get(place, Dropped() if place in dropped else Column()) for place in range(len(names))]

    def _inner_names(self, names: Sequence[Any]) -> Sequence[Any]:
        """scikit-learn calls an array's columns x0, x1 and so on."""
        return self.names or (names if self.width is None else [f"x{place}" for place in range(len(names))])

    def form(self, columns: Sequence[Column]) -> type[Layout]:
        if isinstance(self._first, _OF_DICTS) and not self.width:
            return DictLayout
        if isinstance(self._first, _OF_TEXT) and not self.width:
            return TextLayout
        return super().form(columns)

    def predict(self, table: Any) -> Any:
        scores = super().predict(table)
        return -scores if self._scores_outliers_low else scores

    def reasons(self, names: Sequence[Any]) -> Reasons:
        names = self._inner_names(names)
        return _reasons(self.model, names, _Sources(names))


class _Sources:
    """Which of the model's columns a later step's feature comes from, going by its name."""

    def __init__(self, names: Sequence[Any]) -> None:
        self.width = len(names)
        self._places = {underscored(name): place for place, name in enumerate(names)}

    def _stems(self, name: Any) -> Iterator[str]:
        """A ColumnTransformer puts "step__" before each name."""
        stem = underscored(name)
        while stem:
            yield stem
            stem = stem.partition("__")[2]

    def same_as(self, name: Any) -> int | None:
        return next((self._places[stem] for stem in self._stems(name) if stem in self._places), None)

    def made_from(self, name: Any) -> int:
        """Also for a feature such as "city_Paris" or "city=Paris"."""
        if (place := self.same_as(name)) is not None:
            return place
        for stem in self._stems(str(name).replace("missingindicator_", "")):
            for end in range(len(stem), 0, -1):
                if stem[end : end + 1] in ("", "_", "=") and stem[:end] in self._places:
                    return self._places[stem[:end]]
        raise NoReasons(f"the pipeline's feature {name!r} cannot be credited to one feature of the event")


def _held(model: Any) -> list[Any]:
    """The fitted estimators to which this one hands its input as it is."""
    own = vars(model)
    if isinstance(model, calibration.CalibratedClassifierCV):
        return [member.estimator for member in model.calibrated_classifiers_]
    if isinstance(model, pipeline.FeatureUnion):
        return [member for _, member in model.transformer_list if member != _DROP]
    if type(model).__name__ == "FrozenEstimator":
        return [model.estimator]
    if type(model).__name__ in ("TunedThresholdClassifierCV", "FixedThresholdClassifier"):
        return [own.get("estimator_", model.estimator)]
    if "named_estimators_" in own or type(model).__name__ == "OneVsRestClassifier":
        return list(model.estimators_)
    # Besides a search's, the encoder of the categories in histogram gradient boosting.
    return [own[name] for name in ("best_estimator_", "_preprocessor") if own.get(name) is not None]


def _is_chain(model: Any) -> bool:
    return issubclass(type(model), pipeline.Pipeline)


def _steps(model: Any, names: Names) -> Iterator[tuple[Any, Names]]:
    """The estimators that do the work, in order, each with the names of the features that it gets."""
    if model is None or isinstance(model, str):
        if model == _DROP:
            yield model, names
    elif _is_chain(model):
        for _, step in model.steps:
            yield from _steps(step, names)
            names = _names_after(step, names)
    elif isinstance(model, compose.ColumnTransformer):
        names = _own_names(model) or names
        for _, step, selection in model.transformers_:
            if (selected := _selected(names, selection)) != []:
                yield from _steps(step, selected)
    elif members := _held(model):
        for member in members:
            yield from _steps(member, names)
    else:
        yield model, _own_names(model) or names


def _own_names(step: Any) -> list[str] | None:
    return real_names(getattr(step, "feature_names_in_", None))


def _selected(names: Names, selection: Any) -> Names:
    if names is None:
        return None
    if isinstance(selection, slice):
        is_by_name = isinstance(selection.start, str) or isinstance(selection.stop, str)
        return None if is_by_name else list(names[selection])
    chosen = np.atleast_1d(selection)
    if chosen.dtype.kind in "biu":
        return np.array(names, object)[chosen].tolist()
    return chosen.tolist()


def _names_after(step: Any, names: Names) -> Names:
    if _passes_on(step):
        return names
    try:
        return list(step.get_feature_names_out(getattr(step, "feature_names_in_", names)))
    except (AttributeError, TypeError, ValueError):  # Not every step can tell.
        return None


def _passes_on(step: Any) -> bool:
    is_identity = isinstance(step, preprocessing.FunctionTransformer) and step.func is None
    return step is None or isinstance(step, str) or is_identity


def _is_known(step: Any) -> bool:
    """Whether it is all scikit-learn's own code, and so takes nothing but what its attributes show."""
    if not type(step).__module__.startswith("sklearn."):
        return False
    return {"func", "estimator", "estimators"}.isdisjoint(step.get_params(deep=False))


def _expected_by(step: Any, names: Sequence[Any], sample: Any) -> list[Column]:
    """For each of a step's inputs; or nothing, if it hands them on as they are."""
    if _passes_on(step) or isinstance(step, impute.SimpleImputer):
        return []
    if booster := booster_in(step):
        is_direct = sample is not None and booster.names == list(map(underscored, sample.columns))
        return booster.columns(names, sample if is_direct else None) if booster.width == len(names) else []
    if not _is_known(step):
        return [Column()] * len(names)
    if isinstance(step, _OF_TEXT):
        return [Encoded(())] * len(names)
    if hasattr(step, "categories_"):
        return [Encoded(known) for known in step.categories_]
    return [Number()] * len(names)


def _combined(first: Column, later: Column) -> Column:
    """A step of the user's may have changed the column on its way to a booster, or left it alone."""
    if not isinstance(later, Category | LikelyCategory) or type(first) not in (Column, Encoded):
        return first
    return LikelyCategory(first.known if isinstance(first, Encoded) else later.known)


def _vocabulary(vectoriser: Any) -> dict[Any, list[str]]:
    """The keys that a DictVectorizer knows, each with its strings."""
    keys: dict[Any, list[str]] = {}
    for feature in vectoriser.feature_names_:
        key, is_category, value = str(feature).partition(vectoriser.separator)
        keys.setdefault(key if is_category else feature, []).extend([value] if is_category else [])
    return keys


def _expects_gaps(step: Any) -> bool:
    """Whether it shows that it was trained with missing values, which a sparse matrix seldom has."""
    if isinstance(step, _IMPUTERS) or "sklearn" not in libraries_of(step) or booster_in(step):
        return True
    members = np.ravel(getattr(step, "estimators_", ()))[:10] if hasattr(step, "n_estimators") else [step]
    return any(_has_met_gaps(member.tree_) for member in members if hasattr(member, "tree_"))


def _has_met_gaps(tree: Any) -> bool:
    """A tree that has met none sends a missing value to the larger side of every split."""
    sizes = tree.n_node_samples
    left_is_larger = sizes[tree.children_left] > sizes[tree.children_right]
    return bool((tree.missing_go_to_left != left_is_larger)[tree.children_left >= 0].any())


def _reasons(model: Any, names: Names, sources: _Sources) -> Reasons:
    """Those of the boosters inside, credited to the columns of the whole model."""
    if _is_chain(model):
        before = [step for _, step in model.steps[:-1] if not _passes_on(step) and hasattr(step, "transform")]
        names = functools.reduce(lambda given, step: _names_after(step, given), before, names)
        last = _reasons(model.steps[-1][1], names, sources)
        return lambda table: last(functools.reduce(lambda rows, step: step.transform(rows), before, table))
    if isinstance(model, calibration.CalibratedClassifierCV):
        return functools.partial(_calibrated, model, [_reasons(one, names, sources) for one in _held(model)])
    members = [member for member in _held(model) if hasattr(member, "predict")]
    if len(members) == 1 and not hasattr(model, "final_estimator_"):
        return _reasons(members[0], names, sources)
    booster = booster_in(model)
    if booster is None:
        raise NoReasons(
            f"Fitted gives the reasons of LightGBM and XGBoost, and {type(model).__name__} has none"
        )
    names = booster.names or names
    if names is None or len(names) != booster.width:
        raise NoReasons("a step of the pipeline does not name its output, which reasons need")
    own = booster.reasons(names)
    places = [*map(sources.made_from, names), sources.width]
    return lambda table: np.bincount(places, own(table))


def _calibrated(model: Any, members: list[Reasons], table: Any) -> np.ndarray:
    """The members' mean. The baseline takes up what calibration changes."""
    parts = np.mean([member(table) for member in members], axis=0)
    parts[-1] = logit(float(model.predict_proba(table)[0, 1])) - parts[:-1].sum()
    return parts
