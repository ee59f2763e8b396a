"""A SIMD value for kernels: 64 float32 or 8 float64 lanes, with the usual arithmetic.

Loops over lanes are too short for the compiler to vectorise well, and they keep their sums in
memory. These values stay in registers, and LLVM splits them to fit whichever processor it finds.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils

from sojourn.core.arrays import Floats
from sojourn.kernels.jit import inline_kernel

WIDE, NARROW = 64, 8
"""The lanes of a float32 value and of a float64 one."""

Lanes = Any
_intrinsic: Callable[[Callable[..., Any]], Callable[..., Any]] = extending.intrinsic


def empty_lanes(*shape: int, dtype: Any) -> Floats:
    """An array with lanes as one more axis, aligned so that no load straddles a cache line."""
    item = np.dtype(dtype).itemsize
    shape = (*shape, WIDE if item == 4 else NARROW)
    size = math.prod(shape) * item
    memory = np.empty(size + 64, np.uint8)
    return memory[-memory.ctypes.data % 64 :][:size].view(dtype).reshape(shape)


def zero_lanes(*shape: int, dtype: Any) -> Floats:
    lanes = empty_lanes(*shape, dtype=dtype)
    lanes.fill(0)
    return lanes


class LanesType(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        self.width = WIDE if dtype.bitwidth == 32 else NARROW
        super().__init__(f"Lanes({dtype})")


class _LanesModel(extending.models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: LanesType) -> None:
        element = manager.lookup(lanes.dtype).get_value_type()
        super().__init__(manager, lanes, ir.VectorType(element, lanes.width))


extending.register_model(LanesType)(_LanesModel)


def _broadcast(context: Any, builder: Any, value: Any, kind: Any, lanes: LanesType) -> Any:
    if kind == lanes:
        return value
    blank = context.get_value_type(lanes)(ir.Undefined)
    number = context.cast(builder, value, kind, lanes.dtype)
    first = builder.insert_element(blank, number, cgutils.int32_t(0))
    return builder.shuffle_vector(first, blank, ir.VectorType(cgutils.int32_t, lanes.width)(None))


def _address(context: Any, builder: Any, kind: Any, array: Any, row: Any) -> Any:
    lanes = LanesType(kind.dtype)
    data = context.make_array(kind)(context, builder, array).data
    first = builder.gep(data, [builder.mul(row, row.type(lanes.width))])
    return builder.bitcast(first, context.get_value_type(lanes).as_pointer())


def _call(builder: Any, name: str, result: Any, *arguments: Any, **options: Any) -> Any:
    vector = arguments[-1].type
    suffix = f"v{vector.count}{vector.element.intrinsic_name}"
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}.{suffix}")
    return builder.call(function, arguments, **options)


def _define(function: Any, emit: Callable[[Any, Any, Any], Any]) -> None:
    """Let a function of two numbers take lanes for either or both."""

    def typer(left: Any, right: Any) -> Any:
        kinds = {kind for kind in (left, right) if not isinstance(kind, types.Number)}
        return kinds.pop() if [type(kind) for kind in kinds] == [LanesType] else None

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        left, right = (
            _broadcast(context, builder, value, kind, signature.return_type)
            for value, kind in zip(values, signature.args, strict=True)
        )
        return emit(builder, left, right)

    extending.type_callable(function)(lambda _: typer)
    for kinds in (LanesType, LanesType), (LanesType, types.Number), (types.Number, LanesType):
        extending.lower_builtin(function, *kinds)(lower)


def _arithmetic(instruction: str) -> Callable[[Any, Any, Any], Any]:
    return lambda builder, *pair: getattr(builder, instruction)(*pair, flags=["contract"])


def _choice(order: str) -> Callable[[Any, Any, Any], Any]:
    return lambda builder, *pair: builder.select(builder.fcmp_ordered(order, *pair), *pair)


for _name, _instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    _define(getattr(operator, _name), _arithmetic(_instruction))
    _define(getattr(operator, f"i{_name}"), _arithmetic(_instruction))
_define(max, _choice(">"))
_define(min, _choice("<"))


@_intrinsic
def load(_: Any, array: Any, row: Any) -> Any:
    """A row of a C-contiguous array, counting as if its shape were (rows, lanes)."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, array, *values), align=4)

    return LanesType(array.dtype)(array, types.intp), emit


@_intrinsic
def store(_: Any, array: Any, row: Any, value: Any) -> Any:
    """Write lanes, or one number to every lane, to a row as `load` counts them."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> None:
        lanes = _broadcast(context, builder, values[2], value, LanesType(array.dtype))
        builder.store(lanes, _address(context, builder, array, *values[:2]), align=4)

    return types.none(array, types.intp, value), emit


@_intrinsic
def filled(_: Any, array: Any, number: Any) -> Any:
    """One number in every lane, in the precision of `array`."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _broadcast(context, builder, values[1], number, signature.return_type)

    return LanesType(array.dtype)(array, number), emit


@_intrinsic
def lane_sum(_: Any, lanes: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        zero = context.get_constant(lanes.dtype, -0.0)
        return _call(builder, "vector.reduce.fadd", zero.type, zero, *values, fastmath=["reassoc"])

    return lanes.dtype(lanes), emit


@_intrinsic
def lane_max(_: Any, lanes: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        element = context.get_value_type(lanes.dtype)
        return _call(builder, "vector.reduce.fmax", element, *values, fastmath=["nnan"])

    return lanes.dtype(lanes), emit


@_intrinsic
def _nearest_power(_: Any, lanes: Any) -> Any:
    """The nearest whole numbers to float32 lanes, and two raised to them."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        whole = _call(builder, "rint", values[0].type, *values)
        words = ir.VectorType(cgutils.int32_t, WIDE)
        exponent = builder.add(builder.fptosi(whole, words), words([127] * WIDE))
        power = builder.bitcast(builder.shl(exponent, words([23] * WIDE)), whole.type)
        return context.make_tuple(builder, signature.return_type, [whole, power])

    return types.UniTuple(lanes, 2)(lanes), emit


@inline_kernel
def exp_and_expm1(exponent: Lanes) -> tuple[Lanes, Lanes]:
    """For float32 lanes. Exponents stop at -40 and 40, so that a product of two stays in range."""
    binary = min(max(exponent, -40.0), 40.0) * (1 / math.log(2.0))
    whole, power = _nearest_power(binary)
    x = (binary - whole) * math.log(2.0)
    series = x * (1 + x * (1 / 2 + x * (1 / 6 + x * (1 / 24 + x * (1 / 120 + x * (1 / 720))))))
    return power * series + power, power * series + (power - 1)
