"""Short vectors that live in SIMD registers. Without JIT they are numpy arrays.

numba vectorises long loops, but not eight sums side by side. Lanes are loaded from and stored to a
record's array field, whose length is part of its type, so no access can be out of bounds. They add,
subtract, multiply and divide like numpy arrays, bytes wrap around, and a number takes the type of the lanes
it meets.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

from ocmo._kernels.intrinsics import machine

# What a kernel sees; like a record, it has no static Python type.
Lanes = Any
# Writes the instruction for two operands with a builder.
Emit = Callable[[Any, Any, Any], Any]
_ITEMS = {types.uint8: ir.IntType(8), types.float32: ir.FloatType(), types.float64: ir.DoubleType()}


class _LanesType(types.Type):
    def __init__(self, dtype: Any, count: int) -> None:
        self.dtype = dtype
        self.count = count
        super().__init__(f"lanes({dtype}, {count})")

    def machine_type(self) -> Any:
        return ir.VectorType(_ITEMS[self.dtype], self.count)


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: _LanesType) -> None:
        super().__init__(manager, lanes, lanes.machine_type())


def _lanes_of(field: Any) -> _LanesType:
    if not (isinstance(field, types.NestedArray) and field.dtype in _ITEMS):
        raise TypeError(f"lanes need a record's array of floats or bytes, got {field}")
    return _LanesType(field.dtype, field.nitems)


def _address(context: Any, builder: Any, field: Any, value: Any) -> Any:
    data = context.make_array(field)(context, builder, value).data
    return builder.bitcast(data, _lanes_of(field).machine_type().as_pointer())


def _shuffled(builder: Any, vector: Any, positions: Any) -> Any:
    mask = ir.Constant(ir.VectorType(cgutils.int32_t, len(positions)), list(positions))
    return builder.shuffle_vector(vector, vector, mask)


def _converted(context: Any, builder: Any, value: Any, source: Any, target: _LanesType) -> Any:
    """A number or lanes, as lanes of the type `target`."""
    if source == target:
        return value
    if isinstance(source, _LanesType):
        convert = builder.fpext if target.dtype == types.float64 else builder.fptrunc
        return convert(value, target.machine_type())
    number = context.cast(builder, value, source, target.dtype)
    first = builder.insert_element(target.machine_type()(ir.Undefined), number, cgutils.int32_t(0))
    return _shuffled(builder, first, [0] * target.count)


def _part(typing_context: Any, field: Any, position: Any, length: Any) -> Any:
    """A field cut into parts of a constant length: the one at `position`, or the last if there is none."""
    if not (isinstance(length, types.IntegerLiteral) and length.literal_value <= _lanes_of(field).count):
        return None
    size = length.literal_value
    part = types.NestedArray(field.dtype, (size,))

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        given_field, wanted, _ = arguments
        last = cgutils.intp_t(field.nitems // size - 1)
        index = builder.select(builder.icmp_unsigned("<", wanted, last), wanted, last)
        whole = context.make_array(field)(context, builder, given_field)
        data = builder.gep(whole.data, [builder.mul(index, cgutils.intp_t(size))])
        view = context.make_array(part)(context, builder)
        context.populate_array(
            view,
            data=data,
            shape=[cgutils.intp_t(size)],
            strides=[whole.itemsize],
            itemsize=whole.itemsize,
            meminfo=None,
        )
        return view._getvalue()

    return part(field, types.intp, length), generate


def _python_part(field: np.ndarray, position: int, length: int) -> np.ndarray:
    parts = field.reshape(-1, length)
    return parts[position if 0 <= position < len(parts) else -1]


def _every_other(first: int) -> Any:
    def pick(typing_context: Any, lanes: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return _shuffled(builder, arguments[0], range(first, lanes.count, 2))

        return _LanesType(lanes.dtype, lanes.count // 2)(lanes), generate

    return machine(pick, lambda lanes: lanes[first::2])


def _load(typing_context: Any, field: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, field, arguments[0]), align=1)

    return _lanes_of(field)(field), generate


def _store(typing_context: Any, field: Any, value: Any) -> Any:
    """Write lanes to a field, rounded to its precision."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        given_field, given_value = arguments
        vector = _converted(context, builder, given_value, value, _lanes_of(field))
        builder.store(vector, _address(context, builder, field, given_field), align=1)
        return context.get_dummy_value()

    return (types.void(field, value), generate) if value.count == field.nitems else None


