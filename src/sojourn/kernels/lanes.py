"""A SIMD value for kernels: 64 float32 or 8 float64 lanes, with the usual arithmetic.

A lane is one element of such a value. Each holds an independent problem, such as one user or one
draw, so that one operation advances all of them. Inside a kernel, `+`, `-`, `*`, `/`, `min` and
`max` work lane by lane, between two values of one precision or between a value and a number.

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

WIDE = 64
"""The number of lanes in a float32 value."""

NARROW = 8
"""The number of lanes in a float64 value."""

Lanes = Any
"""The annotation of a SIMD value, which exists only inside compiled code."""

_CACHE_LINE_BYTES = 64
_FLOAT32_EXPONENT_BIAS = 127
_FLOAT32_MANTISSA_BITS = 23
_MAX_EXPONENT = 40.0

_intrinsic: Callable[[Callable[..., Any]], Callable[..., Any]] = extending.intrinsic


def empty_lanes(*shape: int, dtype: Any) -> Floats:
    """Allocate an uninitialised array of shape (*shape, lanes), for float32 or float64.

    It starts on a cache line, so that no load straddles one.
    """
    itemsize = np.dtype(dtype).itemsize
    shape = (*shape, WIDE if itemsize == 4 else NARROW)
    size = math.prod(shape) * itemsize
    memory = np.empty(size + _CACHE_LINE_BYTES, np.uint8)
    start = -memory.ctypes.data % _CACHE_LINE_BYTES
    return memory[start : start + size].view(dtype).reshape(shape)


def zero_lanes(*shape: int, dtype: Any) -> Floats:
    """Allocate an array as `empty_lanes` does, and fill it with zeros."""
    lanes = empty_lanes(*shape, dtype=dtype)
    lanes.fill(0)
    return lanes


class LanesType(types.Type):
    """Numba's type for a SIMD value of float32 or float64 lanes."""

    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        self.width = WIDE if dtype.bitwidth == 32 else NARROW
        super().__init__(f"Lanes({dtype})")


class _LanesModel(extending.models.PrimitiveModel):
    """Tells Numba to represent a `LanesType` as an LLVM vector."""

    def __init__(self, manager: Any, lanes: LanesType) -> None:
        element = manager.lookup(lanes.dtype).get_value_type()
        super().__init__(manager, lanes, ir.VectorType(element, lanes.width))


extending.register_model(LanesType)(_LanesModel)


def _broadcast(context: Any, builder: Any, value: Any, value_type: Any, lanes: LanesType) -> Any:
    """Emit code that copies a number to every lane. A SIMD value passes through unchanged."""
    if value_type == lanes:
        return value
    blank = context.get_value_type(lanes)(ir.Undefined)
    number = context.cast(builder, value, value_type, lanes.dtype)
    first = builder.insert_element(blank, number, cgutils.int32_t(0))
    return builder.shuffle_vector(first, blank, ir.VectorType(cgutils.int32_t, lanes.width)(None))


def _row_address(context: Any, builder: Any, array_type: Any, array: Any, row: Any) -> Any:
    """Emit a vector pointer to a row of an array, as `load` counts rows."""
    lanes = LanesType(array_type.dtype)
    data = context.make_array(array_type)(context, builder, array).data
    first = builder.gep(data, [builder.mul(row, row.type(lanes.width))])
    return builder.bitcast(first, context.get_value_type(lanes).as_pointer())


def _call_llvm(builder: Any, name: str, result: Any, *arguments: Any, **options: Any) -> Any:
    """Emit a call of the intrinsic `llvm.<name>`, for the vector type of the last argument."""
    vector = arguments[-1].type
    suffix = f"v{vector.count}{vector.element.intrinsic_name}"
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}.{suffix}")
    return builder.call(function, arguments, **options)


def _overload_binary(function: Any, emit: Callable[[Any, Any, Any], Any]) -> None:
    """Let a function of two numbers take SIMD values for either or both.

    `emit(builder, left, right)` generates the operation on two vectors.
    """

    def typer(left: Any, right: Any) -> Any:
        non_numbers = {
            operand for operand in (left, right) if not isinstance(operand, types.Number)
        }
        if len(non_numbers) != 1:  # Two plain numbers, or two types that do not match.
            return None
        result_type = non_numbers.pop()
        return result_type if isinstance(result_type, LanesType) else None

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        left, right = (
            _broadcast(context, builder, value, value_type, signature.return_type)
            for value, value_type in zip(values, signature.args, strict=True)
        )
        return emit(builder, left, right)

    extending.type_callable(function)(lambda _: typer)
    for operand_types in (
        (LanesType, LanesType),
        (LanesType, types.Number),
        (types.Number, LanesType),
    ):
        extending.lower_builtin(function, *operand_types)(lower)


