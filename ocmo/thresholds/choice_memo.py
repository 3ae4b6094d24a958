"""What a `Chooser` keeps with a decision, as plain data: `[scores as hex, age, digest, *codes]`.

The age is how many labels had come, and the digest is the codebook's. A memo from release 0.1 has no digest.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from ocmo.base import Served
from ocmo.base.classes import Codebook, Truth, names_in

_NO_CODE = -1  # For a class that has none yet, which an overridden `predict_one` may name.
_HEX_DIGITS = 8  # Of a score.


class Choice(NamedTuple):
    """A decision, read back. `scores` are None if its model had met the classes in another order."""

    scores: np.ndarray | None
    age: float
    names: Truth


def memo_of(scores: np.ndarray, age: float, codes: list[int], codebook: Codebook) -> list[Any]:
    return [scores.tobytes().hex(), age, codebook.digest(len(scores)), *codes]


def with_names(memo: list[Any], names: Truth, codebook: Codebook) -> list[Any]:
    """The same memo, for a decision on other classes."""
    text, age, digest, *_ = memo
    return [text, age, digest, *(codebook.codes.get(name, _NO_CODE) for name in names)]


def choice_in(served: Served, codebook: Codebook) -> Choice:
    """Refuses what is no such decision, or cannot be counted."""
    try:
        text, age, *_ = served.rule_memo
        scores = np.frombuffer(bytearray.fromhex(text), np.float32)
        is_sound = age >= 0 and math.isfinite(scores.dot(scores))
    except (TypeError, ValueError):
        is_sound = False
    if not is_sound:
        raise _refusal(served)
    is_own, names = chosen_in(served, codebook)
    return Choice(scores if is_own else None, float(age), names)


def chosen_in(served: Served, codebook: Codebook) -> tuple[bool, Truth]:
    """Whether a decision goes by these codes, and the classes that it has named."""
    label = served.label
    try:
        text, _, *codes = served.rule_memo
        width = len(text) // _HEX_DIGITS
        digest = codes.pop(0) if codes and type(codes[0]) is str else None
        is_own = width <= len(codebook.names) if digest is None else digest == codebook.digest(width)
        names = tuple([codebook.names[code] for code in codes if code >= 0]) if is_own else ()
    except (TypeError, ValueError, IndexError):
        raise _refusal(served) from None
    if is_own and (label is None or (digest is not None and len(names) == len(codes))):
        return True, names
    if label is None and codes:
        raise TypeError(
            "served is from a model that met the classes in another order, and has no label to say which it "
            f"chose: {served!r:.200}"
        )
    named = names_in(label, codebook.exclusive)
    # Without a digest, only the label can show that the codes are another model's.
    return is_own and (digest is not None or set(names) == set(named)), named


def _refusal(served: Served) -> TypeError:
    return TypeError(f"served must be the result of this model's serve_one, got {served!r:.200}")
