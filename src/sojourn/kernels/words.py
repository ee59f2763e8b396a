"""Eight bytes at a time, from any position in an array of bytes. The first is the lowest."""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, types

from sojourn.core.arrays import Array
from sojourn.kernels.jit import inline_kernel

WORD = 8
"""Whoever loads or stores must leave this much room after the last byte that matters."""

signed: Callable[[Any], int] = np.int64  # type: ignore[assignment]
"""In a kernel, `int` would leave a narrow or unsigned integer as it is."""

_intrinsic: Callable[[Callable[..., Any]], Callable[..., Any]] = extending.intrinsic


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    return builder.bitcast(builder.gep(data, [arguments[1]]), ir.IntType(64).as_pointer())


@_intrinsic
def load_word(_: Any, data: Any, at: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, signature, arguments), align=1)

    return types.uint64(data, types.int64), generate


@_intrinsic
def store_word(_: Any, data: Any, at: Any, word: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        builder.store(arguments[2], _address(context, builder, signature, arguments), align=1)
        return context.get_dummy_value()

    return types.void(data, types.int64, types.uint64), generate


@_intrinsic
def prefetch(_: Any, data: Any, at: Any) -> Any:
    """Start to load an element that will soon be written. It may lie outside the array."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address, number = _address(context, builder, signature, arguments), ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [address.type, number, number, number])
        hint = builder.module.declare_intrinsic("llvm.prefetch.p0", fnty=kind)
        builder.call(hint, [address, number(1), number(3), number(1)])
        return context.get_dummy_value()

    return types.void(data, types.int64), generate


@_intrinsic
def first_byte(_: Any, word: Any) -> Any:
    """The position of the first byte that is not zero."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        zeros = builder.cttz(arguments[0], ir.IntType(1)(0))
        return builder.lshr(zeros, ir.IntType(64)(3))

    return types.int64(types.uint64), generate


@inline_kernel
def low_bytes(count: int) -> np.uint64:
    """The mask that keeps that many."""
    return ~np.uint64(0) if count >= WORD else (np.uint64(1) << np.uint64(8 * count)) - np.uint64(1)


@inline_kernel
def bytes_equal_to(word: np.uint64, byte: int) -> np.uint64:
    """Not zero in the first byte that is equal, and zero in those before it."""
    ones = np.uint64(0x0101010101010101)
    other = word ^ (ones * np.uint64(byte))
    return (other - ones) & ~other & (ones << np.uint64(7))


@inline_kernel
def same_bytes(data: Array, at: int, other: Array, there: int, size: int) -> bool:
    differ = np.uint64(0)
    for done in range(0, size, WORD):
        unlike = load_word(data, at + done) ^ load_word(other, there + done)
        differ |= unlike & low_bytes(size - done)
    return differ == 0


@inline_kernel
def copy_bytes(source: Array, at: int, target: Array, there: int, size: int) -> None:
    """It reads nothing beyond them."""
    whole = size & -WORD
    for done in range(0, whole, WORD):
        store_word(target, there + done, load_word(source, at + done))
    if whole:
        store_word(target, there + size - WORD, load_word(source, at + size - WORD))
    else:
        for done in range(size):
            target[np.uint64(there + done)] = source[np.uint64(at + done)]
