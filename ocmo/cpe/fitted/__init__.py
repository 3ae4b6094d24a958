"""A model that was trained elsewhere.

An event gets the score that the model itself gives the same row in the form that it was trained on, or a
refusal that names the cause. An adapter for each library tells what the model expects, and a layout brings
events and batches to that form.
"""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ocmo.base.labels import Labels
from ocmo.base.links import sigmoid
from ocmo.base.rows.batches import Batch
from ocmo.base.rows.values import as_mapping
from ocmo.base.scorer import NoReasons
from ocmo.base.served import Replay
from ocmo.base.state import RESTORING
from ocmo.common.checks import FLAG, Allowed, Setting, optional
from ocmo.common.text import listed
from ocmo.cpe._learner import Learner
from ocmo.cpe.fitted._adapter import METHODS, Adapter, Function, Reasons
from ocmo.cpe.fitted._inputs import SAMPLE, Inputs
from ocmo.cpe.fitted._layouts import Layout
from ocmo.cpe.fitted._libraries import booster_in, libraries_of, scores_as_its_library
from ocmo.cpe.fitted._watch import ColumnWatch
from ocmo.features.spelling import CATEGORY, DATES


def _is_estimator(model: Any) -> bool:
    return any(hasattr(model, name) for name in METHODS)


def _adapter_for(model: Any) -> Adapter:
    if not _is_estimator(model):
        return Function(model)
    if scores_as_its_library(model) and (booster := booster_in(model)):
        return booster
    if "sklearn" in libraries_of(model):
        from ocmo.cpe.fitted._sklearn import ScikitLearn

        return ScikitLearn(model)
    return Adapter(model)


