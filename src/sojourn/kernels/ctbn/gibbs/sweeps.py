"""Sweeps over the blocks of a network: starting a path, running a chain, and many users at once."""

from typing import NamedTuple

import numpy as np

from sojourn.core.arrays import Bools, Floats, Ints, Keys
from sojourn.core.observations import HOLD, JUMP, POINT, Observations
from sojourn.kernels.ctbn.forward import uniform
from sojourn.kernels.ctbn.gibbs.blanket import (
    DONE,
    FULL,
    IMPOSSIBLE,
    Blocks,
    Path,
    Room,
    cut_spans,
    earliest,
    listed,
)
from sojourn.kernels.ctbn.gibbs.inversion import redraw_by_inversion
from sojourn.kernels.ctbn.gibbs.uniformization import redraw_by_uniformization
from sojourn.kernels.ctbn.network import Structure, row_cell, tally_paths
from sojourn.kernels.hashing import mix
from sojourn.kernels.jit import inline_kernel, kernel

_ATTEMPTS = 300
_JOINT_SHARE = 0.1
"""Of sweeps that redraw a joint block. It costs many single steps, and only routes need it."""


class Posterior(NamedTuple):
    """What is sampled."""

    structure: Structure
    blocks: Blocks
    rates: Floats
    """(users or 1, cells)"""
    evidence: Observations


@kernel
def _sweep(
    posterior: Posterior,
    user: int,
    rates: Floats,
    order: Ints,
    invert: bool,
    path: Path,
    room: Room,
) -> int:
    structure, blocks, _, evidence = posterior
    for block in order:
        if block >= len(structure.size) and uniform(path.random, 0) > _JOINT_SHARE:
            continue
        spans = cut_spans(structure, blocks, block, rates, evidence, user, path, room)
        if spans < 0:
            return FULL
        room.work[0] += spans * (3 * blocks.size[block] ** 2 + 50)
        if invert:
            outcome = redraw_by_inversion(blocks, block, spans, path, room)
        else:
            outcome = redraw_by_uniformization(blocks, block, spans, path, room)
        if outcome != DONE:
            return outcome
    return DONE


@kernel
def _open_blocks(blocks: Blocks, evidence: Observations, user: int) -> Ints:
    """Those with something to draw. A joint block needs two members that are not always watched."""
    hidden = np.ones(len(blocks.step), np.bool_)
    for row in range(evidence.offsets[user], evidence.offsets[user + 1]):
        if evidence.kind[row] == HOLD and evidence.time[row] == 0:
            hidden[evidence.variable[row]] = False
        elif evidence.kind[row] == POINT and evidence.time[row] < evidence.end[user]:
            hidden[evidence.variable[row]] = True
    order, count = np.empty(len(blocks.size), np.int64), 0
    for block in range(len(order)):
        free = 0
        for member in blocks.members[block, : listed(blocks.members[block])]:
            free += hidden[member]
        order[count] = block
        count += free > (block >= len(hidden))
    return order[:count]


@inline_kernel
def _read(rows: Observations, user: int, path: Path) -> bool:
    """Take a whole path; of evidence, this gets right the variables that are always watched."""
    for variable in range(len(path.length)):
        path.length[variable], path.time[variable, 1] = 1, np.inf
    for row in range(rows.offsets[user], rows.offsets[user + 1]):
        variable = rows.variable[row]
        at = path.length[variable]
        if rows.kind[row] == JUMP:
            if at + 1 == path.time.shape[1]:
                return False
            path.time[variable, at], path.state[variable, at] = rows.time[row], rows.state[row]
            path.time[variable, at + 1], path.length[variable] = np.inf, at + 1
        elif rows.time[row] == 0 and at == 1:
            path.state[variable, 0] = rows.state[row]
    return True


@inline_kernel
def _write(path: Path, room: Room, out: Observations, user: int) -> bool:
    """False if the path does not fit."""
    row, count = out.offsets[user], len(path.length)
    total = row
    for variable in range(count):
        total += path.length[variable]
    if total > len(out.time):
        return False
    for variable in range(count):
        out.time[row], out.variable[row], out.kind[row] = 0.0, variable, HOLD
        out.state[row], room.cursor[variable] = path.state[variable, 0], 1
        room.cell[variable] = variable
        row += 1
    for at in range(row, total):
        moved, out.time[at] = earliest(path, room.cursor, room.cell)
        out.variable[at], out.kind[at] = moved, JUMP
        out.state[at] = path.state[moved, room.cursor[moved]]
        room.cursor[moved] += 1
    out.offsets[user + 1] = total
    return True


@inline_kernel
def _is_possible(posterior: Posterior, rates: Floats, path: Path, room: Room) -> bool:
    states = room.held
    for variable in range(len(states)):
        states[variable], room.cursor[variable] = path.state[variable, 0], 1
        room.cell[variable] = variable
        if posterior.blocks.initial[variable, states[variable]] <= 0:
            return False
    while True:
        moved, _ = earliest(path, room.cursor, room.cell)
        if moved < 0:
            return True
        after = path.state[moved, room.cursor[moved]]
        if rates[row_cell(posterior.structure, states, moved) + after] <= 0:
            return False
        states[moved] = after
        room.cursor[moved] += 1


