"""What a fitted model expects in one column, and how an event's value is brought to that."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from ocmo.common.checks import is_missing, plain
from ocmo.features.spelling import CATEGORY, DATES, NUMBER, as_category, as_number


class Column:
    """Nothing is known of it, so its values pass as they come.

    The methods raise a ValueError that ends a sentence about the feature.

    Attributes
    ----------
    kind
        How a file's column is read for it, if that is known.
    is_needed
        Whether the score depends on it.
    is_numeric
        Whether it fits in an array of floats.
    """

    kind: str | None = None
    is_needed = True
    is_numeric = True

    def in_array(self, value: Any) -> Any:
        """The value as a cell of an array."""
        try:
            return float(value)
        except (TypeError, ValueError, OverflowError):
            if is_missing(value):
                return math.nan
            raise ValueError(f"must be a number, got {value!r:.60}") from None

    def in_dict(self, value: Any) -> Any:
        return value

    def in_frame(self, cells: Sequence[Any]) -> Any:
        """The values as a column of a pandas frame."""
        return [math.nan if is_missing(cell) else cell for cell in cells]

    def takes(self, series: Any) -> bool:
        """Whether this column of the user's own frame can stay as it is."""
        return True


class Dropped(Column):
    is_needed = False


class Number(Column):
    kind = NUMBER

    def in_frame(self, cells: Sequence[Any]) -> Any:
        return [cell if isinstance(cell, int) else self.in_array(cell) for cell in cells]

    def takes(self, series: Any) -> bool:
        return isinstance(series.dtype, np.dtype) and series.dtype.kind in "biuf"


class Typed(Column):
    """A column of the sample, whose type it gets wherever that loses nothing."""

    def __init__(self, dtype: Any) -> None:
        self._dtype = dtype
        self.kind = {**dict.fromkeys("biuf", NUMBER), "M": DATES}.get(dtype.kind)
        if dtype.name in ("str", "string"):  # A column of objects may hold anything.
            self.kind = CATEGORY

    def in_frame(self, cells: Sequence[Any]) -> Any:
        import pandas as pd

        if self.kind == DATES:
            return self._times(pd.Series(super().in_frame(cells), dtype=object))
        if self.kind != NUMBER:
            return pd.Series(super().in_frame(cells), dtype=self._dtype)
        numbers = pd.Series(Number().in_frame(cells))
        with contextlib.suppress(TypeError, ValueError):  # A gap or a fraction among whole numbers.
            typed = numbers.astype(self._dtype)
            if self._dtype.kind == "f" or (typed == numbers).all():
                return typed
        return numbers

    def _times(self, cells: Any) -> Any:
        import pandas as pd

        if any(isinstance(cell, int | float) and cell == cell for cell in cells):
            raise ValueError("must be a datetime or ISO 8601 text, and not a number")
        zone = getattr(self._dtype, "tz", None)
        times = pd.to_datetime(cells, format="ISO8601", utc=True)
        return times.dt.tz_convert(zone).astype(self._dtype)

    def takes(self, series: Any) -> bool:
        return bool(series.dtype == self._dtype)


class Encoded(Column):
    """The input of an encoder or a vectoriser, which itself decides what an unseen value means."""

    kind: str | None = CATEGORY

    def __init__(self, known: Any) -> None:
        self.known = known
        self._values = list(map(plain, known))
        self._codes = _codes_by_spelling(self._values)
        # To scikit-learn, None and NaN are two categories.
        self._missing = None if any(value is None for value in self._values) else math.nan
        self.is_numeric = getattr(known, "dtype", np.dtype(object)).kind in "iuf"

    def code(self, value: Any) -> int | None:
        """The value's place among the known ones."""
        if not isinstance(value, Hashable):
            raise ValueError(f"must be a category, got {value!r:.60}")
        code = self._codes.get(value)
        if code is None and self._codes and not is_missing(value):
            return self._codes.get(_spelling(value))
        return code

    def in_dict(self, value: Any) -> Any:
        return value if (code := self.code(value)) is None else self._values[code]

    def in_array(self, value: Any) -> Any:
        if self.is_numeric:
            return super().in_array(value)
        return self._missing if is_missing(value) else self.in_dict(value)

    def in_frame(self, cells: Sequence[Any]) -> Any:
        import pandas as pd

        if self.is_numeric:
            return Number().in_frame(cells)
        return pd.Series(list(map(self.in_array, cells)), dtype=object)

    def takes(self, series: Any) -> bool:
        return False


class Category(Encoded):
    """A pandas category, which a booster knows by its code. An unseen value is a missing one."""

    def __init__(self, known: Any, *, ordered: bool = False) -> None:
        super().__init__(known)
        self._ordered = ordered
        self.is_numeric = True

    def in_array(self, value: Any) -> float:
        return math.nan if (code := self.code(value)) is None else code

    def in_frame(self, cells: Sequence[Any]) -> Any:
        import pandas as pd

        codes = [-1 if code is None else code for code in map(self.code, cells)]
        return pd.Categorical.from_codes(codes, self.known, ordered=self._ordered)


class LikelyCategory(Encoded):
    """It may have been a pandas category. It is one if it holds only strings and known values."""

    kind = None

    def __init__(self, known: Any = ()) -> None:
        super().__init__(known)
        self.is_numeric = False

    def in_frame(self, cells: Sequence[Any]) -> Any:
        import pandas as pd

        values = list(map(self.in_array, cells))
        unseen = [value for value in values if self.code(value) is None and not is_missing(value)]
        if not (unseen or self._values) or not all(isinstance(value, str) for value in unseen):
            return values
        categories = pd.Index(self.known).dropna()
        return pd.Categorical(values, [*categories, *dict.fromkeys(unseen)] if unseen else categories)

    def takes(self, series: Any) -> bool:
        return series.dtype == "category" or (not self._values and series.dtype.kind in "biufMm")


class UnnamedCategory(Column):
    """A pandas category whose values the model cannot tell. Only a frame or a sample brings them."""

    def __init__(self, cause: str, count: int | None = None) -> None:
        self._cause = cause
        self.count = count

    def in_frame(self, cells: Sequence[Any]) -> Any:
        raise ValueError(f"is a category {self._cause}: pass sample=")

    def takes(self, series: Any) -> bool:
        return series.dtype == "category" and self.count in (None, len(series.cat.categories))


def _spelling(value: Any) -> str:
    return as_category(str(value).strip(), verbatim=False)


def _codes_by_spelling(values: list[Any]) -> dict[Any, int]:
    """A file or a message may have "10" for 10, "true" for True, or 7.0 for "007"."""
    codes = {value: code for code, value in enumerate(values) if not is_missing(value)}
    aliases: list[Any] = [_spelling(value) for value in codes]
    places = list(codes.values())
    with contextlib.suppress(ValueError):  # Unless all are numbers, no reader takes the column for such.
        aliases += [as_number(alias, ".") for alias in aliases]
        places += places
    found: dict[Any, set[int]] = {}
    for alias, code in zip(aliases, places, strict=True):
        found.setdefault(alias, set()).add(code)
    return {alias: own.pop() for alias, own in found.items() if len(own) == 1} | codes
