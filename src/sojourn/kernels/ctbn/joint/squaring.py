"""Waits that are long next to the fastest rate, by repeated squaring.

Each power is a stochastic matrix with a log weight for each row, so no row can underflow.
"""

import math

import numpy as np

from sojourn.core.arrays import Floats
from sojourn.kernels.ctbn.joint.steps import LONGEST_PIECE, SparseMatrix, expand, normalize
from sojourn.kernels.jit import inline_kernel, kernel

WHOLE_WAIT, SHORTEST_PIECES = range(2)
"""The two matrices that `split_ends` returns."""
_STEPS_PER_PIECE = 8
MAX_SQUARED_MEMBERS = 1024
"""With more members than this, the powers would take too much memory."""


@inline_kernel
def count_halvings(matrix: SparseMatrix, count: int, steps: float) -> int:
    """How often to halve a wait of so many expected steps; 0 if walking through it is cheaper."""
    if steps <= LONGEST_PIECE * count or count > MAX_SQUARED_MEMBERS:
        return 0
    halvings = math.ceil(math.log2(steps / _STEPS_PER_PIECE))
    per_step = 2.0 * (matrix.first[count] + count)
    return halvings if halvings * count**3 < steps * per_step else 0


@kernel
def square(
    matrix: SparseMatrix, count: int, fastest: float, length: float, halvings: int
) -> tuple[Floats, Floats]:
    """The transition matrices over `length` / 2**`halvings`, twice that, and so on to `length`.

    Returns them as (halvings + 1, members, members), and the log weights of their rows.
    """
    powers = np.zeros((halvings + 1, count, count))
    weights = np.empty((halvings + 1, count))
    piece = length * 0.5**halvings
    middle = np.empty(count)
    for member in range(count):
        row = powers[0, member]
        row[member] = 1.0
        expand(matrix, row, piece, row)
        weights[0, member] = math.log(normalize(row)) - fastest * piece
    for level in range(halvings):
        for member in range(count):
            row = powers[level + 1, member]
            gain = advance(powers[level, member], powers[level], weights[level], middle, row)
            weights[level + 1, member] = weights[level, member] + gain
    return powers, weights


@inline_kernel
def advance(belief: Floats, power: Floats, weights: Floats, weighed: Floats, out: Floats) -> float:
    """Set `out` to the belief after a power, and `weighed` to the belief before it times the
    weights of its rows. Both are normalized.

    Returns the log of the mean weight under `belief`.
    """
    count = len(belief)
    top = -np.inf
    for member in range(count):
        top = max(top, weights[member]) if belief[member] > 0 else top
    for member in range(count):
        weighed[member] = belief[member] * math.exp(min(weights[member] - top, 0.0))
        out[member] = 0.0
    total = normalize(weighed)
    for member in range(count):
        for target in range(count):
            out[target] += weighed[member] * power[member, target]
    normalize(out)
    return top + math.log(total)


@kernel
def split_ends(powers: Floats, weights: Floats, belief: Floats, future: Floats) -> Floats:
    """Expected counts by first and last member: of the whole wait, and of its shortest pieces.

    `belief` is that before the wait, and `future` is the likelihood of the evidence after it. The
    result is (2, members, members).
    """
    count = len(belief)
    middle = np.empty(count)
    ahead = np.empty(count)
    ends = np.empty((2, count, count))
    advance(belief, powers[-1], weights[-1], middle, ahead)
    total = 0.0
    for last in range(count):
        total += ahead[last] * future[last]
    for first in range(count):
        for last in range(count):
            ends[:, first, last] = middle[first] * powers[-1, first, last] * future[last] / total
    for level in range(len(powers) - 2, -1, -1):
        power = powers[level]
        halves = np.zeros((count, count))
        for first in range(count):
            advance(power[first], power, weights[level], middle, ahead)
            for last in range(count):
                ahead[last] = (
                    ends[SHORTEST_PIECES, first, last] / ahead[last] if ahead[last] > 0 else 0.0
                )
            for between in range(count):
                for last in range(count):
                    flow = middle[between] * power[between, last] * ahead[last]
                    halves[first, between] += flow
                    halves[between, last] += flow
        for first in range(count):
            for last in range(count):
                ends[SHORTEST_PIECES, first, last] = halves[first, last]
    return ends
