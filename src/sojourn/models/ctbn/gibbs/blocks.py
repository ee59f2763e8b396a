"""Which variables are redrawn together, and the tables that the kernels need for it.

A parent *gates* a child if its state decides whether some jump of the child is possible at all.
Variables that are linked by gates are *tied*: one cannot change its route while the others stay.
"""

import math
from collections.abc import Collection, Sequence
from itertools import combinations

import numpy as np

from sojourn.core.arrays import Ints
from sojourn.kernels.ctbn.gibbs.blanket import Blocks
from sojourn.models.ctbn.network import Network

MAX_BLOCK_STATES = 64
"""The most joint states in a block, whose redraw costs the square of their number."""


def joint_blocks(network: Network) -> list[tuple[int, ...]]:
    """The sets of tied variables that are redrawn together, as well as one by one.

    A whole tied group is one block if it is small. Otherwise each variable goes with the parents
    that gate it, or failing that they go in pairs.
    """
    size = network.structure.size
    groups = tied_groups(network)

    def fits(variables: Collection[int]) -> bool:
        return math.prod(int(size[variable]) for variable in variables) <= MAX_BLOCK_STATES

    blocks: set[tuple[int, ...]] = set()
    for child in range(len(size)):
        family = {child, *gates(network, child)}
        if len(family) == 1:
            continue
        group = next(group for group in groups if child in group)
        if fits(group):
            blocks.add(tuple(group))
        elif fits(family):
            blocks.add(tuple(sorted(family)))
        else:
            blocks.update(filter(fits, combinations(sorted(family), 2)))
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
    return [
        parent for axis, parent in enumerate(variable.parents) if np.diff(possible, axis=axis).any()
    ]


def lay_out_blocks(network: Network) -> Blocks:
    """The kernels' tables for every block: each variable alone, and then the joint blocks."""
    size, _, stride = network.structure
    variables = len(size)
    members = [(variable,) for variable in range(variables)] + joint_blocks(network)
    children = [
        np.setdiff1d(np.flatnonzero(stride[:, inside].any(axis=1)), inside) for inside in members
    ]
    touched = [[*inside, *others] for inside, others in zip(members, children, strict=True)]
    cell_stride = stride * size[:, None] ** 2 + np.diag(size)
    blanket = [
        np.setdiff1d(np.flatnonzero(cell_stride[rows].any(axis=0)), inside)
        for inside, rows in zip(members, touched, strict=True)
    ]
    states = np.array([size[list(inside)].prod() for inside in members])
    place = np.zeros((len(members), variables), np.int64)
    member_state = np.zeros((len(members), max(map(len, members)), states.max()), np.int64)
    cell_shift = np.zeros((len(members), max(map(len, touched)), states.max()), np.int64)
    for block, (inside, rows) in enumerate(zip(members, touched, strict=True)):
        sizes = size[list(inside)]
        digits = np.indices(tuple(sizes)).reshape(len(inside), -1)
        place[block, inside] = states[block] // np.cumprod(sizes)
        member_state[block, : len(inside), : states[block]] = digits
        cell_shift[block, : len(rows), : states[block]] = cell_stride[np.ix_(rows, inside)] @ digits
    lists = _padded(members), _padded(children), _padded(blanket)
    return Blocks(*lists, states, place, member_state, cell_shift, cell_stride, network.initial)


def _padded(lists: Sequence[tuple[int, ...] | Ints]) -> Ints:
    """The lists as the rows of one array, each followed by at least one -1."""
    out = np.full((len(lists), max(map(len, lists)) + 1), -1, np.int64)
    for row, items in zip(out, lists, strict=True):
        row[: len(items)] = items
    return out
