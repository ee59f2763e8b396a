"""From coefficients to each row's parameters, and from rows' derivatives back to coefficients."""

import numpy as np

from sojourn.core.arrays import Floats
from sojourn.kernels.jit import inline_kernel, kernel, vector_kernel
from sojourn.kernels.lanes import NARROW, Lanes, filled, lane_sum, load

# So many rows of every column stay in the processor's cache.
_TILE = 256
_STRIDE = _TILE // NARROW

Four = tuple[Lanes, Lanes, Lanes, Lanes]


@kernel
def linear(coefficients: Floats, design: Floats) -> Floats:
    """`coefficients @ design`. Unlike in BLAS, no row's rounding depends on the other rows."""
    columns, rows = design.shape
    result = np.zeros((len(coefficients), rows), design.dtype)
    for start in range(0, rows, 4 * _TILE):
        tile = range(np.uint64(start), np.uint64(min(start + 4 * _TILE, rows)))
        for column in range(columns):
            for line in range(len(coefficients)):
                coefficient = coefficients[line, column]
                for row in tile:
                    result[line, row] += coefficient * design[column, row]
    return result


@inline_kernel
def _dot(one: Floats, other: Floats) -> float:
    total = 0.0
    for row in range(len(one)):
        total += one[row] * other[row]
    return total


@inline_kernel
def _product(one: Floats, other: Floats, third: Floats, out: Floats) -> float:
    """Writes the product of three arrays, and returns its sum."""
    total = 0.0
    for row in range(len(one)):
        out[row] = product = one[row] * other[row] * third[row]
        total += product
    return total


@inline_kernel
def _add_times(sums: Four, factor: Lanes, values: Four) -> Four:
    return (
        sums[0] + factor * values[0],
        sums[1] + factor * values[1],
        sums[2] + factor * values[2],
        sums[3] + factor * values[3],
    )


@inline_kernel
def _load_four(tile: Floats, column: int, part: int) -> Four:
    at = column * _STRIDE + part
    second, third = at + _STRIDE, at + 2 * _STRIDE
    return load(tile, at), load(tile, second), load(tile, third), load(tile, third + _STRIDE)


@inline_kernel
def _add_cross_products(weighted: Floats, tile: Floats, rows: int, out: Floats) -> None:
    """Add `weighted @ tile.T` to the lower triangle of `out`, but for the first column.

    Four columns meet four at a time, so that sixteen sums stay in registers.
    """
    zero = filled(tile, 0.0)
    for i in range(1, len(tile), 4):
        for j in range(1, i + 1, 4):
            first = second = third = fourth = zero, zero, zero, zero
            for part in range(-(-rows // NARROW)):
                left, right = _load_four(weighted, i, part), _load_four(tile, j, part)
                first, second = (
                    _add_times(first, left[0], right),
                    _add_times(second, left[1], right),
                )
                third, fourth = (
                    _add_times(third, left[2], right),
                    _add_times(fourth, left[3], right),
                )
            for down, sums in enumerate((first, second, third, fourth)):
                for across, total in enumerate(sums):
                    out[i + down, j + across] += lane_sum(total)


@vector_kernel
def accumulate(
    terms: Floats, weights: Floats, design: Floats, size: int, width: int
) -> tuple[Floats, Floats, Floats]:
    """For each set, the weighted sum of rows: the value, gradient and Hessian by coefficients.

    `terms` is as `block_terms` gives it for `size` parameters, `weights` is (sets, rows) and
    `design` is (columns, rows), the first all ones. Results are padded to `width` parameters.
    """
    sets, (columns, rows) = len(terms), design.shape
    value, gradient = np.zeros(sets), np.zeros((sets, width * columns))
    hessian = np.zeros((sets, width * columns, width * columns))
    padded, pairs = 1 + (columns + 2) // 4 * 4, size * (size + 1) // 2
    tile, weighted = np.zeros((padded, _TILE)), np.zeros((padded, _TILE))
    bends = np.zeros((sets, pairs, padded, padded))
    for start in range(0, rows, _TILE):
        stop = min(start + _TILE, rows)
        for i in range(1, columns):
            for row in range(_TILE):
                tile[i, row] = design[i, np.uint64(start + row)] if row < stop - start else 0.0
        for index in range(sets):
            weight = weights[index, start:stop]
            value[index] += _dot(weight, terms[index, 0, start:stop])
            for line in range(size + pairs):
                term = terms[index, 1 + line, start:stop]
                for i in range(columns):
                    total = _product(weight, design[i, start:stop], term, weighted[i])
                    if line < size:
                        gradient[index, line * columns + i] += total
                    else:
                        bends[index, line - size, i, 0] += total
                if line >= size:
                    _add_cross_products(weighted, tile, stop - start, bends[index, line - size])
    for index in range(sets):
        for one in range(size * columns):
            for other in range(one + 1):
                (a, i), (b, j) = divmod(one, columns), divmod(other, columns)
                bend = bends[index, a * (a + 1) // 2 + b, max(i, j), min(i, j)]
                hessian[index, one, other] = hessian[index, other, one] = bend
    return value, gradient, hessian
