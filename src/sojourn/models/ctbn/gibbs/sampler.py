"""Posterior paths of many users, by Gibbs sampling."""

import numpy as np

from sojourn.core.arrays import Bools, Floats, Keys
from sojourn.core.observations import Observations, join_observations
from sojourn.kernels.ctbn.gibbs.blanket import Path, Workspace
from sojourn.kernels.ctbn.gibbs.sweeps import Posterior, sample_users
from sojourn.models.ctbn.gibbs.blocks import lay_out_blocks
from sojourn.models.ctbn.gibbs.workspace import blank_paths, with_workspace
from sojourn.models.ctbn.network import Network

FIRST_JUMPS = 256
"""The jumps of a variable that fit at first. This doubles as needed, which changes no result."""


def posterior_of(
    network: Network, evidence: Observations, rates: Floats | None = None
) -> Posterior:
    """The posterior as kernels take it. `rates`, (users, cells), stand in for the network's own."""
    cells = np.ascontiguousarray(network.rates[None] if rates is None else rates, np.float64)
    return Posterior(network.structure, lay_out_blocks(network), cells, evidence)


def sample_paths(
    network: Network,
    evidence: Observations,
    key: Keys,
    seed: int,
    sweeps: int,
    *,
    current: Observations | None = None,
    rates: Floats | None = None,
    invert: bool = False,
) -> tuple[Observations, Bools]:
    """Each user's whole path after `sweeps` sweeps, and for which users none was found.

    Sweeps begin at `current`, which must agree with the evidence, or else at a feasible start. To
    go on from an earlier call, change the seed. `rates` is (users, cells), diagonals included.
    Sweeps are by uniformization unless `invert`. A path that was not found is whole but arbitrary.
    Unless a parent's state rules out some jump, that proves the evidence impossible.
    """
    posterior = posterior_of(network, evidence, rates)
    users = len(evidence.end)
    current = blank_paths(evidence.end, 0) if current is None else current
    impossible = np.zeros(users, np.bool_)
    seed_word = np.uint64(seed % 2**64)
    rows = max(len(evidence.time), len(current.time)) + 8 * users * len(network.variables)
    parts: list[Observations] = []
    done = 0
    jumps = FIRST_JUMPS

    def attempt(path: Path, workspace: Workspace) -> Observations:
        out = blank_paths(evidence.end, rows + jumps * len(network.variables))
        stop = sample_users(
            posterior,
            key,
            seed_word,
            sweeps,
            invert,
            current,
            path,
            workspace,
            done,
            out,
            impossible,
        )
        return out.select(slice(done, stop))

    while done < users or not parts:
        parts.append(with_workspace(posterior.blocks, jumps, attempt))
        done += len(parts[-1].end)
        # A user who failed with all of `out` to themselves is the one who needs more room.
        if not len(parts[-1].end):
            jumps *= 2
    return join_observations(parts), impossible
