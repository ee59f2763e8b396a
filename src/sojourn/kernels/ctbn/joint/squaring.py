"""Waits that are long next to the fastest rate, by repeated squaring.

Each power is a stochastic matrix with a log weight for each row, so no row can underflow.
"""

import math

import numpy as np

from sojourn.core.arrays import Floats
from sojourn.kernels.ctbn.joint.steps import LONGEST_PIECE, Step, expand, normalize
from sojourn.kernels.jit import inline_kernel, kernel

MOST_SQUARED = 1024
"""Members, past which the powers would take too much memory."""


@inline_kernel
def count_halvings(step: Step, count: int, steps: float) -> int:
    """How often to halve a wait of so many expected steps; 0 if walking through it is cheaper."""
    if steps <= LONGEST_PIECE * count or count > MOST_SQUARED:
        return 0
    halvings, per_step = math.ceil(math.log2(steps / 8)), 2.0 * (step.first[count] + count)
    return halvings if halvings * count**3 < steps * per_step else 0


@kernel
def square(
    step: Step, count: int, fastest: float, length: float, halvings: int
) -> tuple[Floats, Floats]:
    """The matrices over `length` / 2**`halvings`, twice that, and so on up, and their weights."""
    powers, weights = np.zeros((halvings + 1, count, count)), np.empty((halvings + 1, count))
    piece, middle = length * 0.5**halvings, np.empty(count)
    for member in range(count):
        row = powers[0, member]
        row[member] = 1.0
        expand(step, row, piece, row)
        weights[0, member] = math.log(normalize(row)) - fastest * piece
    for level in range(halvings):
        for member in range(count):
            row = powers[level + 1, member]
            gain = advance(powers[level, member], powers[level], weights[level], middle, row)
            weights[level + 1, member] = weights[level, member] + gain
    return powers, weights


@inline_kernel
def advance(belief: Floats, power: Floats, weights: Floats, weighed: Floats, out: Floats) -> float:
    """Set `out` to the belief after a power, and `weighed` to that before it, given its weights.

    Returns the log of their mean.
    """
    count, top = len(belief), -np.inf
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
    """Expected counts by first and last member: of the whole wait, and of its shortest pieces."""
    count = len(belief)
    middle, ahead, ends = np.empty(count), np.empty(count), np.empty((2, count, count))
    advance(belief, powers[-1], weights[-1], middle, ahead)
    total = 0.0
    for last in range(count):
        total += ahead[last] * future[last]
    for first in range(count):
        for last in range(count):
            ends[:, first, last] = middle[first] * powers[-1, first, last] * future[last] / total
    for level in range(len(powers) - 2, -1, -1):
        power, halves = powers[level], np.zeros((count, count))
        for first in range(count):
            advance(power[first], power, weights[level], middle, ahead)
            for last in range(count):
                ahead[last] = ends[1, first, last] / ahead[last] if ahead[last] > 0 else 0.0
            for between in range(count):
                for last in range(count):
                    flow = middle[between] * power[between, last] * ahead[last]
                    halves[first, between] += flow
                    halves[between, last] += flow
        for first in range(count):
            for last in range(count):
                ends[1, first, last] = halves[first, last]
    return ends
