"""Calling a method that a user wrote, with only the arguments that it takes."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any


@functools.cache
def _names(function: Callable[..., Any]) -> frozenset[str] | None:
    spec = inspect.getfullargspec(function)
    return None if spec.varkw else frozenset(spec.args + spec.kwonlyargs)


def offer(method: Any, *arguments: Any, **options: Any) -> Any:
    names = _names(getattr(method, "__func__", method))
    if names is not None:
        for name in options.keys() - names:
            del options[name]
    return method(*arguments, **options)


def tolerant(method: Any) -> Any:
    """`offer` for one method, at no cost if that takes everything."""
    takes_all = _names(getattr(method, "__func__", method)) is None
    return method if takes_all else functools.partial(offer, method)


def is_overridden(kind: type, method: str) -> bool:
    """Whether a class has this method from outside the package."""
    module = getattr(getattr(kind, method), "__module__", None) or ""
    return not module.startswith("ocmo.")


def takes(method: Any, argument: str) -> bool:
    """Whether a method names this argument."""
    return argument in inspect.signature(method).parameters
