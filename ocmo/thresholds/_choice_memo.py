"""What a `Chooser` keeps with a decision, as plain data: `[scores as hex, age, digest, *codes]`."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ocmo.base import Served
from ocmo.base.classes import Codebook, Truth
from ocmo.common.checks import HASHABLE

NO_CODE = -1  # For a class that has none yet, which an overridden `predict_one` may name.
_HEX_DIGITS = 8  # Of a score.


class ChoiceMemo(NamedTuple):
    """`age` is how many labels had come. `digest` is the codebook's; a memo from release 0.1 has none."""

    scores_as_hex: str
    age: float
    digest: str | None
    codes: list[int]

    def as_data(self) -> list[Any]:
        return [self.scores_as_hex, self.age, self.digest, *self.codes]

    @classmethod
    def of(cls, served: Served) -> ChoiceMemo:
        memo = served.rule_memo
        if not (type(memo) in (list, tuple) and len(memo) >= 2 and type(memo[0]) is str):
            raise _refusal(served)
        text, age, *codes = memo
        digest = codes.pop(0) if codes and type(codes[0]) is str else None
        if not (type(age) in (float, int) and age >= 0):
            raise _refusal(served)
        return cls(text, float(age), digest, codes)

    def own_scores(self, served: Served, codebook: Codebook) -> np.ndarray | None:
        """None if they are from a model that has met the classes in another order."""
        try:
            scores = np.frombuffer(bytearray.fromhex(self.scores_as_hex), np.float32)
        except ValueError:
            raise _refusal(served) from None
        if not math.isfinite(scores.dot(scores)):
            raise _refusal(served)
        return scores if self._is_in_codes_of(served, codebook) else None

    def chosen(self, served: Served, codebook: Codebook) -> Truth:
        """The classes that the decision has named."""
        is_own = self._is_in_codes_of(served, codebook)
        if is_own and not (NO_CODE in self.codes and served.label is not None):
            return self._decoded(served, codebook)
        if served.label is None and self.codes:
            raise TypeError(
                "served is from a model that met the classes in another order, and has no label to say which "
                f"it chose: {served!r:.200}"
            )
        return names_in(served.label, codebook.exclusive)

    def _is_in_codes_of(self, served: Served, codebook: Codebook) -> bool:
        width = len(self.scores_as_hex) // _HEX_DIGITS
        if self.digest is not None:
            return self.digest == codebook.digest(width)
        if width > len(codebook.names):
            return False
        if served.label is None:
            return True
        return set(self._decoded(served, codebook)) == set(names_in(served.label, codebook.exclusive))

    def _decoded(self, served: Served, codebook: Codebook) -> Truth:
        try:
            return tuple([codebook.names[code] for code in self.codes if code >= 0])
        except (IndexError, TypeError):
            raise _refusal(served) from None


def names_in(answer: Any, exclusive: bool) -> Truth:
    """The classes in an answer of `predict_one`."""
    if answer is None:
        return ()
    if exclusive and HASHABLE.contains(answer):
        return (answer,)
    if not exclusive and isinstance(answer, Mapping):
        return tuple(name for name, is_chosen in answer.items() if is_chosen)
    if not exclusive and isinstance(answer, list | tuple | set | frozenset):
        return tuple(answer)
    wanted = "one class" if exclusive else "a dict of booleans, or a list of labels"
    raise TypeError(f"a decision must be {wanted}, got {answer!r:.100}")


def _refusal(served: Served) -> TypeError:
    return TypeError(f"served must be the result of this model's serve_one, got {served!r:.200}")
