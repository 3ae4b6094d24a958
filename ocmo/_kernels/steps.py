"""Makes a plain function callable from kernels, at the least cost in compile time.

numba optimises every function that it compiles and turns it into machine code, callees included, so
nested steps would be compiled again at each level. Here a step stops at LLVM's intermediate form, and
only the kernel that takes it in is optimised.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any

from numba import config, typeof, types
from numba.core import codegen, compiler
from numba.core.registry import cpu_target
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import NativeValue, lower_builtin, models, register_model, unbox

from ocmo.common.collecting import without_collections

JIT = not config.DISABLE_JIT  # type: ignore[attr-defined]


class _ObjectType(types.Opaque):
    """A borrowed `PyObject *`."""


OBJECT = _ObjectType("borrowed_object")
register_model(_ObjectType)(models.OpaqueModel)
unbox(_ObjectType)(lambda numba_type, python_object, context: NativeValue(python_object))


class _Fragment(codegen.JITCodeLibrary):
    """Code that is only ever linked into other code."""

    def _optimize_functions(self, ll_module: Any) -> None:
        ll_module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        """Left to the kernel."""

    def _finalize_final_module(self) -> None:
        self._finalized = True


def register_step(function: Callable[..., Any], options: Mapping[str, Any]) -> None:
    """Let kernels call `function`. `options` are those of `numba.njit`."""

    @functools.cache
    def compiled(argument_types: tuple[Any, ...]) -> Any:
        flags = cpu_target.options.parse_as_flags(compiler.Flags(), {**options, "nopython": True})
        flags.no_compile = flags.no_cpython_wrapper = True
        typing = cpu_target.typing_context
        target = cpu_target.target_context
        fragment = _Fragment(target.codegen(), function.__qualname__)
        with without_collections():
            return compiler.compile_extra(typing, target, function, argument_types, None, flags, {}, fragment)

    class Typing(AbstractTemplate):
        key = function

        def generic(self, argument_types: tuple[Any, ...], keywords: Mapping[str, Any]) -> Any:
            parameters = inspect.signature(function)
            bound = parameters.bind(*argument_types, **keywords)
            bound.apply_defaults()
            in_order = tuple(
                given if isinstance(given, types.Type) else typeof(given) for given in bound.args
            )
            return compiled(in_order).signature.replace(pysig=parameters)

    def call(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        callee = compiled(signature.args)
        context.add_linking_libs([callee.library])
        return context.call_internal(builder, callee.fndesc, signature, arguments)

    infer_global(function, types.Function(Typing))
    lower_builtin(function, types.VarArg(types.Any))(call)