def _arithmetic(instruction: str) -> Callable[[Any, Any, Any], Any]:
    """Return an emitter of one LLVM instruction, which may fuse into a multiply-add."""

    def emit(builder: Any, left: Any, right: Any) -> Any:
        return getattr(builder, instruction)(left, right, flags=["contract"])

    return emit


def _select_by(comparison: str) -> Callable[[Any, Any, Any], Any]:
    """Return an emitter of `left if left <comparison> right else right`, lane by lane."""

    def emit(builder: Any, left: Any, right: Any) -> Any:
        return builder.select(builder.fcmp_ordered(comparison, left, right), left, right)

    return emit


for _name, _instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    _overload_binary(getattr(operator, _name), _arithmetic(_instruction))
    _overload_binary(getattr(operator, f"i{_name}"), _arithmetic(_instruction))
_overload_binary(max, _select_by(">"))
_overload_binary(min, _select_by("<"))


@_intrinsic
def load(_: Any, array: Any, row: Any) -> Any:
    """Read one row of a C-contiguous array, counting rows as if its shape were (rows, lanes).

    The row is never checked against the array's bounds, even under NUMBA_BOUNDSCHECK.
    """

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.load(_row_address(context, builder, array, *values), align=4)

    return LanesType(array.dtype)(array, types.intp), emit


@_intrinsic
def store(_: Any, array: Any, row: Any, value: Any) -> Any:
    """Write lanes, or one number to every lane, to a row as `load` counts them."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> None:
        lanes = _broadcast(context, builder, values[2], value, LanesType(array.dtype))
        builder.store(lanes, _row_address(context, builder, array, *values[:2]), align=4)

    return types.none(array, types.intp, value), emit


@_intrinsic
def filled(_: Any, array: Any, number: Any) -> Any:
    """Return a SIMD value with one number in every lane, in the precision of `array`."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _broadcast(context, builder, values[1], number, signature.return_type)

    return LanesType(array.dtype)(array, number), emit


@_intrinsic
def lane_sum(_: Any, lanes: Any) -> Any:
    """Add up the lanes of a value, in whichever order is fastest."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        zero = context.get_constant(lanes.dtype, -0.0)
        return _call_llvm(
            builder, "vector.reduce.fadd", zero.type, zero, *values, fastmath=["reassoc"]
        )

    return lanes.dtype(lanes), emit


@_intrinsic
def lane_max(_: Any, lanes: Any) -> Any:
    """Return the largest lane of a value, which must hold no NaN."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        element = context.get_value_type(lanes.dtype)
        return _call_llvm(builder, "vector.reduce.fmax", element, *values, fastmath=["nnan"])

    return lanes.dtype(lanes), emit


@_intrinsic
def _nearest_power(_: Any, lanes: Any) -> Any:
    """Round float32 lanes to whole numbers, and return those and two raised to them."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        whole = _call_llvm(builder, "rint", values[0].type, *values)
        integers = ir.VectorType(cgutils.int32_t, WIDE)
        exponent = builder.add(
            builder.fptosi(whole, integers), integers([_FLOAT32_EXPONENT_BIAS] * WIDE)
        )
        power = builder.bitcast(
            builder.shl(exponent, integers([_FLOAT32_MANTISSA_BITS] * WIDE)), whole.type
        )
        return context.make_tuple(builder, signature.return_type, [whole, power])

    return types.UniTuple(lanes, 2)(lanes), emit


@inline_kernel
def exp_and_expm1(exponent: Lanes) -> tuple[Lanes, Lanes]:
    """Return exp(exponent) and exp(exponent) - 1, for float32 lanes.

    Exponents are clipped to [-40, 40], so that a product of two results stays in range.
    """
    base2_exponent = min(max(exponent, -_MAX_EXPONENT), _MAX_EXPONENT) * (1 / math.log(2.0))
    whole, power = _nearest_power(base2_exponent)
    # exp(exponent) = power * exp(x), where x is small enough for a Taylor series of exp(x) - 1.
    x = (base2_exponent - whole) * math.log(2.0)
    series = x * (1 + x * (1 / 2 + x * (1 / 6 + x * (1 / 24 + x * (1 / 120 + x * (1 / 720))))))
    return power * series + power, power * series + (power - 1)
