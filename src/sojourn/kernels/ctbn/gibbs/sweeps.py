"""Gibbs sweeps: finding a first path, running one chain, and sampling many users at once.

A *sweep* redraws each block of variables in turn, given the rest of the path. With `invert` it does
so by inversion, and otherwise by uniformization.
"""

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
    Workspace,
    cut_spans,
    list_length,
    next_jump,
)
from sojourn.kernels.ctbn.gibbs.inversion import redraw_by_inversion
from sojourn.kernels.ctbn.gibbs.uniformization import redraw_by_uniformization
from sojourn.kernels.ctbn.network import Structure, row_cell, tally_paths
from sojourn.kernels.hashing import mix
from sojourn.kernels.jit import inline_kernel, kernel

_START_ATTEMPTS = 300
_JOINT_SHARE = 0.1
"""The share of sweeps that redraw a joint block. That costs as much as many single variables, and
is needed only to change the route by which tied variables meet the evidence.
"""


class Posterior(NamedTuple):
    """The distribution that is sampled: a network's paths, given each user's evidence."""

    structure: Structure
    blocks: Blocks
    rates: Floats
    """(users, cells), or (1, cells) if all users share them."""
    evidence: Observations


@kernel
def _sweep(
    posterior: Posterior,
    user: int,
    rates: Floats,
    order: Ints,
    invert: bool,
    path: Path,
    workspace: Workspace,
) -> int:
    """Redraw the blocks in `order`. Returns DONE, or the outcome of the first that fails."""
    structure, blocks, _, evidence = posterior
    for block in order:
        if block >= len(structure.size) and uniform(path.random, 0) > _JOINT_SHARE:
            continue
        spans = cut_spans(structure, blocks, block, rates, evidence, user, path, workspace)
        if spans < 0:
            return FULL
        workspace.work[0] += spans * (3 * blocks.size[block] ** 2 + 50)
        if invert:
            outcome = redraw_by_inversion(blocks, block, spans, path, workspace)
        else:
            outcome = redraw_by_uniformization(blocks, block, spans, path, workspace)
        if outcome != DONE:
            return outcome
    return DONE


@kernel
def _blocks_to_redraw(blocks: Blocks, evidence: Observations, user: int) -> Ints:
    """The blocks in which the user's evidence leaves something to draw.

    A joint block needs two members that are not always watched.
    """
    hidden = np.ones(len(blocks.cell_stride), np.bool_)
    for row in range(evidence.offsets[user], evidence.offsets[user + 1]):
        if evidence.kind[row] == HOLD and evidence.time[row] == 0:
            hidden[evidence.variable[row]] = False
        elif evidence.kind[row] == POINT and evidence.time[row] < evidence.end[user]:
            hidden[evidence.variable[row]] = True
    order = np.empty(len(blocks.size), np.int64)
    count = 0
    for block in range(len(order)):
        hidden_members = 0
        for member in blocks.members[block, : list_length(blocks.members[block])]:
            hidden_members += hidden[member]
        order[count] = block
        is_joint = block >= len(hidden)
        if hidden_members >= (2 if is_joint else 1):
            count += 1
    return order[:count]


@inline_kernel
def _read_path(rows: Observations, user: int, path: Path) -> bool:
    """Copy a user's whole path from `rows` into `path`. Returns False if it does not fit.

    If `rows` is partial evidence, only the variables that are always watched come out right.
    """
    for variable in range(len(path.length)):
        path.length[variable] = 1
        path.time[variable, 1] = np.inf
    for row in range(rows.offsets[user], rows.offsets[user + 1]):
        variable = rows.variable[row]
        length = path.length[variable]
        if rows.kind[row] == JUMP:
            if length + 1 == path.time.shape[1]:
                return False
            path.time[variable, length] = rows.time[row]
            path.state[variable, length] = rows.state[row]
            path.time[variable, length + 1] = np.inf
            path.length[variable] = length + 1
        elif rows.time[row] == 0 and length == 1:
            path.state[variable, 0] = rows.state[row]
    return True


@inline_kernel
def _write_path(path: Path, workspace: Workspace, out: Observations, user: int) -> bool:
    """Write `path` as the user's rows of `out`, in time order. Returns False if it does not fit."""
    row = out.offsets[user]
    variables = len(path.length)
    stop = row
    for variable in range(variables):
        stop += path.length[variable]
    if stop > len(out.time):
        return False
    all_variables = workspace.cell  # Borrowed, since an inline kernel cannot allocate.
    for variable in range(variables):
        out.time[row] = 0.0
        out.variable[row] = variable
        out.kind[row] = HOLD
        out.state[row] = path.state[variable, 0]
        workspace.cursor[variable] = 1
        all_variables[variable] = variable
        row += 1
    for jump_row in range(row, stop):
        moved, out.time[jump_row] = next_jump(path, workspace.cursor, all_variables)
        out.variable[jump_row] = moved
        out.kind[jump_row] = JUMP
        out.state[jump_row] = path.state[moved, workspace.cursor[moved]]
        workspace.cursor[moved] += 1
    out.offsets[user + 1] = stop
    return True


