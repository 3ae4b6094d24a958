"""State as records of named fields, which kernels change in place and Python saves."""

from __future__ import annotations

import mmap
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from ocmo._kernels.steps import JIT

Fields = list[tuple[Any, ...]]


class _Record(np.record):  # type: ignore[misc]
    """Lets Python too read `state.field`, even if numpy has a method of that name."""

    def __getattribute__(self, name: str) -> Any:
        is_field = name in (np.void.__getattribute__(self, "dtype").names or ())
        return self[name] if is_field else np.void.__getattribute__(self, name)

    def __setattr__(self, name: str, value: Any) -> None:
        self[name] = value


def record_type(*groups: Fields) -> np.dtype[Any]:
    dtype = np.dtype([field for group in groups for field in group], align=True)
    return dtype if JIT else np.dtype((_Record, dtype))


def mapped_zeros(count: int, dtype: np.dtype[Any]) -> np.ndarray:
    """Zeros that take memory a small page at a time. numpy's huge pages each stall for milliseconds."""
    return np.frombuffer(mmap.mmap(-1, count * dtype.itemsize, access=mmap.ACCESS_COPY), dtype)


def doubles(*names: str) -> Fields:
    return [(name, "f8") for name in names]


def field_names(fields: Fields) -> list[str]:
    return [field[0] for field in fields]


def export_fields(state: np.ndarray, names: Iterable[str]) -> dict[str, Any]:
    """The named fields of a one-record array: numbers, and copies of arrays."""
    values = {name: state[name][0] for name in names}
    return {name: value.copy() if value.ndim else value.item() for name, value in values.items()}


def checked_array(name: str, value: Any, shape: tuple[int, ...], dtype: np.dtype[Any]) -> np.ndarray:
    """A stored number or array, refused unless it has the expected shape and kind and is finite."""
    array = np.asarray(value)
    if array.shape != shape or not np.can_cast(array.dtype, dtype) or not np.isfinite(array).all():
        raise ValueError(f"the saved state is damaged: {name} must be finite {dtype} of shape {shape}")
    return array


def restore_fields(state: np.ndarray, names: Iterable[str], learned: Mapping[str, Any]) -> None:
    for name in names:
        field = state[name]
        dtype = field.dtype if field.ndim > 1 else np.result_type(field.dtype, np.int64)
        field[0] = checked_array(name, learned[name], field.shape[1:], dtype)


def export_columns(records: np.ndarray, names: Iterable[str]) -> dict[str, np.ndarray]:
    return {name: records[name].copy() for name in names}


def restore_columns(records: np.ndarray, names: Iterable[str], learned: Mapping[str, Any]) -> None:
    for name in names:
        records[name] = checked_array(name, learned[name], records[name].shape, records[name].dtype)


def set_fields(state: np.ndarray, **fields: Any) -> None:
    for name, value in fields.items():
        state[name] = value
