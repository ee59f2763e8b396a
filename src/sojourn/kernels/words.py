"""Primitives with which kernels handle text and packed records eight bytes at a time.

A *word* is eight consecutive bytes as one uint64, with the first byte lowest. It may start at any
position in an array of bytes, and nothing checks bounds.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, types

from sojourn.core.arrays import Array
from sojourn.kernels.jit import inline_kernel

WORD = 8
"""The bytes in a word. An array needs this much padding after the last byte that matters."""

signed: Callable[[Any], int] = np.int64  # type: ignore[assignment]
"""Cast to int64. In a kernel, `int` would leave a narrow or unsigned integer as it is."""

_intrinsic: Callable[[Callable[..., Any]], Callable[..., Any]] = extending.intrinsic


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """Emit a pointer to the word at `data[at]`, which are an intrinsic's first two arguments."""
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    return builder.bitcast(builder.gep(data, [arguments[1]]), ir.IntType(64).as_pointer())


@_intrinsic
def load_word(_: Any, data: Any, at: Any) -> Any:
    """Return the word that starts at `data[at]`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, signature, arguments), align=1)

    return types.uint64(data, types.int64), generate


@_intrinsic
def store_word(_: Any, data: Any, at: Any, word: Any) -> Any:
    """Overwrite the eight bytes that start at `data[at]` with `word`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        builder.store(arguments[2], _address(context, builder, signature, arguments), align=1)
        return context.get_dummy_value()

    return types.void(data, types.int64, types.uint64), generate


@_intrinsic
def prefetch(_: Any, data: Any, at: Any) -> Any:
    """Start to load `data[at]`, which will soon be written. It may lie outside the array."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _address(context, builder, signature, arguments)
        int32 = ir.IntType(32)
        function_type = ir.FunctionType(ir.VoidType(), [address.type, int32, int32, int32])
        hint = builder.module.declare_intrinsic("llvm.prefetch.p0", fnty=function_type)
        for_writing, highest_locality, data_cache = int32(1), int32(3), int32(1)
        builder.call(hint, [address, for_writing, highest_locality, data_cache])
        return context.get_dummy_value()

    return types.void(data, types.int64), generate


@_intrinsic
def first_byte(_: Any, word: Any) -> Any:
    """Return the position, from 0 to 7, of the first nonzero byte of a nonzero word."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        zeros = builder.cttz(arguments[0], ir.IntType(1)(0))
        return builder.lshr(zeros, ir.IntType(64)(3))

    return types.int64(types.uint64), generate


@inline_kernel
def low_bytes(count: int) -> np.uint64:
    """Return the mask that keeps the first `count` bytes of a word."""
    return ~np.uint64(0) if count >= WORD else (np.uint64(1) << np.uint64(8 * count)) - np.uint64(1)


@inline_kernel
def bytes_equal_to(word: np.uint64, byte: int) -> np.uint64:
    """Mark the first byte of `word` that equals `byte`.

    The result is nonzero in that byte and zero in those before it. It is 0 if no byte is equal.
    """
    ones = np.uint64(0x0101010101010101)
    difference = word ^ (ones * np.uint64(byte))
    return (difference - ones) & ~difference & (ones << np.uint64(7))


@inline_kernel
def same_bytes(data: Array, at: int, other: Array, other_at: int, size: int) -> bool:
    """Return whether the `size` bytes from `data[at]` equal those from `other[other_at]`."""
    differ = np.uint64(0)
    for done in range(0, size, WORD):
        unlike = load_word(data, at + done) ^ load_word(other, other_at + done)
        differ |= unlike & low_bytes(size - done)
    return differ == 0


@inline_kernel
def copy_bytes(source: Array, source_at: int, target: Array, target_at: int, size: int) -> None:
    """Copy `size` bytes. Nothing beyond them is touched, so neither array needs padding."""
    in_whole_words = size & -WORD
    for done in range(0, in_whole_words, WORD):
        store_word(target, target_at + done, load_word(source, source_at + done))
    if in_whole_words:
        store_word(target, target_at + size - WORD, load_word(source, source_at + size - WORD))
    else:
        for done in range(size):
            target[np.uint64(target_at + done)] = source[np.uint64(source_at + done)]