def _constant(typing_context: Any, numbers: Any) -> Any:
    """A tuple of floats as lanes of doubles."""
    lanes = _LanesType(types.float64, len(numbers))

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = lanes.machine_type()(ir.Undefined)
        for lane, number in enumerate(cgutils.unpack_tuple(builder, arguments[0])):
            vector = builder.insert_element(vector, number, cgutils.int32_t(lane))
        return vector

    return lanes(numbers), generate


def _total(typing_context: Any, lanes: Any) -> Any:
    """The sum of a power of two of lanes, in the same order on every machine."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = arguments[0]
        while half := vector.type.count // 2:
            low = _shuffled(builder, vector, range(half))
            high = _shuffled(builder, vector, range(half, 2 * half))
            vector = builder.fadd(low, high)
        return builder.extract_element(vector, cgutils.int32_t(0))

    return (lanes.dtype(lanes), generate) if lanes.count.bit_count() == 1 else None


def _conversion(dtype: Any) -> Any:
    def convert(typing_context: Any, lanes: Any) -> Any:
        target = _LanesType(dtype, lanes.count)

        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return _converted(context, builder, arguments[0], lanes, target)

        return target(lanes), generate

    return machine(convert, lambda lanes: lanes.astype(dtype.name))


def _function(name: str) -> Any:
    def apply(typing_context: Any, lanes: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            shape = ir.FunctionType(lanes.machine_type(), [lanes.machine_type()])
            symbol = f"llvm.{name}.v{lanes.count}f{lanes.dtype.bitwidth}"
            return builder.call(cgutils.get_or_insert_function(builder.module, shape, symbol), arguments)

        return lanes(lanes), generate

    return machine(apply, getattr(np, name))


def _pair_signature(left: Any, right: Any) -> Any:
    """Lanes meet a number or lanes of their own type, and nothing else."""
    kinds = {side for side in (left, right) if not isinstance(side, types.Number)}
    lanes = kinds.pop() if len(kinds) == 1 else None
    return lanes(left, right) if isinstance(lanes, _LanesType) else None


def _pair_generator(emit: Emit) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        sides = zip(arguments, signature.args, strict=True)
        return emit(builder, *(_converted(context, builder, *side, signature.return_type) for side in sides))

    return generate


def _pairwise(twin: Any, emit: Emit) -> Any:
    def apply(typing_context: Any, left: Any, right: Any) -> Any:
        signature = _pair_signature(left, right)
        return signature and (signature, _pair_generator(emit))

    return machine(apply, twin)


def _by_kind(for_floats: Emit, for_bytes: Emit) -> Emit:
    def emit(builder: Any, a: Any, b: Any) -> Any:
        chosen = for_bytes if isinstance(a.type.element, ir.IntType) else for_floats
        return chosen(builder, a, b)

    return emit


def _comparison(symbol: str, twin: Any) -> Any:
    """1 where it holds, else 0."""
    emit = _by_kind(
        lambda builder, a, b: builder.uitofp(builder.fcmp_ordered(symbol, a, b), a.type),
        lambda builder, a, b: builder.zext(builder.icmp_unsigned(symbol, a, b), a.type),
    )
    return _pairwise(lambda a, b: twin(a, b).astype(np.result_type(a, b)), emit)


def _define(emit: Emit, *operators: Any) -> None:
    for function in operators:
        type_callable(function)(lambda context: _pair_signature)
        for sides in (_LanesType, _LanesType), (_LanesType, types.Number), (types.Number, _LanesType):
            lower_builtin(function, *sides)(_pair_generator(emit))


_define(_by_kind(ir.IRBuilder.fadd, ir.IRBuilder.add), operator.add, operator.iadd)
_define(_by_kind(ir.IRBuilder.fsub, ir.IRBuilder.sub), operator.sub)
_define(_by_kind(ir.IRBuilder.fmul, ir.IRBuilder.mul), operator.mul)
_define(ir.IRBuilder.fdiv, operator.truediv)

part = machine(_part, _python_part, takes_constants=True)
evens = _every_other(0)
odds = _every_other(1)
load = machine(_load, np.array)
store = machine(_store, np.copyto)
constant = machine(_constant, np.array)
total = machine(_total, np.sum)
single = _conversion(types.float32)
double = _conversion(types.float64)
sqrt = _function("sqrt")
exp = _function("exp")
log = _function("log")
# Where a lane is NaN, both give their second argument.
maximum = _pairwise(np.fmax, lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))
minimum = _pairwise(np.fmin, lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b))
above = _comparison(">", np.greater)
equal = _comparison("==", np.equal)
