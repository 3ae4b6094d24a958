"""The user's two labels, and which of them is the positive one."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ocmo.common.checks import as_vector, is_missing, plain

# The labels that need no naming, in Python, files and messages alike. Negative first.
USUAL_PAIRS = [
    *[("0", "1"), ("-1", "1"), ("false", "true"), ("no", "yes")],
    *[("ham", "spam"), ("f", "t"), ("n", "y"), ("negative", "positive"), ("neg", "pos")],
]
USUAL_HINT = "false/true, 0/1, -1/+1, no/yes and ham/spam work without it"
# One of these implies its partner even if it had to be named. "spam" may go with "not spam".
_CERTAIN_PAIRS = USUAL_PAIRS[:4]


def _usual(label: Any, pairs: list[tuple[str, str]] = USUAL_PAIRS) -> tuple[bool, Any] | None:
    """Whether a label of a usual pair is the positive one, and its likeliest partner."""
    if not isinstance(label, str):
        return (bool(label == 1), type(label)(label != 1)) if label in (-1, 0, 1) else None
    spelling = label.lower().removeprefix("+").removesuffix(".0")
    for pair in [("-1", "1")] if label == "+1" else pairs:
        if spelling in pair:
            partner = pair[spelling == pair[0]] + ".0" * label.endswith(".0")
            partner = partner.upper() if label.isupper() else partner.title() if label.istitle() else partner
            return spelling == pair[1], partner
    return None


@dataclass
class Sides:
    """In place of `y`: whether events are positive, for a caller who does not know what the labels are."""

    positive: Any


class Labels:
    """The labels seen so far. Immutable, so that a call which fails later leaves no trace.

    Attributes
    ----------
    known
        For each label seen or declared, whether it is the positive one.
    pair
        The answers for a negative and a positive decision. A label not seen yet is guessed from
        its partner, or else stands as False or True.
    """

    __slots__ = ("argument", "declared", "known", "pair")
    task = "binary"

    def __init__(self, positive: Any = None, argument: str = "pos_label", seen: Mapping[Any, bool] = {}):
        self.declared = positive
        self.argument = argument
        self.known: dict[Any, bool] = dict(seen) if positive is None else {positive: True, **seen}
        answers: list[Any] = [False, True]
        for label, is_positive in self.known.items():
            usual = _usual(label, USUAL_PAIRS if positive is None else _CERTAIN_PAIRS)
            answers[is_positive] = label
            if len(self.known) == 1 and usual:
                answers[not is_positive] = usual[1]
        self.pair = tuple(answers)

    def is_positive(self, label: Any) -> bool:
        """The side of a label, whether or not it has been seen."""
        if self.declared is not None:
            return bool(label == self.declared)
        usual = _usual(label)
        if usual is None:
            raise ValueError(
                f"cannot tell whether the label {label!r} is positive: name the positive label with "
                f"{self.argument}= ({USUAL_HINT})"
            )
        return usual[0]

    def read(self, label: Any) -> tuple[Labels, bool]:
        """The labels once `label` has been seen, and whether it is positive."""
        try:
            return self, self.known[label]
        except KeyError:
            label = plain(label)
        except TypeError:
            if type(label) is Sides:
                return self, label.positive
            raise ValueError(f"a label must be a bool, a number or a string, got {label!r}") from None
        if is_missing(label):
            raise ValueError(f"a label is missing: got {label!r}")
        if len(self.known) == 2 or self.is_positive(label) in self.known.values():
            seen = " and ".join(map(repr, self.known))
            hint = f"if these are the two classes, set {self.argument}="
            hint = "MultiClassClassifier takes more" if len(self.known) == 2 else hint
            kind = "a third label" if len(self.known) == 2 else "a second label on the same side"
            raise ValueError(f"{label!r} is {kind} after {seen}: this model classifies two classes; {hint}")
        positive = self.is_positive(label)
        return Labels(self.declared, self.argument, {**self.known, label: positive}), positive

    def read_missing(self, missing: Any) -> tuple[Labels, bool]:
        """As `read`. But a bool names a side, whatever the labels are, and is not taken for one of them."""
        return (
            (self, missing)
            if isinstance(missing, bool) and self.declared not in (False, True)
            else self.read(missing)
        )

    def read_many(self, y: Any, length: int | None = None) -> tuple[Labels, np.ndarray]:
        """As `read`, for a vector of labels."""
        if type(y) is Sides:
            return self, y.positive
        vector = as_vector("y", y, length)
        labels = self
        positive = np.zeros(len(vector), dtype=bool)
        if vector.dtype == object:
            for row, label in enumerate(vector):
                labels, positive[row] = labels.read(label)
            return labels, positive
        unread = np.ones(len(vector), dtype=bool)
        while unread.any():
            label = vector[unread.argmax()]
            labels, is_positive = labels.read(label)
            matches = vector == label
            unread &= ~matches
            if is_positive:
                positive |= matches
        return labels, positive

    def standing_for(self, positive: bool) -> Any:
        """What to pass as `y` for a side, so that a stand-in is never taken for one of the user's labels."""
        label = self.pair[positive]
        return label if label in self.known or self.declared is None else Sides(positive)

    def answers(self, decisions: np.ndarray) -> np.ndarray:
        """Boolean decisions in the user's labels."""
        negative, positive = self.pair
        if negative is False and positive is True:
            return decisions
        if type(negative) is type(positive) and isinstance(positive, str | int | float):
            return np.where(decisions, positive, negative)
        return np.fromiter(self.pair, dtype=object, count=2)[decisions.view(np.uint8)]

    def export(self) -> list[list[Any]]:
        return [[label, positive] for label, positive in self.known.items()]

    def restored(self, exported: list[list[Any]]) -> Labels:
        return Labels(self.declared, self.argument, {label: bool(positive) for label, positive in exported})
