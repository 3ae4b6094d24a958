"""From the spellings of a file's labels to True and False, or to classes."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ocmo.base.classes import MAX_CLASSES, MAX_LABELS, looks_like_matrix, too_many
from ocmo.base.labels import USUAL_HINT, USUAL_PAIRS
from ocmo.common.text import listed, shown, suggestion
from ocmo.features.spelling import MISSING, loose, number
from ocmo.io._problems import ReadError, warn

_USUAL = {label: bool(side) for pair in USUAL_PAIRS for side, label in enumerate(pair)}
_SYNONYMS = [{"1", "true", "yes"}, {"0", "false", "no"}]
_FLAGS = dict.fromkeys(["0", "0.", "0.0", "false"], False) | dict.fromkeys(["1", "1.", "1.0", "true"], True)
_BETWEEN_LABELS = re.compile(r"[,;|\n]")
_MOST_REMEMBERED = 1000  # Of negative labels. Bounds the memory that a wrong target takes.
# With fewer rows of a class than this, they may be next to one another by chance.
_LEAST_SORTED = 5
# Labels that change this much less often than in shuffled rows come in sorted runs.
_SORTED_SHARE = 0.01
_SORTED = "the rows are sorted by label, so an online model's figures mean little; shuffle them"


def canonical(label: Any) -> str:
    """One spelling for 5, "5.0" and " +5", and one for "Spam" and "spam"."""
    text = str(label).strip()
    text = text[1:-1] if len(text) > 2 and text[0] == text[-1] == "'" else text  # As Weka quotes them.
    for decimal in ".,":
        if (value := number(text, decimal)) is not None and math.isfinite(value) and abs(value) < 2**53:
            return repr(value + 0.0).removesuffix(".0")
    return loose(text.removesuffix(".") or text)  # UCI's test files end each label with a full stop.


def _flags_in(cell: Any) -> list[bool | None]:
    """The items of a list, or of a text such as `[0 1 0]`. None stands for one that is neither 0 nor 1."""
    items = cell if isinstance(cell, list) else re.split(r"[,;|\s]+", cell.strip("[]{}() \t"))
    return [_FLAGS.get(str(item).lower()) for item in items]


class Targets:
    """`known` are the names of the two classes in an earlier file, which this one need not both have."""

    dtype: Any = bool

    def __init__(self, positive: Any, known: Sequence[str] | None = None) -> None:
        self._positive = positive
        self._known = known
        wanted = canonical(positive)
        self._wanted = next((group for group in _SYNONYMS if wanted in group), {wanted})
        self._seen: dict[str, tuple[str, bool]] = {}
        self._counts = np.zeros(2, dtype=np.int64)
        self._changes = 0
        self._last = np.empty(0, dtype=bool)

    def is_positive(self, text: str | None) -> bool:
        """Raises ValueError with the cause if the label is missing or unclear."""
        text = (text or "").strip()
        label = canonical(text)
        if label in self._seen:
            _, side = self._seen[label]
            return side
        if self.is_blank(text):
            raise ValueError("the label is missing" + (f": it reads {shown(text)}" if text else ""))
        side = self._usual_side(text, label) if self._positive is None else label in self._wanted
        if side or len(self._seen) < _MOST_REMEMBERED:
            self._seen[label] = text, side
        return side

    read = is_positive

    def survey(self, cells: Sequence[Any]) -> None:
        """Two classes are read one cell at a time."""

    def is_blank(self, text: str | None) -> bool:
        text = (text or "").strip()
        # Beside a named positive, these are the names of a class.
        is_class = self._positive is not None and canonical(text) in (*self._wanted, "none", "-")
        return text.casefold() in MISSING and not is_class

    def _usual_side(self, text: str, label: str) -> bool:
        if label in _USUAL and not {"0", "-1"} <= {label, *self._seen}:
            return _USUAL[label]
        others = f" beside {listed(text for text, _ in self._seen.values())}" if self._seen else ""
        task = "multilabel" if _BETWEEN_LABELS.search(text) else "multiclass"
        raise ValueError(
            f"cannot tell whether the label {shown(text)}{others} is positive: name the positive label "
            f"with positive= ({USUAL_HINT}), or keep every class with task={task!r}"
        )

    @property
    def names(self) -> tuple[str, str]:
        """What to call the negative and the positive class."""
        negatives = [text for text, is_positive in self._seen.values() if not is_positive]
        positives = [text for text, is_positive in self._seen.values() if is_positive]
        if self._known and (self._positive is None or len(negatives) < 2):
            return self._known[0], self._known[1]
        if self._positive is not None:
            positive = positives[0] if positives else str(self._positive)
            return negatives[0] if len(negatives) == 1 else f"not {positive}", positive
        usual = next((pair for pair in USUAL_PAIRS if self._seen.keys() & set(pair)), USUAL_PAIRS[0])
        return [*negatives, usual[0]][0], [*positives, usual[1]][0]

    def count(self, y: np.ndarray) -> None:
        positives = np.count_nonzero(y)
        self._counts += len(y) - positives, positives
        joined = np.append(self._last, y)
        self._changes += int(np.count_nonzero(joined[1:] != joined[:-1]))
        self._last = joined[-1:]

    def _has_known_label(self) -> bool:
        """A later file may lack positives, but not have only labels that the earlier one never had."""
        negative = canonical(self._known[0]) if self._known else None
        return negative in (*self._seen, canonical(f"not {self._positive}"))

    def conclude(self, name: str) -> None:
        """Say what shows only once every label has been counted."""
        labels = [text for text, _ in self._seen.values()]
        negatives, positives = self._counts.tolist()
        if self._positive is not None and labels and not positives and not self._has_known_label():
            wanted = str(self._positive)
            raise ReadError(
                f"{name}: no row has the positive label {shown(wanted)}.{suggestion(wanted, labels)} "
                f"The labels are {listed(labels)}"
            )
        by_chance = 2 * float(negatives) * positives / max(negatives + positives, 1)
        most_changes = max(2 if len(labels) > 2 else 1, by_chance * _SORTED_SHARE)
        if self._counts.min() >= _LEAST_SORTED and self._changes <= most_changes:
            warn(name, _SORTED)
        elif self._counts.min() == 0 and self._counts.max() >= 2 * _LEAST_SORTED:
            warn(name, f"every row is {'positive' if positives else 'negative'}")


class ClassTargets:
    """With the calls of `Targets`. Spellings that differ only in case or spacing are one class."""

    dtype = object

    def __init__(self, exclusive: bool, known: Iterable[Any] = ()) -> None:
        self._exclusive = exclusive
        self._classes = {canonical(name): name for name in known}
        self._n_rows = 0
        self._changes = 0
        self._last: Any = None
        self._width: int | None = None  # Of the labels' 0/1 vectors; 0 if they are lists of names.

    def survey(self, cells: Sequence[Any]) -> None:
        """Tell from the first cells whether they are 0/1 vectors, as a classifier does in Python."""
        if self._exclusive or self._width is not None:
            return
        if vectors := [_flags_in(cell) for cell in cells if cell]:
            first = next(filter(None, cells))
            has_truths = isinstance(first, list) and str(first[0]).lower() in ("true", "false")
            is_matrix = looks_like_matrix(vectors) or (has_truths and None not in vectors[0])
            self._width = len(vectors[0]) if is_matrix else 0

    def named(self, names: Sequence[str]) -> list[Any]:
        return list(dict.fromkeys(map(self._class, names)))

    def _class(self, text: str) -> Any:
        if (label := canonical(text)) not in self._classes:
            if len(self._classes) >= (MAX_CLASSES if self._exclusive else MAX_LABELS):
                raise too_many(self._exclusive)
            self._classes[label] = int(label) if re.fullmatch("-?[0-9]{1,16}", label) else text
        return self._classes[label]

    def read(self, cell: Any) -> Any:
        """A class, or a list of labels. Raises ValueError with the cause."""
        if self._exclusive:
            if isinstance(cell, list) or re.fullmatch(r"[0-9]+(,[0-9]+){2,}|\[.*\]", cell or ""):
                raise ValueError(f"{shown(str(cell))} is a list of labels: read it with task='multilabel'")
            if self.is_blank(cell):
                raise ValueError("the label is missing" + (f": it reads {shown(cell)}" if cell else ""))
            return self._class(cell.strip())
        if self._width is None:
            self.survey([cell])
        if self._width and cell:
            flags = _flags_in(cell)
            if len(flags) != self._width or None in flags:
                cause = f"the labels are vectors of {self._width} zeros and ones, got {shown(str(cell))}"
                raise ValueError(cause)
            return self.named([str(place) for place, flag in enumerate(flags) if flag])
        if not isinstance(cell, list):
            cell = [
                part.strip(" \t'\"") for part in _BETWEEN_LABELS.split((cell or "").strip().strip("[]{}"))
            ]
        names = (str(name).strip() for name in cell if name is not None)
        return list(dict.fromkeys(self._class(name) for name in names if name.casefold() not in MISSING))

    def is_blank(self, cell: Any) -> bool:
        """An empty list of labels is no blank: it says that the event has none."""
        if isinstance(cell, list) or not self._exclusive:
            return cell is None
        return (cell or "").strip().casefold() in MISSING - {"none", "-"}

    def count(self, y: np.ndarray) -> None:
        if self._exclusive and len(y):
            self._changes += int(np.count_nonzero(y[1:] != y[:-1]) + (y[0] != self._last))
            self._n_rows = self._n_rows + len(y)
            self._last = y[-1]

    def conclude(self, name: str) -> None:
        if 1 < self._changes <= len(self._classes) and self._n_rows >= _LEAST_SORTED * self._changes:
            warn(name, _SORTED)
