"""Checks on what callers pass, with one wording: the name, what is allowed, what was received."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, SupportsInt, TypeVar

import numpy as np

T = TypeVar("T")

# Far above any real weight, and low enough that products of counts stay finite.
MAX_WEIGHT = 1e50
_MAX_INTEGER = 2**62  # Fits a kernel's integer, with room to add to it.


class RowError(Exception):
    """A fault in a row of a block, raised by code that does not know where the block lies in the file."""

    def __init__(self, row: SupportsInt, cause: str) -> None:
        super().__init__(cause)
        self.row = int(row)


@dataclass(frozen=True)
class Allowed(Generic[T]):
    """A set of values: its description, its test, and how a member is stored."""

    description: str
    contains: Callable[[Any], bool]
    convert: Callable[[Any], T] = lambda value: value

    def check(self, name: str, value: Any) -> T:
        if not self.contains(value):
            raise ValueError(f"{name} must be {self.description}, got {value!r}")
        return self.convert(value)


def _is_finite(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool) and math.isfinite(value)


def number(low: float = -math.inf, high: float = math.inf, *, ends: str = "[]") -> Allowed[float]:
    """Finite numbers in an interval; `ends` gives its brackets, such as "(]"."""
    opening = ends[0]
    closing = ends[1]

    def contains(value: Any) -> bool:
        if not (_is_finite(value) and low <= value <= high):
            return False
        return not ((value == low and opening == "(") or (value == high and closing == ")"))

    if high < math.inf:
        description = f"a number in {opening}{low:g}, {high:g}{closing}"
    elif low > -math.inf:
        description = f"a finite number {'above' if opening == '(' else 'of at least'} {low:g}"
    else:
        description = "a finite number"
    return Allowed(description, contains, float)


def integer(low: int, high: int = _MAX_INTEGER) -> Allowed[int]:
    def contains(value: Any) -> bool:
        return (
            isinstance(value, int | np.integer) and not isinstance(value, bool) and low <= int(value) <= high
        )

    span = f"of at least {low}" if high == _MAX_INTEGER else f"from {low} to {high}"
    return Allowed(f"an integer {span}", contains, int)


def choice(*options: str) -> Allowed[str]:
    return Allowed(" or ".join(map(repr, options)), lambda value: isinstance(value, str) and value in options)


def instance_of(kind: type[T], description: str) -> Allowed[T]:
    # Not isinstance, by which river takes a pipeline for its last step.
    return Allowed(description, lambda value: issubclass(type(value), kind))


def optional(allowed: Allowed[T]) -> Allowed[T | None]:
    return Allowed(
        f"None or {allowed.description}",
        lambda value: value is None or allowed.contains(value),
        lambda value: None if value is None else allowed.convert(value),
    )


def _is_hashable(value: Any) -> bool:
    try:
        hash(value)
    except TypeError:
        return False
    return True


def plain(value: Any) -> Any:
    """The Python value of a numpy scalar; anything else as it is."""
    return value.item() if isinstance(value, np.generic) else value


def is_missing(value: Any) -> bool:
    """Whether `value` is None, NaN, or one of pandas' markers for a missing value."""
    if value is None or type(value).__name__ in ("NAType", "NaTType"):
        return True
    return isinstance(value, float | np.floating) and value != value


POSITIVE = number(0, ends="()")
FLAG: Allowed[bool] = Allowed("True or False", lambda value: isinstance(value, bool | np.bool_), bool)
HASHABLE: Allowed[Any] = Allowed("hashable", _is_hashable, plain)


class Setting(Generic[T]):
    """A constructor argument that is checked whenever it is set, and then takes effect.

    river's `mutate` is a bare `setattr`, so the check has to live on the attribute.
    """

    def __init__(self, allowed: Allowed[T], *, mutable: bool = True) -> None:
        self.allowed = allowed
        self.mutable = mutable

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    if TYPE_CHECKING:  # At run time reads go straight to the instance.

        def __get__(self, instance: Any, owner: type) -> T: ...

    def __set__(self, instance: Any, value: Any) -> None:
        title = f"{type(instance).__name__}: {self.name}"
        attributes = vars(instance)
        if self.name not in attributes:
            attributes[self.name] = self.allowed.check(title, value)
            return
        if not self.mutable:
            raise AttributeError(f"{title} is fixed at construction; use clone({{{self.name!r}: ...}})")
        previous = attributes[self.name]
        attributes[self.name] = self.allowed.check(title, value)
        try:
            instance.configure()
        except Exception:
            attributes[self.name] = previous
            instance.configure()
            raise


def check_weight(w: Any) -> float:
    if not (isinstance(w, numbers.Real | np.bool_) and 0 <= float(w) <= MAX_WEIGHT):
        raise ValueError(f"a weight must be a number in [0, {MAX_WEIGHT:g}], got {w!r}")
    return float(w)


def as_vector(name: str, values: Any, length: int | None = None) -> np.ndarray:
    """`values` as a one-dimensional array, of `length` items if that is given."""
    if isinstance(values, list | tuple) and any(isinstance(value, str) for value in values):
        vector = np.array(values, dtype=object)  # numpy would turn the numbers among them into text
    else:
        vector = np.asarray(values)
    if vector.ndim != 1:
        raise ValueError(f"{name} must be one-dimensional, got shape {vector.shape}")
    if length is not None and len(vector) != length:
        raise ValueError(f"lengths differ: {name} has {len(vector)} items for {length} rows")
    return vector


def as_numbers(name: str, values: Any, length: int | None = None) -> np.ndarray:
    """`values` as a contiguous float vector; float32 stays as it is."""
    vector = as_vector(name, values, length)
    if vector.dtype.kind not in "biuf":
        for row, value in enumerate(vector):
            if not isinstance(value, numbers.Real):
                raise ValueError(f"{name} must be numbers, got {plain(value)!r} in row {row}")
    return np.ascontiguousarray(vector, dtype=np.float32 if vector.dtype == np.float32 else np.float64)


def check_weights(w: Any, length: int) -> np.ndarray:
    """One float64 weight a row: ones if `w` is None."""
    if w is None or np.ndim(w) == 0:
        return np.full(length, 1.0 if w is None else check_weight(w))
    weights = as_numbers("w", w, length).astype(np.float64, copy=False)
    valid = (weights >= 0) & (weights <= MAX_WEIGHT)
    if not valid.all():
        row = int(valid.argmin())
        raise ValueError(f"a weight must be a number in [0, {MAX_WEIGHT:g}], got {weights[row]} in row {row}")
    return weights


def agreed(owner: str, named: dict[str, Any]) -> Any:
    """The one positive label that any of several arguments names, or None."""
    labels = [label for label in dict.fromkeys(named.values()) if label is not None]
    if len(labels) > 1:
        *first, last = named
        listed = " and ".join(map(repr, labels))
        raise ValueError(f"{owner}: {', '.join(first)} and {last} disagree: {listed}")
    return labels.pop() if labels else None
