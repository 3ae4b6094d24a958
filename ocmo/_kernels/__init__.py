"""The toolkit of compiled code, and the only package that touches numba or the insides of CPython.

A `step` is a plain function that kernels may call; a `kernel` is compiled code that Python calls.
Neither allocates nor counts references, which is most of the cost of a short call: state lives in
record arrays that the caller owns. With NUMBA_DISABLE_JIT=1 both run as the Python that they are.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import numba
import numpy as np

from ocmo._kernels.cache import CachedKernel
from ocmo._kernels.steps import JIT, OBJECT, register_step

F = TypeVar("F", bound=Callable[..., Any])

# What a kernel sees as `state.field`; numba gives records no static Python type.
Record = Any

_OPTIONS: dict[str, Any] = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}


def step(function: F) -> F:
    """Let kernels call `function`. From Python it stays an ordinary function."""
    register_step(function, {**_OPTIONS, "forceinline": True})
    return function


def vector_step(function: F) -> F:
    """A `step` whose sums may be reordered into SIMD lanes. NaN and infinity keep their meaning."""
    register_step(function, {**_OPTIONS, "forceinline": True, "fastmath": {"reassoc", "nsz"}})
    return function


def kernel(function: Callable[..., Any], *, variant: str = "", nogil: bool = True) -> Any:
    """Compile `function` on first use, for the types it is given, and keep the code on disk.

    A closure needs a `variant` that names what it closes over, since code is cached by name.
    """
    if not JIT:
        return _interpreted(function)
    if variant:
        function.__qualname__ = f"{function.__name__}_{variant}"
    return CachedKernel(function, {**_OPTIONS, "nopython": True, "nogil": nogil})


def _interpreted(function: Callable[..., Any]) -> Any:
    @np.errstate(all="ignore")
    def call(*arguments: Any) -> Any:
        result = function(*(np.float64(one) if type(one) is float else one for one in arguments))
        return result.item() if isinstance(result, np.generic) else result

    return call


def event_kernel(function: Callable[..., Any], *arguments: Any, variant: str = "") -> Any:
    """Compile `function` now and return its bare entry point, which keeps the GIL.

    `arguments` are bool, int, float, object, a dtype for a vector of it, or a tuple of these. No call
    checks them, so arrays must be ones the package made itself.
    """
    compiled = kernel(function, variant=variant, nogil=False)
    return compiled.compile(tuple(map(_numba_type, arguments))) if JIT else compiled


def _numba_type(kind: Any) -> Any:
    if isinstance(kind, tuple):
        return numba.types.Tuple(list(map(_numba_type, kind)))
    if isinstance(kind, np.dtype):
        return numba.from_dtype(kind)[::1]
    return OBJECT if kind is object else numba.typeof(kind())


def read_only(array: np.ndarray) -> np.ndarray:
    """A read-only view, so that writable and read-only input share one compiled kernel."""
    view = array.view()
    view.flags.writeable = False
    return view
