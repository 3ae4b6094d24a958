"""The classes that a saved file may name, by their public names."""

from __future__ import annotations

import functools
import importlib

from ocmo.base.state import Stateful

_PACKAGES = ("base", "features", "cpe", "thresholds", "metrics", "baselines", "consumers")


@functools.cache
def class_named(name: str) -> type[Stateful] | None:
    package, _, attribute = name.rpartition(".")
    if package and package not in _PACKAGES:
        return None
    module = importlib.import_module(f"ocmo.{package}" if package else "ocmo")
    found = getattr(module, attribute) if attribute in module.__all__ else None
    return found if isinstance(found, type) and issubclass(found, Stateful) else None


def name_of(kind: type) -> str | None:
    """None for a class that is not ocmo's own, such as a user's subclass."""
    root, _, below = kind.__module__.partition(".")
    package, _, _ = below.partition(".")
    name = f"{package}.{kind.__name__}" if package in _PACKAGES else kind.__name__
    return name if root == "ocmo" and class_named(name) is kind else None