@inline_kernel
def _relax(structure: Structure, rates: Floats, share: float, out: Floats) -> None:
    """Give a jump that only some parents' states rule out a share of its greatest rate."""
    for variable in range(len(structure.size)):
        square, stop = structure.size[variable] ** 2, structure.start[variable + 1]
        for first in range(structure.start[variable], structure.start[variable] + square):
            greatest = 0.0
            for cell in range(first, stop, square):
                greatest = max(greatest, rates[cell])
            diagonal = (first - structure.start[variable]) % (structure.size[variable] + 1) == 0
            for cell in range(first, stop, square):
                out[cell] = rates[cell] if diagonal or rates[cell] > 0 else share * greatest


@kernel
def _start(posterior: Posterior, user: int, order: Ints, path: Path, room: Room) -> int:
    """Find a path that meets the evidence, by sweeps in which ruled-out jumps are merely rare.

    Under those rates each variable can meet its own evidence whatever the others do, or never can.
    """
    structure, rates = posterior.structure, posterior.rates[min(user, len(posterior.rates) - 1)]
    for variable in range(len(path.length)):
        # Each variable is first drawn beside neighbours stuck in random states, to disperse chains.
        path.state[variable, 0] = int(uniform(path.random, 0) * structure.size[variable])
    if not _read(posterior.evidence, user, path):
        return FULL
    for block in order:
        if block < len(path.length):
            # Its seen jumps need not follow from one another until the gaps between are drawn.
            path.length[block], path.time[block, 1] = 1, np.inf
    relaxed = np.empty_like(rates)
    for attempt in range(_ATTEMPTS if len(order) else 1):
        # Looser sweeps let a search that is stuck move on.
        _relax(structure, rates, 0.1 ** (1 + (attempt + 5) % 10), relaxed)
        # A literal True would have Numba compile the sweep twice.
        outcome = _sweep(posterior, user, relaxed, order, attempt >= 0, path, room)
        if outcome != DONE:
            return outcome
        if _is_possible(posterior, rates, path, room):
            return DONE
    return IMPOSSIBLE


@kernel
def sample_users(
    posterior: Posterior,
    key: Keys,
    seed: np.uint64,
    sweeps: int,
    invert: bool,
    current: Observations,
    path: Path,
    room: Room,
    first: int,
    out: Observations,
    impossible: Bools,
) -> int:
    """Write paths from user `first` on, and return the first for whom there was no room.

    A user is started afresh if their `current` path has no rows, or if the rates rule it out.
    """
    for user in range(first, len(key)):
        path.random[0] = mix(key[user] ^ mix(seed))
        rates = posterior.rates[min(user, len(posterior.rates) - 1)]
        order, outcome = _open_blocks(posterior.blocks, posterior.evidence, user), DONE
        if not _read(current, user, path):
            return user
        given = current.offsets[user + 1] > current.offsets[user]
        if not (given and _is_possible(posterior, rates, path, room)):
            outcome = _start(posterior, user, order, path, room)
        for _ in range(sweeps if len(order) else 0):
            if outcome == DONE:
                outcome = _sweep(posterior, user, rates, order, invert, path, room)
        if outcome == FULL or not _write(path, room, out, user):
            return user
        impossible[user] = outcome == IMPOSSIBLE
    return len(key)


@kernel
def run_batches(
    posterior: Posterior,
    times: Floats,
    sweeps: Ints,
    invert: bool,
    current: Observations,
    path: Path,
    room: Room,
    out: Observations,
    sums: Floats,
    squares: Floats,
) -> bool:
    """Take one user's path from `current` to `out` by batches of sweeps; False for want of room.

    Adds up each sweep's quantities in `sums`, (batches, quantities), and their squares. They are
    the cells' statistics, then for each variable (times, states) indicators.
    """
    structure, user = posterior.structure, len(current.end) - 1
    order = _open_blocks(posterior.blocks, posterior.evidence, user)
    drawn = np.zeros((1, len(squares)))
    if not _read(current, user, path):
        return False
    for batch in range(len(sweeps)):
        for _ in range(sweeps[batch]):
            outcome = _sweep(posterior, user, posterior.rates[0], order, invert, path, room)
            if outcome == FULL or not _write(path, room, out, user):
                return False
            tally_paths(structure, out, drawn)
            quantity = structure.start[-1]
            for variable in range(len(structure.size)):
                at = 0
                for time in times:
                    while path.time[variable, at + 1] <= time:
                        at += 1
                    drawn[0, quantity + path.state[variable, at]] = 1.0
                    quantity += structure.size[variable]
            for quantity in range(len(squares)):
                sums[batch, quantity] += drawn[0, quantity]
                squares[quantity] += drawn[0, quantity] ** 2
                drawn[0, quantity] = 0.0
    return True
