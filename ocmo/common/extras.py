"""Optional dependencies."""

from __future__ import annotations

import importlib
from types import ModuleType


def require(module: str, *, extra: str, purpose: str) -> ModuleType:
    """Import an optional dependency, or say which extra brings it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"{purpose} needs {error.name}, which is not installed: install ocmo with its {extra!r} extra "
            f"(pip install '.[{extra}]' in a clone)",
            name=error.name,
        ) from None
