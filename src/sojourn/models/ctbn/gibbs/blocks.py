"""Which variables are redrawn together, and the tables that the kernels need for it."""

import math
from collections.abc import Collection, Sequence
from itertools import combinations

import numpy as np

from sojourn.core.arrays import Ints
from sojourn.kernels.ctbn.gibbs.blanket import Blocks
from sojourn.models.ctbn.network import Network

MAX_BLOCK_STATES = 64
"""A block's step costs the square of this."""


def joint_blocks(network: Network) -> list[tuple[int, ...]]:
    """Variables that zero rates tie together, so that neither can change its route alone.

    A whole group of them is one block if it is small. Otherwise each variable goes with the parents
    that gate it, or failing that they go in pairs.
    """
    size = network.structure.size
    groups = tied_groups(network)

    def fits(variables: Collection[int]) -> bool:
        return math.prod(int(size[it]) for it in variables) <= MAX_BLOCK_STATES

    blocks: set[tuple[int, ...]] = set()
    for child in range(len(size)):
        family = {child, *gates(network, child)}
        group = next(it for it in groups if child in it)
        whole = [tuple(sorted(it)) for it in (group, family) if fits(it)]
        if len(family) > 1:
            blocks.update(whole[:1] or filter(fits, combinations(sorted(family), 2)))
    return sorted(blocks)


def tied_groups(network: Network) -> list[list[int]]:
    """The variables in groups, ascending, such that each is with those that gate it."""
    groups: list[set[int]] = []
    for child in range(len(network.variables)):
        family = {child, *gates(network, child)}
        joined = family.union(*(group for group in groups if group & family))
        groups = [group for group in groups if not group & family] + [joined]
    return list(map(sorted, groups))


def gates(network: Network, child: int) -> list[int]:
    """The parents whose state decides whether some jump is possible."""
    variable = network.variables[child]
    possible = (variable.rates > 0).reshape(*network.structure.size[list(variable.parents)], -1)
    return [it for axis, it in enumerate(variable.parents) if np.diff(possible, axis=axis).any()]


def lay_out_blocks(network: Network) -> Blocks:
    size, _, stride = network.structure
    count = len(size)
    members = [(variable,) for variable in range(count)] + joint_blocks(network)
    children = [np.setdiff1d(np.flatnonzero(stride[:, it].any(axis=1)), it) for it in members]
    touched = [[*own, *others] for own, others in zip(members, children, strict=True)]
    step = stride * size[:, None] ** 2 + np.diag(size)
    blanket = [
        np.setdiff1d(np.flatnonzero(step[rows].any(axis=0)), own)
        for own, rows in zip(members, touched, strict=True)
    ]
    states = np.array([size[list(own)].prod() for own in members])
    place = np.zeros((len(members), count), np.int64)
    digit = np.zeros((len(members), max(map(len, members)), states.max()), np.int64)
    shift = np.zeros((len(members), max(map(len, touched)), states.max()), np.int64)
    for block, (own, rows) in enumerate(zip(members, touched, strict=True)):
        sizes = size[list(own)]
        digits = np.indices(tuple(sizes)).reshape(len(own), -1)
        place[block, own] = states[block] // np.cumprod(sizes)
        digit[block, : len(own), : states[block]] = digits
        shift[block, : len(rows), : states[block]] = step[np.ix_(rows, own)] @ digits
    lists = _padded(members), _padded(children), _padded(blanket)
    return Blocks(*lists, states, place, digit, shift, step, network.initial)


def _padded(lists: Sequence[tuple[int, ...] | Ints]) -> Ints:
    out = np.full((len(lists), max(map(len, lists)) + 1), -1, np.int64)
    for row, items in zip(out, lists, strict=True):
        row[: len(items)] = items
    return out
