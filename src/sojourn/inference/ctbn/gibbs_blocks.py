"""Which variables are redrawn together, and the tables and room that the kernels need for it."""

import math
from collections.abc import Collection, Sequence
from itertools import combinations

import numpy as np

from sojourn.core.arrays import Floats, Ints
from sojourn.core.errors import DataError
from sojourn.core.observations import Observations
from sojourn.kernels.gibbs_blanket import Blocks, Path, Room
from sojourn.kernels.gibbs_inversion import SPARE_TERMS
from sojourn.models.ctbn.network import Network

MAX_BLOCK_STATES = 64
"""A block's step costs the square of this."""
_MAX_ROOM_BYTES = 2**29


def joint_blocks(network: Network) -> list[tuple[int, ...]]:
    """Variables that zero rates tie together, so that neither can change its route alone.

    A whole group of them is one block if it is small. Otherwise each variable goes with the parents
    that gate it, or failing that they go in pairs.
    """
    size = network.structure.size
    families = [{child, *gates} for child in range(len(size)) if (gates := _gates(network, child))]
    groups: list[set[int]] = []
    for family in families:
        joined = family.union(*(group for group in groups if group & family))
        groups = [group for group in groups if not group & family] + [joined]

    def fits(variables: Collection[int]) -> bool:
        return math.prod(int(size[it]) for it in variables) <= MAX_BLOCK_STATES

    blocks: set[tuple[int, ...]] = set()
    for family in families:
        group = next(group for group in groups if group & family)
        whole = [tuple(sorted(it)) for it in (group, family) if fits(it)]
        blocks.update(whole[:1] or filter(fits, combinations(sorted(family), 2)))
    return sorted(blocks)


def _gates(network: Network, child: int) -> list[int]:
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
    initial = np.zeros((count, size.max()))
    for index, variable in enumerate(network.variables):
        initial[index, : size[index]] = variable.initial
    lists = _padded(members), _padded(children), _padded(blanket)
    return Blocks(*lists, states, place, digit, shift, step, initial)


def _padded(lists: Sequence[tuple[int, ...] | Ints]) -> Ints:
    out = np.full((len(lists), max(map(len, lists)) + 1), -1, np.int64)
    for row, items in zip(out, lists, strict=True):
        row[: len(items)] = items
    return out


def make_room(blocks: Blocks, jumps: int) -> tuple[Path, Room]:
    """For paths with about that many jumps of each variable."""
    count, states, steps = len(blocks.step), int(blocks.size.max()), 8 * jumps
    if 8 * jumps * (2 * count + states**2 + 10 * states + 20) > _MAX_ROOM_BYTES:
        raise DataError(
            "The network's rates are too fast for this length of time: one path would not fit in "
            "memory. Check the unit of the rates, or shorten the time."
        )
    path = Path(
        time=np.zeros((count, jumps)),
        state=np.zeros((count, jumps), np.int64),
        length=np.ones(count, np.int64),
        random=np.zeros(1, np.uint64),
    )
    return path, Room(
        edge=np.zeros(jumps + 1),
        bound=np.zeros(jumps),
        matrix=np.zeros((jumps, states**2)),
        weight=np.zeros((jumps, states)),
        target=np.zeros((jumps, states), np.int64),
        time=np.zeros(steps),
        scale=np.zeros(steps),
        first=np.zeros(jumps + 1, np.int64),
        future=np.zeros((steps, states)),
        terms=np.zeros((states + SPARE_TERMS, states)),
        chance=np.zeros((2, states)),
        cursor=np.zeros(count, np.int64),
        held=np.zeros(count, np.int64),
        cell=np.zeros(count, np.int64),
        work=np.zeros(1),
    )


def blank_paths(end: Floats, rows: int) -> Observations:
    """Users with no rows yet, and room for that many in all."""
    variable, state, kind = np.zeros((3, rows), np.int32)
    offsets = np.zeros(len(end) + 1, np.int64)
    return Observations(offsets, np.zeros(rows), variable, state, kind, end)