class Fitted(Learner):
    """A model that was trained elsewhere, and stays as it is. Many rows are scored in one call of it.

    Parameters
    ----------
    model
        A fitted classifier or outlier detector of scikit-learn, LightGBM or XGBoost, one of their boosters,
        or a function from an event to a score. It is saved as a pickle.
    columns
        What the events call its features, in the model's order. By default the names that it was fitted on.
    sample
        Some of the frame, array or sparse matrix that it was trained on, for what the model does not tell.
        Only the form, the names and the types are kept.
    batched
        The function takes a whole array or frame, and not one event.
    pos_label
        The positive label, if the model's classes are no usual pair.

    Examples
    --------
    >>> import ocmo
    >>> from sklearn.linear_model import LogisticRegression
    >>> fitted = LogisticRegression().fit([[0], [1], [2], [3]], [0, 0, 1, 1])
    >>> model = ocmo.ThresholdClassifier(ocmo.cpe.Fitted(fitted, columns=["amount"]))
    >>> model.predict_one({"amount": 3, "note": "ignored"})
    True
    """

    transient = ("_adapter", "_inputs", "_watch", "_takes_events", "_positive", "_reasons", "reads_times")
    vectorised = True
    learns = False
    hash_bits = None  # It knows its features by name, so the commands ask for `features_learned`.
    model: Setting[Any] = Setting(
        Allowed("a fitted model or a function", lambda model: callable(model) or _is_estimator(model)),
        mutable=False,
    )
    columns = Setting(
        optional(Allowed("a list of names", lambda names: not isinstance(names, str), list)), mutable=False
    )
    sample = Setting(optional(SAMPLE), mutable=False)
    batched = Setting(FLAG, mutable=False)

    def __init__(
        self,
        model: Any,
        *,
        columns: Any = None,
        sample: Any = None,
        batched: bool = False,
        pos_label: Any = None,
    ) -> None:
        super().__init__(pos_label)
        self.model = model
        self.columns = columns
        self.sample = sample
        self.batched = batched
        if hasattr(model, "fit") and hasattr(model, "predict_proba") and not hasattr(model, "classes_"):
            raise ValueError(f"Fitted: this {type(model).__name__} has not been fitted")
        self._takes_events = not (batched or _is_estimator(model))
        self._adapter = _adapter_for(model)
        self._inputs = Inputs(self._adapter, self.columns, self.sample)
        if self._inputs.conflict and not RESTORING.get():  # A saved one opens, and refuses its events.
            raise ValueError(f"Fitted: {self._inputs.conflict}")
        layout = self._inputs.layout
        may_want_zeros = self._adapter.leaves_out_zeros and not self._adapter.names and sample is None
        self._watch = ColumnWatch(layout or Layout([], []), may_want_zeros)
        self.reads_times = layout is not None and any(column.kind == DATES for column in layout.columns)
        self._positive = -1
        if len(getattr(model, "classes_", ())) in (1, 2) and np.ndim(model.classes_[0]) == 0:
            self._find_positive(self.labels)

    def describe(self) -> str:
        text = super().describe()
        return text if self.sample is None else text.replace(f"sample={self.sample!r}", "sample=...")

    def _find_positive(self, labels: Labels) -> None:
        classes = self.model.classes_
        sides = labels.read_many(np.asarray(classes), 2)[1] if len(classes) == 2 else np.zeros(0)
        if sides.sum() != 1:
            raise ValueError(
                f"Fitted: one of two classes must be positive, and the model has {list(classes)}"
            )
        self._positive = int(sides.argmax())

    def expect(self, labels: Labels, categories: Collection[Hashable] | None) -> None:
        if self._positive < 0 and hasattr(self.model, "classes_"):
            self._find_positive(self.labels)
        elif self._positive >= 0 and self.pos_label is None:
            # The classifier around it may name one of the model's classes. True and 1 are not the same here.
            for place, name in enumerate(np.asarray(self.model.classes_).tolist()):
                if name == labels.declared and isinstance(name, bool) == isinstance(labels.declared, bool):
                    self._positive = place

    def score_one(self, x: Any, **kwargs: Any) -> float:
        return float(self._checked([self._output_for(x)], 1)[0])

    def class_scores(self, x: Any, classes: Sequence[Any]) -> list[float]:
        """For a classifier of many classes: the probability of each. Without names, they count from 0."""
        found = self._output_for(x)
        if not isinstance(found, Mapping):
            if self._adapter.gives_margins:
                shares = list(map(sigmoid, [-found, found] if np.ndim(found) == 0 else found))
            else:
                shares = np.array([1 - found, found] if np.ndim(found) == 0 else found, np.float64).tolist()
            found = dict(zip(getattr(self.model, "classes_", range(len(shares))), shares, strict=True))
        if classes and found.keys().isdisjoint(classes):
            raise ValueError(f"Fitted: the model knows the classes {list(found)}, and not {classes[0]!r}")
        return [found.get(name, 0.0) for name in classes]

    def _output_for(self, x: Any) -> Any:
        if self._takes_events:
            return self.model(x)
        layout = self._inputs.for_keys(as_mapping(x))
        table = layout.of_events([x])
        with self._naming_the_cause(layout, lambda: [x]):
            output = self._adapter.predict(table)
        self._watch.look_at(x)
        if np.ndim(output) == 0 or len(output) != 1:
            raise _not_scores(output, 1)
        return output[0] if isinstance(output, list) else np.asarray(output)[0]

    def score_rows(self, batch: Batch) -> np.ndarray:
        if self._takes_events or not len(batch):
            return self._checked([self.model(x) for x in batch.events()], len(batch))
        layout = self._inputs.for_batch(batch)
        table = layout.of_batch(batch)
        with self._naming_the_cause(layout, list if batch.is_numbered else batch.events):
            output = self._adapter.predict(table)
        self._watch.look_at_rows(batch)
        return self._checked(output, len(batch))

    @contextlib.contextmanager
    def _naming_the_cause(self, layout: Layout, events: Callable[[], Iterable[Any]]) -> Iterator[None]:
        """Each library has errors of its own, and none names the feature that an event lacks."""
        try:
            yield
        except Exception as error:
            if isinstance(self._adapter, Function) or isinstance(error, NoReasons):
                raise
            lacking = next(filter(None, map(layout.lacking, events())), [])
            gap = f" with no value for {listed(map(str, lacking))}" if lacking else ""
            cause = str(error).partition("\n")[0].rstrip(".")
            hint = ". If it was trained on another form or other types, pass sample=" * (self.sample is None)
            raise ValueError(
                f"the {type(self.model).__name__} refuses an event{gap}: {cause}{hint}"
            ) from error

    def _checked(self, output: Any, count: int) -> np.ndarray:
        scores = np.asarray(output, dtype=np.float64)
        if scores.shape == (count, 2):
            scores = scores[:, self._positive]
        elif self._positive == 0:
            scores = -scores  # A decision function speaks for the second class.
        if scores.shape != (count,) or not np.isfinite(scores).all():
            raise _not_scores(scores, count)
        return np.ascontiguousarray(scores)

    @functools.cached_property
    def _reasons(self) -> Reasons:
        layout = self._inputs.layout
        return self._adapter.reasons([] if layout is None else layout.names)

    def contributions(self, x: Any, memo: Any) -> tuple[float, dict[Hashable, float]]:
        reasons = self._reasons
        layout = self._inputs.for_keys(as_mapping(x))
        try:
            table = layout.of_events([x])
            with self._naming_the_cause(layout, lambda: [x]):
                parts = reasons(table)
        except ValueError as error:
            if x or isinstance(error, NoReasons):
                raise
            return math.nan, {}  # An empty event, which need not have a score, asks if there are reasons.
        *sizes, baseline = (-parts if self._positive == 0 else parts).tolist()
        own = {key: sizes[place] for place, key in layout.find(x).items()}
        return baseline + sum(sizes) - sum(own.values()), own

    def unknown_share(self, x: Any) -> float | None:
        return None if self._takes_events else self._watch.unknown_share(x)

    def features_learned(self) -> tuple[np.ndarray, list[tuple[Hashable, str | None]]]:
        """No array columns, and the names, with "" for a category. There are none unless all are known."""
        layout = self._inputs.layout
        needed = (
            [] if layout is None else [(layout.keys[at], layout.columns[at].kind) for at in layout.needed]
        )
        if not all(isinstance(key, str) and kind for key, kind in needed):
            needed = []
        return np.zeros(0, np.int64), [(key, "" if kind == CATEGORY else None) for key, kind in needed]

    def teach(self, x: Any, positive: bool, w: float, memo: Any, kwargs: Mapping[str, Any]) -> None:
        return

    def replay(self, replay: Replay) -> None:
        replay.scores[replay.given] = self.score_rows(replay.rows)

    @classmethod
    def _unit_test_params(cls) -> Iterator[dict[str, Any]]:
        yield {"model": bool}


def _not_scores(output: Any, count: int) -> ValueError:
    return ValueError(f"the model must give one finite score for each of {count} events, got {output!r:.100}")
