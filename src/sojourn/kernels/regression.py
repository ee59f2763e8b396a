"""From coefficients to each row's parameters, and from rows' derivatives back to coefficients."""

import numpy as np

from sojourn.core.arrays import Floats
from sojourn.kernels.jit import inline_kernel, kernel, vector_kernel

# So many rows of every column stay in the fastest cache.
_TILE = 256


@kernel
def linear(coefficients: Floats, design: Floats) -> Floats:
    """`coefficients @ design`. Unlike in BLAS, no row's rounding depends on the other rows."""
    columns, rows = design.shape
    result = np.zeros((len(coefficients), rows), design.dtype)
    for line in range(len(coefficients)):
        for column in range(columns):
            coefficient = coefficients[line, column]
            for row in range(rows):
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
    weighted = np.empty(_TILE)
    for index in range(sets):
        for start in range(0, rows, _TILE):
            stop = min(start + _TILE, rows)
            weight = weights[index, start:stop]
            value[index] += _dot(weight, terms[index, 0, start:stop])
            for i in range(columns):
                column = design[i, start:stop]
                for a in range(size):
                    slope = terms[index, 1 + a, start:stop]
                    gradient[index, a * columns + i] += _product(weight, column, slope, weighted)
                    for b in range(a + 1):
                        bend = terms[index, 1 + size + a * (a + 1) // 2 + b, start:stop]
                        first = _product(weight, column, bend, weighted)
                        for j in range(i + 1):
                            total = _dot(design[j, start:stop], weighted) if j else first
                            total += hessian[index, a * columns + i, b * columns + j]
                            for one, other in (i, j), (j, i):
                                hessian[index, a * columns + one, b * columns + other] = total
                                hessian[index, b * columns + other, a * columns + one] = total
    return value, gradient, hessian
