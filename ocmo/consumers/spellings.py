"""Labels as messages and options spell them, for two classes and for many."""

from __future__ import annotations

import functools
from typing import Any

from ocmo.base.classes import Classes
from ocmo.engine import Engine
from ocmo.io.targets import ClassTargets, Targets


class Spelling:
    def read(self, labels: Any, y: Any) -> tuple[Any, Any]:
        """The model's labels once `y` has been seen, and its truth."""
        raise NotImplementedError

    def missing(self, labels: Any, text: str) -> Any:
        """The text of `--missing`, as a joiner takes it."""
        raise NotImplementedError

    def written(self, labels: Any, answer: Any) -> Any:
        """A decision as a message has it."""
        raise NotImplementedError


class _TwoClasses(Spelling):
    def __init__(self, positive: str | None) -> None:
        @functools.lru_cache(maxsize=1000, typed=True)
        def is_positive(y: Any) -> bool:
            if type(y) is bool and not (positive and Targets(positive).is_positive("false")):
                return y
            # As in a file, but each label on its own, so that an odd one cannot shut out the usual ones.
            return Targets(positive).is_positive(str(y))

        self._is_positive = is_positive

    def read(self, labels: Any, y: Any) -> tuple[Any, bool]:
        if isinstance(y, list | dict):
            raise ValueError(f'"y" must be a boolean, a number or a string, got {type(y).__name__}')
        return labels, self._is_positive(y)

    def missing(self, labels: Any, text: str) -> Any:
        positive = self._is_positive({"true": True, "false": False}.get(text.lower(), text))
        return labels.pair[positive] if labels.declared in (False, True) else positive

    def written(self, labels: Any, answer: Any) -> bool:
        return answer == labels.pair[True]


class _ManyClasses(Spelling):
    def __init__(self, positive: str | None) -> None:
        """No class is the positive one."""

    def read(self, labels: Classes, y: Any) -> tuple[Classes, Any]:
        """As in a file, so that 3 and "3" are one class."""
        if isinstance(y, dict) and not labels.exclusive:
            y = list(Classes(False).read(y)[1])
        names = y if isinstance(y, list) else [y]
        if any(isinstance(name, list | dict) for name in names):
            raise ValueError('"y" must be a class, or for many labels a list of them')
        if isinstance(y, list) == labels.exclusive or not all(map(labels.places.__contains__, names)):
            y = ClassTargets(labels.exclusive, labels.places).read(y if isinstance(y, list) else str(y))
        return labels.read(y if labels.exclusive else set(y))

    def missing(self, labels: Classes, text: str) -> Any:
        if labels.exclusive:
            return self.read(labels, text)[1][0]
        return () if text.lower() == "false" else self.read(labels, text)[1]

    def written(self, labels: Classes, answer: Any) -> Any:
        return answer if labels.exclusive else [name for name, is_set in answer.items() if is_set]


_BY_TASK = {"binary": _TwoClasses, "multiclass": _ManyClasses, "multilabel": _ManyClasses}


def spelling_for(model: Engine, *positives: Any) -> Spelling:
    """The positive label is the first of `positives` that is not None, or else the model's."""
    named = (str(label) for label in (*positives, model.labels.declared) if label is not None)
    return _BY_TASK[model.labels.task](next(named, None))
