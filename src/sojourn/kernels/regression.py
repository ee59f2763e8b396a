"""The linear algebra of regressions: from coefficients to rows' parameters, and back.

A design is (columns, rows). A line is the coefficients of one parameter, one per column. A set is
one complete choice of coefficients, such as one segment's.
"""

import numpy as np

from sojourn.core.arrays import Floats
from sojourn.kernels.jit import inline_kernel, kernel, vector_kernel
from sojourn.kernels.lanes import NARROW, Lanes, filled, lane_sum, load

# This many rows of every column stay in the processor's cache.
_TILE = 256
_VECTORS_PER_TILE = _TILE // NARROW

FourVectors = tuple[Lanes, Lanes, Lanes, Lanes]
"""A SIMD vector of rows from each of four columns."""


@kernel
def linear(coefficients: Floats, design: Floats) -> Floats:
    """Return `coefficients @ design`, which is (lines, rows).

    Unlike in BLAS, no row's rounding depends on the other rows.
    """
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
def _dot(left: Floats, right: Floats) -> float:
    total = 0.0
    for row in range(len(left)):
        total += left[row] * right[row]
    return total


@inline_kernel
def _product(first: Floats, second: Floats, third: Floats, out: Floats) -> float:
    """Write the elementwise product of three arrays to `out`, and return its sum."""
    total = 0.0
    for row in range(len(first)):
        out[row] = product = first[row] * second[row] * third[row]
        total += product
    return total


@inline_kernel
def _add_times(sums: FourVectors, factor: Lanes, values: FourVectors) -> FourVectors:
    """Return `sums + factor * values`, for each of the four."""
    return (
        sums[0] + factor * values[0],
        sums[1] + factor * values[1],
        sums[2] + factor * values[2],
        sums[3] + factor * values[3],
    )


@inline_kernel
def _load_four(tile: Floats, column: int, vector: int) -> FourVectors:
    """Load the same vector of rows from four consecutive columns of a tile."""
    first = column * _VECTORS_PER_TILE + vector
    second, third = first + _VECTORS_PER_TILE, first + 2 * _VECTORS_PER_TILE
    return (
        load(tile, first),
        load(tile, second),
        load(tile, third),
        load(tile, third + _VECTORS_PER_TILE),
    )


@inline_kernel
def _add_cross_products(weighted: Floats, tile: Floats, rows: int, out: Floats) -> None:
    """Add `weighted @ tile.T` to the lower triangle of `out`, but for the first column.

    Both are (columns, _TILE), and only their first `rows` rows count. Four columns of one are
    multiplied by four of the other at a time, so that the sixteen sums stay in registers.
    """
    zero = filled(tile, 0.0)
    for i in range(1, len(tile), 4):
        for j in range(1, i + 1, 4):
            first = second = third = fourth = zero, zero, zero, zero
            for vector in range(-(-rows // NARROW)):
                left, right = _load_four(weighted, i, vector), _load_four(tile, j, vector)
                first = _add_times(first, left[0], right)
                second = _add_times(second, left[1], right)
                third = _add_times(third, left[2], right)
                fourth = _add_times(fourth, left[3], right)
            for down, sums in enumerate((first, second, third, fourth)):
                for across, total in enumerate(sums):
                    out[i + down, j + across] += lane_sum(total)


@vector_kernel
def accumulate(
    terms: Floats, weights: Floats, design: Floats, size: int, width: int
) -> tuple[Floats, Floats, Floats]:
    """Sum rows' weighted terms into each set's value, gradient and Hessian by coefficients.

    Each row has `size` parameters, and so `size * (size + 1) / 2` pairs of them. `terms` is (sets,
    1 + size + pairs, rows): a row's value, its derivative by each parameter, and its second
    derivative by each pair, in the order (0, 0), (1, 0), (1, 1), (2, 0) and so on. `weights` is
    (sets, rows), and `design` is (columns, rows), with a first column of ones.

    The results have room for `width` parameters, at least `size`, so that regressions of different
    sizes can be stacked; the rest is zero. They are (sets,), (sets, width * columns) and (sets,
    width * columns, width * columns), with each parameter's coefficients side by side.
    """
    sets = len(terms)
    columns, rows = design.shape
    value, gradient = np.zeros(sets), np.zeros((sets, width * columns))
    hessian = np.zeros((sets, width * columns, width * columns))
    padded = 1 + (columns + 2) // 4 * 4  # The intercept, then whole groups of four columns.
    pairs = size * (size + 1) // 2
    tile, weighted = np.zeros((padded, _TILE)), np.zeros((padded, _TILE))
    curvatures = np.zeros((sets, pairs, padded, padded))
    for start in range(0, rows, _TILE):
        stop = min(start + _TILE, rows)
        for i in range(1, columns):
            for row in range(_TILE):
                tile[i, row] = design[i, np.uint64(start + row)] if row < stop - start else 0.0
        for set_index in range(sets):
            weight = weights[set_index, start:stop]
            value[set_index] += _dot(weight, terms[set_index, 0, start:stop])
            for derivative in range(size + pairs):
                pair = derivative - size  # Negative for a first derivative.
                term = terms[set_index, 1 + derivative, start:stop]
                for i in range(columns):
                    total = _product(weight, design[i, start:stop], term, weighted[i])
                    if pair < 0:
                        gradient[set_index, derivative * columns + i] += total
                    else:
                        curvatures[set_index, pair, i, 0] += total
                if pair >= 0:
                    _add_cross_products(weighted, tile, stop - start, curvatures[set_index, pair])
    # Unpack the lower triangles: a and b index parameters, and i and j index columns.
    for set_index in range(sets):
        for one in range(size * columns):
            for other in range(one + 1):
                a, i = divmod(one, columns)
                b, j = divmod(other, columns)
                curvature = curvatures[set_index, a * (a + 1) // 2 + b, max(i, j), min(i, j)]
                hessian[set_index, one, other] = hessian[set_index, other, one] = curvature
    return value, gradient, hessian
