"""The few functions of CPython's stable ABI that kernels call. They need the GIL."""

from __future__ import annotations

import struct
import sys
from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from ocmo._kernels import step
from ocmo._kernels.steps import JIT, OBJECT

# Kernels read an object's type and a float's value in place. Free-threaded builds have a longer header.
READS_OBJECTS = JIT and sys.implementation.name == "cpython" and object.__basicsize__ == struct.calcsize("nP")

# Bits of a type's flags.
TEXT = 1 << 28
DICT = 1 << 29

# Where an object keeps these, in words. Its reference count comes first.
_TYPE_WORD = 1
_FLOAT_VALUE_WORD = 2


def _function(name: str, result: Any, *arguments: Any) -> Any:
    return types.ExternalFunction(name, result(*arguments))


hold = _function("Py_IncRef", types.void, OBJECT)
release = _function("Py_DecRef", types.void, OBJECT)
dict_size = _function("PyDict_Size", types.intp, OBJECT)
dict_get = _function("PyDict_GetItem", OBJECT, OBJECT, OBJECT)
as_double = _function("PyFloat_AsDouble", types.float64, OBJECT)
as_integer = _function("PyLong_AsLongLong", types.int64, OBJECT)
has_index = _function("PyIndex_Check", types.intc, OBJECT)
hash_of = _function("PyObject_Hash", types.intp, OBJECT)
allocate = _function("PyMem_Malloc", types.voidptr, types.intp)
free = _function("PyMem_Free", types.void, types.voidptr)
_type_flags = _function("PyType_GetFlags", types.ulong, OBJECT)
_error = _function("PyErr_Occurred", OBJECT)
_clear_error = _function("PyErr_Clear", types.void)


def _call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    shape = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, shape, name), arguments)


def _is_null(typing_context: Any, pointer: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return cgutils.is_null(builder, arguments[0])

    return types.boolean(pointer), generate


def _is_none(typing_context: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.icmp_unsigned("==", arguments[0], context.get_python_api(builder).borrow_none())

    return types.boolean(OBJECT), generate


def _type_of(typing_context: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        header = builder.bitcast(arguments[0], cgutils.voidptr_t.as_pointer())
        return builder.load(builder.gep(header, [cgutils.int32_t(_TYPE_WORD)]))

    return OBJECT(OBJECT), generate


def _float_value(typing_context: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        header = builder.bitcast(arguments[0], cgutils.voidptr_t.as_pointer())
        after_header = builder.gep(header, [cgutils.int32_t(_FLOAT_VALUE_WORD)])
        return builder.load(builder.bitcast(after_header, ir.DoubleType().as_pointer()))

    return types.float64(OBJECT), generate


def _exact_type_test(symbol: str) -> Any:
    def test(typing_context: Any, kind: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            expected = context.get_python_api(builder).get_c_object(symbol)
            return builder.icmp_unsigned("==", arguments[0], expected)

        return types.boolean(OBJECT), generate

    return intrinsic(test)


def _next_item(typing_context: Any, mapping: Any, cursor: Any) -> Any:
    """Whether the dict has another item, the cursor after it, and its key and value."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        given_mapping, given_cursor = arguments
        null = cgutils.voidptr_t(None)
        cells = [cgutils.alloca_once_value(builder, value) for value in (given_cursor, null, null)]
        found = _call(builder, "PyDict_Next", cgutils.int32_t, given_mapping, *cells)
        results = [cgutils.is_not_null(builder, found), *map(builder.load, cells)]
        return context.make_tuple(builder, signature.return_type, results)

    return types.Tuple([types.boolean, types.intp, OBJECT, OBJECT])(OBJECT, types.intp), generate


def _utf8(typing_context: Any, text: Any) -> Any:
    """The address and length of a string's own UTF-8 form; a null address if it has none."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        length = cgutils.alloca_once_value(builder, cgutils.intp_t(0))
        start = _call(builder, "PyUnicode_AsUTF8AndSize", cgutils.voidptr_t, arguments[0], length)
        return context.make_tuple(builder, signature.return_type, [start, builder.load(length)])

    return types.Tuple([types.voidptr, types.intp])(OBJECT), generate


is_null: Any = intrinsic(_is_null)
is_none: Any = intrinsic(_is_none)
type_of: Any = intrinsic(_type_of)
float_value: Any = intrinsic(_float_value)
is_float_type = _exact_type_test("PyFloat_Type")
is_int_type = _exact_type_test("PyLong_Type")
is_str_type = _exact_type_test("PyUnicode_Type")
next_item: Any = intrinsic(_next_item)
utf8: Any = intrinsic(_utf8)


@step
def kind_of(value: Any) -> int:
    return numba.int64(_type_flags(type_of(value)))


@step
def is_text(value: Any) -> bool:
    kind = type_of(value)
    if is_float_type(kind) or is_int_type(kind):  # The usual types are told without a call.
        return False
    return is_str_type(kind) or (kind_of(value) & TEXT) != 0


@step
def is_integer(value: Any) -> bool:
    return is_int_type(type_of(value)) or (not is_text(value) and has_index(value) != 0)


@step
def failed() -> bool:
    """Whether the last call raised. Clears the exception: the Python side finds the cause again."""
    if is_null(_error()):
        return False
    _clear_error()
    return True
