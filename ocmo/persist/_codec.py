"""Values as JSON plus a block of raw bytes. docs/saving.md describes the result.

None, booleans, finite numbers, strings and lists stand for themselves. Every JSON object has one
key, which says what its value stands for.
"""

from __future__ import annotations

import contextlib
import datetime
import decimal
import math
import pickle
import uuid
from collections.abc import Callable
from typing import Any

import numpy as np

from ocmo.base import Served, Stateful
from ocmo.persist._registry import class_named, name_of

_ARRAY_TYPES = frozenset(["|b1", "|i1", "|u1", "<i2", "<u2", "<i4", "<u4", "<i8", "<u8", "<f4", "<f8"])
_COLLECTIONS: dict[str, type] = {"tuple": tuple, "frozenset": frozenset, "set": set}
_FROM_TEXT: dict[str, Callable[[str], Any]] = {
    "float": float,
    "datetime": datetime.datetime.fromisoformat,
    "date": datetime.date.fromisoformat,
    "Decimal": decimal.Decimal,
    "UUID": uuid.UUID,
}
_AS_TEXT = (float, datetime.datetime, datetime.date, decimal.Decimal, uuid.UUID)
_SCALARS = frozenset([str, int, bool, float, type(None)])
_PICKLE_PROTOCOL = 5  # Fixed, so that a newer Python writes files that an older one reads.


class Refusal(ValueError):
    """The data is whole, but will not be read."""


class NeedsPickle(ValueError):
    """A value is not plain data."""


class Encoder:
    def __init__(self, allow_pickle: bool) -> None:
        self._allow_pickle = allow_pickle
        self.blocks: list[Any] = []
        self.size = 0

    def encode(self, value: Any) -> Any:
        kind = type(value)
        if kind in (str, int, bool) or value is None or (kind is float and math.isfinite(value)):
            return value
        if kind is list:
            return value if _is_json(value) else [self.encode(item) for item in value]
        if kind is dict:
            return {"dict": [self.encode(list(value)), self.encode(list(value.values()))]}
        if kind is np.ndarray and (dtype := value.dtype.newbyteorder("<")).str in _ARRAY_TYPES:
            raw = np.ascontiguousarray(value, dtype).reshape(-1).view(np.uint8)
            return {"array": [dtype.str, list(value.shape), *self._block(raw.data)]}
        if isinstance(value, np.generic) and value.dtype.kind in "biufSU" and value.dtype != np.longdouble:
            return self.encode(value.item())
        if kind in _COLLECTIONS.values():
            return {kind.__name__: [self.encode(item) for item in value]}
        if kind in _AS_TEXT:
            return {kind.__name__: str(value)}
        if kind is datetime.timedelta:
            return {"timedelta": [value.days, value.seconds, value.microseconds]}
        if kind is bytes:
            return {"bytes": self._block(value)}
        if kind is Served:
            _, fields = value.__reduce__()
            return {"served": self.encode(list(fields))}
        if name := name_of(kind):
            with getattr(value, "lock", contextlib.nullcontext()):  # What threads may share has one.
                return {"ocmo": [name, self.encode(Stateful.__getstate__(value))]}
        return self._pickled(value)

    def _block(self, raw: Any) -> list[int]:
        self.blocks.append(raw)
        self.size += len(raw)
        return [self.size - len(raw), len(raw)]

    def _pickled(self, value: Any) -> Any:
        what = f"the function {value.__name__}" if hasattr(value, "__code__") else f"a {type(value).__name__}"
        if not self._allow_pickle:
            raise NeedsPickle(f"{what} is not plain data, so saving it needs allow_pickle=True")
        try:
            return {"pickle": [what, *self._block(pickle.dumps(value, _PICKLE_PROTOCOL))]}
        except (pickle.PicklingError, AttributeError, TypeError) as error:
            raise ValueError(
                f"cannot save {what}, which pickle refuses ({error}); define functions and classes at the "
                "top level of a module"
            ) from error


def _is_json(items: list[Any]) -> bool:
    """Whether every item stands for itself. A long list is worth testing at once."""
    kinds = set(map(type, items))
    return kinds <= _SCALARS and (
        float not in kinds or math.isfinite(sum([item for item in items if type(item) is float]))
    )


class Decoder:
    """Raises `Refusal`, or for malformed data whatever its first fault raises."""

    def __init__(self, block: memoryview, allow_pickle: bool) -> None:
        self._block = block
        self._allow_pickle = allow_pickle

    def decode(self, tagged: dict[str, Any]) -> Any:
        """The value of one JSON object, whose content has been decoded: an `object_hook`."""
        ((tag, content),) = tagged.items()
        if tag == "dict":
            return dict(zip(*content, strict=True))
        if tag == "array":
            dtype, shape, start, size = content
            if dtype not in _ARRAY_TYPES:
                raise ValueError(f"an array of unknown type {dtype!r}")
            return np.frombuffer(self._bytes(start, size), dtype).reshape(shape)
        if tag in _COLLECTIONS:
            return _COLLECTIONS[tag](content)
        if tag in _FROM_TEXT:
            return _FROM_TEXT[tag](content)
        if tag == "timedelta":
            return datetime.timedelta(*content)
        if tag == "bytes":
            return bytes(self._bytes(*content))
        if tag == "served":
            return Served(*content)
        if tag == "ocmo":
            return _rebuilt(*content)
        if tag == "pickle":
            return self._unpickled(*content)
        raise ValueError(f"a value of unknown kind {tag!r}")

    def _bytes(self, start: int, size: int) -> memoryview:
        if not 0 <= start <= start + size <= len(self._block):
            raise ValueError("a block lies outside the file")
        return self._block[start : start + size]

    def _unpickled(self, what: str, start: int, size: int) -> Any:
        if not self._allow_pickle:
            raise Refusal(
                f"holds {what} as a pickle, and loading that can run any code: if you trust its source, "
                "pass allow_pickle=True (--allow-pickle on the command line)"
            )
        try:
            return pickle.loads(self._bytes(start, size))
        except (ImportError, AttributeError) as error:
            raise Refusal(f"holds {what}, whose code cannot be imported here: {error}") from error


def _rebuilt(name: str, state: dict[str, Any]) -> Any:
    kind = class_named(name)
    if kind is None:
        raise Refusal(f"holds a {name!r}, which this release does not have: upgrade ocmo")
    instance = kind.__new__(kind)
    instance.__setstate__(state)
    return instance