@inline_kernel
def _is_possible(posterior: Posterior, rates: Floats, path: Path, workspace: Workspace) -> bool:
    """Whether every first state of `path` has a positive chance, and every jump a positive rate."""
    # Both are borrowed, since an inline kernel cannot allocate.
    states = workspace.watched
    all_variables = workspace.cell
    for variable in range(len(states)):
        states[variable] = path.state[variable, 0]
        workspace.cursor[variable] = 1
        all_variables[variable] = variable
        if posterior.blocks.initial[variable, states[variable]] <= 0:
            return False
    while True:
        moved, _ = next_jump(path, workspace.cursor, all_variables)
        if moved < 0:
            return True
        after = path.state[moved, workspace.cursor[moved]]
        if rates[row_cell(posterior.structure, states, moved) + after] <= 0:
            return False
        states[moved] = after
        workspace.cursor[moved] += 1


@inline_kernel
def _relax(structure: Structure, rates: Floats, share: float, out: Floats) -> None:
    """Give a jump that only some parents' states rule out a share of its greatest rate."""
    for variable in range(len(structure.size)):
        square = structure.size[variable] ** 2
        stop = structure.start[variable + 1]
        for first in range(structure.start[variable], structure.start[variable] + square):
            greatest = 0.0
            for cell in range(first, stop, square):
                greatest = max(greatest, rates[cell])
            diagonal = (first - structure.start[variable]) % (structure.size[variable] + 1) == 0
            for cell in range(first, stop, square):
                out[cell] = rates[cell] if diagonal or rates[cell] > 0 else share * greatest


@kernel
def _find_start(
    posterior: Posterior, user: int, order: Ints, path: Path, workspace: Workspace
) -> int:
    """Find a path that meets the evidence, by sweeps in which ruled-out jumps are merely rare.

    Under those rates each variable can meet its own evidence whatever the others do, or never can.
    """
    structure = posterior.structure
    rates = posterior.rates[min(user, len(posterior.rates) - 1)]
    for variable in range(len(path.length)):
        # Each variable is first drawn beside neighbours stuck in random states, to disperse chains.
        path.state[variable, 0] = int(uniform(path.random, 0) * structure.size[variable])
    if not _read_path(posterior.evidence, user, path):
        return FULL
    for block in order:
        if block < len(path.length):
            # Its seen jumps need not follow from one another until the gaps between are drawn.
            path.length[block] = 1
            path.time[block, 1] = np.inf
    relaxed = np.empty_like(rates)
    for attempt in range(_START_ATTEMPTS if len(order) else 1):
        # Looser sweeps let a search that is stuck move on.
        _relax(structure, rates, 0.1 ** (1 + (attempt + 5) % 10), relaxed)
        # This is always by inversion. A literal True would have Numba compile the sweep twice.
        outcome = _sweep(posterior, user, relaxed, order, attempt >= 0, path, workspace)
        if outcome != DONE:
            return outcome
        if _is_possible(posterior, rates, path, workspace):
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
    workspace: Workspace,
    first: int,
    out: Observations,
    impossible: Bools,
) -> int:
    """Sweep each user's path from `current` into `out`, from the user `first` on.

    A user is started afresh if their `current` path has no rows, or if the rates rule it out.
    `impossible` marks the users for whom no path was found. Returns the first user who did not fit
    in the workspace or in `out`, or else the number of users.
    """
    for user in range(first, len(key)):
        path.random[0] = mix(key[user] ^ mix(seed))
        rates = posterior.rates[min(user, len(posterior.rates) - 1)]
        order = _blocks_to_redraw(posterior.blocks, posterior.evidence, user)
        outcome = DONE
        if not _read_path(current, user, path):
            return user
        has_path = current.offsets[user + 1] > current.offsets[user]
        if not (has_path and _is_possible(posterior, rates, path, workspace)):
            outcome = _find_start(posterior, user, order, path, workspace)
        if len(order):
            for _ in range(sweeps):
                if outcome == DONE:
                    outcome = _sweep(posterior, user, rates, order, invert, path, workspace)
        if outcome == FULL or not _write_path(path, workspace, out, user):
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
    workspace: Workspace,
    out: Observations,
    sums: Floats,
    squares: Floats,
) -> bool:
    """Take one user's path from `current` to `out` by batches of `sweeps` sweeps each.

    Each sweep's quantities are added to `sums`, (batches, quantities), and their squares to
    `squares`. The quantities are the cells' statistics, and then for each variable (times, states)
    indicators of its state. Returns False if the path outgrows the workspace.
    """
    structure = posterior.structure
    user = len(current.end) - 1
    order = _blocks_to_redraw(posterior.blocks, posterior.evidence, user)
    drawn = np.zeros((1, len(squares)))
    if not _read_path(current, user, path):
        return False
    for batch in range(len(sweeps)):
        for _ in range(sweeps[batch]):
            outcome = _sweep(posterior, user, posterior.rates[0], order, invert, path, workspace)
            if outcome == FULL or not _write_path(path, workspace, out, user):
                return False
            tally_paths(structure, out, drawn)
            quantity = structure.start[-1]
            for variable in range(len(structure.size)):
                jump = 0
                for time in times:
                    while path.time[variable, jump + 1] <= time:
                        jump += 1
                    drawn[0, quantity + path.state[variable, jump]] = 1.0
                    quantity += structure.size[variable]
            for quantity in range(len(squares)):
                sums[batch, quantity] += drawn[0, quantity]
                squares[quantity] += drawn[0, quantity] ** 2
                drawn[0, quantity] = 0.0
    return True
