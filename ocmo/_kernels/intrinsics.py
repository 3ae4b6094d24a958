"""Machine operations that numba has no spelling for. Beside each stands what runs without JIT."""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.cpython.unsafe import numbers
from numba.extending import intrinsic

from ocmo._kernels.steps import JIT

# The arguments of LLVM's prefetch.
_READ = 0
_KEEP_IN_ALL_CACHES = 3
_DATA = 1

# From tp, fp, fn and tn to a number.
CountsFunction = ctypes.CFUNCTYPE(*[ctypes.c_double] * 5)


def _emit_prefetch(context: Any, builder: Any, address: Any) -> Any:
    hints = [cgutils.int32_t(hint) for hint in (_READ, _KEEP_IN_ALL_CACHES, _DATA)]
    shape = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
    instruction = cgutils.get_or_insert_function(builder.module, shape, "llvm.prefetch.p0")
    builder.call(instruction, [builder.bitcast(address, cgutils.voidptr_t), *hints])
    return context.get_dummy_value()


def _prefetch_address(typing_context: Any, address: Any) -> Any:
    """Start loading what a pointer points at. Never faults."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _emit_prefetch(context, builder, arguments[0])

    return types.void(address), generate


def _prefetch(typing_context: Any, array: Any, position: Any) -> Any:
    """Start loading `array[position]` into the cache. Never faults."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        given_array, index = arguments
        data = context.make_array(array)(context, builder, given_array).data
        return _emit_prefetch(context, builder, builder.gep(data, [index]))

    return types.void(array, types.uintp), generate


def _call_with_counts(typing_context: Any, address: Any, tp: Any, fp: Any, fn: Any, tn: Any) -> Any:
    """Call the C function of four doubles at `address`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        function, *counts = arguments
        shape = ir.FunctionType(ir.DoubleType(), [ir.DoubleType()] * 4)
        return builder.call(builder.inttoptr(function, shape.as_pointer()), counts)

    return types.float64(types.int64, *[types.float64] * 4), generate


def _vector_at(typing_context: Any, address: Any, skip: Any, length: Any, dtype: Any) -> Any:
    """A view of `length` items of raw memory, after `skip` of them. The caller keeps it alive."""
    vector_type = types.Array(dtype.instance_type, 1, "C")

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        start, skipped, count, _ = arguments
        item = context.get_data_type(vector_type.dtype)
        size = cgutils.intp_t(context.get_abi_sizeof(item))
        data = builder.gep(builder.bitcast(start, item.as_pointer()), [skipped])
        vector = context.make_array(vector_type)(context, builder)
        context.populate_array(vector, data=data, shape=[count], strides=[size], itemsize=size, meminfo=None)
        return vector._getvalue()

    return vector_type(types.voidptr, types.intp, types.intp, dtype), generate


def machine(definition: Any, twin: Any, *, takes_constants: bool = False) -> Any:
    return intrinsic(prefer_literal=takes_constants)(definition) if JIT else twin


prefetch = machine(_prefetch, lambda array, position: None)
call_with_counts = machine(_call_with_counts, lambda address, *cells: CountsFunction(int(address))(*cells))
# Unlike Python's, these casts keep their width inside a kernel.
float64: Any = types.float64
int64: Any = types.int64
uint64: Any = types.uint64 if JIT else lambda number: np.int64(number).astype(np.uint64)
# Only for reading dicts and parsing text, which without JIT are left to plain Python.
vector_at: Any = intrinsic(_vector_at)
prefetch_address: Any = intrinsic(_prefetch_address)
leading_zeros: Any = numbers.leading_zeros
